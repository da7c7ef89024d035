import { api } from "../api.js";
import { button, copyable, field } from "../components/controls.js";
import { openDialog } from "../components/dialog.js";
import { card, disclosure, pageHeader } from "../components/layout.js";
import { pagedLog } from "../components/log.js";
import { aside, badge } from "../components/marks.js";
import { sqlBlock } from "../components/sql.js";
import { describe, empty, loading, notice, toast } from "../components/states.js";
import { table } from "../components/table.js";
import { downloadCsv } from "../csv.js";
import { h, replace } from "../dom.js";
import { moment, plural, UNKNOWN, words } from "../format.js";

const KINDS = "login login_failed refusal warning approval config key write write_failed maintenance incident gap";
const FIELDS = /** @type {const} */ (["id", "at", "kind", "user_name", "table_name", "detail", "sql"]);
const MOST_EXPORTED = 10_000;

/** @type {import("../components/table.js").Column<Api.AuditRecord>[]} */
const COLUMNS = [
  { title: "Record", kind: "number", cell: ({ id }) => String(id) },
  { title: "Time", cell: ({ at }) => h("time", { datetime: at }, moment(at)) },
  { title: "Kind", cell: ({ kind }) => badge(kind) },
  { title: "User", cell: (record) => record.user_name ?? UNKNOWN },
  {
    title: "Detail",
    kind: "prose",
    cell: ({ detail, table_name, sql }) => [detail, aside(table_name), sql && disclosure("SQL", sqlBlock(sql))],
  },
];

/** @param {import("../router.js").Visit} visit */
export function auditPage(visit) {
  const { is_admin } = visit.session;
  const log = pagedLog(visit, {
    filters: [
      { name: "user", label: "User" },
      { name: "kind", label: "Kind", choices: KINDS.split(" ").map((kind) => [kind, words(kind)]) },
    ],
    load: api.audit,
    render: (records) => table("Audit records", records, COLUMNS, { key: ({ id }) => id }),
    whenEmpty: () => empty("No records yet", "Logins, refusals and changes appear here."),
  });
  /** @param {unknown} error */
  const report = (error) => toast(`Nothing was exported. ${describe(error).message}.`);
  const actions = [
    button("Export CSV", () => exportRecords({ ...log.filters }).catch(report)),
    is_admin && button("Verify…", verify, { class: "primary" }),
  ];
  const about = `${is_admin ? "Logins" : "Your logins"}, refusals and changes, each sealed with the one before.`;
  return [pageHeader("Audit log", { about, actions }), card("Records", {}, log.elements)];
}

/** @param {Record<string, string>} filters */
async function exportRecords(filters) {
  /** @type {Api.AuditRecord[]} */
  const records = [];
  while (records.length < MOST_EXPORTED) {
    const page = await api.audit({ ...filters, before: records.at(-1)?.id, limit: 1000 });
    if (!page.length) break;
    records.push(...page);
  }
  const columns = FIELDS.map((name) => ({ name, type: name === "id" ? "bigint" : "text" }));
  const rows = records.map((record) => FIELDS.map((name) => record[name] ?? null));
  downloadCsv("audit.csv", columns, rows);
  const rest = records.length >= MOST_EXPORTED ? " Any older ones are in icepilot.audit." : "";
  toast(`Exported ${plural(records.length, "record")}.${rest}`);
}

function verify() {
  const checkpoints = h("textarea", { class: "mono", rows: 3, spellcheck: "false" });
  const outcome = h("div", { class: "stack slot", "aria-live": "polite" });

  async function run() {
    replace(outcome, loading("Checking every seal…"));
    try {
      const lines = checkpoints.value.split("\n").map((line) => line.trim());
      const { records, checkpoint } = await api.verifyAudit(lines.filter(Boolean));
      const verdict = notice("good", `The chain is whole: ${plural(records, "record")}.`);
      replace(outcome, verdict, copyable("A checkpoint to keep elsewhere", checkpoint));
    } catch (error) {
      replace(outcome);
      throw error;
    }
  }

  const body = [
    h("p", {}, "This finds any record that was altered, removed or reordered."),
    field("Earlier checkpoints (optional)", checkpoints, "One a line. Only they can show that the end was cut off."),
    outcome,
  ];
  openDialog("Verify the audit chain", body, { action: { label: "Verify", run, staysOpen: true } });
}
