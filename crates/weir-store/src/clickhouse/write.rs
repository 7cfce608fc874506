//! Writing a batch, and finding the rows of it that ClickHouse will not take.

use serde_json::json;
use uuid::Uuid;
use weir_core::{Event, Identity, Record, Rejected, Timestamp, Warnings};

use super::ClickHouseStore;
use super::connection::Failure;
use super::rows::{self, EventRow, Origin, chunks};
use crate::{Batch, StoreError};

/// The views hide it, and its copies collapse.
const PROBE: Event = Event {
    received_at: Timestamp(0),
    project: "",
    key_name: "",
    identity: Identity(0),
    uuid: Uuid::nil(),
    timestamp: Timestamp(0),
    client_timestamp: None,
    warnings: Warnings::NONE,
    name: "probe",
    distinct_id: "probe",
    properties: "{}",
};

/// An event that ClickHouse will not take, with its words and the event as JSON.
struct Refused<'a> {
    row: EventRow<'a>,
    detail: String,
    json: String,
}

impl ClickHouseStore {
    pub(super) async fn write_batch(&self, batch: &Batch<'_>) -> Result<(), StoreError> {
        let (log, topic) = (&*self.log_id, batch.topic.as_str());
        let at = |partition, offset| Origin { log, topic, partition, offset };
        let (mut events, mut rejected) = (Vec::new(), Vec::new());
        for entry in batch.entries {
            match &entry.record {
                Record::Event(event) => events.push((at(entry.partition, entry.offset), event)),
                Record::Rejected(item) => rejected.push((at(entry.partition, entry.offset), *item)),
            }
        }
        let refused = match &self.relay {
            Some(relay) => relay.send(&events).await.map(|()| Vec::new())?,
            None => self.insert_events(&events).await?,
        };
        rejected.extend(refused.iter().map(Refused::for_quarantine));
        self.connection.insert(rows::QUARANTINE, chunks(&rejected, rows::rejected)).await?;
        let losses =
            batch.losses.iter().map(|loss| (at(loss.place.partition, loss.offsets.start), loss));
        Ok(self
            .connection
            .insert(rows::LOSSES, chunks(&Vec::from_iter(losses), rows::loss))
            .await?)
    }

    /// Halves what fails until the rows to blame stand alone. The others get their receipts.
    async fn insert_events<'a>(
        &self,
        events: &[EventRow<'a>],
    ) -> Result<Vec<Refused<'a>>, Failure> {
        let (mut waiting, mut written, mut refused) = (vec![events], Vec::new(), Vec::new());
        while let Some(part) = waiting.pop() {
            let Some(_) = self.try_rows(part).await? else {
                written.extend_from_slice(part);
                continue;
            };
            self.probe().await?;
            let [row] = *part else {
                let (earlier, later) = part.split_at(part.len() / 2);
                waiting.extend([later, earlier]);
                continue;
            };
            // Again, in case the server has only just recovered.
            match self.try_rows(part).await? {
                Some(failure) if !self.has_identity(row.1.identity).await? => {
                    self.probe().await?;
                    self.rejected_rows.inc();
                    refused.push(Refused { row, detail: failure.message, json: as_json(row.1) });
                }
                // A view can fail after the table has taken the row, which is then stored.
                _ => written.push(row),
            }
        }
        self.connection.insert(rows::RECEIPTS, chunks(&written, rows::receipt)).await?;
        Ok(refused)
    }

    /// A failure that the rows may have caused is no error yet.
    async fn try_rows(&self, events: &[EventRow<'_>]) -> Result<Option<Failure>, Failure> {
        match self.connection.insert(rows::EVENTS, chunks(events, rows::event)).await {
            Err(failure) if failure.may_be_the_rows() => Ok(Some(failure)),
            result => result.map(|()| None),
        }
    }

    async fn probe(&self) -> Result<(), Failure> {
        self.probes.inc();
        let row = (Origin { log: "", topic: "", partition: 0, offset: 0 }, &PROBE);
        self.connection.insert(rows::EVENTS, chunks(&[row], rows::event)).await
    }

    async fn has_identity(&self, Identity(identity): Identity) -> Result<bool, Failure> {
        let sql =
            format!("SELECT 1 FROM event_rows WHERE identity = toUInt128('{identity}') LIMIT 1");
        Ok(!self.connection.select::<(u8,)>(&sql).await?.is_empty())
    }
}

impl Refused<'_> {
    fn for_quarantine(&self) -> (Origin<'_>, Rejected<'_>) {
        let (origin, &Event { received_at, project, key_name, .. }) = self.row;
        let (source, reason) = ("store", "rejected_by_store");
        let (detail, original) = (&self.detail, self.json.as_bytes());
        (origin, Rejected { received_at, project, key_name, source, reason, detail, original })
    }
}

/// In PostHog's form, with the properties as they came.
fn as_json(event: &Event) -> String {
    let head = json!({
        "event": event.name,
        "distinct_id": event.distinct_id,
        "uuid": event.uuid,
        "timestamp": event.client_timestamp,
    });
    let mut text = head.to_string();
    text.pop();
    text + r#","properties":"# + event.properties + "}"
}
