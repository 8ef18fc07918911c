-- The second half of format 1: what a server keeps.

CREATE TABLE tokens (
    name  TEXT PRIMARY KEY,
    id    TEXT NOT NULL UNIQUE, -- the public part of its text
    hash  TEXT NOT NULL,        -- of its whole text
    token TEXT NOT NULL         -- JSON: its roles and ranges
) STRICT;

-- A range is planned before it exists, so its name refers to nothing.
CREATE TABLE authorizations (
    sequence      INTEGER PRIMARY KEY,
    range_name    TEXT NOT NULL,
    plan          TEXT NOT NULL,    -- a keyed fingerprint
    revision      INTEGER NOT NULL,
    plan_set      TEXT,
    expires       INTEGER NOT NULL, -- in seconds since 1970
    terms         TEXT NOT NULL,    -- JSON, but for the revision above
    attachment    BLOB NOT NULL,
    UNIQUE (range_name, plan)
) STRICT;

CREATE INDEX authorizations_by_expiry ON authorizations (expires);

CREATE TABLE audit (
    sequence INTEGER PRIMARY KEY,
    target   TEXT NOT NULL,
    allowed  INTEGER NOT NULL,
    entry    TEXT NOT NULL -- JSON
) STRICT;

CREATE INDEX audit_by_target ON audit (target, sequence);

CREATE TABLE pools (
    host  TEXT NOT NULL, -- the state id of the host that keeps it
    name  TEXT NOT NULL,
    stamp TEXT NOT NULL, -- new with each change
    pool  TEXT NOT NULL, -- JSON: its size, its copies and their leases
    PRIMARY KEY (host, name)
) STRICT;

-- Apart from its pool, so that a lease does not write the source files again.
CREATE TABLE pool_recipes (
    host   TEXT NOT NULL,
    name   TEXT NOT NULL,
    sealed BLOB NOT NULL,
    PRIMARY KEY (host, name),
    FOREIGN KEY (host, name) REFERENCES pools (host, name) ON DELETE CASCADE
) STRICT;
