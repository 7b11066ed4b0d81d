// The open chat's messages, with what can be done to each.

import { button, byId, h, patch } from "../dom.js";
import { copyButton } from "../files.js";
import { redraw } from "../redraw.js";
import { progressView } from "../task.js";
import { count } from "../words.js";
import {
  answerAgain,
  answerWithFewerTurns,
  canLeaveOutTurns,
  continueReply,
  hasFilledContext,
} from "./actions.js";
import { activityOf, checkIdle, clearProblem, isBeingWritten, isBusy } from "./activity.js";
import { attachmentsView } from "./attachments.js";
import { branchOf, childrenIn, findMessage, setShownLeaf, showBranch } from "./chats.js";
import { restoreChat } from "./deletion.js";
import { editOf, editorView, hasClosedEdit, startEdit } from "./editor.js";
import { facts } from "./facts.js";
import { markdownViews } from "./markdown.js";
import { FEWER_TURNS, problemView } from "./problem.js";
import { replay, verdictOf, wasCut } from "./replay.js";
import { holdStill, keepingPlace } from "./scrolling.js";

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

// Siblings share a key, so that the buttons keep the focus when another branch takes its place.
const article = (message, attributes, ...children) =>
  h(
    "article",
    { key: `${message.chat} ${message.parent}`, "data-id": message.id, ...attributes },
    ...children,
  );

const link = (text, onclick, attributes) => button(text, onclick, { class: "link", ...attributes });

const copyLink = ({ content }, label) =>
  copyButton(() => content, { class: "link", "aria-label": label });

// The second click of a double click would find the chat busy, or land on another button.
const requestLink = (isDisabled) => (text, run) =>
  link(text, (event) => event.detail < 2 && run(), { "aria-disabled": String(isDisabled) });

function questionView(question, { chat, siblings, isLast, request }) {
  const isEdited = Boolean(editOf(question));
  const problem = isLast && problemView(chat, question);
  const hasBody = !isEdited && question.content;
  const editLabel = hasClosedEdit(question) ? "Resume edit" : "Edit";
  return article(
    question,
    { class: "message user" },
    !isEdited && attachmentsView(question.chat, question.files),
    hasBody && h("div", { class: "body plain", dir: "auto" }, question.content),
    isEdited && editorView(question),
    problem,
    h(
      "footer",
      {},
      pagerView(question, siblings),
      !isEdited && link(editLabel, () => startEdit(question), { class: "link edit" }),
      hasBody && copyLink(question, "Copy message"),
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
  const hitOwnLimit = reply.finish === "length" && reply.settings.max_tokens && !isFull;
  const canContinue = isLast && !isGrowing && (wasCut(reply) || hitOwnLimit);
  const canMakeRoom = isLast && isFull && canLeaveOutTurns(question);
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
      reply.content && copyLink(reply, "Copy reply"),
      request("Regenerate", () => answerAgain(question)),
      reply.tokens > 0 && request("Replay", () => checkIdle(reply.chat) && replay(reply)),
      canContinue && request("Continue", () => continueReply(reply)),
      canMakeRoom && request(FEWER_TURNS, () => answerWithFewerTurns(question)),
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
