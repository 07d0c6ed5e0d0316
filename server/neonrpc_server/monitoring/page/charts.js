// Line charts over the last minutes, as SVG.

const MARGIN = { left: 58, right: 12, top: 10, bottom: 20 };

function shape(parent, tag, attributes, text = "") {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.textContent = text;
  parent.append(node);
}

// The least round number, in a unit that `base` divides, that is not below `value`.
function roundUp(value, base) {
  const unit = base ** Math.floor(Math.log(value) / Math.log(base));
  const power = unit * 10 ** Math.floor(Math.log10(value / unit));
  return power * [1, 2, 3, 4, 6, 8, 10].find((step) => step * power >= value * 0.999);
}

export function drawChart(svg, { lines, format, least, base = 1000 }, points, now) {
  const { width, height } = svg.getBoundingClientRect();
  // A young server gets a shorter axis, so that its lines fill the chart.
  const minutes = Math.min(Math.max(Math.ceil((now - (points[0]?.time ?? now)) / 60), 1), 5);
  const values = points.flatMap((point) => lines.map(({ key }) => point[key] ?? 0));
  const top = roundUp(Math.max(least, ...values), base);
  const [left, right, bottom] = [MARGIN.left, width - MARGIN.right, height - MARGIN.bottom];
  const x = (age) => Math.max(right - (age / (60 * minutes)) * (right - left), left);
  const y = (value) => bottom - (Math.max(value, 0) / top) * (bottom - MARGIN.top);

  svg.replaceChildren();
  for (const value of [0, top / 2, top]) {
    shape(svg, "line", { x1: left, x2: right, y1: y(value), y2: y(value) });
    shape(svg, "text", { x: left - 6, y: y(value) + 4, "text-anchor": "end" }, value && format(value));
  }
  for (let minute = 0; minute <= minutes; minute++) {
    const place = { x: x(60 * minute), y: height - 3, "text-anchor": minute ? "middle" : "end" };
    shape(svg, "text", place, minute ? `−${minute} min` : "now");
  }
  for (const { key, colour } of lines.toReversed()) {
    // A gap in the values is a gap in the line, and "h0" keeps a lone point visible.
    const steps = points.map((point, index) => {
      if (point[key] == null) return "";
      const joined = points[index - 1]?.[key] != null;
      return `${joined ? "L" : "M"}${x(now - point.time)},${y(point[key])}h0`;
    });
    shape(svg, "path", { d: steps.join(""), class: colour });
  }
}
