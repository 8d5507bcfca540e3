// The challenger's paired scores against the live model, and its start, end and promotion.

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
import { createGuardedHandler, UserError } from "../errors.js";
import { chooseDecimals, formatFixed } from "../format.js";
import { t } from "../language.js";
import { getFirstHorizon } from "../readout.js";
import { notifyEdited, sensorName, sensorPath } from "../sensor-page.js";
import { formatHorizon, formatShortTime } from "../times.js";
import { formatGain, formatSkillVerdict, formatVerdict } from "../verdict.js";
import { promptForAuthor, sendWrite } from "../write-requests.js";
import { listDifferences } from "./spec.js";

const REFRESH_SECONDS = 15;

export function createChallengerPanel() {
  const [node, form, statusNode] = ["challenger", "challenge", "challenger-outcome"].map(
    getElement,
  );
  const runJob = createBackgroundRunner(node);
  let sensorEtag; // as of the displayed panel

  async function confirmAndSend(title, lines, buttonLabel, endpoint, { etag, ...options }) {
    setChildren(statusNode);
    const author = await promptForAuthor(title, lines, buttonLabel);
    if (!author) return;
    const query = { ...author, if_match: etag };
    await sendWrite(`${sensorPath}/${endpoint}`, { ...options, query, admin: true });
    notifyEdited();
  }

  const promoteChallenger = ({ lines, etag }) =>
    confirmAndSend(
      t("Make the challenger the live model of {name}?", { name: sensorName }),
      lines,
      t("Promote"),
      "challenger/promote",
      { etag },
    );
  const endChallenger = (etag) =>
    confirmAndSend(t("End the challenger?"), [], t("End it"), "challenger", {
      method: "DELETE",
      etag,
    });
  node.onclick = createGuardedHandler(
    statusNode,
    createActionHandler({ promote: promoteChallenger, end: endChallenger }),
  );
  form.onsubmit = createGuardedHandler(statusNode, () => {
    const body = parseChanges(form.elements.changes.value);
    return confirmAndSend(
      t("Start a challenger?"),
      [JSON.stringify(body)],
      t("Start"),
      "challenger",
      {
        method: "PUT",
        body,
        etag: sensorEtag,
      },
    );
  });

  return ({ sensor, viewKey, dataKey }) =>
    sensor.spec.ordered &&
    runJob(viewKey, `${dataKey} ${getTimeBucket(REFRESH_SECONDS)}`, async () => {
      const challenger = await fetchJson(`${sensorPath}/challenger`).catch((error) => {
        if (error.status !== 404) throw error;
      });
      sensorEtag = sensor.etag;
      form.hidden = Boolean(challenger);
      setChildren(
        node,
        challenger
          ? renderChallenger(challenger, sensor)
          : createHtml("p", { class: "muted" }, t("There is no challenger.")),
      );
    });
}

function parseChanges(text) {
  try {
    return JSON.parse(text);
  } catch {
    throw new UserError(t("That is not JSON."));
  }
}

const formatRowVerdict = (row) =>
  row.gain ? formatVerdict(row.verdict, t("the live model")) : formatSkillVerdict(row);

function renderChallenger({ spec, started_at, targets, horizons, etag }, sensor) {
  const byHorizon = Object.entries({ [getFirstHorizon(sensor)]: targets, ...horizons });
  const rows = byHorizon.flatMap(([horizon, scores]) =>
    Object.entries(scores).map(([target, paired]) => ({
      ...paired,
      label: `${target} · ${formatHorizon(horizon)}`,
    })),
  );
  const createRmseCell = (role) => (row) =>
    formatFixed(row[role].rmse, chooseDecimals(row.live.rmse) + 1);
  const renderVerdict = (row) => [
    createHtml("p", { class: "note" }, row.label),
    createHtml("span", { class: row.verdict === "worse" && "uncertain" }, formatRowVerdict(row)),
    row.gain && createHtml("p", { class: "note" }, `${t("Gain")} ${formatGain(row.gain)}`),
    row.unanswered > 0 &&
      createHtml(
        "p",
        { class: "uncertain" },
        t("It had no answer for {n}.", { n: row.unanswered }),
      ),
  ];
  const columns = [
    { title: t("Verdict"), className: "name", cell: renderVerdict },
    { title: t("Pairs"), className: "number", cell: (row) => row.pairs },
    { title: t("Live RMSE"), className: "number", cell: createRmseCell("live") },
    { title: t("Challenger's RMSE"), className: "number", cell: createRmseCell("challenger") },
  ];
  const changes = listDifferences(sensor.spec, spec);
  const verdicts = rows.map((row) =>
    t("{what}: {names}", { what: row.label, names: formatRowVerdict(row) }),
  );
  return [
    changes.map((line) => createHtml("p", { class: "name" }, line)),
    createHtml("div", { class: "scroll" }, renderTable(columns, rows)),
    createHtml(
      "div",
      { class: "row" },
      createActionButton("promote", t("Promote"), { lines: [...changes, ...verdicts], etag }),
      createActionButton("end", t("End it"), etag),
      createHtml(
        "span",
        { class: "note" },
        t("Since {time}", { time: formatShortTime(started_at) }),
      ),
    ),
  ];
}
