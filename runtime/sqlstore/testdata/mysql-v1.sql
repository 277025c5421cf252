
CREATE TABLE IF NOT EXISTS idempotency_migrations (
    version integer NOT NULL PRIMARY KEY
) ENGINE = InnoDB;

CREATE TABLE IF NOT EXISTS idempotency_claims (
    store_key  varbinary(1024) NOT NULL PRIMARY KEY,
    claim      longblob NOT NULL,
    expires_at bigint NOT NULL,
    INDEX idempotency_claims_expires_at (expires_at)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

CREATE TABLE IF NOT EXISTS idempotency_records (
    store_key  varbinary(1024) NOT NULL PRIMARY KEY,
    record     longblob NOT NULL,
    expires_at bigint NOT NULL,
    INDEX idempotency_records_expires_at (expires_at)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

INSERT IGNORE INTO idempotency_migrations (version) VALUES (1);
INSERT INTO idempotency_claims VALUES (x'61', x'01ff', 7258118400000000), (x'62', x'02', 7258118400000000);
INSERT INTO idempotency_records VALUES (x'62', x'0300', 7258118400000000), (x'63', x'04', 1700000000000000);
