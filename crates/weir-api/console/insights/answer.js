// Runs a question, and draws its answer.
import { MAX_SERIES, chart } from "../chart.js";
import { h, quiet, stack, table } from "../dom.js";
import { grouped, percent, shortened } from "../format.js";
import { select } from "../state.js";
import { WINDOWS, isWhole, later, rangeOf } from "./question.js";
import { MAX_LATER_PERIODS, MAX_VALUES, sqlOf } from "./sql.js";

/** @typedef {import("./question.js").Question} Question */
/** @typedef {(question: Question, rows: Record<string, any>[], signal: AbortSignal) => Child[]} Drawing */

/** @type {(event: string) => string} */
const nameOf = (event) => (event ? shortened(event, 80) : "Any event");
const nothing = () => h("p", { class: "empty" }, "No event matches, in this range.");
/** @type {(part: number, whole: number) => string} */
const share = (part, whole) => `${whole ? Number(((100 * part) / whole).toFixed(1)) : 0}%`;

/** @type {Drawing} */
function trend(question, rows, signal) {
  const [{ interval, measure }, { periods }] = [question, rangeOf(question)];
  const groups = Map.groupBy(rows, (it) => JSON.stringify([it.event, it.value]));
  const hasNames = new Set(question.events).size > 1 || !question.breakdown;
  const series = [...groups.values()].map((own) => {
    const byPeriod = new Map(own.map((it) => [it[interval], it[measure]]));
    const names = [
      hasNames && nameOf(own[0].event),
      own[0].value === "" ? "(empty)" : own[0].value,
    ];
    const counts = periods.map((it) => byPeriod.get(it) ?? 0);
    return {
      label: shortened(names.filter(Boolean).join(" · "), 120),
      counts,
      sum: counts.reduce((a, b) => a + b),
    };
  });
  if (series.length === 0) return [nothing()];
  series.sort((a, b) => b.sum - a.sum);
  const drawn = series.slice(0, MAX_SERIES);
  const labels = [interval, ...drawn.map((it) => it.label)];
  const [place, setPoints] = chart({ labels, isTime: true, isDaily: true, height: 260 }, signal);
  setPoints([periods.map((it) => Date.parse(it) / 1_000), ...drawn.map((it) => it.counts)]);
  /** @type {Parameters<typeof table<number>>[1]} */
  const columns = series.map((it) => [it.label, (at) => grouped(it.counts[at]), "number"]);
  const numbers = table([...periods.keys()], [[interval, (at) => periods[at]], ...columns], "");
  return [
    place,
    drawn.length < series.length &&
      quiet(`The chart has the ${MAX_SERIES} largest series, and the numbers have all.`),
    h("details", {}, h("summary", {}, "Numbers"), numbers),
  ];
}

/** @type {Drawing} */
function funnel({ events }, rows) {
  if (!rows[0]?.step_1) return [nothing()];
  return rows.map((it) => {
    const steps = events.flatMap((event, at) => {
      const [persons, before] = [it[`step_${at + 1}`], it[`step_${at}`]];
      return [
        h(
          "span",
          {},
          `${at + 1}. ${nameOf(event)}`,
          at > 0 && h("p", { class: "quiet" }, `${share(persons, before)} of step ${at}`),
        ),
        h("span", { class: "bar", "--share": percent(persons / it.step_1) }),
        h(
          "span",
          { class: "number" },
          h("b", { "data-step": String(at + 1) }, grouped(persons)),
          h("p", { class: "quiet" }, share(persons, it.step_1)),
        ),
      ];
    });
    const title = it.value !== undefined && h("h3", {}, shortened(it.value, 120) || "(empty)");
    return h("div", { class: "funnel" }, title, h("div", { class: "bars" }, ...steps));
  });
}

/** @type {Drawing} */
function retention(question, rows) {
  const [{ interval, breakdown }, { periods, end, today }] = [question, rangeOf(question)];
  const cohorts = [...Map.groupBy(rows, (it) => JSON.stringify([it.value, it.cohort])).values()];
  if (cohorts.length === 0) return [nothing()];
  /** @type {(own: Record<string, any>[], distance: number) => Child} */
  const cell = (own, distance) => {
    // A period that lies beyond the range is unknown, which is not the same as nobody.
    const period = periods[periods.indexOf(own[0].cohort) + distance];
    const [persons, size] = [own.find((it) => it.period === period)?.persons ?? 0, own[0].persons];
    const look = {
      class: "heat-cell",
      "--share": percent(persons / size),
      title: `${grouped(persons)} of ${grouped(size)}`,
    };
    const isRunning = period === periods.at(-1) && end > today;
    return period && h("span", look, share(persons, size), isRunning && " so far");
  };
  const count = Math.min(
    periods.length - 1 - Math.min(...cohorts.map((it) => periods.indexOf(it[0].cohort))),
    MAX_LATER_PERIODS,
  );
  /** @type {Parameters<typeof table<Record<string, any>[]>>[1]} */
  const columns = [
    [`First ${interval}`, (own) => own[0].cohort],
    ["Persons", (own) => grouped(own[0].persons), "number"],
  ];
  if (breakdown) columns.unshift([shortened(breakdown, 80), (own) => shortened(own[0].value, 120)]);
  for (let distance = 1; distance <= count; distance++)
    columns.push([`+${distance}`, (own) => cell(own, distance), "number"]);
  return [table(cohorts, columns, "")];
}

/** @type {(question: Question, isCut: boolean) => string} What a reader of a pinned chart cannot see in the controls. */
function caption(question, isCut) {
  const { kind, interval, events, breakdown, zone } = question;
  const { periods, end, today } = rangeOf(question);
  const window = WINDOWS.find((it) => it[0] === question.window)?.[1];
  const subject = {
    trend: `${question.measure === "persons" ? "Persons" : "Events"} by ${interval}`,
    funnel: `Steps within ${window} of the first`,
    retention: `First ever: ${nameOf(events[0])}. Came back for: ${nameOf(events[1])}`,
  }[kind];
  const filters = question.filters
    .filter(isWhole)
    .map((it) => [it.property, it.test, ...(it.test.endsWith("set") ? [] : [it.value])].join(" "));
  const isRunning = end > today;
  return [
    subject + (filters.length > 0 ? `, where ${shortened(filters.join(" and "))}` : ""),
    `${periods[0]} to ${isRunning ? today : later(end, "day", -1)}, in ${zone}`,
    isRunning &&
      (kind === "funnel"
        ? "The latest to begin may still convert"
        : `The last ${interval} is not over yet`),
    kind === "funnel" && breakdown && "A person counts under each value with which they began",
    kind === "retention" &&
      periods.length - 1 > MAX_LATER_PERIODS &&
      `A cohort is followed for ${MAX_LATER_PERIODS} ${interval}s`,
    isCut && `The ${MAX_VALUES} most frequent values`,
  ]
    .flatMap((it) => (it ? [`${it}.`] : []))
    .join(" ");
}

/** @type {(question: Question, caveat: import("../completeness.js").Caveat, signal: AbortSignal) => Promise<Child[]>} */
export async function answer(question, caveat, signal) {
  const rows = await select(sqlOf(question), signal, question.project);
  const isCut = new Set(rows.map((it) => it.value)).size >= MAX_VALUES;
  const drawing = { trend, funnel, retention }[question.kind](question, rows, signal);
  const notice = await caveat(rangeOf(question).periods[0]);
  return [notice, quiet(caption(question, isCut)), stack(...drawing)];
}
