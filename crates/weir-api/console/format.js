// Values as text. Times are in UTC, as in SQL and on the command line.

/** @type {(count: number) => string} */
export const grouped = (count) => count.toLocaleString("en-US");

/** @type {(count: number, noun: string) => string} */
export const counted = (count, noun) => `${grouped(count)} ${noun}${count === 1 ? "" : "s"}`;

/** @type {(value: number) => string} */
export const compact = (value) =>
  value.toLocaleString("en-US", { notation: "compact", maximumSignificantDigits: 3 });

/** @type {(time: string) => string} */
export const dateTime = (time) => time.slice(0, 19).replace("T", " ");

/** @type {(time: string) => string} */
export const timeOfDay = (time) => time.slice(11, 19);

const characters = new Intl.Segmenter();

/** @type {(text: string, most?: number) => string} It cuts between characters as a reader sees them. */
export const shortened = (text, most = 300) =>
  text.length > most
    ? `${text.slice(0, characters.segment(text.slice(0, most + 2)).containing(most)?.index)}…`
    : text;

/** @type {(share: number) => string} */
export const percent = (share) => `${Math.round(100 * Math.min(1, share || 0))}%`;

/** @param {number} bytes */
export function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(bytes, 1)) / 10));
  return `${Number((bytes / 1024 ** power).toFixed(1))} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/**
 * Keeps each number's digits, in browsers that can.
 * @param {string} text
 * @returns {any}
 */
export function parseExactly(text) {
  /** @type {(name: string, value: unknown, context?: {source: string}) => unknown} */
  const keep = (_, value, context) =>
    typeof value === "number" && context && String(value) !== context.source
      ? (JSON.rawJSON?.(context.source) ?? value)
      : value;
  return JSON.parse(text, keep);
}

/** @type {(value: unknown) => string} */
export const textOf = (value) =>
  typeof value === "string" ? value : value === null ? "" : JSON.stringify(value);

/** @type {(bytes: Uint8Array) => string} */
export const toHex = (bytes) =>
  Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");

/** @type {(hex: string) => Uint8Array} */
export const fromHex = (hex) =>
  Uint8Array.from(hex.match(/../g) ?? [], (pair) => parseInt(pair, 16));

/**
 * With an apostrophe before text that a spreadsheet would run as a formula.
 * @param {unknown[][]} rows
 */
export function csv(rows) {
  /** @param {string} text */
  const cell = (text) => {
    const bare = text.replace(/^'+/, "");
    const safe = /^\s*[=+\-@]/.test(bare) && !Number.isFinite(Number(bare)) ? `'${text}` : text;
    return /[",;\t\r\n]/.test(safe) ? `"${safe.replaceAll('"', '""')}"` : safe;
  };
  return rows.map((values) => `${values.map((value) => cell(textOf(value))).join(",")}\n`).join("");
}
