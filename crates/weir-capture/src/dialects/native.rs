//! Decodes Weir's own JSON form, in which quarantine keeps events that a later stage rejected.

use weir_core::json::Kind;
use weir_core::{DedupKey, Timestamp, event_uuid};

use super::import::AnyRow;
use crate::draft::{Dialect, Draft, Drafted, Fault};
use crate::item::{Field, Item, present_map, text_of};
use crate::properties::Properties;

pub(crate) struct Native;

impl Dialect for Native {
    type Fields<'a> = AnyRow;

    const STRUCTURE: &'static [&'static str] = &["id", "uuid", "event", "distinct_id", "timestamp"];

    fn translate<'a>(&self, item: &Item<'a, AnyRow>, properties: &mut Properties) -> Drafted<'a> {
        let [name, distinct_id, uuid, id, timestamp, claimed] = item.value.members([
            "event",
            "distinct_id",
            "uuid",
            "id",
            "timestamp",
            "client_timestamp",
        ]);
        let [sent, warnings, version] =
            item.value.members(["properties", "warnings", "reference_data_version"]);
        let mut draft =
            Draft::new((text_of(name), "event"), (text_of(distinct_id), "distinct_id"))?;
        draft.uuid = text_of(uuid).and_then(|id| event_uuid(&id));
        draft.dedup_key =
            text_of(id).and_then(|id| u128::from_str_radix(&id, 16).ok()).map(DedupKey);
        draft.reference_version = text_of(version).and_then(|it| it.parse().ok());
        draft.timestamp = time(timestamp, Timestamp::is_queryable)?;
        draft.claim.timestamp = time(claimed, |_| true)?;
        let sent =
            Fault::expect(present_map(sent), Kind::Object, "invalid_properties", "properties")?;
        properties.start(sent);
        if let Some(names) = warnings {
            draft.add_warnings(names.raw())?;
        }
        Ok(draft)
    }
}

fn time(field: Field, is_valid: fn(Timestamp) -> bool) -> Result<Option<Timestamp>, Fault> {
    let detail = "a time is not ISO 8601, or outside the years 1900 to 2261";
    let invalid = || Fault::new("invalid_timestamp", detail);
    let parse = |text: &str| Timestamp::parse(text).filter(|it| is_valid(*it)).ok_or_else(invalid);
    text_of(field).as_deref().map(parse).transpose()
}
