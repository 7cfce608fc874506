import { addDestination, changeDestination, get, listFailures, testDestination } from "../api.js";
import {
  badge,
  button,
  card,
  facts,
  field,
  form,
  h,
  load,
  loaded,
  notice,
  openDialog,
  quiet,
  refresh,
  row,
  stack,
  table,
} from "../dom.js";
import { dateTime, grouped } from "../format.js";
import { askForStatus, may, onStatus, state } from "../state.js";
import { eventButton } from "../trace.js";

const MAX_FAILURES = 100;
const TERMS = /** @type {const} */ ([
  "stored",
  "delivered",
  "filtered",
  "failed",
  "erased",
  "pending",
  "unexplained",
  "expired",
]);

/** @typedef {(work: () => Promise<string>) => Promise<void>} Act */

/** @type {Page} */
export function destinations(signal) {
  const [list, outcome] = [stack(), stack()];
  /** @type {Act} */
  const act = async (work) => {
    await load(outcome, async () => {
      const said = await work();
      // Listing takes the accounts now, which the status then has.
      await get("destinations", signal);
      await askForStatus();
      return [notice(said, "good")];
    });
    outcome.scrollIntoView({ block: "nearest" });
  };
  onStatus(signal, () => {
    const all = (state.status?.destinations ?? []).filter(
      (it) => it.kind !== "upstream" && it.project === (state.project ?? it.project),
    );
    const none = "No destination. One gets a project's events, with an account of each.";
    refresh(
      list,
      ...all.map((it) => describe(it, act, signal)),
      all.length === 0 && h("p", { class: "empty" }, none),
    );
  });
  return [h("h1", {}, "Destinations"), outcome, list, may("admin", null) && adder(act)];
}

/** @type {(it: Api["DestinationStatus"], act: Act, signal: AbortSignal) => HTMLElement} */
function describe(it, act, signal) {
  const { name, project, accounting } = it;
  /** @type {(change: Api["DestinationChange"], said: string) => Promise<void>} */
  const ask = (change, said) =>
    act(() => changeDestination({ project, name, change }).then(() => said));
  const test = () =>
    act(() => testDestination({ project, name }, signal).then(() => `${name} works.`));
  const rewind = () => {
    const question = `Send ${name} again what was received since this time, such as 2026-03-01T10:00:00Z. Leave it empty for all events.`;
    const time = prompt(question)?.trim();
    return time === undefined || ask({ rewind: time || null }, `${name} is rewound.`);
  };
  const remove = () =>
    confirm(`Remove ${name}? What it has got stays there, and later erasures do not reach that.`) &&
    ask("remove", `${name} is removed.`);
  const condition = it.is_paused
    ? badge("paused", "warn")
    : it.fault
      ? badge("failing", "bad")
      : accounting.unexplained || accounting.failed
        ? badge("incomplete", "warn")
        : badge("working", "good");
  const filter = Object.entries(it.filter).filter(([, values]) => values.length > 0);
  const element = card(
    state.projects.length > 1 ? `${project} · ${name}` : name,
    condition,
    stack(
      it.fault && notice(it.fault, "bad"),
      facts([
        ["Address", it.url],
        ["Filter", filter.map(([kind, values]) => `${kind}: ${values.join(", ")}`).join("; ")],
        ["Behind", `${grouped(it.behind_seconds)} s`],
        ["Persons as of", it.persons_as_of && `${dateTime(it.persons_as_of)} UTC`],
        ["Unconfirmed erasures", it.unconfirmed_erasures > 0 && grouped(it.unconfirmed_erasures)],
      ]),
      table(
        [accounting],
        TERMS.map((term) => [term, (counts) => grouped(counts[term]), "number"]),
        "",
      ),
      row(
        button("Test", test),
        it.is_paused
          ? button("Resume", () => ask("resume", `${name} is resumed.`))
          : button("Pause", () => ask("pause", `${name} is paused.`)),
        button("Rewind", rewind),
        accounting.failed > 0 && button("Rejected events", () => openFailures(project, name)),
        accounting.failed > 0 &&
          button("Retry", () => ask("retry", `${name} gets its rejected events again.`)),
        button("Remove", remove),
      ),
    ),
  );
  // Makes `refresh` replace the card of another destination, and its buttons with it.
  element.dataset.destination = `${project}/${name}`;
  return element;
}

/** @type {(project: string, name: string) => void} */
function openFailures(project, name) {
  openDialog(`Rejected by ${name}`, (closed) => [
    loaded(async () => [
      table(
        await listFailures({ project, name, limit: MAX_FAILURES }, closed),
        [
          ["Event", (it) => eventButton({ project, ...it })],
          ["Time (UTC)", (it) => dateTime(it.timestamp)],
          ["Reason", (it) => it.reason, "prose"],
        ],
        "None is left.",
      ),
    ]),
  ]);
}

/** @param {Act} act */
function adder(act) {
  const [name, url] = [field("Name"), field("URL, such as delta+s3://bucket/weir")];
  const secret = field("Variable that has the secret");
  const [events, omit] = [field("Only these events"), field("Properties to leave out")];
  const fromStart = h("input", { type: "checkbox" });
  name.required = url.required = true;
  /** @param {HTMLInputElement} input */
  const entries = (input) => input.value.split(",").flatMap((it) => it.trim() || []);
  const add = () =>
    act(async () => {
      const added = await addDestination({
        project: state.project,
        name: name.value.trim(),
        url: url.value.trim(),
        secret: secret.value.trim() ? { env: secret.value.trim() } : null,
        filter: {
          events: entries(events),
          except_events: [],
          conditions: [],
          except_conditions: [],
          omit: entries(omit),
        },
        start: fromStart.checked ? "beginning" : "now",
      });
      fields.reset();
      return added.secret
        ? `Copy the signing secret now, since it is not shown again: ${added.secret}`
        : "It is added.";
    });
  const start = h("label", {}, fromStart, " With all stored events");
  const fields = form(add, name, url, secret, events, omit, start, h("button", {}, "Add"));
  const hint = "The URL may also be postgres://, kafka:// or https://. Separate names by commas.";
  return card("Add a destination", null, stack(fields, quiet(hint)));
}
