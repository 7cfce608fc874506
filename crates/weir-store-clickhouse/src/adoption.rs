//! Taking over the rows of an embedded store. They are of another log, and so in no account.

use std::sync::Arc;

use weir_core::Record;
use weir_core::erasure::Order;

use super::ClickHouseStore;
use super::connection::literal;
use super::rows::{self, Origin, chunks};
use weir_store::Placed;
use weir_store::StoreError;

impl ClickHouseStore {
    /// It may be repeated. The rows bear this store's id of a log.
    pub async fn adopt(&self, placed: &[Placed<'_>]) -> Result<(), StoreError> {
        let (mut events, mut items) = (Vec::new(), Vec::new());
        for &((topic, partition, offset), ref record) in placed {
            let origin = Origin { log: &self.log_id, topic, partition, offset };
            match record {
                Record::Event(event) => events.push((origin, event)),
                Record::Rejected(item) => items.push((origin, *item)),
            }
        }
        self.with_tables(async {
            self.connection.insert(rows::EVENTS, chunks(&events, rows::event)).await?;
            self.connection.insert(rows::QUARANTINE, chunks(&items, rows::rejected)).await
        })
        .await
    }

    pub async fn adopt_erasures(&self, orders: &[Arc<Order>]) -> Result<(), StoreError> {
        self.with_tables(self.note_erased(orders)).await.map(drop)
    }

    /// How many rows, of events and of quarantine together, bear its id of a log.
    pub async fn count_adopted(&self) -> Result<u64, StoreError> {
        let ours = format!("FINAL WHERE origin_log = {}", literal(&self.log_id));
        let sql = format!(
            "SELECT (SELECT count() FROM event_rows {ours}) + (SELECT count() FROM quarantine_rows {ours})"
        );
        Ok(self.with_tables(self.connection.select::<(u64,)>(&sql)).await?[0].0)
    }
}
