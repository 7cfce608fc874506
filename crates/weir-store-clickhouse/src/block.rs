//! Events in ClickHouse's Native format. Column by column, they cost both sides less than row by row.

use bytes::{BufMut, Bytes};
use weir_core::{Event, derived_person_id};

use super::members;
use super::rows::{EventRow, Origin, put_length, put_text, put_uuid};

/// A block holds about this much of `properties`.
const BLOCK_BYTES: usize = 1 << 20;
/// What a row takes beside its properties.
const ROW_BYTES: usize = 200;
const TIME: &str = "DateTime64(6, 'UTC')";

pub(super) struct Block {
    pub names: Vec<String>,
    bytes: Vec<u8>,
}

/// Cuts rows into the runs that make a block each.
pub(super) fn runs<T>(mut rows: &[T], size: impl Fn(&T) -> usize) -> impl Iterator<Item = &[T]> {
    std::iter::from_fn(move || {
        let mut bytes = 0;
        let past_end = rows.iter().position(|row| {
            let is_full = bytes >= BLOCK_BYTES;
            bytes += ROW_BYTES + size(row);
            is_full
        });
        rows.split_off(..past_end.unwrap_or(rows.len())).filter(|run| !run.is_empty())
    })
}

/// The blocks that put these events into `event_rows`.
pub(super) fn stored<'a>(rows: &'a [EventRow<'a>]) -> impl Iterator<Item = Block> + 'a {
    runs(rows, |it| it.1.properties.len()).map(Block::for_event_rows)
}

impl Block {
    /// The columns that all tables of events have.
    pub fn of(rows: &[EventRow]) -> Self {
        let size = rows.iter().map(|it| ROW_BYTES + it.1.properties.len()).sum::<usize>();
        // The first byte is for the number of columns.
        let mut block = Self { names: Vec::new(), bytes: Vec::with_capacity(size * 5 / 2) };
        block.bytes.push(0);
        put_length(&mut block.bytes, rows.len());
        block.add_events(&Vec::from_iter(rows.iter().map(|it| it.1)));
        block.add_origins(&Vec::from_iter(rows.iter().map(|it| it.0)));
        block
    }

    pub fn for_event_rows(rows: &[EventRow]) -> Self {
        let mut block = Self::of(rows);
        let columns = members::columns(rows.iter().map(|it| it.1.properties));
        for (name, column) in members::names().zip(columns) {
            block.start(&name, "String").extend(column);
        }
        block
    }

    /// Adds a column that has the same number of bytes for each row.
    pub fn with<const N: usize>(
        mut self,
        (name, kind): (&str, &str),
        values: impl Iterator<Item = [u8; N]>,
    ) -> Self {
        self.start(name, kind).extend(values.flatten());
        self
    }

    pub fn finish(mut self) -> Bytes {
        self.bytes[0] = self.names.len() as u8;
        self.bytes.into()
    }

    fn start(&mut self, name: &str, kind: &str) -> &mut Vec<u8> {
        self.names.push(name.into());
        put_text(&mut self.bytes, name);
        put_text(&mut self.bytes, kind);
        &mut self.bytes
    }

    fn add<T>(&mut self, name: &str, kind: &str, rows: &[T], put: impl Fn(&mut Vec<u8>, &T)) {
        let out = self.start(name, kind);
        rows.iter().for_each(|row| put(out, row));
    }

    fn add_events(&mut self, events: &[&Event]) {
        self.add("identity", "UInt128", events, |out, it| out.put_u128_le(it.dedup_key.0));
        self.add("project", "String", events, |out, it| put_text(out, it.project));
        self.add("uuid", "UUID", events, |out, it| put_uuid(out, it.uuid));
        self.add("event", "String", events, |out, it| put_text(out, it.name));
        self.add("distinct_id", "String", events, |out, it| put_text(out, it.distinct_id));
        self.add("derived_person_id", "UUID", events, |out, it| {
            put_uuid(out, derived_person_id(it.project, it.distinct_id));
        });
        self.add("timestamp", TIME, events, |out, it| out.put_i64_le(it.timestamp.0));
        self.add("received_at", TIME, events, |out, it| out.put_i64_le(it.received_at.0));
        self.add("properties", "String", events, |out, it| put_text(out, it.properties));
        self.add("key_name", "String", events, |out, it| put_text(out, it.key_name));
        self.add("reference_data_version", "UInt32", events, |out, it| {
            out.put_u32_le(it.reference_version);
        });
        self.add("fingerprint", "UInt32", events, |out, it| out.put_u32_le(it.fingerprint.0));

        // Which values are null comes first, and then all values.
        let out = self.start("client_timestamp", &format!("Nullable({TIME})"));
        out.extend(events.iter().map(|it| u8::from(it.client_timestamp.is_none())));
        events.iter().for_each(|it| out.put_i64_le(it.client_timestamp.map_or(0, |it| it.0)));

        // Where each array ends comes first, and then all elements.
        let (out, mut end) = (self.start("warnings", "Array(String)"), 0);
        for event in events {
            end += event.warnings.names().count() as u64;
            out.put_u64_le(end);
        }
        events.iter().flat_map(|it| it.warnings.names()).for_each(|name| put_text(out, name));
    }

    fn add_origins(&mut self, origins: &[Origin]) {
        self.add("origin_log", "String", origins, |out, it| put_text(out, it.log));
        self.add("origin_topic", "String", origins, |out, it| put_text(out, it.topic));
        self.add("origin_partition", "UInt32", origins, |out, it| out.put_u32_le(it.partition));
        self.add("origin_offset", "UInt64", origins, |out, it| out.put_u64_le(it.offset));
    }
}
