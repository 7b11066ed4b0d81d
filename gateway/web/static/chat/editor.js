// An edit of a sent message. It stays open, whatever else is done, until it is sent or cancelled.

import { button, h } from "../dom.js";
import { redraw } from "../redraw.js";
import { scratch, setScratch } from "../scratch.js";
import { ask, canAsk } from "./actions.js";
import { attachmentsView } from "./attachments.js";
import { findChat, scratchName } from "./chats.js";
import { articleOf, holdStill } from "./scrolling.js";

const editName = ({ chat, id }) => scratchName(chat, `edit ${id}`);

const storedEdit = (message) => scratch(editName(message));

const setEdit = (message, edit) => setScratch(editName(message), edit);

export const hasClosedEdit = (message) => Boolean(storedEdit(message)?.isClosed);

// { text, files }, if the message is being edited.
export const editOf = (message) => !hasClosedEdit(message) && storedEdit(message);

export const isEmpty = ({ text, files }) => !text.trim() && !files.length;

export function startEdit(message) {
  const { text, files } = storedEdit(message) ?? { text: message.content, files: message.files };
  setEdit(message, { text, files });
  holdStill();
  redraw();
  const field = articleOf(message.id).querySelector("textarea");
  field.focus();
  field.setSelectionRange(text.length, text.length);
}

// What was typed is kept, since Escape may have been meant for something else.
export function closeEdit(message) {
  const edit = editOf(message);
  const isChanged = edit.text.trim() && edit.text !== message.content;
  endEdit(message, isChanged ? { ...edit, isClosed: true } : null);
}

function endEdit(message, kept) {
  setEdit(message, kept);
  redraw();
  articleOf(message.id).querySelector(".edit").focus();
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
    button("Cancel", () => endEdit(message, null)),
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
