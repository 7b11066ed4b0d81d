// Chats into a file and back. An import only adds: it never changes or removes what is here.
//
// The file is { format, version, chats }. A chat is its record, with `messages`, where a parent
// comes before its children, and `files`, from each attachment's id to its content.

import { write } from "../database.js";
import { download } from "../files.js";
import { newId } from "../ids.js";
import { clear, tell, warn } from "../notices.js";
import { fileChange, fileData } from "../stored_files.js";
import { count } from "../words.js";
import { fenced } from "./attachments.js";
import {
  allChats,
  branchOf,
  chatChange,
  childrenIn,
  descendantsOf,
  findChat,
  findMessage,
  messageChange,
} from "./chats.js";
import { checkedChat, checkedMessage, need } from "./records.js";
import { changesForVersion1, PREFIX } from "./version1.js";

const FORMAT = "stateroom.chats";
const VERSION = 2;

export async function exportChats() {
  const kept = allChats().filter((chat) => chat.leaf && !chat.deleted);
  if (!kept.length) return tell("No chat has a message to export yet.");
  const chats = await Promise.all(kept.map(withContents));
  const day = new Date().toISOString().slice(0, 10);
  download(
    `stateroom-chats-${day}.json`,
    JSON.stringify({ format: FORMAT, version: VERSION, chats }, null, 1),
  );
}

// The branch that is shown, for people to read.
export async function exportAsMarkdown(chat) {
  const sections = await Promise.all(branchOf(chat).map(markdownSection));
  if (!sections.length) return tell("This chat has no message to save yet.");
  if (chat.settings.system) sections.unshift(`## System\n\n${chat.settings.system}`);
  const name = chat.title.replace(/[^\p{L}\p{N}]+/gu, " ").trim() || "chat";
  download(`${name}.md`, `${sections.join("\n\n")}\n`);
}

export async function importChats(file) {
  clear("import");
  let changesByChat;
  try {
    changesByChat = changesFor(parse(await file.text()));
  } catch (error) {
    return warn("import", `Nothing was imported from ${file.name}: ${error.message}.`);
  }
  const changed = changesByChat.filter((changes) => changes.length);
  if (changed.length) await write(changed.flat());
  const known = changesByChat.length - changed.length;
  tell(
    `Imported ${count(changed.length, "chat")}.${known ? ` ${count(known, "chat")} had nothing new.` : ""}`,
  );
}

async function withContents(chat) {
  const messages = descendantsOf(chat.id, null);
  const files = {};
  for (const { id } of messages.flatMap((message) => message.files ?? [])) {
    files[id] = await fileData(chat.id, id);
  }
  return { ...chat, messages, files };
}

async function markdownSection(message) {
  const parts = [`## ${message.role === "user" ? "You" : message.settings.model}`];
  for (const { id, name, kind } of message.files ?? []) {
    const data = (await fileData(message.chat, id)) ?? "";
    parts.push(name, kind === "picture" ? `![](${data})` : fenced(data));
  }
  if (message.reasoning) parts.push(message.reasoning.replace(/^/gm, "> "));
  return [...parts, message.content].join("\n\n");
}

function parse(text) {
  try {
    return JSON.parse(text);
  } catch {
    throw new Error("it is not JSON");
  }
}

// All is checked before anything is written.
function changesFor(content) {
  const oldEntries = Object.entries(content ?? {}).filter(([key]) => key.startsWith(PREFIX));
  if (oldEntries.length) {
    // In JSON.stringify(localStorage), each is a text.
    return oldEntries.map(([, old]) =>
      changesForVersion1(typeof old === "string" ? parse(old) : old),
    );
  }
  need(
    content?.format === FORMAT && Array.isArray(content.chats),
    "it is no export of Stateroom's chats",
  );
  need(
    content.version === VERSION,
    `it has version ${content.version}, and this page reads version ${VERSION}`,
  );
  need(
    new Set(content.chats.map((chat) => chat?.id)).size === content.chats.length,
    "two chats have one id",
  );
  return content.chats.map(changesForChat);
}

function changesForChat(given) {
  const chat = checkedChat(given);
  need(Array.isArray(given.messages), "a chat has no messages");
  const idsHere = new Map([[null, null]]); // from the file's ids
  const changes = [];
  for (const message of given.messages.map((each) => checkedMessage(chat.id, each))) {
    need(idsHere.has(message.parent) && !idsHere.has(message.id), "a chat's messages form no tree");
    const parent = idsHere.get(message.parent);
    const known = sameMessageHere({ ...message, parent });
    const id = known?.id ?? (findMessage(chat.id, message.id) ? newId() : message.id);
    idsHere.set(message.id, id);
    if (!known) {
      changes.push(messageChange({ ...message, id, parent }), ...fileChanges(message, given.files));
    }
  }
  const here = findChat(chat.id);
  if (!changes.length && !here?.deleted) return [];
  const leaf = here?.leaf ?? idsHere.get(chat.leaf) ?? [...idsHere.values()].at(-1);
  const updated = Math.max(chat.updated, here?.updated ?? 0);
  return [...changes, chatChange({ ...chat, ...here, leaf, updated, deleted: null })];
}

// It has another id here if an earlier import had to give it one.
function sameMessageHere(message) {
  const isSame = (here) =>
    here?.parent === message.parent &&
    here.created === message.created &&
    here.content.startsWith(message.content);
  const sameId = findMessage(message.chat, message.id);
  if (!sameId || isSame(sameId)) return sameId;
  return childrenIn(message.chat).get(message.parent)?.find(isSame);
}

function fileChanges({ chat, files = [] }, contents) {
  return files.flatMap(({ id, name, kind }) => {
    const data = contents?.[id];
    if (data === null) return []; // the browser that exported it had lost it
    const isValid = typeof data === "string" && (kind === "text" || data.startsWith("data:image/"));
    need(isValid, `the content of ${name} is missing or wrong`);
    return [fileChange(chat, id, data)];
  });
}
