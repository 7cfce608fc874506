// The pages on which a trend, a funnel or a retention table is put together.
import { Failure, changeChart } from "../api.js";
import { caveatsOf } from "../completeness.js";
import {
  button,
  card,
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
} from "../dom.js";
import { answer } from "../insights/answer.js";
import { controls } from "../insights/controls.js";
import { read, write } from "../insights/question.js";
import { sqlOf } from "../insights/sql.js";
import { may, namesOf, state, visit } from "../state.js";

/** @typedef {import("../insights/question.js").Question} Question */

const TITLES = {
  trend: ["Trends", "How often events happen, or how many persons do them"],
  funnel: ["Funnels", "How many persons take these steps in order"],
  retention: ["Retention", "How many persons come back"],
};

/** @type {(kind: import("../insights/question.js").Kind) => Page} */
export const insight = (kind) => (signal, parameters) => {
  const project = parameters.get("project") ?? state.project ?? state.projects[0];
  const question = read(kind, project, parameters);
  const content = loaded(async () => {
    const names = await namesOf(project, signal);
    if (names.events.length === 0 && question.events.length === 0)
      return [notice("No event has been stored yet, so there is nothing to chart.")];
    const first = names.events.includes("$pageview") ? "$pageview" : (names.events[0] ?? "");
    const second = names.events.find((it) => it !== first && !it.startsWith("$")) ?? first;
    const usual = { trend: [first], funnel: [first, second], retention: ["", ""] }[kind];
    question.events.push(...usual.slice(question.events.length));
    return builder(question, names, parameters.get("name") ?? "", signal);
  });
  const about = TITLES[kind][1] + (state.projects.length > 1 ? `, in ${project}` : "");
  return [row(h("h1", {}, TITLES[kind][0]), quiet(about)), content];
};

/** @type {(question: Question, names: {events: string[], properties: string[]}, savedAs: string, signal: AbortSignal) => Child[]} */
function builder(question, names, savedAs, signal) {
  const [result, outcome, text] = [
    stack(),
    stack(),
    h("pre", { tabindex: "0", "aria-label": "SQL" }),
  ];
  let running = new AbortController();
  signal.addEventListener("abort", () => running.abort());
  // A name from a link proves nothing: the chart may have changed since.
  let mayReplace = "";
  const keepAddress = () => {
    if (signal.aborted) return;
    const address = write(question);
    if (savedAs) address.set("name", savedAs);
    history.replaceState(null, "", `#${question.kind}?${address}`);
  };
  function run() {
    running.abort();
    const [own, asked] = [(running = new AbortController()), structuredClone(question)];
    keepAddress();
    // A page that shrinks would scroll, and move a button from under the pointer.
    result.style.minHeight = `${Math.min(result.offsetHeight, innerHeight)}px`;
    [result, outcome, text].forEach((it) => fill(it));
    load(result, async () => {
      text.textContent = sqlOf(asked);
      return answer(asked, await caveatsOf(asked.project, own.signal), own.signal);
    }).then(() => own === running && result.style.removeProperty("min-height"));
  }

  const [name, pins] = [field("Name of the chart", savedAs), h("input", { type: "checkbox" })];
  name.required = true;
  const save = () =>
    load(outcome, async () => {
      const [target, definition] = [
        { project: question.project, name: name.value.trim() },
        String(write(question)),
      ];
      /** @param {boolean} replaces */
      const send = (replaces) => changeChart({ ...target, change: "save", definition, replaces });
      await send(target.name === mayReplace).catch((error) => {
        const exists = error instanceof Failure && error.status === 409;
        if (!exists || !confirm(`${error.message}. Replace it?`)) throw error;
        return send(true);
      });
      if (pins.checked) await changeChart({ ...target, change: "pin" });
      savedAs = mayReplace = target.name;
      keepAddress();
      const link = h("a", { href: "#dashboard" }, "the dashboard");
      return [
        h(
          "p",
          { class: "notice", "data-tone": "good", role: "status" },
          "Saved. It is on ",
          link,
          ".",
        ),
      ];
    });
  const copy = () =>
    load(outcome, async () => {
      // Browsers give the clipboard only to pages on HTTPS or on this machine.
      await navigator.clipboard?.writeText(location.href);
      return [
        notice(
          navigator.clipboard ? "The link is copied." : `The link is ${location.href}`,
          "good",
        ),
      ];
    });
  const open = () => visit("sql", { query: text.textContent ?? "", project: question.project });
  const saving =
    may("analyst", question.project) &&
    form(
      save,
      name,
      h("label", {}, pins, " Pin to the dashboard"),
      h("button", { class: "primary" }, "Save"),
    );
  run();
  return [
    h("section", { class: "card" }, controls(question, names, run)),
    card(
      "Result",
      row(button("Refresh", run), button("Copy link", copy)),
      stack(saving, outcome, result),
    ),
    card("SQL", button("Open in the editor", open), text),
  ];
}
