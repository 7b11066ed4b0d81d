// Which tabs of this page are open. One that has crashed says nothing, so they are asked.

import { pause } from "./connection.js";
import { newId } from "./ids.js";

const ANSWER_MS = 300;
const RELOAD_MS = 1500; // a tab that leaves may be back after this

export const THIS_TAB = newId(); // a new one at each load, so that a copy of a tab has its own
export const tabEvents = new EventTarget(); // "left"

const channel = new BroadcastChannel("stateroom.tabs");

export async function openTabs() {
  const tabs = new Set([THIS_TAB]);
  const note = ({ data }) => data.here && tabs.add(data.here);
  channel.addEventListener("message", note);
  channel.postMessage({ asks: true });
  await pause(ANSWER_MS);
  channel.removeEventListener("message", note);
  return tabs;
}

channel.onmessage = ({ data }) => {
  if (data.asks) channel.postMessage({ here: THIS_TAB });
  if (data.leaves) setTimeout(() => tabEvents.dispatchEvent(new Event("left")), RELOAD_MS);
};

addEventListener("pagehide", () => channel.postMessage({ leaves: true }));
