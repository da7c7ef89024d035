-- The rows that were left after pruning. Zero in older records.
ALTER TABLE filtered_reads ADD COLUMN rows INTEGER NOT NULL DEFAULT 0;

-- `operation_id` is in the names of the files that it writes. While `is_committing`, they may become live at any time.
ALTER TABLE operations ADD COLUMN operation_id TEXT;
ALTER TABLE operations ADD COLUMN is_committing INTEGER NOT NULL DEFAULT 0;
ALTER TABLE operations ADD COLUMN metadata_location TEXT;
ALTER TABLE operations ADD COLUMN table_parts TEXT;
ALTER TABLE operations ADD COLUMN table_uuid TEXT;
ALTER TABLE operations ADD COLUMN requested_by TEXT;
ALTER TABLE operations ADD COLUMN planned_bytes INTEGER NOT NULL DEFAULT 0;
ALTER TABLE operations ADD COLUMN progress REAL NOT NULL DEFAULT 0;
ALTER TABLE operations ADD COLUMN predicted_saving REAL;
ALTER TABLE operations ADD COLUMN measured_saving REAL;
ALTER TABLE operations ADD COLUMN conflict TEXT;
ALTER TABLE operations ADD COLUMN conflict_writer TEXT;
ALTER TABLE operations ADD COLUMN escalation TEXT;
ALTER TABLE operations ADD COLUMN awaits_person INTEGER NOT NULL DEFAULT 0;
CREATE INDEX operations_by_kind ON operations (table_name, kind, status, started_at);
CREATE INDEX operations_escalated ON operations (table_name) WHERE awaits_person;
CREATE INDEX operations_running ON operations (id) WHERE status = 'running';

-- Work that waits. `table_parts` is the name as a JSON list, since each part may hold dots. `revision` counts merges.
CREATE TABLE intents (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    table_name TEXT NOT NULL,
    table_parts TEXT NOT NULL,
    kind TEXT NOT NULL,
    priority INTEGER NOT NULL,
    score REAL NOT NULL,
    requested_by TEXT,
    queued_at INTEGER NOT NULL,
    not_before INTEGER NOT NULL,
    attempts INTEGER NOT NULL DEFAULT 0,
    approval_id INTEGER,
    revision INTEGER NOT NULL DEFAULT 0,
    UNIQUE (table_parts, kind)
);

-- `holder` is the kind of process: a server frees the leases of the server before it.
CREATE TABLE leases (
    table_name TEXT NOT NULL,
    scope TEXT NOT NULL,
    operation_id TEXT NOT NULL,
    holder TEXT NOT NULL,
    expires_at INTEGER NOT NULL,
    PRIMARY KEY (table_name, scope)
);
CREATE INDEX leases_by_operation ON leases (operation_id);
