// The line under a reply: its model, speed, size and seed, and why it ended early.

import { hasFilledContext } from "./actions.js";
import { wasCut } from "./replay.js";
import { modelOf } from "./settings.js";

export function facts(reply, chat, isGrowing) {
  const { model, seed } = reply.settings;
  const parts = [
    model !== modelOf(chat) && model,
    reply.speed && `${reply.speed.toFixed(1)} tokens/s`,
    reply.tokens && `${reply.tokens} tokens, ${reply.cached} cached`,
    `seed ${seed}`,
    !isGrowing && ending(reply),
  ];
  return parts.filter(Boolean).join(" · ");
}

function ending(reply) {
  if (hasFilledContext(reply)) return "cut off, since the model's context is full";
  if (reply.finish === "length") return "cut off at the token limit";
  if (reply.finish === "stopped") return "stopped";
  if (wasCut(reply)) return reply.error ? `interrupted: ${reply.error}` : "interrupted";
  return !reply.content && "the model gave no answer";
}
