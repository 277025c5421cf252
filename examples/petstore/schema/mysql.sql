-- Ids are binary, since MySQL compares text without regard to case.
CREATE TABLE IF NOT EXISTS pets (
    seq   bigint AUTO_INCREMENT PRIMARY KEY,
    id    varbinary(64) NOT NULL UNIQUE,
    name  longtext CHARACTER SET utf8mb4 NOT NULL,
    stock integer NOT NULL
);

CREATE TABLE IF NOT EXISTS photos (
    id     varbinary(64) PRIMARY KEY,
    pet_id varbinary(64) NOT NULL,
    image  mediumblob NOT NULL,
    FOREIGN KEY (pet_id) REFERENCES pets (id) ON DELETE CASCADE
);

-- An order outlives its pet, so pet_id is no foreign key.
CREATE TABLE IF NOT EXISTS orders (
    seq       bigint AUTO_INCREMENT PRIMARY KEY,
    id        varbinary(64) NOT NULL UNIQUE,
    customer  varbinary(64) NOT NULL,
    pet_id    varbinary(64) NOT NULL,
    quantity  integer NOT NULL,
    amount    integer NOT NULL,
    charge_id varbinary(64) NOT NULL
);

INSERT IGNORE INTO pets (id, name, stock) VALUES ('pet_1', 'Goldfish', 1000);
