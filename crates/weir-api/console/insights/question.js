// What a chart asks, and the same as an address, which is also how a chart is saved.

/** @typedef {"trend" | "funnel" | "retention"} Kind */
/** @typedef {{property: string, test: string, value: string}} Filter */
/**
 * An event that is empty stands for any event. `days` is a number, or "dates" for `from` and `to`.
 * @typedef {{
 *   kind: Kind, project: string, events: string[], filters: Filter[], breakdown: string, measure: string,
 *   interval: string, window: string, days: string, from: string, to: string, zone: string
 * }} Question
 */

export const MAX_EVENTS = 10;
export const MAX_FILTERS = 10;
export const TESTS = ["is", "is not", "contains", "is over", "is under", "is set", "is not set"];
export const INTERVALS = ["day", "week", "month"];
/** @type {[seconds: string, label: string][]} */
export const WINDOWS = [
  ["1800", "30 minutes"],
  ["3600", "1 hour"],
  ["86400", "1 day"],
  ["604800", "7 days"],
  ["2592000", "30 days"],
];
export const RANGES = ["7", "14", "30", "90", "365"];
const MAX_PERIODS = 1_100;

/** @param {Filter} it One that is still being filled in does not count. */
export const isWhole = (it) => it.property && (it.value || it.test.endsWith("set"));

/** @type {(kind: Kind, project: string, parameters: URLSearchParams) => Question} */
export function read(kind, project, parameters) {
  /** @type {(name: string, allowed: string[], usual: string) => string} */
  const among = (name, allowed, usual) =>
    allowed.find((it) => it === parameters.get(name)) ?? usual;
  const [tests, values] = [parameters.getAll("test"), parameters.getAll("value")];
  const filters = parameters.getAll("property").map((property, at) => ({
    property,
    test: TESTS.includes(tests[at]) ? tests[at] : TESTS[0],
    value: values[at] ?? "",
  }));
  const windows = WINDOWS.map((it) => it[0]);
  return {
    kind,
    project,
    events: parameters.getAll("event").slice(0, MAX_EVENTS),
    filters: filters.slice(0, MAX_FILTERS),
    breakdown: parameters.get("breakdown") ?? "",
    measure: among("measure", ["events", "persons"], "events"),
    interval: among("interval", INTERVALS, kind === "retention" ? "week" : "day"),
    window: among("window", windows, "86400"),
    days: among("days", [...RANGES, "dates"], "30"),
    from: parameters.get("from") ?? "",
    to: parameters.get("to") ?? "",
    zone: parameters.get("zone") ?? Intl.DateTimeFormat().resolvedOptions().timeZone,
  };
}

/** @param {Question} question */
export function write({ events, filters, ...others }) {
  return new URLSearchParams([
    ...Object.entries(others).filter(([, value]) => value),
    ...events.map((it) => ["event", it]),
    ...filters.flatMap((it) => Object.entries(it)),
  ]);
}

/** @type {(day: string, interval: string, count: number) => string} */
export function later(day, interval, count) {
  const date = new Date(day);
  if (interval === "month") date.setUTCMonth(date.getUTCMonth() + count);
  else date.setUTCDate(date.getUTCDate() + count * (interval === "week" ? 7 : 1));
  return date.toISOString().slice(0, 10);
}

/**
 * The first day of each period that the range touches, so that none is cut, and the day behind the last.
 * None lies in the future, where nothing would look like zero.
 * @type {(question: Question) => {periods: string[], end: string, today: string}}
 */
export function rangeOf({ kind, days, from, to, zone, ...question }) {
  const interval = kind === "funnel" ? "day" : question.interval;
  const today = new Date().toLocaleDateString("sv-SE", { timeZone: zone });
  const [first, last] =
    days === "dates" ? [from, to] : [later(today, "day", 1 - Number(days)), today];
  if (
    ![first, last].every((it) => /^\d{4}-\d\d-\d\d$/.test(it) && Date.parse(it) >= 0) ||
    first > last
  )
    throw new Error("Choose a first day, and a last day that is not before it.");
  if (first > today) throw new Error("Choose a first day that is not in the future.");
  const sinceMonday = (new Date(first).getUTCDay() + 6) % 7;
  let end =
    interval === "month"
      ? `${first.slice(0, 8)}01`
      : later(first, "day", interval === "week" ? -sinceMonday : 0);
  const periods = [];
  for (; end <= last && end <= today; end = later(end, interval, 1)) {
    if (periods.push(end) > MAX_PERIODS)
      throw new Error(`A chart may span ${MAX_PERIODS} ${interval}s. Choose a shorter range.`);
  }
  return { periods, end, today };
}
