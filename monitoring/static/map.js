// The weathermap: draws one frame of the network at a time.

import { OccupancyGrid } from "./map-labels.js";
import { Camera } from "./map-view.js";
import { setStale } from "./page.js";
import { formatQuantity, integerFormat } from "./units.js";

const REFRESH_INTERVAL_MS = 10_000;
const FRAME_DURATION_MS = 250;
const UTILISATION_THRESHOLDS = [0.2, 0.4, 0.6, 0.85];
const ALARM_CLASSES = ["load-3", "load-4", "load-down"];
const PARALLEL_GAP_PX = 9;
// `key` is the link's property in frames.json, and `name` is the label and the CSS class.
const FAULT_TYPES = [
  { key: "drops", name: "discards", symbol: "▲" },
  { key: "errors", name: "errors", symbol: "✖" },
];

const getElement = (selector) => document.querySelector(selector);
const map = getElement(".map");
const canvas = getElement(".canvas");
const readout = getElement(".readout");
const slider = getElement(".player input");
const timeFormat = new Intl.DateTimeFormat("en-GB", { timeZone: map.dataset.zone, day: "numeric", month: "short", hour: "2-digit", minute: "2-digit" });
const dataByElement = new WeakMap();
let network = { devices: [], links: [] };
let frame = 0;
let pendingSave = Promise.resolve();
let editCount = 0;

const camera = new Camera(canvas, {
  findDevice: (element) => (element.closest(".devices a") ? dataByElement.get(element.closest("a")) : null),
  onChange: positionElements,
  onDeviceMoved: () => savePositions(network.devices.map(({ id, x, y }) => [id, x, y])),
});

function appendSvgElement(tag, parent, attributes = {}) {
  return setAttributes(parent.appendChild(document.createElementNS("http://www.w3.org/2000/svg", tag)), attributes);
}

function setAttributes(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

function formatBps(bps) {
  return formatQuantity(bps, "b/s", { useSiPrefix: true });
}

function getUtilisationClass(utilisation) {
  return `load-${UTILISATION_THRESHOLDS.filter((threshold) => utilisation >= threshold).length}`;
}

function getLoadClass(link, bps) {
  if (link.down[frame]) return "load-down";
  if (bps === null || !link.capacity_bps[frame]) return "load-unknown";
  return getUtilisationClass(bps / link.capacity_bps[frame]);
}

function createElements() {
  const focusedUrl = document.activeElement.getAttribute("href");
  for (const layer of [".links", ".devices", ".faults"]) getElement(layer).replaceChildren();
  const devicesById = new Map(network.devices.map((device) => [device.id, Object.assign(device, { links: [] })]));
  const linksByDevicePair = Map.groupBy(network.links, ({ near, far }) => String([near, far].sort()));
  for (const parallelLinks of linksByDevicePair.values()) {
    parallelLinks.forEach((link, index) => {
      link.ends = [devicesById.get(link.near), devicesById.get(link.far)];
      link.ends.forEach((device) => device.links.push(link));
      link.offsetPx = (index - (parallelLinks.length - 1) / 2) * PARALLEL_GAP_PX * Math.sign(link.far - link.near);
      link.element = appendSvgElement("a", getElement(".links"));
      dataByElement.set(link.element, link);
      // The pointer target, and then one half for each direction.
      link.lines = ["hit-area", "", ""].map((className) => appendSvgElement("line", link.element, { class: className }));
      link.faultMarker = appendSvgElement("text", getElement(".faults"));
    });
  }
  for (const device of network.devices) {
    device.element = appendSvgElement("a", getElement(".devices"), { href: device.url, class: device.state });
    dataByElement.set(device.element, device);
    device.circle = appendSvgElement("circle", device.element);
    device.label = appendSvgElement("text", device.element);
    const hostName = device.name.replace(/^([^.]*[a-z][^.]*)\..*/i, "$1");
    device.label.textContent = isDown(device) ? `${hostName} (down)` : hostName;
  }
  getElement(".no-links").hidden = network.links.length > 0;
  if (focusedUrl) [...canvas.querySelectorAll("a")].find((anchor) => anchor.getAttribute("href") === focusedUrl)?.focus();
}

function isDown(device) {
  return device.state === "silent";
}

function renderFrame() {
  const [from, to] = network.edges.slice(frame, frame + 2);
  const marginS = Math.max(to - from, 600);
  for (const link of network.links) {
    link.loadClasses = [getLoadClass(link, link.out_bps[frame]), getLoadClass(link, link.in_bps[frame])];
    link.loadClasses.forEach((loadClass, index) => setAttributes(link.lines[index + 1], { class: loadClass }));
    setAttributes(link.element, {
      href: network.is_live ? link.url : `${link.url}?from=${from - marginS}&to=${to + marginS}`,
      display: link.exists[frame] ? "inline" : "none",
      "aria-label": describeLink(link).join(". "),
    });
    link.faultMarker.replaceChildren();
    for (const { key, name, symbol } of FAULT_TYPES) {
      if (link.exists[frame] && link[key][frame]) appendSvgElement("tspan", link.faultMarker, { class: name }).textContent = symbol;
    }
  }
  getElement(".frame-time").textContent = network.is_live ? `Live, as of ${timeFormat.format(to * 1000)}` : timeFormat.formatRange(from * 1000, to * 1000);
  positionElements();
}

function positionElements() {
  const weight = Math.min(Math.max(camera.scale * 1.6, 0.3), 1.2);
  const occupancy = new OccupancyGrid();
  canvas.style.setProperty("--weight", weight);
  for (const link of network.links) {
    const [[x1, y1], [x2, y2]] = link.ends.map((device) => camera.toScreen(device));
    const offset = (link.offsetPx * weight) / (Math.hypot(x2 - x1, y2 - y1) || 1);
    const getPoint = (fraction) => [x1 + (x2 - x1) * fraction + (y1 - y2) * offset, y1 + (y2 - y1) * fraction + (x2 - x1) * offset];
    [[0, 1], [0, 0.495], [0.505, 1]].forEach((fractions, index) => {
      const [from, to] = fractions.map(getPoint);
      setAttributes(link.lines[index], { x1: from[0], y1: from[1], x2: to[0], y2: to[1] });
    });
    const [x, y] = getPoint(0.5);
    setAttributes(link.faultMarker, { x, y });
    if (link.faultMarker.textContent) occupancy.reserveArea(x, y, 8 * weight);
  }
  const getRadius = (device) => (device.links.length > 2 ? 10 : 7) * weight;
  for (const device of network.devices) occupancy.reserveArea(...camera.toScreen(device), getRadius(device));
  // Labels are placed in order of priority, wherever space remains.
  const rankedDevices = network.devices.map((device) => ({ device, priority: computeLabelPriority(device) })).sort((a, b) => b.priority - a.priority);
  for (const { device, priority } of rankedDevices) {
    const [x, y] = camera.toScreen(device);
    const radius = getRadius(device);
    const needsLabel = camera.scale > 0.45 || priority > 2 || network.devices.length < 60;
    const labelOffset = needsLabel && occupancy.reserveLabel(x, y, radius, device.label.textContent.length * 4.2);
    const [labelX, labelY] = labelOffset || [0, radius + 11];
    setAttributes(device.element, { transform: `translate(${x} ${y})` }).classList.toggle("unlabelled", !labelOffset);
    setAttributes(device.circle, { r: radius });
    setAttributes(device.label, { x: labelX, y: labelY });
  }
}

function computeLabelPriority(device) {
  const hasAlarm = (link) => link.faultMarker.textContent || link.loadClasses?.some((loadClass) => ALARM_CLASSES.includes(loadClass));
  let priority = device.links.length;
  if (device.links.some(hasAlarm)) priority += 100;
  if (isDown(device)) priority += 1000;
  if (device.element.classList.contains("matched")) priority += 10_000;
  return priority;
}

/** Returns the lines of a link's readout in the current frame. */
function describeLink(link) {
  const capacity = link.capacity_bps[frame];
  const describeDirection = (device, bps) => {
    if (bps === null) return `From ${device.name}: unknown`;
    const utilisation = capacity ? ` (${formatQuantity(Math.round((bps / capacity) * 1000) / 10, "%")})` : "";
    return `From ${device.name}: peak ${formatBps(bps)}${utilisation}`;
  };
  const capacityText = capacity ? `Capacity ${formatBps(capacity)}` : "Capacity unknown";
  return [
    `${link.ends[0].name} ${link.ports[0]} – ${link.ends[1].name} ${link.ports[1]}`,
    link.down[frame] ? "Down" : capacityText,
    describeDirection(link.ends[0], link.out_bps[frame]),
    describeDirection(link.ends[1], link.in_bps[frame]),
    ...FAULT_TYPES.filter(({ key }) => link[key][frame]).map(({ key, name }) => `${integerFormat.format(link[key][frame])} ${name}`),
  ];
}

function showReadout(event) {
  const link = event.target.closest(".links a") && dataByElement.get(event.target.closest("a"));
  readout.hidden = !link;
  if (!link) return;
  readout.replaceChildren(...describeLink(link).map((text) => Object.assign(document.createElement("div"), { textContent: text })));
  const bounds = map.getBoundingClientRect();
  readout.style.left = `${Math.max(Math.min(event.clientX - bounds.x + 14, bounds.width - readout.offsetWidth - 6), 0)}px`;
  readout.style.top = `${Math.min(event.clientY - bounds.y + 14, bounds.height - readout.offsetHeight - 6)}px`;
}

/** Draws the highest link utilisation of each frame above the slider. */
function drawTimeline() {
  const frameCount = network.edges.length - 1;
  const timeline = setAttributes(getElement(".story"), { viewBox: `0 0 ${frameCount} 1` });
  for (let index = 0; index < frameCount; index++) {
    const utilisations = network.links.map((link) => (link.capacity_bps[index] ? Math.max(link.in_bps[index], link.out_bps[index]) / link.capacity_bps[index] : 0));
    const height = Math.min(Math.max(0, ...utilisations), 1);
    appendSvgElement("rect", timeline, { x: index + 0.1, y: 1 - height, width: 0.8, height, class: getUtilisationClass(height) });
  }
}

async function loadNetwork({ fit = false } = {}) {
  await pendingSave;
  const previousEditCount = editCount;
  const newNetwork = await fetch(map.dataset.frames, { redirect: "error" }).then((response) => response.ok && response.json()).catch(() => null);
  setStale(!newNetwork);
  if (!newNetwork || camera.isDragging || editCount !== previousEditCount) return;
  network = newNetwork;
  createElements();
  renderFrame();
  if (fit) camera.fitDevices(network.devices);
}

function savePositions(positions) {
  editCount += 1;
  if (!map.dataset.positions) return;
  const request = { method: "POST", headers: { "X-CSRFToken": map.dataset.token }, body: JSON.stringify(positions), keepalive: positions.length < 1000 };
  pendingSave = pendingSave.then(() => fetch(map.dataset.positions, request)).then((response) => setStale(!response.ok), () => setStale(true));
}

function showFrame(index) {
  frame = index;
  slider.value = index;
  history.replaceState(null, "", `#${network.edges[index]}`);
  renderFrame();
}

function setUpPlayer() {
  const button = getElement("[data-play]");
  const lastFrame = network.edges.length - 2;
  let timer = null;
  const pausePlayback = () => {
    clearInterval(timer);
    timer = null;
    button.textContent = "Play";
  };
  slider.max = lastFrame;
  slider.addEventListener("input", () => showFrame(Number(slider.value)));
  button.addEventListener("click", () => {
    if (timer) return pausePlayback();
    if (frame === lastFrame) showFrame(0);
    button.textContent = "Pause";
    timer = setInterval(() => (frame < lastFrame ? showFrame(frame + 1) : pausePlayback()), FRAME_DURATION_MS);
  });
  drawTimeline();
  const requestedFrame = network.edges.findLastIndex((edge) => edge <= Number(location.hash.slice(1)));
  const newestMeasuredFrame = network.edges.findLastIndex((_, index) => network.links.some((link) => link.in_bps[index] != null));
  const initialFrame = [requestedFrame, newestMeasuredFrame].find((index) => index >= 0) ?? lastFrame;
  showFrame(Math.min(initialFrame, lastFrame));
}

function searchDevices(query) {
  const text = query.trim().toLowerCase();
  const partialMatches = network.devices.filter((device) => text && device.name.toLowerCase().includes(text));
  const exactMatches = partialMatches.filter((device) => device.name.toLowerCase() === text);
  const matches = new Set(exactMatches.length ? exactMatches : partialMatches);
  for (const device of network.devices) device.element.classList.toggle("matched", matches.has(device));
  const matchesAndNeighbours = [...matches].flatMap((device) => [device, ...device.links.flatMap((link) => link.ends)]);
  camera.fitDevices(matches.size ? matchesAndNeighbours : network.devices);
}

canvas.addEventListener("pointermove", showReadout);
canvas.addEventListener("pointerleave", () => (readout.hidden = true));
getElement("[data-fit]").addEventListener("click", () => camera.fitDevices(network.devices));
getElement("[data-reset]").addEventListener("click", () => {
  if (!confirm("Reset the positions of all devices?")) return;
  savePositions([]);
  loadNetwork({ fit: true });
});
for (const button of document.querySelectorAll("[data-zoom]")) button.addEventListener("click", () => camera.zoomBy(button.dataset.zoom));
getElement(".tools input").addEventListener("input", ({ target }) => searchDevices(target.value));

await loadNetwork({ fit: true });
if (slider && network.edges) {
  setUpPlayer();
} else {
  setInterval(() => {
    if (!document.hidden) loadNetwork({ fit: !network.devices.length });
  }, REFRESH_INTERVAL_MS);
}
