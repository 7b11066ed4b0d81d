// What a user can ask of the model. Each adds to the chat's tree, and none removes from it.

import { byId } from "../dom.js";
import { newId } from "../ids.js";
import { findModel, refreshModels } from "../models.js";
import { checkIdle, problemOf } from "./activity.js";
import { addMessage, branchOf, findChat, pathTo } from "./chats.js";
import { followEnd, reveal } from "./scrolling.js";
import { modelOf, replySettings } from "./settings.js";
import { checkSettings } from "./settings_form.js";
import { writeReply } from "./writer.js";

export const canAsk = (chat) => checkIdle(chat.id) && checkSettings(chat);

// A new message, or an edit, which has the parent of the message that it stands beside.
export function ask(chat, parent, { text, files }) {
  const question = { ...newMessage(chat, parent, "user"), content: text, files };
  addMessage({ ...chat, settings: { ...chat.settings, model: modelOf(chat) } }, question);
  answer(question);
}

export function answerAgain(question) {
  if (canAsk(findChat(question.chat))) answer(question);
}

// The token limit that cut a reply off does not hold for the rest of it.
export async function continueReply(reply) {
  if (!checkIdle(reply.chat)) return;
  const settings = { ...reply.settings };
  if (reply.finish === "length") delete settings.max_tokens;
  followEnd();
  await writeReply(reply, settings);
  refreshModels();
}

export const hasFilledContext = ({ finish, promptTokens, tokens, settings }) =>
  finish === "length" && promptTokens + tokens >= findModel(settings.model)?.max_model_len;

export const canLeaveOutTurns = (question) =>
  laterStarts(question, skippedFor(question)).length > 0;

// It halves the turns that the model is shown, until they fit. The chat keeps them all.
export async function answerWithFewerTurns(question, skipped = skippedFor(question)) {
  if (!canAsk(findChat(question.chat))) return;
  const starts = laterStarts(question, skipped);
  const start = starts[Math.floor(starts.length / 2)] ?? skipped;
  await answer(question, start);
  if (!problemOf(question.chat)?.isTooLong) return;
  if (start < starts.at(-1)) await answerWithFewerTurns(question, start);
  else problemOf(question.chat).isAloneTooLong = true;
}

async function answer(question, skipped = skippedFor(question)) {
  const chat = findChat(question.chat);
  const reply = {
    ...newMessage(chat, question.id, "assistant"),
    content: "",
    reasoning: "",
    settings: replySettings(chat),
    skipped,
    finish: null,
  };
  const leaf = branchOf(chat).at(-1).id;
  addMessage(chat, reply);
  followEnd();
  await writeReply(reply, reply.settings, leaf);
  // If no text came, the later turns are back below it.
  if (problemOf(chat.id)) reveal(() => byId("messages").querySelector(".problem"));
  refreshModels(); // one that has been loaded now tells its context, and whether it sees
}

const newMessage = (chat, parent, role) => ({
  chat: chat.id,
  id: newId(),
  parent,
  created: Date.now(),
  role,
});

// What was left out stays out, unless another model is asked.
function skippedFor(question) {
  const chat = findChat(question.chat);
  const ownReply = branchOf(chat).find(({ parent }) => parent === question.id);
  const latest =
    ownReply ?? pathTo(chat.id, question.id).findLast(({ role }) => role === "assistant");
  const isSameModel = latest?.settings.model === modelOf(chat);
  return isSameModel ? (latest.skipped ?? 0) : 0;
}

// The places at which a shorter history could start.
function laterStarts(question, skipped) {
  const path = pathTo(question.chat, question.id);
  return [...path.keys()].filter((index) => index > skipped && path[index].role === "user");
}
