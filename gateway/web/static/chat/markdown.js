// A reply's Markdown as views. The server parses it, and sends a tree of elements and strings.
// Whatever it has not answered for in time is shown as plain text.

import { pause } from "../connection.js";
import { h } from "../dom.js";
import { copyButton } from "../files.js";
import { clear, warn } from "../notices.js";
import { redraw, redrawSoon } from "../redraw.js";
import { fetchJson } from "../server.js";

const MOST_CHARACTERS = 1_000_000; // the server's limit for a request
const BATCH_CHARACTERS = 100_000;
const BATCH_TEXTS = 200;
const OPEN_BLOCKS = 2; // more text can change the last block, or join it to the one before
const FIRST_WAIT_MS = 500; // for a reply of which nothing is shown yet
const LONGEST_WAIT_MS = 3000;
const RETRY_MS = 3000;
const LEAST_PAUSE_MS = 80;

const parsed = new Map(); // by message: { text, isWhole, blocks }, where a block is { line, view }
const wanted = new Map(); // by message: { text, isWhole }
let isAsking = false;
let waited = 0; // milliseconds, for the answer that is due

// null while there is nothing to show yet.
export function markdownViews(id, source, { isGrowing }) {
  const text = source.replace(/\r\n?/g, "\n");
  if (!text) return null;
  if (text.length > MOST_CHARACTERS) return [plainView(text)];
  const known = text.startsWith(parsed.get(id)?.text ?? "") ? parsed.get(id) : undefined;
  if (known?.text !== text || !(known.isWhole || isGrowing)) {
    wanted.set(id, { text, isWhole: !isGrowing });
    if (!isAsking) askServer();
  }
  if (!known) return waited >= FIRST_WAIT_MS ? [plainView(text)] : null;
  const views = known.blocks.map(({ view }) => view);
  if (known.text === text || waited < LONGEST_WAIT_MS) return views;
  return [...views.slice(0, -1), plainView(fromLine(text, known.blocks.at(-1)?.line ?? 0))];
}

export const isAllFormatted = () => !wanted.size;

// The server starts its parser on first use.
export const warmUp = () => fetchJson("page/markdown", { texts: [] }).catch(() => {});

async function askServer() {
  isAsking = true;
  await null; // the redraw that asked for one text may ask for more
  while (wanted.size) {
    const jobs = takeJobs();
    const startedAt = performance.now();
    const timer = setInterval(noteWaiting, FIRST_WAIT_MS);
    const isAnswered = await parse(jobs);
    clearInterval(timer);
    const milliseconds = performance.now() - startedAt;
    wanted.clear(); // the redraw asks again for what is still needed
    waited = isAnswered ? 0 : Infinity;
    redraw();
    if (!isAnswered) await pause(RETRY_MS);
    // Parsing takes the processor from the model, so a stream gives it a small share of the time.
    else if (jobs.some(({ isWhole }) => !isWhole)) await pause(pauseAfter(milliseconds));
  }
  isAsking = false;
}

const pauseAfter = (milliseconds) => Math.min(LEAST_PAUSE_MS + 4 * milliseconds, 1000);

function noteWaiting() {
  waited += FIRST_WAIT_MS;
  redrawSoon();
}

// The latest messages come first, since they are in view.
function takeJobs() {
  const jobs = [];
  let characters = 0;
  for (const [id, { text, isWhole }] of [...wanted].reverse().slice(0, BATCH_TEXTS)) {
    characters += text.length;
    if (jobs.length && characters > BATCH_CHARACTERS) break;
    jobs.push(jobFor(id, text, isWhole));
  }
  return jobs;
}

function jobFor(id, text, isWhole) {
  const known = parsed.get(id);
  const canKeep = !isWhole && known?.blocks.length > OPEN_BLOCKS && text.startsWith(known.text);
  const kept = canKeep ? known.blocks.slice(0, -OPEN_BLOCKS) : [];
  const firstLine = canKeep ? known.blocks.at(-OPEN_BLOCKS).line : 0;
  return {
    id,
    text,
    isWhole,
    kept,
    firstLine,
    source: fromLine(text, firstLine),
  };
}

async function parse(jobs) {
  let documents;
  try {
    documents = await fetchJson("page/markdown", { texts: jobs.map(({ source }) => source) });
    clear("markdown");
  } catch (error) {
    if (error.isExplainedByNotice) return false;
    warn("markdown", `Some replies are shown as plain text. ${error.message}`);
    if (error.code !== "limit_exceeded") return false; // the next try may succeed
    documents = jobs.map(({ source }) => [{ line: 0, node: plainView(source) }]);
  }
  jobs.forEach(({ id, text, isWhole, kept, firstLine }, index) => {
    const added = documents[index].map(({ line, node }) => ({
      line: firstLine + line,
      view: viewOf(node),
    }));
    parsed.set(id, { text, isWhole, blocks: [...kept, ...added] });
  });
  return true;
}

const fromLine = (text, line) => text.split("\n").slice(line).join("\n");

const plainView = (text) => h("p", { class: "plain" }, text);

const textOf = (node) => (node.tag ? node.children.map(textOf).join("") : node);

function viewOf(node) {
  if (!node.tag) return node;
  const view = { ...node, children: node.children.map(viewOf) };
  switch (node.tag) {
    case "a": {
      const { href } = node.attributes;
      return { ...view, attributes: { href, title: href, target: "_blank", rel: "noreferrer" } };
    }
    case "pre": {
      const getCode = () => textOf(node).replace(/\n$/, ""); // a shell would run a line that ends
      const copy = copyButton(getCode, { class: "link", "aria-label": "Copy code" });
      const head = h(
        "div",
        { class: "code-head", "data-language": node.attributes["data-language"] },
        copy,
      );
      return h("div", { class: "code" }, head, { ...view, attributes: { tabindex: 0 } });
    }
    case "table":
      return h("div", { class: "table", tabindex: 0 }, view);
    default:
      return view;
  }
}
