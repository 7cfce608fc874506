// A question as SQL. Every name and value from the user goes through `literal`.
import { literal } from "../state.js";
import { isWhole, rangeOf } from "./question.js";

/** @typedef {import("./question.js").Question} Question */

/** A breakdown shows this many of its most frequent values. */
export const MAX_VALUES = 10;
/** Retention follows a cohort for this many periods. */
export const MAX_LATER_PERIODS = 14;

/** @type {(name: string) => string} */
const property = (name) => `properties->>${literal(name)}`;

/** @type {(filter: import("./question.js").Filter) => string} */
function condition({ property: name, test, value }) {
  const [text, given] = [property(name), literal(value)];
  const number = `CASE WHEN pg_input_is_valid(${text}, 'numeric') THEN (${text})::numeric END`;
  /** @type {Record<string, string>} */
  const all = {
    is: `${text} = ${given}`,
    "is not": `${text} IS DISTINCT FROM ${given}`,
    contains: `strpos(lower(${text}), lower(${given})) > 0`,
    "is over": `${number} > ${given}`,
    "is under": `${number} < ${given}`,
    "is set": `${text} IS NOT NULL`,
    "is not set": `${text} IS NULL`,
  };
  return all[test];
}

/** @param {Question} question */
function parts(question) {
  const { zone, interval, filters, breakdown } = question;
  const { periods, end } = rangeOf(question);
  /** @type {(day: string) => string} */
  const midnight = (day) => literal(`${day} ${zone}`);
  const [since, until] = [`timestamp >= ${midnight(periods[0])}`, `timestamp < ${midnight(end)}`];
  const valueOfEvent = `coalesce(${property(breakdown)}, '(none)')`;
  return {
    firstDay: literal(periods[0]),
    since,
    until,
    range: `${since} AND ${until}`,
    filters: filters.filter(isWhole).map(condition),
    valueOfEvent,
    value: breakdown && `${valueOfEvent} AS value`,
    /** @type {(time: string) => string} */
    period: (time) => `date_trunc('${interval}', ${time} AT TIME ZONE ${literal(zone)})::date`,
  };
}

/** @type {(events: string[]) => string[]} */
function among(events) {
  const names = [...new Set(events)].map(literal);
  if (events.includes("")) return [];
  return [names.length === 1 ? `event = ${names[0]}` : `event IN (${names.join(", ")})`];
}

/** @type {(...conditions: string[]) => string} */
const eventsWhere = (...conditions) => `FROM events\n  WHERE ${conditions.join("\n    AND ")}`;

/** @type {(source: string, size: string) => string} */
const frequent = (source, size) =>
  `frequent AS (SELECT value FROM ${source} GROUP BY 1 ORDER BY ${size} DESC, 1 LIMIT ${MAX_VALUES})`;

/** @param {Question} question */
function trend(question) {
  const { events, measure, interval } = question;
  const { range, filters, value, period } = parts(question);
  const keys = [
    `${period("timestamp")} AS ${interval}`,
    !events.includes("") && "event",
    value,
  ].filter(Boolean);
  const numbers = keys.map((_, at) => at + 1).join(", ");
  const count = measure === "persons" ? "count(DISTINCT person_id)" : "count(*)";
  const counts = `SELECT ${keys.join(", ")}, ${count} AS ${measure}
  ${eventsWhere(range, ...among(events), ...filters)}
  GROUP BY ${numbers}`;
  if (!value)
    return `${counts.replaceAll(/\n {2}(?=FROM events|WHERE timestamp|GROUP BY)/g, "\n")}\nORDER BY ${numbers}`;
  return `WITH counts AS (
  ${counts}
),
${frequent("counts", `sum(${measure})`)}
SELECT counts.* FROM counts JOIN frequent USING (value)
ORDER BY ${numbers}`;
}

/** @param {Question} question The first step is in the range, and the others may come after it. */
function funnel(question) {
  const { events, window } = question;
  const { since, until, range, filters, value, valueOfEvent } = parts(question);
  const first = [...among([events[0]]), ...filters];
  const steps = [
    [...first, until, ...(value ? [`${valueOfEvent} = value`] : [])],
    ...events.slice(1).map((it) => among([it])),
  ].map((it) => it.join(" AND ") || "true");
  const counts = events
    .map((_, at) => `count(*) FILTER (WHERE steps >= ${at + 1}) AS step_${at + 1}`)
    .join(",\n  ");
  const depth = `window_funnel(${window}, timestamp,\n    ${steps.join(",\n    ")}) AS steps`;
  const source = eventsWhere(
    `${since} AND ${until}::timestamptz + interval '${window} seconds'`,
    ...among(events),
  );
  if (!value)
    return `WITH reached AS (
  SELECT person_id, ${depth}
  ${source}
  GROUP BY 1
)
SELECT ${counts}
FROM reached`;
  return `WITH starts AS (
  SELECT DISTINCT person_id, ${value}
  ${eventsWhere(range, ...first)}
),
${frequent("starts", "count(*)")},
shown AS (SELECT starts.* FROM starts JOIN frequent USING (value)),
reached AS (
  SELECT value, person_id, ${depth}
  ${source.replace("events", "shown JOIN events USING (person_id)")}
  GROUP BY 1, 2
)
SELECT value, ${counts}
FROM reached
GROUP BY 1
ORDER BY 2 DESC, 1`;
}

/** @param {Question} question A cohort is of those who did it for the first time ever. */
function retention(question) {
  const { interval, events } = question;
  const { firstDay, until, range, filters, value, period } = parts(question);
  const starts = eventsWhere(until, ...among([events[0]]), ...filters);
  const firsts = value
    ? `SELECT DISTINCT ON (person_id) person_id, ${period("timestamp")} AS cohort, ${value}
  ${starts}
  ORDER BY person_id, timestamp, uuid`
    : `SELECT person_id, ${period("min(timestamp)")} AS cohort
  ${starts}
  GROUP BY 1`;
  const [keys, source] = value
    ? ["value, cohort", "cohorts JOIN frequent USING (value)"]
    : ["cohort", "cohorts"];
  return `WITH firsts AS (
  ${firsts}
),
cohorts AS (SELECT * FROM firsts WHERE cohort >= ${firstDay}),${value && `\n${frequent("cohorts", "count(*)")},`}
returns AS (
  SELECT DISTINCT person_id, ${period("timestamp")} AS period
  ${eventsWhere(range, ...among([events[1]]))}
)
SELECT ${keys}, cohort AS period, count(*) AS persons FROM ${source} GROUP BY ${keys}
UNION ALL
SELECT ${keys}, period, count(*) FROM ${source} JOIN returns USING (person_id)
WHERE period > cohort AND period <= cohort + interval '${MAX_LATER_PERIODS} ${interval}s'
GROUP BY ${keys}, period
ORDER BY ${keys}, period`;
}

/** @type {(question: Question) => string} */
export const sqlOf = (question) => ({ trend, funnel, retention })[question.kind](question);
