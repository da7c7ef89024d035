import { api } from "../api.js";
import { card, pageHeader } from "../components/layout.js";
import { aside, badge, chips, time } from "../components/marks.js";
import { notice } from "../components/states.js";
import { table } from "../components/table.js";
import { h } from "../dom.js";
import { count } from "../format.js";
import { live } from "../live.js";
import { href } from "../router.js";

/** @import { Column } from "../components/table.js" */

/** @type {Record<string, string>} */
const PRODUCTS = {
  datafusion: "DataFusion, in process",
  duckdb: "DuckDB, in process",
  trino: "Trino cluster",
  spark: "Spark cluster",
  sqlite: "SQLite",
  postgresql: "PostgreSQL",
};

/** @type {Column<Api.Engine>[]} */
const ENGINE_COLUMNS = [
  {
    title: "Engine",
    kind: "prose",
    cell: ({ name, type, status, last_error }) => [
      h("strong", {}, name),
      aside(PRODUCTS[type] ?? type),
      last_error && h("small", { class: status !== "up" && "problem" }, `Last error: ${last_error}`),
    ],
  },
  { title: "Status", cell: ({ status }) => badge(status) },
  { title: "Running", kind: "number", cell: ({ running }) => count(running) },
  { title: "Failures in a row", kind: "number", cell: (engine) => count(engine.failures_in_a_row) },
  { title: "Groups", kind: "prose", cell: ({ groups }) => chips(groups) },
  {
    title: "Actions",
    kind: "actions",
    cell: ({ name }) => h("a", { href: href("queries", "", { engine: name }) }, "Its queries"),
  },
];

/** @type {Column<Api.Replica>[]} */
const REPLICA_COLUMNS = [
  {
    title: "Replica",
    kind: "prose",
    cell: ({ name, is_this, config_problem }) => [
      h("strong", {}, name),
      aside(is_this && "It serves this page"),
      config_problem && h("small", { class: "problem" }, `Its config is behind: ${config_problem}`),
    ],
  },
  { title: "Role", cell: ({ leads }) => (leads ? badge("running", "Leader") : badge("member")) },
  { title: "Version", cell: ({ version }) => version },
  { title: "Config version", kind: "number", cell: (replica) => count(replica.config_version) },
  { title: "Running", kind: "number", cell: (replica) => count(replica.running_queries) },
  { title: "Started", cell: (replica) => time(replica.started_at) },
];

/** @param {import("../router.js").Visit} visit */
export function enginesPage({ session, signal }) {
  const engines = live(signal, 3, api.engines, (rows) =>
    table("Engines", rows, ENGINE_COLUMNS, { key: ({ name }) => name }),
  );
  return [
    pageHeader("Engines", { about: "What runs the queries, and the servers in front." }),
    card("Engines", { about: "As this replica sees them. Queries go around one that is down." }, engines.element),
    session.is_admin && live(signal, 3, api.replicas, replicas).element,
  ];
}

/** @param {Api.Replicas} cluster */
function replicas({ replicas, store, store_is_up }) {
  const outage = "The store is down. Reads go on, but writes, approvals and queries under a budget are refused.";
  return card(
    "Replicas",
    {
      about:
        store === "sqlite" ? "More than one needs a PostgreSQL store." : "The leader runs incidents and notifications.",
      actions: [h("small", {}, `Store: ${PRODUCTS[store] ?? store}`), badge(store_is_up ? "up" : "down")],
    },
    !store_is_up && notice("bad", outage),
    table("Replicas", replicas, REPLICA_COLUMNS, { key: ({ name }) => name }),
  );
}
