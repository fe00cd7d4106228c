// The token, the API, and the address of the page. The token lives only as long as the tab.

const TOKEN = 'cotenant-token';
const PATIENCE_MS = 30_000;

/** @type {{ caller: Maybe<Caller>, refresh: () => void }} */
export const session = { caller: null, refresh() {} };

export const isAdmin = () => session.caller?.role === 'admin';

export const hasToken = () => sessionStorage.getItem(TOKEN) !== null;

/** @param {Maybe<string>} token */
export function setToken(token) {
  if (token === null) sessionStorage.removeItem(TOKEN);
  else sessionStorage.setItem(TOKEN, token);
  session.caller = null;
}

export class Refusal extends Error {
  /** @param {number} status @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** @param {unknown} error */
export function explain(error) {
  if (error instanceof Refusal) return error.message;
  return `The gateway does not answer (${error instanceof Error ? error.message : error}).`;
}

/**
 * @param {string} method
 * @param {string} path After `/api/v1/`.
 * @param {unknown} [body]
 * @returns {Promise<any>}
 */
export async function call(method, path, body) {
  // A header carries bytes, and the token is compared as UTF-8.
  const token = String.fromCharCode(...new TextEncoder().encode(sessionStorage.getItem(TOKEN) ?? ''));
  const response = await fetch(`api/v1/${path}`, {
    method,
    headers: { Authorization: `Bearer ${token}`, 'Content-Type': 'application/json' },
    body: body === undefined ? undefined : JSON.stringify(body),
    cache: 'no-store',
    signal: AbortSignal.timeout(PATIENCE_MS),
  });
  if (response.ok) return response.json();
  const reply = await response.json().catch(() => ({}));
  throw new Refusal(response.status, reply.error ?? `HTTP ${response.status}`);
}

/** @param {string} path @param {Record<string, Maybe<string | number>>} [query] */
export function get(path, query = {}) {
  const given = Object.entries(query).filter(([, value]) => value);
  const text = new URLSearchParams(given.map(([name, value]) => [name, String(value)])).toString();
  return call('GET', text ? `${path}?${text}` : path);
}

/** @param {string} id */
export const tenantPath = (id) => `tenants/${encodeURIComponent(id)}`;

/** From an address such as `#/tenants/acme?range=1h`. */
export function place() {
  const [path, query] = location.hash.replace(/^#\/?/, '').split('?');
  const [page, subject = ''] = path.split('/');
  return { path, page, subject, query: new URLSearchParams(query) };
}

/** The address of this page with other parameters. @param {Record<string, Maybe<string | number>>} changes */
export function here(changes) {
  const { path, query } = place();
  for (const [name, value] of Object.entries(changes)) {
    if (value) query.set(name, String(value));
    else query.delete(name);
  }
  return `#/${path}${query.size ? `?${query}` : ''}`;
}
