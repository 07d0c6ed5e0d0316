// The shapes of a line chart over the last minutes, as SVG.
import { svg } from "./dom.js";

const MARGIN = { left: 58, right: 12, top: 10, bottom: 20 };
const LONGEST_MINUTES = 5;
const LONGEST_JOINED_SECONDS = 15;

// The least round number, in a unit that `base` divides, that is not below `value`.
function roundUp(value, base) {
  const unit = base ** Math.floor(Math.log(value) / Math.log(base));
  const power = unit * 10 ** Math.floor(Math.log10(value / unit));
  return power * [1, 2, 3, 4, 6, 8, 10].find((step) => step * power >= value * 0.999);
}

// An axis is its ticks, and the share of the height at which a value lies.
function linearAxis(values, { least, base = 1000 }) {
  const top = roundUp(Math.max(least, ...values), base);
  return { ticks: [0, top / 2, top], share: (value) => Math.max(value, 0) / top };
}

// One slow call must not flatten all the others.
function logarithmicAxis(values, { least }) {
  const powers = values.filter((value) => value > 0).map(Math.log10);
  const low = Math.floor(Math.min(Math.log10(least), ...powers));
  const high = Math.ceil(Math.max(low + 1, ...powers));
  return {
    ticks: Array.from({ length: high - low + 1 }, (_, index) => 10 ** (low + index)),
    share: (value) => Math.max(Math.log10(value) - low, 0) / (high - low),
  };
}

// Gives the shapes, with a mark at the `chosen` point, and the time at any distance from the left.
export function plot(chart, { points, now }, { width, height }, chosen) {
  const { lines, format } = chart;
  // A young server gets a shorter axis, so that its lines fill the chart.
  const minutes = Math.min(Math.max(Math.ceil((now - (points[0]?.time ?? now)) / 60), 1), LONGEST_MINUTES);
  const values = points.flatMap((point) => lines.map(({ read }) => read(point) ?? 0));
  const axis = (chart.logarithmic ? logarithmicAxis : linearAxis)(values, chart);
  const [left, right, bottom] = [MARGIN.left, width - MARGIN.right, height - MARGIN.bottom];
  const x = (time) => Math.max(right - ((now - time) / (60 * minutes)) * (right - left), left);
  const y = (value) => bottom - axis.share(value) * (bottom - MARGIN.top);

  const shapes = axis.ticks.flatMap((value) => [
    svg("line", { x1: left, x2: right, y1: y(value), y2: y(value) }),
    svg("text", { x: left - 6, y: y(value) + 4, "text-anchor": "end" }, value ? format(value) : "0"),
  ]);
  for (let minute = 0; minute <= minutes; minute++) {
    const place = { x: x(now - 60 * minute), y: height - 3, "text-anchor": minute ? "middle" : "end" };
    shapes.push(svg("text", place, minute ? `−${minute} min` : "now"));
  }
  for (const { read, colour } of [...lines].reverse()) {
    // A long gap in the values is a gap in the line, and "h0" keeps a lone point visible.
    const known = points.filter((point) => read(point) != null);
    const steps = known.map((point, index) => {
      const joined = index > 0 && point.time - known[index - 1].time < LONGEST_JOINED_SECONDS;
      return `${joined ? "L" : "M"}${x(point.time)},${y(read(point))}h0`;
    });
    shapes.push(svg("path", { d: steps.join(""), class: colour }));
  }
  if (chosen) {
    const at = x(chosen.time);
    shapes.push(svg("line", { x1: at, x2: at, y1: MARGIN.top, y2: bottom, class: "chosen" }));
    for (const { read, colour } of [...lines].reverse()) {
      shapes.push(svg("circle", { cx: at, cy: y(read(chosen)), r: 3.5, class: colour }));
    }
  }
  return { shapes, timeAt: (pixels) => now - (60 * minutes * (right - pixels)) / (right - left) };
}
