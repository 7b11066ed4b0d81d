// Streams a reply into its chat, and saves it as it grows.
//
// A reply that has text already is written again from its start: the same seed gives the same
// text, and then the rest. The text that it had is never replaced by less, or by other text.

import { pause } from "../connection.js";
import { newId } from "../ids.js";
import { redrawSoon } from "../redraw.js";
import { UNREACHABLE } from "../server.js";
import { readStorage, writeStorage } from "../storage.js";
import { reportFailure, setProblem, whileBusy } from "./activity.js";
import {
  addMessage,
  childrenIn,
  findChat,
  findMessage,
  removeMessage,
  saveMessage,
  showMessage,
} from "./chats.js";
import { whyDifferent } from "./replay.js";
import { generate, hasText, startsWithReply } from "./request.js";

const SAVE_MS = 500;
const UNLOAD_MS = 300;
const CUT_BY_RELOAD = "stateroom.cut-by-reload";

const writers = new Set();

// `leafIfEmpty` is shown in its place if no text comes.
export function writeReply(reply, settings = reply.settings, leafIfEmpty = reply.parent) {
  return whileBusy(reply, (activity) => new Writer(activity, reply).run(settings, leafIfEmpty));
}

// Only this tab goes on with them, and a copy of the tab does not.
export function continueAfterReload() {
  const cut = JSON.parse(readStorage("sessionStorage", CUT_BY_RELOAD) ?? "[]");
  writeStorage("sessionStorage", CUT_BY_RELOAD, null);
  for (const reply of cut) {
    const stored = findMessage(reply.chat, reply.id);
    const isOpen = stored && [null, "interrupted"].includes(stored.finish);
    if (!isOpen || childrenIn(reply.chat).has(reply.id)) continue;
    const longer = startsWithReply(reply, stored) ? reply : stored;
    writeReply({ ...longer, finish: "interrupted" });
  }
}

class Writer {
  #activity;
  #before; // the reply as it was
  #savedAt = 0;

  constructor(activity, reply) {
    this.#activity = activity;
    this.#before = reply;
    this.reply = { ...reply, finish: null };
  }

  async run(settings, leafIfEmpty) {
    const { task } = this.#activity;
    const timer = setInterval(() => this.#isWanted() && this.#save(), SAVE_MS);
    writers.add(this);
    this.#save();
    let failure = null;
    try {
      await this.#follow(generate(task, { ...this.reply, settings }));
    } catch (error) {
      if (!task.isStopped) failure = error;
      // Some browsers end a page's requests just before they tell it of a reload.
      if (error.code === UNREACHABLE) await pause(UNLOAD_MS);
    }
    clearInterval(timer);
    writers.delete(this);
    this.end(task.isStopped ? "stopped" : "interrupted");
    if (!hasText(this.reply) && (failure || task.isStopped)) removeMessage(this.reply, leafIfEmpty);
    if (failure) reportFailure(this.reply, failure);
  }

  end(finish) {
    if (!findMessage(this.reply.chat, this.reply.id)) return; // its chat has been erased
    if (this.#isCatchingUp()) this.reply = this.#before;
    this.reply = { ...this.reply, finish: this.reply.finish ?? finish };
    this.#save();
  }

  async #follow(replies) {
    for await (const fresh of replies) {
      if (!this.#isWanted()) return;
      if (this.#isCatchingUp() && !startsWithReply(fresh, this.#before)) {
        if (startsWithReply(this.#before, fresh) && !fresh.finish) {
          this.#showCatchingUp(fresh);
          continue;
        }
        this.#fork(fresh);
      }
      if (fresh.tokens) this.#activity.task.progress = null;
      this.#before = null;
      this.reply = { ...fresh, id: this.reply.id, created: this.reply.created };
      showMessage({ ...this.reply, heartbeat: Date.now() });
      if (Date.now() - this.#savedAt > 2 * SAVE_MS) this.#save(); // a hidden tab's timers are slow
      redrawSoon();
    }
  }

  #isCatchingUp() {
    return this.#before !== null && hasText(this.#before);
  }

  #showCatchingUp({ tokens }) {
    if (!tokens) return;
    const text = "Writing it again from its seed, to go on where it ended…";
    this.#activity.task.progress = { text, done: tokens, total: this.#before.tokens };
    redrawSoon();
  }

  #fork(fresh) {
    const before = this.#before;
    saveMessage(before);
    this.reply = { ...fresh, id: newId(), created: Date.now() };
    this.#activity.reply = this.reply.id;
    addMessage(findChat(before.chat), this.reply);
    const text = `The reply could not go on as it began, so this is a new one. ${whyDifferent(before, fresh)}`;
    setProblem(before.chat, { question: before.parent, text });
  }

  // Another tab may have stopped it, or erased its chat.
  #isWanted() {
    const { task } = this.#activity;
    const stored = findMessage(this.reply.chat, this.reply.id);
    if (!stored || stored.finish === "stopped") task.stop();
    return !task.isStopped;
  }

  #save() {
    this.#savedAt = Date.now();
    saveMessage({ ...this.reply, heartbeat: this.#savedAt });
  }
}

// WebKit drops what is written to the database now, so session storage gets the text too.
addEventListener("pagehide", () => {
  for (const writer of writers) writer.end("interrupted");
  const cut = [...writers].map(({ reply }) => reply);
  writeStorage("sessionStorage", CUT_BY_RELOAD, JSON.stringify(cut));
});
