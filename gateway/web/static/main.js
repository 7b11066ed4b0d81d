import { get } from "./api.js";
import { startChat } from "./chat.js";
import { byId, notify, setOptions } from "./dom.js";
import { refreshStatus } from "./status.js";
import { loadLanguages, startTranslate } from "./translate.js";

const VIEWS = ["chat", "translate", "status"];

function showView() {
  const shown = VIEWS.find((view) => location.hash === `#${view}`) ?? "chat";
  for (const view of VIEWS) {
    byId(`${view}-view`).hidden = view !== shown;
    document.querySelector(`nav a[href="#${view}"]`).ariaCurrent = view === shown ? "page" : null;
  }
  if (shown === "translate") loadLanguages();
  refreshStatus();
}

function startTheme() {
  const style = document.documentElement.style;
  style.colorScheme = localStorage.getItem("stateroom.theme") ?? "";
  byId("theme").onclick = () => {
    const dark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
    style.colorScheme = dark ? "light" : "dark";
    localStorage.setItem("stateroom.theme", style.colorScheme);
  };
}

startTheme();
startChat();
startTranslate();
try {
  const { data } = await get("v1/models");
  const ofKinds = (...kinds) => kinds.flatMap((kind) => data.filter((m) => m.kind === kind).map((m) => [m.id, m.id]));
  setOptions(byId("model"), ofKinds("chat", "translation"));
  setOptions(byId("translation-model"), ofKinds("translation", "chat"));
} catch (error) {
  notify(error.message);
}
addEventListener("hashchange", showView);
showView();
setInterval(refreshStatus, 1000);
