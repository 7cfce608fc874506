// One event of the catalog, with the properties that it has.
import { badge, h, loaded, openDialog, quiet, row, table } from "../dom.js";
import { counted, grouped, parseExactly, shortened } from "../format.js";
import { addressOf, latest, literal } from "../state.js";

const SAMPLE = 1_000;
const MAX_EXAMPLES = 3;

/** @type {(value: unknown) => string} */
const typeOf = (value) =>
  Array.isArray(value) ? "array" : JSON.isRawJSON?.(value) ? "number" : typeof value;

/** @type {(project: string, event: string) => void} */
export function openDefinition(project, event) {
  const links = row(
    h("a", { href: addressOf("trend", { project, event }) }, "Its trend"),
    h("a", { href: addressOf("live", { event }) }, "Live events"),
  );
  openDialog(shortened(event), (closed) => [
    links,
    loaded(async () => {
      const rows = await latest(
        "properties",
        [`event = ${literal(event)}`],
        SAMPLE,
        closed,
        project,
      );
      const members = rows.flatMap((it) => Object.entries(parseExactly(it.properties)));
      const properties = [...Map.groupBy(members, ([name]) => name)].map(([name, own]) => {
        const values = own.map(([, value]) => value).filter((it) => it !== null);
        const texts = [...Map.groupBy(values, (it) => shortened(JSON.stringify(it), 60))];
        const examples = texts.toSorted((a, b) => b[1].length - a[1].length).slice(0, MAX_EXAMPLES);
        return {
          name,
          count: values.length,
          types: [...new Set(values.map(typeOf))],
          examples: examples.map((it) => it[0]),
        };
      });
      properties.sort(
        (a, b) =>
          Number(a.name.startsWith("$")) - Number(b.name.startsWith("$")) ||
          a.name.localeCompare(b.name),
      );
      const list = table(
        properties,
        [
          ["Property", (it) => shortened(it.name)],
          [
            "Types",
            (it) =>
              it.types.length > 1 ? badge(it.types.join(", "), "warn") : (it.types[0] ?? "null"),
          ],
          ["Events", (it) => grouped(it.count), "number"],
          ["Examples", (it) => it.examples.join(", "), "prose"],
        ],
        "None has a property.",
      );
      return [quiet(`Of the latest ${counted(rows.length, "event")}`), list];
    }),
  ]);
}
