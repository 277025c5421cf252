
CREATE TABLE IF NOT EXISTS idempotency_migrations (
    version integer NOT NULL PRIMARY KEY
);

CREATE TABLE IF NOT EXISTS idempotency_claims (
    store_key  blob NOT NULL PRIMARY KEY,
    claim      blob NOT NULL,
    expires_at integer NOT NULL
);

CREATE INDEX IF NOT EXISTS idempotency_claims_expires_at ON idempotency_claims (expires_at);

CREATE TABLE IF NOT EXISTS idempotency_records (
    store_key  blob NOT NULL PRIMARY KEY,
    record     blob NOT NULL,
    expires_at integer NOT NULL
);

CREATE INDEX IF NOT EXISTS idempotency_records_expires_at ON idempotency_records (expires_at);

INSERT OR IGNORE INTO idempotency_migrations (version) VALUES (1);
INSERT INTO idempotency_claims VALUES (x'61', x'01ff', 7258118400000000), (x'62', x'02', 7258118400000000);
INSERT INTO idempotency_records VALUES (x'62', x'0300', 7258118400000000), (x'63', x'04', 1700000000000000);
