// Version 1 kept each chat as a list of messages, in an entry of local storage. The entries stay
// until their chat is erased, and are read at each start: an older page may have added to them.

import { write } from "../database.js";
import { warn } from "../notices.js";
import { readStorage, storageKeys, writeStorage } from "../storage.js";
import { count } from "../words.js";
import { chatChange, childrenIn, findChat, messageChange, setShownLeaf, titleOf } from "./chats.js";
import { checkedMessage, need } from "./records.js";
import { NO_SETTINGS } from "./settings.js";

export const PREFIX = "stateroom.chat.";

export const forgetVersion1 = (id) => writeStorage("localStorage", PREFIX + id, null);

export function openVersion1() {
  const changes = [];
  let unread = 0;
  for (const key of storageKeys("localStorage", PREFIX)) {
    try {
      const added = changesForVersion1(JSON.parse(readStorage("localStorage", key)));
      changes.push(...added);
      const chat = added.at(-1)?.put;
      if (chat) setShownLeaf(chat.id, chat.leaf);
    } catch {
      unread += 1;
    }
  }
  if (changes.length) write(changes);
  if (unread) {
    const place = `They are left in the browser's local storage, as ${PREFIX}*.`;
    warn("version 1", `${count(unread, "old chat")} could not be read. ${place}`);
  }
}

// What the chat has that is not stored yet. Where the two differ, that becomes a branch.
export function changesForVersion1({ version, id, messages }) {
  need(
    version === 1 && typeof id === "string" && Array.isArray(messages),
    "a chat is not of version 1",
  );
  const started = Number.parseInt(id) || Date.now();
  const children = childrenIn(id);
  const added = [];
  let parent = null;
  for (const [index, old] of messages.entries()) {
    const siblings = children.get(parent) ?? [];
    let message = siblings.find((each) => isSame(each, old));
    if (!message) {
      const place = { id: `v1-${sizeOf(children) + added.length}`, parent };
      const created = findChat(id) ? Date.now() : started;
      message = checkedMessage(id, { ...old, ...place, created: created + index });
      added.push(message);
    }
    parent = message.id;
  }
  if (!added.length) return [];
  const known = findChat(id) ?? {
    id,
    title: titleOf(messages[0]),
    settings: settingsOf(messages),
  };
  const chat = { ...known, updated: added.at(-1).created, leaf: parent, deleted: null };
  return [...added.map(messageChange), chatChange(chat)];
}

const sizeOf = (children) => [...children.values()].flat().length;

// A reply may have been continued since.
function isSame(message, old) {
  if (message.role !== old.role) return false;
  if (old.role === "user") return message.content === old.content;
  return (
    message.settings.seed === old.settings.seed &&
    message.content.startsWith(old.content.replace(/\uFFFD+$/, ""))
  );
}

// Those of its last reply. A seed counts only if it was used twice, and so was no random one.
function settingsOf(messages) {
  const [last, before] = messages.filter(({ role }) => role === "assistant").reverse();
  const settings = { ...NO_SETTINGS };
  for (const name of Object.keys(settings)) settings[name] = String(last?.settings[name] ?? "");
  if (last?.settings.seed !== before?.settings.seed) settings.seed = "";
  return settings;
}
