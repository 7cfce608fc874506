//! Imports an embedded store's rows. They come from another log, so event accounting omits them.

use std::sync::Arc;

use weir_core::Record;
use weir_core::erasure::Order;
use weir_store::{Placed, Result};

use super::removal::note_erased;
use super::rows::{self, Origin};
use super::{ClickHouseStore, block};

impl ClickHouseStore {
    /// Inserts rows of an embedded store under this store's log id. Idempotent.
    pub async fn adopt(&self, placed: &[Placed<'_>]) -> Result<()> {
        let (mut events, mut items) = (Vec::new(), Vec::new());
        for &((topic, partition, offset), ref record) in placed {
            let origin = Origin { log: &self.db.log_id, topic, partition, offset };
            match record {
                Record::Event(event) => events.push((origin, event)),
                Record::Rejected(item) => items.push((origin, *item)),
            }
        }
        self.db.with_tables(self.db.insert_blocks("event_rows", block::stored(&events))).await?;
        self.db.with_tables(self.db.insert(rows::QUARANTINE, &items, rows::rejected)).await
    }

    pub async fn adopt_erasures(&self, orders: &[Arc<Order>]) -> Result<()> {
        self.db.with_tables(note_erased(&self.db, orders)).await.map(drop)
    }

    /// How many events and quarantined items have this store's log id.
    pub async fn count_adopted(&self) -> Result<u64> {
        let ours = format!("FINAL WHERE origin_log = {}", self.db.log_literal());
        let sql = format!(
            "SELECT (SELECT count() FROM event_rows {ours}) + (SELECT count() FROM quarantine_rows {ours})"
        );
        Ok(self.db.with_tables(self.db.select::<(u64,)>(&sql)).await?[0].0)
    }
}
