// Polls one sensor, and calls each panel with {sensor, target, viewKey, dataKey}.

import { createAlarmsPanel, fetchActiveAlarms } from "./alarms.js";
import { buildUrl, fetchJson, getPagePath, getSensorPath, HttpError } from "./api.js";
import { createHtml, getElement, setChildren } from "./dom.js";
import { UserError } from "./errors.js";
import { t, translatePage } from "./language.js";
import { startPolling } from "./polling.js";
import { isRowTime, setTimeZone, timeZone } from "./times.js";

const pathSegments = location.pathname.slice(buildUrl("sensors/").pathname.length).split("/");
export const sensorName = decodeURIComponent(pathSegments[0]);
export const sensorPath = getSensorPath(sensorName);

let target = new URLSearchParams(location.search).get("target");
let editCount = 0; // writes from this page; each refreshes the panels immediately
let panels;
export let refreshNow;
const renderAlarms = createAlarmsPanel(() => refreshNow());

export function notifyEdited() {
  editCount += 1;
  refreshNow();
}

async function refreshSensor() {
  const editCountAtRequest = editCount; // the response may not include later edits
  const [sensor, alarms] = await Promise.all([
    fetchJson(sensorPath, { live: true }),
    fetchActiveAlarms(sensorName),
  ]).catch((error) => {
    throw error.status === 404
      ? new UserError(t("There is no sensor {name}.", { name: sensorName }))
      : error;
  });
  if (!sensor.prediction)
    throw new HttpError(sensor.damage ? 409 : 503, sensor.damage ?? "loading");
  sensor.alarms = alarms;
  setTimeZone(sensor.spec.timezone);
  renderAlarms(alarms);
  const targets = Object.keys(sensor.spec.targets);
  if (!targets.includes(target)) [target] = targets;
  const renderTargetButton = (name) =>
    createHtml("button", { value: name, "aria-pressed": String(name === target) }, name);
  setChildren(getElement("targets"), targets.length > 1 && targets.map(renderTargetButton));
  const hasTimestamps = sensor.spec.ordered && !isRowTime(sensor.prediction.time);
  setChildren(getElement("zone"), hasTimestamps && t("Times are in {zone}", { zone: timeZone }));
  document.body.classList.toggle("calibration", !sensor.spec.ordered);
  const main = document.querySelector("main");
  const isFirstRender = main.hidden;
  main.hidden = false;
  // `viewKey` changes on a user action, and `dataKey` when the results, model or settings change.
  const viewKey = JSON.stringify([target, editCountAtRequest, timeZone]);
  const { counts, skill, model_version, etag } = sensor;
  const dataKey = JSON.stringify([counts.lab_results, counts.waiting, skill, model_version, etag]);
  for (const updatePanel of panels) updatePanel({ sensor, target, viewKey, dataKey });
  if (isFirstRender) getElement(location.hash.slice(1))?.scrollIntoView(); // The anchor was hidden when the page loaded, so the browser did not scroll to it.
}

export function startSensorPage(...pagePanels) {
  panels = pagePanels;
  translatePage();
  document.title = `${sensorName} · Tapcast`;
  getElement("title").textContent = sensorName;
  for (const link of document.querySelectorAll("nav [data-page]")) {
    link.href = buildUrl(getPagePath(sensorName)) + link.dataset.page;
    link.ariaCurrent =
      link.dataset.page === (pathSegments[1] ? `/${pathSegments[1]}` : "") ? "page" : null;
  }
  getElement("targets").onclick = (event) => {
    target = event.target.value ?? target;
    refreshNow();
  };
  refreshNow = startPolling(refreshSensor);
}
