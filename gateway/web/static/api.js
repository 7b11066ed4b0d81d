// Calls to the server. It asks for the key when the server wants one.

import { byId } from "./dom.js";

let asking = null;

function askForKey() {
  asking ??= new Promise((resolve, reject) => {
    const dialog = byId("key-dialog");
    dialog.returnValue = "";
    dialog.onclose = () => {
      asking = null;
      if (!dialog.returnValue) return reject(new Error("This server needs an API key."));
      sessionStorage.setItem("stateroom.key", byId("key").value.replace(/[^!-~]/g, ""));
      resolve();
    };
    dialog.showModal();
  });
  return asking;
}

const messageOf = ({ error }) => error?.message ?? error;

async function request(path, options = {}) {
  for (;;) {
    const headers = { Authorization: `Bearer ${sessionStorage.getItem("stateroom.key") ?? ""}` };
    const response = await fetch(path, { ...options, headers });
    if (response.ok) return response;
    if (response.status !== 401) {
      throw new Error(await response.json().then(messageOf, () => `HTTP ${response.status}`));
    }
    await askForKey();
  }
}

export const get = async (path) => (await request(path)).json();

export async function* stream(path, body, signal) {
  const options = { method: "POST", body: JSON.stringify({ ...body, stream: true }), signal };
  const reader = (await request(path, options)).body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let read = await reader.read(); !read.done; read = await reader.read()) {
    const lines = (rest + read.value).split("\n");
    rest = lines.pop();
    for (const line of lines.filter((line) => line.startsWith("data: "))) {
      if (line === "data: [DONE]") return;
      const event = JSON.parse(line.slice(6));
      if (event.error) throw new Error(messageOf(event));
      yield event;
    }
  }
  throw new Error("The connection ended before the reply did.");
}
