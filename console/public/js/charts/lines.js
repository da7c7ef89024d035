import { svg } from "../dom.js";
import { along, frame, up } from "./frame.js";

/**
 * Lines on a logarithmic scale, as latencies span several magnitudes. A slot without a value is a gap.
 * @param {import("./frame.js").Chart} chart
 */
export function lineChart(chart) {
  const powers = chart.series.flatMap(({ values }) => values.flatMap((value) => (value ? [Math.log10(value)] : [])));
  const lowest = Math.floor(Math.min(0, ...powers));
  const span = Math.max(1, Math.ceil(Math.max(0, ...powers)) - lowest);
  const levels = Array.from({ length: span + 1 }, (_, at) => ({
    at: at / span,
    label: chart.format(10 ** (lowest + at)),
  }));
  const lines = chart.series.map(({ color, values }) => {
    const points = values.map((value, at) =>
      value ? { x: along((at + 0.5) / values.length), y: up((Math.log10(value) - lowest) / span) } : null,
    );
    const marks = points.map((point, at) => {
      const next = points[at + 1];
      if (point && next) return svg("line", { x1: point.x, y1: point.y, x2: next.x, y2: next.y });
      return point && !points[at - 1] && svg("circle", { cx: point.x, cy: point.y, r: 2 });
    });
    return svg("g", { class: `series ${color}` }, marks);
  });
  return frame(chart, levels, lines);
}
