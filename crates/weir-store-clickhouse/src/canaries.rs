//! Canaries pass through the table of events, so that a fault of that table shows with no traffic.
//!
//! They have no project, which hides them from every view. All canaries of one partition share a
//! sort key, so merges leave one row for each partition.

use bytes::BufMut;
use weir_core::{DedupKey, Event, uuid_from_parts};

use super::ClickHouseStore;
use super::connection::{Failure, literal};
use super::evidence::list;
use super::rows::{self, EventRow, Origin, chunks};

/// Canaries and the probe sort below this. An event's identity is a hash of 128 bits.
pub(super) const FIRST_EVENT_IDENTITY: u128 = 1 << 48;

const ECHOED: &str = "uuid, event, distinct_id, timestamp, received_at, properties, origin_topic, \
                      origin_partition, origin_offset";

impl ClickHouseStore {
    /// Leaves in `canary_rows` what `event_rows` has made of each.
    pub(super) async fn write_canaries(&self, canaries: &[EventRow<'_>]) -> Result<(), Failure> {
        let Some(since) = canaries.iter().map(|(_, it)| it.timestamp).min() else { return Ok(()) };
        let hidden = Vec::from_iter(canaries.iter().map(|&(origin, event)| {
            // Rows of no log are in no account.
            (Origin { log: "", ..origin }, Event { dedup_key: identity_of(origin), ..*event })
        }));
        // By its own version, the table would keep the earliest of them.
        let columns = rows::EVENTS.trim_end_matches(')');
        let target = format!("{columns}, version) SETTINGS insert_allow_materialized_columns = 1");
        match self.connection.insert(&target, chunks(&hidden, with_version)).await {
            // A user's constraint or view may choke on a canary's odd values, and take events.
            Err(failure) if failure.may_be_the_rows() => {
                self.probe().await?;
                self.connection.insert(rows::CANARIES, chunks(canaries, rows::event)).await
            }
            Err(failure) => Err(failure),
            Ok(()) => {
                let sql = format!(
                    "INSERT INTO canary_rows (origin_log, {ECHOED}) SELECT {}, {ECHOED}
                     FROM event_rows WHERE identity IN ({}) AND timestamp >= {}",
                    literal(&self.log_id),
                    list(hidden.iter().map(|(_, event)| event.dedup_key)),
                    since.to_sql()
                );
                self.connection.execute_in_database(&sql).await
            }
        }
    }
}

fn identity_of(Origin { log, topic, partition, .. }: Origin) -> DedupKey {
    let hash = uuid_from_parts(&[log.as_bytes(), topic.as_bytes(), &partition.to_le_bytes()]);
    DedupKey(hash.as_u128() % FIRST_EVENT_IDENTITY)
}

fn with_version(out: &mut Vec<u8>, (origin, event): &(Origin, Event)) {
    rows::event(out, &(*origin, event));
    out.put_u128_le(origin.offset.into());
}
