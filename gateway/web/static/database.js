// The browser's database, and the channel on which tabs tell each other what they wrote to it.
// A change is { table, put: record }, or { table, remove: key } for all keys that start with that
// one. Records are never changed in place.

import { clear, warn } from "./notices.js";
import { redrawSoon } from "./redraw.js";

const NAME = "stateroom";
const VERSION = 2; // version 1 was in local storage
const KEYS = {
  chats: ["id"],
  messages: ["chat", "id"],
  files: ["owner", "id"],
  translations: ["id"],
};

const channel = new BroadcastChannel(`${NAME}.${VERSION}`);
const listeners = new Map(); // by table
let database = null;
let unsaved = []; // changes that the database has refused

// `listener` gets each stored record as a change, and then the changes of all tabs.
export function follow(table, listener, { fromStart = true } = {}) {
  listeners.set(table, { listener, fromStart });
}

export async function openDatabase() {
  const loaded = load();
  channel.onmessage = async ({ data }) => {
    await loaded; // or an older record could replace this one
    apply(data);
  };
  await loaded;
}

// null if there is none, or it cannot be read.
export async function read(table, key) {
  try {
    return (await finished(store(table).get(key))) ?? null;
  } catch {
    return null;
  }
}

// The page shows the changes at once. The promise tells whether they were stored too.
export function write(changes) {
  apply(changes);
  channel.postMessage(changes);
  return commit(changes);
}

async function load() {
  try {
    const opening = indexedDB.open(NAME, VERSION);
    opening.onupgradeneeded = () => {
      for (const [table, keyPath] of Object.entries(KEYS)) {
        opening.result.createObjectStore(table, { keyPath });
      }
    };
    database = await finished(opening);
    database.onversionchange = () => database.close(); // for a newer page in another tab
    for (const [table, { listener, fromStart }] of listeners) {
      if (!fromStart) continue;
      for (const put of await finished(store(table).getAll())) listener({ table, put });
    }
  } catch (error) {
    database = null;
    const isNewer = error.name === "VersionError";
    const cause = isNewer
      ? "A newer Stateroom has stored the chats"
      : "The browser blocks its storage";
    warn(
      "database",
      `${cause}, so this page cannot open them or save any. Export your chats before you leave.`,
    );
  }
}

function apply(changes) {
  for (const change of changes) listeners.get(change.table).listener(change);
  redrawSoon();
}

async function commit(changes) {
  try {
    await transact(changes);
  } catch (error) {
    forgetUnsaved(changes);
    unsaved.push(...changes);
    if (database) warnOfUnsaved(error);
    return false;
  }
  forgetUnsaved(changes);
  if (!unsaved.length) clear("unsaved");
  else if (changes.some(({ remove }) => remove)) saveAgain(); // there may be room now
  return true;
}

// A later change to a record stands for the earlier ones.
function forgetUnsaved(later) {
  const pathOf = ({ table, put, remove }) => [
    table,
    ...(remove ?? KEYS[table].map((key) => put[key])),
  ];
  const isReplaced = (path) =>
    later.some((change) => pathOf(change).every((part, i) => part === path[i]));
  unsaved = unsaved.filter((change) => !isReplaced(pathOf(change)));
}

function transact(changes) {
  return new Promise((resolve, reject) => {
    const transaction = database.transaction(Object.keys(KEYS), "readwrite");
    transaction.oncomplete = resolve;
    transaction.onabort = () => reject(transaction.error);
    for (const { table, put, remove } of changes) {
      if (put) transaction.objectStore(table).put(put);
      else transaction.objectStore(table).delete(IDBKeyRange.bound(remove, [...remove, []]));
    }
    transaction.commit(); // it then needs nothing more of a page that is closing
  });
}

function warnOfUnsaved(error) {
  const isFull = error?.name === "QuotaExceededError";
  const cause = isFull ? "The browser's storage is full" : "The browser refuses to store it";
  const text = `Some of your work is not saved. ${cause}. Export your chats, or erase deleted ones.`;
  warn("unsaved", text, { label: "Save again", run: saveAgain });
}

const saveAgain = () => commit(unsaved);

const store = (table) => database.transaction(table).objectStore(table);

const finished = (request) =>
  new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });

addEventListener("beforeunload", (event) => {
  if (unsaved.length) event.preventDefault();
});
