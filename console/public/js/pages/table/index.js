/** One table: its health, its layout and its past. */

import { api } from "../../api.js";
import { barChart } from "../../charts/bars.js";
import { overlapChart } from "../../charts/overlap.js";
import { button } from "../../components/controls.js";
import { DIMENSIONS, severityOf, worstFirst } from "../../components/health.js";
import { card, columns, facts, pageHeader, tiles } from "../../components/layout.js";
import { badge } from "../../components/marks.js";
import { sqlBlock } from "../../components/sql.js";
import { empty, notice } from "../../components/states.js";
import { h } from "../../dom.js";
import { bytes, count, UNKNOWN, words } from "../../format.js";
import { live } from "../../live.js";
import { href } from "../../router.js";
import { selectFrom } from "../sql/names.js";
import { openInEditor } from "../sql/texts.js";
import { operations, snapshots } from "./history.js";
import { openMaintenance } from "./maintain.js";

const FEWEST_BUCKETS = 8;

/** @param {import("../../router.js").Visit} visit */
export function tablePage({ item: name, signal, session }) {
  const actions = [
    button("Query", () => openInEditor(session, selectFrom(name))),
    button("Maintain…", () => openMaintenance(name), { class: "primary" }),
  ];
  const view = live(signal, 5, () => api.table(name), show);
  return [pageHeader(name, { parent: ["Tables", href("tables")], actions }), view.element];
}

/** @param {Api.TableDetail} detail */
function show(detail) {
  const { table } = detail;
  return [
    table.problem && notice("bad", table.problem),
    facts([
      ["Status", badge(table.status)],
      ["Rows", count(table.rows)],
      ["Size", bytes(table.bytes)],
      ["Sort order", table.sort_order || "None"],
      ["Maintained by", table.maintained_by],
    ]),
    tiles(
      DIMENSIONS.map(({ name, title, figure, note }) => [
        title,
        [figure(table), figure(table) !== UNKNOWN && badge(severityOf(table, name))],
        note(table),
      ]),
    ),
    columns("halves", fileSizes(detail), overlap(detail.overlap)),
    insights(table),
    operations(detail.operations),
    snapshots(detail.snapshots),
  ];
}

/** @param {Api.TableDetail} detail */
function fileSizes({ file_sizes, target_file_bytes: target }) {
  const [first, last] = [file_sizes[0], file_sizes.at(-1)];
  if (!(first && last)) return card("File sizes", {}, empty("No data files", "They appear once rows are written."));
  // The axis reaches the target, to show how far the files are from it.
  const buckets = file_sizes.map(({ from_bytes: from, until_bytes: until, files }) => ({ from, until, files }));
  for (let from = last.until_bytes; from > 0 && (from <= target || buckets.length < FEWEST_BUCKETS); from *= 2) {
    buckets.push({ from, until: from * 2, files: 0 });
  }
  const every = Math.ceil(buckets.length / 6);
  /** @param {boolean} isSmall */
  const values = (isSmall) => buckets.map(({ until, files }) => (until <= target / 2 === isSmall ? files : 0));
  const chart = barChart({
    label: "Data files by size",
    slotTitle: "Size",
    slots: buckets.map(({ from, until }) => `${bytes(from)} to ${bytes(until)}`),
    ticks: buckets.flatMap(({ from }, at) => (at % every ? [] : [{ at: at / buckets.length, label: bytes(from) }])),
    series: [
      { name: "under half the target", color: "hue-2", values: values(true) },
      { name: "larger", color: "hue-0", values: values(false) },
    ],
    format: count,
  });
  return card("File sizes", { about: `Data files by size. The target is ${bytes(target)}.` }, chart);
}

/** @param {Api.Overlap[]} columns */
function overlap(columns) {
  const about = "Each bar is one file's range. A staircase lets queries skip files, and a wall doesn't.";
  const none = empty("No filters seen yet", "Once queries filter this table, the columns that they use appear here.");
  return card("Overlap on filtered columns", { about }, columns.length ? columns.map(overlapChart) : none);
}

/** @param {Api.Table} table */
function insights(table) {
  const items = worstFirst(table).map(({ severity, dimension, finding, cause, action }) =>
    h(
      "li",
      {},
      h("div", { class: "row" }, badge(severity), h("strong", {}, `${words(dimension)}: ${finding}`)),
      h("p", { class: "quiet" }, `Likely cause: ${cause}`),
      /^(CALL|ALTER) /.test(action) ? sqlBlock(action) : h("p", {}, `What to do: ${action}`),
    ),
  );
  const none = h("p", { class: "quiet" }, "Nothing stands out on any dimension.");
  return card("Insights", {}, items.length ? h("ul", { class: "divided" }, items) : none);
}
