// A chat's settings. They are kept as they were typed, and checked before each request.

import { randomInteger } from "../ids.js";
import { modelsOf } from "../models.js";

export const MODEL_KINDS = ["chat", "translation"];
export const NO_SETTINGS = {
  model: "",
  system: "",
  temperature: "",
  top_p: "",
  max_tokens: "",
  seed: "",
};

const LARGEST = Number.MAX_SAFE_INTEGER;
const DECIMAL = /^(\d+[.,]?\d*|[.,]\d+)$/; // many phones' number keys have only a comma
const INTEGER = /^-?\d+$/;

export const NUMBERS = {
  temperature: {
    form: DECIMAL,
    least: 0,
    most: 2,
    rule: "Temperature must be a number from 0 to 2.",
  },
  top_p: { form: DECIMAL, least: 0, most: 1, rule: "Top-p must be a number from 0 to 1." },
  max_tokens: {
    form: INTEGER,
    least: 1,
    most: LARGEST,
    rule: "The token limit must be a whole number, 1 or more.",
  },
  seed: {
    form: INTEGER,
    least: -LARGEST,
    most: LARGEST,
    rule: "The seed must be a whole number of up to 15 digits.",
  },
};

export const modelOf = ({ settings }) => settings.model || (modelsOf(MODEL_KINDS)[0] ?? "");

export function isValid(name, typed) {
  const { form, least, most } = NUMBERS[name];
  const text = typed.trim();
  return !text || (form.test(text) && least <= valueOf(text) && valueOf(text) <= most);
}

export const firstInvalid = ({ settings }) =>
  Object.keys(NUMBERS).find((name) => !isValid(name, settings[name]));

// What a reply keeps, so that it can be replayed.
export function replySettings(chat) {
  const settings = { model: modelOf(chat), system: chat.settings.system, seed: randomInteger() };
  for (const name of Object.keys(NUMBERS)) {
    const text = chat.settings[name].trim();
    if (text) settings[name] = valueOf(text);
  }
  return settings;
}

const valueOf = (text) => Number(text.replace(",", "."));
