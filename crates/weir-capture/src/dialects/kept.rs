//! Weir's own form, in which quarantine keeps an event that had passed capture.

use weir_core::json::{Cursor, Kind};
use weir_core::{DedupKey, Timestamp, Warnings, event_uuid};

use super::import::AnyRow;
use crate::draft::{Dialect, Draft, Fault};
use crate::item::{Field, Item, members, present_map, text_of};
use crate::properties::Properties;

pub(crate) struct Kept;

impl Dialect for Kept {
    type Fields<'a> = AnyRow;

    const STRUCTURE: &'static [&'static str] = &["id", "uuid", "event", "distinct_id", "timestamp"];

    fn translate<'a>(
        &self,
        item: &Item<'a, AnyRow>,
        properties: &mut Properties,
    ) -> Result<Draft<'a>, Fault> {
        let names = [
            "id",
            "uuid",
            "event",
            "distinct_id",
            "timestamp",
            "client_timestamp",
            "warnings",
            "properties",
            "reference_data_version",
        ];
        let [id, uuid, event, distinct_id, timestamp, claimed, warnings, sent, version] =
            members(Some(item.value), names);
        let mut draft = Draft {
            name: text_of(event).ok_or_else(|| Fault::missing("missing_event_name", "event"))?,
            distinct_id: text_of(distinct_id)
                .ok_or_else(|| Fault::missing("missing_distinct_id", "distinct_id"))?,
            dedup_key: text_of(id).and_then(|id| u128::from_str_radix(&id, 16).ok()).map(DedupKey),
            timestamp: time(timestamp, Timestamp::is_queryable)?,
            reference_version: text_of(version).and_then(|it| it.parse().ok()),
            ..Draft::default()
        };
        draft.claim.timestamp = time(claimed, |_| true)?;
        properties.start(Fault::expect(
            present_map(sent),
            Kind::Object,
            "invalid_properties",
            "properties",
        )?);
        draft.uuid = text_of(uuid).and_then(|id| event_uuid(&id));
        if let Some(warnings) = warnings {
            let add = |at: &mut Cursor| {
                at.value().map(|it| draft.warnings |= Warnings::named(&it.text()))
            };
            Cursor::new(warnings.raw()).array(add).map_err(Fault::invalid_json)?;
        }
        Ok(draft)
    }
}

fn time(field: Field, is_valid: fn(Timestamp) -> bool) -> Result<Option<Timestamp>, Fault> {
    let invalid = || Fault {
        reason: "invalid_timestamp",
        detail: "a time is not ISO 8601, or outside the years 1900 to 2261".into(),
    };
    let parse = |text: &str| Timestamp::parse(text).filter(|it| is_valid(*it)).ok_or_else(invalid);
    text_of(field).as_deref().map(parse).transpose()
}
