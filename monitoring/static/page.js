// Refreshes a live page, and changes its time range, without a full reload.

let refreshTimer;
let latestRequestId = 0;

/** Replaces the page's content with that at `url`. Elements with data-keep are preserved. */
async function loadPage(url) {
  clearTimeout(refreshTimer);
  const requestId = ++latestRequestId;
  const html = await fetch(url, { redirect: "error", signal: AbortSignal.timeout(20000) })
    .then((response) => (response.status < 500 ? response.text() : null))
    .catch(() => null);
  if (requestId !== latestRequestId) return;
  const newMain = html && new DOMParser().parseFromString(html, "text/html").querySelector("main");
  setStale(!newMain);
  if (newMain) replaceMain(newMain);
  scheduleRefresh();
}

export function setStale(isStale) {
  document.querySelector(".offline").hidden = !isStale;
  document.body.classList.toggle("stale", isStale);
}

function replaceMain(newMain) {
  const main = document.querySelector("main");
  const focused = document.activeElement;
  const scrollOffsets = [...main.querySelectorAll(".scroll")].map((container) => container.scrollLeft);
  for (const placeholder of newMain.querySelectorAll("[data-keep]")) {
    const preserved = document.getElementById(placeholder.id);
    if (preserved) {
      Object.assign(preserved.dataset, placeholder.dataset);
      placeholder.replaceWith(preserved);
    }
  }
  main.replaceWith(newMain);
  newMain.querySelectorAll(".scroll").forEach((container, index) => (container.scrollLeft = scrollOffsets[index] ?? 0));
  const equivalent = [...newMain.querySelectorAll("a, button")].find(
    (element) => (focused.id ? element.id === focused.id : element.isEqualNode(focused)),
  );
  (focused.isConnected ? focused : equivalent)?.focus({ preventScroll: true });
  document.dispatchEvent(new Event("peakhold:updated"));
  loadFragments();
}

/** Loads the data-part fragments, which may be slow, without delaying the rest of the page. */
function loadFragments() {
  for (const container of document.querySelectorAll("[data-part]")) {
    const url = container.dataset.part;
    const isSameUrl = container.requestedUrl === url;
    if (isSameUrl && Date.now() < container.expiresAt) continue;
    Object.assign(container, { requestedUrl: url, expiresAt: Infinity, ariaBusy: !isSameUrl });
    const startedAt = Date.now();
    fetch(url, { redirect: "error" })
      .then((response) => (response.ok ? response.text() : Promise.reject()))
      .then((html) => new DOMParser().parseFromString(html, "text/html").body.childNodes, () => ["This section could not be loaded."])
      .then((nodes) => {
        if (container.requestedUrl !== url) return;
        const focusedId = container.contains(document.activeElement) && document.activeElement.id;
        container.replaceChildren(...nodes);
        // The slower the response, the longer it is cached.
        Object.assign(container, { expiresAt: Date.now() + (Date.now() - startedAt) * 30, ariaBusy: false });
        if (focusedId) document.getElementById(focusedId)?.focus({ preventScroll: true });
        document.dispatchEvent(new Event("peakhold:updated"));
      });
  }
}

function scheduleRefresh() {
  const seconds = document.querySelector("main").dataset.refresh;
  if (seconds) refreshTimer = setTimeout(refreshPage, seconds * 1000);
}

function refreshPage() {
  const isUserActive = document.querySelector("main :is(input, select):focus, main:active");
  if (isUserActive || document.hidden || !getSelection().isCollapsed) refreshTimer = setTimeout(refreshPage, 1000);
  else loadPage(location.href);
}

export function navigateTo(url) {
  history.pushState(null, "", url);
  loadPage(url);
}

function toggleTheme() {
  const isDark = getComputedStyle(document.documentElement).colorScheme === "dark";
  const theme = isDark ? "light" : "dark";
  document.cookie = `theme=${theme}; path=/; max-age=31536000; samesite=lax`;
  document.documentElement.dataset.theme = theme;
  if (document.querySelector(".plot-image")) loadPage(location.href);
}

/** Uses the selection, since the Clipboard API is unavailable over plain HTTP. */
function copySnippet(button) {
  getSelection().selectAllChildren(document.getElementById(button.dataset.copy));
  if (!document.execCommand("copy")) return;
  getSelection().removeAllRanges();
  button.textContent = "Copied";
}

addEventListener("popstate", () => {
  if (!location.hash) loadPage(location.href);
});

document.addEventListener("click", (event) => {
  const link = event.target.closest("a[data-in-place]");
  if (link && !(event.ctrlKey || event.metaKey || event.shiftKey)) {
    event.preventDefault();
    navigateTo(link.href);
  }
  if (event.target.closest("[data-toggle-theme]")) toggleTheme();
  if (event.target.dataset.copy) copySnippet(event.target);
  if (!event.target.closest(".menu")) document.querySelector(".menu")?.removeAttribute("open");
});

document.addEventListener("keydown", (event) => {
  if (event.key === "/" && !event.target.closest("input, select, textarea")) {
    event.preventDefault();
    document.querySelector(".search input")?.focus();
  }
});

/** Fills the input's datalist with device names, or with the ports of the entered device. */
async function suggestNames(input) {
  const device = input.name === "interface" ? input.form.elements.device.value : "";
  const response = await fetch(`${input.dataset.names}?${new URLSearchParams({ device })}`);
  const { names } = await response.json();
  input.list.replaceChildren(...names.map(([name, note]) => new Option(note, name)));
}

document.addEventListener("focusin", ({ target }) => {
  if (target.dataset?.names) suggestNames(target);
  if (target.list?.id === "zones" && !target.list.children.length) {
    target.list.append(...["UTC", ...Intl.supportedValuesOf("timeZone")].map((zone) => new Option(zone)));
  }
});

loadFragments();
scheduleRefresh();
