/** What /api/v1 answers, as far as the console reads it. Times are RFC 3339. */
declare namespace Api {
  type Json = null | boolean | number | string | Json[] | Settings;
  /** A table of the config. */
  type Settings = { [key: string]: Json };

  interface Session {
    user: string;
    group: string;
    is_admin: boolean;
    may_configure: boolean;
    may_approve: boolean;
    is_open: boolean;
    csrf_token: string | null;
    version: string;
  }

  interface Bucket {
    at: string;
    engine: string;
    queries: number;
    failed: number;
    rejected: number;
    mean_ms: number;
    max_ms: number;
  }

  interface Overview {
    since: string;
    bucket_seconds: number;
    queries: number;
    failed: number;
    rejected: number;
    p50_ms: number | null;
    p95_ms: number | null;
    p99_ms: number | null;
    buckets: Bucket[];
    maintenance: {
      operations: number;
      files_removed: number;
      bytes_rewritten: number;
      bytes_freed: number;
      scan_saving: number | null;
    };
    open_incidents: number;
    pending_approvals: number;
    running_queries: number;
  }

  interface Insight {
    dimension: string;
    severity: string;
    finding: string;
    figure: number;
    threshold: number;
    cause: string;
    action: string;
  }

  interface Table {
    name: string;
    status: string;
    problem: string | null;
    rows: number | null;
    bytes: number | null;
    data_files: number | null;
    small_files: number | null;
    delete_files: number | null;
    partitions: number | null;
    partition_skew: number | null;
    manifests: number | null;
    excess_manifests: number | null;
    snapshots: number | null;
    expirable_snapshots: number | null;
    sort_order: string | null;
    sort_drift: number | null;
    maintained_by: string | null;
    insights: Insight[];
  }

  interface Totals {
    files: number;
    bytes: number;
    rows: number;
  }

  interface Operation {
    id: number;
    kind: string;
    status: string;
    reason: string;
    requested_by: string | null;
    sort_columns: string[];
    started_at: string;
    finished_at: string | null;
    progress: number;
    before: Totals;
    after: Totals | null;
    measured_saving: number | null;
    error: string | null;
  }

  interface Overlap {
    column: string;
    filters: number;
    files: number;
    depth: number;
    spans: { from: number; to: number }[];
  }

  interface Snapshot {
    id: string;
    committed_at: string;
    operation: string;
    writer: string;
    added_rows: number | null;
    deleted_rows: number | null;
    total_files: number | null;
  }

  interface TableDetail {
    table: Table;
    target_file_bytes: number;
    file_sizes: { from_bytes: number; until_bytes: number; files: number; bytes: number }[];
    overlap: Overlap[];
    snapshots: Snapshot[];
    operations: Operation[];
  }

  interface Step {
    step: string;
    plan: string | null;
    intent_id: number | null;
  }

  interface Contract {
    name: string;
    version: string;
    owner: string | null;
    table: string;
    quarantine_table: string;
    key: string[];
    quarantined: number | null;
    patches: number;
    problem: string | null;
  }

  interface QuarantineReason {
    kind: string;
    reason: string | null;
    records: number;
    last_received_at: string;
  }

  interface QuarantinedRecord {
    id: string | null;
    received_at: string;
    source: string | null;
    kind: string;
    reason: string | null;
    raw: string | null;
  }

  interface Check {
    name: string;
    passed: boolean;
    detail: string;
  }

  interface Patch {
    id: number;
    incident_id: number | null;
    status: string;
    kinds: string[];
    summary: string;
    operations: Settings[];
    doubts: string[];
    shadow: { records: number; history: number; checks: Check[] };
    proposed_by: string | null;
    created_at: string;
    promoted_at: string | null;
    undo_until: string | null;
    can_undo: boolean;
  }

  interface ContractDetail {
    contract: Contract;
    text: string;
    quarantine: QuarantineReason[];
    patches: Patch[];
  }

  interface Statement {
    started_at: string;
    user_name: string;
    group_name: string;
    protocol: string;
    sql: string;
    engine: string | null;
    reason: string | null;
    bytes_scanned: number;
  }

  interface RunningQuery extends Statement {
    query_id: string;
    replica: string;
  }

  interface Query extends Statement {
    id: number;
    query_id: string | null;
    routing: string[];
    status: string;
    sqlstate: string | null;
    error: string | null;
    warnings: string | null;
    duration_ms: number;
    rows: number;
    files_scanned: number;
    tables: string[];
  }

  type Cell = null | boolean | number | string;

  interface Column {
    name: string;
    type: string;
  }

  interface Result {
    columns: Column[];
    rows: Cell[][];
    is_cut: boolean;
    has_cut_cells: boolean;
    changed_rows: number | null;
    notices: string[];
  }

  interface Section {
    name: string;
    source: "file" | "api" | "default";
    value: Json;
    file_value: Json;
  }

  interface Config {
    version: number;
    file: string | null;
    engines: string[];
    catalogs: string[];
    sections: Section[];
  }

  interface Version {
    version: number;
    created_at: string;
    created_by: string;
    comment: string | null;
    changed: string[];
    sections: Settings;
  }

  interface Verdict {
    group: string;
    engine: string | null;
    refusal: string | null;
    needs_approval: boolean;
  }

  interface Replayed {
    sql: string;
    user_name: string;
    runs: number;
    change: string;
    note: string | null;
    before: Verdict | null;
    after: Verdict | null;
  }

  interface Incident {
    id: number;
    subject: string;
    kind: string;
    status: string;
    is_open: boolean;
    summary: string;
    cause: string;
    findings: string[];
    evidence: string[];
    job_error: string | null;
    tables: string[];
    blast_radius: number;
    downstream: string[];
    fix: string | null;
    can_undo: boolean;
    patch_id: number | null;
    approval_id: number | null;
    opened_at: string;
    fixed_at: string | null;
  }

  interface IncidentDetail extends Incident {
    timeline: { at: string; status: string; actor: string | null; detail: string }[];
  }

  interface Approval {
    id: number;
    status: string;
    user_name: string;
    group_name: string;
    command: string;
    sql: string;
    parameters: (string | null)[];
    tables: string[];
    reason: string;
    plan: string | null;
    effect: string;
    requested_at: string;
    expires_at: string;
    decided_by: string | null;
    decided_at: string | null;
    comment: string | null;
  }

  interface AuditRecord {
    id: number;
    at: string;
    kind: string;
    user_name: string | null;
    table_name: string | null;
    detail: string;
    sql: string | null;
  }

  interface Engine {
    name: string;
    type: string;
    status: string;
    running: number;
    failures_in_a_row: number;
    last_error: string | null;
    groups: string[];
  }

  interface Replica {
    name: string;
    version: string;
    started_at: string;
    config_version: number;
    config_problem: string | null;
    running_queries: number;
    is_this: boolean;
    leads: boolean;
  }

  interface Replicas {
    replicas: Replica[];
    store: string;
    store_is_up: boolean;
  }

  interface Users {
    users: { name: string; group: string; is_admin: boolean }[];
    scopes: string[];
  }

  interface Key {
    id: string;
    user_name: string;
    label: string | null;
    scopes: string[];
    status: string;
    created_at: string;
    expires_at: string | null;
  }
}
