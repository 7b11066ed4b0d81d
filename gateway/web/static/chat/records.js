// Checks records that come from outside, so that a damaged one cannot break the page for good.

import { NO_SETTINGS } from "./settings.js";

const isText = (value) => typeof value === "string";
const isId = (value) => isText(value) && value !== "";
const isNumber = Number.isFinite;
const isFlag = (value) => typeof value === "boolean";
const listOf = (isItem) => (value) => Array.isArray(value) && value.every(isItem);
const optional = (isValid) => (value) => value === undefined || value === null || isValid(value);

const CHAT = {
  id: isId,
  title: isText,
  updated: isNumber,
  leaf: optional(isId),
  deleted: optional(isNumber),
};
const CHAT_SETTINGS = Object.fromEntries(Object.keys(NO_SETTINGS).map((name) => [name, isText]));
const MESSAGE = {
  id: isId,
  parent: optional(isId),
  created: isNumber,
  role: (role) => ["user", "assistant"].includes(role),
  content: isText,
};
const FILE = { id: isId, name: isText, kind: (kind) => ["picture", "text"].includes(kind) };
const REPLY = {
  reasoning: optional(isText),
  finish: optional(isText),
  skipped: optional((value) => Number.isInteger(value) && value >= 0),
  tokens: optional(isNumber),
  promptTokens: optional(isNumber),
  cached: optional(isNumber),
  speed: optional(isNumber),
  fingerprint: optional(isText),
  isExact: optional(isFlag),
  warnings: optional(listOf(isText)),
  error: optional(isText), // version 1 kept what had interrupted a reply
};
const REPLY_SETTINGS = {
  model: isText,
  system: optional(isText),
  seed: isNumber,
  temperature: optional(isNumber),
  top_p: optional(isNumber),
  max_tokens: optional(isNumber),
  template_date: optional(isText),
};

export function need(condition, problem) {
  if (!condition) throw new Error(problem);
}

export function checkedChat(given) {
  const settings = checked(given?.settings, CHAT_SETTINGS, "a chat's settings");
  return { leaf: null, deleted: null, ...checked(given, CHAT, "a chat"), settings };
}

export function checkedMessage(chat, given) {
  const message = { chat, parent: null, ...checked(given, MESSAGE, "a message") };
  if (message.role === "user") {
    need(Array.isArray(given.files ?? []), "a message's files are no list");
    return { ...message, files: (given.files ?? []).map((file) => checked(file, FILE, "a file")) };
  }
  need(message.parent, "a reply answers no message");
  const settings = checked(given.settings, REPLY_SETTINGS, "a reply's settings");
  return {
    ...message,
    reasoning: "",
    finish: "interrupted",
    ...checked(given, REPLY, "a reply"),
    settings,
  };
}

// Only the fields that the rules name, and that have a value.
function checked(given, rules, what) {
  const record = {};
  for (const [name, isValid] of Object.entries(rules)) {
    const value = given?.[name];
    need(isValid(value), `“${name}” is missing or wrong in ${what}`);
    if (value !== undefined && value !== null) record[name] = value;
  }
  return record;
}
