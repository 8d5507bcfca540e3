// Formats and renders errors in the page's language.

import { HttpError } from "./api.js";
import { createHtml, setChildren } from "./dom.js";
import { isChinese, t } from "./language.js";

/** An error that the page detected, such as invalid input. Its message is already translated. */
export class UserError extends Error {}

const MESSAGE_BY_STATUS = {
  401: t("The token was not accepted."),
  403: t("The token does not allow this."),
  404: t("It was not found."),
  409: t("The sensor's present state does not allow this."),
  422: t("The server cannot use what was sent."),
  503: t("The server is busy or cannot reach its store."),
};

export function formatError(error) {
  if (error instanceof UserError) return error.message;
  if (error instanceof HttpError) {
    if (error.status === 409 && error.message.startsWith("if_match:"))
      return t("Not done: someone else has changed this. Check it, and start again.");
    return isChinese
      ? (MESSAGE_BY_STATUS[error.status] ?? t("The server has a fault."))
      : error.message;
  }
  if (error.name === "TimeoutError" || error instanceof TypeError) {
    return t("The server does not answer.");
  }
  console.error(error);
  return t("The page has a fault.");
}

/** Renders an English message from the server, collapsed on a Chinese page. */
export const renderServerMessage = (text) =>
  isChinese
    ? createHtml(
        "details",
        { class: "note" },
        createHtml("summary", {}, t("Details in English")),
        text,
      )
    : createHtml("p", { class: "note" }, text);

export const renderError = (error) => [
  createHtml("strong", { class: "bad fault" }, formatError(error)),
  isChinese && error instanceof HttpError && renderServerMessage(error.message),
];

/** Returns an event handler that runs `action`, one at a time, with errors in `statusNode`. */
export function createGuardedHandler(statusNode, action) {
  let busy = false;
  return async (event) => {
    if (event.type === "submit") event.preventDefault();
    if (busy) return;
    busy = true;
    statusNode.ariaBusy = "true";
    try {
      await action(event);
    } catch (error) {
      setChildren(statusNode, renderError(error));
    }
    statusNode.ariaBusy = null;
    busy = false;
  };
}
