-- `story` is JSON. `subject` is a table's full name, an engine's or a job's.
CREATE TABLE incidents (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    subject TEXT NOT NULL,
    status TEXT NOT NULL,
    opened_at INTEGER NOT NULL,
    -- When it took that status.
    since INTEGER NOT NULL,
    is_open INTEGER NOT NULL,
    revision INTEGER NOT NULL,
    story TEXT NOT NULL
);
CREATE INDEX incidents_open ON incidents (id) WHERE is_open;

CREATE TABLE incident_steps (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    incident_id INTEGER NOT NULL,
    at INTEGER NOT NULL,
    status TEXT NOT NULL,
    actor TEXT,
    detail TEXT NOT NULL,
    is_notable INTEGER NOT NULL
);
CREATE INDEX steps_by_incident ON incident_steps (incident_id);

-- The incidents that each table has a part in.
CREATE TABLE incident_tables (
    table_name TEXT NOT NULL,
    incident_id INTEGER NOT NULL,
    PRIMARY KEY (table_name, incident_id)
);

-- The last step that each receiver of notifications has had, by a keyed hash of its address.
CREATE TABLE notified (
    digest TEXT PRIMARY KEY,
    step_id INTEGER NOT NULL
);

-- How far each table has been judged, as JSON.
CREATE TABLE bookmarks (
    table_uuid TEXT PRIMARY KEY,
    bookmark TEXT NOT NULL
);

-- Columns are empty in an edge between whole tables. A job's outputs also have an edge from an empty source.
CREATE TABLE lineage (
    source TEXT NOT NULL,
    source_column TEXT NOT NULL,
    target TEXT NOT NULL,
    target_column TEXT NOT NULL,
    job TEXT NOT NULL,
    origin TEXT NOT NULL,
    is_copy INTEGER NOT NULL,
    seen_at INTEGER NOT NULL,
    PRIMARY KEY (source, source_column, target, target_column, job)
);
CREATE INDEX lineage_by_target ON lineage (target);
CREATE INDEX lineage_by_job ON lineage (job) WHERE job <> '';

-- How each job's last run ended, and when a run last started and last completed. Zero is never.
CREATE TABLE jobs (
    name TEXT PRIMARY KEY,
    has_failed INTEGER NOT NULL DEFAULT 0,
    ended_at INTEGER NOT NULL DEFAULT 0,
    started_at INTEGER NOT NULL DEFAULT 0,
    completed_at INTEGER NOT NULL DEFAULT 0
);

-- Policies that were set by a call. `settings` is TOML.
CREATE TABLE policies (
    tables TEXT PRIMARY KEY,
    settings TEXT NOT NULL
);
