import { sql } from "../api.js";
import { caveatsOf } from "../completeness.js";
import {
  button,
  card,
  download,
  fill,
  h,
  load,
  loaded,
  notice,
  quiet,
  row,
  stack,
  table,
  zoneChoice,
} from "../dom.js";
import { sqlEditor } from "../editor.js";
import { counted, csv, dateTime, grouped, shortened, textOf } from "../format.js";
import { isNumeric, plot } from "../plot.js";
import { historyKey, may, namesOf, select, state } from "../state.js";
import { EXAMPLES } from "./examples.js";

/** @typedef {import("../api.js").Answer} Answer */

const MAX_SHOWN = 1_000;
const MAX_HISTORY = 50;
/** A browser gives a page about 5 MB of storage. */
const MAX_REMEMBERED_CHARACTERS = 32_000;

/** @type {() => {query: string, at: string}[]} */
const past = () => JSON.parse(localStorage.getItem(historyKey()) ?? "[]");

/** @param {string} query */
function remember(query) {
  if (
    !query.trim() ||
    query.length > MAX_REMEMBERED_CHARACTERS ||
    Object.values(EXAMPLES).includes(query)
  )
    return;
  const all = [
    { query, at: new Date().toISOString() },
    ...past().filter((it) => it.query !== query),
  ];
  localStorage.setItem(historyKey(), JSON.stringify(all.slice(0, MAX_HISTORY)));
}

/** @type {Page} */
export function workbench(signal, parameters) {
  const [result, earlier, trouble] = [stack(), stack(), stack()];
  let running = new AbortController();
  const stop = button("Stop", () => running.abort());
  let [typed, inserted] = ["", ""];
  const back = button("Back to my query", () => replace(typed));
  stop.hidden = back.hidden = true;
  signal.addEventListener("abort", () => running.abort());

  async function run() {
    running.abort();
    const own = (running = new AbortController());
    const query = { sql: editor.text(), project: state.project, timezone: zone.value || null };
    remember(query.sql);
    showHistory();
    stop.hidden = false;
    fill(result);
    await load(result, async () => {
      const [caveat, started] = [await caveatsOf(query.project, own.signal), performance.now()];
      const answer = await sql(query, own.signal);
      const seconds = (performance.now() - started) / 1_000;
      if (answer.columns.length === 0) return [notice("Done.", "good")];
      return [await caveat(), ...present(query, answer, seconds, own.signal)];
    });
    stop.hidden = own === running;
  }
  /** @param {string} query What was in the editor goes to the history. */
  function replace(query) {
    const before = editor.text();
    remember(before);
    if (before !== inserted && !Object.values(EXAMPLES).includes(before)) typed = before;
    editor.set((inserted = query));
    back.hidden = !typed.trim() || typed === query;
    showHistory();
  }
  function showHistory() {
    const entries = past().map(({ query, at }) =>
      button(shortened(query.replace(/\s+/g, " "), 90), () => replace(query), {
        class: "link",
        title: `${dateTime(at)} UTC`,
      }),
    );
    fill(
      earlier,
      entries.length > 0
        ? h("div", { class: "history" }, ...entries)
        : quiet("Queries that you run are kept in this browser."),
    );
  }
  /** @param {string} query */
  const start = (query) => (replace(query), void run());

  const tables = select(
    "SELECT table_name, array_agg(column_name::text ORDER BY ordinal_position) AS names FROM information_schema.columns GROUP BY 1 ORDER BY 1",
    signal,
  ).then((rows) => Object.fromEntries(rows.map((it) => [it.table_name, it.names])));
  const names = Promise.all([tables, namesOf(state.project, signal)]).then(
    ([all, others]) => ({ tables: all, ...others }),
    (error) => {
      fill(trouble, notice(`Names are not completed: ${error.message}`, "warn"));
      return { tables: {}, events: [], properties: [] };
    },
  );
  const onChange = (/** @type {string} */ text) => sessionStorage.setItem("sql", text);
  const text = sessionStorage.getItem("sql") ?? EXAMPLES["Daily users"];
  const editor = sqlEditor({ text, names, onChange, onRun: run }, signal);
  const zone = zoneChoice(sessionStorage.getItem("zone") ?? "UTC", (it) =>
    sessionStorage.setItem("zone", it),
  );
  showHistory();
  // A link only fills the editor. Its statement could change a view, in the name of whoever follows it.
  const linked = parameters.get("query");
  if (linked) replace(linked);
  if (linked) history.replaceState(null, "", "#sql");

  const actions = row(
    button("Run", () => void run(), { class: "primary" }),
    stop,
    quiet("Ctrl+Enter"),
    zone,
    back,
    h("span", { class: "push quiet" }, "Examples"),
    ...Object.entries(EXAMPLES).map(([name, query]) => button(name, () => start(query))),
  );
  /** @type {(table: [string, string[]]) => HTMLElement} */
  const describe = ([name, columns]) => {
    const some = button("Show some rows", () => start(`SELECT * FROM ${name} LIMIT 100`), {
      class: "link",
    });
    return h(
      "details",
      {},
      h("summary", {}, name),
      ...columns.map((it) => h("p", {}, it)),
      h("p", {}, some),
    );
  };
  const list = loaded(async () => [h("div", {}, ...Object.entries(await tables).map(describe))]);
  const side = stack(card("Tables", quiet("PostgreSQL"), list), card("History", null, earlier));
  return [
    h("h1", {}, "SQL"),
    h("div", { class: "workbench" }, stack(editor.element, actions, trouble, result), side),
  ];
}

/** @type {(query: Api["Query"], answer: Answer, seconds: number, signal: AbortSignal) => Child[]} */
function present(query, answer, seconds, signal) {
  const { columns, types, rows, warnings, isWhole } = answer;
  /** @type {(value: unknown) => Child} */
  const cell = (value) =>
    value === null
      ? quiet("null")
      : h("span", { title: shortened(textOf(value), 2_000) }, shortened(textOf(value)));
  const views = {
    Table: table(
      rows.slice(0, MAX_SHOWN),
      columns.map((name, at) => [
        name,
        (values) => cell(values[at]),
        isNumeric(types[at]) ? "number" : undefined,
      ]),
      "No rows.",
    ),
    Chart: plot(answer, query.timezone ?? "UTC", signal),
  };
  /** @param {string} chosen */
  const show = (chosen) => {
    sessionStorage.setItem("view", chosen);
    Object.entries(views).forEach(([name, view]) => (view.hidden = name !== chosen));
    switches.forEach((it) => (it.ariaPressed = String(it.textContent === chosen)));
  };
  const switches = Object.keys(views).map((name) => button(name, () => show(name)));
  show(views.Chart.matches(".empty") ? "Table" : (sessionStorage.getItem("view") ?? "Table"));

  const outcome = stack();
  /** @type {(ending: string, write: (answer: Answer) => string[]) => Promise<void>} */
  const save = (ending, write) =>
    load(outcome, async () => {
      // The query runs again as an export, which the audit log records.
      const exported = await sql(query, signal, "export/rows");
      if (!exported.isWhole)
        throw new Error("That is more than a page can hold. Use weir export --query.");
      download(`weir.${ending}`, write(exported));
      return [];
    });
  const downloads = [
    button("Download CSV", () => save("csv", (it) => [csv([it.columns, ...it.rows])])),
    button("Download NDJSON", () => save("ndjson", objects)),
  ];
  const title = `${counted(rows.length, "row")} in ${seconds.toFixed(2)} s${rows.length > MAX_SHOWN ? `; the table has the first ${grouped(MAX_SHOWN)}` : ""}`;
  return [
    ...warnings.map((it) => notice(it, "warn")),
    !isWhole &&
      notice(
        "There are more rows than a page can hold. For all of them, use weir export --query.",
        "warn",
      ),
    outcome,
    card(
      title,
      row(...switches, ...(isWhole && may("analyst") ? downloads : [])),
      ...Object.values(views),
    ),
  ];
}

/** @param {Answer} answer */
function objects({ columns, rows }) {
  // Two counts have one name, and a reader of JSON would keep only one of them.
  /** @type {string[]} */
  const keys = [];
  for (let name of columns) {
    while (keys.includes(name)) name += "_";
    keys.push(name);
  }
  return rows.map(
    (values) =>
      `{${keys.map((name, at) => `${JSON.stringify(name)}:${JSON.stringify(values[at])}`).join(",")}}\n`,
  );
}
