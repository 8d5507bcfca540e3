// Number formatting.

const MISSING_VALUE = "–";

/** Returns the number of decimals that gives `scale` two significant digits. */
export function chooseDecimals(scale) {
  return scale > 0 ? Math.min(8, Math.max(0, 1 - Math.floor(Math.log10(scale)))) : 2;
}

export const formatFixed = (value, decimals) => value?.toFixed(decimals) ?? MISSING_VALUE;

/** Formats `fraction` as a percentage, never rounding to 0% or 100%. */
export function formatPercent(fraction) {
  if (fraction == null) return MISSING_VALUE;
  const exact = Number((100 * fraction).toFixed(7)); // further digits are floating-point noise
  const isBound = (number) => number === 0 || number === 100;
  const text = [0, 1]
    .map((n) => exact.toFixed(n))
    .find((candidate) => isBound(exact) || !isBound(+candidate));
  if (text) return `${text}%`;
  if (exact > 0 && exact < 100) return exact < 1 ? "<0.1%" : ">99.9%";
  return `${exact.toFixed(1)}%`;
}

export function formatSigned(value, decimals) {
  const magnitude = formatFixed(Math.abs(value), decimals);
  return Number(magnitude) ? (value < 0 ? "−" : "+") + magnitude : magnitude;
}

export function formatSignificant(value, digitCount = 5) {
  if (value == null) return MISSING_VALUE;
  return Math.abs(value) >= 10 ** digitCount
    ? value.toFixed(0)
    : String(Number(value.toPrecision(digitCount)));
}

/** Formats `value` with up to 8 significant digits, and at least `decimals` decimals. */
export function formatPadded(value, decimals) {
  const text = formatSignificant(value, 8);
  return (text.split(".")[1]?.length ?? 0) < decimals ? formatFixed(value, decimals) : text;
}

export const formatNameWithUnit = (name, unit) => (unit ? `${name} (${unit})` : name);

export const formatQuantity = (name, value, unit) => `${name} ${value} ${unit ?? ""}`.trim();

/** Compares strings in natural order: bf2 before bf10. */
export const compareNatural = new Intl.Collator(undefined, { numeric: true }).compare;
