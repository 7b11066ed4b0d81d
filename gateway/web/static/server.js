// Calls to the server. Whatever goes wrong becomes a ServerError, in words for the user.

import { checkConnection, warningOfSilence } from "./connection.js";
import { askForKey, authorization, noteAccess } from "./key.js";

// The page's own codes for two errors that a notice explains, and that end when the server is back.
export const UNREACHABLE = "unreachable";
const NEEDS_KEY = "needs_key";

const FIELD_PREFIX = /^(messages\[\d+\][\w.[\]]*|text|file|filename|translate_to|translate_from): /;
const GATEWAY_STATUSES = [502, 504]; // from a proxy that has lost the server

class ServerError extends Error {
  constructor(message, code, param) {
    super(message);
    this.code = code;
    this.param = param;
  }

  get isExplainedByNotice() {
    return [UNREACHABLE, NEEDS_KEY].includes(this.code);
  }
}

// For what the page asks by itself, with or without a body.
export async function fetchJson(path, body) {
  const options = body ? { method: "POST", body: JSON.stringify(body) } : {};
  const response = await request(path, options, { isBackground: true });
  return overNetwork(response.json());
}

// For what the user asks. The events come as they arrive. `id` finds the request in /status.
export async function* stream(path, body, { signal, id }) {
  const text = JSON.stringify({ ...body, stream: true });
  const options = { method: "POST", body: text, headers: { "X-Request-Id": id }, signal };
  const response = await request(path, options, { isBackground: false });
  for await (const line of lines(response)) {
    if (line === "data: [DONE]") return;
    if (!line.startsWith("data: ")) continue;
    const event = JSON.parse(line.slice("data: ".length));
    if (event.error) {
      checkConnection(); // it may be shutting down
      throw errorIn(event);
    }
    yield event;
  }
  throw lostConnection();
}

async function request(path, options, { isBackground }) {
  for (;;) {
    const headers = { ...options.headers, ...authorization() };
    const response = await overNetwork(fetch(path, { ...options, headers }));
    if (response.status !== 401) noteAccess();
    if (response.ok) return response;
    if (response.status !== 401) throw await refusal(response);
    if (!(await askForKey({ isBackground }))) {
      throw new ServerError("This server needs an API key.", NEEDS_KEY);
    }
  }
}

async function* lines(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  try {
    for (;;) {
      const { done, value } = await overNetwork(reader.read());
      if (done) return;
      const [first, ...others] = value.split("\n");
      const found = [rest + first, ...others];
      rest = found.pop();
      yield* found.map((line) => line.trimEnd());
    }
  } finally {
    reader.cancel().catch(() => {}); // it rejects if the stream has failed, which is known by now
  }
}

async function overNetwork(promise) {
  try {
    return await warningOfSilence(promise);
  } catch (error) {
    throw error.name === "AbortError" ? error : lostConnection();
  }
}

function lostConnection() {
  checkConnection();
  return new ServerError("The connection to the server was lost.", UNREACHABLE);
}

async function refusal(response) {
  const body = await response.json().catch(() => null);
  if (body?.error) return errorIn(body);
  if (GATEWAY_STATUSES.includes(response.status)) return lostConnection();
  return new ServerError(
    `The server refused this (HTTP ${response.status} ${response.statusText}).`,
  );
}

// The server names the request's field, which means nothing to a user of the page.
function errorIn({ error }) {
  const text = String(error.message ?? error).replace(FIELD_PREFIX, "");
  return new ServerError(text.replace(/^(this|it|there|the) /, capital), error.code, error.param);
}

const capital = (word) => word[0].toUpperCase() + word.slice(1);
