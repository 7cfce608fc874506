//! Turns imported rows into events, from columns that the user names or from a product's export.

mod amplitude;
mod exports;
mod mixpanel;

use std::borrow::Cow;
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use uuid::Uuid;
use weir_core::json::{self, Cursor, Key, Kind};
use weir_core::{Timestamp, Warnings};
use weir_transform::REDACTED;

pub(crate) use self::exports::SegmentExport;
use crate::columns::{Columns, Source, Times};
use crate::draft::{Authorship, Dialect, Draft, Drafted, Fault};
use crate::item::{Field, Fields, Item, Scan, members, present_map, text_of};
use crate::properties::Properties;

/// Collects no fields: which members of a row matter is not known until translation.
#[derive(Default)]
pub(crate) struct AnyRow;

impl<'a> Fields<'a> for AnyRow {
    fn read_member(&mut self, _: Key<'a>, cursor: &mut Cursor<'a>) -> Scan<()> {
        cursor.value().map(drop)
    }
}

/// Pairs of ids that rows show to be one person: the user's id first, then the other id.
pub type SignIns = BTreeMap<(String, String), Link>;

pub struct Link {
    /// The time of the earliest row with this pair.
    pub at: Timestamp,
    /// Whether the exporting product forced the merge, so that even two identified users merge.
    pub is_forced: bool,
}

pub(crate) struct Import<'r> {
    pub columns: &'r Columns,
    /// The event id to use if the current row has no id of its own.
    pub uuid: Cell<Uuid>,
    pub sign_ins: RefCell<SignIns>,
}

impl<'r> Import<'r> {
    pub fn new(columns: &'r Columns, uuid: Uuid) -> Self {
        Self { columns, uuid: Cell::new(uuid), sign_ins: RefCell::default() }
    }

    fn row<'a>(&self, row: json::Value<'a>, properties: &mut Properties) -> Drafted<'a> {
        let Columns { event, event_from, distinct_id_from, timestamp_from, uuid_from, .. } =
            self.columns;
        let used = [
            event.is_none().then(|| event_from.as_deref().unwrap_or("event")),
            Some(distinct_id_from.as_deref().unwrap_or("distinct_id")),
            timestamp_from.as_deref(),
            uuid_from.as_deref(),
        ];
        let names = used.map(Option::unwrap_or_default);
        let [name, distinct_id, timestamp, uuid] = members(Some(row), names);
        let name = event.clone().map(Cow::from).or_else(|| text_of(name));
        let distinct_id = text_of(distinct_id).and(distinct_id).map(|it| it.as_key());
        let mut draft = Draft::new((name, names[0]), (distinct_id, names[1]))?;
        if timestamp_from.is_some() {
            draft.claim.timestamp = Some(self.time(timestamp, names[2])?);
        }

        // A column wins over a member of `properties` with the same name.
        let mut inner = None;
        properties.start_for_offers(None);
        row.for_each_member(|key, value| match &*key.name() {
            name if used.iter().flatten().any(|used| used.as_bytes() == name) => {}
            b"properties"
                if let Ok(Some(object)) =
                    unwrapped(Some(value), Kind::Object, &mut draft.warnings) =>
            {
                inner = Some(object)
            }
            _ => properties.offer(key.as_written(), value.raw()),
        });
        if let Some(object) = inner {
            value_of(&object)
                .for_each_member(|key, value| properties.offer(key.as_written(), value.raw()));
        }
        let is_id = |it: &json::Value| uuid_from.is_some() && !is_no_value(it.text().trim());
        draft.set_id(uuid.filter(is_id), properties);
        if draft.uuid.is_some() {
            draft.authorship = Authorship::File;
        }
        Ok(draft)
    }

    /// Parses a row's time. A row with none is rejected, since dating it now would be wrong.
    fn time(&self, field: Field, name: &str) -> Result<Timestamp, Fault> {
        read_time(self.columns.times, field, name)
    }

    fn link(&self, user: Option<&str>, other: Option<&str>, at: Timestamp, is_forced: bool) {
        // Redaction translates a row a second time with masked values, which must not be linked.
        let [user, other] = [user, other].map(|id| id.filter(|id| *id != REDACTED));
        if let Some((user, other)) = user.zip(other).filter(|(user, other)| user != other) {
            let mut links = self.sign_ins.borrow_mut();
            let link = links.entry((user.into(), other.into())).or_insert(Link { at, is_forced });
            *link = Link { at: link.at.min(at), is_forced: link.is_forced || is_forced };
        }
    }
}

fn read_time(times: Times, field: Field, name: &str) -> Result<Timestamp, Fault> {
    let text = text_of(field).ok_or_else(|| Fault::missing("missing_timestamp", name))?;
    times.read(&text).map_err(|fault| Fault::new("invalid_timestamp", format!("`{name}` {fault}")))
}

/// Adds a property unless it is set already or is empty, as exports write even empty columns.
fn offer(properties: &mut Properties, name: &str, field: Field) {
    if let Some(value) = field.filter(|it| !matches!(it.raw(), b"null" | b"\"\"" | b"{}" | b"[]")) {
        properties.offer(name.as_bytes(), value.raw());
    }
}

/// For each `(old, new)` in `names`, copies the member `old` of `from` to the property `new`.
fn offer_copies<const N: usize>(to: &mut Properties, from: json::Value, names: [(&str, &str); N]) {
    let values = from.members(names.map(|(theirs, _)| theirs));
    names.into_iter().zip(values).for_each(|((_, ours), value)| offer(to, ours, value));
}

impl Dialect for Import<'_> {
    type Fields<'a> = AnyRow;

    fn translate<'a>(&self, item: &Item<'a, AnyRow>, properties: &mut Properties) -> Drafted<'a> {
        let mut draft = match self.columns.source {
            Source::Rows | Source::Segment => self.row(item.value, properties),
            Source::Weir => self.weir(item.value, properties),
            Source::PostHog => self.posthog(item.value, properties),
            Source::Mixpanel => self.mixpanel(item.value, properties),
            Source::Amplitude => self.amplitude(item.value, properties),
        }?;
        draft.claim.is_exact = true;
        draft.uuid.get_or_insert(self.uuid.get());
        Ok(draft)
    }
}

/// Whether a cell is a marker for a missing value, such as `null`, `N/A` or `#DIV/0!`.
pub fn is_no_value(cell: &str) -> bool {
    ["-", "n/a", "na", "nan", "null", "none", "\\n"].iter().any(|it| it.eq_ignore_ascii_case(cell))
        || ["#N/A", "#ERR", "#ERROR!", "#VALUE!", "#DIV/0!", "#REF!", "#NUM!"].contains(&cell)
}

/// Returns the field as JSON of type `kind`, parsing it out of a string if needed, as CSV and
/// Parquet store JSON in strings. `[]` counts as absent, since PHP writes an empty map that way.
fn unwrapped<'a>(
    field: Field<'a>,
    kind: Kind,
    warnings: &mut Warnings,
) -> Result<Option<Cow<'a, [u8]>>, Fault> {
    let invalid = || {
        let detail = format!(
            "a column of JSON, such as `properties`, is not {kind} or is nested too deeply"
        );
        Fault::new("invalid_properties", detail)
    };
    match present_map(field) {
        None => Ok(None),
        Some(value) if value.kind() == kind => Ok(Some(value.raw().into())),
        Some(value) if value.kind() == Kind::String => {
            let Some(text) = text_of(field).filter(|it| it.trim() != "[]") else { return Ok(None) };
            let item = Item::<AnyRow>::parse(text.as_bytes()).ok();
            let item = item
                .filter(|it| it.value.kind() == kind && !it.flaws.is_too_deep)
                .ok_or_else(invalid)?;
            *warnings |= item.flaws.repairable;
            let is_valid = item.flaws.repairable.is_empty();
            let json = if is_valid { item.value.raw().to_vec() } else { json::repair(item.value) };
            Ok(Some(json.into()))
        }
        Some(_) => Err(invalid()),
    }
}

fn value_of(json: &[u8]) -> json::Value<'_> {
    Cursor::new(json).value().expect("a value scans again as it did before")
}
