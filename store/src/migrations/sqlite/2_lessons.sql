-- What the router has learned of each engine, by query fingerprint. A lesson is JSON.
CREATE TABLE lessons (
    engine TEXT NOT NULL,
    fingerprint INTEGER NOT NULL,
    saved_at INTEGER NOT NULL,
    lesson TEXT NOT NULL,
    PRIMARY KEY (engine, fingerprint)
);
CREATE INDEX lessons_by_time ON lessons (engine, saved_at);
