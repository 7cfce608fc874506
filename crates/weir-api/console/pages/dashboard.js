// The pinned charts, and the list of all saved ones.
import { changeChart, get } from "../api.js";
import { caveatsOf } from "../completeness.js";
import { button, card, h, load, loaded, quiet, row, stack, table } from "../dom.js";
import { dateTime, timeOfDay } from "../format.js";
import { answer } from "../insights/answer.js";
import { read } from "../insights/question.js";
import { may, state } from "../state.js";

const KINDS = /** @type {const} */ (["trend", "funnel", "retention"]);

/** @param {Api["Chart"]} chart */
function opened({ project, name, definition }) {
  const parameters = new URLSearchParams(definition);
  const kind = KINDS.find((it) => it === parameters.get("kind")) ?? "trend";
  parameters.set("project", project);
  parameters.set("name", name);
  return {
    question: read(kind, project, parameters),
    link: h("a", { href: `#${kind}?${parameters}` }, name),
  };
}

/** @type {Page} */
export function dashboard(signal) {
  const [content, outcome, taken] = [stack(), stack(), quiet()];
  let running = new AbortController();
  signal.addEventListener("abort", () => running.abort());
  /** @type {(chart: Api["Chart"], change: "pin" | "unpin" | "delete") => Promise<void>} */
  const send = ({ project, name }, change) =>
    load(outcome, async () => {
      await changeChart({ project, name, change });
      await reload();
      return [];
    });
  /** @param {Api["Chart"]} it */
  const actions = (it) => [
    button(it.is_pinned ? "Unpin" : "Pin", () => send(it, it.is_pinned ? "unpin" : "pin"), {
      class: "link",
    }),
    button("Delete", () => confirm(`Delete the chart ${it.name}?`) && send(it, "delete"), {
      class: "link",
    }),
  ];
  const reload = () =>
    load(content, async () => {
      running.abort();
      const own = (running = new AbortController());
      const all = (await get("charts", own.signal)).filter(
        (it) => (state.project ?? it.project) === it.project,
      );
      all.sort((a, b) => a.name.localeCompare(b.name));
      taken.textContent = `As of ${timeOfDay(new Date().toISOString())} UTC`;
      const list = table(
        all,
        [
          ["Chart", (it) => opened(it).link],
          ["Project", (it) => it.project],
          ["Saved", (it) => `${dateTime(it.saved_at).slice(0, 16)} UTC by ${it.saved_by}`],
          ["Actions", (it) => may("analyst", it.project) && actions(it), "prose"],
        ],
        "No chart is saved yet. Put one together under Trends, Funnels or Retention.",
      );
      return [
        pinned(
          all.filter((it) => it.is_pinned),
          own.signal,
        ),
        card("Saved charts", null, list),
      ];
    });
  reload();
  return [
    row(h("h1", {}, "Dashboard"), taken, button("Refresh", reload, { class: "push" })),
    outcome,
    content,
  ];
}

/** @type {(charts: Api["Chart"][], signal: AbortSignal) => Child} */
function pinned(charts, signal) {
  const projects = [...new Set(charts.map((it) => it.project))];
  const caveats = Object.fromEntries(projects.map((it) => [it, caveatsOf(it, signal)]));
  // One after another, since the server runs few queries at once, and others need their turn.
  /** @type {Promise<unknown>} */
  let earlier = Promise.resolve();
  const cards = charts.map((chart) => {
    const { question, link } = opened(chart);
    const drawn = earlier.then(async () => answer(question, await caveats[chart.project], signal));
    earlier = Promise.allSettled([drawn]);
    return card(
      link,
      state.projects.length > 1 && quiet(chart.project),
      loaded(() => drawn),
    );
  });
  return cards.length > 0 && h("div", { class: "columns pinned" }, ...cards);
}
