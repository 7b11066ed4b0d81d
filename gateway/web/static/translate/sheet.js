// What the Translate view holds: its controls, the source, and which translation it shows.

import { newId } from "../ids.js";
import { modelsOf } from "../models.js";
import { scratch, setScratch } from "../scratch.js";
import { allRecords, eraseRecords, MOST_RECENT, saveRecord } from "./recent.js";

export const MODEL_KINDS = ["translation", "chat"];

const NAME = "translate";
// A language is { code, name }, and null until one is chosen.
const BLANK = { model: "", from: null, to: null, format: "", source: "", file: null, shown: null };

export const sheet = () => scratch(NAME) ?? BLANK;

export const changeSheet = (changes) => setScratch(NAME, { ...sheet(), ...changes });

export const chosenModel = () => sheet().model || (modelsOf(MODEL_KINDS)[0] ?? "");

// The source that was there is kept, unless a record has it already.
export function replacePanes({ source, file, shown }) {
  const before = sheet();
  const isSame = (other) => other.source === before.source && other.file?.id === before.file?.id;
  const isWorthKeeping =
    before.source.trim() && !isSame({ source, file }) && !allRecords().some(isSame);
  if (isWorthKeeping) {
    saveRecord({
      id: newId(),
      created: Date.now() - 1,
      source: before.source,
      file: before.file,
      text: "",
    });
  }
  changeSheet({ source, file, shown });
  const tooOld = allRecords()
    .slice(MOST_RECENT)
    .filter(({ id }) => id !== shown);
  eraseRecords(tooOld, file?.id);
}
