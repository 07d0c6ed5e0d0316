// Polls the server's history and shows it. Whatever comes from the server is set as text.
import { drawChart } from "./charts.js";

const REFRESH_MS = 2000;

const digits = (value) => Number(value.toPrecision(3)).toLocaleString("en");
const scaled = (units) => (value) => {
  if (value == null) return "–";
  const [size, unit] = units.find(([size]) => value >= size * 0.9995) ?? units.at(-1);
  return `${digits(value / size)}${unit}`;
};
const count = scaled([[1, ""]]);
const seconds = scaled([[1, " s"], [1e-3, " ms"], [1e-6, " µs"]]);
const bytes = scaled([[2 ** 30, " GiB"], [2 ** 20, " MiB"], [2 ** 10, " KiB"]]);
const celsius = scaled([[1, " °C"]]);
const hertz = scaled([[1e9, " GHz"], [1e6, " MHz"]]);
const percent = scaled([[0.01, "%"]]);
const failing = ({ errors, rate }) => (rate ? errors / rate : 0);

const line = (key, colour, name = key) => ({ key, colour, name });
const CHARTS = [
  { title: "Latency", format: seconds, least: 1e-4, lines: [line("p50", "blue"), line("p95", "amber"), line("p99", "red")] },
  { title: "Queue against compute, mean", format: seconds, least: 1e-5, lines: [line("compute", "blue"), line("queue", "amber")] },
  { title: "Calls a second", format: count, least: 2, lines: [line("rate", "blue", "all"), line("errors", "red", "failed")] },
  { title: "Memory", format: bytes, least: 2 ** 21, base: 1024, lines: [line("memory", "blue", "reserved"), line("models", "green")] },
  { title: "Temperature", format: celsius, least: 100, sensor: true, lines: [line("celsius", "red", "hottest zone")] },
  { title: "CPU frequency", format: hertz, least: 1e9, sensor: true, lines: [line("hertz", "green", "fastest core")] },
];

function element(tag, className, ...children) {
  const node = Object.assign(document.createElement(tag), { className });
  node.append(...children);
  return node;
}
const byId = (id) => document.getElementById(id);

function showStatus(textContent, className) {
  Object.assign(byId("status"), { textContent, className });
}

function showFigures({ info, overall }, latest) {
  const figures = [
    ["Calls a second", count(overall.rate)],
    ["p50", seconds(overall.p50)],
    ["p99", seconds(overall.p99)],
    ["Errors", percent(failing(overall)), overall.errors ? "red" : ""],
    ["In flight", count(latest.running)],
    ["Waiting", count(latest.waiting), latest.waiting ? "amber" : ""],
    ["Open streams", count(latest.streams)],
    ["Budget in use", percent(Math.round((1000 * (latest.memory ?? 0)) / info.limits.memory_budget_bytes) / 1000)],
  ];
  byId("figures").replaceChildren(
    ...figures.map(([name, value, colour = ""]) => element("div", "", element("dt", "", name), element("dd", colour, value))),
  );
}

function showCharts({ points, now }, latest) {
  const shown = CHARTS.filter(({ sensor, lines }) => !sensor || points.some((point) => point[lines[0].key] != null));
  const drawings = shown.map(({ title }) => {
    const svg = document.createElementNS("http://www.w3.org/2000/svg", "svg");
    return Object.assign(svg, { role: "img", ariaLabel: title });
  });
  byId("charts").replaceChildren(
    ...shown.map(({ title, lines, format }, index) => {
      const legend = lines.map(({ key, colour, name }) => element("span", colour, `● ${name} ${format(latest[key])}`));
      return element("section", "", element("h2", "", title), element("p", "legend", ...legend), drawings[index]);
    }),
  );
  shown.forEach((chart, index) => drawChart(drawings[index], chart, points, now));
}

function showKernels({ kernels }) {
  const busiestFirst = Object.entries(kernels).sort(([, a], [, b]) => b.rate - a.rate);
  const rows = busiestFirst.map(([name, own]) => {
    const cells = [
      [name], [count(own.rate)], [seconds(own.p50)], [seconds(own.p95), "wide"], [seconds(own.p99)],
      [seconds(own.queue), "wide"], [seconds(own.compute), "wide"], [percent(failing(own)), own.errors ? "red" : ""],
    ];
    return element("tr", "", ...cells.map(([text, style = ""]) => element("td", style, text)));
  });
  byId("kernels").replaceChildren(...rows);
  byId("quiet").hidden = rows.length > 0;
}

function show(history) {
  const { info, points } = history;
  const latest = points.at(-1) ?? {};
  const slowed = latest.throttling && latest.throttling !== "none";
  if (slowed) showStatus(`Slowed down: ${latest.throttling.replaceAll("_", " ")}`, "amber");
  else showStatus("Serving", "green");
  byId("device").textContent = `${info.cpu} · ${info.backend} · threads: ${info.threads} · budget: ${bytes(info.limits.memory_budget_bytes)} · version ${info.version}`;
  showFigures(history, latest);
  showCharts(history, latest);
  showKernels(history);
}

async function refresh() {
  const history = await fetch("page.json", { signal: AbortSignal.timeout(2 * REFRESH_MS) })
    .then((reply) => reply.json())
    .catch(() => null);
  setTimeout(refresh, REFRESH_MS);
  document.querySelector("main").classList.toggle("stale", !history);
  if (history) show(history);
  else showStatus("Not answering", "red");
}

refresh();
