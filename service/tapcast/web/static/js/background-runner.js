// Runs slow requests independently of the main poll, so that they cannot delay it.

import { setChildren } from "./dom.js";
import { renderError } from "./errors.js";

const RETRY_DELAY_MS = 10_000; // the server may still be processing the failed request
const IDLE_RATIO = 4; // idle time per unit of run time, which limits a panel's duty cycle to 20%

/**
 * Returns runJob(viewKey, dataKey, job), which runs the latest job, one at a time. A new `viewKey`
 * (a user action) runs it immediately; a new `dataKey` runs it after the idle delay. Errors are
 * displayed in `errorNode`.
 */
export function createBackgroundRunner(errorNode) {
  let completed = {};
  let pending, busy;
  let nextRunTime = 0;
  const isDue = () =>
    pending.viewKey !== completed.viewKey ||
    (pending.dataKey !== completed.dataKey && Date.now() >= nextRunTime);
  return async (viewKey, dataKey, job) => {
    pending = { viewKey, dataKey, job };
    if (busy) return;
    busy = true;
    while (isDue()) {
      const [{ viewKey, dataKey, job }, startTime] = [pending, Date.now()];
      try {
        await job();
        completed = { viewKey, dataKey };
        nextRunTime = Date.now() + IDLE_RATIO * (Date.now() - startTime);
      } catch (error) {
        setChildren(errorNode, renderError(error));
        completed = { viewKey };
        nextRunTime = Date.now() + RETRY_DELAY_MS;
      }
    }
    busy = false;
  };
}

/** Returns a number that changes every `seconds`, for use in a `dataKey`. */
export const getTimeBucket = (seconds) => Math.floor(Date.now() / 1000 / seconds);
