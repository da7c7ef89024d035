-- An intent with an `operation_id` is a statement that a client waits for. Such intents never merge.
-- From `is_committing` on, the files with that id in their names may be live.
ALTER TABLE intents RENAME TO earlier_intents;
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
    operation_id TEXT,
    is_committing INTEGER NOT NULL DEFAULT 0
);
INSERT INTO intents SELECT *, NULL, 0 FROM earlier_intents;
DROP TABLE earlier_intents;
CREATE UNIQUE INDEX intents_that_merge ON intents (table_parts, kind) WHERE operation_id IS NULL;
