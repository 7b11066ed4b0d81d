// The models that the server offers. Listing them loads none.

import { clear, warn } from "./notices.js";
import { redrawSoon } from "./redraw.js";
import { fetchJson } from "./server.js";

let models = null; // until the server has answered

export async function refreshModels() {
  try {
    models = (await fetchJson("v1/models")).data;
    clear("models");
  } catch (error) {
    if (error.isExplainedByNotice) return;
    const action = { label: "Try again", run: refreshModels };
    warn("models", `The models could not be listed. ${error.message}`, action);
  }
  redrawSoon();
}

export const findModel = (id) => models?.find((model) => model.id === id);

export const modelsOf = (kinds) =>
  kinds
    .flatMap((kind) => (models ?? []).filter((model) => model.kind === kind))
    .map(({ id }) => id);

// A chosen model stays chosen even if it is not served now, so that none is swapped in silence.
export function modelOptions(kinds, chosen) {
  const served = modelsOf(kinds);
  const pairs = served.map((id) => [id, id]);
  if (chosen && !served.includes(chosen)) {
    pairs.unshift([chosen, models ? `Not served now: ${chosen}` : chosen]);
  }
  return pairs.length ? pairs : [["", models ? "No suitable model is served" : "Not known yet"]];
}
