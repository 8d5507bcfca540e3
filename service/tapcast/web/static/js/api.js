// The HTTP API client. The browser adds the credentials that the page was opened with.

// Built from the origin, because fetch rejects a URL that contains credentials.
const ROOT = new URL(new URL("../..", import.meta.url).pathname, location.origin);
const LIVE_TIMEOUT_MS = 8000;
const TIMEOUT_MS = 60_000;

let clockOffset = 0;

/** Returns the server's time in ms, so that ages are correct if the local clock is wrong. */
export const getServerTime = () => Date.now() + clockOffset;

/** An HTTP error response. Any other error from a request means that no response arrived. */
export class HttpError extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export function buildUrl(path, query = {}) {
  const url = new URL(path, ROOT);
  url.search = new URLSearchParams(Object.entries(query).filter(([, value]) => value != null));
  return url;
}

export const getSensorPath = (name) => `v1/sensors/${encodeURIComponent(name)}`;
export const getPagePath = (name) => `sensors/${encodeURIComponent(name)}`;

async function sendRequest(path, { query, method = "GET", body, token, signal }) {
  const response = await fetch(buildUrl(path, query), {
    method,
    body: JSON.stringify(body),
    headers: {
      ...(body && { "Content-Type": "application/json" }),
      ...(token && { Authorization: `Bearer ${token}` }),
    },
    cache: "no-store",
    signal,
  });
  const offset = Date.parse(response.headers.get("Date")) - Date.now();
  // The Date header has a resolution of 1 s and is cached for 1 s, so ignore small offsets.
  clockOffset = Math.abs(offset) > 3000 ? offset : 0;
  if (response.ok) return response;
  throw new HttpError(
    response.status,
    (await readJson(response)).detail ?? `HTTP ${response.status}`,
  );
}

const readJson = (response) =>
  response.status !== 204 && response.headers.get("Content-Type")?.includes("json")
    ? response.json()
    : {};

/** Returns the JSON response. `live` shortens the timeout, so that an outage is displayed soon. */
export async function fetchJson(path, { live, ...options } = {}) {
  const signal = AbortSignal.timeout(live ? LIVE_TIMEOUT_MS : TIMEOUT_MS);
  return readJson(await sendRequest(path, { ...options, signal }));
}

/** Saves the response as `filename`. Unlike a link, this lets the page display an error. */
export async function downloadFile(path, query, filename) {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(await (await sendRequest(path, { query })).blob());
  link.download = filename;
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), TIMEOUT_MS);
}
