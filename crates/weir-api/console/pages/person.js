import { Failure, showPerson } from "../api.js";
import { badge, button, card, facts, field, form, h, loaded, quiet, row, table } from "../dom.js";
import { dateTime, shortened, textOf } from "../format.js";
import { literal, select, state, visit } from "../state.js";
import { eventButton, openTrace, personLink } from "../trace.js";

const MAX_EVENTS = 50;
const MAX_LISTED = 1_000;

/** @type {Page} */
export function person(signal, parameters) {
  const [id, project] = [
    parameters.get("id"),
    parameters.get("project") ?? state.project ?? state.projects[0],
  ];
  const input = field("Distinct id", id);
  const options = state.projects.map((name) => h("option", { selected: name === project }, name));
  const choice = h(
    "select",
    { "aria-label": "Project of the person", hidden: options.length < 2 },
    ...options,
  );
  input.size = 36;
  const search = form(
    () => visit("person", { project: choice.value, id: input.value }),
    choice,
    input,
    h("button", {}, "Look up"),
  );
  return [
    h("h1", {}, "Persons"),
    search,
    loaded(() => (id ? describe(project, id, signal) : lately(signal))),
  ];
}

/** @param {AbortSignal} signal */
async function lately(signal) {
  const rows = await select(
    `SELECT project, distinct_id, max(timestamp) AS at FROM events
     WHERE event = '$identify' AND timestamp > now() - INTERVAL '1' DAY GROUP BY 1, 2 ORDER BY at DESC LIMIT 20`,
    signal,
  );
  const list = table(
    rows,
    [
      ["Distinct id", (it) => personLink(it.project, it.distinct_id)],
      ["Project", (it) => it.project],
      ["At (UTC)", (it) => dateTime(it.at), "wide"],
    ],
    "Nobody has been identified in the last day. Any distinct id can be looked up.",
  );
  return [card("Lately identified", null, list)];
}

/**
 * @param {string} project
 * @param {string} id
 * @param {AbortSignal} signal
 */
async function describe(project, id, signal) {
  const found = await showPerson({ project, distinct_id: id }, signal).catch((error) => {
    if (!(error instanceof Failure && error.status === 404)) throw error;
  });
  const theirs = found ? `person_id = ${literal(found.person_id)}` : `distinct_id = ${literal(id)}`;
  const events = loaded(async () => {
    const rows = await select(
      `SELECT project, uuid, event, distinct_id, timestamp, properties FROM events WHERE ${theirs} ORDER BY timestamp DESC LIMIT ${MAX_EVENTS}`,
      signal,
      project,
    );
    const list = table(
      rows,
      [
        ["Time (UTC)", (it) => dateTime(it.timestamp)],
        [
          "Event",
          ({ uuid, event, properties }) => eventButton({ project, uuid, event, properties }),
        ],
        ["Distinct id", (it) => shortened(it.distinct_id)],
        ["Properties", (it) => shortened(it.properties), "wide"],
      ],
      "No event has this id. Check its spelling and the project.",
    );
    return [list];
  });
  const without = h(
    "p",
    { class: "empty" },
    "No event has identified this id, linked it or set a property on it.",
  );
  return [
    found ? profile(project, found) : card(shortened(id), null, without),
    card("Recent events", null, events),
  ];
}

/** @type {(project: string, found: Api["Person"]) => HTMLElement} */
function profile(project, { person_id, is_identified, created_at, ids, properties }) {
  /** @param {Api["PersonId"]} it */
  const why = ({ linked_by: link }) =>
    link
      ? [
          button(link.event, () => openTrace(link.uuid, project), { class: "link" }),
          ` linked it to ${shortened(link.to)} `,
          quiet(`${dateTime(link.timestamp)} UTC`),
        ]
      : quiet("The person's first id");
  const links = table(
    ids.slice(0, MAX_LISTED),
    [
      ["Distinct id", (it) => shortened(it.distinct_id)],
      ["Why", why, "prose"],
    ],
    "",
  );
  const pairs = Object.entries(/** @type {object} */ (properties)).slice(0, MAX_LISTED);
  const values = facts(
    pairs.map(([name, value]) => [name, shortened(textOf(value) || JSON.stringify(value), 1_000)]),
  );
  const about = facts([
    ["person_id", h("code", {}, person_id)],
    ["Since", `${dateTime(created_at)} UTC`],
  ]);
  const kind = row(
    ids.length > MAX_LISTED && quiet(`The first ${MAX_LISTED} ids`),
    badge(is_identified ? "identified" : "not identified"),
  );
  return h(
    "div",
    { class: "columns" },
    card(shortened(ids[0].distinct_id), kind, h("div", { class: "stack" }, about, links)),
    card(
      "Properties",
      null,
      pairs.length > 0 ? values : h("p", { class: "empty" }, "None has been set."),
    ),
  );
}
