-- Creates the tables of idemgen's store in a SQLite database. Store.Migrate
-- applies the same file, and skips it if another tool already has.
-- Times are microseconds since 1970 in UTC.

CREATE TABLE IF NOT EXISTS idempotency_migrations (
    version integer NOT NULL PRIMARY KEY
);

-- One row for each key that is in flight or unfinished.
CREATE TABLE IF NOT EXISTS idempotency_claims (
    store_key  blob NOT NULL PRIMARY KEY,
    claim      blob NOT NULL,
    expires_at integer NOT NULL
);

CREATE INDEX IF NOT EXISTS idempotency_claims_expires_at ON idempotency_claims (expires_at);

-- One row for each finished key. The primary key lets only one attempt commit.
CREATE TABLE IF NOT EXISTS idempotency_records (
    store_key  blob NOT NULL PRIMARY KEY,
    record     blob NOT NULL,
    expires_at integer NOT NULL
);

CREATE INDEX IF NOT EXISTS idempotency_records_expires_at ON idempotency_records (expires_at);

INSERT OR IGNORE INTO idempotency_migrations (version) VALUES (1);
