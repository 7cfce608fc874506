//! The types of the lookups and searches that the audit and `weir trace` run against a store.

use memchr::memmem;
use schemars::JsonSchema;
use serde::de::value::{self, StrDeserializer};
use serde::{Deserialize, Serialize};
use uuid::Uuid;
use weir_core::{DedupKey, PartitionId, Ranges, Record, Rejected, Timestamp, event_uuid};

/// What happened to a record. If an offset has two receipts, the variant declared later wins.
/// ClickHouse stores the discriminants, so the order must not change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Stored,
    Duplicate,
    Quarantined,
    Filtered,
    Retried,
    Canary,
    /// The item was replayed from quarantine into the log.
    Replayed,
    /// The row was erased, or has expired.
    Erased,
}

impl Outcome {
    pub fn name(self) -> &'static str {
        match self {
            Self::Stored => "stored",
            Self::Duplicate => "duplicate",
            Self::Quarantined => "quarantined",
            Self::Filtered => "filtered",
            Self::Retried => "retried",
            Self::Canary => "canary",
            Self::Replayed => "replayed",
            Self::Erased => "erased",
        }
    }

    pub fn promises_a_row(self) -> bool {
        self <= Self::Quarantined
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::deserialize(StrDeserializer::<value::Error>::new(name)).ok()
    }
}

/// A record of the log that the audit wants to find in the store.
#[derive(Clone, Copy, Debug)]
pub struct AuditLookup {
    pub partition: u32,
    pub offset: u64,
    /// The event's dedup key, or `None` if the record is not an event.
    pub dedup_key: Option<DedupKey>,
}

impl AuditLookup {
    pub fn ranges(all: &[Self]) -> Ranges {
        ranges_of(all.iter().map(|it| (it.partition, it.offset)))
    }
}

/// For each partition, the smallest range that has all its offsets.
pub fn ranges_of(offsets: impl Iterator<Item = (u32, u64)>) -> Ranges {
    let mut ranges = Ranges::new();
    for (partition, offset) in offsets {
        let range = ranges.entry(partition).or_insert(offset..offset);
        *range = range.start.min(offset)..range.end.max(offset + 1);
    }
    ranges
}

/// What the store has for one record. Receipt and row are looked up independently.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LookupResult {
    pub receipt: Option<Outcome>,
    /// An event with the record's dedup key is readable, or the record is in quarantine.
    pub has_row: bool,
}

#[derive(Clone, Debug)]
pub struct Receipt {
    pub place: PartitionId,
    pub offset: u64,
    pub dedup_key: DedupKey,
    /// The outcome. `Stored` may also be a duplicate: only the event's row tells which.
    pub outcome: Outcome,
    pub reason: String,
}

/// A search for events by event id or distinct id, and for quarantined items that mention the id.
#[derive(Clone, Debug)]
pub struct Search {
    pub project: Option<String>,
    pub text: String,
    pub uuid: Uuid,
    /// A quarantined item matches if it contains either string.
    pub mentions: [String; 2],
    pub limit: usize,
}

impl Search {
    /// Builds a search for an event id or distinct id. Returns `None` if `id` is blank.
    pub fn new(project: Option<String>, id: &str, limit: usize) -> Option<Self> {
        let uuid = event_uuid(id)?;
        let mentions = [serde_json::json!(id).to_string(), uuid.to_string()];
        Some(Self { project, text: id.into(), uuid, mentions, limit })
    }

    pub fn matches(&self, record: &Record) -> bool {
        let is_in = |bytes, text: &String| memmem::find(bytes, text.as_bytes()).is_some();
        self.project.as_ref().is_none_or(|project| project == record.project())
            && match record {
                Record::Event(event) => event.uuid == self.uuid || event.distinct_id == self.text,
                Record::Rejected(item) => self.mentions.iter().any(|it| is_in(item.original, it)),
            }
    }
}

/// A record without its properties.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Summary {
    pub project: String,
    pub key_name: String,
    pub received_at: Timestamp,
    /// `uuid`, `event` and `distinct_id` are `None` for an item that never was an event.
    pub uuid: Option<Uuid>,
    pub event: Option<String>,
    pub distinct_id: Option<String>,
    pub warnings: Vec<String>,
    /// Why the item is quarantined, as `reason: detail`. Events have no fault.
    pub fault: Option<String>,
    #[serde(skip)]
    pub dedup_key: Option<DedupKey>,
}

/// The fields needed from the JSON that `Event::write_json` produces.
#[derive(Deserialize)]
struct EventJson {
    #[serde(with = "hex")]
    id: [u8; 16],
    uuid: Uuid,
    event: String,
    distinct_id: String,
}

impl Summary {
    pub fn of(record: &Record) -> Self {
        let (project, received_at) = (record.project().into(), record.received_at());
        match record {
            Record::Event(event) => Self {
                key_name: event.key_name.into(),
                uuid: Some(event.uuid),
                event: Some(event.name.into()),
                distinct_id: Some(event.distinct_id.into()),
                warnings: event.warnings.names().map(String::from).collect(),
                fault: None,
                dedup_key: Some(event.dedup_key),
                project,
                received_at,
            },
            Record::Rejected(item) => {
                let was_event = Rejected::ONCE_EVENTS.contains(&item.source);
                let kept =
                    was_event.then(|| serde_json::from_slice::<EventJson>(item.original).ok());
                let kept = kept.flatten();
                Self {
                    key_name: item.key_name.into(),
                    dedup_key: kept.as_ref().map(|it| DedupKey(u128::from_be_bytes(it.id))),
                    uuid: kept.as_ref().map(|it| it.uuid),
                    event: kept.as_ref().map(|it| it.event.clone()),
                    distinct_id: kept.map(|it| it.distinct_id),
                    warnings: Vec::new(),
                    fault: Some(format!("{}: {}", item.reason, item.detail)),
                    project,
                    received_at,
                }
            }
        }
    }
}

/// A row of `events` or of `quarantine`, or a record of the log.
#[derive(Clone, Debug)]
pub struct Found {
    pub place: PartitionId,
    pub offset: u64,
    pub summary: Summary,
}

impl Found {
    /// Keeps the newest `limit` results, newest first.
    pub fn trim(found: &mut Vec<Self>, limit: usize) {
        found.sort_by_key(|it| std::cmp::Reverse((it.summary.received_at, it.offset)));
        found.truncate(limit);
    }
}
