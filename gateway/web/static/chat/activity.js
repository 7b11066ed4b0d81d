// What each chat is doing, in this tab or another, and what went wrong the last time.

import { connectionEvents } from "../connection.js";
import { keyEvents } from "../key.js";
import { tell } from "../notices.js";
import { redraw, redrawSoon } from "../redraw.js";
import { Task } from "../task.js";
import { messagesOf, saveMessage } from "./chats.js";

const DEAD_AFTER_MS = 15_000; // with no heartbeat, the tab that wrote a reply has crashed

const activities = new Map(); // by chat: { task, reply }, where `reply` is an id
const problems = new Map(); // by chat: { question, text }, with more if it was too long

export const activityOf = (chatId) => activities.get(chatId);

export const isBeingWritten = (message) =>
  message.finish === null &&
  (activityOf(message.chat)?.reply === message.id ||
    Date.now() - message.heartbeat < DEAD_AFTER_MS);

export const isBusy = (chatId) => activities.has(chatId) || messagesOf(chatId).some(isBeingWritten);

// If it is not, the user is told why nothing happens.
export function checkIdle(chatId) {
  if (isBusy(chatId)) tell("A reply is still being written in this chat. Wait for it, or stop it.");
  return !isBusy(chatId);
}

// `work` gets the activity, and may point it at another reply.
export async function whileBusy({ chat, id }, work) {
  const activity = { task: new Task(), reply: id };
  activities.set(chat, activity);
  problems.delete(chat);
  redraw();
  try {
    return await work(activity);
  } finally {
    activities.delete(chat);
    redrawSoon();
  }
}

// Whether there was something to stop. Another tab stops when it sees that its reply has ended.
export function stopChat(chatId) {
  const wasBusy = isBusy(chatId);
  const activity = activityOf(chatId);
  activity?.task.stop();
  for (const message of messagesOf(chatId).filter(isBeingWritten)) {
    if (message.id !== activity?.reply) saveMessage({ ...message, finish: "stopped" });
  }
  return wasBusy;
}

export const problemOf = (chatId) => problems.get(chatId);

export const setProblem = (chatId, problem) => problems.set(chatId, problem);

export function reportFailure({ chat, parent }, { message, code, param }) {
  // A limit on the whole body names no field.
  const isOverLimit = code === "limit_exceeded" && ["messages", null].includes(param);
  const isOverContext = code === "context_length_exceeded";
  setProblem(chat, {
    question: parent,
    text: message,
    isOverContext,
    isTooLong: isOverContext || isOverLimit,
  });
}

export const clearProblem = (chatId) => problems.delete(chatId);

function clearPassingProblems() {
  for (const [chatId, { isTooLong }] of problems) {
    if (!isTooLong) problems.delete(chatId);
  }
  redrawSoon();
}

connectionEvents.addEventListener("back", clearPassingProblems);
keyEvents.addEventListener("accepted", clearPassingProblems);
