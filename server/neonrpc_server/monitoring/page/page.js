// Polls the server's history and shows it.
import { drawChart } from "./charts.js";
import { html, svg, update } from "./dom.js";
import { bytes, celsius, clock, count, hertz, percent, rate, seconds, span } from "./format.js";

const REFRESH_MS = 1000;
const PATIENCE_MS = 4000;

const line = (key, colour, name = key) => ({ read: (point) => point[key], colour, name });
const WORST = { read: (point) => point.worst?.seconds, colour: "red", name: "worst" };
const CHARTS = [
  { title: "Latency", format: seconds, least: 1e-4, logarithmic: true, lines: [line("p50", "blue"), line("p99", "amber"), WORST] },
  { title: "Queue against compute, mean", format: seconds, least: 1e-5, logarithmic: true, lines: [line("compute", "blue"), line("queue", "amber")] },
  { title: "Calls a second", format: rate, least: 2, lines: [line("rate", "blue", "all"), line("errors", "red", "failed")] },
  { title: "Memory", format: bytes, least: 2 ** 21, base: 1024, lines: [line("memory", "blue", "reserved"), line("models", "green")] },
  { title: "Temperature", format: celsius, least: 100, sensor: true, lines: [line("celsius", "red", "hottest zone")] },
  { title: "CPU frequency", format: hertz, least: 1e9, sensor: true, lines: [line("hertz", "green", "fastest core")] },
];
// By a failure's reason, or else its status.
const KINDS = {
  idle: "stream left idle",
  overloaded: "overloaded",
  stalled: "transfer stalled",
  CANCELLED: "cancelled, or timed out at the client",
  DEADLINE_EXCEEDED: "timed out",
  INTERNAL: "fault in the server",
  INVALID_ARGUMENT: "bad input",
  OK: "NaN or infinity in a result",
  RESOURCE_EXHAUSTED: "over a limit",
  UNAUTHENTICATED: "wrong token",
  UNAVAILABLE: "refused while stopping",
};

const byId = (id) => document.getElementById(id);
const pointers = new Map(); // by a chart's title
let history; // the latest answer
let heard; // when it came

// The board's clock may be wrong, so times are counted back from the browser's.
const when = (time) => clock(heard - 1000 * (history.now - time));
const latest = () => history.points[history.points.length - 1] ?? {};
const aboutWorst = (worst) => `at ${when(worst.time)}, ${bytes(worst.bytes)}`;

function showStatus(text, className) {
  update(byId("status"), [text]);
  byId("status").className = className;
}

function showHeader({ info, host, now, started, stopping }) {
  const { throttling } = latest();
  if (stopping) showStatus("Stopping", "amber");
  else if (!throttling || throttling === "none") showStatus("Serving", "green");
  else showStatus(`Slowed down: ${throttling.replace(/_/g, " ")}`, "amber");
  const vectors = info.cpu_features.includes("avx512") ? "avx512" : info.backend;
  const facts = [host, `up ${span(now - started)}`, info.cpu, vectors, `threads: ${info.threads}`, `version ${info.version}`];
  update(byId("device"), facts.flatMap((fact, index) => (index ? [" · ", fact] : [fact])));
  document.title = `neonrpc on ${host}`;
}

function firstCall({ address, tls, token }) {
  const [, bound, port] = address.match(/^(.*):(\d+)$/) ?? [];
  const isLoopback = (host) => /^(127\.|localhost$|\[::1\]$)/.test(host);
  let target = address;
  if (bound === "0.0.0.0" || bound === "[::]") target = `${location.hostname}:${port}`;
  else if (isLoopback(bound) && !isLoopback(location.hostname)) target = `ssh://${location.hostname}/${port}`;
  if (/[^\w.:/-]/.test(target)) target = `'${target.replace(/'/g, "'\\''")}'`;
  return `neonrpc run ${target} exp 1${tls ? " --tls-dir certs" : ""}${token ? " --token-file token" : ""}`;
}

function showFigures({ info, overall }) {
  const { worst, errors, nonFinite } = overall;
  const { running, waiting, streams, memory = 0 } = latest();
  const budget = info.limits.memory_budget_bytes;
  const figures = [
    ["Calls a second, last 2 s", rate(overall.rate), "", `${count(running)} in flight, ${count(waiting)} waiting`],
    ["p50, last minute", seconds(overall.p50), "", `p99 ${seconds(overall.p99)}`],
    ["Worst, last 5 min", seconds(worst?.seconds), "", worst ? `${worst.name} ${aboutWorst(worst)}` : ""],
    ["Errors, last 5 min", count(errors), errors ? "red" : "", `of ${count(overall.calls)} calls`],
    ["NaN or infinity, 5 min", count(nonFinite), nonFinite ? "red" : "", nonFinite ? "reset() clears a stream" : "results"],
    ["Budget in use", percent(memory / budget), "", `of ${bytes(budget)}; streams: ${count(streams)}`],
  ];
  const tile = ([name, value, colour, more]) =>
    html("div", "", html("dt", "", name), html("dd", colour, value, html("small", "", more)));
  update(byId("figures"), figures.map(tile));
}

function showTable(section, body, rows) {
  byId(section).hidden = rows.length === 0;
  update(byId(body), rows.map((cells) => html("tr", "", ...cells.map((cell) => html("td", ...cell)))));
}

// Models first, and then by name, so that rows keep their places.
const inOrder = (entries) =>
  [...entries].sort((a, b) => !a.model - !b.model || (a.model || a.kernel).localeCompare(b.model || b.kernel));

function showTables({ rows, faults }) {
  showTable("busy", "rows", inOrder(rows).map((row) => [
    [row.model ? "" : "faint", row.model || row.kernel],
    ["", rate(row.rate)], ["", seconds(row.p50)], ["", seconds(row.p99)],
    ["wide", seconds(row.queue)], ["wide", seconds(row.compute)],
    ["", seconds(row.worst?.seconds), html("small", "", row.worst ? aboutWorst(row.worst) : "")],
    [row.errors ? "red" : "", count(row.errors)],
  ]));
  showTable("failing", "faults", inOrder(faults).map(({ model, kernel, code, reason, ...seen }) => [
    [model ? "" : "faint", model || kernel],
    ["words", `${kernel === "load" ? "failed load: " : ""}${KINDS[reason] ?? KINDS[code] ?? code}`],
    ["", count(seen.count)], ["", when(seen.time)],
  ]));
  byId("quiet").hidden = rows.length > 0;
  update(byId("hint"), [firstCall(history)]);
}

function addChart({ title }) {
  const drawing = svg("svg", { role: "img", "aria-label": title });
  const point = (place) => {
    pointers.set(title, place);
    showCharts();
  };
  for (const name of ["pointerdown", "pointermove"]) {
    drawing.addEventListener(name, (event) => point(event.clientX - drawing.getBoundingClientRect().left));
  }
  drawing.addEventListener("pointerleave", (event) => event.pointerType === "touch" || point(null));
  const section = html("section", "", html("h2", "", title), html("p", "legend"), drawing);
  return byId("charts").appendChild(section);
}

const sections = new Map(); // by chart

function showCharts() {
  const hasData = ({ lines }) => history.points.some((point) => lines[0].read(point) != null);
  for (const chart of CHARTS) {
    if (!sections.has(chart) && (!chart.sensor || hasData(chart))) sections.set(chart, addChart(chart));
  }
  for (const [chart, section] of sections) {
    const [, legend, drawing] = section.children;
    const { shapes, pointed } = drawChart(chart, history, drawing.getBoundingClientRect(), pointers.get(chart.title));
    const point = pointed ?? latest();
    const entries = chart.lines.map(({ read, colour, name }) => html("span", colour, `● ${name} ${chart.format(read(point))}`));
    if (pointed && chart.lines.includes(WORST)) entries.push(html("span", "", `${point.worst.name} ${aboutWorst(point.worst)}`));
    else if (pointed) entries.push(html("span", "", `at ${when(point.time)}`));
    update(legend, entries);
    update(drawing, shapes);
  }
}

async function refresh() {
  const request = new AbortController();
  setTimeout(() => request.abort(), PATIENCE_MS);
  const answer = await fetch("page.json", { signal: request.signal })
    .then((reply) => reply.json())
    .catch(() => null);
  setTimeout(refresh, REFRESH_MS);
  document.querySelector("main").classList.toggle("stale", !answer);
  if (!answer) return showStatus(heard ? `Unreachable since ${clock(heard)}` : "Unreachable", "red");
  [history, heard] = [answer, Date.now()];
  for (const show of [showHeader, showFigures, showTables, showCharts]) show(history);
}

refresh();
