import { h } from "../dom.js";
import { button } from "./controls.js";

/** @import { Child } from "../dom.js" */

/**
 * @template Row
 * @typedef {object} Column
 * @property {string} title
 * @property {(row: Row) => Child} cell
 * @property {"number" | "prose" | "fill" | "actions"} [kind] Prose wraps, and a `fill` is cut to the room that is left.
 * @property {string} [note] A second line of the heading.
 * @property {(row: Row) => number | string} [rank] What it sorts by.
 */

/** @typedef {{by: string, isDescending: boolean, redraw: () => void}} Sorting Clicks on headings change it. */

/**
 * @template Row
 * @param {string} label
 * @param {Row[]} rows
 * @param {Column<Row>[]} columns
 * @param {{key?: (row: Row) => string | number, sorting?: Sorting, limit?: number}} options
 */
export function table(label, rows, columns, { key, sorting, limit } = {}) {
  /** @param {Row} row */
  const line = (row) => {
    const cells = columns.map((column) => h("td", { class: column.kind }, column.cell(row)));
    return h("tr", { "data-key": key?.(row) }, cells);
  };
  const headings = columns.map((column) => heading(column, sorting));
  const body = h("tbody", {}, sorted(rows, columns, sorting).slice(0, limit).map(line));
  const element = h("table", { "aria-label": label }, h("thead", {}, h("tr", {}, headings)), body);
  return h("div", { class: "scroller", tabindex: 0, role: "group", "aria-label": label, "data-key": label }, element);
}

/**
 * @template Row
 * @param {Column<Row>} column
 * @param {Sorting} [sorting]
 */
function heading({ title, kind, note, rank }, sorting) {
  const attributes = { scope: "col", class: kind };
  if (kind === "actions") return h("th", attributes, h("span", { class: "unseen" }, title));
  if (!(rank && sorting)) return h("th", attributes, title, note && h("small", {}, note));
  const isCurrent = sorting.by === title;
  const sort = () => {
    sorting.isDescending = isCurrent ? !sorting.isDescending : kind === "number";
    sorting.by = title;
    sorting.redraw();
  };
  const order = isCurrent && (sorting.isDescending ? "descending" : "ascending");
  return h("th", { ...attributes, "aria-sort": order }, button(title, sort, { class: "bare" }));
}

/**
 * @template Row
 * @param {Row[]} rows
 * @param {Column<Row>[]} columns
 * @param {Sorting} [sorting]
 */
function sorted(rows, columns, sorting) {
  const rank = columns.find((column) => column.title === sorting?.by)?.rank;
  if (!rank) return rows;
  const direction = sorting?.isDescending ? -1 : 1;
  return rows.toSorted((a, b) => direction * (Number(rank(a) > rank(b)) - Number(rank(a) < rank(b))));
}
