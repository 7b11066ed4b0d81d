// Starts the page, and draws whichever view is shown. A view has `start`, `draw` and `focusHome`,
// and may have `escape`, which says whether it found something to stop or cancel.

import * as chat from "./chat/view.js";
import { connectionEvents } from "./connection.js";
import { openDatabase } from "./database.js";
import { byId } from "./dom.js";
import { keyEvents } from "./key.js";
import { refreshModels } from "./models.js";
import { drawNotices, tell } from "./notices.js";
import { drawWith, redraw } from "./redraw.js";
import { startScratch } from "./scratch.js";
import * as status from "./status.js";
import { startTheme } from "./theme.js";
import * as translate from "./translate/view.js";

const VIEWS = { chat, translate, status };

const shownName = () => Object.keys(VIEWS).find((name) => location.hash === `#${name}`) ?? "chat";

function draw() {
  const focused = document.activeElement;
  const shown = shownName();
  for (const name of Object.keys(VIEWS)) {
    byId(`${name}-view`).hidden = name !== shown;
    document.querySelector(`nav a[href="#${name}"]`).ariaCurrent = name === shown ? "page" : null;
  }
  drawNotices();
  VIEWS[shown].draw();
  keepFocus(focused, VIEWS[shown]);
}

// Focus never moves by itself, unless what had it is gone.
function keepFocus(focused, view) {
  if (focused === document.body) return;
  const isGone = !focused.getClientRects().length;
  if (isGone) view.focusHome();
  else if (document.activeElement === document.body) focused.focus({ preventScroll: true });
}

function onKey(event) {
  if (event.key !== "Escape" || event.isComposing || document.querySelector("dialog[open]")) return;
  if (event.repeat) return; // a key that is held would cancel one thing after another
  if (VIEWS[shownName()].escape?.()) event.preventDefault();
  else if (chat.stop()) tell("The reply in Chat is stopped.");
  else if (translate.stop()) tell("The translation is stopped.");
  redraw();
}

startTheme();
await openDatabase();
startScratch();
for (const view of Object.values(VIEWS)) view.start();
drawWith(draw);
redraw();
VIEWS[shownName()].focusHome();

addEventListener("hashchange", redraw);
addEventListener("keydown", onKey);
addEventListener("focus", refreshModels);
// A page that comes back from the browser's memory has missed what other tabs wrote.
addEventListener("pageshow", (event) => event.persisted && location.reload());
connectionEvents.addEventListener("back", refreshModels);
keyEvents.addEventListener("accepted", refreshModels);
refreshModels();
