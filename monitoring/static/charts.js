// Draws each .plot element with Highcharts. graphs/charts/serialization.py defines the spec.

import { navigateTo } from "./page.js";
import { formatQuantity, integerFormat } from "./units.js";

const THUMBNAIL_TTL_MS = 300_000;
const chartsByContainer = new Map();
let cursorTime = null;

/** Highcharts parses markup in labels, and some labels come from devices. */
function escapeHtml(text) {
  return text.replace(/[&<>"]/g, (char) => `&#${char.charCodeAt(0)};`);
}

/** Formats a value that is already multiplied by `spec.scale`. */
function formatValue(spec, value, { isAxisLabel = false } = {}) {
  const isPerSecond = spec.unit.endsWith("/s") && spec.scale === 1;
  return formatQuantity(value, spec.shown_unit, { useSiPrefix: isPerSecond || (isAxisLabel && value >= 10000) });
}

/** Returns a point at the start of each interval, and one more to end each run before a gap. */
function buildStepPoints(spec, means, getValues) {
  const points = [];
  spec.edges.forEach((edge, index) => {
    const isKnown = means[index] != null;
    if (!isKnown && means[index - 1] == null) return;
    const values = getValues(isKnown ? index : index - 1).map((value) => value * spec.scale);
    points.push([edge * 1000, ...values]);
    if (!isKnown) points.push([edge * 1000 + 1, ...values.map(() => null)]);
  });
  return points;
}

function buildStackSeries(spec) {
  let tops = spec.edges.map(() => 0);
  return spec.stack.map((band, bandIndex) => {
    const bottoms = tops;
    tops = band.mean.map((mean, index) => bottoms[index] + (mean ?? 0));
    return {
      id: `band-${bandIndex}`,
      type: "arearange",
      className: `stack-band band-${band.colour}`,
      name: escapeHtml(band.label),
      data: buildStepPoints(spec, band.mean, (index) => [bottoms[index], tops[index]]),
    };
  });
}

function buildSeries(spec) {
  const meanSeries = spec.lines.map((line, lineIndex) => ({
    id: `mean-${lineIndex}`,
    type: "line",
    colorIndex: lineIndex,
    zIndex: 10 - lineIndex,
    name: `${escapeHtml(line.label)} mean`,
    data: buildStepPoints(spec, line.mean, (index) => [line.mean[index]]),
  }));
  // A stacked chart has the means on top, and no peaks.
  if (spec.stack.length) return [...buildStackSeries(spec), ...meanSeries.map((series) => ({ ...series, className: "stack-total" }))];
  const peakSeries = spec.lines.map((line, lineIndex) => {
    const lows = line.min ?? line.mean;
    const highs = spec.low_is_bad ? line.mean : line.max;
    return {
      id: `peak-${lineIndex}`,
      type: "arearange",
      colorIndex: lineIndex,
      zIndex: -lineIndex,
      name: `${escapeHtml(line.label)} peak`,
      data: buildStepPoints(spec, line.mean, (index) => [lows[index], highs[index] ?? line.mean[index]]),
    };
  });
  const visibleSpans = spec.capacity.filter((span) => span.bps <= spec.ceiling);
  const capacitySeries = {
    id: "capacity",
    type: "line",
    className: "capacity",
    name: "Capacity",
    zIndex: 20,
    data: visibleSpans.flatMap(({ from, to, bps }) => [[from * 1000, bps], [to * 1000, bps], [to * 1000, null]]),
  };
  return [...peakSeries, ...meanSeries, capacitySeries];
}

function buildGapBands(spec, width) {
  const pixelsPerSecond = width / (spec.edges.at(-1) - spec.edges[0]);
  return spec.gaps.map(({ from, to, reason }) => ({
    from: from * 1000,
    to: Math.max(to, from + 1 / pixelsPerSecond) * 1000,
    zIndex: 2, // above the grid lines, which would cross its label
    label: { text: (to - from) * pixelsPerSecond > reason.length * 7 ? reason : "", y: 16 },
  }));
}

function buildMarkLines(spec) {
  const eventLines = spec.marks.map((mark) => ({
    value: mark.at * 1000,
    zIndex: 4,
    className: "mark",
    label: { text: "▼", rotation: 0, align: "center", x: 0, y: 8 },
  }));
  const importLines = (spec.imported_ends ?? []).map((timestamp, index) => ({
    value: timestamp * 1000,
    zIndex: 4,
    className: "mark imported",
    label: { text: index === 0 ? "◂ imported" : "", rotation: 0, align: "right", x: -4, y: 30 },
  }));
  return [...eventLines, ...importLines];
}

function buildValueRange(spec) {
  if (spec.low_is_bad && !spec.ceiling) return { minRange: 2 };
  if (spec.ceiling) return { softMin: 0, softMax: spec.ceiling * spec.scale };
  const hasValues = spec.stack.length || spec.lines.some((line) => line.summary.peak ?? line.summary.mean);
  return { softMin: 0, softMax: hasValues ? 0 : 1 };
}

function drawChart(container, spec) {
  const isThumbnail = Boolean(container.dataset.source);
  const options = {
    time: { timezone: container.dataset.zone },
    xAxis: {
      min: spec.edges[0] * 1000,
      max: spec.edges.at(-1) * 1000,
      plotBands: buildGapBands(spec, container.clientWidth - 80),
      plotLines: buildMarkLines(spec),
    },
    yAxis: buildValueRange(spec),
    series: buildSeries(spec),
  };
  const existingChart = chartsByContainer.get(container);
  if (existingChart) {
    existingChart.spec = spec;
    existingChart.update(options, true, true, false);
    return;
  }
  const chart = Highcharts.chart(container, Highcharts.merge(options, {
    chart: {
      styledMode: true,
      animation: false,
      marginLeft: isThumbnail ? undefined : 76,
      spacing: [10, 6, 4, 0],
      zooming: isThumbnail ? {} : { type: "x", mouseWheel: false },
      events: { selection: zoomToSelection },
    },
    title: { text: null },
    legend: { enabled: false },
    tooltip: { enabled: false },
    credits: { enabled: ["plot-traffic", "plot-headroom"].includes(container.id), position: { y: 12, verticalAlign: "top" } },
    accessibility: { description: `${spec.title}. The statistics are in the table below.`, keyboardNavigation: { enabled: false }, landmarkVerbosity: "disabled" },
    lang: { locale: "en-GB" },
    xAxis: { type: "datetime", tickLength: 5, tickPixelInterval: 90, labels: { autoRotation: [], formatter: formatTimeLabel } },
    yAxis: {
      minPadding: 0,
      maxPadding: 0.06,
      endOnTick: false,
      title: { text: null },
      tickPixelInterval: 45,
      labels: { formatter: ({ value }) => formatValue(spec, value, { isAxisLabel: true }) },
    },
    plotOptions: {
      series: { step: "left", animation: false, enableMouseTracking: false, marker: { enabled: false }, turboThreshold: 0, accessibility: { enabled: false } },
    },
  }));
  chart.spec = spec;
  chart.readout = container.appendChild(Object.assign(document.createElement("div"), { className: "readout", hidden: true }));
  chartsByContainer.set(container, chart);
  if (!isThumbnail) addCursorListeners(container, chart);
}

function formatTimeLabel({ value, axis, chart }) {
  const stepMs = axis.tickPositions.info?.totalRange ?? 0;
  const formatTime = (format) => chart.time.dateFormat(format, value);
  if (stepMs >= 28 * 86_400_000) return formatTime(formatTime("%m") === "01" ? "%Y" : "%b");
  if (formatTime("%H%M%S") === "000000") return formatTime("%e %b");
  return formatTime(stepMs < 60_000 ? "%H:%M:%S" : "%H:%M");
}

function zoomToSelection({ xAxis }) {
  if (xAxis?.length) {
    const url = new URL(location.href);
    url.searchParams.set("from", Math.floor(xAxis[0].min / 1000));
    url.searchParams.set("to", Math.ceil(xAxis[0].max / 1000));
    navigateTo(url);
  }
  return false; // cancels Highcharts' own zoom, since the server has finer data
}

function addCursorListeners(container, chart) {
  const getPointerTime = (event) => chart.xAxis[0].toValue(chart.pointer.normalize(event).chartX) / 1000;
  container.addEventListener("pointermove", (event) => showCursor(getPointerTime(event)));
  container.addEventListener("pointerleave", () => showCursor(null));
  container.addEventListener("blur", () => showCursor(null));
  container.tabIndex = 0;
  container.addEventListener("keydown", (event) => {
    const direction = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (!direction) return;
    event.preventDefault();
    const { edges, step } = chart.spec;
    const timestamp = (cursorTime ?? edges.at(-1)) + direction * step * (event.shiftKey ? 10 : 1);
    showCursor(Math.min(Math.max(timestamp, edges[0]), edges.at(-1) - 1));
  });
}

/** Shows the cursor and readout at `timestamp` on every chart but the thumbnails. Null hides them. */
function showCursor(timestamp) {
  cursorTime = timestamp;
  for (const [container, chart] of chartsByContainer) {
    if (container.dataset.source) continue;
    const { spec, readout } = chart;
    const index = timestamp === null ? -1 : spec.edges.findIndex((edge) => edge > timestamp) - 1;
    // A stack's readout is large, and would cover it while the user reads another chart.
    readout.hidden = index < 0 || (spec.stack.length > 0 && !container.matches(":hover, :focus"));
    chart.cursorLine ??= chart.renderer.path().addClass("cursor").attr({ zIndex: 5 }).add();
    const x = Math.round(chart.xAxis[0].toPixels(timestamp * 1000)) + 0.5;
    chart.cursorLine.attr({ d: index < 0 ? [] : [["M", x, chart.plotTop], ["L", x, chart.plotTop + chart.plotHeight]] });
    if (index < 0) continue;
    readout.replaceChildren(...buildReadoutRows(chart, index, timestamp));
    const overflowsRight = x + readout.offsetWidth + 16 > container.clientWidth;
    readout.style.left = `${Math.max(0, overflowsRight ? x - readout.offsetWidth - 10 : x + 10)}px`;
  }
}

function createReadoutRow(text, swatchClass) {
  const row = document.createElement("div");
  if (swatchClass) row.appendChild(document.createElement("span")).className = `swatch ${swatchClass}`;
  row.append(text);
  return row;
}

/** Describes point `index` of `line`. A chart of rare events gives their count instead of a mean. */
function describePoint(spec, line, index) {
  const mean = line.mean[index];
  const peak = (spec.low_is_bad ? line.min : line.max)[index];
  const meanText = formatValue(spec, mean * spec.scale);
  const peakText = peak == null ? "unknown" : formatValue(spec, peak * spec.scale);
  const peakSuffix = `, ${spec.low_is_bad ? "lowest" : "peak"} ${peakText}`;
  const isEventCount = spec.total === "count" && spec.scale !== 1;
  if (isEventCount) {
    const count = Math.max(Math.round(mean * line.known_s[index]), Math.sign(mean));
    return `${line.label}: ${integerFormat.format(count)}${line.max[index] > 0 ? peakSuffix : ""}`;
  }
  return `${line.label}: ${meanText}${peakText === meanText ? "" : peakSuffix}`;
}

function buildReadoutRows({ spec, time }, index, timestamp) {
  const timeFormat = spec.step % 60 ? "%H:%M:%S" : "%H:%M";
  const startText = time.dateFormat(`%a %e %b ${timeFormat}`, spec.edges[index] * 1000);
  const endText = time.dateFormat(spec.step >= 86400 ? `%e %b ${timeFormat}` : timeFormat, spec.edges[index + 1] * 1000);
  const rows = [createReadoutRow(`${startText} – ${endText}`)];
  spec.lines.forEach((line, lineIndex) => {
    if (line.mean[index] == null) return;
    rows.push(createReadoutRow(describePoint(spec, line, index), spec.stack.length ? "stack-total" : `line-${lineIndex}`));
  });
  for (const band of spec.stack) {
    if (band.mean[index]) rows.push(createReadoutRow(`${band.label}: ${formatValue(spec, band.mean[index])}`, `band-${band.colour}`));
  }
  const gap = spec.gaps.find(({ from, to }) => from <= timestamp && timestamp < to);
  if (gap) rows.push(createReadoutRow(`Unknown: ${gap.reason}`));
  else if (rows.length === 1 && spec.stack[0]?.mean[index] !== 0) rows.push(createReadoutRow("No sample"));
  const maxDistanceS = Math.max(spec.step, (spec.edges.at(-1) - spec.edges[0]) / 200);
  const marks = spec.marks.filter((mark) => Math.abs(mark.at - timestamp) <= maxDistanceS).slice(0, 4);
  return [...rows, ...marks.map((mark) => createReadoutRow(`▼ ${time.dateFormat("%H:%M:%S", mark.at * 1000)} ${mark.text}`))];
}

async function drawThumbnail(container) {
  const url = container.dataset.source;
  if (container.fetchedUrl === url && Date.now() - container.fetchedAt < THUMBNAIL_TTL_MS) return;
  container.fetchedUrl = url;
  container.fetchedAt = Date.now();
  const response = await fetch(url);
  if (response.ok) drawChart(container, await response.json());
}

function drawAllCharts() {
  for (const [container, chart] of chartsByContainer) {
    if (container.isConnected) continue;
    chartsByContainer.delete(container);
    chart.destroy();
  }
  for (const container of document.querySelectorAll(".plot")) {
    if (container.dataset.source) drawThumbnail(container);
    else drawChart(container, JSON.parse(container.dataset.spec));
  }
  showCursor(cursorTime);
}

document.addEventListener("peakhold:updated", drawAllCharts);
drawAllCharts();
