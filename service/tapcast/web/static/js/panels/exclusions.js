// Lists, adds and lifts exclusions: inputs and periods that are not used for training.

import {
  createActionButton,
  createActionHandler,
  createHtml,
  getElement,
  renderTable,
  setChildren,
} from "../dom.js";
import { createGuardedHandler, UserError } from "../errors.js";
import { readInstants } from "../fields.js";
import { t } from "../language.js";
import { notifyEdited, sensorPath } from "../sensor-page.js";
import { formatShortTime, toIsoString, toLocalTime } from "../times.js";
import { promptForAuthor, sendWrite } from "../write-requests.js";
import { period } from "./trend.js";

const formatSubject = ({ input }) => input ?? t("The whole period");
const formatEnd = ({ to }) => (to ? formatShortTime(to) : t("Until lifted"));
const formatExclusion = (exclusion) =>
  `${formatSubject(exclusion)}: ${formatShortTime(exclusion.from)} – ${formatEnd(exclusion)}`;

export function createExclusionsPanel() {
  const [list, form, statusNode] = ["exclusions", "exclude", "exclude-outcome"].map(getElement);
  const { input, from, to } = form.elements;
  let etag; // of the sensor as displayed

  async function confirmAndSend(title, exclusion, buttonLabel, send) {
    setChildren(statusNode);
    const precondition = { if_match: etag }; // polling continues while the dialog is open
    const author = await promptForAuthor(title, [formatExclusion(exclusion)], buttonLabel);
    if (!author) return;
    await send({ ...author, ...precondition });
    form.reset();
    notifyEdited();
  }

  const liftExclusion = (exclusion) =>
    confirmAndSend(t("Learn from this again?"), exclusion, t("Lift"), (query) =>
      sendWrite(`${sensorPath}/exclusions/${exclusion.id}`, { method: "DELETE", query }),
    );
  list.onclick = createGuardedHandler(statusNode, createActionHandler({ lift: liftExclusion }));
  getElement("exclude-shown").onclick = () => {
    [from.value, to.value] = [period.start, Math.min(period.end, period.currentTime)].map((time) =>
      toLocalTime(time).slice(0, 19),
    );
  };
  form.onsubmit = createGuardedHandler(statusNode, () => {
    const [start, end] = [readInstants(from)[0], readInstants(to).at(-1)];
    if (!start) throw new UserError(t("Give its start."));
    if (end <= start) throw new UserError(t("Its end must be after its start."));
    const body = {
      input: input.value || null,
      from: toIsoString(start),
      to: end ? toIsoString(end) : null,
    };
    return confirmAndSend(t("Stop learning from this?"), body, t("Exclude"), (query) =>
      sendWrite(`${sensorPath}/exclusions`, { body: { ...body, note: query.note }, query }),
    );
  });

  return ({ sensor }) => {
    ({ etag } = sensor);
    const renderOption = (name) =>
      createHtml("option", { value: name ?? "" }, formatSubject({ input: name }));
    setChildren(input, [null, ...Object.keys(sensor.spec.inputs)].map(renderOption));
    const columns = [
      { title: t("What"), className: "name", cell: formatSubject },
      { title: t("From"), cell: (exclusion) => formatShortTime(exclusion.from) },
      { title: t("To"), cell: formatEnd },
      { title: t("Why"), className: "name", cell: (exclusion) => exclusion.note },
      {
        title: "",
        className: "actions",
        cell: (exclusion) => createActionButton("lift", t("Lift"), exclusion),
      },
    ];
    setChildren(list, renderTable(columns, sensor.exclusions, t("Nothing is excluded.")));
  };
}
