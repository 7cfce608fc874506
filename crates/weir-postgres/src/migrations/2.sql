-- A version is the time of the last write, in microseconds since 1970.
CREATE FUNCTION weir_micros(timestamptz DEFAULT clock_timestamp()) RETURNS bigint
    LANGUAGE sql AS 'SELECT (extract(epoch FROM $1) * 1000000)::bigint';
CREATE TABLE weir_documents (
    key text COLLATE "C" PRIMARY KEY,
    version bigint NOT NULL,
    content text NOT NULL
);
CREATE INDEX ON weir_documents (split_part(key, '/', 1), version, key);
CREATE TABLE weir_leases (
    name text PRIMARY KEY,
    holder text NOT NULL,
    token bigint NOT NULL,
    expires_at timestamptz NOT NULL
);

-- Nodes of the last release must not write between the copy and the drop.
LOCK weir_projects, weir_refusals, weir_nodes, weir_erasures;
INSERT INTO weir_documents SELECT 'projects', weir_micros(), content FROM weir_projects;
INSERT INTO weir_documents
    SELECT 'refusals', weir_micros(), json_object_agg(reason, json_build_object(
        'requests', requests,
        'last_at', timestamptz 'epoch' + last_at_micros * interval '1 microsecond',
        'last_detail', last_detail
    ))::text FROM weir_refusals HAVING count(*) > 0;
-- A silent node without a directory id was never counted as missing.
INSERT INTO weir_documents
    SELECT 'nodes/' || name, weir_micros(seen_at), report FROM weir_nodes
    WHERE report LIKE '%"directory\_id":%' OR seen_at > now() - interval '15 seconds';
-- An order had a row for each stage. Its content begins with {"id":" and the 32 digits of its id.
INSERT INTO weir_documents
    SELECT DISTINCT ON (substr(content, 8, 32)) 'erasures/' || substr(content, 8, 32), weir_micros(), content
    FROM weir_erasures ORDER BY substr(content, 8, 32), number DESC;
DROP TABLE weir_projects, weir_refusals, weir_nodes, weir_erasures;
