-- Columns named `data` hold JSON. The other columns exist to find rows by.

CREATE TABLE settings (
    key  TEXT PRIMARY KEY,
    data TEXT NOT NULL
) STRICT, WITHOUT ROWID;

-- Files and folders of snapshots. A folder is stored only after everything in it.
CREATE TABLE objects (
    id    BLOB PRIMARY KEY,
    bytes BLOB NOT NULL
) STRICT;

CREATE TABLE refs (
    name TEXT PRIMARY KEY,
    data TEXT NOT NULL
) STRICT, WITHOUT ROWID;

CREATE TABLE rewrites (
    id   INTEGER PRIMARY KEY,
    data TEXT NOT NULL
) STRICT;

CREATE TABLE runs (
    id       INTEGER PRIMARY KEY,
    pipeline TEXT NOT NULL,
    status   TEXT NOT NULL,
    ended    INTEGER NOT NULL,
    origin   TEXT NOT NULL,
    progress TEXT NOT NULL
) STRICT;
CREATE INDEX runs_unfinished ON runs (id) WHERE NOT ended;
CREATE INDEX runs_by_pipeline ON runs (pipeline, id);

-- Each run's graph of stages. It is kept apart from `runs`, whose rows are rewritten often.
CREATE TABLE graphs (
    run  INTEGER PRIMARY KEY,
    data TEXT NOT NULL
) STRICT;

CREATE TABLE jobs (
    run            INTEGER NOT NULL,
    position       INTEGER NOT NULL,
    service        TEXT,
    environment    TEXT,
    infrastructure TEXT,
    data           TEXT NOT NULL,
    PRIMARY KEY (run, position)
) STRICT;
CREATE INDEX jobs_by_target ON jobs (service, environment, infrastructure, run);

CREATE TABLE releases (
    id             INTEGER PRIMARY KEY,
    service        TEXT NOT NULL,
    environment    TEXT NOT NULL,
    infrastructure TEXT NOT NULL,
    data           TEXT NOT NULL
) STRICT;
CREATE INDEX releases_by_target ON releases (service, environment, infrastructure, id);

-- A summary of each release, for the DORA metrics. It is kept after the release has been pruned.
CREATE TABLE shipments (
    id      INTEGER PRIMARY KEY,
    started INTEGER NOT NULL,
    data    TEXT NOT NULL
) STRICT;
CREATE INDEX shipments_by_time ON shipments (started);

CREATE TABLE targets (
    target TEXT PRIMARY KEY,
    data   TEXT NOT NULL
) STRICT, WITHOUT ROWID;

CREATE TABLE marks (
    key  TEXT PRIMARY KEY,
    data TEXT NOT NULL
) STRICT;

-- For each fingerprint that the first branch has moved on from, the last commit that had it.
CREATE TABLE fingerprints (
    id   INTEGER PRIMARY KEY AUTOINCREMENT,
    key  TEXT NOT NULL UNIQUE,
    data TEXT NOT NULL
) STRICT;

-- `key` deduplicates: each event starts a pipeline once.
CREATE TABLE deliveries (
    id       INTEGER PRIMARY KEY AUTOINCREMENT,
    pipeline TEXT,
    key      TEXT,
    data     TEXT NOT NULL,
    UNIQUE (pipeline, key)
) STRICT;

-- `key` deduplicates: each event is sent to a route once.
CREATE TABLE outbox (
    id      INTEGER PRIMARY KEY AUTOINCREMENT,
    route   TEXT NOT NULL,
    key     TEXT,
    waiting INTEGER NOT NULL,
    data    TEXT NOT NULL,
    UNIQUE (route, key)
) STRICT;
CREATE INDEX outbox_waiting ON outbox (route, id) WHERE waiting;

-- The open alerts: incidents that were sent to a route, and are not resolved yet.
CREATE TABLE alerts (
    alert TEXT NOT NULL,
    route TEXT NOT NULL,
    data  TEXT NOT NULL,
    PRIMARY KEY (alert, route)
) STRICT, WITHOUT ROWID;

CREATE TABLE tokens (
    id   INTEGER PRIMARY KEY,
    hash TEXT NOT NULL UNIQUE,
    data TEXT NOT NULL
) STRICT;

CREATE TABLE logins (
    hash    TEXT PRIMARY KEY,
    name    TEXT NOT NULL,
    expires INTEGER NOT NULL,
    data    TEXT NOT NULL
) STRICT;

CREATE TABLE audit (
    id   INTEGER PRIMARY KEY,
    data TEXT NOT NULL
) STRICT;
CREATE TRIGGER audit_is_not_rewritten BEFORE UPDATE ON audit
BEGIN SELECT raise(ABORT, 'the audit trail is append-only'); END;
CREATE TRIGGER audit_is_not_shortened BEFORE DELETE ON audit
BEGIN SELECT raise(ABORT, 'the audit trail is append-only'); END;
