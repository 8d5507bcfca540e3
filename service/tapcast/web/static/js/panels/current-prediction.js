// The main readout: the latest prediction, and the forecasts at later horizons.

import { createHtml, getElement, setChildren } from "../dom.js";
import { t } from "../language.js";
import {
  getFirstHorizon,
  getSensorSeverity,
  isLatestReferenceSample,
  renderReadingAge,
  renderReadouts,
  renderReasons,
  renderStatusBadge,
} from "../readout.js";
import { formatHorizon } from "../times.js";

let displayedSensor;

/** Displays `prediction`, from another panel's request, if it is newer than the readout's. */
export function showIfNewer(prediction) {
  if (new Date(prediction?.time) > new Date(displayedSensor.prediction.time)) {
    renderCurrentPrediction({ sensor: { ...displayedSensor, prediction } });
  }
}

export function renderCurrentPrediction({ sensor }) {
  displayedSensor = sensor;
  const isReferenceSample = isLatestReferenceSample(sensor);
  const calibrationTitle = isReferenceSample ? t("Calibration") : t("Last measurement");
  const title = sensor.spec.ordered ? formatHorizon(getFirstHorizon(sensor)) : calibrationTitle;
  document.body.classList.toggle("standard", isReferenceSample);
  getElement("now").dataset.status = getSensorSeverity(sensor);
  setChildren(
    getElement("now"),
    createHtml(
      "div",
      { class: "heading" },
      createHtml("h2", {}, title),
      !isReferenceSample && renderStatusBadge(sensor.prediction.status),
    ),
    !isReferenceSample && renderReasons(sensor.prediction),
    renderReadouts(sensor),
    renderReadingAge(sensor),
  );
}
