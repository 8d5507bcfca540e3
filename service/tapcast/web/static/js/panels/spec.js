// Displays the live spec as JSON, and lists differences between specs.

import { getElement, setChildren } from "../dom.js";

/** Formats `spec` as JSON, with one line per input and target. */
function formatSpec(spec) {
  const formatInline = (value) => JSON.stringify(value, null, 1).replace(/\n */g, " ");
  const formatEntries = (object, indent, formatValue) =>
    Object.entries(object)
      .map(([key, value]) => `${indent}${JSON.stringify(key)}: ${formatValue(value, key)}`)
      .join(",\n");
  const formatSection = (value, key) =>
    ["inputs", "targets"].includes(key)
      ? `{\n${formatEntries(value, "    ", formatInline)}\n  }`
      : formatInline(value);
  return `{\n${formatEntries(spec, "  ", formatSection)}\n}`;
}

export function renderSpec({ sensor }) {
  setChildren(getElement("spec"), formatSpec(sensor.spec));
}

/** Returns a line for each differing key, such as "window: 1000 → 2000". */
export function listDifferences(current, other, prefix = "") {
  const isObject = (value) => value?.constructor === Object;
  const formatValue = (value) => JSON.stringify(value) ?? "–";
  return Object.keys({ ...current, ...other }).flatMap((key) => {
    const [before, after] = [current[key], other[key]];
    if (isObject(before) && isObject(after))
      return listDifferences(before, after, `${prefix}${key}.`);
    return formatValue(before) === formatValue(after)
      ? []
      : `${prefix}${key}: ${formatValue(before)} → ${formatValue(after)}`;
  });
}
