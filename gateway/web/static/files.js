// The user's own files and clipboard, in and out.

import { button } from "./dom.js";
import { tell } from "./notices.js";
import { size } from "./words.js";

const LARGEST_FILE = 48e6; // in base64, it fits the server's default --max-body-size
const WIDE_ENCODINGS = { "255,254": "utf-16le", "254,255": "utf-16be" };
const NOT_TEXT = /^%PDF-|^\{\\rtf|\0/;
const COPIED_MS = 2000;

// `take` gets the files that are picked in `input` or dropped on `area`.
export function acceptFiles(input, area, take) {
  input.onchange = () => {
    const files = [...input.files];
    input.value = ""; // or the same file could not be picked again
    if (files.length) take(files);
  };
  if (!area) return;
  area.ondragover = (event) => {
    if (event.dataTransfer.types.includes("Files")) event.preventDefault();
  };
  area.ondrop = (event) => {
    if (!event.dataTransfer.files.length) return;
    event.preventDefault();
    take([...event.dataTransfer.files]);
  };
}

export async function readBytes(file) {
  if (file.size > LARGEST_FILE) {
    throw new Error(`${file.name} has ${size(file.size)}; the page takes ${size(LARGEST_FILE)}.`);
  }
  try {
    return new Uint8Array(await file.arrayBuffer());
  } catch {
    throw new Error(`${file.name} cannot be read. It may be a folder, or have been moved.`);
  }
}

// null unless it is text in UTF-8 or UTF-16.
export function decodeText(bytes) {
  const encoding = WIDE_ENCODINGS[bytes.slice(0, 2).join()] ?? "utf-8";
  try {
    const text = new TextDecoder(encoding, { fatal: true }).decode(bytes);
    return NOT_TEXT.test(text) ? null : text;
  } catch {
    return null;
  }
}

export const dataUrl = (bytes, type) =>
  new Promise((resolve) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.readAsDataURL(new Blob([bytes], { type }));
  });

export const toBase64 = async (bytes) => (await dataUrl(bytes, "")).split(",")[1] ?? "";

export const fromBase64 = (text) => Uint8Array.from(atob(text), (byte) => byte.charCodeAt(0));

export function download(name, content) {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  link.download = name;
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

export const copyButton = (getText, attributes) =>
  button("Copy", (event) => copyFrom(event.currentTarget, getText()), attributes);

// The style sheet marks the button for a moment.
export async function copyFrom(pressed, text) {
  if (!(await copy(text))) {
    return tell("The browser does not let this page copy. Select the text instead.");
  }
  pressed.toggleAttribute("data-copied", true);
  setTimeout(() => pressed.removeAttribute("data-copied"), COPIED_MS);
}

async function copy(text) {
  try {
    await navigator.clipboard.writeText(text);
    return true;
  } catch {
    return copyByEvent(text);
  }
}

// There is no navigator.clipboard where the page comes over plain HTTP from another machine.
function copyByEvent(text) {
  const supply = (event) => {
    event.clipboardData.setData("text/plain", text);
    event.preventDefault();
  };
  document.addEventListener("copy", supply);
  const isCopied = document.execCommand("copy");
  document.removeEventListener("copy", supply);
  return isCopied;
}
