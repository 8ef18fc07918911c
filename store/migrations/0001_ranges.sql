-- Format 1. A released migration is never edited: a change of format is a new file.
-- PostgreSQL has the same tables, in `0001_shared.postgres.sql`. A flag is 0 or 1.

CREATE TABLE identity (
    state_id TEXT NOT NULL
) STRICT;

-- A row outlives its range, so that a name's revisions never repeat.
CREATE TABLE ranges (
    name         TEXT PRIMARY KEY,
    live         INTEGER NOT NULL, -- whether it may hold something on a host
    revision     INTEGER NOT NULL,
    setup        TEXT NOT NULL,    -- JSON: the backend's settings and its envelope
    entered      INTEGER NOT NULL,
    suspects     TEXT NOT NULL,    -- JSON: a list of addresses
    verification TEXT,             -- JSON: the last report, in short
    unsettled    TEXT,             -- JSON: how the last operation ended, until the host is cleaned up after it
    checkpoints  TEXT NOT NULL,    -- JSON: a list
    clearing     INTEGER NOT NULL  -- boolean: whether nobody has been let in since the last operation began
) STRICT;

CREATE TABLE states (
    range_name     TEXT PRIMARY KEY REFERENCES ranges (name),
    snapshot       TEXT NOT NULL, -- runtime-snapshot-v1
    inputs         TEXT NOT NULL,
    allocations    TEXT NOT NULL,
    sealed_secrets BLOB NOT NULL
) STRICT;

CREATE TABLE operations (
    sequence   INTEGER PRIMARY KEY,
    id         TEXT NOT NULL UNIQUE,
    range_name TEXT NOT NULL REFERENCES ranges (name),
    state      TEXT NOT NULL, -- as in its status
    status     TEXT NOT NULL, -- operation-status-v1
    intent     TEXT NOT NULL,
    claim      TEXT UNIQUE,   -- its idempotency key, as in its intent
    parent     TEXT UNIQUE,   -- the operation that it resolves, as in its status
    partial    TEXT           -- the snapshot that a failed backend had reached
) STRICT;

CREATE INDEX operations_by_range ON operations (range_name, sequence);

INSERT INTO identity VALUES (lower(hex(randomblob(16))));
