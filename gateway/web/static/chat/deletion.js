// A deleted chat can be restored for 30 days. Only then, or when the user says so, is it erased.

import { write } from "../database.js";
import { tell } from "../notices.js";
import { eraseScratch, scratch, setScratch } from "../scratch.js";
import { stopChat } from "./activity.js";
import { allChats, chatEvents, findChat, saveChat, scratchName } from "./chats.js";
import { draftName } from "./composer.js";
import { currentChat, openChat, openNewChat, storeCurrentChat } from "./current.js";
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
    eraseScratch(scratchName(id, ""));
  }
  const removals = ({ id }) =>
    ["chats", "messages", "files"].map((table) => ({ table, remove: [id] }));
  if (chats.length) write(chats.flatMap(removals));
}

export function eraseOldChats() {
  const longAgo = Date.now() - KEPT_DAYS * 24 * 3600 * 1000;
  eraseChats(allChats().filter((chat) => chat.deleted && chat.deleted < longAgo));
}

// A draft that this tab had for it is no part of what was erased, so it becomes a new chat's.
chatEvents.addEventListener("erased", ({ detail: id }) => {
  const openId = currentChat().id;
  const text = scratch(draftName(id))?.text;
  eraseScratch(scratchName(id, ""));
  if (text || id === openId) openNewChat();
  if (text) {
    storeCurrentChat();
    setScratch(draftName(currentChat().id), { text, files: [] });
  }
  if (id === openId) tell("The chat that was open here has been erased.");
  else openChat(openId);
});
