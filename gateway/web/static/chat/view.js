// The chat view.

import { byId } from "../dom.js";
import { redrawSoon } from "../redraw.js";
import { isBusy, stopChat } from "./activity.js";
import { branchOf } from "./chats.js";
import { drawComposer, focusComposer, startComposer } from "./composer.js";
import { drawConversation } from "./conversation.js";
import { currentChat, openFirstChat } from "./current.js";
import { eraseOldChats } from "./deletion.js";
import { isDrawerOpen, setDrawer, startDrawer } from "./drawer.js";
import { closeEdit, editOf } from "./editor.js";
import { clearSearch, drawHistory, startHistory } from "./history.js";
import { warmUp } from "./markdown.js";
import { startScrolling } from "./scrolling.js";
import { drawSettings, startSettings } from "./settings_form.js";
import { openVersion1 } from "./version1.js";
import { continueAfterReload } from "./writer.js";

const BUSY_REDRAW_MS = 1000;

let busyTimer = null;

export function start() {
  openVersion1();
  openFirstChat();
  eraseOldChats();
  startDrawer();
  startSettings();
  startHistory();
  startComposer();
  startScrolling();
  warmUp();
  continueAfterReload();
}

export function draw() {
  const chat = currentChat();
  drawSettings(chat);
  drawHistory();
  drawComposer(chat);
  drawConversation(chat);
  // A tab that crashes while it writes a reply tells nobody.
  clearTimeout(busyTimer);
  if (isBusy(chat.id)) busyTimer = setTimeout(redrawSoon, BUSY_REDRAW_MS);
}

export function focusHome() {
  if (isDrawerOpen()) byId("drawer").focus();
  else focusComposer();
}

export const stop = () => stopChat(currentChat().id);

export function escape() {
  if (clearSearch()) return true;
  if (isDrawerOpen()) {
    setDrawer(false);
    byId("drawer").focus();
    return true;
  }
  if (stop()) return true;
  const edited = branchOf(currentChat()).filter(editOf);
  const focusedId = document.activeElement.closest("article")?.dataset.id;
  const message = edited.find(({ id }) => id === focusedId) ?? edited.at(-1);
  if (message) closeEdit(message);
  return Boolean(message);
}
