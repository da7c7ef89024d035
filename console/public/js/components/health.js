/** The six dimensions of a table's health. */

import { h } from "../dom.js";
import { count, percent, rounded } from "../format.js";
import { toneOf } from "./marks.js";

const SEVERITIES = ["critical", "high", "medium", "low"];
const STATUSES = ["critical", "warning", "healthy"];

/** @type {{name: string, title: string, figure: (table: Api.Table) => string, note: (table: Api.Table) => string}[]} */
export const DIMENSIONS = [
  {
    name: "files",
    title: "Files",
    figure: (table) => count(table.data_files),
    note: (table) => `${count(table.small_files)} small`,
  },
  {
    name: "manifests",
    title: "Manifests",
    figure: (table) => count(table.manifests),
    note: (table) => `${count(table.excess_manifests)} more than needed`,
  },
  {
    name: "snapshots",
    title: "Snapshots",
    figure: (table) => count(table.snapshots),
    note: (table) => `${count(table.expirable_snapshots)} past retention`,
  },
  { name: "deletes", title: "Deletes", figure: (table) => count(table.delete_files), note: () => "delete files" },
  {
    name: "partitions",
    title: "Partitions",
    figure: (table) => count(table.partitions),
    note: ({ partition_skew: skew }) => (skew == null ? "no skew measured" : `largest is ${rounded(skew)}× the median`),
  },
  {
    name: "sort_drift",
    title: "Sort drift",
    figure: (table) => percent(table.sort_drift),
    note: (table) => (table.sort_drift == null ? "not measured" : "of rows read by a lookup"),
  },
];

/**
 * @param {Api.Table} table
 * @param {string} dimension
 * @returns {string} The worst severity among its insights, or `healthy`.
 */
export function severityOf(table, dimension) {
  const found = table.insights.filter((insight) => insight.dimension === dimension).map(({ severity }) => severity);
  return SEVERITIES.find((severity) => found.includes(severity)) ?? "healthy";
}

/** @type {(table: Api.Table) => number} The worst is the lowest. */
export const healthRank = (table) => STATUSES.indexOf(table.status);

/** @type {(table: Api.Table) => Api.Insight[]} */
export const worstFirst = (table) =>
  table.insights.toSorted((a, b) => SEVERITIES.indexOf(a.severity) - SEVERITIES.indexOf(b.severity));

/**
 * A column for each dimension, with its figure marked by its severity.
 * @type {import("./table.js").Column<Api.Table>[]}
 */
export const DIMENSION_COLUMNS = DIMENSIONS.map(({ name, title, figure }) => ({
  title,
  kind: "number",
  rank: (table) => Number.parseFloat(figure(table).replaceAll(",", "")) || 0,
  cell: (table) => {
    const severity = severityOf(table, name);
    if (!SEVERITIES.includes(severity)) return h("span", { class: "mark" }, figure(table));
    const spoken = h("span", { class: "unseen" }, `, ${severity}`);
    return h(
      "span",
      { class: `mark flagged ${toneOf(severity)}`, title: `Severity: ${severity}` },
      figure(table),
      spoken,
    );
  },
}));
