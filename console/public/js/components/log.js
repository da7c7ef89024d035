/** A log that the server filters and pages, newest first. Its filters are kept in the address. */

import { h } from "../dom.js";
import { live } from "../live.js";
import { remember } from "../router.js";
import { button, field, input, select } from "./controls.js";
import { row } from "./layout.js";
import { empty } from "./states.js";

/** @import { Filters } from "../api.js" */
/** @import { Child } from "../dom.js" */
/** @import { Visit } from "../router.js" */
/** @import { Choice } from "./controls.js" */

const PAGE_SIZE = 50;
const TYPING_PAUSE_MS = 250;

/**
 * @template {{id: number}} Row
 * @param {Visit} visit
 * @param {object} log
 * @param {{name: string, label: string, choices?: Choice[], placeholder?: string}[]} log.filters
 * @param {(filters: Filters) => Promise<Row[]>} log.load
 * @param {(rows: Row[]) => Child} log.render
 * @param {() => Child} log.whenEmpty
 */
export function pagedLog(visit, { filters, load, render, whenEmpty }) {
  const values = Object.fromEntries(filters.map(({ name }) => [name, visit.query.get(name) ?? ""]));
  /** @type {number[]} The last id of each page before this one. */
  let passed = [];
  let timer = 0;

  const controls = filters.map(({ name, label, choices, placeholder }) => {
    /** @param {string} value */
    const set = (value) => {
      values[name] = value.trim();
      clearTimeout(timer);
      timer = setTimeout(apply, choices ? 0 : TYPING_PAUSE_MS);
    };
    const control = choices
      ? select([["", "Any"], ...choices], values[name] ?? "", set)
      : input(values[name], set, { type: "search", placeholder });
    return { label, control };
  });

  function apply() {
    remember(visit, values);
    turnTo([]);
  }

  function clear() {
    for (const { control } of controls) control.value = "";
    for (const { name } of filters) values[name] = "";
    apply();
  }

  /** @param {number[]} ids */
  function turnTo(ids) {
    passed = ids;
    view.reload();
  }

  /** @param {{found: Row[], before: number[]}} page One row more than fits tells that there are older ones. */
  function show({ found, before }) {
    if (!found.length && !before.length) {
      if (!Object.values(values).some(Boolean)) return whenEmpty();
      return empty("Nothing matches these filters", "Names must match exactly.", button("Clear filters", clear));
    }
    const rows = found.slice(0, PAGE_SIZE);
    const last = found.length > PAGE_SIZE ? rows.at(-1) : undefined;
    const newer = button("Newer", () => turnTo(before.slice(0, -1)), { disabled: !before.length });
    const older = button("Older", () => last && turnTo([...before, last.id]), { disabled: !last });
    return [
      render(rows),
      h("div", { class: "spread" }, h("small", {}, `Page ${before.length + 1}`), row(newer, older)),
    ];
  }

  async function loadPage() {
    const before = passed;
    return { found: await load({ ...values, before: before.at(-1), limit: PAGE_SIZE + 1 }), before };
  }

  const view = live(visit.signal, 3, loadPage, show);
  const fields = controls.map(({ label, control }) => field(label, control));
  return { elements: [h("search", { class: "filters" }, fields), view.element], filters: values };
}
