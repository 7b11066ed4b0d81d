// The chats. A chat's messages form a tree: an edit or a new reply is a sibling of the old one.
// Each message is a record of its own, so tabs that write to one chat only ever add to it.
//
// chat:    { id, title, updated, leaf, settings, deleted }, where `leaf` ends the latest branch
// message: { chat, id, parent, created, role, content }, with `files` or with a reply's fields

import { follow, write } from "../database.js";
import { readStorage, writeStorage } from "../storage.js";

const TITLE_LENGTH = 80;
const SHOWN_LEAF = "stateroom.leaf.";

const chats = new Map();
const messagesByChat = new Map();
const shownLeaves = new Map(); // by chat; no other tab changes which branch this one shows

export const chatEvents = new EventTarget(); // "erased", in this tab or another

follow("chats", ({ put, remove }) => {
  if (put) chats.set(put.id, put);
  else if (chats.delete(remove[0])) {
    chatEvents.dispatchEvent(new CustomEvent("erased", { detail: remove[0] }));
  }
});

follow("messages", ({ put, remove }) => {
  if (put) return showMessage(put);
  const [chatId, id] = remove;
  if (id) messageMap(chatId).delete(id);
  else messagesByChat.delete(chatId);
});

// Of all that is being written in a chat.
export const scratchName = (chatId, part) => `chat ${JSON.stringify(chatId)} ${part}`;

export const findChat = (id) => chats.get(id);

export const allChats = () => [...chats.values()].sort((a, b) => b.updated - a.updated);

export const findMessage = (chatId, id) => messageMap(chatId).get(id);

export const messagesOf = (chatId) => [...messageMap(chatId).values()];

export const titleOf = ({ content, files }) =>
  [...(content.trim() || files?.[0]?.name || "").slice(0, 2 * TITLE_LENGTH)]
    .slice(0, TITLE_LENGTH)
    .join("");

export const chatChange = (chat) => ({ table: "chats", put: chat });

export const messageChange = (message) => ({ table: "messages", put: message });

export const saveChat = (chat) => write([chatChange(chat)]);

export const saveMessage = (message) => write([messageChange(message)]);

// In this tab alone, and until the message is next saved.
export function showMessage(message) {
  messageMap(message.chat).set(message.id, message);
}

// Its branch becomes the one that is shown, and a deleted chat comes back.
export function addMessage(chat, message) {
  const title = message.parent ? chat.title : titleOf(message);
  const changed = { ...chat, title, updated: message.created, leaf: message.id, deleted: null };
  setShownLeaf(chat.id, message.id);
  write([messageChange(message), chatChange(changed)]);
}

// Only for a reply that has no text. `leaf` is shown in its place.
export function removeMessage({ chat: chatId, id }, leaf) {
  const chat = findChat(chatId);
  const changes = [{ table: "messages", remove: [chatId, id] }];
  if (chat?.leaf === id) changes.push(chatChange({ ...chat, leaf }));
  if (shownLeaves.get(chatId) === id) setShownLeaf(chatId, leaf);
  write(changes);
}

// From the first message down to this one.
export function pathTo(chatId, id) {
  const path = [];
  for (
    let message = findMessage(chatId, id);
    message;
    message = findMessage(chatId, message.parent)
  ) {
    path.push(message);
  }
  return path.reverse();
}

// From each message's id, or from null, to its children, oldest first.
export function childrenIn(chatId) {
  const children = new Map();
  for (const message of messagesOf(chatId).sort((a, b) => a.created - b.created)) {
    if (!children.has(message.parent)) children.set(message.parent, []);
    children.get(message.parent).push(message);
  }
  return children;
}

// Parents come before their children. With null, these are all of the chat's messages.
export function descendantsOf(chatId, id) {
  const children = childrenIn(chatId);
  const found = [...(children.get(id) ?? [])];
  for (const message of found) found.push(...(children.get(message.id) ?? []));
  return found;
}

// The messages that are shown: those down to the leaf, and then the newest at each fork.
export function branchOf(chat) {
  const children = childrenIn(chat.id);
  const shown = shownLeaves.get(chat.id) ?? readStorage("sessionStorage", SHOWN_LEAF + chat.id);
  const branch = pathTo(chat.id, findMessage(chat.id, shown) ? shown : chat.leaf);
  for (;;) {
    const next = children.get(branch.at(-1)?.id ?? null)?.at(-1);
    if (!next) return branch;
    branch.push(next);
  }
}

export function setShownLeaf(chatId, id) {
  if (shownLeaves.get(chatId) === id) return;
  shownLeaves.set(chatId, id);
  writeStorage("sessionStorage", SHOWN_LEAF + chatId, id);
}

// It shows the branch through this message that was last added to.
export function showBranch(message) {
  const below = [message, ...descendantsOf(message.chat, message.id)];
  const newest = below.reduce((a, b) => (b.created >= a.created ? b : a));
  setShownLeaf(message.chat, newest.id);
  saveChat({ ...findChat(message.chat), leaf: newest.id });
}

function messageMap(chatId) {
  if (!messagesByChat.has(chatId)) messagesByChat.set(chatId, new Map());
  return messagesByChat.get(chatId);
}
