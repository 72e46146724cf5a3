CREATE TABLE IF NOT EXISTS baton_results (
    id      bytea PRIMARY KEY,
    expires bigint NOT NULL,
    record  bytea,
    UNIQUE (expires, id)
);
