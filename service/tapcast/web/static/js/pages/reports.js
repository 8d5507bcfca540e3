// A sensor's shifts, recent alarms, period report and downloads.

import { initDownloadForm } from "../panels/download.js";
import { createPastAlarmsPanel } from "../panels/past-alarms.js";
import { createShiftsPanel } from "../panels/shifts.js";
import { startSensorPage } from "../sensor-page.js";

initDownloadForm();
startSensorPage(createShiftsPanel(), createPastAlarmsPanel());
