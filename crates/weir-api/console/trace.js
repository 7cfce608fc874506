// An event in a list, and the dialog that says where it is.
import { trace } from "./api.js";
import {
  badge,
  button,
  facts,
  h,
  load,
  loaded,
  notice,
  openDialog,
  quiet,
  row,
  stack,
  table,
} from "./dom.js";
import { dateTime, grouped, parseExactly, shortened } from "./format.js";
import { toneOf } from "./health.js";
import { addressOf, literal, pause, select } from "./state.js";

const LIMIT = 20;
const PENDING_POLL_MS = 1_500;

/** @type {Record<Api["Fate"], string>} */
const MEANINGS = {
  stored: "It can be queried.",
  pending: "It is safe in the log, and not yet in the store.",
  quarantined: "It is kept with its original bytes, and can be replayed.",
  missing: "The store has lost it. `weir audit --repair` writes it again.",
  filtered: "A rule or a worker has dropped it.",
  erased: "It was erased or deleted, or is past its retention.",
  unknown: "It was accepted, and its outcome is not known.",
  duplicate: "Another copy of it is stored.",
  retried: "It waits in a retry topic.",
  replayed: "It was replayed from quarantine.",
};

/** @typedef {{project: string, uuid: string, event: string, properties?: string | null}} Listed */

/** @type {(it: Listed) => HTMLElement} */
export const eventButton = (it) =>
  button(shortened(it.event), () => openTrace(it.uuid, it.project, it.properties), {
    class: "link",
    "data-uuid": it.uuid,
  });

/** @type {(project: string, id: string) => HTMLElement} */
export const personLink = (project, id) =>
  h("a", { href: addressOf("person", { project, id }) }, shortened(id));

/**
 * @param {string} id A uuid, a message id or a distinct id.
 * @param {string | null} project
 * @param {string | null} [properties]
 */
export function openTrace(id, project, properties) {
  openDialog("Trace", (closed) => {
    const look = async () => {
      const { events, notes } = await trace({ id, project, limit: LIMIT, deep: false }, closed);
      if (events.some((it) => it.outcome === "pending")) {
        pause(PENDING_POLL_MS).then(() => (closed.aborted ? undefined : load(place, look)));
      }
      const none =
        "No event has that uuid, message id or distinct id. If its request was refused, the overview has the reason.";
      const stored = events.filter((it) => it.outcome === "stored");
      /** @type {(name: "uuid" | "distinct_id") => string} */
      const isListed = (name) =>
        `${name} IN (${stored.map((it) => literal(it[name] ?? "")).join(", ")})`;
      const query = `SELECT * FROM events WHERE ${isListed("uuid")} AND ${isListed("distinct_id")} LIMIT ${10 * LIMIT}`;
      const [rows] = await Promise.allSettled([
        stored.length > 0 ? select(query, closed, project) : [],
      ]);
      /** @param {Api["Traced"]} it */
      const rowOf = (it) => {
        const all = rows.status === "fulfilled" && stored.includes(it) ? rows.value : [];
        const own = all.filter(
          (one) =>
            one.project === it.project &&
            one.uuid === it.uuid &&
            one.distinct_id === it.distinct_id,
        );
        // A fix may have renamed the event.
        return own.find((one) => one.event === it.event) ?? own[0];
      };
      return [
        rows.status === "rejected" &&
          notice(`The stored rows cannot be read: ${rows.reason.message}`, "warn"),
        ...events.map((it) => describe(it, rowOf(it))),
        properties && !events.some(rowOf) && shown(properties),
        events.length === 0 && notice(none),
        ...notes.map((it) => quiet(it)),
      ];
    };
    const place = loaded(look);
    return [place];
  });
}

/** @type {(properties: string) => HTMLElement} */
const shown = (properties) =>
  h(
    "pre",
    { tabindex: "0", "aria-label": "Properties" },
    JSON.stringify(parseExactly(properties), null, 2),
  );

/** @type {(step: Api["Step"]) => Child} */
function outcomeOf({ topic, partition, offset, outcome, reason }) {
  const text = outcome + (reason ? ` (${reason})` : "");
  const href = addressOf("quarantine", { id: `${topic}/${partition}/${offset}` });
  return outcome === "quarantined" ? h("a", { href }, text) : text;
}

/** @type {(it: Api["Delivery"]) => string} */
const delivery = ({ name, outcome, reason }) =>
  `${name}: ${outcome.replace("_", " ")}${reason ? ` (${reason})` : ""}`;

/** @type {(it: Api["Traced"], stored?: Record<string, any>) => HTMLElement} */
function describe(it, stored) {
  const person =
    stored &&
    h(
      "a",
      { href: addressOf("person", { project: it.project, id: stored.distinct_id }) },
      stored.person_id,
    );
  return stack(
    row(badge(it.outcome, toneOf(it.outcome)), MEANINGS[it.outcome]),
    facts([
      ["Event", stored?.event ?? it.event],
      ["Time", stored && `${dateTime(stored.timestamp)} UTC`],
      ["Person", person],
      ["Distinct id", it.distinct_id && personLink(it.project, it.distinct_id)],
      ["Uuid", it.uuid],
      ["Accepted", `${dateTime(it.received_at)} UTC, in ${it.project} with the key ${it.key_name}`],
      ["Warnings", (stored?.warnings ?? it.warnings).join(", ")],
      ["Fault", it.fault],
      ["Destinations", it.destinations.map(delivery).join(", ")],
    ]),
    table(
      it.steps,
      [
        ["Topic", (step) => step.topic],
        ["Partition", (step) => String(step.partition), "number"],
        ["Offset", (step) => grouped(step.offset), "number"],
        ["Outcome", outcomeOf, "prose"],
      ],
      "Its places in the log are no longer known.",
    ),
    stored && shown(stored.properties),
  );
}
