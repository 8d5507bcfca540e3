// The operator's page of one sensor.

import { createExplanationPanel } from "../panels/explanation.js";
import { renderInputs } from "../panels/inputs.js";
import { createLabForm } from "../panels/lab-form.js";
import { renderCurrentPrediction } from "../panels/current-prediction.js";
import { createResultsPanel } from "../panels/results.js";
import { createTrendPanel } from "../panels/trend.js";
import { createWhatIfPanel } from "../panels/what-if.js";
import { startSensorPage } from "../sensor-page.js";

const form = createLabForm();
startSensorPage(
  renderCurrentPrediction,
  createTrendPanel(),
  form.update,
  createResultsPanel(form.startCorrection),
  renderInputs,
  createExplanationPanel(),
  createWhatIfPanel(),
);
