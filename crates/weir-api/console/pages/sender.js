// The addresses that a hot key's events come from, each of which can be blocked.
import { button, loaded, notice, openDialog, table } from "../dom.js";
import { grouped, shortened } from "../format.js";
import { literal, select } from "../state.js";

const MAX_ADDRESSES = 20;
const RECENT = "received_at > now() - INTERVAL '1 hour'";

/** @type {(key: string, block: (address: string) => Promise<unknown>) => void} */
export function openSender(key, block) {
  const [project, sender] = key.split(/:(.*)/s);
  // A partition key may end in the event's name.
  const isTheirs = `${literal(sender)} IN (distinct_id, distinct_id || ':' || event)`;
  openDialog(`Block ${shortened(sender, 100)}`, (closed, close) => [
    loaded(async () => {
      const rows = await select(
        `SELECT properties->>'$ip' AS address, count(*) FILTER (WHERE ${isTheirs}) AS events,
           count(DISTINCT distinct_id) FILTER (WHERE NOT ${isTheirs}) AS others
         FROM events WHERE ${RECENT} AND properties->>'$ip' IN (SELECT properties->>'$ip' FROM events WHERE ${RECENT} AND ${isTheirs})
         GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT ${MAX_ADDRESSES}`,
        closed,
        project,
      );
      // A cookieless visitor's key is its address, which its events do not keep.
      if (rows.length === 0 && /^(\d+\.){3}\d+$|^[\da-f]*:[\da-f]*:[\da-f:]*$/.test(sender))
        rows.push({ address: sender });
      /** @param {Record<string, any>} it */
      const action = ({ address, others }) => {
        const question = `Refuse all events from ${address}, in all projects?${others ? ` ${grouped(others)} other ids send from it too.` : ""}`;
        // An event can claim any `$ip`, even a whole network.
        return (
          /^[\da-f.:]+$/i.test(address) &&
          button("Block", () => confirm(question) && (close(), block(address)), { class: "link" })
        );
      };
      const list = table(
        rows,
        [
          ["Address", (it) => shortened(it.address)],
          ["Its events", (it) => it.events !== undefined && grouped(it.events), "number"],
          ["Other ids", (it) => it.others !== undefined && grouped(it.others), "number"],
          ["Action", action, "prose"],
        ],
        "None of its stored events of the last hour has an address.",
      );
      const about =
        "These are the $ip of its events in the last hour. A server that relays events may name its users' addresses, and blocking those does not stop it. A rule (weir rules) can drop a sender's events from anywhere.";
      return [list, notice(about)];
    }),
  ]);
}
