// Lines under the header. Each has a name, by which it is cleared once it no longer holds.

import { button, byId, h, patch } from "./dom.js";
import { redraw, redrawSoon } from "./redraw.js";

const NEWS_MS = 10_000;
const notices = new Map();

// An action is a label and a function.
export function warn(name, text, action) {
  notices.set(name, { text, action, isWarning: true });
  redrawSoon();
}

// For what has just been done or refused. It goes by itself.
export function tell(text, action) {
  const notice = { text, action };
  notices.set("news", notice);
  setTimeout(() => notices.get("news") === notice && clear("news"), NEWS_MS);
  redrawSoon();
}

export function clear(name) {
  if (notices.delete(name)) redrawSoon();
}

export function drawNotices() {
  patch(byId("notices"), [...notices].map(noticeView));
}

function noticeView([name, { text, action, isWarning }]) {
  const dismiss = () => {
    clear(name);
    redraw();
  };
  const act = () => {
    dismiss();
    action.run();
  };
  return h(
    "p",
    { key: name, role: isWarning ? "alert" : "status", class: isWarning && "alarm" },
    h("span", {}, text),
    action && button(action.label, act),
    button("×", dismiss, { "aria-label": "Dismiss", class: "link" }),
  );
}
