-- Times are microseconds since 1970, in UTC.

-- AUTOINCREMENT, because readers page by id and a purge must not free ids for reuse.
CREATE TABLE queries (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    started_at INTEGER NOT NULL,
    user_name TEXT NOT NULL,
    group_name TEXT NOT NULL,
    protocol TEXT NOT NULL,
    sql TEXT NOT NULL,
    engine TEXT,
    reason TEXT,
    status TEXT NOT NULL,
    sqlstate TEXT,
    error TEXT,
    duration_ms REAL NOT NULL,
    rows INTEGER NOT NULL,
    files_scanned INTEGER NOT NULL,
    bytes_scanned INTEGER NOT NULL,
    scans TEXT NOT NULL
);
CREATE INDEX queries_by_time ON queries (started_at);

-- The scans that layout advice is drawn from: those with filters, in queries that succeeded.
CREATE TABLE filtered_reads (
    query_id INTEGER NOT NULL REFERENCES queries ON DELETE CASCADE,
    table_uuid TEXT NOT NULL,
    started_at INTEGER NOT NULL,
    bytes INTEGER NOT NULL,
    filters TEXT NOT NULL
);
CREATE INDEX filtered_reads_by_table ON filtered_reads (table_uuid, query_id);
CREATE INDEX filtered_reads_by_query ON filtered_reads (query_id);

CREATE TABLE operations (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    table_name TEXT NOT NULL,
    kind TEXT NOT NULL,
    status TEXT NOT NULL,
    reason TEXT NOT NULL,
    sort_columns TEXT NOT NULL,
    started_at INTEGER NOT NULL,
    finished_at INTEGER,
    layout_before TEXT NOT NULL,
    layout_after TEXT,
    error TEXT
);
CREATE INDEX operations_by_table ON operations (table_name, id);
