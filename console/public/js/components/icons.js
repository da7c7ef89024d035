import { svg } from "../dom.js";

/** Strokes on a grid of 20. */
const PATHS = {
  overview: "M3 3h6v8H3zM12 3h5v4h-5zM12 10h5v7h-5zM3 14h6v3H3z",
  tables: "M3 4h14v12H3zM3 8h14M3 12h14M8 8v8",
  contracts: "M10 2.5l6.5 2.3v5c0 3.7-2.6 6.3-6.5 7.7-3.9-1.4-6.5-4-6.5-7.7v-5zM7.2 8.2h5.6M7.2 11.2h5.6",
  queries: "M2 10h3.5l2.5-6 4 12 2.5-6H18",
  sql: "M2.5 4h15v12h-15zM6 8l2.5 2L6 12M10.5 12.5H14",
  incidents: "M10 3l8 13.5H2zM10 8.5v3.5M10 14.2v.1",
  approvals: "M10 2.5a7.5 7.5 0 100 15 7.5 7.5 0 000-15zM6.8 10.2l2.2 2.2 4.2-4.6",
  audit: "M4.5 2.5h7l4 4v11h-11zM7.5 10h5M7.5 13.5h5M7.5 6.5h2",
  groups: "M2 10h5l4-5h7M7 10l4 5h7M15.5 2.5L18 5l-2.5 2.5M15.5 12.5L18 15l-2.5 2.5",
  engines: "M3 3.5h14v5H3zM3 11.5h14v5H3zM6 6h.1M6 14h.1",
  keys: "M6.5 10a3.5 3.5 0 100 7 3.5 3.5 0 000-7zM9 11l7.5-7.5M14 6l2.5 2.5M11.8 8.2l1.7 1.7",
  empty: "M2.5 11l2.5-7h10l2.5 7v5h-15zM2.5 11H7l1 2h4l1-2h4.5",
};

/** @typedef {keyof typeof PATHS} IconName */

/** @param {IconName} name */
export function icon(name) {
  return svg("svg", { class: "icon", viewBox: "0 0 20 20", "aria-hidden": "true" }, svg("path", { d: PATHS[name] }));
}
