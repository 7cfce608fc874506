-- Start Weir once before you run this. ClickHouse needs its own settings to reach
-- brokers that ask for TLS or SASL.

-- Messages that do not parse stream to quarantine. The skip budget covers a whole block, so
-- it cannot run out halfway through one. But the budget also lets the format drop a bad message
-- before it is streamed, unless `input_format_allow_errors_num` is 0.
CREATE TABLE IF NOT EXISTS {db}.processed_queue {on_cluster} (
    format UInt8,
    identity UInt128,
    project String,
    uuid UUID,
    event String,
    distinct_id String,
    derived_person_id UUID,
    timestamp Int64,
    client_timestamp Nullable(Int64),
    received_at Int64,
    properties String,
    warnings Array(String),
    key_name String,
    reference_data_version UInt32,
    origin_log String,
    origin_topic String,
    origin_partition UInt32,
    origin_offset UInt64
)
ENGINE = Kafka
SETTINGS kafka_broker_list = {brokers}, kafka_topic_list = {topic}, kafka_group_name = {group},
    kafka_format = 'JSONEachRow', input_format_skip_unknown_fields = 0,
    input_format_allow_errors_num = 0,
    kafka_handle_error_mode = 'stream', kafka_max_block_size = 65536,
    kafka_skip_broken_messages = 65536, kafka_flush_interval_ms = 1000;

-- The engine starts to read with its first view, and would commit what only that view saw.
-- So this table is the engine's one reader, and it is attached last.
CREATE TABLE IF NOT EXISTS {db}.processed_messages {on_cluster} AS {db}.processed_queue
ENGINE = Null;

ALTER TABLE {db}.processed_messages {on_cluster}
    ADD COLUMN IF NOT EXISTS error String,
    ADD COLUMN IF NOT EXISTS message String,
    ADD COLUMN IF NOT EXISTS place Tuple(String, UInt32, UInt64);

-- An event is pending until its receipt is there.
CREATE MATERIALIZED VIEW IF NOT EXISTS {db}.receipt_feed {on_cluster} TO {db}.receipts AS
SELECT identity, origin_log, origin_topic, origin_partition, origin_offset
FROM {db}.event_rows
WHERE project != '';

-- JSON that is no event parses as a row of defaults, which must not pass for one.
CREATE MATERIALIZED VIEW IF NOT EXISTS {db}.processed_quarantine_feed {on_cluster}
TO {db}.quarantine_rows AS
SELECT '' AS project, now64(6) AS received_at, '' AS key_name, 'kafka_engine' AS source,
    if(error != '', 'unparseable_message', 'not_an_event') AS reason,
    if(error != '', leftUTF8(toValidUTF8(error), 1000), 'it lacks fields of an event') AS detail,
    if(error != '', message, fields) AS content,
    'kafka_engine' AS origin_log, place.1 AS origin_topic, place.2 AS origin_partition,
    place.3 AS origin_offset
FROM (
    SELECT error, message, place,
        formatRowNoNewline('JSONEachRow', * EXCEPT (error, message, place)) AS fields
    FROM {db}.processed_messages
    WHERE NOT ({is_event}) AND NOT ({is_canary})
);

CREATE MATERIALIZED VIEW IF NOT EXISTS {db}.processed_event_feed {on_cluster} TO {db}.event_rows AS
SELECT * EXCEPT (format, error, message, place) REPLACE (
    fromUnixTimestamp64Micro(timestamp, 'UTC') AS timestamp,
    fromUnixTimestamp64Micro(client_timestamp, 'UTC') AS client_timestamp,
    fromUnixTimestamp64Micro(received_at, 'UTC') AS received_at
)
FROM (SELECT * FROM {db}.processed_messages WHERE {is_event});

CREATE MATERIALIZED VIEW IF NOT EXISTS {db}.processed_canary_feed {on_cluster} TO {db}.canary_rows AS
SELECT * EXCEPT (format, error, message, place, timestamp, client_timestamp)
    REPLACE (fromUnixTimestamp64Micro(received_at, 'UTC') AS received_at)
FROM (SELECT * FROM {db}.processed_messages WHERE {is_canary});

CREATE MATERIALIZED VIEW IF NOT EXISTS {db}.processed_feed {on_cluster} TO {db}.processed_messages AS
SELECT *, _error AS error, _raw_message AS message, (_topic, toUInt32(_partition), _offset) AS place
FROM {db}.processed_queue;
