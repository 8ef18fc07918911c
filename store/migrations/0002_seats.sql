-- The seats of classes. A seat is recorded before its range is built, so its name refers to nothing.

CREATE TABLE seats (
    range_name TEXT PRIMARY KEY,
    seat       TEXT NOT NULL -- JSON
) STRICT;
