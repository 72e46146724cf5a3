CREATE TABLE IF NOT EXISTS baton_claims (
  token    INTEGER PRIMARY KEY AUTOINCREMENT,
  name     BLOB NOT NULL,
  id       TEXT NOT NULL,
  mode     INTEGER NOT NULL, -- 0 exclusive, 1 shared, 2 counted
  slots    INTEGER NOT NULL, -- the limit of a counted claim
  owner    BLOB NOT NULL,
  since    INTEGER NOT NULL, -- milliseconds since 1970, like expires
  expires  INTEGER NOT NULL,
  released INTEGER NOT NULL DEFAULT 0,
  UNIQUE (name, id)
);
CREATE TABLE IF NOT EXISTS baton_responses (
  id       BLOB PRIMARY KEY,
  expires  INTEGER NOT NULL,
  response BLOB NOT NULL
);
CREATE INDEX IF NOT EXISTS baton_responses_expires ON baton_responses (expires);
CREATE TABLE IF NOT EXISTS baton_format (version INTEGER PRIMARY KEY);
INSERT INTO sqlite_sequence SELECT 'baton_claims', 0
  WHERE NOT EXISTS (SELECT 1 FROM sqlite_sequence WHERE name = 'baton_claims');
INSERT INTO baton_format VALUES (1) ON CONFLICT DO NOTHING;
