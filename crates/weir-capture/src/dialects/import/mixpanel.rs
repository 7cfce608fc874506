//! Imports Mixpanel's three export formats. The raw export has everything in `properties`; a JSON
//! pipeline moves name, time and ids to the top; a schematized one has a column for each property.

use std::borrow::Cow;

use uuid::Uuid;
use weir_core::json::{Cursor, Kind, Value};
use weir_core::{Timestamp, Warnings, event_uuid};

use super::{Import, offer, offer_copies, read_time, unwrapped, value_of};
use crate::Times;
use crate::draft::{Draft, Drafted, Fault};
use crate::item::{Field, present, text_of};
use crate::properties::Properties;

const DEVICE_PREFIX: &str = "$device:";
const NAME_COLUMNS: [&str; 3] = ["event_name", "mp_event_name", "event"];
/// Properties that have another name in PostHog. Most have the same.
const STANDARD_NAMES: [(&str, &str); 9] = [
    ("$city", "$geoip_city_name"),
    ("$region", "$geoip_subdivision_1_name"),
    ("mp_country_code", "$geoip_country_code"),
    ("current_domain", "$host"),
    ("current_url_path", "$pathname"),
    ("mp_lib", "$lib"),
    ("$app_version_string", "$app_version"),
    ("$manufacturer", "$device_manufacturer"),
    ("$model", "$device_model"),
];

impl Import<'_> {
    pub(super) fn mixpanel<'a>(&self, row: Value<'a>, properties: &mut Properties) -> Drafted<'a> {
        let (mut gathered, mut warnings) = (Properties::default(), Warnings::NONE);
        gather(row, &mut gathered, &mut warnings)?;
        let sent = value_of(gathered.finish());
        let [distinct_id, user, device, identified, merged, time, insert_id] = sent.members([
            "distinct_id",
            "$user_id",
            "$device_id",
            "$identified_id",
            "$distinct_ids",
            "time",
            "$insert_id",
        ]);
        let name = row.members(NAME_COLUMNS).into_iter().find_map(text_of);
        let name = name.map(|it| if it == "$mp_web_page_view" { "$pageview".into() } else { it });
        let merged = if name.as_deref() == Some("$merge") { merged_ids(merged)? } else { vec![] };
        let distinct_id = [distinct_id, user, device, identified].into_iter().find_map(id_of);
        let distinct_id = distinct_id.or_else(|| merged.first().cloned()).map(Cow::from);
        let mut draft = Draft::new((name, "event"), (distinct_id, "distinct_id"))?;
        draft.warnings = warnings;

        // Older Mixpanel projects export local time as if it were UTC. The id and the dedup key use
        // the time as written, so importing again with another `--timezone` makes no duplicates.
        let times = self.columns.times;
        let time = present(row.members(["time"])[0]).or(time);
        let written = read_time(Times { zone: None, ..times }, time, "time")?;
        draft.claim.timestamp = Some(written);
        draft.timestamp = times.as_local(written).filter(|it| it.is_queryable());
        // Mixpanel treats equal `$insert_id`s as duplicates only within the same second.
        let second = written.0.div_euclid(1_000_000);
        draft.uuid = text_of(insert_id).and_then(|id| event_uuid(&format!("{id} {second}")));

        properties.start_for_offers(Some(sent));
        offer_copies(properties, sent, STANDARD_NAMES);
        let at = draft.timestamp.unwrap_or(written);
        self.link_ids(sent, &draft, at);
        let root = merged.iter().find(|id| Uuid::try_parse(id).is_err()).or(merged.first());
        merged.iter().for_each(|id| self.link(root.map(String::as_str), Some(id), at, true));
        Ok(draft)
    }

    fn link_ids(&self, sent: Value, draft: &Draft, at: Timestamp) {
        let [before] = sent.members(["$distinct_id_before_identity"]);
        let [user, device, identified, anonymous, previous] = sent
            .members(["$user_id", "$device_id", "$identified_id", "$anon_id", "$anon_distinct_id"])
            .map(id_of);
        let own = Some(&*draft.distinct_id);
        self.link(user.as_deref(), device.as_deref(), at, false);
        self.link(identified.as_deref(), anonymous.as_deref(), at, false);
        self.link(own, previous.as_deref().filter(|_| draft.name == "$identify"), at, false);
        // Mixpanel replaced the id `before` with another id of the same person. If `before` is a
        // user id, force the link. If it is a device id, do not: several users may share a device.
        let is_of_a_user = text_of(before).is_some_and(|id| {
            !id.starts_with(DEVICE_PREFIX)
                && device.as_deref() != Some(&*id)
                && (user.as_deref() == Some(&*id) || Uuid::try_parse(&id).is_err())
        });
        self.link(own, id_of(before).as_deref(), at, is_of_a_user);
    }
}

/// Collects a row's values under the names that the raw export has in `properties`.
fn gather(row: Value, all: &mut Properties, warnings: &mut Warnings) -> Result<(), Fault> {
    let [inner, overflow] = row.members(["properties", "mp_properties"]);
    let inner = unwrapped(present(inner).or(overflow), Kind::Object, warnings)?;
    all.start_for_offers(inner.as_deref().map(value_of));
    let mut name_column = NAME_COLUMNS.into_iter().zip(row.members(NAME_COLUMNS));
    let name_column = name_column.find_map(|(name, value)| value.and(Some(name)));
    row.for_each_member(|key, value| match &*String::from_utf8_lossy(key.as_written()) {
        "properties" | "mp_properties" => {}
        name if Some(name) == name_column => {}
        name @ ("device_id" | "user_id" | "insert_id") if name_column == Some("event_name") => {
            offer(all, &format!("${name}"), Some(value))
        }
        name @ ("mp_country_code" | "mp_lib" | "mp_processing_time_ms") => {
            offer(all, name, Some(value))
        }
        // Mixpanel writes `$name` as `mp_name`, since a column's name cannot begin with `$`.
        name if let Some(rest) = name.strip_prefix("mp_") => {
            offer(all, &format!("${rest}"), Some(value))
        }
        name => offer(all, name, Some(value)),
    });
    Ok(())
}

fn id_of(field: Field) -> Option<String> {
    text_of(field).map(|id| id.strip_prefix(DEVICE_PREFIX).unwrap_or(&id).to_owned())
}

fn merged_ids(field: Field) -> Result<Vec<String>, Fault> {
    let mut ids = Vec::new();
    if let Some(list) = unwrapped(field, Kind::Array, &mut Warnings::default())? {
        let add = |at: &mut Cursor| at.value().map(|id| ids.extend(id_of(Some(id))));
        Cursor::new(&list).array(add).map_err(Fault::invalid_json)?;
    }
    Ok(ids)
}
