import { h, svg } from "../dom.js";
import { plural, rounded } from "../format.js";
import { along, horizontalAxis } from "./frame.js";

const NARROWEST = 0.004;
const TICKS = [
  { at: 0, label: "lowest" },
  { at: 0.5, label: "values, by rank" },
  { at: 1, label: "highest" },
];

/**
 * A bar for each file, from its least value to its greatest. Sorted files make a staircase, and unsorted ones a wall.
 * @param {Api.Overlap} overlap
 */
export function overlapChart({ column, filters, files, depth, spans }) {
  const pitch = 1 / Math.max(spans.length, 8);
  const thickness = pitch * (spans.length > 50 ? 1 : 0.7);
  const bars = spans.map(({ from, to }, at) => {
    const width = Math.max(to - from, NARROWEST);
    const place = { x: along(Math.min(from, 1 - width)), y: along((at + 0.5) / spans.length - thickness / 2) };
    return svg("rect", { class: "bar", ...place, width: along(width), height: along(thickness) });
  });
  const verdict = `A value falls in ${rounded(depth)} of ${plural(files, "file")}`;
  const picture = svg(
    "svg",
    { role: "img", "aria-label": `Ranges of ${column} by file. ${verdict}`, class: depth < 2 ? "hue-0" : "hue-2" },
    svg("line", { class: "axis", x2: "100%", y1: "100%", y2: "100%" }),
    svg("text", { class: "level", x: -8, y: "50%" }, "files"),
    svg("g", {}, bars),
    horizontalAxis(TICKS),
  );
  const shown = spans.length < files ? `; ${spans.length} are drawn` : "";
  const caption = [
    h("code", {}, column),
    ` ${verdict}${shown}. Filtered on by ${plural(filters, "query", "queries")}.`,
  ];
  return h("figure", { class: "chart overlap" }, h("figcaption", {}, caption), h("div", { class: "plot" }, picture));
}
