/** Tables' names, as SQL spells them and as a list to pick from. */

import { button, field, input } from "../../components/controls.js";
import { h, replace } from "../../dom.js";

const NAMES_SHOWN = 200;

/** @param {string} table Its full name. */
export function selectFrom(table) {
  return `SELECT * FROM ${quoted(table)} LIMIT 100`;
}

/** @param {string} table */
export function quoted(table) {
  const parts = table.split(".");
  const names = [parts.slice(0, 1), parts.slice(1, -1), parts.slice(-1)].map((part) => part.join("."));
  return names.map((name) => (/^[a-z_][a-z0-9_]*$/.test(name) ? name : `"${name.replaceAll('"', '""')}"`)).join(".");
}

/**
 * @param {Api.Table[]} tables
 * @param {(name: string) => void} insert
 */
export function tableList(tables, insert) {
  const list = h("ul", { class: "names" });
  const show = (part = "") => {
    const found = tables.filter(({ name }) => name.toLowerCase().includes(part.toLowerCase())).slice(0, NAMES_SHOWN);
    const items = found.map(({ name }) =>
      button(name, () => insert(name), { class: "bare", title: "Insert its name" }),
    );
    replace(list, found.length ? items.map((item) => h("li", {}, item)) : h("li", { class: "quiet" }, "None found."));
  };
  show();
  return [field("Find a table", input("", show, { type: "search" })), list];
}
