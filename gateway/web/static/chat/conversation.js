// The open chat's messages, with what can be done to each.

import { button, byId, h, patch } from "../dom.js";
import { copyButton } from "../files.js";
import { findModel } from "../models.js";
import { redraw } from "../redraw.js";
import { progressView } from "../task.js";
import { count, number } from "../words.js";
import {
  answerAgain,
  answerWithFewerTurns,
  canLeaveOutTurns,
  continueReply,
  hasFilledContext,
} from "./actions.js";
import {
  activityOf,
  checkIdle,
  clearProblem,
  isBeingWritten,
  isBusy,
  problemOf,
} from "./activity.js";
import { attachmentsView } from "./attachments.js";
import { branchOf, childrenIn, findMessage, setShownLeaf, showBranch } from "./chats.js";
import { restoreChat } from "./deletion.js";
import { editOf, editorView, hasClosedEdit, startEdit } from "./editor.js";
import { markdownViews } from "./markdown.js";
import { replay, verdictOf, wasCut } from "./replay.js";
import { holdStill, keepingPlace } from "./scrolling.js";
import { modelOf } from "./settings.js";

const FEWER_TURNS = "Leave out the oldest turns";

export function drawConversation(chat) {
  const branch = branchOf(chat);
  const children = childrenIn(chat.id);
  setShownLeaf(chat.id, branch.at(-1)?.id);
  const skipped = branch.findLast(({ role }) => role === "assistant")?.skipped;
  const isChatBusy = isBusy(chat.id);
  const request = requestLink(isChatBusy);
  const views = branch.flatMap((message, index) => {
    const place = {
      chat,
      request,
      siblings: children.get(message.parent),
      isLast: index === branch.length - 1,
    };
    const view = message.role === "user" ? questionView(message, place) : replyView(message, place);
    return [index > 0 && index === skipped && skippedView(skipped), view];
  });
  if (chat.deleted) views.push(deletedView(chat));
  byId("messages").classList.toggle("busy", isChatBusy);
  keepingPlace(() => patch(byId("messages"), views));
}

// Siblings share a key, so that its buttons keep the focus when another branch takes its place.
const article = (message, attributes, ...children) =>
  h(
    "article",
    { key: `${message.chat} ${message.parent}`, "data-id": message.id, ...attributes },
    ...children,
  );

const link = (text, onclick, attributes) => button(text, onclick, { class: "link", ...attributes });

// The second click of a double click would find the chat busy, or land on another button.
const requestLink = (isDisabled) => (text, run) =>
  link(text, (event) => event.detail < 2 && run(), { "aria-disabled": String(isDisabled) });

function questionView(question, { chat, siblings, isLast, request }) {
  const isEdited = Boolean(editOf(question));
  const problem = isLast && problemView(chat, question);
  return article(
    question,
    { class: "message user" },
    !isEdited && attachmentsView(question.chat, question.files),
    !isEdited &&
      question.content &&
      h("div", { class: "body plain", dir: "auto" }, question.content),
    isEdited && editorView(question),
    problem,
    h(
      "footer",
      {},
      pagerView(question, siblings),
      !isEdited &&
        link(hasClosedEdit(question) ? "Resume edit" : "Edit", () => startEdit(question), {
          class: "link edit",
        }),
      !isEdited &&
        copyButton(() => question.content, { class: "link", "aria-label": "Copy message" }),
      isLast && request(problem ? "Try again" : "Get a reply", () => answerAgain(question)),
    ),
  );
}

function replyView(reply, { chat, siblings, isLast, request }) {
  const question = findMessage(reply.chat, reply.parent);
  const isGrowing = isBeingWritten(reply);
  const activity = activityOf(reply.chat);
  const progress = activity?.reply === reply.id && activity.task.progress;
  const body = markdownViews(`${reply.chat} ${reply.id}`, reply.content, { isGrowing });
  const verdict = verdictOf(reply);
  const isFull = hasFilledContext(reply);
  const canContinue =
    wasCut(reply) || (reply.finish === "length" && reply.settings.max_tokens && !isFull);
  return article(
    reply,
    { class: "message assistant", "aria-busy": String(isGrowing) },
    reply.reasoning && reasoningView(reply, isGrowing),
    body && { tag: "div", attributes: { class: "body", dir: "auto" }, children: body },
    progress && progressView(progress),
    reply.warnings && h("ul", { class: "notes quiet" }, ...reply.warnings.map(warningView)),
    problemView(chat, question),
    h(
      "footer",
      {},
      h("span", { class: "facts" }, facts(reply, chat, isGrowing)),
      pagerView(reply, siblings),
      reply.content &&
        copyButton(() => reply.content, { class: "link", "aria-label": "Copy reply" }),
      request("Regenerate", () => answerAgain(question)),
      reply.tokens > 0 && request("Replay", () => checkIdle(reply.chat) && replay(reply)),
      isLast && canContinue && !isGrowing && request("Continue", () => continueReply(reply)),
      isLast &&
        isFull &&
        canLeaveOutTurns(question) &&
        request(FEWER_TURNS, () => answerWithFewerTurns(question)),
    ),
    verdict &&
      h("p", { role: "status", class: verdict.isSame ? "verdict" : "verdict alarm" }, verdict.text),
  );
}

// It may end with the places in the request, which mean nothing here.
const warningView = (text) => h("li", {}, text.replace(/: messages\[.*$/, "."));

const reasoningView = (reply, isGrowing) =>
  h(
    "details",
    { class: "quiet" },
    h("summary", {}, isGrowing && !reply.content ? "Reasoning…" : "Reasoning"),
    h("div", { class: "plain", dir: "auto" }, reply.reasoning),
  );

function facts(reply, chat, isGrowing) {
  const { model, seed } = reply.settings;
  return [
    model !== modelOf(chat) && model,
    reply.speed && `${reply.speed.toFixed(1)} tokens/s`,
    reply.tokens && `${reply.tokens} tokens, ${reply.cached} cached`,
    `seed ${seed}`,
    !isGrowing && ending(reply),
  ]
    .filter(Boolean)
    .join(" · ");
}

function ending(reply) {
  if (hasFilledContext(reply)) return "cut off, since the model's context is full";
  if (reply.finish === "length") return "cut off at the token limit";
  if (reply.finish === "stopped") return "stopped";
  if (wasCut(reply)) return reply.error ? `interrupted: ${reply.error}` : "interrupted";
  return !reply.content && "the model gave no answer";
}

function pagerView(message, siblings) {
  if (siblings.length < 2) return null;
  const index = siblings.findIndex(({ id }) => id === message.id);
  const arrow = (text, label, other) => {
    const show = () => {
      if (!other) return;
      clearProblem(message.chat);
      showBranch(other);
      holdStill();
      redraw();
    };
    return link(text, show, { "aria-label": label, "aria-disabled": String(!other) });
  };
  return h(
    "span",
    { class: "pager" },
    arrow("‹", "Previous version", siblings[index - 1]),
    h("span", {}, `${index + 1} / ${siblings.length}`),
    arrow("›", "Next version", siblings[index + 1]),
  );
}

function problemView(chat, question) {
  const problem = problemOf(chat.id);
  if (problem?.question !== question.id) return null;
  const view = (...children) =>
    h("p", { key: "problem", class: "problem alarm", role: "alert" }, ...children);
  if (!problem.isTooLong) return view(problem.text);
  const context = findModel(modelOf(chat))?.max_model_len;
  let tooLong = "longer than the server takes";
  if (problem.isOverContext) tooLong = "longer than the model can read";
  if (problem.isOverContext && context) tooLong += ` (${number(context)} tokens)`;
  if (problem.isAloneTooLong || !canLeaveOutTurns(question)) {
    const what = chat.settings.system
      ? "This message, with the system message,"
      : "This message alone";
    return view(`${what} is ${tooLong}. Shorten it, or choose another model.`);
  }
  return view(
    `This chat is ${tooLong}. `,
    button(FEWER_TURNS, () => answerWithFewerTurns(question)),
  );
}

const skippedView = (skipped) =>
  h(
    "p",
    { key: "skipped", class: "divider quiet" },
    `The model is no longer shown the ${count(skipped, "message")} above.`,
  );

const deletedView = (chat) =>
  h(
    "p",
    { key: "deleted", class: "divider quiet" },
    "This chat is deleted. ",
    link("Restore", () => restoreChat(chat)),
  );
