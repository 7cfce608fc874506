// Calls to the admin API. The token is in this tab's storage and goes in a header, so no request
// from another page can carry it.
import { parseExactly } from "./format.js";

export const token = {
  get: () => sessionStorage.getItem("token"),
  /** @param {string | null} value */
  set: (value) =>
    value ? sessionStorage.setItem("token", value) : sessionStorage.removeItem("token"),
};

export class Failure extends Error {
  /**
   * @param {string} message
   * @param {number} status
   */
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

/**
 * @param {string} path
 * @param {unknown} body With none, it is a GET.
 * @param {AbortSignal} [signal]
 */
async function request(path, body, signal) {
  const headers = { authorization: `Bearer ${token.get()}`, "content-type": "application/json" };
  const content = body === undefined ? {} : { method: "POST", body: JSON.stringify(body) };
  const response = await fetch(`api/${path}`, {
    headers,
    signal,
    cache: "no-store",
    ...content,
  }).catch((error) => {
    throw error.name === "AbortError" ? error : new Failure("The server does not answer.", 0);
  });
  if (response.ok) return response;
  const text = await response.text();
  const isWeirs = response.headers.get("content-type") === "application/json";
  throw new Failure(
    isWeirs ? JSON.parse(text).message : `${response.status}: ${text.slice(0, 200)}`,
    response.status,
  );
}

/**
 * @typedef {{
 *   status: Api["ServerStatus"], doctor: Api["Diagnosis"], keys: Api["ListedKey"][], tokens: Api["ListedToken"][],
 *   blocked: string[], upstreams: Api["UpstreamStatus"][], history: Api["Moment"][],
 *   destinations: Api["DestinationStatus"][], me: Api["Me"], charts: Api["Chart"][],
 *   people: Api["ListedPerson"][], "sign-in": boolean
 * }} Readable
 */

/**
 * @template {keyof Readable} Path
 * @param {Path} path
 * @param {AbortSignal} [signal]
 * @param {string} query
 * @returns {Promise<Readable[Path]>}
 */
export async function get(path, signal, query = "") {
  return (await request(path + query, undefined, signal)).json();
}

/** @type {(change: Api["ProjectChange"]) => Promise<unknown>} */
export const changeProjects = (change) => request("projects", change);

/** @type {(path: string, body: unknown, signal?: AbortSignal) => Promise<any>} */
const ask = async (path, body, signal) => (await request(path, body, signal)).json();

/** @type {() => Promise<Api["SignInStarted"]>} */
export const startSignIn = () => ask("sign-in/start", {});

/** @type {(it: Api["FinishSignIn"]) => Promise<Api["IssuedToken"]>} */
export const finishSignIn = (it) => ask("sign-in/finish", it);

/** @type {(signal: AbortSignal) => Promise<unknown>} */
export const endSession = (signal) => request("sign-out", {}, signal);

/** @type {(change: Api["PeopleChange"]) => Promise<Api["IssuedToken"]>} */
export const changePeople = (change) => ask("people", change);

/** @type {(it: Api["AuditLogRequest"], signal: AbortSignal) => Promise<Api["AuditEntry"][]>} */
export const auditLog = (it, signal) => ask("audit-log", it, signal);

/** @type {(change: Api["ChangeChart"]) => Promise<unknown>} */
export const changeChart = (change) => request("charts", change);

/** @type {(it: Api["CompletenessRequest"], signal: AbortSignal) => Promise<Api["Completeness"]>} */
export const completeness = (it, signal) => ask("completeness", it, signal);

/** @type {(it: Api["MuteAlert"]) => Promise<unknown>} */
export const muteAlert = (it) => request("alerts/mute", it);

/** @type {(it: Api["AddDestination"]) => Promise<Api["AddedDestination"]>} */
export const addDestination = (it) => ask("destinations", it);

/** @type {(change: Api["ChangeDestination"]) => Promise<unknown>} */
export const changeDestination = (change) => request("destinations/change", change);

/** @type {(it: Api["DestinationName"], signal: AbortSignal) => Promise<unknown>} */
export const testDestination = (it, signal) => firstResult("destinations/test", it, signal);

/** @type {(it: Api["FailuresRequest"], signal: AbortSignal) => Promise<Api["RejectedEvent"][]>} */
export const listFailures = (it, signal) => ask("destinations/failures", it, signal);

/** @type {(piece: Api["ReplayPiece"]) => Promise<(string | null)[]>} */
export const replay = (piece) => ask("quarantine/replay", piece);

/** @type {(who: Api["PersonRequest"], signal: AbortSignal) => Promise<Api["Person"]>} */
export const showPerson = async (who, signal) =>
  parseExactly(await (await request("persons/show", who, signal)).text());

/** @type {(it: Api["FindRequest"], signal: AbortSignal) => Promise<Api["Found"]>} */
export const findPersons = (it, signal) => firstResult("persons/find", it, signal);

/** @type {(who: Api["PersonRequest"]) => Promise<Api["Split"]>} */
export const splitPerson = (who) => ask("persons/split", who);

/** @type {(it: Api["EraseRequest"]) => Promise<Api["Erased"]>} */
export const erase = (it) => firstResult("erasures", it, new AbortController().signal);

/**
 * Each record as the text that the server has written, so that no number is rounded.
 * @type {(who: Api["PersonRequest"], signal: AbortSignal) => AsyncGenerator<string>}
 */
export async function* exportPerson(who, signal) {
  const start = '{"result":';
  for await (const line of lines("persons/export", who, signal)) {
    if (line.startsWith(start)) yield line.slice(start.length, -1);
    else if (JSON.parse(line).error) throw new Failure(JSON.parse(line).error, 200);
  }
}

/** @type {(filter: Api["TailRequest"], signal: AbortSignal) => AsyncGenerator<Api["Tailed"]>} */
export const tail = (filter, signal) => results("tail", filter, signal);

/** @type {(search: Api["TraceRequest"], signal: AbortSignal) => Promise<Api["Trace"]>} */
export const trace = (search, signal) => firstResult("trace", search, signal);

/** @type {(path: string, body: unknown, signal: AbortSignal) => Promise<any>} */
async function firstResult(path, body, signal) {
  for await (const result of results(path, body, signal)) return result;
  throw new Failure("The answer was cut short.", 0);
}

/**
 * @param {string} path
 * @param {unknown} body
 * @param {AbortSignal} signal
 */
async function* lines(path, body, signal) {
  const reader = (await request(path, body, signal)).body
    ?.pipeThrough(new TextDecoderStream())
    .getReader();
  let rest = "";
  try {
    for (let chunk; (chunk = (await reader?.read())?.value) !== undefined;) {
      const parts = chunk.split("\n");
      parts[0] = rest + parts[0];
      rest = parts.pop() ?? "";
      yield* parts;
    }
  } catch (error) {
    throw signal.aborted ? error : new Failure("The answer was cut short.", 0);
  } finally {
    // Cancelling ends the server's work. A stream that has already failed rejects again.
    await Promise.allSettled([reader?.cancel()]);
  }
}

/** @type {(path: string, body: unknown, signal: AbortSignal) => AsyncGenerator<any>} */
async function* results(path, body, signal) {
  for await (const line of lines(path, body, signal)) {
    const { result, error } = JSON.parse(line);
    if (error) throw new Failure(error, 200);
    if (result) yield result;
  }
}

export const MAX_ROWS = 100_000;
const MAX_CHARACTERS = 64 << 20;

/** @typedef {{columns: string[], types: string[], rows: any[][], warnings: string[], isWhole: boolean}} Answer */

/**
 * Runs a query, and stops at the most rows that a page should hold.
 * @param {Api["Query"]} query
 * @param {AbortSignal} signal
 */
export async function sql(query, signal, path = "sql") {
  /** @type {Answer} */
  const answer = { columns: [], types: [], rows: [], warnings: [], isWhole: false };
  let characters = 0;
  for await (const line of lines(path, query, signal)) {
    if (line.startsWith("[")) {
      if (answer.rows.length === MAX_ROWS || (characters += line.length) > MAX_CHARACTERS)
        return answer;
      answer.rows.push(parseExactly(line));
      continue;
    }
    const { warning, error, rows, ...head } = JSON.parse(line);
    if (error) throw new Failure(error, 200);
    if (rows !== undefined) return { ...answer, isWhole: true };
    if (warning) answer.warnings.push(warning);
    Object.assign(answer, head);
  }
  throw new Failure("The answer was cut short.", 0);
}
