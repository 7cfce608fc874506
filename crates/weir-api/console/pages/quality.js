import { muteAlert } from "../api.js";
import { badge, button, card, h, load, loaded, quiet, refresh, stack, table } from "../dom.js";
import { dateTime, grouped } from "../format.js";
import { askForStatus, may, onNews, select, state } from "../state.js";

const DAY_MS = 86_400_000;
const [MUTED_DAYS, SHOWN_DAYS, MAX_SHOWN] = [30, 7, 300];

/** @type {Page} */
export function quality(signal) {
  return [h("h1", {}, "Data quality"), alerts(signal), loaded(() => violations(signal))];
}

/** @param {AbortSignal} signal */
function alerts(signal) {
  const [list, outcome] = [stack(), stack()];
  /** @param {Api["DataAlert"]} alert */
  const toggle = ({ id, muted_until }) => {
    const label = muted_until ? "Unmute" : `Mute for ${MUTED_DAYS} days`;
    const change = async () => {
      const until = new Date(Date.now() + MUTED_DAYS * DAY_MS).toISOString();
      await muteAlert({ id, until: muted_until ? null : until });
      await askForStatus();
      return [];
    };
    return button(label, () => load(outcome, change), { class: "link" });
  };
  onNews(signal, () => {
    const shown = (state.outline?.data_alerts ?? []).filter(
      (it) => !it.project || (state.project ?? it.project) === it.project,
    );
    refresh(
      list,
      table(
        shown,
        [
          ["State", (it) => (it.muted_until ? badge("muted") : badge("firing", "warn")), "prose"],
          ["What is wrong", (it) => it.message, "prose"],
          ["Action", (it) => may("operator", null) && toggle(it), "prose"],
        ],
        "No alert about data is firing.",
      ),
    );
  });
  return card("Alerts about data", quiet("They do not affect health"), stack(outcome, list));
}

/** @param {AbortSignal} signal */
async function violations(signal) {
  const since = dateTime(new Date(Date.now() - SHOWN_DAYS * DAY_MS).toISOString());
  const rows = await select(
    `SELECT project, event, path, rule, sdk, app_version, count(*) AS events, max(received_at) AS latest
     FROM violations WHERE received_at >= '${since}'
     GROUP BY project, event, path, rule, sdk, app_version ORDER BY events DESC LIMIT ${MAX_SHOWN}`,
    signal,
  );
  const hasProjects = !state.project && state.projects.length > 1;
  const list = table(
    rows,
    [
      ["Event", (it) => [it.event, hasProjects && quiet(` ${it.project}`)]],
      ["Property", (it) => it.path],
      ["Rule", (it) => it.rule],
      ["Release", (it) => `${it.sdk ?? ""} ${it.app_version ?? ""}`.trim()],
      ["Events", (it) => grouped(it.events), "number"],
      ["Latest (UTC)", (it) => dateTime(it.latest).slice(0, 16)],
    ],
    "No event has violated a plan. `weir plan infer` drafts one.",
  );
  const extent = rows.length === MAX_SHOWN ? `The ${MAX_SHOWN} most frequent in` : "In";
  return [card("Violations of the tracking plan", quiet(`${extent} ${SHOWN_DAYS} days`), list)];
}
