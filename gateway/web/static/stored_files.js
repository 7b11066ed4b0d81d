// The contents of attachments and of translated files. They are large, so each is read on demand.
// A record is { owner, id, data }, and its owner is a chat or a translation.

import { follow, read, write } from "./database.js";
import { newId } from "./ids.js";
import { redrawSoon } from "./redraw.js";

const owners = new Map();

follow(
  "files",
  ({ put, remove }) => {
    if (put) filesOf(put.owner).set(put.id, put.data);
    else owners.delete(remove[0]);
  },
  { fromStart: false },
);

export const fileChange = (owner, id, data) => ({ table: "files", put: { owner, id, data } });

export function storeFile(owner, data) {
  const id = newId();
  write([fileChange(owner, id, data)]);
  return id;
}

// null if the browser has lost it.
export async function fileData(owner, id) {
  const files = filesOf(owner);
  if (!files.has(id)) files.set(id, (await read("files", [owner, id]))?.data ?? null);
  return files.get(id);
}

// For a view, which cannot wait: it is drawn again when the data is there.
export function fileDataIfRead(owner, id) {
  if (!filesOf(owner).has(id)) fileData(owner, id).then(redrawSoon);
  return filesOf(owner).get(id);
}

function filesOf(owner) {
  if (!owners.has(owner)) owners.set(owner, new Map());
  return owners.get(owner);
}
