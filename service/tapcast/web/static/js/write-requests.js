// Write requests, which need a write or admin token and record their author.

import { fetchJson, HttpError } from "./api.js";
import { showDialog } from "./dialog.js";
import { createHtml, getElement } from "./dom.js";
import { t } from "./language.js";

const TOKEN_TTL_MS = 15 * 60_000; // the display is shared between users
const HEADER_VALUE_PATTERN = /^[ -~]+$/; // fetch rejects other characters in a header

let token, expiryTimer;

function setToken(newToken) {
  token = newToken;
  getElement("lock").hidden = !token;
  clearTimeout(expiryTimer);
  if (token) expiryTimer = setTimeout(setToken, TOKEN_TTL_MS);
}
getElement("lock").onclick = () => setToken();

/** Like `fetchJson`, but on 401 or 403 prompts for the write or `admin` token and retries. */
export async function sendWrite(path, { admin, ...options }) {
  for (let enteredToken; ;) {
    try {
      if (enteredToken && !HEADER_VALUE_PATTERN.test(enteredToken))
        throw new HttpError(401, "not a token");
      const response = await fetchJson(path, {
        method: "POST",
        ...options,
        token: enteredToken ?? token,
      });
      if (enteredToken) setToken(enteredToken);
      return response;
    } catch (error) {
      if (!(error instanceof HttpError && [401, 403].includes(error.status))) throw error;
      enteredToken = await promptForToken(admin, Boolean(enteredToken));
      if (!enteredToken) throw error;
    }
  }
}

async function promptForToken(admin, wasRejected) {
  const response = await showDialog(
    admin ? t("This needs the admin token") : t("This needs the write token"),
    [wasRejected && createHtml("strong", { class: "bad" }, t("That token may not do this."))],
    { send: t("Continue") },
    [
      {
        name: "token",
        label: admin ? t("Admin token") : t("Write token"),
        type: "password",
        required: true,
      },
    ],
  );
  return response?.token;
}

/** Prompts for the audit record's {by, note}. Returns undefined if cancelled. */
export async function promptForAuthor(title, lines, buttonLabel, { nameRequired = true } = {}) {
  const response = await showDialog(title, lines, { agree: buttonLabel }, [
    { name: "by", label: t("Your name"), required: nameRequired, maxlength: 100 },
    { name: "note", label: t("Why (optional)"), maxlength: 500 },
  ]);
  return response && { by: response.by || null, note: response.note || null };
}
