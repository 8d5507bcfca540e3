// Parses numbers in several locales' formats. A native number field drops unknown characters.

const DECIMAL_PATTERN = /^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$/i;
// Each format whose pattern matches the text gives one candidate value.
const NUMBER_FORMATS = [
  { pattern: DECIMAL_PATTERN, toDecimal: (text) => text },
  { pattern: /^[+-]?\d*,\d+(e[+-]?\d+)?$/i, toDecimal: (text) => text.replace(",", ".") },
  {
    pattern: /^[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d+)?$/,
    toDecimal: (text) => text.replaceAll(",", ""),
  },
  {
    pattern: /^[+-]?[1-9]\d{0,2}((\.\d{3})+,\d+|( \d{3})+([.,]\d+)?)$/,
    toDecimal: (text) => text.replace(text.includes(" ") ? / /g : /\./g, "").replace(",", "."),
  },
];

/** Returns a censored result's qualifier ("<", ">" or "" for none), and the rest of `rawText`. */
export function splitQualifier(rawText) {
  // A Chinese keyboard gives 《 and 》 for the keys < and >.
  const [, below, above, rest] = rawText.normalize("NFKC").match(/^(?:([<≤《])=?|([>≥》])=?)?(.*)$/s);
  return [below ? "<" : above ? ">" : "", rest];
}

/** Returns the possible values of `rawText`, which may end in `unit`. "1,250" has two. */
export function parseNumberCandidates(rawText, unit = "") {
  // A Chinese keyboard gives full-width digits and signs, and 。 for the point.
  const normalizeText = (text) =>
    text.normalize("NFKC").replaceAll("。", ".").replace("−", "-").trim();
  let text = normalizeText(rawText);
  if (unit && !DECIMAL_PATTERN.test(text) && text.endsWith(normalizeText(unit))) {
    text = text.slice(0, -normalizeText(unit).length).trim();
  }
  const matchingFormats = NUMBER_FORMATS.filter((format) => format.pattern.test(text));
  return [...new Set(matchingFormats.map((format) => Number(format.toDecimal(text))))].filter(
    Number.isFinite,
  );
}
