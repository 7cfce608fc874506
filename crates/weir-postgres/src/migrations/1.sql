CREATE TABLE weir_projects (
    is_the_row boolean PRIMARY KEY DEFAULT true CHECK (is_the_row),
    revision bigint NOT NULL,
    content text NOT NULL
);
CREATE TABLE weir_refusals (
    reason text PRIMARY KEY,
    requests bigint NOT NULL,
    last_at_micros bigint NOT NULL,
    last_detail text NOT NULL
);
CREATE TABLE weir_nodes (
    name text PRIMARY KEY,
    seen_at timestamptz NOT NULL,
    report text NOT NULL
);
CREATE TABLE weir_entities (
    key bytea PRIMARY KEY,
    version bigint NOT NULL,
    value bytea NOT NULL
);
CREATE TABLE weir_entity_positions (
    log text,
    partition bigint,
    next_offset bigint NOT NULL,
    PRIMARY KEY (log, partition)
);
CREATE TABLE weir_snapshots (
    id text,
    piece bigint,
    bytes bytea NOT NULL,
    saved_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (id, piece)
);
CREATE TABLE weir_erasures (number bigint PRIMARY KEY, content text NOT NULL);
