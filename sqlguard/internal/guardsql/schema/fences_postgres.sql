CREATE TABLE IF NOT EXISTS baton_fences (
    name   bytea PRIMARY KEY,
    token  bigint NOT NULL,
    format smallint NOT NULL
);
