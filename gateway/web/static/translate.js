// The translation view.

import { get, stream } from "./api.js";
import { byId, element, setOptions } from "./dom.js";

let running = null;
let filename = null; // of the file in the source pane, which gives its format

function note(texts, className = "") {
  byId("translation-notes").replaceChildren(...texts.map((text) => element("li", { className }, text)));
}

export async function loadLanguages() {
  try {
    const languages = await get(`languages?model=${encodeURIComponent(byId("translation-model").value)}`);
    const targets = new Set(languages.flatMap((language) => language.targets));
    const pairs = (test) =>
      languages.filter(test).map(({ code, name }) => [code, name]).sort((a, b) => a[1].localeCompare(b[1]));
    setOptions(byId("from"), [["auto", "Detect"], ...pairs((language) => language.targets.length)]);
    setOptions(byId("to"), pairs((language) => targets.has(language.code)));
  } catch (error) {
    note([error.message], "alarm");
  }
}

// A file whose ending names no format, such as .log, is read by its content.
async function* translation(body, signal) {
  try {
    yield* stream("translate", { ...body, filename }, signal);
  } catch (error) {
    if (!error.message.startsWith("filename:")) throw error;
    for await (const event of stream("translate", body, signal)) {
      event.warnings?.unshift("The file's ending names no format that we read, so markup may be damaged.");
      yield event;
    }
  }
}

async function translate() {
  running?.abort();
  running = new AbortController();
  const body = {
    model: byId("translation-model").value,
    text: byId("source").value,
    translate_from: byId("from").value,
    translate_to: byId("to").value,
  };
  byId("target").value = "";
  try {
    for await (const event of translation(body, running.signal)) {
      byId("target").value += event.translated_text;
      const speed = event.speed ? `, ${event.speed.toFixed(0)} tokens/s` : "";
      note([`${event.sentences_done} of ${event.sentences} sentences${speed}`, ...(event.warnings ?? [])]);
    }
  } catch (error) {
    if (error.name !== "AbortError") note([error.message], "alarm");
  }
}

async function openFile(file) {
  const bytes = new Uint8Array(await file.arrayBuffer());
  const encoding = { "255,254": "utf-16le", "254,255": "utf-16be" }[bytes.slice(0, 2).join()] ?? "utf-8";
  try {
    byId("source").value = new TextDecoder(encoding, { fatal: true }).decode(bytes);
  } catch {
    return note([`${file.name} is not text in UTF-8 or UTF-16.`], "alarm");
  }
  filename = file.name;
  await translate();
}

export function startTranslate() {
  const form = byId("translator");
  form.onsubmit = (event) => {
    event.preventDefault();
    translate();
  };
  form.ondragover = (event) => event.preventDefault();
  form.ondrop = (event) => {
    if (!event.dataTransfer.files.length) return;
    event.preventDefault();
    openFile(event.dataTransfer.files[0]);
  };
  // An edit leaves it the same file. Text in place of all of it does not.
  byId("source").onbeforeinput = ({ target }) => {
    if (target.selectionEnd - target.selectionStart === target.value.length) filename = null;
  };
  byId("file").onchange = ({ target }) => target.files.length && openFile(target.files[0]);
  byId("translation-model").onchange = loadLanguages;
}
