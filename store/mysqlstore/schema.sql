CREATE TABLE IF NOT EXISTS baton_claims (
  name     VARBINARY(512) NOT NULL,
  id       VARBINARY(32) NOT NULL,
  token    BIGINT NOT NULL AUTO_INCREMENT,
  mode     TINYINT NOT NULL, -- 0 exclusive, 1 shared, 2 counted
  slots    INT NOT NULL,     -- the limit of a counted claim
  owner    VARBINARY(256) NOT NULL,
  since    BIGINT NOT NULL,  -- milliseconds since 1970, like expires
  expires  BIGINT NOT NULL,
  released TINYINT NOT NULL DEFAULT 0,
  PRIMARY KEY (name, id),
  KEY (token),
  KEY baton_claims_modes (mode, name, token)
) ENGINE = InnoDB /*T! AUTO_ID_CACHE = 1 */;
CREATE TABLE IF NOT EXISTS baton_buckets (id SMALLINT PRIMARY KEY) ENGINE = InnoDB;
CREATE TABLE IF NOT EXISTS baton_responses (
  id       VARBINARY(128) PRIMARY KEY,
  expires  BIGINT NOT NULL,
  response MEDIUMBLOB NOT NULL,
  KEY (expires)
) ENGINE = InnoDB;
CREATE TABLE IF NOT EXISTS baton_format (version INT PRIMARY KEY) ENGINE = InnoDB;
INSERT IGNORE INTO baton_format VALUES (1);
