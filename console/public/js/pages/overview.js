import { api } from "../api.js";
import { barChart } from "../charts/bars.js";
import { lineChart } from "../charts/lines.js";
import { segments } from "../components/controls.js";
import { DIMENSION_COLUMNS, healthRank } from "../components/health.js";
import { card, columns, pageHeader, tiles } from "../components/layout.js";
import { badge, tableLink } from "../components/marks.js";
import { empty } from "../components/states.js";
import { table } from "../components/table.js";
import { h } from "../dom.js";
import { bytes, clock, count, day, duration, percent, plural, short } from "../format.js";
import { live } from "../live.js";
import { href, remember } from "../router.js";
import { noTables } from "./tables.js";

/** @type {[minutes: string, label: string][]} */
const RANGES = [
  ["15", "15 min"],
  ["60", "1 hour"],
  ["360", "6 hours"],
  ["1440", "24 hours"],
  ["10080", "7 days"],
];
const TICK_MINUTES = [3, 10, 60, 240, 1440];
const TABLES_SHOWN = 7;
const HUES = 6;
/** What the API puts in place of an engine. */
const NOT_ENGINES = new Map([
  ["cache", { name: "result cache", color: "hue-cache" }],
  ["icepilot", { name: "system tables", color: "hue-system" }],
  ["none", { name: "no engine", color: "hue-none" }],
]);

/** @param {import("../router.js").Visit} visit */
export function overviewPage(visit) {
  let range = RANGES.find(([minutes]) => minutes === visit.query.get("minutes"))?.[0] ?? "60";
  const load = async () => {
    const minutes = Number(range);
    const [overview, engines] = await Promise.all([api.overview(minutes), api.engines()]);
    return { overview, minutes, engines: engines.map(({ name }) => name) };
  };
  const traffic = live(visit.signal, 10, load, ({ overview, minutes, engines }) => [
    figures(overview),
    charts(overview, minutes, engines),
  ]);
  const loadLake = () => Promise.all([api.tables(), api.overview(1)]);
  const lake = live(visit.signal, 30, loadLake, ([tables, { maintenance }]) =>
    columns("main-and-side", health(tables), savings(maintenance)),
  );
  const ranges = segments("Time range", RANGES, range, (minutes) => {
    range = minutes;
    remember(visit, { minutes });
    traffic.reload();
  });
  return [pageHeader("Overview", { about: "The lake at a glance.", actions: ranges }), traffic.element, lake.element];
}

/** @param {Api.Overview} overview */
function figures({ queries, failed, rejected, running_queries, open_incidents, pending_approvals, ...latency }) {
  /** @type {(text: string, page: string, filters?: Record<string, string>) => HTMLElement} */
  const link = (text, page, filters) => h("a", { href: href(page, "", filters) }, text);
  return tiles([
    ["Queries", short(queries), link(`${count(running_queries)} running now`, "queries")],
    ["Median latency", duration(latency.p50_ms), `p95 ${duration(latency.p95_ms)} · p99 ${duration(latency.p99_ms)}`],
    [
      "Failed or rejected",
      percent(queries ? (failed + rejected) / queries : null),
      [
        link(`${short(failed)} failed`, "queries", { status: "failed" }),
        " · ",
        link(`${short(rejected)} rejected`, "queries", { status: "rejected" }),
      ],
    ],
    [
      "Needs attention",
      count(open_incidents + pending_approvals),
      [
        link(plural(open_incidents, "incident"), "incidents"),
        " · ",
        link(plural(pending_approvals, "approval"), "approvals"),
      ],
    ],
  ]);
}

/**
 * @param {Api.Overview} overview
 * @param {number} minutes
 * @param {string[]} engines All of them, so that each keeps its color whichever have had queries.
 */
function charts(overview, minutes, engines) {
  if (!overview.buckets.length) {
    const advice = "Choose a longer range, connect a client, or run a query here.";
    const editor = h("a", { href: href("sql") }, "Open the SQL editor");
    return card("Traffic by engine", {}, empty("No queries in this time", advice, editor));
  }
  const { bySlot, ...axis } = timeAxis(overview, minutes);
  const names = [...new Set([...engines, ...NOT_ENGINES.keys(), ...overview.buckets.map(({ engine }) => engine)])];
  const traffic = names.map((engine, at) => ({
    ...(NOT_ENGINES.get(engine) ?? { name: engine, color: `hue-${at % HUES}` }),
    values: bySlot.map((buckets) => sum(buckets, (bucket) => (bucket.engine === engine ? bucket.queries : 0))),
  }));
  const mean = bySlot.map((all) => sum(all, (it) => it.mean_ms * it.queries) / sum(all, (it) => it.queries) || null);
  const slowest = bySlot.map((all) => Math.max(0, ...all.map((bucket) => bucket.max_ms)) || null);
  const latency = [
    { name: "mean", color: "hue-0", values: mean },
    { name: "slowest", color: "hue-2", values: slowest },
  ];
  const used = traffic.filter(({ values }) => values.some(Boolean));
  return columns(
    "halves",
    card(
      "Traffic by engine",
      { about: `Queries in each ${duration(overview.bucket_seconds * 1000)}` },
      barChart({ label: "Queries over time, by engine", ...axis, series: used, format: count }),
    ),
    card(
      "Latency",
      { about: "Of all queries, on a logarithmic scale" },
      lineChart({ label: "Latency over time", ...axis, series: latency, format: duration }),
    ),
  );
}

/**
 * The API leaves out the buckets without queries, and the axis has them all.
 * @param {Api.Overview} overview
 * @param {number} minutes
 */
function timeAxis({ since, bucket_seconds, buckets }, minutes) {
  const [from, step] = [Date.parse(since), bucket_seconds * 1000];
  const known = Date.parse(buckets[0]?.at ?? since);
  const start = known - Math.ceil((known - from) / step) * step;
  const length = Math.ceil((from + minutes * 60_000 - start) / step);
  const bySlot = Array.from({ length }, () => /** @type {Api.Bucket[]} */ ([]));
  for (const bucket of buckets) bySlot[Math.round((Date.parse(bucket.at) - start) / step)]?.push(bucket);

  const every = (TICK_MINUTES.find((each) => minutes / each <= 7) ?? minutes) * 60_000;
  const zone = new Date(start).getTimezoneOffset() * 60_000;
  const ticks = [];
  for (let at = Math.ceil((start - zone) / every) * every + zone; at < start + length * step; at += every) {
    ticks.push({ at: (at - start) / (length * step), label: minutes > 1440 ? day(at) : clock(at) });
  }
  const slots = bySlot.map((_, at) => `${day(start + at * step)}, ${clock(start + at * step, step < 60_000)}`);
  return { bySlot, slotTitle: "From", slots, ticks };
}

/** @type {(buckets: Api.Bucket[], figure: (bucket: Api.Bucket) => number) => number} */
const sum = (buckets, figure) => buckets.reduce((total, bucket) => total + figure(bucket), 0);

/** @param {Api.Table[]} tables */
function health(tables) {
  if (!tables.length) return card("Health by table", {}, noTables());
  const healthy = tables.filter(({ status }) => status === "healthy").length;
  const about = `${count(healthy)} of ${count(tables.length)} are healthy. The worst come first.`;
  const worst = tables.toSorted((a, b) => healthRank(a) - healthRank(b)).slice(0, TABLES_SHOWN);
  /** @type {import("../components/table.js").Column<Api.Table>[]} */
  const shown = [
    { title: "Table", kind: "prose", cell: ({ name }) => tableLink(name) },
    { title: "Status", cell: ({ status }) => badge(status) },
    ...DIMENSION_COLUMNS,
  ];
  const actions = h("a", { href: href("tables") }, "All tables");
  return card("Health by table", { about, actions }, table("Health", worst, shown, { key: ({ name }) => name }));
}

/** @param {Api.Overview["maintenance"]} done */
function savings(done) {
  const body = done.operations
    ? tiles([
        ["Fewer files", short(done.files_removed), `in ${plural(done.operations, "operation")}`],
        ["Less to scan", percent(done.scan_saving), "after sorting"],
        ["Rewritten", bytes(done.bytes_rewritten), "to merge and sort"],
        ["Freed", bytes(done.bytes_freed), "of storage"],
      ])
    : empty("No maintenance yet", "Start it from a table's page, or let a policy do so unasked.");
  return card("Saved by maintenance", { about: "In the last 30 days" }, body);
}
