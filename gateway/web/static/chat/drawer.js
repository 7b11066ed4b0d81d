// On a narrow screen the side panel covers the conversation, and only while it is open.

import { byId } from "../dom.js";

const narrow = matchMedia("(max-width: 44rem)"); // as in the style sheet

export const isDrawerOpen = () => byId("chat-view").classList.contains("drawer-open");

export function setDrawer(wanted) {
  const isOpen = wanted && narrow.matches;
  byId("chat-view").classList.toggle("drawer-open", isOpen);
  byId("drawer").ariaExpanded = String(isOpen);
}

export function startDrawer() {
  byId("drawer").onclick = () => setDrawer(!isDrawerOpen());
  narrow.onchange = () => setDrawer(false);
}
