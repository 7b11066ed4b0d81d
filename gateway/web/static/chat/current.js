// Which chat this tab has open. A new one is stored only once something is put into it.

import { newId } from "../ids.js";
import { findModel } from "../models.js";
import { readStorage, writeStorage } from "../storage.js";
import { allChats, findChat, saveChat } from "./chats.js";
import { NO_SETTINGS } from "./settings.js";

const STORAGE_KEY = "stateroom.open-chat";

let openId = null;
let inheritedModel = "";

// After a reload it is the same chat. A new tab starts with the latest.
export function openFirstChat() {
  const latest = allChats().find((chat) => chat.title && !chat.deleted);
  inheritedModel = latest?.settings.model ?? "";
  openChat(readStorage("sessionStorage", STORAGE_KEY) ?? latest?.id ?? newId());
}

export function openChat(id) {
  openId = id;
  writeStorage("sessionStorage", STORAGE_KEY, id);
}

export function openNewChat() {
  inheritedModel = currentChat().settings.model;
  openChat(newId());
}

export const currentChat = () => findChat(openId) ?? blankChat();

export function storeCurrentChat() {
  if (!findChat(openId)) saveChat(blankChat());
}

function blankChat() {
  const settings = { ...NO_SETTINGS, model: findModel(inheritedModel) ? inheritedModel : "" };
  return { id: openId, title: "", updated: Date.now(), leaf: null, settings, deleted: null };
}
