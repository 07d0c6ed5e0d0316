// Figures as people read them.

const digits = (value) => value.toLocaleString("en", { maximumSignificantDigits: 3 });
const scaled = (units) => (value) => {
  if (value == null) return "–";
  const [size, unit] = units.find(([size]) => value >= size * 0.9995) ?? units[units.length - 1];
  return `${digits(value / size)}${unit}`;
};

export const rate = scaled([[1, ""]]);
export const count = (value) => (value ?? 0).toLocaleString("en");
export const seconds = scaled([[1, " s"], [1e-3, " ms"], [1e-6, " µs"]]);
export const bytes = scaled([[2 ** 30, " GiB"], [2 ** 20, " MiB"], [2 ** 10, " KiB"], [1, " B"]]);
export const celsius = scaled([[1, " °C"]]);
export const hertz = scaled([[1e9, " GHz"], [1e6, " MHz"]]);
export const percent = (share) => `${(100 * share).toFixed(1)}%`;
export const clock = (milliseconds) => new Date(milliseconds).toLocaleTimeString("en-GB");

export function span(time) {
  const units = [[86400, "d"], [3600, "h"], [60, "min"]];
  const [size, unit] = units.find(([size]) => time >= 2 * size) ?? [1, "s"];
  return `${Math.floor(time / size)} ${unit}`;
}

export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const aboutWorst = (worst, when) => `at ${when(worst.time)}, ${bytes(worst.bytes)}`;
