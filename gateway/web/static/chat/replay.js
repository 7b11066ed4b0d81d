// Asks for a reply again with its own seed, and says whether the same came back, or why not.

import { newId } from "../ids.js";
import { redrawSoon } from "../redraw.js";
import { reportFailure, whileBusy } from "./activity.js";
import { childrenIn, findChat, saveMessage } from "./chats.js";
import { generate, startsWithReply } from "./request.js";

const verdicts = new Map(); // by the reply's id: { isSame, text }

export const verdictOf = ({ id }) => verdicts.get(id);

export const wasCut = ({ finish }) => [null, "stopped", "interrupted"].includes(finish);

export const replay = (reply) => whileBusy(reply, ({ task }) => run(task, reply));

export function whyDifferent(before, now) {
  if (before.fingerprint === undefined) {
    return "An earlier release wrote the first one, so the server or the model may have changed since.";
  }
  if (before.fingerprint !== now.fingerprint) {
    const causes =
      "its weights, template, sampling defaults, backend or precision, or in Stateroom's version";
    return `The model does not run as it did then: there is a change in ${causes}.`;
  }
  if (before.promptTokens !== now.promptTokens) {
    const counts = `${now.promptTokens} tokens, and had ${before.promptTokens} then`;
    return `The server builds another prompt: it has ${counts}. One of its settings has changed.`;
  }
  if (!before.isExact || !now.isExact) {
    return "The server did not promise that this reply would replay.";
  }
  if (before.tokens !== now.tokens && [before.finish, now.finish].includes("length")) {
    if (startsWithReply(before, now) || startsWithReply(now, before)) {
      return "Only its length differs, so the model's context has changed.";
    }
  }
  return "Nothing that the page can see has changed. Run `stateroom check`, and report this as a fault.";
}

async function run(task, reply) {
  const settings = { ...reply.settings };
  if (wasCut(reply)) settings.max_tokens = reply.tokens;
  verdicts.delete(reply.id);
  let again = null;
  try {
    for await (again of generate(task, { ...reply, settings })) {
      if (again.tokens) {
        task.progress = { text: "Replaying…", done: again.tokens, total: reply.tokens };
      }
      redrawSoon();
    }
  } catch (error) {
    if (!task.isStopped) reportFailure(reply, { message: `The replay failed. ${error.message}` });
    return;
  }
  if (isSame(reply, again)) {
    verdicts.set(reply.id, { isSame: true, text: "✓ Replayed: identical" });
    return;
  }
  keepBeside(reply, again);
  const text = `✗ Replayed: different. ${whyDifferent(reply, again)} The arrows lead to the new reply.`;
  verdicts.set(reply.id, { isSame: false, text });
}

// A reply that was cut may lack the text of its last tokens, which the server still held back.
function isSame(reply, again) {
  if (wasCut(reply)) return startsWithReply(again, reply);
  return again.content === reply.content && again.reasoning === reply.reasoning;
}

function keepBeside(reply, again) {
  const siblings = childrenIn(reply.chat).get(reply.parent) ?? [];
  const isKept = siblings.some(
    (each) => each.content === again.content && each.reasoning === again.reasoning,
  );
  if (!isKept && findChat(reply.chat)) saveMessage({ ...again, id: newId(), created: Date.now() });
}
