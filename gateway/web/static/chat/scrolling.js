// The conversation follows its end as it grows, until the user scrolls up or selects text.

import { byId } from "../dom.js";
import { redrawSoon } from "../redraw.js";

const NEAR_END = 40; // pixels

let isFollowing = true;
let lastTop = 0;
let findWanted = null;

export const articleOf = (id) => byId("messages").querySelector(`[data-id="${CSS.escape(id)}"]`);

export function followEnd() {
  isFollowing = true;
  findWanted = null;
}

// `find` gives an element or a range, or nothing until that has been drawn.
export function reveal(find) {
  findWanted = find;
  redrawSoon();
}

// For a change in the middle, which should stay in view.
export function holdStill() {
  isFollowing = false;
}

export function startScrolling() {
  const log = byId("messages");
  log.onscroll = noteScrolling;
  log.addEventListener("load", scrollToEnd, true); // a picture has got its size
  new ResizeObserver(scrollToEnd).observe(log);
}

export function keepingPlace(change) {
  const selected = selectedText();
  if (byId("messages").scrollTop < lastTop) noteScrolling(); // its event may be yet to come
  change();
  if (selected) restoreSelection(selected);
  scrollToEnd();
  const wanted = findWanted?.();
  if (!wanted) return;
  findWanted = null;
  scrollTo(wanted.getBoundingClientRect());
  noteScrolling();
}

function scrollTo(place) {
  const log = byId("messages");
  const view = log.getBoundingClientRect();
  if (place.top >= view.top && place.bottom <= view.bottom) return;
  log.scrollTop += place.top - view.top - view.height / 3;
}

function noteScrolling() {
  const log = byId("messages");
  if (log.scrollTop === lastTop) return;
  const isAtEnd = log.scrollHeight - log.scrollTop - log.clientHeight < NEAR_END;
  if (isAtEnd || log.scrollTop < lastTop) isFollowing = isAtEnd;
  lastTop = log.scrollTop;
}

function scrollToEnd() {
  const log = byId("messages");
  if (isFollowing && !selectedText()) log.scrollTop = log.scrollHeight;
  lastTop = log.scrollTop;
}

function selectedText() {
  const selection = getSelection();
  if (selection.isCollapsed) return null;
  const range = selection.getRangeAt(0);
  const log = byId("messages");
  if (!log.contains(range.commonAncestorContainer) || !range.toString()) return null;
  const before = document.createRange();
  before.setStart(log, 0);
  before.setEnd(range.startContainer, range.startOffset);
  return { text: range.toString(), start: before.toString().length };
}

// Text moves to other nodes when its markup is completed, as when a closing ** or quote arrives.
function restoreSelection({ text, start }) {
  if (selectedText()?.text === text) return;
  const found = byId("messages").textContent.lastIndexOf(text, start);
  if (found >= 0) {
    getSelection().setBaseAndExtent(...placeOf(found), ...placeOf(found + text.length));
  }
}

function placeOf(offset) {
  const walker = document.createTreeWalker(byId("messages"), NodeFilter.SHOW_TEXT);
  let rest = offset;
  while (walker.nextNode().length < rest) rest -= walker.currentNode.length;
  return [walker.currentNode, rest];
}
