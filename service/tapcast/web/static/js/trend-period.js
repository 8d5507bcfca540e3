// The time range of the trend chart: live or historical, with an optional zoom.

import { getServerTime } from "./api.js";
import { t } from "./language.js";
import { DAY, HOUR, isRowTime, MINUTE, MS_PER_ROW } from "./times.js";

const DURATIONS = new Map([
  ...[5, 15].map((n) => [n * MINUTE, t("{n} min", { n })]),
  ...[1, 8, 24].map((n) => [n * HOUR, t("{n} h", { n })]),
  ...[7, 30].map((n) => [n * DAY, t("{n} days", { n })]),
]);
const ROW_DURATIONS = new Map(
  [100, 1000, 10_000].map((n) => [n * MS_PER_ROW, t("{n} rows", { n })]),
);
const DEFAULT_RESULT_COUNT = 20;
const MAX_DURATION_RATIO = 200; // of the default duration to the shortest one offered
const SCROLL_STEP_COUNT = 500; // steps in which a live range scrolls by its own duration

export class TrendPeriod {
  #selectedDuration;
  #selectedEnd; // undefined while live
  #zoom;

  /** Recomputes `start`, `end` and the other fields from the user's selection and the data. */
  update({ prediction, health }, target) {
    const { step_seconds, last_result_time } = health.targets[target];
    const latestTime = Date.parse(prediction.time ?? last_result_time) || getServerTime();
    const forecasts = [prediction, ...(prediction.targets[target].forecast ?? [])];
    const maxHorizon = Math.max(
      ...forecasts.map((forecast) => Date.parse(forecast.for_time) - latestTime || 0),
    );
    this.byRow = isRowTime(latestTime);
    const durations = [...(this.byRow ? ROW_DURATIONS : DURATIONS)];
    const minDuration = Math.max(
      DEFAULT_RESULT_COUNT * 1000 * (step_seconds ?? 60),
      2 * maxHorizon,
    );
    const [defaultDuration] =
      durations.find(([duration]) => duration >= minDuration) ?? durations.at(-1);
    this.durations = durations.filter(
      ([duration]) => duration >= defaultDuration / MAX_DURATION_RATIO,
    );
    this.duration = this.#selectedDuration ?? defaultDuration;
    // An outage appears as a gap on the right, until it exceeds half of the duration.
    this.isStale = latestTime < getServerTime() - this.duration / 2;
    const step = this.duration / SCROLL_STEP_COUNT;
    this.currentTime = this.isStale
      ? latestTime
      : Math.ceil(Math.max(latestTime, getServerTime()) / step) * step;
    this.isLive = this.#selectedEnd === undefined && !this.#zoom;
    const end = this.#selectedEnd ?? this.currentTime;
    const paddedEnd = this.isLive
      ? Math.max(end, latestTime + maxHorizon) + this.duration / 100
      : end;
    ({ start: this.start, end: this.end } = this.#zoom ?? {
      start: end - this.duration,
      end: paddedEnd,
    });
  }

  /** A key that changes with the selected duration, end or zoom. */
  get key() {
    return JSON.stringify([this.duration, this.#selectedEnd, this.#zoom]);
  }

  setDuration(duration) {
    this.#selectedDuration = duration;
    this.#zoom = undefined;
  }

  /** Sets the end of the range. An undefined or future `end` returns to live mode. */
  setEnd(end) {
    this.#selectedEnd = end < this.currentTime ? end : undefined;
    this.#zoom = undefined;
  }

  /** Shifts the range by its own duration. `direction` is -1 for earlier, or 1 for later. */
  move(direction) {
    if (!this.#zoom)
      return this.setEnd((this.#selectedEnd ?? this.currentTime) + direction * this.duration);
    const shift = direction * (this.#zoom.end - this.#zoom.start);
    this.setZoom({ start: this.#zoom.start + shift, end: this.#zoom.end + shift });
  }

  setZoom(zoom) {
    this.#zoom = zoom;
  }
}
