// Exporting and erasing a person, and what is shown before that.
import { erase, exportPerson, findPersons } from "./api.js";
import {
  button,
  download,
  field,
  form,
  h,
  load,
  loaded,
  notice,
  openDialog,
  quiet,
  stack,
  table,
} from "./dom.js";
import { counted, dateTime, grouped, shortened } from "./format.js";
import { openTrace, personLink } from "./trace.js";

const MAX_EXPORTED_CHARACTERS = 256 << 20;

/** @type {(project: string, id: string, signal: AbortSignal) => Promise<Child[]>} */
export async function saveExport(project, id, signal) {
  const lines = [];
  let characters = 0;
  for await (const held of exportPerson({ project, distinct_id: id }, signal)) {
    if (held.startsWith('{"end":')) {
      download("person.ndjson", lines);
      return [notice(`Exported ${counted(lines.length, "record")}.`, "good")];
    }
    if ((characters += held.length) > MAX_EXPORTED_CHARACTERS)
      throw new Error("That is more than a page can hold. Use weir person export.");
    lines.push(`${held}\n`);
  }
  throw new Error("The answer was cut short.");
}

/** @type {(project: string, found: Api["Found"]) => Child[]} */
export function mentionsIn(project, { mentions, has_more_mentions, items_with_mentions }) {
  const list = table(
    mentions,
    [
      ["Distinct id", (it) => personLink(project, it.distinct_id)],
      [
        "Event",
        (it) => button(shortened(it.event), () => openTrace(it.uuid, project), { class: "link" }),
      ],
      ["Events", (it) => grouped(it.events), "number"],
      ["The latest (UTC)", (it) => dateTime(it.latest)],
    ],
    "No event of anybody else carries the address.",
  );
  const left =
    "These events carry the address but belong to somebody else, so an erasure leaves them. weir events fix can redact them.";
  return [
    mentions.length > 0 && notice(left, "warn"),
    list,
    has_more_mentions && quiet("There may be more than these."),
    items_with_mentions > 0 &&
      notice(
        `In quarantine, with the address but none of their ids: ${counted(items_with_mentions, "item")}. An erasure leaves those.`,
        "warn",
      ),
  ];
}

/** @type {(project: string, id: string, done: (said: Child[]) => unknown) => void} */
export function openErasure(project, id, done) {
  openDialog("Erase a person", (closed, close) => [
    loaded(async () => {
      const found = await findPersons(
        { project, sought: { ids: [id] }, is_thorough: true },
        closed,
      );
      const [person] = found.persons;
      if (!person) return [notice("Nothing is held on this id.")];
      const [word, outcome] = [field("Type erase to confirm"), stack()];
      [word.required, word.pattern] = [true, "erase"];
      const go = () =>
        load(outcome, async () => {
          // Not cancelled with the dialog, since the erasure would go on unreported.
          const erased = await erase({ project, what: { persons: [id] }, is_dry_run: false });
          close();
          done(report(erased));
          return [];
        });
      const extent = `${counted(person.distinct_ids.length, "distinct id")}, ${counted(person.events ?? 0, "event")} and ${counted(found.items, "item")} in quarantine`;
      return [
        notice(`This removes for good 1 person, with ${extent}.`, "bad"),
        h(
          "p",
          { class: "ids" },
          person.distinct_ids
            .slice(0, 50)
            .map((it) => shortened(it, 100))
            .join(", "),
        ),
        ...mentionsIn(project, found),
        form(go, word, h("button", { class: "danger" }, "Erase")),
        outcome,
      ];
    }),
  ]);
}

/** @param {Api["Erased"]} erased */
function report({
  removed,
  is_done,
  log_until,
  bucket_until,
  warnings,
  missing_nodes,
  unsearched,
  destinations,
}) {
  const copies = [
    log_until
      ? `The last copy leaves the log by ${dateTime(log_until)} UTC.`
      : "Kafka keeps its copies until a topic gets a retention.",
    bucket_until && `It leaves the bucket by ${dateTime(bucket_until)} UTC.`,
  ];
  const doubts = [
    ...warnings,
    !is_done && "Earlier events are still pending. The person's are erased as they are stored.",
    ...missing_nodes.map(
      (it) => `The node ${it} is missing. The erasure is done again when it returns.`,
    ),
    ...unsearched.map((it) => `${it} was not searched.`),
    ...destinations.map(
      (it) => !it.is_confirmed && `The destination ${it.name} has not confirmed it yet.`,
    ),
  ];
  return [
    notice(
      `Erased ${counted(removed.events, "event")} and ${counted(removed.items, "item")} in quarantine. ${copies.filter(Boolean).join(" ")}`,
      "good",
    ),
    ...doubts.map((it) => it && notice(it, "warn")),
  ];
}
