// A request that the user can stop, and that says what it waits for until its first token.

import { pause } from "./connection.js";
import { h } from "./dom.js";
import { newId } from "./ids.js";
import { redrawSoon } from "./redraw.js";
import { fetchJson, stream } from "./server.js";
import { number } from "./words.js";

const POLL_MS = 700;

export class Task {
  progress = { text: "Waiting for the server…" }; // with `done` and `total` where they are known
  #controller = new AbortController();
  #awaited = null; // the id of the request that has no token yet

  get isStopped() {
    return this.#controller.signal.aborted;
  }

  stop() {
    this.#controller.abort();
  }

  // For other work than a stream, which goes on but is no longer waited for.
  unlessStopped(promise) {
    const { signal } = this.#controller;
    signal.throwIfAborted();
    const stopped = new Promise((_, reject) => (signal.onabort = () => reject(signal.reason)));
    return Promise.race([promise, stopped]);
  }

  // `hasBegun` tells from an event that the wait is over.
  async *stream(path, body, hasBegun) {
    const id = `page-${newId()}`;
    this.#awaited = id;
    this.#poll(id);
    try {
      for await (const event of stream(path, body, { signal: this.#controller.signal, id })) {
        if (this.#awaited && hasBegun(event)) {
          this.#awaited = null;
          this.progress = null;
        }
        yield event;
      }
    } finally {
      this.#awaited = null;
    }
  }

  async #poll(id) {
    for (;;) {
      await pause(POLL_MS);
      if (this.#awaited !== id) return;
      const status = await fetchJson("status").catch(() => null); // the stream reports any fault
      const request = status?.requests.find((each) => each.id === id);
      if (request && this.#awaited === id) this.progress = progressOf(request, status.loading);
      redrawSoon();
    }
  }
}

export const progressView = ({ text, done, total }) =>
  h(
    "p",
    { key: "progress", class: "progress quiet" },
    h("progress", { value: total && done, max: total, "aria-label": "Progress" }),
    h("span", {}, text),
  );

function progressOf(request, load) {
  const seconds = `${number(request.seconds)} s`;
  switch (request.stage) {
    case "loading":
      if (load?.model === request.model && load.step === "making_room") {
        return { text: `Waiting for another model to make room for ${request.model}… ${seconds}` };
      }
      return { text: `Loading ${request.model}… ${seconds}` };
    case "queued":
      return { text: `Waiting behind other requests… ${seconds}` };
    case "reading": {
      const done = request.read_tokens;
      const total = request.prompt_tokens;
      return {
        text: `Reading: ${number(done)} of ${number(total)} tokens… ${seconds}`,
        done,
        total,
      };
    }
    case "writing":
      return { text: `Writing… ${seconds}` };
    default:
      return { text: `Preparing… ${seconds}` };
  }
}
