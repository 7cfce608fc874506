import { tail } from "../api.js";
import {
  badge,
  button,
  card,
  field,
  fill,
  form,
  h,
  notice,
  quiet,
  row,
  stack,
  table,
} from "../dom.js";
import { counted, dateTime, shortened } from "../format.js";
import { addressOf, latest, literal, pause, state, visit } from "../state.js";
import { eventButton, openTrace, personLink } from "../trace.js";

const PAGE_LINES = 100;
const MAX_LINES = 1_000;
/** What was accepted just before the tail began is stored by then. */
const SETTLE_MS = 3_000;
const DRAW_MS = 300;
const RECONNECT_MS = 2_000;

/** @typedef {{at: string, what: Child, who?: Child, key?: string, detail: string, id?: string}} Line */

/** @type {Page} */
export function live(signal, parameters) {
  const [event, id, sought] = [
    field("Event name", parameters.get("event")),
    field("Distinct id", parameters.get("id")),
    field("Uuid, message id or distinct id"),
  ];
  const filter = {
    project: state.project,
    event: event.value || null,
    distinct_id: id.value.trim() || null,
  };
  const [list, progress, trouble, gap] = [stack(), quiet(), stack(), stack()];
  /** @type {Line[]} */
  let lines = [];
  /** @type {Set<string | undefined>} */
  let stored = new Set();
  let [count, most, isFollowing, isPaused, isStale] = [0, PAGE_LINES, false, false, true];
  const earlier = button("Show earlier events", async () => {
    most += PAGE_LINES;
    await addStored();
    draw(true);
  });
  const pausing = button("Pause", () => (pausing.ariaPressed = String((isPaused = !isPaused))), {
    "aria-pressed": "false",
  });

  function draw(isAsked = false) {
    // A row must not move away from under a pointer, a focus or its own dialog.
    const isHeld =
      isPaused ||
      list.querySelector("tbody:hover, :focus-visible") ||
      document.querySelector("dialog");
    progress.textContent = `${!isFollowing ? "Connecting" : isHeld ? "Holding still" : "Following"}; ${counted(count, "event")} since you came`;
    if (!isAsked && (isHeld || !isStale)) return;
    [lines, isStale] = [lines.slice(-most), false];
    earlier.hidden = lines.length < most || most >= MAX_LINES;
    const shown = table(
      lines.toReversed(),
      [
        ["UTC", (it) => dateTime(it.at)],
        ["Event", (it) => it.what],
        ["Distinct id", (it) => it.who],
        ["Key", (it) => it.key],
        ["Properties", (it) => shortened(it.detail), "wide"],
      ],
      "No stored event matches. New ones appear here as they are accepted.",
    );
    shown.classList.remove("tall");
    fill(list, shown);
  }

  async function follow() {
    /** @type {(Api["Tailed"] & {type: "accepted" | "refused"})[]} */
    let news = [];
    const drawing = setInterval(() => {
      // The store may have given an event before the tail did.
      const fresh = news
        .splice(0)
        .slice(-most)
        .map(lineOf)
        .filter((it) => !stored.has(it.id));
      lines = [...lines, ...fresh].slice(-most);
      draw();
    }, DRAW_MS);
    for (let isFirst = true; !signal.aborted; isFirst = false) {
      // A browser has six connections to a host, and the other tabs need them.
      const hiding = new AbortController();
      const options = { once: true, signal: hiding.signal };
      document.addEventListener("visibilitychange", () => hiding.abort(), options);
      try {
        const ended = AbortSignal.any([signal, hiding.signal]);
        for await (const it of document.hidden ? [] : tail(filter, ended)) {
          if (it.type === "following") {
            isFollowing = true;
            fill(trouble);
            // The tail has only what comes from now on, so the store fills any hole before that.
            addStored()
              .then(() => pause(SETTLE_MS))
              .then(() => (signal.aborted ? undefined : addStored()));
          } else if (it.type === "accepted" || !(filter.event || filter.distinct_id)) {
            [count, isStale] = [count + Number(it.type === "accepted"), true];
            if (news.push(it) > 2 * most) news = news.slice(-most);
          }
        }
      } catch (error) {
        const meanwhile = `${/** @type {Error} */ (error).message} Events that come meanwhile are listed once that is over.`;
        if (!hiding.signal.aborted) fill(trouble, notice(meanwhile, "warn"));
        if (isFirst) addStored();
      }
      hiding.abort();
      isFollowing = false;
      await pause(RECONNECT_MS);
    }
    clearInterval(drawing);
  }

  async function addStored() {
    const conditions = [
      ...(filter.event ? [`event = ${literal(filter.event)}`] : []),
      ...(filter.distinct_id ? [`distinct_id = ${literal(filter.distinct_id)}`] : []),
    ];
    try {
      const rows = (await latest("*", conditions, most, signal)).toReversed().map(lineOf);
      const known = new Set(lines.map((it) => it.id));
      const all = [...rows.filter((it) => !known.has(it.id)), ...lines];
      lines = all.toSorted((a, b) => Date.parse(a.at) - Date.parse(b.at));
      [stored, isStale] = [new Set(rows.map((it) => it.id)), isStale || all.length > known.size];
      const waiting =
        state.status?.topics.some((it) => it.seconds_without_progress > 1) ??
        state.outline?.health === "stalled";
      fill(gap, waiting && notice("Earlier events that are still pending are not listed.", "warn"));
    } catch (error) {
      fill(
        gap,
        notice(`Earlier events are not listed: ${/** @type {Error} */ (error).message}`, "warn"),
      );
    }
  }

  follow();
  const filters = form(
    () => visit("live", { event: event.value, id: id.value }),
    event,
    id,
    h("button", {}, "Filter"),
  );
  const tracing = form(
    () => sought.value && openTrace(sought.value, state.project),
    sought,
    h("button", {}, "Trace"),
  );
  tracing.classList.add("push");
  sought.size = 30;
  return [
    h("h1", {}, "Live events"),
    row(filters, tracing),
    trouble,
    gap,
    card("The newest", row(progress, pausing), stack(list, row(earlier))),
  ];
}

/**
 * @param {Record<string, any>} it A line of the tail, or a row of events.
 * @returns {Line}
 */
function lineOf(it) {
  if (it.type === "refused") {
    return {
      at: it.last_at,
      what: badge(`refused: ${it.reason}`, "bad"),
      detail: `${counted(it.requests, "request")}: ${it.last_detail}`,
    };
  }
  const common = {
    at: it.received_at,
    key: [state.projects.length > 1 && it.project, it.key_name].filter(Boolean).join(" · "),
    id: JSON.stringify([it.project, it.uuid, it.distinct_id, Date.parse(it.received_at)]),
  };
  if (it.event === null) {
    const id = `${it.topic}/${it.partition}/${it.offset}`;
    return {
      ...common,
      what: h("a", { href: addressOf("quarantine", { id }) }, badge("to quarantine", "warn")),
      detail: it.fault,
    };
  }
  const { project, uuid, event, properties } = it;
  return {
    ...common,
    what: eventButton({ project, uuid, event, properties }),
    who: personLink(project, it.distinct_id),
    detail: properties,
  };
}
