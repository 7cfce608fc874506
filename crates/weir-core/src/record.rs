//! The value of a log record. `docs/formats.md` gives the layout.

use std::io::Write;

use uuid::Uuid;

use crate::json::write_string;
use crate::{DedupKey, Fingerprint, Timestamp, Warnings};

/// The format version written. Version 1 lacks `fingerprint`, the two flags and `request`.
const VERSION: u8 = 2;
const KIND_EVENT: u8 = 0;
const KIND_REJECTED: u8 = 1;
/// The version and kind bytes of a retry record. Like a canary, it wraps a whole inner record.
const RETRY_PREFIX: [u8; 2] = [1, 2];
pub(crate) const CANARY_PREFIX: [u8; 2] = [1, 3];
const NO_TIME: i64 = i64::MIN;
const REFERENCE_VERSION_AT: usize = 62;

/// One item of an accepted request. Every value that depends on the clock or on settings is fixed
/// at capture, so processing the record again gives the same result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Record<'a> {
    Event(Event<'a>),
    Rejected(Rejected<'a>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Event<'a> {
    pub received_at: Timestamp,
    pub project: &'a str,
    pub key_name: &'a str,
    pub dedup_key: DedupKey,
    pub uuid: Uuid,
    pub timestamp: Timestamp,
    pub client_timestamp: Option<Timestamp>,
    pub warnings: Warnings,
    /// The version of its project's reference data that was in force at its receipt, or 0.
    pub reference_version: u32,
    pub name: &'a str,
    pub distinct_id: &'a str,
    /// The text of a JSON object.
    pub properties: &'a str,
    pub fingerprint: Fingerprint,
    /// The event came by an import, a migration or a replay, long after it happened.
    pub is_historical: bool,
    /// Whether a rule drops the event. Decided at capture, before redaction hides tested values.
    pub is_dropped: bool,
}

/// An item that is no usable event, on its way to quarantine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rejected<'a> {
    pub received_at: Timestamp,
    pub project: &'a str,
    pub key_name: &'a str,
    /// The protocol that `original` is written in.
    pub source: &'a str,
    /// A short code to group by.
    pub reason: &'a str,
    pub detail: &'a str,
    pub original: &'a [u8],
    /// The original request's context as JSON, such as `sent_at`, for a replay. It may be empty.
    pub request: &'a str,
}

impl<'a> Rejected<'a> {
    /// An event that a later stage rejects. `json` is what [`Event::write_json`] wrote.
    pub fn of_event(
        &Event { received_at, project, key_name, .. }: &Event<'a>,
        [source, reason, detail]: [&'a str; 3],
        json: &'a [u8],
    ) -> Self {
        Self { received_at, project, key_name, source, reason, detail, original: json, request: "" }
    }

    /// The `source` values of events rejected after capture, whose `original` is in Weir's JSON
    /// form.
    pub const ONCE_EVENTS: [&'static str; 2] = ["transform", "store"];
}

/// A record in a retry topic: the original record, and when it last failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Retry<'a> {
    pub failed_at: Timestamp,
    /// An encoded [`Record`].
    pub record: &'a [u8],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum UnreadableRecord {
    #[error("the record has format {0}, and this Weir reads formats up to {VERSION}")]
    Version(u8),
    #[error("the record is of unknown kind {0}")]
    Kind(u8),
    #[error("the record ends inside `{0}`")]
    Truncated(&'static str),
    #[error("the record's `{0}` is not UTF-8")]
    NotText(&'static str),
    #[error("the record has {0} bytes after its last field")]
    Trailing(usize),
}

impl<'a> Record<'a> {
    pub fn encode(&self, out: &mut Vec<u8>) {
        match self {
            Self::Event(event) => {
                out.extend_from_slice(&[VERSION, KIND_EVENT]);
                let claimed = event.client_timestamp.map_or(NO_TIME, |time| time.0);
                for micros in [event.received_at.0, event.timestamp.0, claimed] {
                    out.extend_from_slice(&micros.to_le_bytes());
                }
                out.extend_from_slice(&event.dedup_key.0.to_be_bytes());
                out.extend_from_slice(event.uuid.as_bytes());
                out.extend_from_slice(&event.warnings.0.to_le_bytes());
                out.extend_from_slice(&event.reference_version.to_le_bytes());
                for text in
                    [event.project, event.key_name, event.name, event.distinct_id, event.properties]
                {
                    put_bytes(out, text.as_bytes());
                }
                out.extend_from_slice(&event.fingerprint.0.to_le_bytes());
                out.extend([event.is_historical, event.is_dropped].map(u8::from));
            }
            Self::Rejected(item) => {
                out.extend_from_slice(&[VERSION, KIND_REJECTED]);
                out.extend_from_slice(&item.received_at.0.to_le_bytes());
                for text in [item.project, item.key_name, item.source, item.reason, item.detail] {
                    put_bytes(out, text.as_bytes());
                }
                put_bytes(out, item.original);
                put_bytes(out, item.request.as_bytes());
            }
        }
    }

    pub fn decode(bytes: &'a [u8]) -> Result<Self, UnreadableRecord> {
        let mut fields = Fields(bytes);
        let [version, kind] = fields.array("version")?;
        let record = match [version, kind] {
            [1..=VERSION, KIND_EVENT] => Self::Event(Event {
                received_at: fields.time("received_at")?,
                timestamp: fields.time("timestamp")?,
                client_timestamp: Some(fields.time("client_timestamp")?)
                    .filter(|time| time.0 != NO_TIME),
                dedup_key: DedupKey(u128::from_be_bytes(fields.array("identity")?)),
                uuid: Uuid::from_bytes(fields.array("uuid")?),
                warnings: Warnings(u32::from_le_bytes(fields.array("warnings")?)),
                reference_version: u32::from_le_bytes(fields.array("reference_data_version")?),
                project: fields.text("project")?,
                key_name: fields.text("key_name")?,
                name: fields.text("event")?,
                distinct_id: fields.text("distinct_id")?,
                properties: fields.text("properties")?,
                fingerprint: match version {
                    1 => Fingerprint::NONE,
                    _ => Fingerprint(u32::from_le_bytes(fields.array("fingerprint")?)),
                },
                is_historical: version > 1 && fields.array("is_historical")? == [1],
                is_dropped: version > 1 && fields.array("is_dropped")? == [1],
            }),
            [1..=VERSION, KIND_REJECTED] => Self::Rejected(Rejected {
                received_at: fields.time("received_at")?,
                project: fields.text("project")?,
                key_name: fields.text("key_name")?,
                source: fields.text("source")?,
                reason: fields.text("reason")?,
                detail: fields.text("detail")?,
                original: fields.bytes("original")?,
                request: if version > 1 { fields.text("request")? } else { "" },
            }),
            [1..=VERSION, kind] => return Err(UnreadableRecord::Kind(kind)),
            [version, _] => return Err(UnreadableRecord::Version(version)),
        };
        match fields.0.len() {
            0 => Ok(record),
            extra => Err(UnreadableRecord::Trailing(extra)),
        }
    }

    /// Like [`Self::decode`], but also unwraps a record from a retry topic.
    pub fn decode_any(bytes: &'a [u8]) -> Result<Self, UnreadableRecord> {
        Self::decode(Retry::decode(bytes).map_or(bytes, |retry| retry.record))
    }

    /// Whether the record is an event with a reference data version. Much faster than decoding.
    pub fn has_reference_version(bytes: &[u8]) -> bool {
        let version = bytes.get(REFERENCE_VERSION_AT..REFERENCE_VERSION_AT + 4);
        matches!(bytes, [1..=VERSION, KIND_EVENT, ..]) && version.is_some_and(|it| it != [0; 4])
    }

    pub fn received_at(&self) -> Timestamp {
        match self {
            Self::Event(event) => event.received_at,
            Self::Rejected(item) => item.received_at,
        }
    }

    pub fn project(&self) -> &'a str {
        match self {
            Self::Event(event) => event.project,
            Self::Rejected(item) => item.project,
        }
    }
}

impl Event<'_> {
    /// An empty event, for filling in unneeded fields with `..Event::BLANK`.
    pub const BLANK: Self = Self {
        received_at: Timestamp(0),
        project: "",
        key_name: "",
        dedup_key: DedupKey(0),
        uuid: Uuid::nil(),
        timestamp: Timestamp(0),
        client_timestamp: None,
        warnings: Warnings::NONE,
        reference_version: 0,
        name: "",
        distinct_id: "",
        properties: "{}",
        fingerprint: Fingerprint::NONE,
        is_historical: false,
        is_dropped: false,
    };

    /// Writes the event in Weir's JSON form, which transform workers receive and quarantine stores.
    pub fn write_json(&self, out: &mut Vec<u8>) {
        let Self {
            dedup_key: DedupKey(id), uuid, timestamp, received_at, reference_version, ..
        } = self;
        let claimed = self.client_timestamp.map_or("null".into(), |time| format!("\"{time}\""));
        let warnings = Vec::from_iter(self.warnings.names());
        write!(
            out,
            "{{\"id\":\"{id:032x}\",\"uuid\":\"{uuid}\",\"timestamp\":\"{timestamp}\",\
             \"client_timestamp\":{claimed},\"received_at\":\"{received_at}\",\
             \"warnings\":{warnings:?},\"reference_data_version\":{reference_version}"
        )
        .expect("a Vec accepts every write");
        for (name, text) in [
            (r#","key_name":"#, self.key_name),
            (r#","event":"#, self.name),
            (r#","distinct_id":"#, self.distinct_id),
        ] {
            out.extend_from_slice(name.as_bytes());
            write_string(out, text);
        }
        for piece in [r#","properties":"#, self.properties, "}"] {
            out.extend_from_slice(piece.as_bytes());
        }
    }
}

impl<'a> Retry<'a> {
    pub fn encode(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(&RETRY_PREFIX);
        out.extend_from_slice(&self.failed_at.0.to_le_bytes());
        out.extend_from_slice(self.record);
    }

    pub fn decode(bytes: &'a [u8]) -> Option<Self> {
        let (time, record) = bytes.strip_prefix(&RETRY_PREFIX)?.split_first_chunk()?;
        Some(Self { failed_at: Timestamp(i64::from_le_bytes(*time)), record })
    }
}

fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    let len = u32::try_from(bytes.len()).expect("capture's limits are below 4 GiB");
    out.extend_from_slice(&len.to_le_bytes());
    out.extend_from_slice(bytes);
}

struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    fn array<const N: usize>(&mut self, name: &'static str) -> Result<[u8; N], UnreadableRecord> {
        let (head, rest) = self.0.split_first_chunk().ok_or(UnreadableRecord::Truncated(name))?;
        self.0 = rest;
        Ok(*head)
    }

    fn time(&mut self, name: &'static str) -> Result<Timestamp, UnreadableRecord> {
        Ok(Timestamp(i64::from_le_bytes(self.array(name)?)))
    }

    fn bytes(&mut self, name: &'static str) -> Result<&'a [u8], UnreadableRecord> {
        let len = u32::from_le_bytes(self.array(name)?) as usize;
        self.0.split_off(..len).ok_or(UnreadableRecord::Truncated(name))
    }

    fn text(&mut self, name: &'static str) -> Result<&'a str, UnreadableRecord> {
        simdutf8::basic::from_utf8(self.bytes(name)?).map_err(|_| UnreadableRecord::NotText(name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const EVENT: Record = Record::Event(Event {
        received_at: Timestamp(3),
        project: "shop",
        key_name: "web",
        dedup_key: DedupKey(7),
        uuid: Uuid::max(),
        timestamp: Timestamp(-2),
        client_timestamp: None,
        warnings: Warnings::LONE_SURROGATE,
        reference_version: 1 << 24,
        name: "paid\0",
        distinct_id: "é",
        properties: "{}",
        fingerprint: Fingerprint(9),
        is_historical: true,
        is_dropped: false,
    });
    const REJECTED: Record = Record::Rejected(Rejected {
        received_at: Timestamp(3),
        project: "shop",
        key_name: "web",
        source: "segment",
        reason: "not_an_object",
        detail: "a number",
        original: b"7\xff",
        request: "{}",
    });

    #[test]
    fn a_record_reads_back_whole_and_no_part_of_it_reads_at_all() {
        for record in [EVENT, REJECTED] {
            let mut bytes = Vec::new();
            record.encode(&mut bytes);
            assert_eq!(Record::decode(&bytes), Ok(record));
            assert!((0..bytes.len()).all(|len| Record::decode(&bytes[..len]).is_err()));
            bytes.push(0);
            assert_eq!(Record::decode(&bytes), Err(UnreadableRecord::Trailing(1)));
        }
    }

    #[test]
    fn a_reference_version_shows_without_decoding() {
        let Record::Event(event) = EVENT else { unreachable!() };
        for (reference_version, expected) in [(0, false), (1, true), (1 << 24, true)] {
            let mut bytes = Vec::new();
            Record::Event(Event { reference_version, ..event }).encode(&mut bytes);
            assert_eq!(Record::has_reference_version(&bytes), expected);
        }
    }

    #[test]
    fn format_1_reads_without_the_fields_that_it_lacks() {
        let (Record::Event(event), Record::Rejected(item)) = (EVENT, REJECTED) else { panic!() };
        let event = Event { fingerprint: Fingerprint::NONE, is_historical: false, ..event };
        let item = Rejected { request: "", ..item };
        for (record, added_len) in [(Record::Event(event), 6), (Record::Rejected(item), 4)] {
            let mut bytes = Vec::new();
            record.encode(&mut bytes);
            bytes[0] = 1;
            assert_eq!(Record::decode(&bytes[..bytes.len() - added_len]), Ok(record));
        }
    }

    #[test]
    fn another_format_is_named() {
        assert_eq!(Record::decode(&[3, 0]), Err(UnreadableRecord::Version(3)));
    }
}
