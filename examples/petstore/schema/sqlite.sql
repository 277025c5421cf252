CREATE TABLE IF NOT EXISTS pets (
    seq   integer PRIMARY KEY,
    id    text NOT NULL UNIQUE,
    name  text NOT NULL,
    stock integer NOT NULL
);

CREATE TABLE IF NOT EXISTS photos (
    id     text PRIMARY KEY,
    pet_id text NOT NULL REFERENCES pets (id) ON DELETE CASCADE,
    image  blob NOT NULL
);

-- An order outlives its pet, so pet_id is no foreign key.
CREATE TABLE IF NOT EXISTS orders (
    seq       integer PRIMARY KEY,
    id        text NOT NULL UNIQUE,
    customer  text NOT NULL,
    pet_id    text NOT NULL,
    quantity  integer NOT NULL,
    amount    integer NOT NULL,
    charge_id text NOT NULL
);

INSERT OR IGNORE INTO pets (id, name, stock) VALUES ('pet_1', 'Goldfish', 1000);
