// The languages that the chosen model offers. A chosen language is never replaced by another.

import { connectionEvents } from "../connection.js";
import { keyEvents } from "../key.js";
import { refreshModels } from "../models.js";
import { redrawSoon } from "../redraw.js";
import { fetchJson } from "../server.js";
import { chosenModel, sheet } from "./sheet.js";

const DETECT = { code: "auto", name: "Detect" };

const offers = new Map(); // by model: { from, to }, or { problem }, or {} while it is asked for

// For each side: { offered, chosen, isOffered }. `offered` is undefined until it is known.
export function languageChoices() {
  const offer = offerOf(chosenModel());
  return {
    from: choice(offer.from, sheet().from ?? DETECT),
    to: choice(offer.to, sheet().to ?? firstTarget(offer)),
    problem: offer.problem,
  };
}

// The same, once the server has said what the model offers. It throws if it cannot.
export async function settledLanguages() {
  if (!chosenModel()) await refreshModels();
  const model = chosenModel();
  if (!model) throw new Error("No model that can translate is known.");
  if (!offers.get(model)?.to) offers.set(model, await fetchOffer(model));
  const choices = languageChoices();
  if (!choices.to.offered) throw new Error(choices.problem ?? "The model has changed. Try again.");
  return choices;
}

function forgetProblems() {
  for (const [model, { problem }] of offers) {
    if (problem) offers.delete(model);
  }
  redrawSoon();
}

// Models write one language's code in different ways, such as fr and fra_Latn.
function choice(offered, chosen) {
  const sameName = offered?.filter(({ name }) => name === chosen?.name) ?? [];
  const same =
    offered?.find(({ code }) => code === chosen?.code) ?? (sameName.length === 1 && sameName[0]);
  return { offered, chosen: same || chosen, isOffered: !offered || Boolean(same) };
}

// The user's own language, or else English, where the model writes it.
function firstTarget({ to }) {
  const codes = [...navigator.languages.map((tag) => tag.split("-")[0]), "en"];
  const liked = codes.map((wanted) => to?.find(({ code }) => code === wanted));
  return liked.find(Boolean) ?? to?.[0];
}

function offerOf(model) {
  if (model && !offers.has(model)) {
    offers.set(model, {});
    fetchOffer(model).then((offer) => {
      offers.set(model, offer);
      redrawSoon();
    });
  }
  return offers.get(model) ?? {};
}

async function fetchOffer(model) {
  try {
    const listed = await fetchJson(`languages?model=${encodeURIComponent(model)}`);
    const targets = new Set(listed.flatMap((language) => language.targets));
    const sorted = (isWanted) =>
      listed
        .filter(isWanted)
        .map(({ code, name }) => ({ code, name }))
        .sort((a, b) => a.name.localeCompare(b.name));
    return {
      from: [DETECT, ...sorted((language) => language.targets.length)],
      to: sorted(({ code }) => targets.has(code)),
    };
  } catch (error) {
    return { problem: `The model's languages could not be listed. ${error.message}` };
  }
}

connectionEvents.addEventListener("back", forgetProblems);
keyEvents.addEventListener("accepted", forgetProblems);
