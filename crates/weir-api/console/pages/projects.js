import { changeProjects, get } from "../api.js";
import {
  badge,
  button,
  card,
  field,
  form,
  h,
  load,
  notice,
  quiet,
  row,
  stack,
  table,
} from "../dom.js";
import { grouped, size, toHex } from "../format.js";
import { askForProjects, chooseProject, may, state } from "../state.js";

/** @typedef {(change: Api["ProjectChange"], said?: string) => Promise<void>} Send */

/** @type {(prefix: string, bytes: number) => string} */
const random = (prefix, bytes) => prefix + toHex(crypto.getRandomValues(new Uint8Array(bytes)));

/** @type {Page} */
export function projects(signal) {
  const [list, outcome, name] = [stack(), stack(), field("Name of a new project")];
  const reload = () =>
    load(list, async () => {
      const [keys, tokens, upstreams] = await Promise.all([
        get("keys", signal),
        get("tokens", signal),
        get("upstreams", signal),
      ]);
      return (state.project ? [state.project] : state.projects).map((project) => {
        /** @type {(it: {project: string}) => boolean} */
        const isOwn = (it) => it.project === project;
        const parts = [
          keyList(project, keys.filter(isOwn), send),
          tokenList(project, tokens.filter(isOwn), send),
        ];
        return card(
          project,
          null,
          stack(
            ...parts.flat(),
            ...upstreams.filter((it) => isOwn(it) && it.url).map(describeUpstream),
          ),
        );
      });
    });
  /** @type {Send} */
  const send = async (change, said) => {
    await load(outcome, async () => {
      await changeProjects(change);
      await askForProjects();
      if (change.change === "create" && state.project) chooseProject(change.project);
      name.value = "";
      await reload();
      return [said && notice(said, "good")];
    });
    outcome.scrollIntoView({ block: "nearest" });
  };
  reload();
  name.required = true;
  const create = () =>
    send(
      { change: "create", project: name.value.trim(), key: random("phc_", 16) },
      `Created ${name.value.trim()}.`,
    );
  return [
    h("h1", {}, "Projects and keys"),
    may("admin", null) && form(create, name, h("button", {}, "Create")),
    outcome,
    list,
  ];
}

/** @type {(key: Api["Key"]) => string} */
const kindOf = (key) => (key.is_public ? "public" : key.is_private ? "private" : "unmarked");

/** @type {(project: string, keys: Api["ListedKey"][], send: Send) => HTMLElement[]} */
function keyList(project, keys, send) {
  /** @type {(rate?: number | null) => Child} */
  const quota = (rate) => (rate ? `${size(rate)}/s` : quiet("none"));
  /** @param {Api["ListedKey"]} it */
  const actions = ({ key: { name, is_public, revoked_at } }) => {
    const question = is_public
      ? `Make ${name} private? It loses the quotas of public keys, and may force merges.`
      : `Make ${name} public? It gets quotas, and may neither force merges nor migrate history.`;
    const mark = () =>
      confirm(question) &&
      send({
        change: "set_key",
        project,
        key: name,
        is_public: !is_public,
        quota: { key: null, address: null },
        resets_quota: false,
      });
    const revoke = () =>
      confirm(`Revoke the key ${name}? Events that are sent with it will be refused.`) &&
      send({ change: "revoke_key", project, key: name });
    return revoked_at
      ? []
      : [
          button(is_public ? "Make private" : "Make public", mark, { class: "link" }),
          button("Revoke", revoke, { class: "link" }),
        ];
  };
  const list = table(
    keys,
    [
      ["Key", (it) => it.key.name],
      ["Value", (it) => h("code", {}, it.key.value)],
      ["Kind", ({ key }) => (key.revoked_at ? badge("revoked", "warn") : badge(kindOf(key)))],
      ["Quota", (it) => quota(it.rates.key)],
      ["For each address", (it) => quota(it.rates.address)],
      ["Actions", actions, "prose"],
    ],
    "",
  );
  const [name, isPublic] = [field("Name of a new key"), h("input", { type: "checkbox" })];
  name.required = true;
  const add = () =>
    send({
      change: "add_key",
      project,
      name: name.value.trim(),
      key: random("phc_", 16),
      is_public: isPublic.checked,
    });
  return [list, form(add, name, h("label", {}, isPublic, " Public"), h("button", {}, "Add key"))];
}

/** @type {(project: string, tokens: Api["ListedToken"][], send: Send) => HTMLElement[]} */
function tokenList(project, tokens, send) {
  /** @param {string} name */
  const revoke = (name) =>
    confirm(`Revoke the read token ${name}?`) && send({ change: "revoke_token", project, name });
  const list = table(
    tokens,
    [
      ["Read token", (it) => it.name],
      ["Created", (it) => it.created_at.slice(0, 10)],
      ["Action", (it) => button("Revoke", () => revoke(it.name), { class: "link" }), "prose"],
    ],
    "No read token. One lets a BI tool run SQL on this project alone.",
  );
  const name = field("Name of a new read token");
  name.required = true;
  const add = () => {
    const token = random("weir_read_", 24);
    return send(
      { change: "add_token", project, name: name.value.trim(), token },
      `Copy the token now, since it is not shown again: ${token}`,
    );
  };
  return [list, form(add, name, h("button", {}, "Create token"))];
}

/** @param {Api["UpstreamStatus"]} it */
function describeUpstream({ protocol, url, forwards, events }) {
  const terms = Object.entries(events).filter(([term, count]) => count > 0 || term === "delivered");
  const counts = terms.map(([term, count]) => `${grouped(count)} ${term}`).join(", ");
  return row(
    badge(`${protocol} upstream`),
    url,
    quiet(`${forwards ? "gets events too" : "gets no new events"}: ${counts}`),
  );
}
