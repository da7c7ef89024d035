import { api } from "../api.js";
import { button, field, input, select } from "../components/controls.js";
import { DIMENSION_COLUMNS, healthRank, worstFirst } from "../components/health.js";
import { card, pageHeader } from "../components/layout.js";
import { aside, badge, tableLink } from "../components/marks.js";
import { empty } from "../components/states.js";
import { table } from "../components/table.js";
import { h } from "../dom.js";
import { bytes, count, short, words } from "../format.js";
import { live } from "../live.js";
import { remember } from "../router.js";

const PAGE_SIZE = 100;

/** @type {import("../components/table.js").Column<Api.Table>[]} */
const COLUMNS = [
  {
    title: "Table",
    kind: "prose",
    rank: ({ name }) => name,
    cell: (row) => [tableLink(row.name), aside(row.problem ?? worstFirst(row)[0]?.finding)],
  },
  { title: "Status", rank: healthRank, cell: ({ status }) => badge(status) },
  { title: "Rows", kind: "number", rank: ({ rows }) => rows ?? 0, cell: ({ rows }) => short(rows) },
  { title: "Size", kind: "number", rank: (row) => row.bytes ?? 0, cell: (row) => bytes(row.bytes) },
  ...DIMENSION_COLUMNS,
];

/** @param {import("../router.js").Visit} visit */
export function tablesPage(visit) {
  const filters = { name: visit.query.get("name") ?? "", status: visit.query.get("status") ?? "" };
  const sorting = { by: "Status", isDescending: false, redraw: () => view.redraw() };
  let limit = PAGE_SIZE;

  /** @type {(filter: keyof typeof filters) => (value: string) => void} */
  const set = (filter) => (value) => {
    filters[filter] = value.trim();
    remember(visit, filters);
    view.redraw();
  };

  function showMore() {
    limit += PAGE_SIZE;
    view.redraw();
  }

  const view = live(visit.signal, 15, api.tables, (tables) => {
    if (!tables.length) return noTables();
    const part = filters.name.toLowerCase();
    const found = tables.filter(
      (it) => it.name.toLowerCase().includes(part) && ["", it.status].includes(filters.status),
    );
    if (!found.length) return empty("No table matches", "Try a shorter part of its name, or any status.");
    const shown = h("small", {}, `${count(Math.min(limit, found.length))} of ${count(tables.length)}`);
    return [
      table("Tables", found, COLUMNS, { key: ({ name }) => name, sorting, limit }),
      h("div", { class: "spread" }, shown, found.length > limit && button("Show more", showMore)),
    ];
  });
  const statuses = ["critical", "warning", "healthy"].map((it) => /** @type {const} */ ([it, words(it)]));
  const search = h(
    "search",
    { class: "filters" },
    field("Name", input(filters.name, set("name"), { type: "search", placeholder: "Any part of it" })),
    field("Status", select([["", "Any"], ...statuses], filters.status, set("status"))),
  );
  const about = "Each is judged on six dimensions. A marked figure has an insight.";
  return [pageHeader("Tables", { about }), card("All tables", {}, search, view.element)];
}

export function noTables() {
  const advice =
    "None that you may see, at least. Create one with SQL, name a catalog in the config, or import a file:";
  return empty("There are no tables", advice, h("code", {}, "icepilot import shop.orders orders.csv"));
}
