-- `query_id` is what logs and traces call it. `routing` has a line for each engine.
ALTER TABLE queries ADD COLUMN query_id TEXT;
ALTER TABLE queries ADD COLUMN routing TEXT;

-- A statement is abandoned once the server that holds it is gone. It can then never commit.
ALTER TABLE intents ADD COLUMN holder TEXT;
ALTER TABLE intents ADD COLUMN is_abandoned INTEGER NOT NULL DEFAULT 0;
UPDATE intents SET holder = 'server' WHERE operation_id IS NOT NULL;

-- These two get ids in place of SQLite's own.
ALTER TABLE lineage RENAME TO earlier_lineage;
CREATE TABLE lineage (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    source TEXT NOT NULL,
    source_column TEXT NOT NULL,
    target TEXT NOT NULL,
    target_column TEXT NOT NULL,
    job TEXT NOT NULL,
    origin TEXT NOT NULL,
    is_copy INTEGER NOT NULL,
    seen_at INTEGER NOT NULL,
    UNIQUE (source, source_column, target, target_column, job)
);
INSERT INTO lineage SELECT rowid, * FROM earlier_lineage;
DROP TABLE earlier_lineage;
CREATE INDEX lineage_by_target ON lineage (target);
CREATE INDEX lineage_by_job ON lineage (job) WHERE job <> '';

ALTER TABLE policies RENAME TO earlier_policies;
CREATE TABLE policies (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    tables TEXT NOT NULL UNIQUE,
    settings TEXT NOT NULL
);
INSERT INTO policies SELECT rowid, * FROM earlier_policies;
DROP TABLE earlier_policies;

-- `sections` has all that the API has set as of this version, and `changed` names the news. Both are JSON.
CREATE TABLE config_versions (
    version INTEGER PRIMARY KEY,
    created_at INTEGER NOT NULL,
    created_by TEXT NOT NULL,
    comment TEXT,
    changed TEXT NOT NULL,
    sections TEXT NOT NULL
);

-- `digest` is a keyed hash of the cookie, without which `sealed` can't be read.
CREATE TABLE console_sessions (
    digest TEXT PRIMARY KEY,
    sealed TEXT NOT NULL,
    expires_at INTEGER NOT NULL
);

-- `beat` counts renewals, and `card` is what the replica says of itself, as JSON.
CREATE TABLE replicas (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    holder TEXT NOT NULL UNIQUE,
    beat INTEGER NOT NULL,
    card TEXT NOT NULL
);

-- From one replica to the others. `body` is JSON.
CREATE TABLE messages (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    sender TEXT NOT NULL,
    body TEXT NOT NULL
);
