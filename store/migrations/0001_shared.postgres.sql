-- The tables of format 1 that SQLite has too: `0001_ranges.sql` and `0001_ledger.sql` explain their columns.
-- Text is collated as "C", so that it sorts by its bytes, as in SQLite.

CREATE TABLE identity (
    state_id TEXT COLLATE "C" NOT NULL
);

CREATE TABLE ranges (
    name         TEXT COLLATE "C" PRIMARY KEY,
    live         BIGINT NOT NULL,
    revision     BIGINT NOT NULL,
    setup        TEXT COLLATE "C" NOT NULL,
    entered      BIGINT NOT NULL,
    suspects     TEXT COLLATE "C" NOT NULL,
    verification TEXT COLLATE "C",
    unsettled    TEXT COLLATE "C",
    checkpoints  TEXT COLLATE "C" NOT NULL,
    clearing     BIGINT NOT NULL
);

CREATE TABLE states (
    range_name     TEXT COLLATE "C" PRIMARY KEY REFERENCES ranges (name),
    snapshot       TEXT COLLATE "C" NOT NULL,
    inputs         TEXT COLLATE "C" NOT NULL,
    allocations    TEXT COLLATE "C" NOT NULL,
    sealed_secrets BYTEA NOT NULL
);

CREATE TABLE operations (
    sequence   BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    id         TEXT COLLATE "C" NOT NULL UNIQUE,
    range_name TEXT COLLATE "C" NOT NULL REFERENCES ranges (name),
    state      TEXT COLLATE "C" NOT NULL,
    status     TEXT COLLATE "C" NOT NULL,
    intent     TEXT COLLATE "C" NOT NULL,
    claim      TEXT COLLATE "C" UNIQUE,
    parent     TEXT COLLATE "C" UNIQUE,
    partial    TEXT COLLATE "C"
);

CREATE INDEX operations_by_range ON operations (range_name, sequence);

INSERT INTO identity VALUES (replace(gen_random_uuid()::text, '-', ''));

CREATE TABLE tokens (
    name  TEXT COLLATE "C" PRIMARY KEY,
    id    TEXT COLLATE "C" NOT NULL UNIQUE,
    hash  TEXT COLLATE "C" NOT NULL,
    token TEXT COLLATE "C" NOT NULL
);

CREATE TABLE authorizations (
    sequence      BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    range_name    TEXT COLLATE "C" NOT NULL,
    plan          TEXT COLLATE "C" NOT NULL,
    revision      BIGINT NOT NULL,
    plan_set      TEXT COLLATE "C",
    expires       BIGINT NOT NULL,
    terms         TEXT COLLATE "C" NOT NULL,
    attachment    BYTEA NOT NULL,
    UNIQUE (range_name, plan)
);

CREATE INDEX authorizations_by_expiry ON authorizations (expires);

CREATE TABLE audit (
    sequence BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    target   TEXT COLLATE "C" NOT NULL,
    allowed  BIGINT NOT NULL,
    entry    TEXT COLLATE "C" NOT NULL
);

CREATE INDEX audit_by_target ON audit (target, sequence);

CREATE TABLE pools (
    host  TEXT COLLATE "C" NOT NULL,
    name  TEXT COLLATE "C" NOT NULL,
    stamp TEXT COLLATE "C" NOT NULL,
    pool  TEXT COLLATE "C" NOT NULL,
    PRIMARY KEY (host, name)
);

CREATE TABLE pool_recipes (
    host   TEXT COLLATE "C" NOT NULL,
    name   TEXT COLLATE "C" NOT NULL,
    sealed BYTEA NOT NULL,
    PRIMARY KEY (host, name),
    FOREIGN KEY (host, name) REFERENCES pools (host, name) ON DELETE CASCADE
);
