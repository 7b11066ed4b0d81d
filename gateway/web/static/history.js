// Chats, kept in this browser. Each has an entry of its own, so two tabs cannot erase each other's.

import { notify } from "./dom.js";

const PREFIX = "stateroom.chat.";
const VERSION = 1;

export const newChat = () => ({ version: VERSION, id: `${Date.now()}-${Math.random()}`, messages: [] });

function read(key) {
  try {
    const chat = JSON.parse(localStorage.getItem(key));
    // What a later version wrote is left as it is, for that version to open.
    return chat.version === VERSION && chat.messages.length ? [chat] : [];
  } catch {
    return [];
  }
}

export const allChats = () =>
  Object.keys(localStorage).filter((key) => key.startsWith(PREFIX)).sort().reverse().flatMap(read);

export function save(chat) {
  try {
    localStorage.setItem(PREFIX + chat.id, JSON.stringify(chat));
  } catch {
    notify("The browser's storage is full, so this chat is not saved. Delete some old ones.");
  }
}

export const remove = (chat) => localStorage.removeItem(PREFIX + chat.id);
