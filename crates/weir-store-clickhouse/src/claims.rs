//! Keeps two writers from inserting copies of one event at once. `FINAL` would show both if their
//! partitions or sorting keys differ, and both could be counted as stored.
//!
//! A writer saves the dedup keys that it may insert, then reads the claims of others, and only then
//! looks for rows. Of two writers, at least one thus sees the other's claim, and backs off. A record
//! does not conflict with itself, so its redelivery does not wait for a dead writer.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use bytes::BufMut;
use weir_core::DedupKey;

use super::connection::Result;
use super::database::Database;
use super::dedup::sorting_hash;
use super::rows::{EventRow, put_length};

/// How long a claim holds unless it is released. A dead writer delays a conflicting copy for as long.
const LEASE: Duration = Duration::from_secs(30);

pub(super) struct Claim {
    id: u64,
    made_at: Instant,
    is_relayed: bool,
    /// The keys that others have claimed, each with the hash of their copy.
    foreign: BTreeSet<(u64, u32)>,
}

impl Claim {
    pub async fn make(db: &Database, rows: &[EventRow<'_>], is_relayed: bool) -> Result<Self> {
        let (id, made_at) = (fastrand::u64(..), Instant::now());
        let claim = Self { id, made_at, is_relayed, foreign: BTreeSet::new() };
        // Only the first copy in a batch can be inserted.
        let mut copies = Vec::from_iter(rows.iter().map(|it| (it.1.dedup_key, claim.hash_of(it))));
        copies.sort_by_key(|it| it.0);
        copies.dedup_by_key(|it| it.0);
        db.insert("claims (id, keys, copies)", &[(id, &*copies)], encode).await?;

        let recent = format!("claimed_at > now64(3) - {}", LEASE.as_secs());
        let sql = format!(
            "SELECT DISTINCT key, copy FROM (
                 SELECT keys, copies FROM claims
                 PREWHERE {recent} AND id != {id} AND id NOT IN (SELECT id FROM claims WHERE {recent} AND is_released)
             ) ARRAY JOIN keys AS key, copies AS copy
             WHERE key IN (SELECT arrayJoin(keys) FROM claims PREWHERE {recent} AND id = {id})"
        );
        Ok(Self { foreign: db.select(&sql).await?.into_iter().collect(), ..claim })
    }

    /// Whether another writer may be inserting another copy of this event.
    pub fn conflicts(&self, row: &EventRow) -> bool {
        let key = short(row.1.dedup_key);
        self.foreign.range((key, 0)..=(key, u32::MAX)).any(|it| it.1 != self.hash_of(row))
    }

    pub async fn release(self, db: &Database) -> Result<()> {
        let encode = |out: &mut Vec<u8>, id: &u64| {
            out.put_u64_le(*id);
            out.put_u8(1);
        };
        db.insert("claims (id, is_released)", &[self.id], encode).await
    }

    pub fn has_expired(&self) -> bool {
        self.made_at.elapsed() >= LEASE
    }

    /// Covers the row's partition, its sorting key and its place in the log. The Kafka engine inserts
    /// seconds later, so there only the copies wait that would both show.
    fn hash_of(&self, (origin, event): &EventRow) -> u32 {
        let mut hash = crc32fast::Hasher::new_with_initial(sorting_hash(event));
        hash.update(&event.received_at.day().to_le_bytes());
        if !self.is_relayed {
            hash.update(origin.topic.as_bytes());
            hash.update(&(origin.offset ^ u64::from(origin.partition) << 48).to_le_bytes());
        }
        hash.finalize()
    }
}

/// The end of a dedup key, which is all hash.
fn short(key: DedupKey) -> u64 {
    key.0 as u64
}

fn encode(out: &mut Vec<u8>, &(id, copies): &(u64, &[(DedupKey, u32)])) {
    out.put_u64_le(id);
    put_length(out, copies.len());
    copies.iter().for_each(|it| out.put_u64_le(short(it.0)));
    put_length(out, copies.len());
    copies.iter().for_each(|it| out.put_u32_le(it.1));
}
