// Time conversion and formatting in the sensor's time zone, or the browser's if it has none.

import { getServerTime } from "./api.js";
import { t } from "./language.js";

export const MINUTE = 60_000;
export const HOUR = 60 * MINUTE;
export const DAY = 24 * HOUR;
export const MS_PER_ROW = 1000; // a file with no timestamps has row n at n seconds
const ROW_TIMES_END = Date.UTC(1971, 0);
const OFFSET_STEP = 15 * MINUTE; // UTC offsets change only on the quarter hour

export let timeZone;
let offsetFormat, offsetCache;

export function setTimeZone(name = new Intl.DateTimeFormat().resolvedOptions().timeZone) {
  if (name === timeZone) return;
  offsetFormat = new Intl.DateTimeFormat("en", { timeZone: name, timeZoneName: "longOffset" });
  offsetCache = new Map(); // Intl is slow, and a trend has thousands of times
  timeZone = name;
}
setTimeZone();

function getUtcOffset(time) {
  const step = Math.floor(time / OFFSET_STEP);
  if (!offsetCache.has(step)) {
    const [, sign, hours, minutes] = offsetFormat.format(time).match(/([+-])(\d\d):(\d\d)/) ?? [];
    offsetCache.set(step, sign ? Number(`${sign}1`) * (hours * HOUR + minutes * MINUTE) : 0);
  }
  return offsetCache.get(step);
}

/** Returns local time as "2026-03-01T16:00:00.000", the format of charts and time fields. */
export function toLocalTime(time) {
  const instant = +new Date(time);
  return new Date(instant + getUtcOffset(instant)).toISOString().slice(0, -1);
}

/** Returns the instants whose local time is `localTime`: none or two at a DST change. */
export function findInstants(localTime) {
  const localAsUtc = Date.parse(`${localTime}Z`);
  const candidates = new Set([
    localAsUtc - getUtcOffset(localAsUtc - DAY),
    localAsUtc - getUtcOffset(localAsUtc + DAY),
  ]);
  return [...candidates].filter((instant) => instant + getUtcOffset(instant) === localAsUtc);
}

/** Returns the first instant whose local time is `localTime` or later. */
export function toInstant(localTime) {
  const localAsUtc = Date.parse(`${localTime}Z`);
  return findInstants(localTime)[0] ?? localAsUtc - getUtcOffset(localAsUtc - DAY);
}

export const toLocalDate = (time) => toLocalTime(time).slice(0, 10);
export const getDayStart = (day) => toInstant(`${day}T00:00`);
export const getDayEnd = (day) =>
  getDayStart(new Date(Date.parse(day) + DAY).toJSON().slice(0, 10));
export const toIsoString = (time) => new Date(time).toISOString();

export const isRowTime = (time) => time != null && new Date(time) < ROW_TIMES_END;
const formatRowNumber = (time) => t("at row {n}", { n: Math.round(new Date(time) / MS_PER_ROW) });

/** Formats the local date and time, to the second. */
export const formatTimestamp = (time) =>
  isRowTime(time) ? formatRowNumber(time) : toLocalTime(time).slice(0, 19).replace("T", " ");

/** Formats `time` as HH:MM:SS if it is today, otherwise as YYYY-MM-DD HH:MM. */
export function formatShortTime(time) {
  if (isRowTime(time)) return formatRowNumber(time);
  return toLocalDate(time) === toLocalDate(getServerTime())
    ? formatTimestamp(time).slice(11)
    : formatTimestamp(time).slice(0, 16);
}

export function formatAge(time) {
  if (isRowTime(time)) return formatRowNumber(time);
  const seconds = Math.max(0, (getServerTime() - new Date(time)) / 1000);
  if (seconds < 120) return t("{n} s ago", { n: Math.floor(seconds) });
  if (seconds < 7200) return t("{n} min ago", { n: Math.floor(seconds / 60) });
  if (seconds < 172_800) return t("{n} h ago", { n: Math.floor(seconds / 3600) });
  return t("{n} days ago", { n: Math.floor(seconds / 86_400) });
}

/** Translates an API duration, such as "90min". */
function formatDuration(duration) {
  const [, n, unit] = duration.match(/^(\d+)(\D+)$/);
  const textByUnit = { s: t("{n} s", { n }), min: t("{n} min", { n }), h: t("{n} h", { n }) };
  return unit === "d" ? t("{n} h", { n: 24 * n }) : (textByUnit[unit] ?? duration);
}

export const formatHorizon = (horizon) =>
  horizon === "0s" ? t("Now") : t("In {span}", { span: formatDuration(horizon) });
