// The table of model versions, with their live scores and rollback buttons.

import { fetchJson } from "../api.js";
import { createBackgroundRunner, getTimeBucket } from "../background-runner.js";
import {
  createActionButton,
  createActionHandler,
  createHtml,
  getElement,
  renderTable,
  setChildren,
} from "../dom.js";
import { createGuardedHandler } from "../errors.js";
import { chooseDecimals, formatFixed, formatPercent } from "../format.js";
import { t } from "../language.js";
import { notifyEdited, sensorName, sensorPath } from "../sensor-page.js";
import { formatShortTime } from "../times.js";
import { promptForAuthor, sendWrite } from "../write-requests.js";
import { listDifferences } from "./spec.js";

const REFRESH_SECONDS = 60; // the server scans the whole audit record for the scores

export function createVersionsPanel() {
  const [list, statusNode] = ["versions", "versions-outcome"].map(getElement);
  const runJob = createBackgroundRunner(list);

  async function activateVersion({ version, changes, etag }) {
    setChildren(statusNode);
    const title = t("Return {name} to version {version}?", { name: sensorName, version });
    const lines = changes.length ? changes : [t("The spec stays as it is.")];
    const author = await promptForAuthor(title, lines, t("Return to it"));
    if (!author) return;
    const query = { ...author, if_match: etag };
    await sendWrite(`${sensorPath}/models/${version}/activate`, { query, admin: true });
    setChildren(statusNode, t("Version {version} is live.", { version }));
    notifyEdited();
  }
  list.onclick = createGuardedHandler(
    statusNode,
    createActionHandler({ activate: activateVersion }),
  );

  return ({ sensor, target, viewKey }) =>
    runJob(
      `${viewKey} ${sensor.model_version} ${sensor.etag}`,
      getTimeBucket(REFRESH_SECONDS),
      async () => renderVersions((await fetchJson(`${sensorPath}/models`)).items, sensor, target),
    );
}

function renderVersions(versions, sensor, target) {
  const decimals = chooseDecimals(sensor.skill[target].rmse);
  const renderServicePeriod = ({ served }) => {
    const { from, to, by, note } = served.at(-1);
    return [
      createHtml("span", { class: "whole" }, `${formatShortTime(from)} –`),
      " ",
      createHtml("span", { class: "whole" }, to && formatShortTime(to)),
      createHtml("p", { class: "note name" }, [by, note].filter(Boolean).join(": ")),
    ];
  };
  const listChanges = ({ spec }) => listDifferences(sensor.spec, spec);
  const renderActivation = (version) =>
    version.live
      ? createHtml("strong", {}, t("Live"))
      : createActionButton("activate", t("Return to it"), {
          version: version.model_version,
          changes: listChanges(version),
          etag: sensor.etag,
        });
  const createScoreCell = (formatScore) => (version) => formatScore(version.skill[target] ?? {});
  const columns = [
    {
      title: t("Version"),
      className: "name",
      cell: (version) => [
        createHtml("span", { class: "whole" }, version.model_version),
        listChanges(version).map((line) => createHtml("p", { class: "note" }, line)),
      ],
    },
    { title: t("Served"), cell: renderServicePeriod },
    {
      title: t("Lab results"),
      className: "number spare",
      cell: createScoreCell((skill) => skill.scored),
    },
    {
      title: t("Error (RMSE)"),
      className: "number",
      cell: createScoreCell((skill) => formatFixed(skill.rmse, decimals)),
    },
    {
      title: t("Inside the 90% interval"),
      className: "number spare",
      cell: createScoreCell((skill) => formatPercent(skill.coverage)),
    },
    { title: "", className: "actions", cell: renderActivation },
  ];
  setChildren(getElement("versions"), renderTable(columns, versions));
}
