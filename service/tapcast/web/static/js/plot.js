// Plotly traces and layout shared by the pages and reports. Colours come from CSS variables.

export function getColour(name) {
  return getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
}

/** A time axis with numeric formats, which need no translation. */
export const TIME_AXIS = {
  type: "date",
  hoverformat: "%Y-%m-%d %H:%M:%S",
  tickformatstops: [
    { dtickrange: [null, 59_000], value: "%H:%M:%S" },
    { dtickrange: [59_000, 86_000_000], value: "%H:%M\n%m-%d" },
    { dtickrange: [86_000_000, null], value: "%m-%d\n%Y" },
  ],
};

export function drawPlot(node, traces, { xaxis, yaxis, ...layout } = {}, config = {}) {
  const axis = {
    gridcolor: getColour("line"),
    zeroline: false,
    automargin: true,
    ticklabelstandoff: 5,
  };
  const size = 0.82 * parseFloat(getComputedStyle(node).fontSize);
  return Plotly.react(
    node,
    traces,
    {
      font: { family: getComputedStyle(node).fontFamily, size, color: getColour("muted") },
      paper_bgcolor: "rgba(0,0,0,0)",
      plot_bgcolor: "rgba(0,0,0,0)",
      margin: { l: 10, r: 10, t: 10, b: 10 },
      legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom", traceorder: "normal" },
      hoverlabel: { bgcolor: getColour("field"), font: { color: getColour("ink") } },
      // On a touch screen, a drag must scroll the page.
      dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom",
      xaxis: { ...axis, ...xaxis },
      yaxis: { ...axis, ...yaxis },
      ...layout,
    },
    { displayModeBar: false, responsive: true, showTips: false, ...config },
  );
}

/** Scales `pixels` with the root font size, which is larger on a wall display. */
const scalePixels = (pixels) =>
  (pixels * parseFloat(getComputedStyle(document.documentElement).fontSize)) / 16;

export function createLineTrace(name, x, y, { colourName = "ink", ...style } = {}) {
  return {
    name,
    x,
    y,
    mode: "lines",
    line: { color: getColour(colourName), width: scalePixels(1.8), ...style },
  };
}

export function createMarkerTrace(name, x, y, { colourName = "ink", size = 6, ...style } = {}) {
  const marker = {
    color: getColour(colourName),
    size: scalePixels(size),
    line: { width: style.symbol?.endsWith("-open") ? scalePixels(1.3) : 0 },
    ...style,
  };
  return { name, x, y, mode: "markers", marker };
}

/** Creates a filled band between `lower` and `upper`, with a gap where `lower` is null. */
export function createBandTrace(name, x, lower, upper) {
  const outline = { x: [], y: [] };
  let start = 0;
  for (let end = 0; end <= x.length; end++) {
    if (lower[end] != null) continue;
    if (end > start) {
      const times = x.slice(start, end);
      outline.x = outline.x.concat(times, [...times].reverse(), null);
      outline.y = outline.y.concat(
        upper.slice(start, end),
        lower.slice(start, end).reverse(),
        null,
      );
    }
    start = end + 1;
  }
  return {
    name,
    ...outline,
    mode: "none",
    fill: "toself",
    fillcolor: getColour("band"),
    hoverinfo: "skip",
  };
}

/** Creates a dashed line shape at `y`, labelled `text`. */
export function createHorizontalLine(text, y, yanchor = "bottom") {
  return {
    type: "line",
    xref: "paper",
    x0: 0,
    x1: 1,
    y0: y,
    y1: y,
    line: { color: getColour("muted"), width: 1, dash: "dash" },
    label: {
      text,
      textposition: "start",
      yanchor,
      padding: 4,
      font: { color: getColour("muted") },
    },
  };
}

/** Creates a line shape for each limit that is set, labelled on its inner side. */
export function createLimitLines([low, high], [lowName, highName]) {
  const lines = [
    createHorizontalLine(`${lowName} ${low}`, low),
    createHorizontalLine(`${highName} ${high}`, high, "top"),
  ];
  return lines.filter((shape) => shape.y0 != null);
}
