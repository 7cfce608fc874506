import { replay } from "../api.js";
import {
  button,
  card,
  facts,
  fill,
  h,
  load,
  loaded,
  notice,
  openDialog,
  quiet,
  row,
  stack,
  table,
} from "../dom.js";
import { counted, dateTime, fromHex, grouped, shortened, toHex } from "../format.js";
import { addressOf, askForStatus, literal, may, pause, select, state } from "../state.js";

const POLL_MS = 3_000;
const MAX_LISTED = 100;
const MAX_EDITED_BYTES = 2 << 20;
const MAX_DUMPED_BYTES = 4_096;
const GONE = "It is not in quarantine. It may have been replayed, or be still on its way.";

/** @typedef {Record<string, any>} Item */

/** @type {Map<string, string>} */
const drafts = new Map();

/** @type {Page} */
export function quarantine(signal, parameters) {
  const [lists, outcome] = [stack(), stack()];
  const reload = () =>
    load(lists, () => listAll(signal, parameters.get("reason"), { reload, outcome }));
  follow(signal, lists, reload);
  const id = parameters.get("id");
  if (id) queueMicrotask(() => openItem(id, reload));
  return [h("h1", {}, "Quarantine"), outcome, lists];
}

/**
 * Loads the lists again when items come or go, or when that has failed. Otherwise they stay, with their scrolling.
 * @type {(signal: AbortSignal, lists: HTMLElement, reload: () => Promise<void>) => Promise<void>}
 */
async function follow(signal, lists, reload) {
  for (let shown; !signal.aborted; await pause(POLL_MS)) {
    if (document.hidden && shown) continue;
    const [found] = await Promise.allSettled([
      select("SELECT count(*), max(received_at) FROM quarantine", signal),
    ]);
    const now = JSON.stringify(found);
    if (now !== shown || lists.querySelector("[role=alert]")) await reload();
    shown = now;
  }
}

/**
 * @param {AbortSignal} signal
 * @param {string | null} wanted
 * @param {{reload: () => Promise<void>, outcome: HTMLElement}} page
 */
async function listAll(signal, wanted, { reload, outcome }) {
  const reasons = await select(
    `SELECT reason, count(*) AS items, max(received_at) AS latest, max(detail) AS example
     FROM quarantine GROUP BY reason ORDER BY items DESC, reason`,
    signal,
  );
  const chosen = reasons.find((it) => it.reason === wanted) ?? reasons[0];
  const byReason = table(
    reasons,
    [
      [
        "Reason",
        ({ reason }) =>
          reason === chosen.reason
            ? h("b", {}, reason)
            : h("a", { href: addressOf("quarantine", { reason }) }, reason),
      ],
      ["Items", (it) => grouped(it.items), "number"],
      ["The latest (UTC)", (it) => dateTime(it.latest)],
      ["For example", (it) => it.example, "wide"],
    ],
    "Nothing is in quarantine. An item that is accepted and is no usable event would wait here, with its original bytes.",
  );
  if (!chosen) return [card("By reason", null, byReason)];

  const items = await select(
    `SELECT id, received_at, project, key_name, substr(original, 1, 300) AS start FROM quarantine
     WHERE reason = ${literal(chosen.reason)} ORDER BY received_at DESC, id LIMIT ${MAX_LISTED}`,
    signal,
  );
  const list = table(
    items,
    [
      ["Item", (it) => button(it.id, () => openItem(it.id, reload), { class: "link" })],
      ["Received (UTC)", (it) => dateTime(it.received_at)],
      ["Key", (it) => `${it.project} · ${it.key_name}`],
      ["Original", (it) => h("code", {}, it.start), "wide"],
    ],
    "They have just left.",
  );
  const replayAll = async () => {
    await load(outcome, async () => [
      await send(
        await fetchItems(
          items.map((it) => it.id),
          signal,
        ),
      ),
    ]);
    await reload();
  };
  const more =
    chosen.items > items.length &&
    quiet(`The newest ${items.length}. For all, use weir quarantine replay --reason`);
  return [
    card("By reason", null, byReason),
    card(
      chosen.reason,
      row(more, may("operator") && button(`Replay ${counted(items.length, "item")}`, replayAll)),
      list,
    ),
  ];
}

/** @type {(ids: string[], signal: AbortSignal) => Promise<Item[]>} */
const fetchItems = (ids, signal) =>
  select(
    `SELECT id, project, key_name, source, reason, detail, received_at, original_bytes FROM quarantine
     WHERE id IN (${ids.map(literal).join(", ")})`,
    signal,
    may("viewer", null) ? null : state.project,
  );

/** @param {Item[]} all Each with `correction`, if it has one. */
async function send(all) {
  const faults = [];
  for (const [project, own] of Map.groupBy(all, (it) => it.project)) {
    const items = own.map(({ id, received_at, key_name, source, original_bytes, correction }) => {
      return {
        id,
        received_at,
        key_name,
        source,
        original: correction ?? original_bytes,
        is_corrected: correction !== undefined,
      };
    });
    faults.push(...(await replay({ project, items, is_dry_run: false })).filter(Boolean));
  }
  askForStatus();
  const replayed = `Replayed ${counted(all.length - faults.length, "item")}.`;
  return faults.length === 0
    ? notice(replayed, "good")
    : notice(`${replayed} Still in quarantine: ${faults.length}, for ${faults[0]}`, "warn");
}

/** @type {(id: string, reload: () => unknown) => void} */
function openItem(id, reload) {
  openDialog(`Item ${id}`, (closed) => [
    loaded(async () => {
      const [item] = await fetchItems([id], closed);
      if (!item) return [notice(GONE)];
      const [bytes, outcome] = [
        fromHex(item.original_bytes.slice(0, 2 * MAX_EDITED_BYTES)),
        stack(),
      ];
      const isWhole = 2 * bytes.length === item.original_bytes.length;
      const mayReplay = may("operator", item.project);
      const editor = h(
        "textarea",
        {
          rows: "8",
          "aria-label": "Original",
          spellcheck: "false",
          readonly: !isWhole || !mayReplay,
        },
        new TextDecoder().decode(bytes),
      );
      const untouched = editor.value;
      // A correction outlasts its dialog, however that is closed.
      editor.addEventListener("input", () => drafts.set(id, editor.value));
      editor.value = drafts.get(id) ?? untouched;
      const discard = button(
        "Discard it",
        () => (drafts.delete(id), (editor.value = untouched), fill(outcome)),
      );
      if (editor.value !== untouched)
        fill(outcome, row(notice("This is your correction from before."), discard));
      const again = button("Replay", replayIt, { class: "primary" });
      async function replayIt() {
        const correction =
          editor.value === untouched ? undefined : toHex(new TextEncoder().encode(editor.value));
        const question = "Once edited, it counts as yours, and merges the two persons. Go on?";
        if (correction && item.reason === "forced_merge_denied" && !confirm(question)) return;
        await load(outcome, async () => {
          const [current] = await fetchItems([id], closed);
          return [current ? await send([{ ...current, correction }]) : notice(GONE, "warn")];
        });
        again.disabled = Boolean(outcome.querySelector("[data-tone=good]"));
        if (again.disabled) drafts.delete(id);
        reload();
      }
      return [
        facts([
          ["Reason", `${item.reason}: ${shortened(item.detail, 1_000)}`],
          [
            "Received",
            `${dateTime(item.received_at)} UTC, in ${item.project} with the key ${item.key_name}`,
          ],
          ["Protocol", item.source],
        ]),
        editor,
        h(
          "details",
          {},
          h("summary", {}, counted(item.original_bytes.length / 2, "byte")),
          h("pre", { tabindex: "0" }, dump(bytes)),
        ),
        outcome,
        mayReplay &&
          row(
            again,
            quiet(
              isWhole
                ? "You can correct it first."
                : "This is its beginning. To correct it, use weir quarantine replay --file.",
            ),
          ),
      ];
    }),
  ]);
}

/** @param {Uint8Array} bytes */
function dump(bytes) {
  const lines = [];
  for (let at = 0; at < Math.min(bytes.length, MAX_DUMPED_BYTES); at += 16) {
    const some = bytes.subarray(at, at + 16);
    const text = String.fromCharCode(...some).replace(/[^ -~]/g, ".");
    lines.push(
      `${at.toString(16).padStart(4, "0")}  ${toHex(some).replace(/../g, "$& ").padEnd(48)} ${text}`,
    );
  }
  return (
    lines.join("\n") +
    (bytes.length > MAX_DUMPED_BYTES ? "\n… weir quarantine show --raw has all." : "")
  );
}
