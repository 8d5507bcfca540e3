// Translates messages, keyed by their English text. The server generates catalogue.js from
// tapcast/locales and the table of status reasons.

import { CHINESE } from "./catalogue.js";
import { getElement } from "./dom.js";

const requestedLanguage = new URLSearchParams(location.search).get("lang");
if (requestedLanguage) localStorage.setItem("language", requestedLanguage);

export const isChinese = (localStorage.getItem("language") ?? navigator.language).startsWith("zh");

/** Translates `message` to the page's language, and substitutes each {name} from `values`. */
export function t(message, values = {}) {
  const translated = (isChinese && CHINESE[message]) || message;
  return translated.replace(/\{(\w+)\}/g, (_, name) => values[name]);
}

export function translatePage() {
  document.documentElement.lang = isChinese ? "zh-CN" : "en";
  for (const node of document.querySelectorAll("[data-translate]")) {
    node.textContent = t(node.textContent);
  }
  getElement("language").textContent = isChinese ? "English" : "中文";
  getElement("language").onclick = () => {
    localStorage.setItem("language", isChinese ? "en" : "zh");
    const url = new URL(location);
    url.searchParams.delete("lang");
    history.replaceState(null, "", url);
    location.reload();
  };
}
