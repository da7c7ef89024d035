/** What a statement has answered. */

import { downloadCsv, isNumeric } from "../csv.js";
import { h, patch } from "../dom.js";
import { count } from "../format.js";
import { button } from "./controls.js";
import { row } from "./layout.js";
import { explained } from "./sql.js";
import { empty, notice } from "./states.js";
import { table } from "./table.js";

const PAGE_SIZE = 100;

/** @param {Api.Result} answer */
export function result(answer) {
  const cut = `Only the first ${count(answer.rows.length)} rows are shown and exported. A SQL client gets all.`;
  return [
    notices(answer),
    answer.is_cut && notice("warn", cut),
    answer.has_cut_cells && notice("warn", "Values over 16 KiB are cut, here and in the export."),
    answer.columns.length ? grid(answer) : empty("The statement succeeded", "It has no rows to show."),
  ];
}

/** @param {Api.Result} answer That of an EXPLAIN. */
export function explanation(answer) {
  return [notices(answer), explained(answer.rows.map((cells) => cells.join(" ")))];
}

/** @param {Api.Result} answer */
function notices(answer) {
  return answer.notices.map((text) => notice("warn", text));
}

/** @param {Api.Result} answer */
function grid({ columns, rows }) {
  const element = h("div", { class: "stack result", tabindex: -1 });
  /** @type {import("./table.js").Column<Api.Cell[]>[]} */
  const shown = columns.map((column, at) => ({
    title: column.name,
    note: column.type,
    kind: isNumeric(column) ? "number" : undefined,
    cell: (cells) => (cells[at] === null ? h("i", { class: "quiet" }, "NULL") : h("div", {}, String(cells[at]))),
  }));

  /** @param {number} from */
  function show(from) {
    const until = Math.min(from + PAGE_SIZE, rows.length);
    const place = rows.length ? `Rows ${count(from + 1)} to ${count(until)} of ${count(rows.length)}` : "No rows";
    const actions = row(
      rows.length > PAGE_SIZE && [
        button("Previous", () => show(from - PAGE_SIZE), { disabled: from === 0 }),
        button("Next", () => show(until), { disabled: until === rows.length }),
      ],
      button("Export CSV", () => downloadCsv("result.csv", columns, rows)),
    );
    const footer = h("div", { class: "spread" }, h("small", {}, place), actions);
    patch(element, h("div", { class: "capped" }, table("Rows", rows.slice(from, until), shown)), footer);
    element.querySelector(".scroller")?.scrollTo({ top: 0 });
  }

  show(0);
  return element;
}
