CREATE TABLE IF NOT EXISTS baton_results (
    id      BLOB PRIMARY KEY,
    expires INTEGER NOT NULL,
    record  BLOB,
    UNIQUE (expires, id)
);
