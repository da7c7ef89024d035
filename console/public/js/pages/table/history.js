/** What was done to a table: maintenance operations, and commits. */

import { card } from "../../components/layout.js";
import { aside, badge, time } from "../../components/marks.js";
import { empty } from "../../components/states.js";
import { table } from "../../components/table.js";
import { h } from "../../dom.js";
import { bytes, count, duration, percent, short, UNKNOWN, words } from "../../format.js";

/** @import { Column } from "../../components/table.js" */

/** @type {Column<Api.Operation>[]} */
const OPERATION_COLUMNS = [
  {
    title: "Operation",
    kind: "prose",
    cell: ({ kind, sort_columns, reason, error }) => [
      h(
        "strong",
        {},
        words(kind),
        sort_columns.length > 0 && `${kind === "sort" ? "" : ", sorted"} by ${sort_columns.join(", ")}`,
      ),
      aside(reason),
      error && h("small", { class: "problem" }, error),
    ],
  },
  {
    title: "Status",
    cell: ({ status, progress }) => [
      badge(status),
      status === "running" && h("progress", { value: progress, "aria-label": "Progress" }),
    ],
  },
  { title: "Started", cell: (it) => [time(it.started_at), aside(it.requested_by && `by ${it.requested_by}`)] },
  {
    title: "Took",
    kind: "number",
    cell: (it) => duration(it.finished_at ? Date.parse(it.finished_at) - Date.parse(it.started_at) : null),
  },
  beforeAndAfter("Files", "files", count),
  beforeAndAfter("Size", "bytes", bytes),
  beforeAndAfter("Rows", "rows", short),
  { title: "Less to scan", kind: "number", cell: (it) => percent(it.measured_saving) },
];

/** @type {Column<Api.Snapshot>[]} */
const SNAPSHOT_COLUMNS = [
  { title: "Snapshot", cell: ({ id }) => h("code", {}, id) },
  { title: "Committed", cell: (it) => time(it.committed_at) },
  { title: "Operation", cell: (it) => words(it.operation) },
  { title: "Writer", kind: "prose", cell: (it) => it.writer },
  { title: "Rows added", kind: "number", cell: (it) => count(it.added_rows) },
  { title: "Rows removed", kind: "number", cell: (it) => count(it.deleted_rows) },
  { title: "Files after", kind: "number", cell: (it) => count(it.total_files) },
];

/** @param {Api.Operation[]} rows */
export function operations(rows) {
  const body = rows.length
    ? table("Operations", rows, OPERATION_COLUMNS, { key: ({ id }) => id })
    : empty("No maintenance yet", "Choose Maintain to see what it would do, before anything changes.");
  return card("Operations", { about: "The latest maintenance, with figures before and after" }, body);
}

/** @param {Api.Snapshot[]} rows */
export function snapshots(rows) {
  const body = rows.length
    ? h("div", { class: "capped" }, table("Snapshots", rows, SNAPSHOT_COLUMNS, { key: ({ id }) => id }))
    : empty("No snapshots", "Each commit to the table makes one.");
  return card("Snapshots", { about: "The latest commits" }, body);
}

/**
 * @param {string} title
 * @param {keyof Api.Totals} total
 * @param {(figure: number) => string} format
 * @returns {Column<Api.Operation>}
 */
function beforeAndAfter(title, total, format) {
  /** @param {Api.Operation} operation */
  const cell = ({ before, after }) => {
    if (!after) return before[total] ? format(before[total]) : UNKNOWN;
    return [h("span", { class: "quiet" }, `${format(before[total])} → `), format(after[total])];
  };
  return { title, kind: "number", cell };
}
