// One request for a reply, made only from what the reply keeps, so that it can be made again.
//
// A reply has { content, reasoning, settings, finish, skipped }, and what the server said of it.
// `skipped` counts the first messages that the model was not shown. `finish` is null while it is
// written, then the server's reason, or "stopped" by the user, or "interrupted" by anything else.

import { partOf } from "./attachments.js";
import { pathTo } from "./chats.js";

// It yields the reply as it grows from nothing.
export async function* generate(task, { chat, id, parent, created, role, settings, skipped }) {
  let reply = { chat, id, parent, created, role, settings, skipped, content: "", reasoning: "" };
  const body = await bodyFor(reply);
  const hasBegun = (event) => event.usage?.completion_tokens > 0;
  let first = null;
  for await (const event of task.stream("v1/chat/completions", body, hasBegun)) {
    if (!event.usage) continue; // the model is still loading
    reply = withEvent(reply, event);
    if (reply.tokens) first ??= { at: performance.now(), tokens: reply.tokens };
    if (reply.tokens > first?.tokens && performance.now() > first.at) {
      reply.speed = (1000 * (reply.tokens - first.tokens)) / (performance.now() - first.at);
    }
    yield reply;
  }
}

export const hasText = ({ content, reasoning }) => Boolean(content || reasoning);

// A reply that was cut inside a character ends in U+FFFD, where a longer one has the character.
export const startsWithReply = (longer, shorter) =>
  ["reasoning", "content"].every((part) =>
    longer[part].startsWith(shorter[part].replace(/\uFFFD+$/, "")),
  );

function withEvent(reply, { choices: [choice], usage, ...event }) {
  const { settings } = reply;
  return {
    ...reply,
    content: reply.content + (choice.delta.content ?? ""),
    reasoning: reply.reasoning + (choice.delta.reasoning_content ?? ""),
    settings: {
      ...settings,
      model: settings.model || event.model,
      template_date: event.template_date,
    },
    finish: choice.finish_reason,
    tokens: usage.completion_tokens,
    promptTokens: usage.prompt_tokens,
    cached: usage.prompt_tokens_details.cached_tokens,
    fingerprint: event.system_fingerprint,
    isExact: "seed" in event,
    warnings: event.warnings ?? reply.warnings,
  };
}

async function bodyFor({ chat, parent, settings, skipped = 0 }) {
  const { system, model, seed, temperature, top_p, max_tokens, template_date } = settings;
  const shown = pathTo(chat, parent).slice(skipped);
  const said = shown.filter(({ content, files }) => content || files?.length);
  const messages = await Promise.all(said.map(messageFor));
  if (system) messages.unshift({ role: "system", content: system });
  const stream_options = { continuous_usage_stats: true };
  return { model, messages, seed, temperature, top_p, max_tokens, template_date, stream_options };
}

async function messageFor({ chat, role, content, files }) {
  if (!files?.length) return { role, content };
  const parts = await Promise.all(files.map((file) => partOf(chat, file)));
  if (content.trim()) parts.push({ type: "text", text: content });
  return { role, content: parts };
}
