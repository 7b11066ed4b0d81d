// Says when the server is gone or silent, and takes that back when it answers again.

import { clear, warn } from "./notices.js";

const RETRY_MS = 1000;
const SILENCE_MS = 10_000; // a stream that is well is silent for 5 seconds at most

export const connectionEvents = new EventTarget(); // "back"

const overdue = new Set();
let isProbing = false;

export const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

export async function checkConnection() {
  if (isProbing) return;
  isProbing = true;
  let wasGone = false;
  while (!(await isHealthy())) {
    wasGone = true;
    warn(
      "connection",
      "The server does not answer. Check that it is running; the page will reconnect.",
    );
    await pause(RETRY_MS);
  }
  isProbing = false;
  if (!wasGone) return;
  clear("connection");
  connectionEvents.dispatchEvent(new Event("back"));
}

export async function warningOfSilence(promise) {
  const timer = setTimeout(() => {
    overdue.add(promise);
    warn("silence", "The server has been silent for a while. It is very busy, or has stalled.");
  }, SILENCE_MS);
  try {
    return await promise;
  } finally {
    clearTimeout(timer);
    overdue.delete(promise);
    if (!overdue.size) clear("silence");
  }
}

async function isHealthy() {
  try {
    return (await fetch("health", { cache: "no-store" })).ok;
  } catch {
    return false;
  }
}
