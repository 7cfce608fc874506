// What every page knows: who is signed in, the server's latest status, and the project that is looked at.
import { completeness, get, sql } from "./api.js";

const POLL_MS = 2_000;
const POLLS_PER_PROJECTS = 5;
/** A server whose store hangs still answers within this. */
const PATIENCE_MS = 12_000;
/** Each may do all that those before it may. */
export const ROLES = /** @type {const} */ (["viewer", "analyst", "operator", "admin"]);

const news = new EventTarget();

export const state = {
  /** @type {Api["Me"] | undefined} */
  me: undefined,
  /** @type {Api["ServerStatus"] | undefined} Only for an operator of all projects. */
  status: undefined,
  /** @type {Pick<Api["Completeness"], "health" | "data_alerts"> | undefined} */
  outline: undefined,
  heardAt: 0,
  /** @type {Error | undefined} */
  failure: undefined,
  /** @type {string[]} */
  projects: [],
  /** @type {string | null} With none, all. */
  project: null,
};

/** @type {(role: Api["AccessRole"], project?: string | null) => boolean} With null, in all projects. */
export function may(role, project = state.project) {
  const held = project === null ? state.me?.everywhere : state.me?.projects[project];
  return Boolean(held && ROLES.indexOf(held) >= ROLES.indexOf(role));
}

/** Where this browser keeps the queries of whoever is signed in. */
export const historyKey = () => `history of ${state.me?.name}`;

/** @param {string | null} project A tab keeps its own choice, and a new tab begins with the last. */
export function chooseProject(project) {
  const usual = may("viewer", null) ? null : state.projects[0];
  state.project = state.projects.find((it) => it === project) ?? usual;
  [sessionStorage, localStorage].forEach((it) => it.setItem("project", state.project ?? ""));
}

/** Staleness is also judged by the clock, since a sleeping tab has made no requests. */
export const isOffline = () =>
  Boolean(state.failure) || Date.now() - state.heardAt > PATIENCE_MS + POLL_MS;

/** @type {(milliseconds: number) => Promise<void>} */
export const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

export async function askForStatus() {
  try {
    const signal = AbortSignal.timeout(PATIENCE_MS);
    state.status = may("operator", null) ? await get("status", signal) : undefined;
    state.outline = state.status ?? (await completeness({ project: state.project }, signal));
    [state.heardAt, state.failure] = [Date.now(), undefined];
  } catch (error) {
    state.failure = /** @type {Error} */ (error);
  }
  news.dispatchEvent(new Event("status"));
}

export async function askForProjects() {
  state.me = await get("me", AbortSignal.timeout(PATIENCE_MS));
  state.projects = Object.keys(state.me.projects);
  news.dispatchEvent(new Event("status"));
}

export async function keepAsking() {
  for (let turn = 1; ; turn++) {
    await pause(POLL_MS);
    await askForStatus();
    if (turn % POLLS_PER_PROJECTS === 0) askForProjects().catch((error) => (state.failure = error));
  }
}

/**
 * Calls back now, and after each attempt to learn the status.
 * @type {(signal: AbortSignal | undefined, listener: () => unknown) => void}
 */
export function onNews(signal, listener) {
  news.addEventListener("status", listener, { signal });
  listener();
}

/** @type {(signal: AbortSignal, listener: (status: Api["ServerStatus"]) => unknown) => void} */
export const onStatus = (signal, listener) =>
  onNews(signal, () => state.status && listener(state.status));

/**
 * Rows of the chosen project, as objects.
 * @param {string} query
 * @param {AbortSignal} signal
 * @returns {Promise<Record<string, any>[]>}
 */
export async function select(query, signal, project = state.project) {
  const { columns, rows, warnings, isWhole } = await sql({ sql: query, project }, signal);
  if (!isWhole) throw new Error("That is more than a page can hold. Use the command line.");
  news.dispatchEvent(new CustomEvent("warnings", { detail: warnings }));
  return rows.map((values) => Object.fromEntries(columns.map((name, at) => [name, values[at]])));
}

/**
 * The events that were received last, newest first. It looks further back only as far as it must.
 * @type {(columns: string, conditions: string[], count: number, signal: AbortSignal, project?: string | null) => Promise<Record<string, any>[]>}
 */
export async function latest(columns, conditions, count, signal, project) {
  /** @type {Record<string, any>[]} */
  let rows = [];
  for (const time of ["10 minutes", "1 day", "30 days", null]) {
    const all = [time ? `received_at > now() - INTERVAL '${time}'` : "true", ...conditions];
    const query = `SELECT ${columns} FROM events WHERE ${all.join(" AND ")} ORDER BY received_at DESC LIMIT ${count}`;
    rows = await select(query, signal, project);
    if (rows.length === count) break;
  }
  return rows;
}

/** @type {(project: string | null, signal: AbortSignal) => Promise<{events: string[], properties: string[]}>} */
export async function namesOf(project, signal) {
  const rows = await select(
    "SELECT true AS is_event, name FROM event_definitions UNION SELECT false, name FROM property_definitions ORDER BY 2",
    signal,
    project,
  );
  const [events, properties] = [true, false].map((kind) =>
    rows.filter((it) => it.is_event === kind).map((it) => it.name),
  );
  return { events, properties };
}

/** @param {(warnings: string[]) => unknown} listener Of each `select`. */
export function onWarnings(listener) {
  news.addEventListener("warnings", (event) => listener(/** @type {CustomEvent} */ (event).detail));
}

/** @param {string} text */
export function literal(text) {
  return `'${text.replaceAll("'", "''")}'`;
}

/** @type {(page: string, parameters?: Record<string, string>) => string} */
export const addressOf = (page, parameters = {}) =>
  `#${page}?${new URLSearchParams(parameters)}`.replace(/\?$/, "");

/**
 * Also shows the page anew if the address stays the same.
 * @param {string} page
 * @param {Record<string, string>} parameters
 */
export function visit(page, parameters) {
  history.pushState(null, "", addressOf(page, parameters));
  dispatchEvent(new Event("hashchange"));
}
