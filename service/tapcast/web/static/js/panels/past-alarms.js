// The table of active and recently cleared alarms.

import { getLocalAlarmMessage } from "../alarms.js";
import { fetchJson } from "../api.js";
import { createBackgroundRunner } from "../background-runner.js";
import { createHtml, getElement, renderTable, setChildren } from "../dom.js";
import { t } from "../language.js";
import { sensorName } from "../sensor-page.js";
import { formatShortTime } from "../times.js";

const CLEARED_AS_LABELS = {
  stopped: t("The plant is stopped"),
  superseded: t("It could no longer be judged"),
};

export function createPastAlarmsPanel() {
  const runJob = createBackgroundRunner(getElement("past-alarms"));
  const renderWithNote = (text, note) => [text, createHtml("p", { class: "note" }, note)];
  const renderClearedTime = ({ cleared_at, cleared_as }) =>
    cleared_at
      ? renderWithNote(formatShortTime(cleared_at), CLEARED_AS_LABELS[cleared_as])
      : createHtml("strong", {}, t("Standing"));
  const columns = [
    { title: t("Raised"), cell: (alarm) => formatShortTime(alarm.raised_at) },
    { title: t("Alarm"), className: "name", cell: getLocalAlarmMessage },
    { title: t("Cleared"), cell: renderClearedTime },
    {
      title: t("Acknowledged"),
      className: "name",
      cell: (alarm) => renderWithNote(alarm.acknowledged_by ?? "–", alarm.note),
    },
  ];
  return ({ sensor, viewKey }) =>
    runJob(viewKey, JSON.stringify(sensor.alarms), async () => {
      const { alarms } = await fetchJson("v1/alarms", { query: { sensor: sensorName } });
      setChildren(
        getElement("past-alarms"),
        renderTable(columns, alarms, t("There has been no alarm lately.")),
      );
    });
}
