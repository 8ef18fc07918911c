-- What format 1 has in PostgreSQL alone: the hosts that share the database, and their work.

CREATE TABLE format (
    migrations BIGINT NOT NULL -- how many the database has had
);

INSERT INTO format VALUES (0);

-- The SQLite stores that were moved in.
CREATE TABLE moved (
    host TEXT PRIMARY KEY
);

-- A host is listed once its worker has reported.
CREATE TABLE hosts (
    id          TEXT PRIMARY KEY, -- its state id
    name        TEXT COLLATE "C" NOT NULL UNIQUE,
    memory_mib  BIGINT NOT NULL,
    report      TEXT NOT NULL,    -- JSON
    draining    BIGINT NOT NULL DEFAULT 0,
    heard_until TIMESTAMPTZ NOT NULL
);

-- The one host that may change a range. A row outlives its range, since a plan is authorized on that host.
CREATE TABLE placements (
    range_name   TEXT COLLATE "C" PRIMARY KEY,
    host         TEXT NOT NULL,
    held_mib     BIGINT NOT NULL DEFAULT 0, -- by its accepted state
    wanted_mib   BIGINT NOT NULL DEFAULT 0, -- by its newest plan
    wanted_until TIMESTAMPTZ
);

CREATE INDEX placements_by_host ON placements (host);

-- What a host has yet to remove, of ranges that were given up while it was away.
CREATE TABLE abandoned (
    host       TEXT NOT NULL,
    range_name TEXT NOT NULL,
    PRIMARY KEY (host, range_name)
);

-- A request that a replica has accepted. Temporal carries it to its host, by its id.
CREATE TABLE orders (
    id         TEXT PRIMARY KEY, -- that of its operation
    range_name TEXT COLLATE "C" NOT NULL,
    host       TEXT NOT NULL,
    request    TEXT NOT NULL,    -- a keyed fingerprint
    status     TEXT NOT NULL,    -- operation-status-v1, for as long as the journal has none
    sealed     BYTEA NOT NULL,   -- the request, until it has ended
    made       TIMESTAMPTZ NOT NULL DEFAULT now(),
    started    BIGINT NOT NULL DEFAULT 0,
    ended      TIMESTAMPTZ
);

CREATE INDEX open_orders_by_range ON orders (range_name) WHERE ended IS NULL;
CREATE INDEX open_orders_by_host ON orders (host) WHERE ended IS NULL;

-- What an order's host has said of it.
CREATE TABLE replies (
    sequence BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    order_id TEXT NOT NULL REFERENCES orders (id) ON DELETE CASCADE,
    made     TIMESTAMPTZ NOT NULL DEFAULT now(),
    reply    TEXT NOT NULL -- JSON
);

CREATE INDEX replies_by_order ON replies (order_id, sequence);
CREATE INDEX replies_by_age ON replies (made);

-- The ranges that take up room. One that is `bound` exists or has work waiting, so it cannot go elsewhere.
CREATE VIEW claims AS
    SELECT range_name, host, live OR ordered AS bound,
        greatest(held_mib, CASE WHEN ordered OR reserved THEN wanted_mib END) AS memory_mib
    FROM (
        SELECT placements.*, coalesce(ranges.live = 1, FALSE) AS live,
            coalesce(wanted_until > now(), FALSE) AS reserved,
            range_name IN (SELECT range_name FROM orders WHERE ended IS NULL) AS ordered
        FROM placements LEFT JOIN ranges ON ranges.name = range_name
    ) AS placed
    WHERE live OR ordered OR reserved;
