// Downloads the history as CSV, or the period report, for a range of local dates.

import { downloadFile } from "../api.js";
import { createHtml, getElement, setChildren } from "../dom.js";
import { createGuardedHandler, UserError } from "../errors.js";
import { t } from "../language.js";
import { sensorName, sensorPath } from "../sensor-page.js";
import { getDayEnd, getDayStart, timeZone, toIsoString } from "../times.js";
import { buildShiftQuery } from "./shifts.js";

const createCsvRequest = (query) => ({
  endpoint: "history",
  query: { format: "csv", timezone: timeZone, ...query },
  extension: "csv",
});

const REQUEST_BUILDERS = {
  report: () => ({ endpoint: "report", query: {}, extension: "html" }),
  predictions: () => createCsvRequest({}),
  "hourly-means": () => createCsvRequest({ average: "1h" }),
  "shift-means": () => createCsvRequest(buildShiftQuery()),
};

export function initDownloadForm() {
  const [form, statusNode] = ["downloads", "download-outcome"].map(getElement);
  form.onsubmit = createGuardedHandler(statusNode, async ({ submitter }) => {
    const [first, last] = ["first-day", "last-day"].map((id) => readDate(getElement(id)));
    if (first && last && first > last) throw new UserError(t("The first day is after the last."));
    const { endpoint, query, extension } = REQUEST_BUILDERS[submitter.value]();
    const days = {
      from: first && toIsoString(getDayStart(first)),
      to: last && toIsoString(getDayEnd(last)),
    };
    const dateRange = first || last ? `${first ?? "start"}_${last ?? "now"}` : "all";
    const filename = `${sensorName}_${submitter.value}_${dateRange}.${extension}`;
    setChildren(statusNode, createHtml("span", { class: "muted" }, t("Loading…")));
    await downloadFile(`${sensorPath}/${endpoint}`, { ...query, ...days }, filename);
    setChildren(statusNode, t("Downloaded {filename}", { filename }));
  });
}

function readDate(field) {
  if (!field.validity.valid) throw new UserError(t("The date or time is not complete."));
  return field.value || null;
}
