// Why a question got no reply, and what the user can do about it.

import { button, h } from "../dom.js";
import { findModel } from "../models.js";
import { number } from "../words.js";
import { answerWithFewerTurns, canLeaveOutTurns } from "./actions.js";
import { problemOf } from "./activity.js";
import { modelOf } from "./settings.js";

export const FEWER_TURNS = "Leave out the oldest turns";

export function problemView(chat, question) {
  const problem = problemOf(chat.id);
  if (problem?.question !== question.id) return null;
  const children = problem.isTooLong ? tooLongViews(chat, question, problem) : [problem.text];
  return h("p", { key: "problem", class: "problem alarm", role: "alert" }, ...children);
}

function tooLongViews(chat, question, problem) {
  const tooLong = `longer than ${limitOf(chat, problem)}`;
  if (!problem.isAloneTooLong && canLeaveOutTurns(question)) {
    const leaveOut = button(FEWER_TURNS, () => answerWithFewerTurns(question));
    return [`This chat is ${tooLong}. `, leaveOut];
  }
  const extent = chat.settings.system ? ", with the system message," : " alone";
  return [`This message${extent} is ${tooLong}. Shorten it, or choose another model.`];
}

function limitOf(chat, { isOverContext }) {
  if (!isOverContext) return "the server takes";
  const context = findModel(modelOf(chat))?.max_model_len;
  return context ? `the model can read (${number(context)} tokens)` : "the model can read";
}
