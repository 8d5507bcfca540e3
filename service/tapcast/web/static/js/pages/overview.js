// The overview of all sensors, sorted by severity: cards for a few, tiles for many.

import { createAlarmsPanel, fetchActiveAlarms } from "../alarms.js";
import { fetchJson, getSensorPath } from "../api.js";
import { renderCard, renderTile } from "../cards.js";
import { createHtml, getElement, setChildren } from "../dom.js";
import { compareNatural } from "../format.js";
import { t, translatePage } from "../language.js";
import { startPolling } from "../polling.js";
import { getSensorSeverity, getWorstSeverity, SEVERITY_ORDER } from "../readout.js";

const SPARKLINE_RESULT_COUNT = 40;
const MIN_SENSORS_FOR_TILES = 5; // counted after filtering

const filter = getElement("filter").elements;
const resultCache = new Map(); // by sensor name: {results, state}, where state is the cache key
let sensors = [];

async function refreshSensors() {
  const [response, alarms] = await Promise.all([
    fetchJson("v1/sensors", { live: true }),
    fetchActiveAlarms(),
  ]);
  const getAlarms = ({ name }) => alarms.filter((alarm) => alarm.sensor === name);
  sensors = response.sensors.map((sensor) => ({ ...sensor, alarms: getAlarms(sensor) }));
  const getSeverityRank = (sensor) => SEVERITY_ORDER.indexOf(getSensorSeverity(sensor));
  sensors.sort((a, b) => getSeverityRank(a) - getSeverityRank(b) || compareNatural(a.name, b.name));
  renderOverview();
  if (getVisibleSensors().length >= MIN_SENSORS_FOR_TILES) return;
  await Promise.allSettled(getVisibleSensors().filter(needsResults).map(fetchResults));
  renderOverview();
}

const needsAttention = (sensor) => getSensorSeverity(sensor) !== "good";

const matchesNameFilter = ({ name }) =>
  name.toLowerCase().includes(filter.find.value.trim().toLowerCase());

function getVisibleSensors() {
  const matching = sensors.filter(matchesNameFilter);
  return filter.attention.checked ? matching.filter(needsAttention) : matching;
}

const getResultsKey = (sensor) => JSON.stringify([sensor.counts.lab_results, sensor.skill]);

const needsResults = (sensor) =>
  sensor.prediction &&
  sensor.spec.ordered &&
  resultCache.get(sensor.name)?.state !== getResultsKey(sensor);

async function fetchResults(sensor) {
  const query = {
    order: "desc",
    limit: SPARKLINE_RESULT_COUNT * Object.keys(sensor.spec.targets).length,
  };
  const { items } = await fetchJson(`${getSensorPath(sensor.name)}/lab-results`, {
    query,
    live: true,
  });
  resultCache.set(sensor.name, { state: getResultsKey(sensor), results: items.reverse() });
}

function renderOverview() {
  const visibleSensors = getVisibleSensors();
  const useTiles = visibleSensors.length >= MIN_SENSORS_FOR_TILES;
  renderAlarms(sensors.filter(matchesNameFilter).flatMap((sensor) => sensor.alarms));
  setChildren(getElement("tally"), renderSummary());
  getElement("sensors").className = useTiles ? "tiles" : "cards";
  const renderCardWithResults = (sensor) =>
    renderCard(sensor, resultCache.get(sensor.name)?.results ?? []);
  setChildren(
    getElement("sensors"),
    visibleSensors.map(useTiles ? renderTile : renderCardWithResults),
  );
  getElement("filter").hidden =
    sensors.length < MIN_SENSORS_FOR_TILES && !filter.find.value && !filter.attention.checked;
  getElement("empty").hidden = sensors.length > 0;
}

/** Renders the count of sensors that need attention, regardless of the filter. */
function renderSummary() {
  const counts = { troubled: sensors.filter(needsAttention).length, all: sensors.length };
  if (!counts.troubled) return counts.all > 0 && t("All sensors are normal");
  const text = t("Needing attention: {troubled} of {all}", counts);
  return createHtml("strong", { class: getWorstSeverity(sensors.map(getSensorSeverity)) }, text);
}

/** Stores the filter in the URL, so that bookmarks and the Back button restore it. */
function syncFilterWithUrl() {
  const url = new URL(location);
  filter.find.value = url.searchParams.get("find") ?? "";
  filter.attention.checked = url.searchParams.has("attention");
  getElement("filter").onsubmit = (event) => event.preventDefault();
  getElement("filter").oninput = () => {
    const parameters = { find: filter.find.value, attention: filter.attention.checked && "1" };
    for (const [key, value] of Object.entries(parameters)) {
      if (value) url.searchParams.set(key, value);
      else url.searchParams.delete(key);
    }
    history.replaceState(null, "", url);
    renderOverview();
  };
}

translatePage();
syncFilterWithUrl();
const renderAlarms = createAlarmsPanel(() => refreshNow(), { showSensor: true });
const refreshNow = startPolling(refreshSensors);
