// The list of recent texts, from which one can be put back into the panes.

import { button, byId, h, patch } from "../dom.js";
import { redraw } from "../redraw.js";
import { count } from "../words.js";
import { allRecords, eraseRecords } from "./recent.js";
import { allSheets, replacePanes, sheet } from "./sheet.js";
import { clearOutcome, runningTranslation } from "./translator.js";

const LABEL_LENGTH = 40;

// The one in the panes is not among them.
const earlierRecords = () => allRecords().filter(({ id }) => id !== sheet().shown);

export function startRecent() {
  const dialog = byId("recent-dialog");
  byId("recent").onclick = () => dialog.showModal();
  byId("close-recent").onclick = () => dialog.close();
  byId("erase-recent").onclick = () => {
    if (!confirm(`Erase ${count(earlierRecords().length, "recent text")} for good?`)) return;
    eraseRecords(earlierRecords(), allSheets());
    dialog.close();
    redraw();
  };
}

export function drawRecent() {
  const records = earlierRecords();
  byId("recent").textContent = `Recent (${records.length})`;
  byId("recent").hidden = !records.length;
  byId("recent").disabled = Boolean(runningTranslation());
  patch(byId("recent-list"), records.map(row));
}

function row(record) {
  const choose = () => {
    replacePanes({ ...record, shown: record.id });
    clearOutcome();
    byId("recent-dialog").close();
    redraw();
  };
  return h("li", { key: record.id }, button(labelOf(record), choose));
}

function labelOf({ source, file, to, isWhole }) {
  const name = file?.name ?? source.trim().slice(0, LABEL_LENGTH);
  if (!to) return `${name} (not translated)`;
  return `${name} → ${to.name}${isWhole ? "" : " (incomplete)"}`;
}
