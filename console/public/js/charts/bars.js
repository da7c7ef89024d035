import { svg } from "../dom.js";
import { short } from "../format.js";
import { along, frame, up } from "./frame.js";

const BAR_SHARE = 0.76;

/**
 * Counts, with the series stacked on each other.
 * @param {import("./frame.js").Chart} chart
 */
export function barChart(chart) {
  const { slots, series } = chart;
  const totals = slots.map((_, at) => series.reduce((sum, { values }) => sum + (values[at] ?? 0), 0));
  const highest = Math.max(1, ...totals);
  const step = roundStep(highest / 5);
  const steps = Math.ceil(highest / step);
  const top = steps * step;
  const levels = Array.from({ length: steps + 1 }, (_, at) => ({ at: at / steps, label: short(at * step) }));
  const bars = slots.map((_, at) => {
    const place = { x: along((at + (1 - BAR_SHARE) / 2) / slots.length), width: along(BAR_SHARE / slots.length) };
    let reached = 0;
    return series.map(({ color, values }) => {
      const share = (values[at] ?? 0) / top;
      reached += share;
      return share > 0 && svg("rect", { class: `bar ${color}`, ...place, y: up(reached), height: along(share) });
    });
  });
  return frame(chart, levels, svg("g", {}, bars));
}

/**
 * The least of 1, 2, 5, 10, 20 and so on that reaches `least`.
 * @param {number} least
 */
function roundStep(least) {
  const magnitude = 10 ** Math.max(0, Math.floor(Math.log10(least)));
  return magnitude * ([1, 2, 5].find((factor) => factor * magnitude >= least) ?? 10);
}
