// What is being written: drafts, open edits, Translate's panes. It belongs to one tab.
//
// Session storage has it for a reload. Local storage has a copy under the tab's id, which is a
// leftover once that tab is gone. Any tab that has nothing of that name shows the leftover, and
// takes it over only by changing it.

import { clear, warn } from "./notices.js";
import { redrawSoon } from "./redraw.js";
import { readStorage, storageKeys, writeStorage } from "./storage.js";
import { openTabs, tabEvents, THIS_TAB } from "./tabs.js";

const PREFIX = "stateroom.scratch.1."; // the number is the format's version
const LAST_ID = "stateroom.tab";

const own = new Map();
const unsaved = new Set();
const keepers = new Map();
let leftovers = []; // the newest tab's come first

// null if there is none.
export const scratch = (name) => own.get(name) ?? leftoverOf(name)?.value ?? null;

// null removes it.
export function setScratch(name, value) {
  const taken = !own.has(name) && leftoverOf(name);
  if (taken) removeCopy(taken);
  if (value) own.set(name, value);
  else own.delete(name);
  store(name);
}

// What each tab has of that name, whether it is open or not.
export const scratchOfAllTabs = (name) =>
  [
    own.get(name),
    ...copies()
      .filter((copy) => copy.name === name)
      .map(valueIn),
  ].filter(Boolean);

// All whose names start so, with the copies of other tabs.
export function eraseScratch(start) {
  copies()
    .filter(({ name }) => name.startsWith(start))
    .forEach(removeCopy);
  for (const name of own.keys()) {
    if (name.startsWith(start)) setScratch(name, null);
  }
}

// `keep` gets the leftovers of that name that this tab does not show.
export const keepLeftovers = (name, keep) => keepers.set(name, keep);

export function startScratch() {
  const lastId = readStorage("sessionStorage", LAST_ID);
  writeStorage("sessionStorage", LAST_ID, THIS_TAB);
  for (const key of storageKeys("sessionStorage", PREFIX)) {
    const name = key.slice(PREFIX.length);
    const value = parse(readStorage("sessionStorage", key));
    removeCopy({ key: copyKey(lastId, name) });
    setScratch(name, value);
  }
  findLeftovers();
  addEventListener("focus", findLeftovers);
  tabEvents.addEventListener("left", findLeftovers);
  addEventListener("storage", onOtherTabsWrite);
  addEventListener("beforeunload", (event) => {
    if (unsaved.size) event.preventDefault();
  });
}

function store(name) {
  const text = own.has(name) ? JSON.stringify(own.get(name)) : null;
  const hasOwn = writeStorage("sessionStorage", PREFIX + name, text);
  const hasCopy = writeStorage("localStorage", copyKey(THIS_TAB, name), text);
  if ((hasOwn && hasCopy) || !text) unsaved.delete(name);
  else unsaved.add(name);
  if (!unsaved.size) clear("scratch");
  else warn("scratch", "The browser has no room for what you are writing, so keep this tab open.");
}

function onOtherTabsWrite({ key }) {
  if (!key?.startsWith(PREFIX)) return;
  const copy = copyAt(key);
  // A duplicate of this tab has removed its copy, or one that took it for closed.
  if (copy.tab === THIS_TAB) store(copy.name);
  if (!leftovers.some((each) => each.key === key)) return;
  leftovers = leftovers.filter((each) => each.key !== key);
  redrawSoon();
}

async function findLeftovers() {
  const foreign = copies().filter(({ tab }) => tab !== THIS_TAB);
  if (!foreign.length) return;
  const open = await openTabs();
  const left = foreign.filter(({ tab }) => !open.has(tab));
  leftovers = left.map((copy) => ({ ...copy, value: valueIn(copy) })).filter(({ value }) => value);
  for (const leftover of leftovers) {
    const shown = scratch(leftover.name);
    if (shown === leftover.value) continue;
    const keep = keepers.get(leftover.name);
    keep?.(leftover.value);
    if (keep || JSON.stringify(shown) === JSON.stringify(leftover.value)) removeCopy(leftover);
  }
  redrawSoon();
}

const leftoverOf = (name) => leftovers.find((each) => each.name === name);

const copies = () => storageKeys("localStorage", PREFIX).sort().reverse().map(copyAt);

const copyKey = (tab, name) => `${PREFIX}${tab} ${name}`;

function copyAt(key) {
  const [tab, ...name] = key.slice(PREFIX.length).split(" ");
  return { key, tab, name: name.join(" ") };
}

const valueIn = ({ key }) => parse(readStorage("localStorage", key));

function removeCopy({ key }) {
  writeStorage("localStorage", key, null);
  leftovers = leftovers.filter((each) => each.key !== key);
}

function parse(text) {
  try {
    return JSON.parse(text);
  } catch {
    return null;
  }
}
