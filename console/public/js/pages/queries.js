import { api } from "../api.js";
import { button } from "../components/controls.js";
import { openDialog } from "../components/dialog.js";
import { card, facts, pageHeader } from "../components/layout.js";
import { pagedLog } from "../components/log.js";
import { aside, badge, chips, tableLink, time } from "../components/marks.js";
import { routing, sqlBlock, sqlLine } from "../components/sql.js";
import { empty, notice, toast } from "../components/states.js";
import { table } from "../components/table.js";
import { h } from "../dom.js";
import { bytes, count, duration, moment, sentence, UNKNOWN } from "../format.js";
import { live } from "../live.js";
import { href } from "../router.js";
import { openInEditor } from "./sql/texts.js";

/** @import { Column } from "../components/table.js" */

/** @type {Parameters<typeof pagedLog>[1]["filters"]} */
const FILTERS = [
  { name: "search", label: "Search", placeholder: "Part of the SQL, or a query id" },
  {
    name: "status",
    label: "Status",
    choices: [
      ["ok", "OK"],
      ["failed", "Failed"],
      ["rejected", "Rejected"],
      ["cancelled", "Cancelled"],
    ],
  },
  { name: "engine", label: "Engine" },
  { name: "user", label: "User" },
  { name: "group", label: "Group" },
];

/** @type {Column<Api.Statement>[]} */
const SHARED_COLUMNS = [
  { title: "User", cell: (query) => query.user_name },
  { title: "Group", cell: (query) => query.group_name },
  { title: "Engine", cell: (query) => query.engine ?? UNKNOWN },
  { title: "Scanned", kind: "number", cell: (query) => bytes(query.bytes_scanned) },
];

/** @param {import("../router.js").Visit} visit */
export function queriesPage(visit) {
  const { session } = visit;
  const now = live(visit.signal, 2, api.runningQueries, (queries) => running(queries, session));
  const log = pagedLog(visit, {
    filters: FILTERS,
    load: api.queries,
    render: (queries) => past(queries, session),
    whenEmpty: () =>
      empty(
        "No queries yet",
        "Those of every client appear here as they end.",
        h("a", { href: href("sql") }, "Open the SQL editor"),
      ),
  });
  const about = `${session.is_admin ? "Everyone's" : "Your"} queries. Open one to see why it ran where it did.`;
  return [pageHeader("Queries", { about }), card("Running now", {}, now.element), card("History", {}, log.elements)];
}

/**
 * @param {Api.RunningQuery[]} queries
 * @param {Api.Session} session
 */
function running(queries, session) {
  if (!queries.length) return h("p", { class: "quiet" }, "No query is running.");
  /** @type {Column<Api.RunningQuery>[]} */
  const columns = [
    { title: "SQL", kind: "fill", cell: (query) => opener(query, () => showRunning(query)) },
    ...SHARED_COLUMNS,
    { title: "For", kind: "number", cell: (it) => duration(Math.max(0, Date.now() - Date.parse(it.started_at))) },
    {
      title: "Actions",
      kind: "actions",
      cell: (query) =>
        (session.may_configure || query.user_name === session.user) &&
        button("Cancel…", () => askToCancel(query), { class: "small" }),
    },
  ];
  return table("Running queries", queries, columns, { key: (query) => query.query_id });
}

/**
 * @param {Api.Query[]} queries
 * @param {Api.Session} session
 */
function past(queries, session) {
  /** @type {Column<Api.Query>[]} */
  const columns = [
    { title: "Started", cell: (query) => time(query.started_at) },
    { title: "Status", cell: (query) => badge(query.status) },
    { title: "SQL", kind: "fill", cell: (it) => [opener(it, () => showPast(it, session)), aside(it.error)] },
    ...SHARED_COLUMNS,
    { title: "Took", kind: "number", cell: (query) => duration(query.duration_ms) },
  ];
  return table("Past queries", queries, columns, { key: (query) => query.id });
}

/**
 * @param {Api.Statement} query
 * @param {() => void} onclick
 */
function opener(query, onclick) {
  return h("button", { type: "button", class: "bare", "aria-haspopup": "dialog", onclick }, sqlLine(query.sql));
}

/**
 * @param {Api.Query | Api.RunningQuery} query
 * @returns {Parameters<typeof facts>[0]}
 */
function origin(query) {
  return [
    ["User", query.user_name],
    ["Group", query.group_name],
    ["Protocol", query.protocol],
    ["Started", moment(query.started_at)],
    ["Query id", query.query_id && h("code", {}, query.query_id)],
  ];
}

/** @param {Api.Statement} query */
function decision({ engine, reason }) {
  const choice = engine ? [h("strong", {}, engine), reason && `: ${reason}`] : "It went to no engine.";
  return [h("h3", {}, "Routing"), h("p", {}, choice)];
}

/** @param {Api.RunningQuery} query */
function showRunning(query) {
  const body = [sqlBlock(query.sql), facts([...origin(query), ["Replica", query.replica]]), decision(query)];
  openDialog("Running query", body, { isWide: true });
}

/**
 * @param {Api.Query} query
 * @param {Api.Session} session
 */
function showPast(query, session) {
  const body = [
    sqlBlock(query.sql),
    query.error && notice("bad", sentence(query.error), aside(query.sqlstate && `SQLSTATE ${query.sqlstate}`)),
    query.warnings && notice("warn", query.warnings),
    facts([
      ["Status", badge(query.status)],
      ["Took", duration(query.duration_ms)],
      ["Rows", count(query.rows)],
      ["Files", count(query.files_scanned)],
      ["Scanned", bytes(query.bytes_scanned)],
      ["Tables", query.tables.length > 0 && chips(query.tables.map(tableLink))],
    ]),
    facts(origin(query)),
    decision(query),
    query.routing.length > 0 && routing(query),
  ];
  const moreButtons = button("Open in the editor", () => openInEditor(session, query.sql));
  openDialog("Query", body, { isWide: true, moreButtons });
}

/** @param {Api.RunningQuery} query */
function askToCancel(query) {
  const run = () => api.cancel(query.query_id).then(() => toast("The query is being cancelled."));
  const body = [sqlBlock(query.sql), h("p", {}, `${query.user_name} gets an error in place of its result.`)];
  openDialog("Stop this query?", body, { action: { label: "Stop the query", run, isDangerous: true } });
}
