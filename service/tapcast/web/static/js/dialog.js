// Modal dialogs. Unlike the browser's own, they use the page's language.

import { createHtml } from "./dom.js";
import { t } from "./language.js";

/**
 * Resolves to {choice, ...field values}, or undefined if cancelled. `choices` maps each choice to
 * its button label. Each of `fields` is {name, label, ...input attributes}.
 */
export function showDialog(title, lines, choices, fields = []) {
  const renderField = ({ label, ...attributes }) =>
    createHtml(
      "label",
      { class: "wide" },
      label,
      createHtml("input", { autocomplete: "off", ...attributes }),
    );
  // With no fields, focus Cancel, so that a repeated Enter does not confirm.
  const cancelButton = createHtml(
    "button",
    { type: "button", autofocus: !fields.length },
    t("Cancel"),
  );
  const form = createHtml(
    "form",
    { method: "dialog", class: "stack" },
    createHtml("h2", {}, title),
    lines.filter(Boolean).map((line) => createHtml("p", {}, line)),
    fields.length > 0 && createHtml("div", { class: "fields" }, fields.map(renderField)),
    createHtml(
      "div",
      { class: "row" },
      Object.entries(choices).map(([value, text]) =>
        createHtml("button", { class: "primary", value }, text),
      ),
      cancelButton,
    ),
  );
  const dialog = createHtml("dialog", { "aria-label": title }, form);
  cancelButton.onclick = () => dialog.close("");
  form.noValidate = true; // native validation messages use the browser's language
  form.onsubmit = (event) => {
    const emptyField = [...form.querySelectorAll("[required]")].find(
      (input) => !input.value.trim(),
    );
    if (!emptyField) return;
    event.preventDefault();
    emptyField.ariaInvalid = "true";
    emptyField.focus();
  };
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      const values = [...new FormData(form)].map(([name, value]) => [name, value.trim()]);
      resolve(
        dialog.returnValue
          ? { ...Object.fromEntries(values), choice: dialog.returnValue }
          : undefined,
      );
      dialog.remove();
    };
  });
}
