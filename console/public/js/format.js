/** Figures and times as text. What is unknown is a dash. */

/** @typedef {number | null | undefined} Figure */

export const UNKNOWN = "–";

const WHOLE = new Intl.NumberFormat("en");
const SHORT = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
const ROUNDED = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const CLOCK = new Intl.DateTimeFormat("en", { hour: "2-digit", minute: "2-digit", hourCycle: "h23" });
const EXACT_CLOCK = new Intl.DateTimeFormat("en", { timeStyle: "medium", hourCycle: "h23" });
const DAY = new Intl.DateTimeFormat("en", { month: "short", day: "numeric" });
const MOMENT = new Intl.DateTimeFormat("en", { dateStyle: "medium", timeStyle: "long", hourCycle: "h23" });
const BYTE_UNITS = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
// These can hide or reorder text, so that a reader would approve something else than runs.
const INVISIBLE = /(?![\t\n\r])[\p{Cc}\u200b\u200e\u200f\u202a-\u202e\u2060-\u2069\ufeff]/gu;

/** @type {(figure: Figure) => string} */
export const count = (figure) => (figure == null ? UNKNOWN : WHOLE.format(figure));

/** @type {(figure: Figure) => string} */
export const short = (figure) => (figure == null ? UNKNOWN : (figure < 10_000 ? WHOLE : SHORT).format(figure));

/** @type {(figure: number) => string} */
export const rounded = (figure) => ROUNDED.format(figure);

/** @type {(share: Figure) => string} */
export const percent = (share) => (share == null ? UNKNOWN : `${Number((share * 100).toFixed(1))}%`);

/** @type {(figure: number, one: string, many?: string) => string} */
export const plural = (figure, one, many = `${one}s`) => `${count(figure)} ${figure === 1 ? one : many}`;

/** @type {(text: string) => string} */
export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/** @type {(name: string) => string} */
export const words = (name) => sentence(name.replaceAll("_", " "));

/** @type {(text: string) => string} */
export const visible = (text) =>
  text.replace(INVISIBLE, (mark) => `⟨U+${mark.charCodeAt(0).toString(16).toUpperCase().padStart(4, "0")}⟩`);

/** @type {(time: number, hasSeconds?: boolean) => string} */
export const clock = (time, hasSeconds) => (hasSeconds ? EXACT_CLOCK : CLOCK).format(time);

/** @type {(time: number) => string} */
export const day = (time) => DAY.format(time);

/** @type {(time: string) => string} */
export const moment = (time) => MOMENT.format(new Date(time));

/** @param {Figure} size */
export function bytes(size) {
  if (size == null) return UNKNOWN;
  const power = Math.min(Math.floor(Math.log2(Math.max(size, 1)) / 10), BYTE_UNITS.length - 1);
  return `${rounded(size / 1024 ** power)} ${BYTE_UNITS[power]}`;
}

/** @param {Figure} ms */
export function duration(ms) {
  if (ms == null) return UNKNOWN;
  if (ms < 999.5) return `${rounded(Number(ms.toFixed(2)))} ms`;
  if (ms < 120_000) return `${rounded(ms / 1000)} s`;
  return ms < 7_200_000 ? `${rounded(ms / 60_000)} min` : `${rounded(ms / 3_600_000)} h`;
}

/**
 * @param {string} time
 * @param {number} now
 */
export function relative(time, now = Date.now()) {
  const ahead = (Date.parse(time) - now) / 1000;
  const seconds = Math.abs(ahead);
  if (seconds < 10) return "just now";
  let span = `${Math.round(seconds / 86_400)} days`;
  if (seconds < 59.5) span = `${Math.round(seconds)} s`;
  else if (seconds < 3570) span = `${Math.round(seconds / 60)} min`;
  else if (seconds < 172_800) span = `${Math.round(seconds / 3600)} h`;
  return ahead > 0 ? `in ${span}` : `${span} ago`;
}
