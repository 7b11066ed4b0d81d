// The chat view. A reply keeps the settings and the seed that made it, so it can be replayed.

import { stream } from "./api.js";
import { button, byId, element } from "./dom.js";
import { allChats, newChat, remove, save } from "./history.js";
import { markdown } from "./markdown.js";

let chat = allChats()[0] ?? newChat();
let running = null; // the AbortController of the request in flight

function currentSettings() {
  const settings = { model: byId("model").value, seed: crypto.getRandomValues(new Uint32Array(1))[0] };
  for (const name of ["temperature", "top_p", "max_tokens", "seed"]) {
    if (byId(name).value !== "") settings[name] = Number(byId(name).value);
  }
  return { system: byId("system").value, ...settings };
}

async function generate(earlier, reply, onGrowth) {
  const { system, ...settings } = reply.settings;
  const said = earlier.filter(({ content }) => content).map(({ role, content }) => ({ role, content }));
  const messages = system ? [{ role: "system", content: system }, ...said] : said;
  const body = { ...settings, messages, stream_options: { continuous_usage_stats: true } };
  let first = null;
  running = new AbortController();
  render();
  try {
    for await (const event of stream("v1/chat/completions", body, running.signal)) {
      const [{ delta, finish_reason }] = event.choices;
      reply.content += delta.content ?? "";
      reply.reasoning += delta.reasoning_content ?? "";
      reply.finish = finish_reason;
      reply.tokens = event.usage.completion_tokens;
      reply.cached = event.usage.prompt_tokens_details.cached_tokens;
      if (reply.tokens) first ??= { at: performance.now(), tokens: reply.tokens };
      if (reply.tokens > first?.tokens) {
        reply.speed = (1000 * (reply.tokens - first.tokens)) / (performance.now() - first.at);
      }
      onGrowth();
    }
  } catch (error) {
    if (error.name === "AbortError") reply.finish = "stopped";
    else reply.error = error.message;
  }
  running = null;
}

const emptyReply = (settings) => ({ role: "assistant", content: "", reasoning: "", settings });

async function answer(earlier) {
  const [owner, reply] = [chat, emptyReply(currentSettings())];
  owner.messages = [...earlier, reply];
  save(owner);
  await generate(earlier, reply, () => keepingPlace(() => grow(reply)));
  save(owner);
  render();
  byId("draft").focus();
}

async function replay(index) {
  const original = chat.messages[index];
  const again = emptyReply({ ...original.settings });
  if (original.finish === "stopped") again.settings.max_tokens = original.tokens;
  original.replayed = "Replaying…";
  await generate(chat.messages.slice(0, index), again, () => {});
  // A stopped reply may have ended inside a character, which the replay then completes or marks.
  const alike = (part) =>
    original.finish === "stopped" ? again[part].startsWith(original[part]) : again[part] === original[part];
  const verdict = alike("content") && alike("reasoning") ? "✓ Replayed: identical" : "✗ Replayed: different";
  original.replayed = again.error ?? (again.finish === "stopped" ? "" : verdict);
  render();
}

function edit(index, body) {
  const field = element("textarea", { value: chat.messages[index].content, rows: 3, ariaLabel: "Edited message" });
  const resend = () => answer([...chat.messages.slice(0, index), { role: "user", content: field.value }]);
  body.replaceChildren(field, button("Save and send", () => running || resend()), " ", button("Cancel", render));
  field.focus();
}

function facts(reply) {
  return [
    reply.speed && `${reply.speed.toFixed(1)} tokens/s`,
    reply.tokens && `${reply.tokens} tokens, ${reply.cached} cached`,
    `seed ${reply.settings.seed}`,
    { length: "cut off at the token limit", stopped: "stopped" }[reply.finish],
  ].filter(Boolean).join(" · ");
}

function view(message, index) {
  const action = (text, run) => button(text, run, { disabled: Boolean(running) });
  if (message.role === "user") {
    const body = element("div", { className: "body" }, message.content);
    return element("article", { className: "message user" }, body, element("footer", {}, action("Edit", () => edit(index, body))));
  }
  return element(
    "article",
    { className: "message assistant" },
    element("details", { className: "quiet", hidden: !message.reasoning }, element("summary", {}, "Reasoning"), element("div", {}, message.reasoning)),
    element("div", { className: "body" }, ...markdown(message.content)),
    message.error && element("p", { className: "alarm" }, message.error),
    element(
      "footer",
      {},
      element("span", {}, facts(message)),
      index === chat.messages.length - 1 && action("Regenerate", () => answer(chat.messages.slice(0, index))),
      message.tokens && !message.error && action("Replay", () => replay(index)),
      element("strong", {}, message.replayed),
    ),
  );
}

// Only the text is replaced, so that unfolded reasoning stays unfolded.
function grow(reply) {
  const article = byId("messages").children[chat.messages.indexOf(reply)];
  article.querySelector("details").hidden = !reply.reasoning;
  article.querySelector("details div").textContent = reply.reasoning;
  article.querySelector(".body").replaceChildren(...markdown(reply.content));
  article.querySelector("footer span").textContent = facts(reply);
}

function keepingPlace(change) {
  const box = byId("messages");
  const atEnd = box.scrollHeight - box.scrollTop - box.clientHeight < 60;
  change();
  if (atEnd) box.scrollTop = box.scrollHeight;
}

function open(other) {
  chat = other;
  render();
}

function historyItem(other) {
  const disabled = Boolean(running);
  const title = other.messages[0].content.slice(0, 60);
  const forget = () => {
    remove(other);
    open(other.id === chat.id ? newChat() : chat);
  };
  return element(
    "li",
    {},
    button(title, () => open(other), { disabled, ariaCurrent: other.id === chat.id ? "true" : null }),
    button("×", forget, { disabled, ariaLabel: `Delete ${title}` }),
  );
}

function render() {
  keepingPlace(() => byId("messages").replaceChildren(...chat.messages.map(view)));
  byId("history").replaceChildren(...allChats().map(historyItem));
  byId("send").hidden = byId("new-chat").disabled = Boolean(running);
  byId("stop").hidden = !running;
}

export function startChat() {
  byId("history-box").open = matchMedia("(min-width: 44rem)").matches;
  byId("new-chat").onclick = () => open(newChat());
  byId("stop").onclick = () => running?.abort();
  byId("composer").onsubmit = (event) => {
    event.preventDefault();
    const content = byId("draft").value;
    if (running || !content.trim()) return;
    byId("draft").value = "";
    answer([...chat.messages, { role: "user", content }]);
  };
  byId("draft").onkeydown = (event) => {
    if (event.key === "Escape") running?.abort();
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    byId("composer").requestSubmit();
  };
  render();
}
