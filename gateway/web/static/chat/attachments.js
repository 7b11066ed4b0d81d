// Pictures and text files in a message. The message has { id, name, kind } for each, and the
// content is a stored file of its chat: a data URL for a picture, and the text for a text file.

import { button, h } from "../dom.js";
import { dataUrl, decodeText, readBytes } from "../files.js";
import { fileData, fileDataIfRead, storeFile } from "../stored_files.js";

// As the server does, we go by how a file starts. Its name may be wrong.
const PICTURE_STARTS = {
  "image/png": /^\x89PNG/,
  "image/jpeg": /^\xff\xd8\xff/,
  "image/gif": /^GIF8[79]a/,
  "image/webp": /^RIFF.{4}WEBP/s,
};

export async function attach(chatId, file) {
  const bytes = await readBytes(file);
  const start = String.fromCharCode(...bytes.slice(0, 12));
  const type = Object.keys(PICTURE_STARTS).find((each) => PICTURE_STARTS[each].test(start));
  const data = type ? await dataUrl(bytes, type) : decodeText(bytes);
  if (data === null) {
    const kinds = "a PNG, JPEG, GIF or WebP picture, or text in UTF-8 or UTF-16";
    throw new Error(`${file.name} cannot be attached. A file must be ${kinds}.`);
  }
  return { id: storeFile(chatId, data), name: file.name, kind: type ? "picture" : "text" };
}

// As a part of a message in a request.
export async function partOf(chatId, { id, name, kind }) {
  const data = await fileData(chatId, id);
  if (data === null) {
    throw new Error(`The browser has lost ${name}. Edit its message, and remove it.`);
  }
  if (kind === "picture") return { type: "image_url", image_url: { url: data } };
  return { type: "text", text: `${name}\n${fenced(data)}` };
}

export function fenced(text) {
  let fence = "```";
  while (text.includes(fence)) fence += "`";
  return `${fence}\n${text.replace(/\n$/, "")}\n${fence}`;
}

// With `setFiles`, each can be removed.
export function attachmentsView(chatId, files, setFiles) {
  const item = (file) => {
    const remove = () => setFiles(files.filter((other) => other !== file));
    const source = file.kind === "picture" && fileDataIfRead(chatId, file.id);
    return h(
      "li",
      { key: file.id },
      source && h("img", { src: source, alt: "" }),
      h("span", {}, file.name),
      setFiles && button("×", remove, { class: "link", "aria-label": `Remove ${file.name}` }),
    );
  };
  return files?.length > 0 && h("ul", { key: "files", class: "files" }, ...files.map(item));
}
