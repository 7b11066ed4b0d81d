// The API key, and the dialog that asks for it. It is kept until the tab closes.

import { byId } from "./dom.js";
import { clear, warn } from "./notices.js";
import { readStorage, writeStorage } from "./storage.js";

const STORAGE_KEY = "stateroom.key";

export const keyEvents = new EventTarget(); // "accepted"

let key = readStorage("sessionStorage", STORAGE_KEY) ?? "";
let asking = null;
let isFirstQuestion = true; // until the server or the user has answered one

export const authorization = (given = key) => ({ Authorization: `Bearer ${given}` });

// Whether the user gave a key that the server takes. Once the page is in use, only their own
// actions open the dialog, which would else catch what they are typing.
export async function askForKey({ isBackground }) {
  if (isBackground && !isFirstQuestion && !asking) return warnOfMissingKey();
  asking ??= showDialog();
  return asking;
}

export function noteAccess() {
  isFirstQuestion = false;
  clear("key");
}

function warnOfMissingKey() {
  const run = () => askForKey({ isBackground: false });
  warn("key", "This server needs an API key.", { label: "Enter the key", run });
  return false;
}

async function showDialog() {
  const dialog = byId("key-dialog");
  byId("key-problem").textContent = key ? "The server no longer takes your key." : "";
  byId("key-cancel").onclick = () => dialog.close();
  byId("key-form").onsubmit = submit;
  dialog.returnValue = "";
  dialog.showModal();
  await new Promise((resolve) => (dialog.onclose = resolve));

  byId("key").value = "";
  asking = null;
  isFirstQuestion = false;
  if (dialog.returnValue !== "accepted") return warnOfMissingKey();
  clear("key");
  keyEvents.dispatchEvent(new Event("accepted"));
  return true;
}

async function submit(event) {
  event.preventDefault();
  const given = byId("key").value.trim();
  const problem = await problemWith(given);
  if (problem) {
    byId("key-problem").textContent = problem;
    byId("key").value = "";
    byId("key").focus();
    return;
  }
  key = given;
  writeStorage("sessionStorage", STORAGE_KEY, key);
  byId("key-dialog").close("accepted");
}

async function problemWith(given) {
  const wrong = "That key is not right. Try again.";
  if (!/^[ -~]+$/.test(given)) return wrong; // no key has such characters, and no header may
  try {
    const response = await fetch("v1/models", { headers: authorization(given) });
    return response.status === 401 ? wrong : null;
  } catch {
    return "The server does not answer, so the key could not be checked.";
  }
}
