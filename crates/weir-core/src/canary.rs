//! Synthetic events that test the path from the log to the store. Their values follow from their
//! partition and time, so any node can tell whether one arrived unchanged.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::record::CANARY_PREFIX;
use crate::{DedupKey, Event, PartitionId, Record, Timestamp, uuid_from_parts};

/// A canary's properties: values that a store is most likely to round, rewrite or truncate.
const PROPERTIES: &str = r#"{"n":99999999999999999999999,"x":1.50,"s":"é\u0000🦦"}"#;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Canary {
    pub sent_at: Timestamp,
    pub uuid: Uuid,
    pub distinct_id: String,
    pub properties: String,
}

/// What a log remembers of the latest canary in a partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CanaryMark {
    pub offset: u64,
    pub sent_at: Timestamp,
    /// A lower bound on how many canaries the partition has had, including this canary.
    pub number: u64,
    /// How many earlier canaries the store has lost.
    #[serde(default)]
    pub lost: u64,
}

impl Canary {
    pub fn of(place: &PartitionId, sent_at: Timestamp) -> Self {
        let distinct_id = place.to_string();
        let uuid = uuid_from_parts(&[distinct_id.as_bytes(), &sent_at.0.to_le_bytes()]);
        Self { sent_at, uuid, distinct_id, properties: PROPERTIES.into() }
    }

    pub fn event(&self) -> Event<'_> {
        Event {
            received_at: self.sent_at,
            dedup_key: DedupKey(self.uuid.as_u128()),
            uuid: self.uuid,
            timestamp: self.sent_at,
            name: "canary",
            distinct_id: &self.distinct_id,
            properties: &self.properties,
            ..Event::BLANK
        }
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(&CANARY_PREFIX);
        Record::Event(self.event()).encode(out);
    }

    /// The event inside, if the value of this log record is a canary.
    pub fn decode(value: &[u8]) -> Option<Event<'_>> {
        match Record::decode(value.strip_prefix(&CANARY_PREFIX)?) {
            Ok(Record::Event(event)) => Some(event),
            _ => None,
        }
    }
}
