// The controls with which a question is put. They change it in place.
import { button, choice, field, fill, h, labelled, quiet, row, stack, zoneChoice } from "../dom.js";
import { shortened } from "../format.js";
import { INTERVALS, MAX_EVENTS, MAX_FILTERS, RANGES, TESTS, WINDOWS } from "./question.js";

/** @typedef {import("./question.js").Question} Question */

/** @type {(question: Question, names: {events: string[], properties: string[]}, changed: () => unknown) => HTMLElement} */
export function controls(question, names, changed) {
  const place = stack();
  const suggestions = h(
    "datalist",
    { id: "properties" },
    ...names.properties.map((value) => h("option", { value })),
  );
  const { kind, events, filters } = question;
  /** @type {(focused?: string) => void} */
  const reshape = (focused) => {
    draw();
    /** @type {HTMLElement | null} */ (place.querySelector(`[aria-label="${focused}"]`))?.focus();
    changed();
  };
  /** @type {(name: "measure" | "interval" | "window", label: string, options: [string, string][]) => HTMLElement} */
  const setting = (name, label, options) =>
    labelled(
      choice(label, options, question[name], (value) => ((question[name] = value), changed())),
    );
  /** @type {(label: string, value: string, set: (value: string) => unknown) => HTMLInputElement} */
  const input = (label, value, set) => {
    const element = field(label, value);
    element.addEventListener("change", () => (set(element.value), changed()));
    return element;
  };
  /** @type {typeof input} */
  const propertyInput = (...all) => {
    const element = input(...all);
    element.setAttribute("list", suggestions.id);
    return element;
  };
  /** @type {(at: number) => string} */
  const titleOf = (at) =>
    ({
      trend: `Event ${at + 1}`,
      funnel: `Step ${at + 1}`,
      retention: ["First did", "Came back to do"][at],
    })[kind];

  /** @type {(event: string, at: number) => HTMLElement} */
  function eventRow(event, at) {
    const isAlone = kind !== "trend" || events.length === 1;
    const known = [...new Set([...(isAlone ? [""] : []), ...names.events, event])];
    /** @type {[string, string][]} */
    const options = known.map((it) => [it, it ? shortened(it, 80) : "Any event"]);
    const set = (/** @type {string} */ value) => ((events[at] = value), reshape(titleOf(at)));
    const mayGo = kind !== "retention" && events.length > (kind === "funnel" ? 2 : 1);
    const remove = () => (events.splice(at, 1), reshape());
    return row(
      labelled(choice(titleOf(at), options, event, set)),
      mayGo && button("Remove", remove, { class: "link", "aria-label": `Remove ${titleOf(at)}` }),
    );
  }

  /** @type {(filter: import("./question.js").Filter, at: number) => HTMLElement} */
  function filterRow(filter, at) {
    const name = `of filter ${at + 1}`;
    const setTest = (/** @type {string} */ value) => (
      (filter.test = value),
      reshape(`Test ${name}`)
    );
    return row(
      quiet(at === 0 ? "Where" : "and"),
      propertyInput(`Property ${name}`, filter.property, (value) => (filter.property = value)),
      choice(
        `Test ${name}`,
        TESTS.map((it) => [it, it]),
        filter.test,
        setTest,
      ),
      !filter.test.endsWith("set") &&
        input(`Value ${name}`, filter.value, (value) => (filter.value = value)),
      button("Remove", () => (filters.splice(at, 1), reshape()), {
        class: "link",
        "aria-label": `Remove filter ${at + 1}`,
      }),
    );
  }

  function draw() {
    const addEvent = () => {
      events.push(
        names.events.find((it) => !events.includes(it) && !it.startsWith("$")) ?? events[0],
      );
      reshape(titleOf(events.length - 1));
    };
    const addFilter = () =>
      reshape(`Property of filter ${filters.push({ property: "", test: TESTS[0], value: "" })}`);
    const mayAdd =
      events.length < MAX_EVENTS && (kind === "funnel" || (kind === "trend" && events[0] !== ""));
    const ofFirst = { trend: "", funnel: " of step 1", retention: " of the first event" }[kind];
    /** @type {(name: "from" | "to", label: string) => HTMLElement} */
    const date = (name, label) =>
      labelled(
        Object.assign(
          input(label, question[name], (value) => (question[name] = value)),
          { type: "date" },
        ),
      );
    /** @type {[string, string][]} */
    const ranges = RANGES.map((it) => [it, `Last ${it} days`]);
    const setDays = (/** @type {string} */ value) => ((question.days = value), reshape("Range"));
    fill(
      place,
      suggestions,
      row(...events.map(eventRow)),
      ...filters.map(filterRow),
      row(
        mayAdd && button(kind === "funnel" ? "Add a step" : "Add an event", addEvent),
        filters.length < MAX_FILTERS && button(`Add a filter${ofFirst}`, addFilter),
      ),
      row(
        kind === "trend" &&
          setting("measure", "Count", [
            ["events", "Events"],
            ["persons", "Persons"],
          ]),
        kind === "funnel"
          ? setting("window", "Within", WINDOWS)
          : setting(
              "interval",
              "By",
              INTERVALS.map((it) => [it, it]),
            ),
        labelled(
          propertyInput("Breakdown", question.breakdown, (value) => (question.breakdown = value)),
          `A property${ofFirst}`,
        ),
        labelled(choice("Range", [...ranges, ["dates", "Between dates"]], question.days, setDays)),
        ...(question.days === "dates" ? [date("from", "First day"), date("to", "Last day")] : []),
        labelled(zoneChoice(question.zone, (value) => ((question.zone = value), changed()))),
      ),
    );
  }
  draw();
  return place;
}
