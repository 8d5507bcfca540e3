// A linear gauge of a prediction and its operating limits.

import { createSvg } from "./dom.js";

/** Renders the value, interval and operating limits. Returns null if there is no limit. */
export function renderGauge({ value, lower, upper }, { limit_low, limit_high }) {
  const limits = [limit_low, limit_high].filter((limit) => limit != null);
  if (!limits.length) return null;
  // With one limit, include zero, so that the scale is stable between updates.
  const scaleValues = [...limits, lower, upper, ...(limits.length === 1 ? [0] : [])];
  const low = Math.min(...scaleValues);
  const width = Math.max(...scaleValues) - low || 1;
  const toPercent = (number) => 8 + (84 * (number - low)) / width;
  const renderMarker = (className, number) =>
    createSvg("line", {
      class: className,
      x1: `${toPercent(number)}%`,
      x2: `${toPercent(number)}%`,
      y1: 0,
      y2: "58%",
    });
  const renderBar = (className, start, end) =>
    createSvg("rect", {
      class: className,
      x: `${start}%`,
      width: `${end - start}%`,
      y: "14%",
      height: "30%",
    });
  return createSvg(
    "svg",
    { class: "gauge", "aria-hidden": "true" },
    renderBar("track", 0, 100),
    renderBar("span", toPercent(lower), toPercent(upper)),
    limits.map((limit) => [
      renderMarker("bound", limit),
      createSvg("text", { x: `${toPercent(limit)}%`, y: "95%" }, limit),
    ]),
    renderMarker("pointer", value),
  );
}
