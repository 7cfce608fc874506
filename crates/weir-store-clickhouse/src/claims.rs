//! Keeps two writers from inserting copies of one event that `FINAL` would not collapse.
//!
//! A writer saves the dedup keys that it may insert, then reads the claims of others, and only then
//! looks for rows. Of two writers, at least one thus sees the other's claim, and backs off. Copies with
//! the same partition and sorting key do not conflict, so a redelivery never waits for a dead writer.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use bytes::BufMut;
use weir_core::DedupKey;

use super::connection::Result;
use super::database::Database;
use super::dedup::sorting_hash;
use super::rows::{EventRow, put_length};

/// How long a claim holds. A dead writer delays a conflicting copy for as long.
const LEASE: Duration = Duration::from_secs(30);

pub(super) struct Claim {
    id: u64,
    made_at: Instant,
    /// The keys that others have claimed, each with the place where their row would go.
    foreign: BTreeSet<(u64, u32)>,
}

impl Claim {
    pub async fn make(db: &Database, rows: &[EventRow<'_>]) -> Result<Self> {
        let (id, made_at) = (fastrand::u64(..), Instant::now());
        save(db, id, rows, false).await?;
        let holds = format!("claimed_at > now64(3) - {}", LEASE.as_secs());
        let sql = format!(
            "SELECT key, place FROM claims ARRAY JOIN keys AS key, places AS place
             WHERE {holds} AND id != {id} AND key IN (SELECT arrayJoin(keys) FROM claims WHERE {holds} AND id = {id})
             GROUP BY id, key, place HAVING NOT max(is_withdrawn)"
        );
        Ok(Self { id, made_at, foreign: db.select(&sql).await?.into_iter().collect() })
    }

    /// Whether another writer may be inserting a copy that would show beside this one.
    pub fn conflicts(&self, row: &EventRow) -> bool {
        let key = short(row.1.dedup_key);
        self.foreign.range((key, 0)..=(key, u32::MAX)).any(|it| it.1 != place(row))
    }

    /// Says that these rows will not be inserted.
    pub async fn withdraw(&self, db: &Database, rows: &[EventRow<'_>]) -> Result<()> {
        if rows.is_empty() { Ok(()) } else { save(db, self.id, rows, true).await }
    }

    pub fn has_expired(&self) -> bool {
        self.made_at.elapsed() >= LEASE
    }
}

/// The end of a dedup key, which is all hash.
fn short(key: DedupKey) -> u64 {
    key.0 as u64
}

/// A hash of all that decides a row's partition and sorting key.
fn place((origin, event): &EventRow) -> u32 {
    let partition =
        event.received_at.day() << 1 | i32::from(origin.topic.starts_with("historical"));
    sorting_hash(event) ^ partition as u32
}

async fn save(db: &Database, id: u64, rows: &[EventRow<'_>], is_withdrawn: bool) -> Result<()> {
    let encode = |out: &mut Vec<u8>, &(id, is_withdrawn, rows): &(u64, bool, &[EventRow])| {
        out.put_u64_le(id);
        out.put_u8(is_withdrawn.into());
        put_length(out, rows.len());
        rows.iter().for_each(|it| out.put_u64_le(short(it.1.dedup_key)));
        put_length(out, rows.len());
        rows.iter().for_each(|it| out.put_u32_le(place(it)));
    };
    db.insert("claims (id, is_withdrawn, keys, places)", &[(id, is_withdrawn, rows)], encode).await
}
