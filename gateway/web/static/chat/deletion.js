// A deleted chat can be restored for 30 days. Only then, or when the user says so, is it erased.

import { write } from "../database.js";
import { eraseScratch, scratch } from "../scratch.js";
import { stopChat } from "./activity.js";
import { allChats, findChat, saveChat } from "./chats.js";
import { draftName } from "./composer.js";
import { editsName } from "./editor.js";
import { forgetVersion1 } from "./version1.js";

export const KEPT_DAYS = 30;

export function deleteChat({ id }) {
  stopChat(id);
  saveChat({ ...findChat(id), deleted: Date.now() });
}

export const restoreChat = ({ id }) => saveChat({ ...findChat(id), deleted: null });

// A chat in which nothing was written is in no list.
export const hasContent = (chat) =>
  Boolean(chat.leaf || chat.settings.system.trim() || scratch(draftName(chat.id)));

export function eraseChats(chats) {
  for (const { id } of chats) {
    forgetVersion1(id);
    eraseScratch(draftName(id));
    eraseScratch(editsName(id));
  }
  const removals = ({ id }) =>
    ["chats", "messages", "files"].map((table) => ({ table, remove: [id] }));
  if (chats.length) write(chats.flatMap(removals));
}

export function eraseOldChats() {
  const longAgo = Date.now() - KEPT_DAYS * 24 * 3600 * 1000;
  eraseChats(allChats().filter((chat) => chat.deleted && chat.deleted < longAgo));
}
