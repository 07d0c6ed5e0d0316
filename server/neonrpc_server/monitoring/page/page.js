// Polls the server's history and shows it.
import { showCharts } from "./charts.js";
import { byId, html, keyed, update } from "./dom.js";
import { aboutWorst, bytes, clock, count, percent, plural, rate, seconds, span } from "./format.js";
import { showTables } from "./tables.js";

const REFRESH_MS = 1000;
const PATIENCE_MS = 4000; // with silence: on a slow link a whole answer may take longer

let heard; // when the latest answer came
let epoch = Infinity; // the browser's time when the board's clock read zero

function showStatus(states) {
  update(byId("status"), states.map(([text, colour]) => keyed(text, html("span", colour, text))));
}

function states({ stopping, conditions: { throttling }, holdings, spoiled }) {
  if (stopping) return [["Stopping", "amber"]];
  const found = [];
  if (!holdings.ready) found.push(["Loading models", "amber"]);
  if (throttling && throttling !== "none") found.push([`Slowed down: ${throttling.replace(/_/g, " ")}`, "amber"]);
  if (spoiled.length) found.push([`NaN or infinity in ${spoiled.length > 1 ? plural(spoiled.length, "model") : spoiled[0]}`, "red"]);
  if (holdings.problems.length) found.push([`${plural(holdings.problems.length, "file")} failed to load`, "red"]);
  return found.length ? found : [["Serving", "green"]];
}

function showHeader(history) {
  const { info, host, now, started } = history;
  showStatus(states(history));
  const vectors = info.cpu_features.includes("avx512") ? "avx512" : info.backend;
  const facts = [host, `up ${span(now - started)}`, info.cpu, vectors, plural(info.threads, "thread"), `version ${info.version}`];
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

function showFigures(history) {
  const { info, overall, running, waiting, streams, memory, failing, spoiled, when } = history;
  const { worst, errors, nonFinite } = overall;
  const budget = info.limits.memory_budget_bytes;
  const figures = [
    ["Calls a second, 10 s", rate(overall.rate), "", `${count(running)} in flight, ${count(waiting)} waiting`],
    ["p50, last minute", seconds(overall.p50), "", `p99 ${seconds(overall.p99)}`],
    ["Worst, last 5 min", seconds(worst?.seconds), "", worst ? `${worst.name} ${aboutWorst(worst, when)}` : ""],
    ["Failed, last 5 min", count(errors), failing ? "red" : "", `of ${plural(overall.calls, "call")}`],
    ["NaN or ∞, last 5 min", count(nonFinite), spoiled.length ? "red" : "", spoiled.length ? "reset() clears a stream" : "none now"],
    ["Budget in use", percent(memory / budget), "", `of ${bytes(budget)}, ${plural(streams, "stream")}`],
  ];
  const tile = ([name, value, colour, more]) =>
    html("div", "", html("dt", "", name), html("dd", colour, value, html("small", "", more)));
  update(byId("figures"), figures.map(tile));
  byId("quiet").hidden = history.rows.length > 0;
  update(byId("hint"), [firstCall(history)]);
}

// The board's clock may be wrong, so times are counted back from the browser's. The link's delay
// varies, and must not make the time of a past call flicker.
function withClock(history, arrived) {
  const estimate = arrived - 1000 * history.now;
  if (Math.abs(estimate - epoch) > 1000) epoch = estimate;
  return { ...history, when: (time) => clock(epoch + 1000 * time) };
}

async function fetchHistory() {
  const request = new AbortController();
  let timer;
  const keepWaiting = () => {
    clearTimeout(timer);
    timer = setTimeout(() => request.abort(), PATIENCE_MS);
  };
  keepWaiting();
  const reply = await fetch("page.json", { signal: request.signal });
  const [arrived, reader, parts] = [Date.now(), reply.body.getReader(), []];
  for (let part; !(part = await reader.read()).done; keepWaiting()) parts.push(part.value);
  return withClock(JSON.parse(await new Blob(parts).text()), arrived);
}

async function refresh() {
  const history = await fetchHistory().catch(() => null);
  setTimeout(refresh, REFRESH_MS);
  document.querySelector("main").classList.toggle("stale", !history);
  if (!history) return showStatus([[heard ? `Unreachable since ${clock(heard)}` : "Unreachable", "red"]]);
  heard = Date.now();
  for (const show of [showHeader, showFigures, showTables, showCharts]) show(history);
}

refresh();
