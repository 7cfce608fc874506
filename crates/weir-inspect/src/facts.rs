//! What was observed. The field names are those of the JSON output.

use std::ops::Range;

use serde::Serialize;

#[derive(Debug, Default, Serialize)]
pub struct Facts {
    pub retention_seconds: Option<u64>,
    /// The topic's size limit, which applies to each partition.
    pub retention_bytes: Option<u64>,
    /// Whether no partition has received a record within `--max-silence`.
    pub is_silent: bool,
    pub partitions: Vec<Partition>,
    pub sample: Sample,
    /// The rows dated 1970 or earlier, or `None` if the table has no time column to check.
    pub default_rows: Option<DefaultRows>,
    /// What was not checked, and why.
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Partition {
    pub partition: u32,
    pub start: u64,
    pub end: u64,
    /// The offsets within `--since`, which are sampled and checked.
    pub window: Range<u64>,
    pub commit: Option<u64>,
    pub commit_moved: bool,
    pub commit_fell: Option<Fall>,
    /// How many offsets written before the observation are uncommitted. 0 if none holds a record.
    pub lag: u64,
    /// The oldest uncommitted record.
    pub unread: Option<Waiting>,
    /// The first offset of a transaction that has been open for longer than `--max-delay`.
    pub blocked_at: Option<u64>,
    pub newest_age_seconds: Option<u64>,
    /// The estimated size of the keys and values in the window, uncompressed.
    pub bytes: Option<u64>,
    pub sampled_records: u64,
    pub hot_keys: Vec<HotKey>,
    pub stored: Option<Stored>,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Fall {
    pub from: u64,
    pub to: u64,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Waiting {
    pub offset: u64,
    /// The record's age, or `None` if it has no timestamp.
    pub age_seconds: Option<u64>,
}

#[derive(Clone, Debug, Serialize)]
pub struct HotKey {
    pub key: String,
    /// The key's share of its partition's sampled bytes.
    pub percent: u64,
}

/// What the ClickHouse table holds of one partition.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Stored {
    pub highest_before_watch: Option<u64>,
    /// The first record past the table's highest offset, if it predates the observation.
    pub awaited: Option<Waiting>,
    /// How many rows the table has for offsets in `window` that were committed before inspection
    /// began. The fields below cover the same offsets.
    pub rows: u64,
    pub distinct_offsets: u64,
    /// Records that the topic has and the table lacks.
    pub missing: u64,
    pub first_missing: Vec<u64>,
    /// How many offsets have no row but were not checked in the topic, because of a limit.
    pub unchecked: u64,
}

#[derive(Debug, Default, Serialize)]
pub struct Sample {
    pub records: u64,
    pub keyless: u64,
    pub empty_keys: u64,
    pub partitions_with_empty_keys: Vec<u32>,
    pub placement: Placement,
    pub sizes: Sizes,
}

/// Counts distinct keys by the partitioner that placed them, once per partition that has the key.
#[derive(Debug, Default, Serialize)]
pub struct Placement {
    pub murmur2: u64,
    /// Keys in the partition that CRC32 chooses and murmur2 does not.
    pub crc32: u64,
    pub elsewhere: u64,
    /// The keys counted in `crc32` that were also seen in murmur2's partition.
    pub split: u64,
    pub example: Option<Misplaced>,
}

#[derive(Debug, Serialize)]
pub struct Misplaced {
    pub key: String,
    pub crc32: u32,
    pub murmur2: u32,
}

/// The sizes of the sampled values that are not empty.
#[derive(Debug, Default, Serialize)]
pub struct Sizes {
    pub median_bytes: u64,
    pub p99_bytes: u64,
    pub max_bytes: u64,
    pub total_bytes: u64,
    /// How many values are at least [`Sizes::GIANT`] times the median size.
    pub giants: u64,
    pub giant_bytes: u64,
}

impl Sizes {
    pub const GIANT: u64 = 100;
}

#[derive(Debug, Default, Serialize)]
pub struct DefaultRows {
    pub column: String,
    pub partitions: Vec<DefaultsOf>,
}

#[derive(Debug, Serialize)]
pub struct DefaultsOf {
    pub partition: u32,
    pub rows: u64,
    pub first_offset: u64,
}
