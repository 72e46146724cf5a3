CREATE TABLE IF NOT EXISTS baton_claims (
  name     bytea NOT NULL,
  id       text COLLATE "C" NOT NULL,
  token    bigint GENERATED ALWAYS AS IDENTITY (CACHE 1),
  mode     smallint NOT NULL, -- 0 exclusive, 1 shared, 2 counted
  slots    integer NOT NULL,  -- the limit of a counted claim
  owner    bytea NOT NULL,
  since    bigint NOT NULL,   -- milliseconds since 1970, like expires
  expires  bigint NOT NULL,
  released smallint NOT NULL DEFAULT 0,
  PRIMARY KEY (name, id)
) WITH (fillfactor = 50);
CREATE INDEX IF NOT EXISTS baton_claims_modes ON baton_claims (mode, name, token) WHERE mode >= 0;
SELECT setval(counter, micros) -- tokens begin at the clock in microseconds
  FROM pg_get_serial_sequence('baton_claims', 'token') AS counter, CAST(date_part('epoch', now()) * 1e6 AS bigint) AS micros
  WHERE nextval(counter) < micros;
CREATE TABLE IF NOT EXISTS baton_responses (
  id       bytea PRIMARY KEY,
  expires  bigint NOT NULL,
  response bytea NOT NULL
);
CREATE INDEX IF NOT EXISTS baton_responses_expires ON baton_responses (expires);
CREATE TABLE IF NOT EXISTS baton_format (version integer PRIMARY KEY);
INSERT INTO baton_format VALUES (1) ON CONFLICT DO NOTHING;
