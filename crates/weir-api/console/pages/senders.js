import { changeProjects, get } from "../api.js";
import {
  badge,
  button,
  card,
  field,
  form,
  h,
  load,
  loaded,
  quiet,
  refresh,
  stack,
  table,
} from "../dom.js";
import { grouped, shortened } from "../format.js";
import { askForStatus, onStatus, state } from "../state.js";
import { openSender } from "./sender.js";

/** @type {Page} */
export function senders(signal) {
  const [lists, outcome, [blocked, block]] = [stack(), stack(), blockList(signal)];
  /**
   * @param {"force_overflow" | "lift_overflow"} change
   * @param {string} key A project's name, or that and a sender.
   */
  const reroute = (change, key) =>
    load(outcome, async () => {
      await changeProjects({
        change,
        project: key.split(":")[0],
        sender: key.includes(":") ? key : null,
      });
      await askForStatus();
      return [];
    });
  /** @type {(key: string) => boolean} */
  const isShown = (key) => !state.project || key.split(":")[0] === state.project;
  /** @type {(label: string, change: "force_overflow" | "lift_overflow", key: string) => HTMLElement} */
  const action = (label, change, key) => {
    // The rows reorder, so a click may land on the wrong row.
    const isMeant = () =>
      change === "lift_overflow" ||
      confirm(
        `Force ${shortened(key)} to overflow? Its events will change no person until you lift that.`,
      );
    const attributes = { class: "link", "aria-label": `${label}: ${key}` };
    return button(label, () => isMeant() && reroute(change, key), attributes);
  };

  onStatus(signal, ({ hot_keys, forced_overflow }) => {
    const hot = table(
      hot_keys.filter((it) => isShown(it.key)),
      [
        ["Key", (it) => shortened(it.key)],
        ["Events", (it) => grouped(it.events), "number"],
        ["To overflow", (it) => grouped(it.overflowed), "number"],
        [
          "Action",
          ({ key }) => [
            button("Block…", () => openSender(key, block), {
              class: "link",
              "aria-label": `Block: ${key}`,
            }),
            " ",
            forced_overflow.includes(key)
              ? badge("forced")
              : action("Force to overflow", "force_overflow", key),
          ],
          "prose",
        ],
      ],
      "No sender has had a hundred events in the last minute.",
    );
    const forced = table(
      forced_overflow.filter(isShown),
      [
        ["Key", (key) => (key.includes(":") ? key : `${key} (all of it)`)],
        ["Action", (key) => action("Lift", "lift_overflow", key), "prose"],
      ],
      "Nothing is forced.",
    );
    refresh(
      lists,
      card("The hottest", quiet("Of the last minute or two"), hot),
      card("Forced to overflow", quiet("Stored in no order, and changing no person"), forced),
    );
  });
  return [h("h1", {}, "Hot keys"), outcome, lists, blocked];
}

/** @type {(signal: AbortSignal) => [HTMLElement, (address: string) => Promise<void>]} With the way to add to it. */
function blockList(signal) {
  const [input, outcome] = [field("Address or network"), stack()];
  /** @type {(change: "block" | "unblock", network: string) => Promise<void>} */
  const send = (change, network) =>
    load(outcome, async () => {
      const withPrefix = network.includes("/")
        ? network
        : `${network}/${network.includes(":") ? 128 : 32}`;
      await changeProjects({ change, networks: [withPrefix] });
      input.value = "";
      await load(list, rows);
      return [];
    });
  /** @returns {Promise<Child[]>} */
  const rows = async () => [
    table(
      await get("blocked", signal),
      [
        ["Network", (it) => it],
        [
          "Action",
          (it) => button("Unblock", () => send("unblock", it), { class: "link" }),
          "prose",
        ],
      ],
      "No address is blocked.",
    ),
  ];
  const list = loaded(rows);
  const block = () => {
    const network = input.value.trim();
    const question = `Refuse the events of every address in the network ${network}?`;
    return (!network.includes("/") || confirm(question)) && send("block", network);
  };
  input.required = true;
  const element = card(
    "Block list",
    form(block, input, h("button", {}, "Block")),
    stack(outcome, list),
  );
  return [element, (address) => send("block", address)];
}
