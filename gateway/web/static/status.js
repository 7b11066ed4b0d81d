// The status view. It asks the server once a second, and only while it is shown.

import { get } from "./api.js";
import { byId, element, notify } from "./dom.js";

const POINTS = 120;
const rates = [];
let previous = null;

const size = (bytes) => (bytes < 1e9 ? `${(bytes / 1e6).toFixed(0)} MB` : `${(bytes / 1e9).toFixed(1)} GB`);

function plot(tokens) {
  const now = { tokens, at: performance.now() };
  rates.push(previous ? Math.max(0, (1000 * (tokens - previous.tokens)) / (now.at - previous.at)) : 0);
  rates.splice(0, rates.length - POINTS);
  previous = now;
  const peak = Math.max(...rates);
  const point = (rate, i) => `${POINTS - rates.length + i + 1},${29 - (28 * rate) / (peak || 1)}`;
  byId("plot").setAttribute("points", rates.map(point).join(" "));
  byId("rate").textContent = `Tokens a second: ${rates.at(-1).toFixed(0)} now, ${peak.toFixed(0)} at most`;
}

function show(status) {
  const figures = {
    Memory: size(status.resident_bytes),
    Weights: size(status.weight_bytes),
    "Cached prefixes": size(status.prefix_cache_bytes),
    Running: status.generators_running,
    Queued: status.generators_queued,
  };
  const figure = ([name, value]) => element("div", {}, element("dt", {}, name), element("dd", {}, String(value)));
  byId("figures").replaceChildren(...Object.entries(figures).map(figure));
  const row = (model) => {
    const state = model.loaded ? `${model.backend}, ${model.precision}` : "no";
    return element("tr", {}, ...[model.id, model.kind, size(model.size), state].map((text) => element("td", {}, text)));
  };
  byId("models").replaceChildren(...status.models.map(row));
  plot(status.generated_tokens);
}

export async function refreshStatus() {
  if (byId("status-view").hidden || document.hidden) return;
  try {
    show(await get("status"));
    notify("");
  } catch (error) {
    notify(error.message);
  }
}
