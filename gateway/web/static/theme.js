// Light or dark, as the system has it until the user chooses.

import { byId } from "./dom.js";
import { readStorage, writeStorage } from "./storage.js";

const STORAGE_KEY = "stateroom.theme";

export function startTheme() {
  const style = document.documentElement.style;
  style.colorScheme = readStorage("localStorage", STORAGE_KEY) ?? "";
  byId("theme").onclick = () => {
    const systemScheme = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
    style.colorScheme = (style.colorScheme || systemScheme) === "dark" ? "light" : "dark";
    writeStorage("localStorage", STORAGE_KEY, style.colorScheme);
  };
}
