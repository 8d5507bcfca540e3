// The list of active alarms, with acknowledgement, on the overview and sensor pages.

import { buildUrl, fetchJson, getPagePath } from "./api.js";
import {
  createActionButton,
  createActionHandler,
  createHtml,
  getElement,
  setChildren,
} from "./dom.js";
import { createGuardedHandler } from "./errors.js";
import { isChinese, t } from "./language.js";
import { formatAge, formatShortTime } from "./times.js";
import { promptForAuthor, sendWrite } from "./write-requests.js";

const VISIBLE_ROW_COUNT = 3; // further rows need scrolling, so a count is displayed

export const getAlarmMessage = (alarm) => (isChinese ? alarm.message_zh : alarm.message);

/** Returns the message with its timestamp in the page's time zone. Only for sensor pages. */
export const getLocalAlarmMessage = (alarm) =>
  getAlarmMessage(alarm).replace(/\d{4}-\d\d-\d\d [\d:]{8}[+-]\d\d:\d\d/, () =>
    formatShortTime(alarm.as_of),
  );

/** Returns "bad" (red) for an actual breach or no usable value, otherwise "uncertain" (amber). */
export const getAlarmSeverity = ({ kind, actual }) =>
  actual || ["silent", "bad"].includes(kind) ? "bad" : "uncertain";

export async function fetchActiveAlarms(sensor) {
  return (await fetchJson("v1/alarms", { query: { sensor, state: "standing" }, live: true }))
    .alarms;
}

/** Returns a function that renders a list of alarms. With `showSensor`, rows link to their sensor. */
export function createAlarmsPanel(refreshNow, { showSensor = false } = {}) {
  const [list, statusNode] = ["alarms", "alarms-outcome"].map(getElement);

  async function acknowledgeAlarm({ id, sensor, text }) {
    setChildren(statusNode);
    const title = t("Acknowledge this alarm of {name}?", { name: sensor });
    const query = await promptForAuthor(title, [text], t("Acknowledge"));
    if (!query) return;
    await sendWrite(`v1/alarms/${encodeURIComponent(id)}/acknowledge`, { query });
    refreshNow();
  }
  list.onclick = createGuardedHandler(
    statusNode,
    createActionHandler({ acknowledge: acknowledgeAlarm }),
  );

  const renderRow = (alarm) => {
    const { id, sensor, acknowledged_by: by } = alarm;
    const text = showSensor ? getAlarmMessage(alarm) : getLocalAlarmMessage(alarm);
    return createHtml(
      "li",
      { class: by ? "alarm" : `alarm new-${getAlarmSeverity(alarm)}` },
      createHtml(
        "span",
        { class: `name ${getAlarmSeverity(alarm)}` },
        showSensor && [createHtml("a", { href: buildUrl(getPagePath(sensor)) }, sensor), " "],
        text,
      ),
      createHtml(
        "span",
        { class: "note whole live" },
        t("Raised {ago}", { ago: formatAge(alarm.raised_at) }),
      ),
      by
        ? createHtml(
            "span",
            { class: "note", title: alarm.note },
            t("Acknowledged by {name}", { name: by }),
          )
        : createActionButton("acknowledge", t("Acknowledge"), { id, sensor, text }),
    );
  };

  return (alarms) => {
    const getPriority = (alarm) =>
      (alarm.acknowledged_by ? 0 : 2) + (getAlarmSeverity(alarm) === "bad");
    const overflows = alarms.length > VISIBLE_ROW_COUNT;
    const counts = {
      all: alarms.length,
      unseen: alarms.filter((alarm) => !alarm.acknowledged_by).length,
    };
    list.parentElement.hidden = !alarms.length;
    setChildren(list, [...alarms].sort((a, b) => getPriority(b) - getPriority(a)).map(renderRow));
    setChildren(
      getElement("alarms-count"),
      overflows && t("{all} alarms, {unseen} not acknowledged", counts),
    );
  };
}
