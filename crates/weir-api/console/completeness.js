// Why a chart may lack events that were sent.
import { completeness } from "./api.js";
import { h, notice } from "./dom.js";
import { counted, grouped } from "./format.js";
import { select } from "./state.js";

/** Under steady traffic some events are always on their way, for less than this. */
const NOTABLE_SECONDS = 5;

/** @typedef {(since?: string) => Promise<Child>} Caveat The notice for a chart that begins on a day. */

/**
 * Call it before the chart's query, so that what was pending then is named.
 * @type {(project: string | null, signal: AbortSignal) => Promise<Caveat>}
 */
export async function caveatsOf(project, signal) {
  const [state] = await Promise.allSettled([completeness({ project }, signal)]);
  const query =
    "SELECT received_at::date + 1 AS until, count(*) AS items FROM quarantine GROUP BY 1";
  const quarantine = Promise.allSettled([select(query, signal, project)]);
  return async (since = "") => {
    const [days] = await quarantine;
    if (state.status === "rejected" || days.status === "rejected") {
      const { reason } = /** @type {PromiseRejectedResult} */ (
        state.status === "rejected" ? state : days
      );
      return notice(`It is not known whether this is complete. ${reason.message}`, "warn");
    }
    const { health, pending_seconds, problems, data_alerts } = state.value;
    const items = days.value.reduce((sum, it) => sum + (it.until >= since ? it.items : 0), 0);
    const reasons = [
      pending_seconds >= NOTABLE_SECONDS &&
        `Events are pending: the oldest has waited ${grouped(pending_seconds)} s to be stored.`,
      items > 0 &&
        h("a", { href: "#quarantine" }, `${counted(items, "item")} in quarantine may belong here.`),
      health === "unknown" && "Weir cannot tell whether events are moving.",
      ...problems.map((it) => `An alert is open: ${it}`),
      ...data_alerts.map((it) => !it.muted_until && `An alert is open: ${it.message}`),
    ].filter(Boolean);
    return (
      reasons.length > 0 &&
      h(
        "div",
        { class: "notice incomplete", "data-tone": "warn", role: "status" },
        h("b", {}, "This may be incomplete."),
        ...reasons.map((it) => h("p", {}, it)),
      )
    );
  };
}
