CREATE TABLE IF NOT EXISTS baton_results (
    id      BINARY(32) PRIMARY KEY,
    expires BIGINT NOT NULL,
    record  MEDIUMBLOB,
    KEY (expires)
) ENGINE = InnoDB;
