// The Markdown that models write, as DOM nodes. An unfinished construct stays readable, since
// this runs on every piece of a stream. Images are never loaded.

import { element } from "./dom.js";

const INLINE = /`([^`\n]+)`|\*\*([^\n]+?)\*\*|(?<![\w*])\*([^\s*][^*\n]*)\*|\[([^\]\n]+)\]\((https?:\/\/[^\s)]+)\)/g;
const FENCE = /^\s*(`{3,}|~{3,})/;
const HEADING = /^(#{1,6})\s+(.*)/;
const ITEM = /^(\s*)(?:[-*+]|(\d+)[.)])\s+(.*)/;
const QUOTE = /^>\s?/;
const RULE = /^\s*\|?[\s:|-]*---[\s:|-]*$/;

function inline(text) {
  const nodes = [];
  let done = 0;
  for (const match of text.matchAll(INLINE)) {
    const [whole, code, strong, emphasis, label, href] = match;
    nodes.push(text.slice(done, match.index));
    if (code) nodes.push(element("code", {}, code));
    else if (strong) nodes.push(element("strong", {}, ...inline(strong)));
    else if (emphasis) nodes.push(element("em", {}, emphasis));
    else nodes.push(element("a", { href, title: href, target: "_blank", rel: "noreferrer" }, label));
    done = match.index + whole.length;
  }
  return [...nodes, text.slice(done)];
}

function takeWhile(lines, test) {
  const end = lines.findIndex((line) => !test(line));
  return lines.splice(0, end < 0 ? lines.length : end);
}

function list(lines) {
  const [, indent, number] = lines[0].match(ITEM);
  const node = number ? element("ol", { start: Number(number) }) : element("ul");
  while (lines[0]?.match(ITEM)?.[1] === indent) {
    const text = lines.shift().match(ITEM)[3];
    const nested = takeWhile(lines, (line) => line.startsWith(`${indent} `));
    node.append(element("li", {}, ...inline(text), ...blocks(nested)));
  }
  return node;
}

function table(lines) {
  const [head, , ...rows] = takeWhile(lines, (line) => line.includes("|"));
  const row = (tag, line) => {
    const cells = line.trim().replace(/^\||\|$/g, "").split("|");
    return element("tr", {}, ...cells.map((cell) => element(tag, {}, ...inline(cell.trim()))));
  };
  return element("table", {}, row("th", head), ...rows.map((line) => row("td", line)));
}

function block(lines) {
  const [first, second = ""] = lines;
  if (FENCE.test(first)) {
    const fence = lines.shift().match(FENCE)[1];
    const code = takeWhile(lines, (line) => !line.trim().startsWith(fence));
    lines.shift();
    return element("pre", { tabIndex: 0 }, element("code", {}, code.join("\n")));
  }
  if (HEADING.test(first)) {
    const [, marks, text] = lines.shift().match(HEADING);
    return element(`h${Math.min(marks.length + 1, 6)}`, {}, ...inline(text));
  }
  if (first.includes("|") && second.includes("|") && RULE.test(second)) return table(lines);
  if (RULE.test(first)) return lines.shift() && element("hr");
  if (ITEM.test(first)) return list(lines);
  if (QUOTE.test(first)) {
    const quoted = takeWhile(lines, (line) => QUOTE.test(line));
    return element("blockquote", {}, ...blocks(quoted.map((line) => line.replace(QUOTE, ""))));
  }
  const plain = (line) => line.trim() && ![FENCE, HEADING, ITEM, QUOTE, /^\|/].some((p) => p.test(line));
  return element("p", {}, ...inline([lines.shift(), ...takeWhile(lines, plain)].join("\n")));
}

function blocks(lines) {
  const nodes = [];
  while (lines.length) {
    if (lines[0].trim()) nodes.push(block(lines));
    else lines.shift();
  }
  return nodes;
}

export const markdown = (text) => blocks(text.split(/\r?\n/));
