//! Weir's own database: a connection whose tables are migrated, and SQL that several modules need.

use std::ops::{Deref, Range};

use weir_core::{DedupKey, PartitionId, Ranges, Topic};
use weir_store::StoreError;

use super::block::Block;
use super::connection::{Connection, Failure};
use super::counts::CountCache;
use super::migration::migrate;
use super::rows::Origin;
use super::schema::literal;
use super::{ClickHouseOptions, schema};

/// The most keys in one query, which ClickHouse limits to 256 KiB.
pub(super) const MAX_LOOKED_UP: usize = 4_096;
pub(super) const IS_RELEASED: &str =
    "(origin_topic, origin_partition, origin_offset, received_at) IN released_rows";

pub(super) struct Database {
    connection: Connection,
    pub options: ClickHouseOptions,
    /// The log whose offsets this store counts. Several logs may have fed one database.
    pub log_id: String,
    is_migrated: tokio::sync::Mutex<bool>,
    /// Held to delete events or to copy them, since a copy could bring deleted ones back.
    pub rearranging: tokio::sync::Mutex<()>,
    pub counts: CountCache,
}

impl Deref for Database {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        &self.connection
    }
}

impl Database {
    pub fn new(options: ClickHouseOptions, log_id: String) -> Result<Self, StoreError> {
        let connection = Connection::new(&options.url, &options)?;
        let (is_migrated, rearranging, counts) = Default::default();
        Ok(Self { connection, options, log_id, is_migrated, rearranging, counts })
    }

    /// Runs `work`, after migrating on first use or after any failure (the tables may be gone).
    pub async fn with_tables<T>(
        &self,
        work: impl Future<Output = Result<T, impl Into<StoreError>>>,
    ) -> Result<T, StoreError> {
        {
            let mut is_migrated = self.is_migrated.lock().await;
            if !*is_migrated {
                migrate(&self.connection, &self.options).await?;
                self.counts.clear();
                *is_migrated = true;
            }
        }
        let result = work.await.map_err(Into::into);
        if result.is_err() {
            *self.is_migrated.lock().await = false;
        }
        result
    }

    pub async fn insert_blocks(
        &self,
        table: &str,
        blocks: impl Iterator<Item = Block>,
    ) -> Result<(), Failure> {
        let mut blocks = blocks.peekable();
        let Some(first) = blocks.peek() else { return Ok(()) };
        // ClickHouse would otherwise merge the rows of the insert, which costs a third more.
        let target = format!(
            "{table} ({}) SETTINGS optimize_on_insert = 0 FORMAT Native",
            first.names.join(", ")
        );
        self.send(&target, blocks.map(Block::finish)).await
    }

    /// Runs DDL that has the placeholders of [`schema::fill`].
    pub async fn define(&self, script: &str) -> Result<(), Failure> {
        self.execute_all(&schema::fill(script, &self.options)).await
    }

    pub fn log_literal(&self) -> String {
        literal(&self.log_id)
    }

    pub fn origin<'a>(&'a self, topic: &'a Topic, partition: u32, offset: u64) -> Origin<'a> {
        Origin { log: &self.log_id, topic: topic.as_str(), partition, offset }
    }

    /// The SQL condition that a row's origin is in one of these ranges of this log.
    pub fn within(&self, ranges: &[(PartitionId, Range<u64>)]) -> String {
        let conditions = ranges.iter().map(|(place, offsets)| in_range(place, offsets));
        let conditions = Vec::from_iter(conditions).join(" OR ");
        format!("origin_log = {} AND ({conditions})", self.log_literal())
    }

    pub fn within_topic(&self, topic: &Topic, ranges: Ranges) -> String {
        let id = |partition| PartitionId { topic: topic.clone(), partition };
        self.within(&Vec::from_iter(ranges.into_iter().map(|(partition, it)| (id(partition), it))))
    }
}

/// The SQL condition that a row's origin is in this range, of whichever log.
pub(super) fn in_range(place: &PartitionId, Range { start, end }: &Range<u64>) -> String {
    format!(
        "origin_topic = {} AND origin_partition = {} \
         AND origin_offset >= {start} AND origin_offset < {end}",
        literal(place.topic.as_str()),
        place.partition
    )
}

/// A subquery for these keys. They are one string, since ClickHouse is slow to parse many literals.
pub(super) fn key_list(dedup_keys: impl IntoIterator<Item = DedupKey>) -> String {
    let hex =
        Vec::from_iter(dedup_keys.into_iter().map(|it| format!("{:032x}", it.0.swap_bytes())));
    format!("SELECT reinterpretAsUInt128(unhex(arrayJoin(splitByChar(',', '{}'))))", hex.join(","))
}

/// Parses a dedup key, which comes as text since few JSON readers keep 128 bits.
pub(super) fn dedup_key(text: &str) -> DedupKey {
    DedupKey(text.parse().unwrap_or_default())
}
