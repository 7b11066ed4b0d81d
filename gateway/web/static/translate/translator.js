// Runs one translation at a time. The panes change only once it has something to put in them.

import { connectionEvents } from "../connection.js";
import { write } from "../database.js";
import { decodeText, fromBase64 } from "../files.js";
import { newId } from "../ids.js";
import { keyEvents } from "../key.js";
import { redraw, redrawSoon } from "../redraw.js";
import { fileChange, fileData } from "../stored_files.js";
import { Task } from "../task.js";
import { count } from "../words.js";
import { languageChoices, settledLanguages } from "./languages.js";
import { saveRecord, showRecord } from "./recent.js";
import { documentOf, translation } from "./request.js";
import { changeSheet, chosenModel, replacePanes, sheet } from "./sheet.js";

const SAVE_MS = 500;

let running = null; // { task, record }, with no record until the panes show it
let outcome = null; // { text, isProblem }, for what no record tells

export const runningTranslation = () => running;

export const lastOutcome = () => outcome;

export function clearOutcome() {
  outcome = null;
  redrawSoon();
}

export function stopTranslation() {
  running?.task.stop();
  return Boolean(running);
}

export function translatePanes() {
  const { source, file } = sheet();
  if (!source.trim() && !file) return fail("There is no text to translate yet.");
  run(async () => ({ source, file, bytes: file && (await fileData(file.id, file.id)) }));
}

export function translateFiles(files) {
  if (files.length > 1) return fail("Choose one file at a time. `stateroom translate` takes many.");
  run(() => documentOf(files[0]));
}

function fail(text) {
  outcome = { text, isProblem: true };
  redraw();
}

async function run(readDocument) {
  if (running) return fail("A translation is still running. Wait for it, or stop it.");
  const job = { task: new Task(), record: null };
  running = job;
  outcome = null;
  redraw();
  const timer = setInterval(saveRunning, SAVE_MS);
  try {
    const document = await readDocument();
    const { fields, to } = await request(job.task);
    for await (const event of translation(job.task, document, fields)) {
      take(job, document, to, event);
    }
    outcome = null;
  } catch (error) {
    const isStopped = job.task.isStopped;
    outcome = { text: isStopped ? "Stopped." : error.message, isProblem: !isStopped };
  }
  clearInterval(timer);
  saveRunning();
  running = null;
  redrawSoon();
}

function saveRunning() {
  if (running?.record) saveRecord(running.record);
}

async function request(task) {
  const { from, to } = await task.unlessStopped(settledLanguages());
  for (const { chosen, isOffered } of [from, to]) {
    if (!isOffered) {
      throw new Error(`Choose another language than ${chosen.name}, or another model.`);
    }
  }
  // What was only a default is now the user's choice, and stays when the model changes.
  changeSheet({ model: chosenModel(), to: to.chosen });
  const { model, format } = sheet();
  const fields = {
    model,
    translate_from: from.chosen.code,
    translate_to: to.chosen.code,
    format: format || null,
  };
  return { fields, to: to.chosen };
}

function take(job, document, to, event) {
  const isLast = "warnings" in event;
  if (event.sentences_done) {
    const text = `${event.sentences_done} of ${count(event.sentences, "sentence")}`;
    job.task.progress = { text, done: event.sentences_done, total: event.sentences };
  }
  redrawSoon();
  if (!job.record && !event.translated_text && !isLast) return;
  if (!job.record) begin(job, document, to);
  job.record = { ...job.record, text: job.record.text + (event.translated_text ?? "") };
  if (isLast) job.record = ended(job.record, event);
  showRecord(job.record);
}

function begin(job, { source, file, bytes }, to) {
  job.record = { id: newId(), created: Date.now(), source, file, text: "", to, isWhole: false };
  saveRecord(job.record);
  const isNewFile = file && file.id !== sheet().file?.id;
  if (isNewFile) write([fileChange(file.id, file.id, bytes)]);
  // Text that has been typed since the start stays where it is.
  replacePanes({ ...(isNewFile ? { source, file } : sheet()), shown: job.record.id });
}

function ended(record, event) {
  const speed = event.tokens ? `, ${event.speed.toFixed(0)} tokens/s` : "";
  const direction = `From ${languageName(event.translate_from)} to ${record.to.name}, read as ${event.format}`;
  const notes = [
    `${direction}: ${count(event.sentences, "sentence")}${speed}.`,
    ...event.warnings.map(forPage),
  ];
  const whole = { ...record, notes, isWhole: true };
  if (event.translated_file === undefined) return whole;
  const output = newId();
  write([fileChange(output, output, event.translated_file)]);
  return { ...whole, output, text: decodeText(fromBase64(event.translated_file)) ?? "" };
}

function languageName(code) {
  const { from, to } = languageChoices();
  const offered = [...(from.offered ?? []), ...(to.offered ?? [])];
  return offered.find((each) => each.code === code)?.name ?? code;
}

// The page has no field for an encoding.
const forPage = (warning) => warning.replace("wrong, name it", "wrong, save the file as UTF-8");

connectionEvents.addEventListener("back", clearOutcome);
keyEvents.addEventListener("accepted", clearOutcome);
addEventListener("pagehide", saveRunning);
