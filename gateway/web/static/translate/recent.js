// The latest texts and translations. Whatever leaves the panes is kept here first.
//
// A record is { id, created, source, file, text }, and once it is translated it has `to`, `notes`
// and `isWhole`. `file` is { id, name, isText, isEdited }, and `output` is the translated file's id.

import { follow, write } from "../database.js";

export const MOST_RECENT = 50;

const records = new Map();

follow("translations", ({ put, remove }) => {
  if (put) showRecord(put);
  else records.delete(remove[0]);
});

export const findRecord = (id) => records.get(id);

export const allRecords = () => [...records.values()].sort((a, b) => b.created - a.created);

// In this tab alone, and until it is next saved.
export function showRecord(record) {
  records.set(record.id, record);
}

export const saveRecord = (record) => write([{ table: "translations", put: record }]);

// What the panes of any tab hold is spared. Each file is its own owner, since translations share it.
export function eraseRecords(unwanted, sheets) {
  const erased = unwanted.filter(({ id }) => !sheets.some(({ shown }) => shown === id));
  const kept = allRecords().filter((record) => !erased.includes(record));
  const used = new Set([...sheets, ...kept].flatMap(filesOf));
  const unused = erased.flatMap(filesOf).filter((owner) => !used.has(owner));
  const changes = [
    ...erased.map(({ id }) => ({ table: "translations", remove: [id] })),
    ...unused.map((owner) => ({ table: "files", remove: [owner] })),
  ];
  if (changes.length) write(changes);
}

const filesOf = ({ file, output }) => [file?.id, output].filter(Boolean);
