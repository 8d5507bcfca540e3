// Renders and parses the form fields for inputs, targets and times.

import { createHtml, setChildren } from "./dom.js";
import { UserError } from "./errors.js";
import { formatNameWithUnit } from "./format.js";
import { t } from "./language.js";
import { findInstants, timeZone } from "./times.js";
import { parseNumberCandidates, splitQualifier } from "./number-parser.js";

/** Renders a field for each entry of `specs`. Unchanged `specs` leave the entered text intact. */
export function renderFields(container, specs) {
  const specsKey = JSON.stringify(specs);
  if (container.dataset.drawn === specsKey) return;
  container.dataset.drawn = specsKey;
  const renderField = ([name, { unit, category, valid_min }]) =>
    createHtml(
      "label",
      {},
      formatNameWithUnit(name, unit),
      // A phone's keypad for decimals may have no minus sign.
      createHtml("input", {
        inputmode: !category && valid_min >= 0 && "decimal",
        "data-name": name,
      }),
    );
  setChildren(container, Object.entries(specs).map(renderField));
}

export const getFields = (container) => [...container.querySelectorAll("input")];

/** Returns the input specs that have no formula, by name. */
export const getMeasuredInputs = ({ inputs }) =>
  Object.fromEntries(Object.entries(inputs).filter(([, input]) => !input.formula));

/**
 * Returns the parsed values of non-empty fields. With `all`, an empty field throws UserError.
 * With `censored`, a value may be text such as "<0.1".
 */
export function readFieldValues(container, specs, { all = false, censored = false } = {}) {
  const entries = getFields(container).map((field) => [field.dataset.name, field.value.trim()]);
  const emptyNames = entries.filter(([, text]) => !text).map(([name]) => name);
  if (all && emptyNames.length) {
    throw new UserError(t("Give every input. Missing: {names}", { names: emptyNames.join(", ") }));
  }
  const filled = entries.filter(([, text]) => text);
  return Object.fromEntries(
    filled.map(([name, text]) => [name, parseFieldValue(name, text, specs[name], censored)]),
  );
}

function parseFieldValue(name, text, { unit, category, valid_min, valid_max }, censored) {
  if (category) return text;
  const [qualifier, numberText] = censored ? splitQualifier(text) : ["", text];
  const [value, alternative] = parseNumberCandidates(numberText, unit);
  if (value === undefined)
    throw new UserError(t("{name}: {text} is not a number.", { name, text }));
  if (alternative !== undefined) {
    const placeholders = { name, text, value, other: alternative };
    throw new UserError(
      t("{name}: {text} could be {value} or {other}. Type one of those.", placeholders),
    );
  }
  if ((value < valid_min && qualifier !== ">") || (value > valid_max && qualifier !== "<")) {
    const range = `${valid_min ?? "−∞"} … ${valid_max ?? "∞"}`;
    throw new UserError(
      t("{name}: {value} is outside its valid range, {range}.", { name, value, range }),
    );
  }
  return qualifier ? `${qualifier}${value}` : value;
}

/** Returns the instants for a time field: none if empty, two if a DST change repeats the time. */
export function readInstants(field) {
  if (field.validity.badInput) throw new UserError(t("The date or time is not complete."));
  if (!field.value) return [];
  const year = Number(field.value.split("-")[0]);
  const instants = year >= 1971 && year < 2200 ? findInstants(field.value) : [];
  if (instants.length) return instants;
  const time = field.value.replace("T", " ");
  throw new UserError(t("There is no {time} in {zone}.", { time, zone: timeZone }));
}
