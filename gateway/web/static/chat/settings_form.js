// The model and the sampling controls, which show and change the open chat's settings.

import { byId, fillSelect, setValue } from "../dom.js";
import { modelOptions } from "../models.js";
import { redraw } from "../redraw.js";
import { clearProblem } from "./activity.js";
import { saveChat } from "./chats.js";
import { currentChat } from "./current.js";
import { setDrawer } from "./drawer.js";
import { firstInvalid, isValid, MODEL_KINDS, modelOf, NO_SETTINGS, NUMBERS } from "./settings.js";

export function startSettings() {
  for (const name of Object.keys(NO_SETTINGS)) {
    byId(name).oninput = ({ target }) => {
      const chat = currentChat();
      saveChat({ ...chat, settings: { ...chat.settings, [name]: target.value } });
      clearProblem(chat.id); // it was one of the old settings
      redraw();
    };
  }
}

export function drawSettings(chat) {
  const { settings } = chat;
  const model = modelOf(chat);
  fillSelect(byId("model"), modelOptions(MODEL_KINDS, model), model);
  byId("model").title = model;
  byId("model-name").textContent = model.split("/").at(-1);
  setValue(byId("system"), settings.system);
  for (const [name, { rule }] of Object.entries(NUMBERS)) {
    const isWrong = !isValid(name, settings[name]);
    setValue(byId(name), settings[name]);
    byId(name).ariaInvalid = String(isWrong);
    byId(`${name}-problem`).textContent = isWrong ? rule : "";
  }
  const changed = ["system", ...Object.keys(NUMBERS)].filter((name) => settings[name].trim());
  byId("settings-count").textContent = changed.length ? `(${changed.length} set)` : "";
}

// If a value is wrong, the user is taken to it.
export function checkSettings(chat) {
  const name = firstInvalid(chat);
  if (!name) return true;
  byId("settings").open = true;
  setDrawer(true);
  byId(name).focus();
  return false;
}
