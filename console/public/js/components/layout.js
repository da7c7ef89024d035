/** The blocks that pages are made of. */

import { h } from "../dom.js";

/** @import { Child, Children } from "../dom.js" */

/**
 * @param {string} title
 * @param {{about?: Child, actions?: Child, parent?: [label: string, href: string]}} parts
 */
export function pageHeader(title, { about, actions, parent } = {}) {
  const back = parent && h("a", { class: "back", href: parent[1] }, parent[0]);
  const heading = h("div", {}, back, h("h1", { tabindex: -1 }, title), about && h("p", {}, about));
  return h("div", { class: "page-header spread" }, heading, actions && row(actions));
}

/**
 * @param {string} title
 * @param {{about?: Child, actions?: Child}} parts
 * @param {Children} children
 */
export function card(title, { about, actions }, ...children) {
  const heading = h("div", {}, h("h2", {}, title), about && h("small", {}, about));
  const header = h("div", { class: "spread" }, heading, actions && row(actions));
  return h("section", { class: "card", "aria-label": title, "data-key": title }, header, children);
}

/** @param {Children} children */
export function row(...children) {
  return h("div", { class: "row" }, children);
}

/**
 * @param {"halves" | "main-and-side"} widths
 * @param {Children} children
 */
export function columns(widths, ...children) {
  return h("div", { class: `columns ${widths}` }, children);
}

/** @param {[label: string, figure: Child, note?: Child][]} figures */
export function tiles(figures) {
  const items = figures.map(([label, figure, note]) =>
    h("div", { class: "tile" }, h("dt", {}, label), h("dd", { class: "figure" }, figure), h("dd", {}, note)),
  );
  return h("dl", { class: "tiles" }, items);
}

/** @param {[label: string, value: Child][]} pairs Those without a value are left out. */
export function facts(pairs) {
  const items = pairs.map(([label, value]) => value && h("div", {}, h("dt", {}, label), h("dd", {}, value)));
  return h("dl", { class: "facts" }, items);
}

/**
 * @param {string} summary
 * @param {Children} children
 */
export function disclosure(summary, ...children) {
  return h("details", {}, h("summary", {}, summary), children);
}
