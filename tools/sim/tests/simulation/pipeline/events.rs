//! What is sent, and what should become of it.

use weir_core::{
    DedupKey, Event, PartitionKey, RETRIES, Record, Rejected, Timestamp, uuid_from_parts,
};
use weir_log::Records;

use crate::world::World;

pub const PROJECT: &str = "shop";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Plain,
    /// An item that capture has rejected as invalid.
    Junk,
    /// A log record that cannot be decoded.
    Garbled,
    // The remaining kinds say what workers do with the event.
    Changed,
    Filtered,
    Rejected,
    /// Workers answer `retry` this many times, and then keep the event.
    Deferred(usize),
    /// Every worker request that contains this event fails.
    Poison,
    Oversized,
}

impl Kind {
    pub fn draw(world: &World, has_workers: bool) -> Self {
        match world.number(0..=59) {
            0..5 => Self::Junk,
            5..7 => Self::Garbled,
            _ if !has_workers => Self::Plain,
            7..12 => Self::Changed,
            12..16 => Self::Filtered,
            16..18 => Self::Rejected,
            18..21 => Self::Deferred(world.number(1..=RETRIES)),
            21 => Self::Poison,
            22 => Self::Oversized,
            _ => Self::Plain,
        }
    }
}

#[derive(Debug)]
pub struct Sent {
    pub number: usize,
    pub kind: Kind,
    pub user: String,
    pub is_acknowledged: bool,
    /// How often workers have deferred the event, or failed a request that held it.
    pub failures: usize,
}

impl Sent {
    /// The properties that the event's stored row must have, or `None` if it must not be stored.
    pub fn stored_properties(&self) -> Option<String> {
        match self.kind {
            Kind::Plain | Kind::Deferred(_) => Some(self.properties()),
            Kind::Changed => Some(format!(r#"{{"number":{},"changed":true}}"#, self.number)),
            _ => None,
        }
    }

    pub fn uuid(&self) -> uuid::Uuid {
        uuid_from_parts(&[&self.number.to_le_bytes()])
    }

    fn properties(&self) -> String {
        format!(r#"{{"number":{},"price":1.50}}"#, self.number)
    }

    pub fn write_to(&self, records: &mut Records) {
        let (properties, uuid) = (&self.properties(), self.uuid());
        let (received_at, project, key_name) = (Timestamp(0), PROJECT, "web");
        let original = properties.as_bytes();
        let (source, reason, detail) = ("posthog", "missing_event", "");
        let junk = Rejected {
            received_at,
            project,
            key_name,
            source,
            reason,
            detail,
            original,
            request: "",
        };
        let event = Event {
            received_at,
            project,
            key_name,
            dedup_key: DedupKey::of(project, uuid, "paid", &self.user, None),
            uuid,
            timestamp: received_at,
            name: "paid",
            distinct_id: &self.user,
            properties,
            ..Event::BLANK
        };
        records.push(PartitionKey::new(project, &self.user, None), |out| match self.kind {
            Kind::Junk => Record::Rejected(junk).encode(out),
            Kind::Garbled => out.extend(original),
            _ => Record::Event(event).encode(out),
        });
    }
}

/// Extracts an event's number from its log record, worker request, stored row or quarantine item.
pub fn number_in(bytes: &[u8]) -> usize {
    let text = String::from_utf8_lossy(bytes);
    let digits = text.split_once(r#""number":"#).and_then(|(_, rest)| rest.split(',').next());
    digits.and_then(|it| it.parse().ok()).unwrap_or_else(|| panic!("{text} was never sent"))
}
