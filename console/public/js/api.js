/** The only module that talks to the server. */

/** Tells of `expired`, when the login has ended, and of `changed`, when a request has changed what pages show. */
export const events = new EventTarget();

/** @type {Api.Session | undefined} */
let current;

export class ApiError extends Error {
  /**
   * @param {number} status 0 if the server gave no answer.
   * @param {{message: string, hint?: string | null, sqlstate?: string | null}} error
   */
  constructor(status, { message, hint, sqlstate }) {
    super(message);
    this.status = status;
    this.hint = hint;
    this.sqlstate = sqlstate;
  }
}

/** @typedef {Record<string, string | number | undefined>} Filters */

export const api = {
  /** @returns {Promise<Api.Session>} */
  session: () => get("/session").then(adopt),
  /** @type {(user: string, password: string) => Promise<Api.Session>} */
  logIn: (user, password) => ask("/session", { user, password }).then(adopt),
  logOut: () => request("DELETE", "/session"),
  /** @type {(minutes: number) => Promise<Api.Overview>} */
  overview: (minutes) => get("/overview", { minutes }),

  /** @returns {Promise<Api.Table[]>} */
  tables: async () => (await get("/tables")).tables,
  /** @type {(name: string) => Promise<Api.TableDetail>} */
  table: (name) => get(path`/tables/${name}`),
  /** @type {(name: string, steps: string[]) => Promise<{steps: Api.Step[]}>} */
  planMaintenance: (name, steps) => ask(path`/tables/${name}/maintenance`, { dry_run: true, steps }),
  /** @type {(name: string, steps: string[]) => Promise<{steps: Api.Step[]}>} */
  startMaintenance: (name, steps) => change(path`/tables/${name}/maintenance`, { dry_run: false, steps }),

  /** @returns {Promise<Api.Contract[]>} */
  contracts: async () => (await get("/contracts")).contracts,
  /** @type {(name: string) => Promise<Api.ContractDetail>} */
  contract: (name) => get(path`/contracts/${name}`),
  /** @type {(name: string, limit: number) => Promise<Api.QuarantinedRecord[]>} */
  quarantine: async (name, limit) => (await get(path`/contracts/${name}/quarantine`, { limit })).records,
  /** @type {(id: number, comment?: string) => Promise<Api.IncidentDetail>} */
  undoPatch: (id, comment) => change(path`/patches/${id}/undo`, { comment }),

  /** @type {(filters: Filters) => Promise<Api.Query[]>} */
  queries: async (filters) => (await get("/queries", filters)).queries,
  /** @returns {Promise<Api.RunningQuery[]>} */
  runningQueries: async () => (await get("/queries/running")).queries,
  /** @param {string} id */
  cancel: (id) => change(path`/queries/${id}/cancel`),
  /** @type {(sql: string, catalog: string | undefined, signal: AbortSignal) => Promise<Api.Result>} */
  sql: (sql, catalog, signal) => request("POST", "/sql", { sql, catalog }, signal),

  /** @returns {Promise<Api.Config>} */
  config: () => get("/config"),
  /** @returns {Promise<Api.Version[]>} */
  versions: async () => (await get("/config/versions")).versions,
  /** @type {(changes: Api.Settings) => Promise<Api.Replayed[]>} */
  replay: async (changes) => (await ask("/config/replay", { changes })).queries,
  /** @type {(baseVersion: number, changes: Api.Settings, comment?: string) => Promise<Api.Version>} */
  save: (baseVersion, changes, comment) => change("/config/versions", { base_version: baseVersion, changes, comment }),
  /** @type {(version: number, comment?: string) => Promise<Api.Version>} */
  restore: (version, comment) => change(path`/config/versions/${version}/restore`, { comment }),
  /** @returns {Promise<{changed: string[]}>} */
  reload: () => change("/config/reload"),

  /** @type {(all: boolean) => Promise<Api.Incident[]>} */
  incidents: async (all) => (await get("/incidents", { all: String(all) })).incidents,
  /** @type {(id: string) => Promise<Api.IncidentDetail>} */
  incident: (id) => get(path`/incidents/${id}`),
  /** @type {(id: number, order: string, comment?: string) => Promise<Api.IncidentDetail>} */
  order: (id, order, comment) => change(path`/incidents/${id}/${order}`, { comment }),

  /** @type {(status?: string) => Promise<Api.Approval[]>} */
  approvals: async (status) => (await get("/approvals", { status })).approvals,
  /** @type {(id: number, decision: "approve" | "deny", comment?: string) => Promise<Api.Approval>} */
  decide: (id, decision, comment) => change(path`/approvals/${id}/${decision}`, { comment }),

  /** @type {(filters: Filters) => Promise<Api.AuditRecord[]>} */
  audit: async (filters) => (await get("/audit", filters)).records,
  /** @type {(checkpoints: string[]) => Promise<{records: number, checkpoint: string}>} */
  verifyAudit: (checkpoints) => ask("/audit/verify", { checkpoints }),

  /** @returns {Promise<Api.Engine[]>} */
  engines: async () => (await get("/engines")).engines,
  /** @returns {Promise<Api.Replicas>} */
  replicas: () => get("/replicas"),

  /** @returns {Promise<Api.Users>} */
  users: () => get("/users"),
  /** @returns {Promise<Api.Key[]>} */
  keys: async () => (await get("/keys")).keys,
  /** @type {(key: Api.Settings) => Promise<Api.Key & {secret: string}>} */
  createKey: (key) => change("/keys", key),
  /** @param {string} id */
  revokeKey: (id) => change(path`/keys/${id}/revoke`),
};

/** @param {Api.Session} session */
function adopt(session) {
  current = session;
  return session;
}

/**
 * @param {TemplateStringsArray} fixed
 * @param {(string | number)[]} segments
 */
function path(fixed, ...segments) {
  return String.raw(fixed, ...segments.map(encodeURIComponent));
}

/**
 * @param {string} route
 * @param {Filters} filters Empty ones are left out.
 */
function get(route, filters = {}) {
  const query = new URLSearchParams();
  for (const [name, value] of Object.entries(filters)) if (value) query.set(name, String(value));
  return request("GET", query.size ? `${route}?${query}` : route);
}

/**
 * A POST that changes nothing.
 * @param {string} route
 * @param {object} body
 */
function ask(route, body) {
  return request("POST", route, body);
}

/**
 * @param {string} route
 * @param {object} body
 */
async function change(route, body = {}) {
  try {
    return await request("POST", route, body);
  } finally {
    // A refusal often means that the page is out of date too.
    events.dispatchEvent(new Event("changed"));
  }
}

/**
 * @param {string} method
 * @param {string} route
 * @param {object} [body]
 * @param {AbortSignal} [signal]
 * @returns {Promise<any>} The methods of `api` say what it is.
 */
async function request(method, route, body, signal) {
  const headers = new Headers({ "X-Requested-With": "icepilot-console" });
  if (body) headers.set("Content-Type", "application/json");
  const token = method !== "GET" && current?.csrf_token;
  if (token) headers.set("X-CSRF-Token", token);
  const options = { method, headers, signal, body: body && JSON.stringify(body) };
  let response, text;
  try {
    response = await fetch(`/api/v1${route}`, { ...options, cache: "no-store" });
    text = await response.text();
  } catch {
    throw new ApiError(0, {
      message: "icepilot did not answer",
      hint: "Check that it runs, and that you can reach it.",
    });
  }
  if (response.ok) return text ? JSON.parse(text) : null;
  if (response.status === 401 && route !== "/session") events.dispatchEvent(new Event("expired"));
  if (response.status === 403 && token && (await renewToken(token))) return request(method, route, body, signal);
  throw refusal(response.status, text);
}

/**
 * A login in another tab replaces the cookie, and the token that goes with it. Tells whether to try again.
 * @param {string} used
 * @returns {Promise<boolean>}
 */
async function renewToken(used) {
  /** @type {Api.Session | null} */
  const session = await get("/session").catch(() => null);
  if (!session || session.csrf_token === used) return false;
  const isSameUser = session.user === current?.user;
  if (isSameUser) adopt(session);
  else events.dispatchEvent(new Event("expired"));
  return isSameUser;
}

/**
 * @param {number} status
 * @param {string} text Not JSON, if a proxy on the way has answered.
 */
function refusal(status, text) {
  try {
    return new ApiError(status, JSON.parse(text).error);
  } catch {
    return new ApiError(status, { message: `the server answered with status ${status}`, hint: "Its log may say why." });
  }
}
