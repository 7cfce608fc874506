import { Failure, findPersons, showPerson, splitPerson } from "../api.js";
import {
  badge,
  button,
  card,
  facts,
  field,
  fill,
  form,
  h,
  load,
  loaded,
  notice,
  quiet,
  row,
  stack,
  table,
} from "../dom.js";
import { dateTime, shortened, textOf } from "../format.js";
import { mentionsIn, openErasure, saveExport } from "../privacy.js";
import { literal, may, select, state, visit } from "../state.js";
import { eventButton, openTrace, personLink } from "../trace.js";

const MAX_EVENTS = 50;
const MAX_LISTED = 1_000;

/** @type {Page} */
export function person(signal, parameters) {
  const [id, sought, name] = ["id", "find", "property"].map((it) => parameters.get(it));
  const project = parameters.get("project") ?? state.project ?? state.projects[0];
  const [input, property] = [
    field("E-mail address, id or value", sought ?? id),
    field("Only this property", name),
  ];
  const options = state.projects.map((it) => h("option", { selected: it === project }, it));
  const choice = h(
    "select",
    { "aria-label": "Project of the person", hidden: options.length < 2 },
    ...options,
  );
  [input.size, input.required] = [36, true];
  const search = form(
    () => visit("person", { project: choice.value, find: input.value, property: property.value }),
    choice,
    input,
    property,
    h("button", {}, "Look up"),
  );
  const content = () =>
    sought
      ? find(project, sought, name, signal)
      : id
        ? describe(project, id, signal)
        : lately(signal);
  return [h("h1", {}, "Persons"), search, loaded(content)];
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

/** @type {(project: string, value: string, name: string | null, signal: AbortSignal) => Promise<Child[]>} */
async function find(project, value, name, signal) {
  const request = { project, sought: name ? { property: { name, value } } : { value } };
  const { persons, has_more_persons } = await findPersons(request, signal);
  const mentions = stack();
  const look = () =>
    load(mentions, async () =>
      mentionsIn(project, await findPersons({ ...request, is_thorough: true }, signal)),
    );
  const elsewhere =
    value.includes("@") &&
    may("admin", project) &&
    card("The address in other people's events", button("Search all events", look), mentions);
  if (persons.length === 1 && persons[0].is_subject)
    return [...(await describe(project, persons[0].distinct_ids[0], signal)), elsewhere];
  const list = table(
    persons,
    [
      ["Person", (it) => personLink(project, it.distinct_ids[0])],
      ["Found by", (it) => shortened(it.matched_by.join(", "))],
      ["Properties", (it) => shortened(textOf(it.properties)), "wide"],
    ],
    "No person and no event has this id, and no person has it as a property. Check its spelling and the project.",
  );
  return [card("Found", has_more_persons && quiet(`The first ${persons.length}`), list), elsewhere];
}

/** @type {(project: string, id: string, signal: AbortSignal) => Promise<Child[]>} */
async function describe(project, id, signal) {
  const [content, outcome] = [stack(), stack()];
  /** @param {string} linked */
  const split = (linked) =>
    confirm(
      `Make ${shortened(linked, 100)} a person of its own, with its events and the ids that were linked through it?`,
    ) &&
    load(outcome, async () => {
      await splitPerson({ project, distinct_id: linked });
      await load(content, parts);
      return [notice(`${shortened(linked, 100)} is a person of its own now.`, "good")];
    });
  const actions =
    may("admin", project) &&
    row(
      button("Export", () => load(outcome, () => saveExport(project, id, signal))),
      button("Erase…", () =>
        openErasure(project, id, (said) => (fill(outcome, ...said), fill(content))),
      ),
    );
  /** @returns {Promise<Child[]>} */
  async function parts() {
    const found = await showPerson({ project, distinct_id: id }, signal).catch((error) => {
      if (!(error instanceof Failure && error.status === 404)) throw error;
    });
    const theirs = found
      ? `person_id = ${literal(found.person_id)}`
      : `distinct_id = ${literal(id)}`;
    const without = h(
      "p",
      { class: "empty" },
      "No event has identified this id, linked it or set a property on it.",
    );
    return [
      actions,
      found
        ? profile(project, found, may("operator", project) && split)
        : card(shortened(id), null, without),
      card(
        "Recent events",
        null,
        loaded(() => events(project, theirs, signal)),
      ),
    ];
  }
  fill(content, ...(await parts()));
  return [outcome, content];
}

/** @type {(project: string, condition: string, signal: AbortSignal) => Promise<Child[]>} */
async function events(project, condition, signal) {
  const rows = await select(
    `SELECT uuid, event, distinct_id, timestamp, properties FROM events WHERE ${condition} ORDER BY timestamp DESC LIMIT ${MAX_EVENTS}`,
    signal,
    project,
  );
  const list = table(
    rows,
    [
      ["Time (UTC)", (it) => dateTime(it.timestamp)],
      ["Event", ({ uuid, event, properties }) => eventButton({ project, uuid, event, properties })],
      ["Distinct id", (it) => shortened(it.distinct_id)],
      ["Properties", (it) => shortened(it.properties), "wide"],
    ],
    "No event has this id. Check its spelling and the project.",
  );
  return [list];
}

/** @type {(project: string, found: Api["Person"], split: false | ((id: string) => unknown)) => HTMLElement} */
function profile(project, { person_id, is_identified, created_at, ids, properties }, split) {
  /** @param {Api["PersonId"]} it */
  const why = ({ distinct_id, linked_by: link }) =>
    link
      ? [
          button(link.event, () => openTrace(link.uuid, project), { class: "link" }),
          ` linked it to ${shortened(link.to)} `,
          quiet(`${dateTime(link.timestamp)} UTC `),
          split && button("Undo this merge", () => split(distinct_id), { class: "link" }),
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
