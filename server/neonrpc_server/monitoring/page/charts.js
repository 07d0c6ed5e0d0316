// The charts. Each is a slider over its points, for a pointer, a keyboard or a screen reader.
import { byId, html, keyed, svg, update, withAttributes } from "./dom.js";
import { bytes, celsius, hertz, rate, seconds } from "./format.js";
import { plot } from "./plot.js";

const line = (key, colour, name = key) => ({ read: (point) => point[key], colour, name });
const WORST = { read: (point) => point.worst?.seconds, colour: "red", name: "worst" };
const CHARTS = [
  { title: "Latency", format: seconds, least: 1e-4, logarithmic: true, lines: [line("p50", "blue"), line("p99", "amber"), WORST] },
  { title: "Queue against compute, mean", format: seconds, least: 1e-5, logarithmic: true, lines: [line("compute", "blue"), line("queue", "amber")] },
  { title: "Calls a second", format: rate, least: 0.4, lines: [line("rate", "blue", "all"), line("errors", "red", "failed")] },
  { title: "Memory", format: bytes, least: 2 ** 21, base: 1024, lines: [line("memory", "blue", "reserved"), line("models", "green")] },
  { title: "Temperature", format: celsius, least: 100, sensor: true, lines: [line("celsius", "red", "hottest zone")] },
  { title: "CPU frequency", format: hertz, least: 1e9, sensor: true, lines: [line("hertz", "green", "fastest core")] },
];
// How many points each key moves by.
const KEYS = {
  ArrowLeft: -1, ArrowDown: -1, PageDown: -15, Home: -Infinity,
  ArrowRight: 1, ArrowUp: 1, PageUp: 15, End: Infinity,
};

const pointsOf = ({ lines }, history) => history.points.filter((point) => lines[0].read(point) != null);

class Chart {
  constructor(kind) {
    this.kind = kind;
    this.time = null; // of the chosen point, which stays chosen while the chart moves on
    this.legend = html("p", "legend");
    this.drawing = svg("svg", { "aria-hidden": "true" });
    const attributes = { tabindex: 0, role: "slider", "aria-label": kind.title };
    this.slider = withAttributes(html("div", "plot", this.drawing), attributes);
    byId("charts").append(html("section", "", html("h2", "", kind.title), this.legend, this.slider));

    const on = (name, listener) => this.slider.addEventListener(name, listener);
    const point = (event) => this.choose(this.timeAt(event.clientX - this.drawing.getBoundingClientRect().left));
    on("pointerdown", point);
    on("pointermove", point);
    on("pointerleave", (event) => event.pointerType === "touch" || this.choose(null));
    on("focus", () => this.choose(this.time ?? this.history.now));
    on("blur", () => this.choose(null));
    on("keydown", (event) => this.press(event));
  }

  choose(time) {
    this.time = time;
    this.show(this.history);
  }

  nearest(time) {
    const distance = (point) => Math.abs(point.time - time);
    return [...this.points].sort((a, b) => distance(a) - distance(b))[0];
  }

  press(event) {
    if (event.key === "Escape") return this.choose(null);
    if (!(event.key in KEYS) || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    const index = this.points.indexOf(this.nearest(this.time ?? this.history.now)) + KEYS[event.key];
    this.choose(this.points[Math.min(Math.max(index, 0), this.points.length - 1)]?.time);
  }

  show(history) {
    const { kind, slider } = this;
    [this.history, this.points] = [history, pointsOf(kind, history)];
    const chosen = this.time == null ? undefined : this.nearest(this.time);
    const { shapes, timeAt } = plot(kind, history, this.drawing.getBoundingClientRect(), chosen);
    this.timeAt = timeAt;
    update(this.drawing, shapes);

    const [first, last] = [this.points[0], this.points[this.points.length - 1]];
    // A sensor that has gone silent has no value, while the latest call still has its latency.
    const point = chosen ?? (kind.sensor ? history.points[history.points.length - 1] : last) ?? {};
    const values = kind.lines.map(({ read, name }) => `${name} ${kind.format(read(point))}`);
    const worst = point.worst && kind.lines.includes(WORST) ? `, ${bytes(point.worst.bytes)}, ${point.worst.name}` : "";
    const time = point.time == null ? "Nothing yet" : `at ${history.when(point.time)}${worst}`;
    update(this.legend, [
      ...kind.lines.map(({ colour }, index) => html("span", `key ${colour}`, values[index])),
      keyed("time", html("span", "time faint", time)),
    ]);

    const place = (each) => Math.round((each?.time ?? history.started) - history.started);
    withAttributes(slider, {
      "aria-valuemin": place(first),
      "aria-valuemax": place(last),
      "aria-valuenow": place(chosen ?? last),
      "aria-valuetext": point.time == null ? time : `${values.join(", ")} ${time}`,
    });
  }
}

const charts = new Map(); // by kind

export function showCharts(history) {
  for (const kind of CHARTS) {
    if (!charts.has(kind) && (!kind.sensor || pointsOf(kind, history).length)) charts.set(kind, new Chart(kind));
  }
  for (const chart of charts.values()) chart.show(history);
}

addEventListener("resize", () => charts.forEach((chart) => chart.show(chart.history)));
