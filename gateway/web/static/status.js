// The status view. It asks the server once a second, one request at a time, while it is shown.

import { pause } from "./connection.js";
import { byId, h, patch } from "./dom.js";
import { redrawSoon } from "./redraw.js";
import { fetchJson } from "./server.js";
import { number, size } from "./words.js";

const POLL_MS = 1000;
const PLOT_SECONDS = 120;
const PLOT_HEIGHT = 100;
const STALL_MS = 2000;

let status = null;
let problem = null;
let counted = null; // the last status that a rate ends at
let rates = []; // { from, to, rate }, in the server's seconds
let isPolling = false;

export function start() {
  document.addEventListener("visibilitychange", redrawSoon);
}

export const focusHome = () => byId("status-view").focus({ preventScroll: true });

export function draw() {
  if (!isPolling) poll();
  byId("status-view").classList.toggle("stale", Boolean(problem));
  byId("status-problem").textContent = problem ?? "";
  if (!status) return;
  patch(byId("figures"), Object.entries(figures()).map(figureView));
  patch(byId("models"), status.models.map(modelRow));
  drawPlot();
}

async function poll() {
  isPolling = true;
  while (!byId("status-view").hidden && !document.hidden) {
    const askedAt = performance.now();
    try {
      status = await fetchJson("status");
      problem = null;
      // An answer that was held up may come before the tokens of the same stall are counted.
      if (performance.now() - askedAt < STALL_MS) addRate();
    } catch (error) {
      problem = error.isExplainedByNotice ? "These figures are out of date." : error.message;
    }
    redrawSoon();
    await pause(POLL_MS);
  }
  isPolling = false;
}

function addRate() {
  const from = counted?.uptime_seconds;
  const to = status.uptime_seconds;
  const tokens = status.generated_tokens - counted?.generated_tokens;
  const isSameServer = to > from && tokens >= 0;
  if (isSameServer) rates.push({ from, to, rate: tokens / (to - from) });
  rates = isSameServer ? rates.filter((each) => each.to > to - PLOT_SECONDS) : [];
  counted = status;
}

const figures = () => ({
  Memory: size(status.resident_bytes),
  Weights: size(status.weight_bytes),
  "Cached prefixes": size(status.prefix_cache_bytes),
  Running: number(status.generators_running),
  Queued: number(status.generators_queued),
  "Waiting for a model": number(status.requests_waiting_for_model),
});

const figureView = ([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, value));

function modelRow(model) {
  let state = model.loaded ? `${model.backend}, ${model.precision}` : "no";
  if (status.loading?.model === model.id) state = `loading, ${number(status.loading.seconds)} s`;
  const cells = [model.id, model.kind, size(model.size), state];
  return h("tr", {}, ...cells.map((text) => h("td", {}, text)));
}

function drawPlot() {
  const peak = Math.max(0, ...rates.map(({ rate }) => rate));
  const top = Math.max(10, Math.ceil(peak / 10) * 10);
  const now = rates.at(-1);
  const point = (seconds, rate) =>
    `${seconds - now.to + PLOT_SECONDS},${PLOT_HEIGHT * (1 - rate / top)}`;
  const points = rates.flatMap(({ from, to, rate }) => [point(from, rate), point(to, rate)]);
  byId("plot").setAttribute("points", points.join(" "));
  byId("plot-top").textContent = number(top);
  const caption = `Tokens a second: ${number(now?.rate ?? 0)} now, ${number(peak)} at most`;
  byId("rate").textContent = caption;
}
