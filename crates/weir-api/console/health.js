// Verdicts in words and colours.

/** @type {(verdict: string) => Tone} */
export const toneOf = (verdict) =>
  ["ok", "stored"].includes(verdict)
    ? "good"
    : ["stalled", "offline", "missing"].includes(verdict)
      ? "bad"
      : ["degraded", "unknown", "lagging", "rewound", "quarantined"].includes(verdict)
        ? "warn"
        : "plain";

/** @type {Record<Api["Health"], string>} */
const SENTENCES = {
  ok: "Events are moving, and every one is accounted for.",
  degraded: "Something needs your attention.",
  stalled: "Events have stopped moving.",
  unknown: "Weir cannot tell whether events are moving.",
};

/** @param {Api["ServerStatus"]} status */
export function sentenceOf({ health, accounting }) {
  if (health === "degraded" && accounting.unexplained !== 0)
    return "Some events are not accounted for.";
  if (health === "ok" && accounting.accepted === 0)
    return "Weir is ready, and waits for its first event.";
  return SENTENCES[health];
}
