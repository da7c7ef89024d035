/** Addresses are `#/PAGE`, or `#/PAGE/ITEM`, and perhaps `?filters`. */

/** @typedef {{page: string, item: string, query: URLSearchParams}} Route */

/**
 * What a page is built from. `signal` aborts when the reader leaves it.
 * @typedef {Route & {session: Api.Session, signal: AbortSignal}} Visit
 */

/** @returns {Route} */
export function currentRoute() {
  const [, page = "", item = "", query = ""] = /^#\/?([^/?]*)\/?([^?]*)\??(.*)$/.exec(location.hash) ?? [];
  return { page, item: decode(item), query: new URLSearchParams(query) };
}

/**
 * @param {string} page
 * @param {string | number} item
 * @param {Record<string, string>} filters
 */
export function href(page, item = "", filters = {}) {
  const query = new URLSearchParams(Object.entries(filters).filter(([, value]) => value));
  return `#/${page}${item === "" ? "" : `/${encodeURIComponent(item)}`}${query.size ? `?${query}` : ""}`;
}

/**
 * Puts the page's filters in its address, without leaving it.
 * @param {Visit} visit
 * @param {Record<string, string>} filters
 */
export function remember(visit, filters) {
  if (!visit.signal.aborted) history.replaceState(null, "", href(visit.page, visit.item, filters));
}

/** @param {string} address If it is the current one, its page is built anew. */
export function go(address) {
  if (location.hash === address) window.dispatchEvent(new Event("hashchange"));
  else location.hash = address;
}

/** @param {string} segment */
function decode(segment) {
  try {
    return decodeURIComponent(segment);
  } catch {
    return segment;
  }
}
