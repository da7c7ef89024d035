-- Money is in millionths of the unit that engines are priced in.
ALTER TABLE queries ADD COLUMN cost INTEGER NOT NULL DEFAULT 0;
ALTER TABLE queries ADD COLUMN warnings TEXT;
ALTER TABLE queries ADD COLUMN approval_id INTEGER;

-- `seal` is the keyed hash of `previous` and of the record, and `previous` is the seal of the record before.
CREATE TABLE audit (
    id INTEGER PRIMARY KEY,
    at INTEGER NOT NULL,
    kind TEXT NOT NULL,
    user_name TEXT,
    table_name TEXT,
    detail TEXT NOT NULL,
    sql TEXT,
    previous TEXT NOT NULL,
    seal TEXT NOT NULL
);

-- A keyed hash of each section of the config that the last server started with.
CREATE TABLE config_sections (
    name TEXT PRIMARY KEY,
    digest TEXT NOT NULL
);

-- `credential` holds hashes of the key, as JSON.
CREATE TABLE keys (
    id TEXT PRIMARY KEY,
    user_name TEXT NOT NULL,
    label TEXT,
    scopes TEXT NOT NULL,
    credential TEXT NOT NULL,
    created_at INTEGER NOT NULL,
    expires_at INTEGER,
    revoked_at INTEGER
);

-- `digest` is a keyed hash of all that the approval covers, and `request` is what an approver is shown, as JSON.
CREATE TABLE approvals (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    digest TEXT NOT NULL,
    user_name TEXT NOT NULL,
    request TEXT NOT NULL,
    status TEXT NOT NULL,
    requested_at INTEGER NOT NULL,
    expires_at INTEGER NOT NULL,
    decided_by TEXT,
    decided_at INTEGER,
    comment TEXT,
    is_announced INTEGER NOT NULL DEFAULT 0
);
CREATE INDEX approvals_by_digest ON approvals (digest);
CREATE INDEX approvals_by_status ON approvals (status, expires_at);

-- `day` is a date in UTC, as YYYY-MM-DD.
CREATE TABLE spending (
    day TEXT NOT NULL,
    user_name TEXT NOT NULL,
    bytes INTEGER NOT NULL,
    cost INTEGER NOT NULL,
    PRIMARY KEY (day, user_name)
);
