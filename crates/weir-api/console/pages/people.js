// Named tokens, and the audit log.
import { auditLog, changePeople, get } from "../api.js";
import {
  badge,
  button,
  card,
  choice,
  field,
  form,
  h,
  labelled,
  load,
  loaded,
  notice,
  quiet,
  stack,
  table,
} from "../dom.js";
import { dateTime, grouped } from "../format.js";
import { ROLES, state, visit } from "../state.js";

const DAY_MS = 86_400_000;
const MAX_ENTRIES = 500;
const MEANINGS =
  "A viewer reads. An analyst also saves charts and views, and exports. An operator also runs the pipeline. An admin also erases, and manages keys and tokens.";

/** @param {Api["Rights"]} rights */
const describe = ({ everywhere, projects }) =>
  [
    everywhere && `${everywhere} in all projects`,
    ...Object.entries(projects).map(([project, role]) => `${role} in ${project}`),
  ]
    .filter(Boolean)
    .join(", ");

/** @type {Page} */
export function people(signal) {
  const outcome = stack();
  /** @param {Api["PeopleChange"]} change */
  const send = (change) =>
    load(outcome, async () => {
      const { token } = await changePeople(change);
      name.value = "";
      await load(list, rows);
      return [token && notice(`Copy the token now, since it is not shown again: ${token}`, "good")];
    });
  /** @param {Api["ListedPerson"]} it */
  const revoke = (it) =>
    confirm(`Revoke the access of ${it.name}?`) && send({ change: "revoke_token", name: it.name });
  /** @param {Api["ListedPerson"]} it */
  const expiry = ({ expires_at }) =>
    !expires_at
      ? "Never"
      : Date.parse(expires_at) < Date.now()
        ? badge("expired", "warn")
        : dateTime(expires_at).slice(0, 16);
  /** @returns {Promise<Child[]>} */
  const rows = async () => [
    table(
      await get("people", signal),
      [
        ["Name", (it) => [it.name, it.is_session && quiet(" signed in")]],
        ["Role", (it) => describe(it.rights)],
        ["Expires (UTC)", expiry],
        ["Action", (it) => button("Revoke", () => revoke(it), { class: "link" }), "prose"],
      ],
      "Only the admin token can sign in so far.",
    ),
  ];
  const [list, name] = [loaded(rows), field("Name")];
  name.required = true;
  const role = choice(
    "Role",
    ROLES.map((it) => [it, it]),
    "viewer",
  );
  const days = choice(
    "Expires",
    [
      ["7", "In 7 days"],
      ["90", "In 90 days"],
      ["365", "In a year"],
      ["", "Never"],
    ],
    "90",
  );
  const boxes = state.projects.map((value) => h("input", { type: "checkbox", value }));
  const create = () => {
    const projects = boxes.filter((it) => it.checked).map((it) => it.value);
    return send({
      change: "create_token",
      name: name.value.trim(),
      role: /** @type {Api["AccessRole"]} */ (role.value),
      projects: projects.length > 0 ? projects : null,
      expires_at: days.value
        ? new Date(Date.now() + Number(days.value) * DAY_MS).toISOString()
        : null,
    });
  };
  const limits = h(
    "fieldset",
    {},
    h("legend", {}, "Only in these projects"),
    ...boxes.map((it) => h("label", {}, it, ` ${it.value}`)),
  );
  const fields = form(
    create,
    labelled(name, "Who uses it"),
    labelled(role),
    labelled(days),
    limits,
    h("button", {}, "Create token"),
  );
  return [
    h("h1", {}, "People"),
    card("A new token", null, stack(fields, quiet(MEANINGS), outcome)),
    card("Tokens", null, list),
  ];
}

/** @type {Page} */
export function audit(signal, parameters) {
  const who = field("Only this name", parameters.get("who"));
  const list = loaded(async () => {
    const entries = await auditLog(
      { project: state.project, who: who.value.trim() || null, limit: MAX_ENTRIES },
      signal,
    );
    const shown = table(
      entries.toReversed(),
      [
        ["When (UTC)", (it) => dateTime(it.at)],
        ["Who", (it) => it.who],
        ["What", (it) => [it.action, it.times > 1 && quiet(` ${grouped(it.times)} times`)]],
        ["Project", (it) => it.project],
        ["Detail", (it) => it.detail, "prose"],
      ],
      "Nothing has been changed, exported or erased.",
    );
    return [
      card("The latest", entries.length === MAX_ENTRIES && quiet("weir audit-log has more"), shown),
    ];
  });
  return [
    h("h1", {}, "Audit log"),
    form(() => visit("audit", { who: who.value }), who, h("button", {}, "Filter")),
    list,
  ];
}
