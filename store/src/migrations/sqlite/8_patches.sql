CREATE TABLE patches (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    contract TEXT NOT NULL,
    incident_id INTEGER,
    status TEXT NOT NULL,
    body TEXT NOT NULL,
    proposed_by TEXT,
    created_at INTEGER NOT NULL,
    promoted_at INTEGER,
    undo_until INTEGER
);
CREATE INDEX patches_by_contract ON patches (contract, status);
