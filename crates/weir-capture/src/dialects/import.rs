//! Rows of a file, with columns that the user names.

use std::borrow::Cow;
use std::cell::Cell;

use serde::{Deserialize, Serialize};
use weir_core::json::{Cursor, Key, Kind};
use weir_core::{Timestamp, uuid_from_parts};

use crate::admission::{Dialect, Draft, Fault};
use crate::item::{Fields, Item, Scan, members, text_of};
use crate::properties::Properties;

/// The most that one request of an import may hold.
pub const MAX_PIECE_BYTES: usize = 64 << 20;

/// Where an event's fields are in a row.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Columns {
    /// One name for every event.
    pub event: Option<String>,
    pub event_from: Option<String>,
    pub distinct_id_from: Option<String>,
    pub timestamp_from: Option<String>,
    pub uuid_from: Option<String>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct ImportReport {
    pub quarantined: Vec<QuarantinedRow>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct QuarantinedRow {
    /// Among the rows of the request, from 0.
    pub index: usize,
    pub detail: String,
}

impl Columns {
    /// The columns that a row cannot do without, each with the flag that names it.
    pub fn required(&self) -> Vec<(&str, &'static str)> {
        let [event, distinct_id, ..] = self.names();
        let columns = [
            (event, "--event or --event-from"),
            (distinct_id, "--distinct-id-from"),
            (self.timestamp_from.as_deref(), "--timestamp-from"),
            (self.uuid_from.as_deref(), "--uuid-from"),
        ];
        columns.into_iter().filter_map(|(column, flag)| Some((column?, flag))).collect()
    }

    /// A column named `uuid` is no default: were it the user's id, a day's rows would be one.
    fn names(&self) -> [Option<&str>; 4] {
        [
            self.event.is_none().then(|| self.event_from.as_deref().unwrap_or("event")),
            Some(self.distinct_id_from.as_deref().unwrap_or("distinct_id")),
            Some(self.timestamp_from.as_deref().unwrap_or("timestamp")),
            self.uuid_from.as_deref(),
        ]
    }
}

/// Which members matter is not known until translation.
#[derive(Default)]
pub(crate) struct AnyRow;

impl<'a> Fields<'a> for AnyRow {
    fn read_member(&mut self, _: Key<'a>, cursor: &mut Cursor<'a>) -> Scan<()> {
        cursor.value().map(drop)
    }
}

pub(crate) struct Import<'r> {
    pub columns: &'r Columns,
    /// Tells the row at hand from identical rows of its file, which are events of their own.
    pub copy: Cell<u64>,
}

impl Dialect for Import<'_> {
    type Fields<'a> = AnyRow;

    fn translate<'a>(
        &self,
        Item { value: row, .. }: &Item<'a, AnyRow>,
        properties: &mut Properties,
    ) -> Result<Draft<'a>, Fault> {
        let used = self.columns.names();
        let names = used.map(Option::unwrap_or_default);
        let [event, distinct_id, timestamp, uuid] = members(Some(*row), names);
        let [event_from, distinct_id_from, timestamp_from, _] = names;
        let mut draft = Draft {
            name: (self.columns.event.clone().map(Cow::from).or_else(|| text_of(event)))
                .ok_or_else(|| Fault::missing("missing_event_name", event_from))?,
            distinct_id: text_of(distinct_id)
                .ok_or_else(|| Fault::missing("missing_distinct_id", distinct_id_from))?,
            ..Draft::default()
        };

        // The time of the import is no stand-in for a time in the past.
        draft.claim.is_exact = true;
        draft.claim.timestamp = match text_of(timestamp) {
            Some(text) => Some(Timestamp::parse(&text).ok_or_else(|| Fault {
                reason: "invalid_timestamp",
                detail: format!("`{timestamp_from}` is not an ISO 8601 time or an epoch number"),
            })?),
            None if self.columns.timestamp_from.is_none() => None,
            None => return Err(Fault::missing("missing_timestamp", timestamp_from)),
        };

        properties.start(None);
        row.for_each_member(|key, value| match &*key.name() {
            name if used.iter().flatten().any(|used| used.as_bytes() == name) => {}
            b"properties" if value.kind() == Kind::Object => {
                properties.add_members(value, |_| true)
            }
            _ => properties.add(key.as_written(), value.raw()),
        });
        draft.set_id(uuid.filter(|_| self.columns.uuid_from.is_some()), properties);
        let copy = self.copy.get().to_le_bytes();
        draft.uuid.get_or_insert_with(|| uuid_from_parts(&[b"row", row.raw(), &copy]));
        Ok(draft)
    }
}
