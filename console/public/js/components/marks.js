/** Small pieces of a line: statuses, times and names. */

import { h } from "../dom.js";
import { moment, relative, UNKNOWN, words } from "../format.js";
import { href } from "../router.js";

/** @import { Child } from "../dom.js" */

/** @typedef {"good" | "warn" | "bad" | "info" | "plain"} Tone */

/** @type {[Tone, string][]} */
const STATUSES = [
  ["good", "healthy ok succeeded up active resolved approved used admitted chosen passed"],
  ["warn", "warning medium high rejected pending recovering yielded unknown orphaned detected awaiting_approval"],
  ["warn", "needs_approval refusal open"],
  ["bad", "critical failed failing down escalated denied refused login_failed write_failed gap"],
  ["info", "low running suggested repairing verifying undoing moved config key approval draft drift"],
];

/**
 * @param {string} status Of anything: the same word has the same color everywhere.
 * @returns {Tone}
 */
export function toneOf(status) {
  return STATUSES.find(([, statuses]) => statuses.split(" ").includes(status))?.[0] ?? "plain";
}

/**
 * @param {string} status
 * @param {string} label
 */
export function badge(status, label = status === "ok" ? "OK" : words(status)) {
  return h("span", { class: `badge ${toneOf(status)}` }, label);
}

/** @param {Child[]} names */
export function chips(names) {
  const items = names.map((name) => h("span", { class: "chip" }, name));
  return names.length ? h("span", { class: "chips" }, items) : UNKNOWN;
}

/** @param {string | null} at */
export function time(at) {
  return at ? h("time", { datetime: at, title: moment(at) }, relative(at)) : UNKNOWN;
}

/**
 * A second, quieter line.
 * @param {Child} text
 */
export function aside(text) {
  return text && h("small", {}, text);
}

/** @param {number} id */
export function incidentLink(id) {
  return h("a", { href: href("incidents", id) }, `Incident ${id}`);
}

/** @param {string} name */
export function tableLink(name) {
  return h("a", { href: href("tables", name) }, name);
}
