// What the Translate view holds: its controls, the source, and which translation it shows.

import { newId } from "../ids.js";
import { modelsOf } from "../models.js";
import { keepLeftovers, scratch, scratchOfAllTabs, setScratch } from "../scratch.js";
import { allRecords, eraseRecords, MOST_RECENT, saveRecord } from "./recent.js";

export const MODEL_KINDS = ["translation", "chat"];

const NAME = "translate";
// A language is { code, name }, and null until one is chosen.
const BLANK = { model: "", from: null, to: null, format: "", source: "", file: null, shown: null };

export const sheet = () => scratch(NAME) ?? BLANK;

export const allSheets = () => scratchOfAllTabs(NAME);

export const changeSheet = (changes) => setScratch(NAME, { ...sheet(), ...changes });

export const chosenModel = () => sheet().model || (modelsOf(MODEL_KINDS)[0] ?? "");

export function replacePanes({ source, file, shown }) {
  if (!isSameSource(sheet(), { source, file })) keepSource(sheet());
  changeSheet({ source, file, shown });
  const tooOld = allRecords().slice(MOST_RECENT);
  if (tooOld.length) eraseRecords(tooOld, allSheets());
}

// Among the recent texts, unless one of them has it already.
function keepSource({ source, file }) {
  if (!source.trim() || allRecords().some((each) => isSameSource(each, { source, file }))) return;
  saveRecord({ id: newId(), created: Date.now() - 1, source, file, text: "" });
}

const isSameSource = (a, b) => a.source === b.source && a.file?.id === b.file?.id;

keepLeftovers(NAME, (left) => {
  if (!isSameSource(left, sheet())) keepSource(left);
});
