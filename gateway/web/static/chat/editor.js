// An edit of a sent message. It stays open, whatever else is done, until it is sent or cancelled.

import { button, h } from "../dom.js";
import { tell } from "../notices.js";
import { redraw } from "../redraw.js";
import { scratch, setScratch } from "../scratch.js";
import { ask, canAsk } from "./actions.js";
import { attachmentsView } from "./attachments.js";
import { findChat } from "./chats.js";
import { holdStill } from "./scrolling.js";

export const editsName = (chatId) => `edits.${chatId}`;

// { text, files }, if the message is being edited.
export const editOf = ({ chat, id }) => scratch(editsName(chat))?.[id];

export const isEmpty = ({ text, files }) => !text.trim() && !files.length;

export function startEdit(message, edit = { text: message.content, files: message.files ?? [] }) {
  setEdit(message, edit);
  holdStill();
  redraw();
  const field = articleOf(message)?.querySelector("textarea");
  field?.focus();
  field?.setSelectionRange(edit.text.length, edit.text.length);
}

export function cancelEdit(message) {
  const edit = editOf(message);
  setEdit(message, null);
  if (edit.text.trim() && edit.text !== message.content) {
    tell("The edit is discarded.", { label: "Undo", run: () => startEdit(message, edit) });
  }
  redraw();
  articleOf(message)?.querySelector(".edit").focus();
}

export function editorView(message) {
  const edit = editOf(message);
  const change = (changes) => {
    setEdit(message, { ...editOf(message), ...changes });
    redraw();
  };
  const onkeydown = (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) send(message);
  };
  const oninput = ({ target }) => change({ text: target.value });
  return h(
    "div",
    { key: `editor ${message.id}`, class: "editor" },
    attachmentsView(message.chat, edit.files, (files) => change({ files })),
    h("textarea", {
      "aria-label": "Edited message",
      rows: 3,
      dir: "auto",
      value: edit.text,
      oninput,
      onkeydown,
    }),
    button("Save and send", () => send(message), { class: "primary" }),
    button("Cancel", () => cancelEdit(message)),
    isEmpty(edit) && h("p", { class: "alarm", role: "alert" }, "A message cannot be empty."),
  );
}

function send(message) {
  const edit = editOf(message);
  const chat = findChat(message.chat);
  if (isEmpty(edit) || !canAsk(chat)) return;
  setEdit(message, null);
  ask(chat, message.parent, edit);
}

function setEdit({ chat, id }, edit) {
  const edits = { ...scratch(editsName(chat)), [id]: edit };
  if (!edit) delete edits[id];
  setScratch(editsName(chat), Object.keys(edits).length ? edits : null);
}

const articleOf = ({ id }) => document.querySelector(`article[data-id="${CSS.escape(id)}"]`);
