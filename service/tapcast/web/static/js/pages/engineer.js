// The engineer's page of one sensor.

import { createAccuracyPanel } from "../panels/accuracy.js";
import { createChallengerPanel } from "../panels/challenger.js";
import { createExclusionsPanel } from "../panels/exclusions.js";
import { renderRejectedItems } from "../panels/rejected.js";
import { renderSpec } from "../panels/spec.js";
import { createTrendPanel } from "../panels/trend.js";
import { createVersionsPanel } from "../panels/versions.js";
import { startSensorPage } from "../sensor-page.js";

startSensorPage(
  createTrendPanel(),
  createExclusionsPanel(),
  createAccuracyPanel(),
  createChallengerPanel(),
  createVersionsPanel(),
  renderSpec,
  renderRejectedItems,
);
