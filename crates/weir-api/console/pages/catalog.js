import {
  badge,
  button,
  card,
  field,
  fill,
  h,
  loaded,
  notice,
  quiet,
  row,
  stack,
  table,
} from "../dom.js";
import { dateTime, grouped, shortened } from "../format.js";
import { select, state } from "../state.js";
import { openDefinition } from "./definition.js";

const MAX_SHOWN = 300;
const COUNTED_DAYS = 30;

/** @type {Page} */
export function catalog(signal) {
  const [search, lists] = [field("Filter by name"), stack()];
  const content = loaded(async () => {
    const volumes = `SELECT project, event AS name, count(*) AS volume FROM events
      WHERE timestamp > now() - INTERVAL '${COUNTED_DAYS} days' GROUP BY 1, 2`;
    const [events, properties] = await Promise.all(
      [
        `event_definitions LEFT JOIN (${volumes}) AS volumes USING (project, name)`,
        "property_definitions",
      ].map((name) => select(`SELECT * FROM ${name} ORDER BY name, project`, signal)),
    );
    const show = () =>
      fill(lists, ...describe(events, properties, search.value.trim().toLowerCase()));
    search.addEventListener("input", show);
    show();
    return [lists];
  });
  const unlisted = (state.status?.catalog.unlisted ?? []).filter(
    (it) => (state.project ?? it.project) === it.project,
  );
  const notices = unlisted.map((it) =>
    notice(
      `${it.project} has ${it.kind} names that go unlisted (${it.reason}). Their events are stored whole.`,
      "warn",
    ),
  );
  return [h("h1", {}, "Catalog"), row(search), ...notices, content];
}

/** @typedef {Record<string, any>} Definition */

/** @type {(events: Definition[], properties: Definition[], words: string) => HTMLElement[]} */
function describe(events, properties, words) {
  /** @type {(it: Definition) => Child[]} */
  const projectOf = (it) => [
    !state.project && state.projects.length > 1 && quiet(` ${it.project}`),
  ];
  /** @type {(title: string, all: Definition[], whenEmpty: string, columns: Parameters<typeof table<Definition>>[1]) => HTMLElement} */
  const list = (title, all, whenEmpty, columns) => {
    const found = all.filter((it) => it.name.toLowerCase().includes(words));
    const count =
      found.length > MAX_SHOWN
        ? `The first ${MAX_SHOWN} of ${grouped(found.length)}`
        : grouped(found.length);
    return card(
      title,
      quiet(count),
      table(found.slice(0, MAX_SHOWN), columns, words ? "No name has that." : whenEmpty),
    );
  };
  /** @type {(it: Definition) => number[]} A null is a missing value, and no change of type. */
  const realTypes = (it) => [...it.types.keys()].filter((at) => it.types[at] !== "null");
  /** @type {(it: Definition) => Child[]} */
  const history = (it) =>
    realTypes(it).map((at, order) =>
      h(
        "p",
        {},
        badge(it.types[at], order > 0 ? "warn" : "plain"),
        quiet(
          ` since ${dateTime(it.types_first_seen[at])} UTC, from ${it.types_first_sdk[at] || "an unnamed sender"}`,
        ),
      ),
    );
  const changes = list(
    "Type changes",
    properties.filter((it) => realTypes(it).length > 1),
    "Every property has kept its type.",
    [
      ["Property", (it) => [it.name, ...projectOf(it)]],
      ["Types, in the order in which they came", history, "prose"],
    ],
  );
  const ofEvents = list("Events", events, "No event has been stored.", [
    [
      "Name",
      (it) => [
        button(shortened(it.name), () => openDefinition(it.project, it.name), { class: "link" }),
        ...projectOf(it),
      ],
    ],
    [`In ${COUNTED_DAYS} days`, (it) => grouped(it.volume ?? 0), "number"],
    ["First from", (it) => it.first_sdk],
    ["First seen", (it) => it.first_seen.slice(0, 10)],
    ["Last seen (UTC)", (it) => dateTime(it.last_seen).slice(0, 16)],
  ]);
  const ofProperties = list("Properties", properties, "No property has been stored.", [
    ["Name", (it) => [it.name, ...projectOf(it)]],
    ["Types", (it) => it.types.join(", ")],
    ["Last seen (UTC)", (it) => dateTime(it.last_seen).slice(0, 16)],
  ]);
  return [ofEvents, changes, ofProperties];
}
