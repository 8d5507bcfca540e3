// The latest items that this server process rejected.

import { REJECTION_LABELS } from "../code-labels.js";
import { createHtml, getElement, renderTable, setChildren } from "../dom.js";
import { renderServerMessage } from "../errors.js";
import { t } from "../language.js";
import { formatShortTime } from "../times.js";

export function renderRejectedItems({ sensor }) {
  const renderReason = ({ code, reason }) => [
    createHtml("strong", { class: "uncertain" }, REJECTION_LABELS[code] ?? code),
    renderServerMessage(reason),
  ];
  const columns = [
    { title: t("Received"), cell: (item) => formatShortTime(item.at) },
    {
      title: t("Item"),
      cell: (item) => (item.kind === "reading" ? t("Reading") : t("Lab result")),
    },
    { title: t("Why"), className: "name", cell: renderReason },
  ];
  const emptyMessage = t("Nothing has been rejected since the server started.");
  setChildren(getElement("rejected"), renderTable(columns, sensor.rejected, emptyMessage));
}
