/**
 * What charts share: axes, a legend, tips, and the same figures as a table.
 * Positions are percentages, so a chart fits any width without being measured, and its text is never stretched.
 */

import { disclosure } from "../components/layout.js";
import { table } from "../components/table.js";
import { h, svg } from "../dom.js";

/** @import { Child } from "../dom.js" */

/** @typedef {{at: number, label: string}} Tick `at` runs from 0 at the origin to 1. */
/** @typedef {{name: string, color: string, values: (number | null)[]}} Series `color` is a class of charts.css. */

/**
 * @typedef {object} Chart
 * @property {string} label
 * @property {string} slotTitle What the horizontal axis measures.
 * @property {string[]} slots The name of each step along it. Each series has a value for each.
 * @property {Tick[]} ticks
 * @property {Series[]} series
 * @property {(value: number) => string} format
 */

/** @type {(share: number) => string} */
export const along = (share) => `${(share * 100).toFixed(3)}%`;

/** @type {(share: number) => string} */
export const up = (share) => along(1 - share);

/**
 * @param {Chart} chart
 * @param {Tick[]} levels The vertical axis.
 * @param {Child} marks
 */
export function frame(chart, levels, marks) {
  const grid = levels.map(({ at, label }) => [
    svg("line", { class: at ? "grid" : "axis", x1: 0, x2: "100%", y1: up(at), y2: up(at) }),
    svg("text", { class: "level", x: -8, y: up(at) }, label),
  ]);
  const picture = svg("svg", { role: "img", "aria-label": chart.label }, grid, marks, horizontalAxis(chart.ticks));
  const keys = chart.series.map((series) => h("li", {}, swatch(series), series.name));
  return h(
    "figure",
    { class: "chart" },
    h("div", { class: "plot" }, picture, tips(chart)),
    h("ul", { class: "legend", "aria-label": "Legend" }, keys),
    disclosure("Figures", figures(chart)),
  );
}

/** @param {Tick[]} ticks */
export function horizontalAxis(ticks) {
  const marks = ticks.map(({ at, label }) =>
    svg(
      "svg",
      { class: "tick", x: along(at), y: "100%" },
      svg("line", { class: "axis", y2: 4 }),
      svg("text", { y: 18 }, label),
    ),
  );
  return svg("g", { "aria-hidden": "true" }, marks);
}

/** @param {Series} series */
function swatch(series) {
  return h("i", { class: `swatch ${series.color}` });
}

/** @param {Chart} chart */
function tips({ slots, series, format }) {
  const areas = slots.map((slot, at) => {
    const lines = series.flatMap((each) => {
      const value = each.values[at];
      return value ? [h("div", {}, swatch(each), each.name, h("b", {}, format(value)))] : [];
    });
    const side = at < slots.length / 2 ? "after" : "before";
    return h("div", {}, lines.length > 0 && h("div", { class: `tip ${side}` }, h("strong", {}, slot), lines));
  });
  return h("div", { class: "tips", "aria-hidden": "true" }, areas);
}

/** @param {Chart} chart */
function figures({ label, slotTitle, slots, series, format }) {
  const filled = [...slots.keys()].filter((at) => series.some(({ values }) => values[at]));
  /** @type {import("../components/table.js").Column<number>[]} */
  const columns = series.map(({ name, values }) => ({
    title: name,
    kind: "number",
    cell: (at) => format(values[at] ?? 0),
  }));
  return table(`Figures: ${label}`, filled, [{ title: slotTitle, cell: (at) => slots[at] }, ...columns]);
}
