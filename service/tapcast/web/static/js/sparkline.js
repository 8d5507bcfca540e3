// A card's sparkline of recent lab results and their predictions.

import { createSvg } from "./dom.js";
import { t } from "./language.js";

export function renderSparkline(results, latestPrediction) {
  const usable = results.filter((result) => !result.withdrawn && !result.out_of_range);
  const predictions = usable
    .filter((result) => result.predicted)
    .map(({ time, predicted }) => ({ ...predicted, time }));
  if (predictions.length < 2) return null;
  if (
    latestPrediction.value != null &&
    new Date(latestPrediction.time) > new Date(predictions.at(-1).time)
  )
    predictions.push(latestPrediction);
  const toX = createScale([...usable, ...predictions].map((point) => Date.parse(point.time)));
  const toY = createScale([
    ...usable.map((result) => result.value),
    ...predictions.flatMap((point) => [point.lower, point.upper]),
  ]);
  const formatPoints = (items, key) =>
    items.map((item) => `${toX(Date.parse(item.time))},${100 - toY(item[key])}`);
  return createSvg(
    "svg",
    {
      class: "spark",
      viewBox: "-1 -4 102 108",
      preserveAspectRatio: "none",
      role: "img",
      "aria-label": t("Trend"),
    },
    createSvg("polygon", {
      class: "band",
      points: [
        ...formatPoints(predictions, "upper"),
        ...formatPoints(predictions, "lower").reverse(),
      ].join(" "),
    }),
    createSvg("polyline", { class: "line", points: formatPoints(predictions, "value").join(" ") }),
    createSvg("path", {
      class: "results",
      d: formatPoints(usable, "value")
        .map((point) => `M${point}h0`)
        .join(""),
    }),
  );
}

function createScale(numbers) {
  const low = Math.min(...numbers);
  const width = Math.max(...numbers) - low || 1;
  return (number) => ((100 * (number - low)) / width).toFixed(2);
}
