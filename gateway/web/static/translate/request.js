// One request for a translation. A file goes as its bytes where only they tell all about it.

import { decodeText, fromBase64, readBytes, toBase64 } from "../files.js";
import { newId } from "../ids.js";

const DECLARES_ENCODING = /charset\s*=|encoding\s*=/i;
const UNKNOWN_ENDING = "The file's ending names no format that we read, so markup may be damaged.";

// A document is { source, file, bytes }, with the bytes in base64.
export async function documentOf(chosen) {
  const bytes = await readBytes(chosen);
  if (!bytes.length) throw new Error(`${chosen.name} is empty.`);
  const source = decodeText(bytes);
  const file = { id: newId(), name: chosen.name, isText: source !== null };
  return { source: source?.replace(/\r\n?/g, "\n") ?? "", file, bytes: await toBase64(bytes) };
}

// `fields` are the model, the languages and the format. It yields the server's events.
export async function* translation(task, document, fields) {
  try {
    yield* events(task, document, fields);
  } catch (error) {
    const isAboutFile = document.file && ["file", "text"].includes(error.param);
    throw isAboutFile ? new Error(`${document.file.name}: ${error.message}`) : error;
  }
}

async function* events(task, document, fields) {
  const hasBegun = (event) => Boolean(event.translated_text || event.sentences_done);
  const body = { ...fields, ...contentOf(document) };
  try {
    yield* task.stream("translate", { ...body, filename: document.file?.name }, hasBegun);
  } catch (error) {
    if (error.param !== "filename") throw error;
    // A file whose ending names no format, such as .log, is read by its content.
    for await (const event of task.stream("translate", body, hasBegun)) {
      event.warnings?.unshift(UNKNOWN_ENDING);
      yield event;
    }
  }
}

// Text is better where it will do, since its translation streams.
function contentOf({ source, file, bytes }) {
  if (!file || file.isEdited || (file.isText && !bytes)) return { text: source };
  if (!bytes) throw new Error(`The browser has lost ${file.name}. Choose it again.`);
  const raw = fromBase64(bytes);
  const text = decodeText(raw);
  const isPlainUtf8 =
    text !== null && new TextEncoder().encode(text).length === raw.length && raw[0] < 0xfe;
  return isPlainUtf8 && !DECLARES_ENCODING.test(text) ? { text } : { file: bytes };
}
