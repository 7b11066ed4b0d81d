// The list of chats: to search, open, delete and restore them.

import { button, byId, h, patch } from "../dom.js";
import { acceptFiles } from "../files.js";
import { redraw } from "../redraw.js";
import { scratch } from "../scratch.js";
import { count } from "../words.js";
import { isBusy } from "./activity.js";
import { allChats, branchOf, messagesOf, showBranch, titleOf } from "./chats.js";
import { draftName, focusComposer } from "./composer.js";
import { currentChat, openChat, openNewChat } from "./current.js";
import { deleteChat, eraseChats, hasContent, KEPT_DAYS, restoreChat } from "./deletion.js";
import { setDrawer } from "./drawer.js";
import { isAllFormatted } from "./markdown.js";
import { articleOf, followEnd, holdStill, reveal } from "./scrolling.js";
import { exportAsMarkdown, exportChats, importChats } from "./transfer.js";

const EXCERPT_BEFORE = 12; // characters
const EXCERPT_LENGTH = 80;

// Their rows stay for now, so that no other chat moves under the pointer.
const justDeleted = new Set();
const searchTexts = new WeakMap();

export function startHistory() {
  byId("new-chat").onclick = () => {
    if (hasContent(currentChat())) openNewChat();
    leaveList();
  };
  byId("search").oninput = () => {
    justDeleted.clear();
    redraw();
  };
  byId("export").onclick = exportChats;
  byId("save-markdown").onclick = () => exportAsMarkdown(currentChat());
  byId("import").onclick = () => byId("import-file").click();
  acceptFiles(byId("import-file"), null, ([file]) => importChats(file));
  byId("erase").onclick = () => {
    const deleted = foundChats().filter((chat) => chat.deleted);
    if (!confirm(`Erase ${count(deleted.length, "deleted chat")} for good?`)) return;
    eraseChats(deleted);
    redraw();
  };
}

export function drawHistory() {
  const words = searchWords();
  const found = foundChats();
  const listed = found.filter((chat) => !chat.deleted || justDeleted.has(chat.id));
  const rows = listed.map((chat) => (chat.deleted ? undoRow(chat) : chatRow(chat, words)));
  if (words.length && !rows.length) {
    rows.push(h("li", { class: "quiet" }, "No chat has these words."));
  }
  patch(byId("history"), rows);

  const deleted = found.filter((chat) => chat.deleted);
  byId("deleted-box").hidden = !deleted.length;
  byId("deleted-summary").textContent = `Deleted (${deleted.length}), kept for ${KEPT_DAYS} days`;
  patch(byId("deleted"), deleted.map(deletedRow));
}

// Whether there was a search to end.
export function clearSearch() {
  const isSearching = document.activeElement === byId("search") && byId("search").value !== "";
  if (isSearching) byId("search").value = "";
  return isSearching;
}

const searchWords = () => fold(byId("search").value).split(/\s+/).filter(Boolean);

function foundChats() {
  const words = searchWords();
  return allChats().filter((chat) => hasContent(chat) && hasAll(chat, words));
}

function chatRow(chat, words) {
  const title = nameOf(chat);
  const hit =
    words.length > 0 &&
    messagesOf(chat.id).find((message) => searchText(message).includes(words[0]));
  const isOpen = chat.id === currentChat().id;
  const remove = () => {
    justDeleted.add(chat.id);
    deleteChat(chat);
    if (isOpen) openNewChat();
    redrawAndFocusRow(chat);
  };
  return row(
    chat,
    h(
      "button",
      {
        type: "button",
        class: "title",
        "aria-current": isOpen && "true",
        onclick: () => open(chat, hit, words[0]),
      },
      isBusy(chat.id) && h("span", { class: "writing", role: "img", "aria-label": "Writing:" }),
      title,
      hit && h("small", { class: "quiet" }, excerpt(hit, words[0])),
    ),
    button("×", remove, { class: "delete", "aria-label": `Delete ${title}` }),
  );
}

// Undo is not where × was, so a double click does not take the deletion back.
function undoRow(chat) {
  const undo = () => {
    restoreChat(chat);
    if (!hasContent(currentChat())) openChat(chat.id);
    redrawAndFocusRow(chat);
  };
  return row(
    chat,
    button("Undo", undo, { class: "link" }),
    h("s", { class: "title quiet" }, nameOf(chat)),
  );
}

function deletedRow(chat) {
  const restore = () => {
    restoreChat(chat);
    redrawAndFocusRow(chat);
  };
  const attributes = { class: "link", "aria-label": `Restore ${nameOf(chat)}` };
  return row(
    chat,
    h("span", { class: "title quiet" }, nameOf(chat)),
    button("Restore", restore, attributes),
  );
}

const row = ({ id }, ...children) => h("li", { key: id, "data-id": id }, ...children);

function redrawAndFocusRow({ id }) {
  redraw();
  byId("history")
    .querySelector(`[data-id="${CSS.escape(id)}"] button`)
    ?.focus();
}

function open(chat, hit, word) {
  openChat(chat.id);
  if (hit && !branchOf(chat).some(({ id }) => id === hit.id)) showBranch(hit);
  leaveList();
  if (!hit) return;
  holdStill();
  reveal(() => isAllFormatted() && placeOfWord(word, articleOf(hit.id)));
}

// The word's own place, or the whole message where markup splits it.
function placeOfWord(word, article) {
  if (!article) return null;
  const walker = document.createTreeWalker(article, NodeFilter.SHOW_TEXT);
  while (walker.nextNode()) {
    const text = walker.currentNode;
    const start = fold(text.data).indexOf(word);
    if (start < 0 || !text.parentElement.getClientRects().length) continue;
    const range = document.createRange();
    range.setStart(text, Math.min(start, text.length - 1));
    range.setEnd(text, Math.min(start + word.length, text.length));
    return range;
  }
  return article;
}

function leaveList() {
  justDeleted.clear();
  setDrawer(false);
  followEnd();
  redraw();
  focusComposer();
}

function nameOf(chat) {
  if (chat.leaf) return chat.title || "Untitled";
  const { text, files } = scratch(draftName(chat.id)) ?? { text: chat.settings.system };
  return `Draft: ${titleOf({ content: text, files })}`;
}

// In any message, of any branch.
function hasAll(chat, words) {
  if (!words.length) return true;
  const texts = [fold(nameOf(chat)), ...messagesOf(chat.id).map(searchText)];
  return words.every((word) => texts.some((text) => text.includes(word)));
}

// Neither case nor accents count.
const fold = (text) =>
  text
    .normalize("NFD")
    .replace(/[\u0300-\u036f]/g, "")
    .normalize()
    .toLowerCase();

const wholeText = ({ content, files = [], reasoning = "" }) =>
  [content, ...files.map(({ name }) => name), reasoning].join(" ");

function searchText(message) {
  if (!searchTexts.has(message)) searchTexts.set(message, fold(wholeText(message)));
  return searchTexts.get(message);
}

function excerpt(message, word) {
  const start = Math.max(searchText(message).indexOf(word) - EXCERPT_BEFORE, 0);
  return (start ? "…" : "") + wholeText(message).slice(start, start + EXCERPT_LENGTH);
}
