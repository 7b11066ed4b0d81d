// The translation view.

import { button, byId, fillSelect, h, hasKeyboard, patch, setText, setValue } from "../dom.js";
import { acceptFiles, copyFrom, download, fromBase64 } from "../files.js";
import { modelOptions } from "../models.js";
import { redraw } from "../redraw.js";
import { fileData } from "../stored_files.js";
import { progressView } from "../task.js";
import { languageChoices } from "./languages.js";
import { findRecord } from "./recent.js";
import { drawRecent, startRecent } from "./recent_dialog.js";
import { changeSheet, chosenModel, MODEL_KINDS, replacePanes, sheet } from "./sheet.js";
import {
  clearOutcome,
  lastOutcome,
  runningTranslation,
  stopTranslation,
  translateFiles,
  translatePanes,
} from "./translator.js";

export const stop = stopTranslation;
export const escape = stopTranslation;

const shownRecord = () => findRecord(sheet().shown);

export function start() {
  byId("translator").onsubmit = (event) => {
    event.preventDefault();
    translatePanes();
  };
  byId("stop-translation").onclick = (event) => event.detail < 2 && stop();
  byId("choose-file").onclick = () => byId("file").click();
  acceptFiles(byId("file"), byId("translate-view"), translateFiles);
  startControls();
  startSource();
  byId("copy-translation").onclick = ({ currentTarget }) =>
    copyFrom(currentTarget, shownRecord().text);
  byId("save-translation").onclick = () => save(shownRecord());
  startRecent();
}

export function draw() {
  const { source, file, format } = sheet();
  const record = shownRecord();
  const running = runningTranslation();
  const languages = languageChoices();
  fillSelect(byId("translation-model"), modelOptions(MODEL_KINDS, chosenModel()), chosenModel());
  drawLanguages("from", languages.from);
  drawLanguages("to", languages.to);
  setValue(byId("format"), format);
  byId("start-translation").hidden = Boolean(running);
  byId("stop-translation").hidden = !running;

  patch(byId("source-name"), file ? fileViews(file) : ["Text"]);
  setValue(byId("source"), source);
  byId("source").readOnly = file?.isText === false;
  byId("source").placeholder = file ? "This file is not shown here." : "Type, or drop a file here.";
  setText(byId("target"), record?.text ?? "");
  byId("target").placeholder = record?.output ? "The file is translated. Press Save." : "";
  byId("target").ariaBusy = String(Boolean(running));
  byId("copy-translation").disabled = !record?.text;
  byId("save-translation").disabled = !record?.text && !record?.output;
  drawRecent();
  patch(byId("translation-notes"), noteViews(record, running, languages));
}

export function focusHome() {
  if (hasKeyboard()) byId("source").focus({ preventScroll: true });
  else {
    byId(runningTranslation() ? "stop-translation" : "start-translation").focus({
      preventScroll: true,
    });
  }
}

function change(changes) {
  changeSheet(changes);
  clearOutcome();
  redraw();
}

function startControls() {
  // The language that is shown stays, even if it was only the old model's default.
  byId("translation-model").onchange = ({ target }) =>
    change({ model: target.value, to: languageChoices().to.chosen ?? null });
  byId("format").onchange = ({ target }) => change({ format: target.value });
  for (const side of ["from", "to"]) {
    byId(side).onchange = ({ target }) => {
      const { offered, chosen } = languageChoices()[side];
      change({ [side]: offered?.find(({ code }) => code === target.value) ?? chosen });
    };
  }
}

function startSource() {
  const field = byId("source");
  let replacesAll = false;
  field.onbeforeinput = () => {
    replacesAll = field.selectionEnd - field.selectionStart === field.value.length;
  };
  // An edit leaves it the same file. Text in place of all of it does not.
  field.oninput = () => {
    const { file } = sheet();
    change({
      source: field.value,
      file: file && !replacesAll ? { ...file, isEdited: true } : null,
    });
  };
  field.onkeydown = (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) translatePanes();
  };
}

function drawLanguages(side, { offered = [], chosen, isOffered }) {
  const pairs = offered.map(({ code, name }) => [code, name]);
  if (chosen && !offered.includes(chosen)) {
    pairs.unshift([chosen.code, isOffered ? chosen.name : `${chosen.name} (not offered)`]);
  }
  fillSelect(byId(side), pairs, chosen?.code ?? "");
  byId(side).ariaInvalid = String(!isOffered);
}

function fileViews({ name }) {
  const close = () => {
    stop();
    replacePanes({ source: "", file: null, shown: null });
    change({});
  };
  return [
    h("span", {}, name),
    button("×", close, { class: "link", "aria-label": `Close ${name}` }),
  ];
}

function noteViews(record, running, { from, to, problem }) {
  const alarm = (text) => h("p", { key: text, class: "alarm", role: "alert" }, text);
  const note = (text) => h("p", {}, text);
  const outcome = lastOutcome();
  const views = [
    running && progressView(running.task.progress ?? { text: "Translating…" }),
    problem && alarm(problem),
    !from.isOffered && alarm(`This model does not translate from ${from.chosen.name}.`),
    !to.isOffered && to.chosen && alarm(`This model does not translate into ${to.chosen.name}.`),
    outcome && (outcome.isProblem ? alarm(outcome.text) : note(outcome.text)),
  ];
  if (running || !record?.to) return views;
  if (!record.isWhole) views.push(alarm("This translation is incomplete."));
  if (record.source !== sheet().source) {
    views.push(note("The text has changed since this translation."));
  }
  return [...views, ...(record.notes ?? []).map(note)];
}

// As the command names it: notes.fr.md.
async function save({ file, to, text, output, isWhole }) {
  const [, stem, ending = ""] = (file?.name ?? "translation.txt").match(/^(.+?)(\.[^.]*)?$/s);
  const bytes = output && (await fileData(output, output));
  download(
    `${stem}.${to.code}${isWhole ? "" : ".incomplete"}${ending}`,
    bytes ? fromBase64(bytes) : text,
  );
}
