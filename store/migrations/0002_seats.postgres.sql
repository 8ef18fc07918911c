-- The seats of classes. A seat is recorded before its range is built, so its name refers to nothing.

CREATE TABLE seats (
    range_name TEXT COLLATE "C" PRIMARY KEY,
    seat       TEXT COLLATE "C" NOT NULL
);
