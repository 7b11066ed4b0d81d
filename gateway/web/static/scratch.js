// What is being written: drafts, open edits, Translate's panes. Each tab has a copy of its own, so
// that no other tab can change it. A new tab starts from the copy that was written last.

import { clear, warn } from "./notices.js";

const PREFIX = "stateroom.scratch.1."; // the number is the format's version
const values = new Map();
const changedHere = new Set();

// null if there is none.
export function scratch(name) {
  if (!values.has(name)) {
    const value = peekScratch(name);
    values.set(name, value);
    if (value) writeStorage("sessionStorage", PREFIX + name, JSON.stringify(value));
  }
  return values.get(name);
}

// Unlike `scratch`, it does not give this tab a copy.
export function peekScratch(name) {
  if (values.has(name)) return values.get(name);
  const key = PREFIX + name;
  try {
    return JSON.parse(readStorage("sessionStorage", key) ?? readStorage("localStorage", key));
  } catch {
    return null;
  }
}

// null removes it.
export function setScratch(name, value) {
  values.set(name, value);
  changedHere.add(name);
  const isOwnSaved = writeStorage("sessionStorage", PREFIX + name, JSON.stringify(value));
  const isShared = writeStorage("localStorage", PREFIX + name, value && JSON.stringify(value));
  if (isOwnSaved || isShared) clear("scratch");
  else warn("scratch", "The browser has no room for what you are writing. A reload would lose it.");
}

// A browser may block its storage, and then even naming it throws.
export function readStorage(storage, key) {
  try {
    return window[storage].getItem(key);
  } catch {
    return null;
  }
}

export function writeStorage(storage, key, text) {
  try {
    window[storage].removeItem(key); // if the new text does not fit, the old must not stand for it
    if (text) window[storage].setItem(key, text);
    return true;
  } catch {
    return false;
  }
}

// Another tab may have replaced the shared copy of something that this one still holds.
addEventListener("pagehide", () => {
  for (const name of changedHere) {
    if (values.get(name))
      writeStorage("localStorage", PREFIX + name, JSON.stringify(values.get(name)));
  }
});
