// The rows of any query as a chart: lines over a time or a number, and bars for anything else.
import { MAX_SERIES, chart } from "./chart.js";
import { h, quiet, stack } from "./dom.js";
import { percent, shortened, textOf } from "./format.js";

const MAX_BARS = 100;
const [MINUTE, HOUR, DAY] = [60, 3_600, 86_400];

/** @type {(type: string) => boolean} */
export const isNumeric = (type) => /^(U?Int|Float|Decimal)/.test(type);
/** @type {(value: unknown) => number | null} */
const numberOf = (value) => (value === null ? null : Number(textOf(value)));
/** @type {(value: string) => number} A time with no zone would be taken for a local one. */
const secondsOf = (value) => Date.parse(/T[\d:.]+$/.test(value) ? `${value}Z` : value) / 1_000;
/** @type {(text: string) => HTMLElement} */
const none = (text) => h("p", { class: "empty" }, text);

/**
 * The sorted times, with one more behind each gap if they lie on a grid that `date_trunc` gives.
 * @type {(times: number[], zone: string) => number[]}
 */
function withGaps(times, zone) {
  const distances = times.slice(1).map((time, at) => time - times[at]);
  const calendar = new Intl.DateTimeFormat("sv-SE", { timeZone: zone });
  /** @type {(pattern: RegExp) => (day: string) => boolean} */
  const like = (pattern) => (day) => pattern.test(day);
  // Months differ in length, and a change of clocks moves midnight by an hour.
  /** @type {[unit: number, slack: number, begins?: (day: string) => boolean][]} */
  const grids = [
    [365.25 * DAY, 2 * DAY, like(/-01-01$/)],
    [91.31 * DAY, 3 * DAY, like(/-(01|04|07|10)-01$/)],
    [30.44 * DAY, 3 * DAY, like(/-01$/)],
    [7 * DAY, HOUR, (day) => new Date(day).getUTCDay() === 1],
    [DAY, HOUR],
    [HOUR, 0],
    [MINUTE, 0],
  ];
  const unit = grids.find(
    ([step, slack, begins]) =>
      distances.every(
        (it) => it > step / 2 && Math.abs(it - step * Math.round(it / step)) <= slack,
      ) && times.every((it) => begins?.(calendar.format(it * 1_000)) ?? true),
  )?.[0];
  if (!unit) return times;
  const step = unit < HOUR ? distances.reduce((a, b) => Math.min(a, b), Infinity) : unit;
  return times.flatMap((time, at) => (distances[at] > 1.5 * step ? [time, time + step] : [time]));
}

/** @type {(answer: import("./api.js").Answer, zone: string, signal: AbortSignal) => HTMLElement} */
export function plot({ columns, types, rows }, zone, signal) {
  const later = [...types.keys()].slice(1);
  let [values, keys] = [
    later.filter((at) => isNumeric(types[at])),
    later.filter((at) => !isNumeric(types[at])),
  ];
  if (values.length === 0 || rows.length === 0)
    return none("A chart needs rows with a time, a number or a name first, and then numbers.");
  /** @type {(row: unknown[], ats: number[]) => string} */
  const labelOf = (row, ats) =>
    ats.map((at) => (row[at] === null ? "null" : textOf(row[at]))).join(" · ");
  const isTime = /^(Timestamp|Date)/.test(types[0]);
  if (!isTime && !isNumeric(types[0])) {
    const all = rows
      .slice(0, MAX_BARS)
      .map((it) => ({ name: labelOf(it, [0, ...keys]), value: it[values[0]] }));
    return bars(
      all,
      columns[values[0]] + (rows.length > MAX_BARS ? `, of the first ${MAX_BARS} rows` : ""),
    );
  }
  const placed = rows
    .map((row) => ({
      x: row[0] === null ? NaN : isTime ? secondsOf(row[0]) : Number(textOf(row[0])),
      row,
    }))
    .filter((it) => Number.isFinite(it.x));
  const xs = [...new Set(placed.map((it) => it.x))].toSorted((a, b) => a - b);
  // Where rows share an x and have no text, as in `day, status, count`, numbers tell them apart.
  if (keys.length === 0 && xs.length < placed.length)
    [keys, values] = [later.slice(0, -1), later.slice(-1)];
  const groups = [...Map.groupBy(placed, (it) => labelOf(it.row, keys))];
  if (groups.some(([, own]) => new Set(own.map((it) => it.x)).size < own.length))
    return none(`Several rows have the same ${columns[0]}. Group by it to get a chart.`);
  const series = groups.flatMap(([name, own]) =>
    values.map((at) => ({
      label: shortened(
        [name, (!name || values.length > 1) && columns[at]].filter(Boolean).join(" · "),
        120,
      ),
      points: new Map(own.map((it) => [it.x, numberOf(it.row[at])])),
      size:
        keys.length > 0 ? own.reduce((sum, it) => sum + Math.abs(numberOf(it.row[at]) ?? 0), 0) : 0,
    })),
  );
  const drawn = series.toSorted((a, b) => b.size - a.size).slice(0, MAX_SERIES);
  const shownIn = types[0].includes("UTC") ? zone : "UTC";
  const all = isTime ? withGaps(xs, shownIn) : xs;
  const form = { labels: [columns[0], ...drawn.map((it) => it.label)], isTime, height: 300 };
  const [place, setPoints] = chart(
    { ...form, isDaily: types[0].startsWith("Date"), zone: shownIn },
    signal,
  );
  const lines = drawn.map((it) => all.map((x) => it.points.get(x) ?? null));
  setPoints([all, ...lines]);
  return stack(
    place,
    lines.some((it) => it.includes(null)) &&
      quiet("A line has a gap where no row has a value for it."),
    drawn.length < series.length && quiet(`These are ${MAX_SERIES} of ${series.length} series.`),
  );
}

/** @type {(all: {name: string, value: unknown}[], title: string) => HTMLElement} */
function bars(all, title) {
  const most = Math.max(...all.map((it) => Math.abs(numberOf(it.value) ?? 0)));
  const parts = all.flatMap(({ name, value }) => [
    h("span", {}, shortened(name)),
    h("span", { class: "bar", "--share": percent(Math.abs(numberOf(value) ?? 0) / most) }),
    h("span", { class: "number" }, textOf(value)),
  ]);
  return stack(quiet(title), h("div", { class: "bars" }, ...parts));
}
