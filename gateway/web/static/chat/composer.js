// The message that is being written. Each chat has a draft of its own, which outlasts a reload.

import { byId, h, hasKeyboard, patch, setValue } from "../dom.js";
import { acceptFiles } from "../files.js";
import { findModel } from "../models.js";
import { redraw } from "../redraw.js";
import { scratch, setScratch } from "../scratch.js";
import { ask, canAsk } from "./actions.js";
import { isBusy, stopChat } from "./activity.js";
import { attach, attachmentsView } from "./attachments.js";
import { branchOf, scratchName } from "./chats.js";
import { currentChat, storeCurrentChat } from "./current.js";
import { isEmpty } from "./editor.js";
import { modelOf } from "./settings.js";

const NO_DRAFT = { text: "", files: [] };

let refused = null; // { chat, texts }: why the files that were last chosen are not attached
let reading = Promise.resolve(); // of those files

export const draftName = (chatId) => scratchName(chatId, "draft");

const draftOf = (chatId) => scratch(draftName(chatId)) ?? NO_DRAFT;

export function startComposer() {
  const field = byId("draft");
  field.oninput = () => changeDraft(currentChat().id, { text: field.value });
  field.onkeydown = (event) => {
    const isComposing = event.isComposing || event.keyCode === 229; // Safari tells only by the code
    if (event.key !== "Enter" || event.shiftKey || isComposing || !hasKeyboard()) return;
    event.preventDefault();
    send();
  };
  field.onpaste = (event) => {
    const { files, types } = event.clipboardData;
    // Office programs put a picture of copied text beside the text.
    const isCopiedText = types.includes("text/plain") && types.includes("text/html");
    if (!files.length || isCopiedText) return;
    event.preventDefault();
    addFiles([...files]);
  };
  byId("composer").onsubmit = (event) => {
    event.preventDefault();
    send();
  };
  // Stop takes the place of Send, so it would get the second click of a double click.
  byId("stop").onclick = (event) => event.detail < 2 && stopChat(currentChat().id);
  byId("attach").onclick = () => byId("attachment").click();
  acceptFiles(byId("attachment"), byId("chat-view"), addFiles);
}

export function focusComposer() {
  byId(hasKeyboard() ? "draft" : "messages").focus({ preventScroll: true });
}

export function drawComposer(chat) {
  const { text, files } = draftOf(chat.id);
  setValue(byId("draft"), text);
  byId("send").hidden = isBusy(chat.id);
  byId("stop").hidden = !isBusy(chat.id);
  const notes = refused?.chat === chat.id ? [...refused.texts] : [];
  if (files.some(({ kind }) => kind === "picture") && findModel(modelOf(chat))?.vision === false) {
    notes.push("This model cannot see pictures. Remove the picture, or choose another model.");
  }
  patch(byId("draft-extras"), [
    attachmentsView(chat.id, files, (kept) => changeDraft(chat.id, { files: kept })),
    ...notes.map((note) => h("p", { class: "alarm", role: "alert" }, note)),
  ]);
}

async function send() {
  const chatId = currentChat().id;
  await reading;
  const chat = currentChat();
  const draft = draftOf(chatId);
  if (chat.id !== chatId || isEmpty(draft) || !canAsk(chat)) return;
  refused = null;
  ask(chat, branchOf(chat).at(-1)?.id ?? null, draft);
  changeDraft(chatId, NO_DRAFT);
}

function addFiles(files) {
  const chatId = currentChat().id;
  storeCurrentChat();
  reading = reading.then(async () => {
    const texts = [];
    for (const file of files) {
      try {
        const attached = await attach(chatId, file);
        changeDraft(chatId, { files: [...draftOf(chatId).files, attached] });
      } catch (error) {
        texts.push(error.message);
      }
    }
    refused = { chat: chatId, texts };
    redraw();
  });
}

function changeDraft(chatId, changes) {
  const draft = { ...draftOf(chatId), ...changes };
  setScratch(draftName(chatId), draft.text || draft.files.length ? draft : null);
  storeCurrentChat();
  redraw();
}
