// Polls the server, and displays a banner while the page is out of date.

import { getServerTime } from "./api.js";
import { getElement } from "./dom.js";
import { formatError } from "./errors.js";
import { t } from "./language.js";
import { formatShortTime } from "./times.js";

const POLL_INTERVAL_MS = 2000;

/** Calls `refresh` periodically, one call at a time. Returns a function that polls now. */
export function startPolling(refresh) {
  let lastUpdateTime,
    timer,
    running = Promise.resolve();

  async function poll() {
    clearTimeout(timer);
    let delay = POLL_INTERVAL_MS;
    try {
      await refresh();
      lastUpdateTime = getServerTime();
      getElement("updated").textContent = t("Updated {time}", {
        time: formatShortTime(lastUpdateTime),
      });
      setErrorBanner("");
    } catch (error) {
      const notLiveMessage = lastUpdateTime
        ? t("NOT LIVE since {time}.", { time: formatShortTime(lastUpdateTime) })
        : t("NOT LIVE.");
      setErrorBanner(`${notLiveMessage} ${formatError(error)}`);
      if (error.status === 401) delay *= 15; // each retry opens the browser's password prompt
    }
    timer = setTimeout(pollNow, delay);
  }

  const pollNow = () => (running = running.then(poll));
  // Browsers throttle the timers of a hidden tab.
  document.addEventListener("visibilitychange", () => document.hidden || pollNow());
  pollNow();
  return pollNow;
}

function setErrorBanner(text) {
  const banner = getElement("trouble");
  if (banner.textContent !== text) banner.textContent = text; // Assigning the same text would make a screen reader repeat it.
  banner.hidden = !text;
  document.body.classList.toggle("lost", Boolean(text));
}
