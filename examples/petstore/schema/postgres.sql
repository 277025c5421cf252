-- Instances that start together take turns.
SELECT pg_advisory_xact_lock(hashtextextended('petstore schema', 0));

CREATE TABLE IF NOT EXISTS pets (
    id         text PRIMARY KEY,
    name       text NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now()
);

CREATE TABLE IF NOT EXISTS photos (
    id     text PRIMARY KEY,
    pet_id text NOT NULL REFERENCES pets ON DELETE CASCADE,
    image  bytea NOT NULL
);

CREATE TABLE IF NOT EXISTS reserved (
    pet_id text PRIMARY KEY REFERENCES pets ON DELETE CASCADE,
    units  integer NOT NULL
);

-- An order outlives its pet, so pet_id is no foreign key.
CREATE TABLE IF NOT EXISTS orders (
    id         text PRIMARY KEY,
    customer   text NOT NULL,
    pet_id     text NOT NULL,
    quantity   integer NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now()
);

CREATE TABLE IF NOT EXISTS ledger (
    order_id  text PRIMARY KEY REFERENCES orders,
    charge_id text NOT NULL,
    amount    integer NOT NULL
);

INSERT INTO pets (id, name) SELECT 'pet_1', 'Goldfish' WHERE NOT EXISTS (SELECT FROM pets);
