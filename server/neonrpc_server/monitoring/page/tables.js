// The tables. Rows keep their order and their nodes, whatever comes and goes.
import { byId, html, keyed, update, withAttributes } from "./dom.js";
import { aboutWorst, bytes, count, plural, rate, seconds } from "./format.js";

// By a failure's reason, or else its status.
const KINDS = {
  idle: "stream left idle",
  overloaded: "overloaded",
  stalled: "transfer stalled",
  ABORTED: "stream ended by the server",
  CANCELLED: "cancelled, or timed out at the client",
  DEADLINE_EXCEEDED: "timed out",
  INTERNAL: "fault in the server",
  INVALID_ARGUMENT: "bad input",
  NOT_FOUND: "no such model",
  OK: "NaN or infinity in a result",
  RESOURCE_EXHAUSTED: "over a limit",
  UNAUTHENTICATED: "wrong token",
  UNAVAILABLE: "refused while starting or stopping",
};
const SOURCES = { folder: "folder", replaced: "folder, old version", client: "client" };

const note = (text) => html("small", "", text);
const order = new Intl.Collator("en", { numeric: true }).compare;

// A row is its key, which also sorts it, and its cells: a class and the contents of each.
function showTable(section, body, rows) {
  const byKey = ([a], [b]) => a.reduce((found, part, index) => found || order(part, b[index]), 0);
  const asRow = ([key, name, ...cells]) =>
    keyed(key, html("tr", "",
      withAttributes(html("td", ...name), { role: "rowheader" }),
      ...cells.map((cell) => html("td", ...cell)),
    ));
  byId(section).hidden = rows.length === 0;
  update(byId(body), rows.sort(byKey).map(asRow));
}

function showHoldings({ held, unlisted, evicted, problems }) {
  const namesakes = (one) =>
    held.filter((other) => ["name", "source", "precision", "lanes"].every((field) => one[field] === other[field]));
  const details = (model) => [
    ...(model.lanes ? [plural(model.lanes, "lane")] : []),
    ...(namesakes(model).length > 1 ? [`id ${model.model_id.slice(0, 6)}`] : []),
  ];
  const evictions = (model) => [model.evictions ? "amber" : "", count(model.evictions)];
  showTable("holding", "held", [
    ...held.map((model) => [
      [model.source === "client" ? 1 : 0, model.name, model.precision, model.source, model.model_id],
      ["", model.name, note(details(model).join(", "))],
      ["words", SOURCES[model.source]],
      ["words", model.precision, note(model.arithmetic === "float32" ? "" : `computes in ${model.arithmetic}`)],
      ["", bytes(model.nbytes)], ["", count(model.streams)], evictions(model),
    ]),
    ...evicted.map((model) => [
      [2, model.name, model.precision, "", ""],
      ["faint", model.name], ["words faint", "evicted"], ["words faint", model.precision],
      ["faint", "–"], ["faint", "–"], evictions(model),
    ]),
  ]);
  update(byId("unlisted"), [unlisted ? `And ${plural(unlisted, "smaller model")} from clients.` : ""]);
  showTable("broken", "problems", problems.map(({ file, reason }) => [[file], ["red", file === "." ? "the folder" : file], ["words", reason]]));
}

const keyOf = ({ model, precision, kernel }) => (model ? [0, model, precision] : [1, kernel, ""]);
const nameOf = ({ model, precision, kernel }) =>
  model ? ["", model, html("span", "precision", precision && ` ${precision}`)] : ["faint", kernel];

function showCalls({ rows, faults, when }) {
  showTable("busy", "rows", rows.map((row) => [
    keyOf(row), nameOf(row),
    ["", rate(row.rate)], ["", seconds(row.p50)], ["", seconds(row.p99)],
    ["wide", seconds(row.queue)], ["wide", seconds(row.compute)],
    ["", seconds(row.worst?.seconds), note(row.worst ? aboutWorst(row.worst, when) : "")],
    [row.failing ? "red" : "", count(row.errors + row.nonFinite), note(row.nonFinite ? `${count(row.nonFinite)} NaN or ∞` : "")],
  ]));
  showTable("failing", "faults", faults.map((fault) => [
    [...keyOf(fault), fault.kernel, fault.code, fault.reason], nameOf(fault),
    ["words", `${fault.kernel === "load" ? "failed load: " : ""}${KINDS[fault.reason] ?? KINDS[fault.code] ?? fault.code}`],
    ["", count(fault.count)], ["", when(fault.time)],
  ]));
}

export function showTables(history) {
  showHoldings(history.holdings);
  showCalls(history);
}
