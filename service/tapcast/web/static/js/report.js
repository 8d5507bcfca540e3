// Draws the report's charts. It is inlined after plot.js, whose functions it uses.

function drawTrend(node, { x, actual, predicted, lower, upper }, limits) {
  const traces = [
    createBandTrace("90% interval", x, lower, upper),
    createLineTrace("Prediction", x, predicted),
    createMarkerTrace("Lab result", x, actual, { symbol: "circle-open" }),
  ];
  drawPlot(node, traces, { shapes: createLimitLines(limits, ["Low limit", "High limit"]) });
}

const withMarkers = (trace) => ({ ...trace, mode: "lines+markers" });

const CHART_RENDERERS = {
  latest: (node, { latest, limits }) => drawTrend(node, latest, limits),
  history: (node, { history, limits }) => drawTrend(node, history, limits),

  hours(node, { hours: { x, value, lower, upper, lab_mean }, limits }) {
    // Clamp lab means, so that one gross error does not compress the y-axis.
    const scaleValues = [...lower, ...upper, ...limits].filter((number) => number != null);
    const [low, high] = [Math.min(...scaleValues), Math.max(...scaleValues)];
    const margin = high - low || Infinity;
    const clampedMeans = lab_mean.map(
      (y) => y && Math.min(Math.max(y, low - margin), high + margin),
    );
    const symbol = lab_mean.map((y, hour) =>
      y > clampedMeans[hour]
        ? "triangle-up"
        : y < clampedMeans[hour]
          ? "triangle-down"
          : "circle-open",
    );
    const traces = [
      createBandTrace("Mean of the 90% intervals", x, lower, upper),
      {
        ...withMarkers(createLineTrace("Predicted mean", x, value)),
        marker: { size: x.length > 100 ? 2 : 5 },
      },
      {
        ...createMarkerTrace("Lab mean", x, clampedMeans, { symbol, size: 7 }),
        customdata: lab_mean,
        hovertemplate: "%{x}: %{customdata:.4g}",
      },
    ];
    drawPlot(node, traces, {
      xaxis: TIME_AXIS,
      shapes: createLimitLines(limits, ["Low limit", "High limit"]),
    });
  },

  scatter(node, { scatter: { actual, predicted } }) {
    const valueRange = [Math.min(...actual), Math.max(...actual)];
    const opacity = actual.length > 300 ? 0.3 : 0.8;
    drawPlot(
      node,
      [
        createMarkerTrace("", actual, predicted, { size: 5, opacity }),
        createLineTrace("", valueRange, valueRange, { colourName: "faint" }),
      ],
      {
        showlegend: false,
        xaxis: { title: { text: "Lab result" } },
        yaxis: { title: { text: "Prediction" } },
      },
    );
  },

  errors(node, { periods: { x, rmse, baseline, baseline_rmse } }) {
    const baselineTrace = createLineTrace(baseline, x, baseline_rmse, {
      colourName: "faint",
      dash: "dot",
    });
    drawPlot(node, [createLineTrace("Prediction", x, rmse), baselineTrace].map(withMarkers), {
      yaxis: { rangemode: "tozero" },
    });
  },

  horizons(node, { horizons }) {
    const getColumn = (getValue) => horizons.map(getValue);
    const x = getColumn((horizon) => horizon.x);
    const error_y = {
      array: getColumn((horizon) => horizon.upper - horizon.value),
      arrayminus: getColumn((horizon) => horizon.value - horizon.lower),
      color: getColour("faint"),
    };
    const gains = withMarkers(
      createLineTrace(
        "Gain",
        x,
        getColumn((horizon) => horizon.value),
      ),
    );
    drawPlot(node, [{ ...gains, error_y }], {
      showlegend: false,
      xaxis: {
        title: { text: "Horizon" },
        tickvals: x,
        ticktext: getColumn((horizon) => horizon.name),
      },
      yaxis: {
        title: { text: "Gain on the best baseline" },
        tickformat: ".0%",
        rangemode: "tozero",
      },
      shapes: [createHorizontalLine("", 0)],
    });
  },

  coverage(node, { periods: { x, coverage } }) {
    drawPlot(node, [withMarkers(createLineTrace("Coverage", x, coverage))], {
      yaxis: {
        tickformat: ".0%",
        hoverformat: ".2~%",
        range: [Math.min(0.6, ...coverage) - 0.03, 1.02],
      },
      shapes: [createHorizontalLine("", 0.9)],
    });
  },
};

function drawCharts() {
  for (const node of document.querySelectorAll("[data-chart]")) {
    const series = JSON.parse(node.closest("article").querySelector("script").textContent);
    Plotly.purge(node);
    CHART_RENDERERS[node.dataset.chart](node, series);
  }
}

drawCharts();
matchMedia("print").onchange = drawCharts; // print has its own width and colours
