-- Creates the tables of idemgen's store in the current MySQL or MariaDB database.
-- Store.Migrate applies the same file, and skips it if another tool already has.
-- Times are microseconds since 1970 in UTC.

CREATE TABLE IF NOT EXISTS idempotency_migrations (
    version integer NOT NULL PRIMARY KEY
) ENGINE = InnoDB;

-- One row for each key that is in flight or unfinished. A handler's transaction
-- never touches this table, so renewing a lease cannot conflict with it.
CREATE TABLE IF NOT EXISTS idempotency_claims (
    store_key  varbinary(1024) NOT NULL PRIMARY KEY,
    claim      longblob NOT NULL,
    expires_at bigint NOT NULL,
    INDEX idempotency_claims_expires_at (expires_at)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

-- One row for each finished key. The primary key lets only one attempt commit.
CREATE TABLE IF NOT EXISTS idempotency_records (
    store_key  varbinary(1024) NOT NULL PRIMARY KEY,
    record     longblob NOT NULL,
    expires_at bigint NOT NULL,
    INDEX idempotency_records_expires_at (expires_at)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

INSERT IGNORE INTO idempotency_migrations (version) VALUES (1);
