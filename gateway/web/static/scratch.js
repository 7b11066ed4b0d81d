// What is being written: drafts, open edits, Translate's panes. It belongs to one tab.
//
// Session storage has it for a reload. Local storage has a copy under the tab's id, which another
// tab takes over once this one is gone, unless it holds something of that name itself.

import { clear, warn } from "./notices.js";
import { redrawSoon } from "./redraw.js";
import { readStorage, storageKeys, writeStorage } from "./storage.js";
import { openTabs, tabEvents, THIS_TAB } from "./tabs.js";

const PREFIX = "stateroom.scratch.1."; // the number is the format's version
const LAST_ID = "stateroom.tab";

const values = new Map();
const unsaved = new Set();
const keepers = new Map();

// null if there is none.
export const scratch = (name) => values.get(name) ?? null;

// null removes it.
export function setScratch(name, value) {
  values.set(name, value);
  const text = value && JSON.stringify(value);
  const hasOwn = writeStorage("sessionStorage", PREFIX + name, text);
  const hasCopy = writeStorage("localStorage", `${PREFIX}${THIS_TAB} ${name}`, text);
  if (hasOwn || hasCopy || !value) unsaved.delete(name);
  else unsaved.add(name);
  if (!unsaved.size) clear("scratch");
  else warn("scratch", "The browser has no room for what you are writing. A reload would lose it.");
}

// With the copies of all tabs.
export function eraseScratch(name) {
  setScratch(name, null);
  for (const copy of copies()) {
    if (copy.name === name) removeCopy(copy);
  }
}

// `keep` gets what a closed tab has left, if this one holds something of that name already.
export const keepLeftovers = (name, keep) => keepers.set(name, keep);

export function startScratch() {
  const lastId = readStorage("sessionStorage", LAST_ID);
  writeStorage("sessionStorage", LAST_ID, THIS_TAB);
  for (const key of storageKeys("sessionStorage", PREFIX)) {
    setScratch(key.slice(PREFIX.length), parse(readStorage("sessionStorage", key)));
  }
  // If this is a copy of a tab that is still open, that one writes them again as it closes.
  for (const copy of copies()) {
    if (copy.tab === lastId && scratch(copy.name)) removeCopy(copy);
  }
  takeLeftovers();
  addEventListener("focus", takeLeftovers);
  tabEvents.addEventListener("left", takeLeftovers);
  addEventListener("pagehide", () => values.forEach((value, name) => setScratch(name, value)));
  addEventListener("beforeunload", (event) => {
    if (unsaved.size) event.preventDefault();
  });
}

async function takeLeftovers() {
  const foreign = copies().filter(({ tab }) => tab !== THIS_TAB);
  if (!foreign.length) return;
  const open = await openTabs();
  for (const copy of foreign.filter(({ tab }) => !open.has(tab))) {
    const text = readStorage("localStorage", copy.key);
    const value = parse(text);
    const own = scratch(copy.name);
    if (!value) continue; // another tab was quicker
    if (!own) {
      removeCopy(copy); // first, or there may be no room
      setScratch(copy.name, value);
    } else if (text === JSON.stringify(own) || keepers.has(copy.name)) {
      keepers.get(copy.name)?.(value);
      removeCopy(copy);
    }
  }
  redrawSoon();
}

// The newest tab's come first.
function copies() {
  const keys = storageKeys("localStorage", PREFIX).sort().reverse();
  return keys.map((key) => {
    const [tab, ...name] = key.slice(PREFIX.length).split(" ");
    return { key, tab, name: name.join(" ") };
  });
}

const removeCopy = ({ key }) => writeStorage("localStorage", key, null);

function parse(text) {
  try {
    return JSON.parse(text);
  } catch {
    return null;
  }
}
