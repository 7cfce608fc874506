// How to send the first event.
import { get } from "../api.js";
import { card, h, notice, quiet, stack } from "../dom.js";
import { may, state } from "../state.js";

/**
 * @param {Api["ServerStatus"]} status
 * @param {AbortSignal} signal
 */
export async function snippets({ nodes }, signal) {
  if (!may("admin", null)) return [notice("An admin can give you a key to send events with.")];
  const keys = await get("keys", signal);
  const usable = keys.find(
    (it) => !it.key.revoked_at && (state.project ?? it.project) === it.project,
  );
  if (!usable) return [notice("No key is in use. Add one under Projects.", "warn")];
  const url = nodes.find((it) => it.capture_url)?.capture_url ?? "http://CAPTURE_ADDRESS";
  const [key, host] = [usable.key.value, url].map((it) => JSON.stringify(it));
  const event = `{"api_key":${key},"event":"hello","distinct_id":"me"}`;
  const all = [
    ["curl", `curl ${url}/capture -d '${event.replaceAll("'", "'\\''")}'`],
    ["posthog-js", `posthog.init(${key}, { api_host: ${host} })`],
    ["posthog-node", `new PostHog(${key}, { host: ${host} })`],
    ["PostHog for Python", `Posthog(${key}, host=${host})`],
    ["Segment for Node", `new Analytics({ writeKey: ${key}, host: ${host} })`],
    ["Segment in a browser", `AnalyticsBrowser.load({ writeKey: ${key}, cdnURL: ${host} })`],
    ["Segment for Python", `analytics.Client(${key}, host=${host})`],
  ];
  const blocks = all.map(([name, code]) =>
    h("div", {}, quiet(name), h("pre", { "data-sdk": name }, code)),
  );
  return [
    card("Send an event", quiet("This page goes on by itself when one arrives"), stack(...blocks)),
  ];
}
