-- Every distinct id that an event has changed, and every group. `entity` is the person id that
-- an id has while it is linked to nobody. Each write is a name, a time, an event, an action
-- (0 is $set_once, 1 is $set, 2 is $unset) and a value.
CREATE TABLE IF NOT EXISTS {db}.profile_rows {on_cluster} (
    is_group Bool,
    entity UUID,
    project LowCardinality(String),
    group_type LowCardinality(String),
    id String CODEC(ZSTD(1)),
    person_id UUID,
    is_identified Bool,
    created_at DateTime64(6, 'UTC'),
    writes Array(Tuple(String, Int64, UInt128, UInt8, String)) CODEC(ZSTD(1)),
    version UInt64
)
ENGINE = {replicated}ReplacingMergeTree(version)
ORDER BY (is_group, entity)
SETTINGS {synced};

-- How much of the changelog is in `profile_rows`.
CREATE TABLE IF NOT EXISTS {db}.profile_positions {on_cluster} (
    log String,
    partition UInt32,
    next_offset UInt64
)
ENGINE = {replicated}ReplacingMergeTree
ORDER BY (log, partition)
SETTINGS {synced};

-- For each distinct id that was erased: its person id until then, and the one from then on.
CREATE TABLE IF NOT EXISTS {db}.erased_ids {on_cluster} (
    erased UUID,
    erased_at DateTime64(6, 'UTC'),
    successor UUID
)
ENGINE = {replicated}ReplacingMergeTree(erased_at)
ORDER BY erased
SETTINGS {synced};

CREATE TABLE IF NOT EXISTS {db}.quarantine_rows {on_cluster} (
    project LowCardinality(String),
    received_at DateTime64(6, 'UTC'),
    key_name LowCardinality(String),
    source LowCardinality(String),
    reason LowCardinality(String),
    detail String CODEC(ZSTD(1)),
    content String CODEC(ZSTD(1)),
    origin_log LowCardinality(String),
    origin_topic LowCardinality(String),
    origin_partition UInt32,
    origin_offset UInt64,
    -- A topic that is created again repeats its offsets.
    content_hash UInt64 MATERIALIZED cityHash64(content),
    -- What the item's request would have added to it, for a replay.
    request String CODEC(ZSTD(1))
)
ENGINE = {replicated}ReplacingMergeTree
ORDER BY (origin_log, origin_topic, origin_partition, origin_offset, content_hash)
SETTINGS {synced};

-- The rows of `quarantine_rows` that were replayed.
CREATE TABLE IF NOT EXISTS {db}.released_rows {on_cluster} (
    origin_topic LowCardinality(String),
    origin_partition UInt32,
    origin_offset UInt64,
    received_at DateTime64(6, 'UTC')
)
ENGINE = {replicated}ReplacingMergeTree
ORDER BY (origin_topic, origin_partition, origin_offset, received_at)
SETTINGS {synced};

-- One for each origin that was an event or a canary. Weir drops a day once its counts are sealed.
CREATE TABLE IF NOT EXISTS {db}.receipts {on_cluster} (
    identity UInt128,
    origin_log LowCardinality(String),
    origin_topic LowCardinality(String),
    origin_partition UInt32 CODEC(ZSTD(1)),
    origin_offset UInt64 CODEC(Delta, ZSTD(1)),
    outcome Enum8('written' = 0, 'filtered' = 3, 'retried' = 4, 'canary' = 5, 'erased' = 7)
        DEFAULT 'written' CODEC(ZSTD(1)),
    reason String CODEC(ZSTD(1)),
    written_on Date DEFAULT toDate(now(), 'UTC')
)
ENGINE = {replicated}MergeTree
PARTITION BY written_on
ORDER BY (origin_log, origin_topic, origin_partition, origin_offset)
-- A count reads the end of each partition of the log.
SETTINGS {synced}, index_granularity = 1024;

-- The dedup keys that each writer is about to insert, with a hash of its copy of each.
CREATE TABLE IF NOT EXISTS {db}.claims {on_cluster} (
    claimed_at DateTime64(3, 'UTC') DEFAULT now64(3),
    id UInt64,
    is_released Bool,
    keys Array(UInt64) CODEC(NONE),
    copies Array(UInt32) CODEC(NONE)
)
ENGINE = {replicated}MergeTree
ORDER BY claimed_at
TTL toDateTime(claimed_at) + INTERVAL 1 MINUTE
SETTINGS {synced}, index_granularity = 8, merge_with_ttl_timeout = 30;

-- The totals of all offsets below `next_offset`. Each row is whole in itself, so any number
-- of processes may seal at once.
CREATE TABLE IF NOT EXISTS {db}.seals {on_cluster} (
    origin_log String,
    origin_topic String,
    origin_partition UInt32,
    next_offset UInt64,
    stored UInt64,
    duplicate UInt64,
    quarantined UInt64,
    filtered UInt64,
    retried UInt64,
    canaries UInt64,
    erased UInt64
)
ENGINE = {replicated}ReplacingMergeTree(next_offset)
ORDER BY (origin_log, origin_topic, origin_partition)
SETTINGS {synced};

-- The rows that a step of erasure or retention is removing. Its partition goes when they have.
-- A step that drops a partition of `event_rows` has one row, with that partition's id as `origin_topic`.
CREATE TABLE IF NOT EXISTS {db}.doomed_rows {on_cluster} (
    step String,
    is_expiry Bool,
    kind Enum8('event', 'item', 'replayed_item', 'partition'),
    identity UInt128,
    received_at DateTime64(6, 'UTC'),
    origin_log LowCardinality(String),
    origin_topic LowCardinality(String),
    origin_partition UInt32,
    origin_offset UInt64
)
ENGINE = {replicated}MergeTree
PARTITION BY step
ORDER BY identity
SETTINGS {synced};

-- How many sealed rows each such step has removed.
CREATE TABLE IF NOT EXISTS {db}.removals {on_cluster} (
    step String,
    origin_log String,
    is_expiry Bool,
    events UInt64,
    items UInt64
)
ENGINE = {replicated}ReplacingMergeTree
ORDER BY (origin_log, step)
SETTINGS {synced};

-- The offsets that a seal has passed without counting them.
CREATE TABLE IF NOT EXISTS {db}.holes {on_cluster} (
    end_offset UInt64,
    origin_log String,
    origin_topic String,
    origin_partition UInt32,
    origin_offset UInt64
)
ENGINE = {replicated}ReplacingMergeTree(end_offset)
ORDER BY (origin_log, origin_topic, origin_partition, origin_offset)
SETTINGS {synced};

-- The origins that a repair has given an outcome (numbered as in `receipts`) which their
-- seal lacks.
CREATE TABLE IF NOT EXISTS {db}.corrections {on_cluster} (
    outcome UInt8,
    was_stored Bool,
    origin_log LowCardinality(String),
    origin_topic LowCardinality(String),
    origin_partition UInt32,
    origin_offset UInt64 CODEC(Delta, ZSTD(1))
)
ENGINE = {replicated}ReplacingMergeTree
ORDER BY (origin_log, origin_topic, origin_partition, origin_offset)
SETTINGS {synced};

-- What the audit has found missing: a partition, a first offset, an end and a cause each.
CREATE TABLE IF NOT EXISTS {db}.findings {on_cluster} (
    origin_log String,
    origin_topic String,
    ranges Array(Tuple(UInt32, UInt64, UInt64, String))
)
ENGINE = {replicated}ReplacingMergeTree
ORDER BY (origin_log, origin_topic)
SETTINGS {synced};

-- The latest canary of each partition. In `event_rows`, users' views would see them.
CREATE TABLE IF NOT EXISTS {db}.canary_rows {on_cluster} (
    identity UInt128,
    project String,
    uuid UUID,
    event String,
    distinct_id String,
    derived_person_id UUID,
    timestamp DateTime64(6, 'UTC'),
    client_timestamp Nullable(DateTime64(6, 'UTC')),
    received_at DateTime64(6, 'UTC'),
    properties String,
    warnings Array(String),
    key_name String,
    reference_data_version UInt32,
    origin_log String,
    origin_topic String,
    origin_partition UInt32,
    origin_offset UInt64,
    fingerprint UInt32
)
ENGINE = {replicated}ReplacingMergeTree(origin_offset)
ORDER BY (origin_log, origin_topic, origin_partition)
SETTINGS {synced};

CREATE TABLE IF NOT EXISTS {db}.losses {on_cluster} (
    cause String,
    end_offset UInt64,
    origin_log String,
    origin_topic String,
    origin_partition UInt32,
    origin_offset UInt64,
    noticed_at DateTime64(6, 'UTC') DEFAULT now64(6)
)
ENGINE = {replicated}ReplacingMergeTree(end_offset)
ORDER BY (origin_log, origin_topic, origin_partition, origin_offset)
SETTINGS {synced};

-- For each event name, and each type of each property. Copies merge to the earliest sighting,
-- with its SDK, and the latest.
CREATE TABLE IF NOT EXISTS {db}.definition_rows {on_cluster} (
    project LowCardinality(String),
    kind LowCardinality(String),
    name String,
    type LowCardinality(String),
    first SimpleAggregateFunction(min, Tuple(Int64, String)),
    last SimpleAggregateFunction(max, Int64)
)
ENGINE = {replicated}AggregatingMergeTree
ORDER BY (project, kind, name, type)
SETTINGS {synced};

-- How far the windows of a size are. The row that was written last is the one in use. All
-- numbers here and in `count_rows` are microseconds.
CREATE TABLE IF NOT EXISTS {db}.window_progress {on_cluster} (
    size Int64,
    lateness Int64,
    watermark Int64,
    closed_until Int64,
    written_at DateTime64(6, 'UTC') DEFAULT now64(6)
)
ENGINE = {replicated}ReplacingMergeTree(written_at)
ORDER BY tuple()
SETTINGS {synced}, allow_suspicious_primary_key = 1;

-- Each row counts the events that were received before its cutoff. Counts only replace those of
-- an earlier cutoff or of fewer events, so any number of processes may count at once.
CREATE TABLE IF NOT EXISTS {db}.count_rows {on_cluster} (
    size Int64,
    project LowCardinality(String),
    start Int64 CODEC(Delta, ZSTD(1)),
    event String CODEC(ZSTD(1)),
    cutoff Int64 CODEC(Delta, ZSTD(1)),
    events UInt64,
    users UInt64,
    version UInt128 MATERIALIZED bitShiftLeft(toUInt128(greatest(cutoff, 0)), 64) + events CODEC(ZSTD(1))
)
ENGINE = {replicated}ReplacingMergeTree(version)
ORDER BY (size, project, start, event)
SETTINGS {synced};

-- The windows that got events after they were counted. A mark that comes back once its end has
-- expired only repeats a count.
CREATE TABLE IF NOT EXISTS {db}.mark_rows {on_cluster} (
    project String,
    start Int64,
    made_at Int64,
    received_at Int64,
    is_done UInt8,
    written_on Date DEFAULT toDate(now(), 'UTC')
)
ENGINE = {replicated}ReplacingMergeTree(is_done)
ORDER BY (project, start, made_at)
TTL written_on + INTERVAL 7 DAY WHERE is_done = 1
SETTINGS {synced};

-- The rows that a fix changes, as they were before it. Its partition goes when it cannot be undone any more.
CREATE TABLE IF NOT EXISTS {db}.original_rows {on_cluster} (
    identity UInt128,
    project LowCardinality(String),
    uuid UUID,
    event LowCardinality(String),
    distinct_id String CODEC(ZSTD(1)),
    derived_person_id UUID,
    timestamp DateTime64(6, 'UTC'),
    client_timestamp Nullable(DateTime64(6, 'UTC')),
    received_at DateTime64(6, 'UTC'),
    properties String CODEC(ZSTD(1)),
    warnings Array(LowCardinality(String)),
    key_name LowCardinality(String),
    reference_data_version UInt32,
    origin_log LowCardinality(String),
    origin_topic LowCardinality(String),
    origin_partition UInt32,
    origin_offset UInt64,
    fingerprint UInt32,
    fix Int64
)
ENGINE = {replicated}ReplacingMergeTree
PARTITION BY fix
ORDER BY identity
SETTINGS {synced};
