import { badge, card, field, fill, h, loaded, notice, quiet, row, stack, table } from "../dom.js";
import { dateTime, grouped } from "../format.js";
import { addressOf, select, state } from "../state.js";

const MAX_SHOWN = 300;

/** @type {Page} */
export function catalog(signal) {
  const [search, lists] = [field("Filter by name"), stack()];
  const content = loaded(async () => {
    const [events, properties] = await Promise.all(
      ["event_definitions", "property_definitions"].map((name) =>
        select(`SELECT * FROM ${name} ORDER BY name, project`, signal),
      ),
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
  /** @type {(it: Definition) => Child[]} */
  const history = (it) =>
    it.types.map((/** @type {string} */ type, /** @type {number} */ at) =>
      h(
        "p",
        {},
        badge(type, at > 0 ? "warn" : "plain"),
        quiet(
          ` since ${dateTime(it.types_first_seen[at])} UTC, from ${it.types_first_sdk[at] || "an unnamed sender"}`,
        ),
      ),
    );
  const changes = list(
    "Type changes",
    properties.filter((it) => it.types.length > 1),
    "Every property has kept its type.",
    [
      ["Property", (it) => [it.name, ...projectOf(it)]],
      ["Types, in the order in which they came", history, "prose"],
    ],
  );
  const ofEvents = list("Events", events, "No event has been stored.", [
    [
      "Name",
      (it) => [h("a", { href: addressOf("live", { event: it.name }) }, it.name), ...projectOf(it)],
    ],
    ["First from", (it) => it.first_sdk],
    ["First seen", (it) => it.first_seen.slice(0, 10)],
    ["Last seen (UTC)", (it) => dateTime(it.last_seen).slice(0, 16)],
  ]);
  const ofProperties = list("Properties", properties, "No property has been stored.", [
    ["Name", (it) => [it.name, ...projectOf(it)]],
    ["Types", (it) => it.types.join(", ")],
    ["Last seen (UTC)", (it) => dateTime(it.last_seen).slice(0, 16)],
  ]);
  return [changes, h("div", { class: "columns" }, ofEvents, ofProperties)];
}
