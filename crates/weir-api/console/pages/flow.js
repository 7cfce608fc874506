// The pipeline as stages, and its partitions as a heat map.
import { card, h, quiet } from "../dom.js";
import { compact, counted, grouped, percent, size } from "../format.js";
import { toneOf } from "../health.js";

/** Rates are averaged over this many samples. */
const RECENT = 5;

/**
 * @param {Api["ServerStatus"]} status
 * @param {Api["Moment"][]} moments
 */
export function stages({ accounting, queues, topics, upstreams, store }, moments) {
  /** @param {"accepted_rate" | "processed_rate" | "stored_rate"} name */
  const rate = (name) => {
    const rates = moments.slice(-RECENT).flatMap((it) => it[name] ?? []);
    return rates.length > 0
      ? compact(Math.round((10 * rates.reduce((a, b) => a + b)) / rates.length) / 10)
      : "–";
  };
  /** @type {(title: string, figure: string, unit: string, own: RegExp) => HTMLElement} */
  const stage = (title, figure, unit, own) =>
    h(
      "li",
      {},
      h("h2", {}, title),
      h("div", { class: "figure" }, h("b", {}, figure), unit),
      ...queues.filter((it) => own.test(it.queue)).map(queue),
    );
  const waiting = upstreams.reduce((sum, it) => sum + it.events.pending, 0);
  return h(
    "ol",
    { class: "stages" },
    stage("Capture", rate("accepted_rate"), "accepted a second", /^(bodies|appends)/),
    stage(
      "Log",
      grouped(accounting.pending),
      `pending, in ${counted(topics.length, "topic")}`,
      /^log/,
    ),
    stage("Pipeline", rate("processed_rate"), "processed a second", /^(workers|persons)/),
    stage(
      store === "clickhouse" ? "ClickHouse" : "Store",
      rate("stored_rate"),
      "stored a second",
      /^(disk|queries)/,
    ),
    upstreams.some((it) => it.url) &&
      stage("Upstreams", grouped(waiting), "copies wait", /^forward/),
  );
}

/** @param {Api["QueueStatus"]} it */
function queue({ queue: name, held, capacity, is_alerting }) {
  const [share, amount] = [percent(held / capacity), name === "queries" ? grouped : size];
  return h(
    "div",
    { class: "queue", title: `${name}: ${amount(held)} of ${amount(capacity)}` },
    h("span", {}, name),
    h("span", { class: "bar", "--share": share, "data-tone": is_alerting && "warn" }),
    h("span", { class: "number" }, share),
  );
}

/** Remembers earlier commits, since a cell's shade is its partition's pace. */
export function heatMap() {
  /** @type {Map<string, number>[]} */
  let past = [];
  return (/** @type {Api["ServerStatus"]} */ { topics }) => {
    const commits = topics.flatMap(({ topic, partitions }) =>
      partitions.map((it) => /** @type {const} */ ([`${topic}/${it.partition}`, it.committed])),
    );
    past = [...past.slice(-RECENT), new Map(commits)];
    const moved = new Map(commits.map(([name, now]) => [name, now - (past[0].get(name) ?? now)]));
    // Canaries alone must not make a partition look busy.
    const most = Math.max(20, ...moved.values());
    const lines = topics.flatMap(({ topic, partitions }) => {
      const cells = partitions.map(({ partition, verdict, pending, lag_seconds }) => {
        const count = moved.get(`${topic}/${partition}`) ?? 0;
        const title = `Partition ${partition}: ${verdict}, ${grouped(pending)} pending for ${lag_seconds} s, ${counted(count, "record")} lately`;
        const look = {
          title,
          "aria-label": title,
          "data-tone": verdict !== "ok" && toneOf(verdict),
          "--share": percent(count / most),
        };
        return h("li", look, verdict === "ok" ? compact(pending) : `${compact(pending)}!`);
      });
      return [h("span", {}, topic), h("ol", {}, ...cells)];
    });
    return card(
      "Partitions",
      quiet("Pending events; a stronger shade is busier"),
      h("div", { class: "heat" }, ...lines),
    );
  };
}
