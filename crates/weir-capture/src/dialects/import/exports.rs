//! The rows of other products' exports and of Weir's own. `docs/import.md` gives the mappings.

use std::borrow::Cow;

use weir_core::json::{Cursor, Kind, Value};
use weir_core::{Warnings, event_uuid};

use super::{Import, draft, unwrapped, value_of};
use crate::admission::{Dialect, Draft, Fault};
use crate::dialects::segment::{CallFields, Segment};
use crate::item::{Field, Item, members, present, text_of};
use crate::properties::Properties;

/// Amplitude's columns that have a PostHog name.
const AMPLITUDE_NAMES: [(&str, &str); 7] = [
    ("ip_address", "$ip"),
    ("city", "$geoip_city_name"),
    ("region", "$geoip_subdivision_1_name"),
    ("country", "$geoip_country_name"),
    ("os_name", "$os"),
    ("device_type", "$device_type"),
    ("device_id", "$device_id"),
];
const AMPLITUDE_USED: [&str; 7] = [
    "event_type",
    "event_time",
    "user_id",
    "device_id",
    "uuid",
    "event_properties",
    "user_properties",
];

impl Import<'_> {
    pub(super) fn weir<'a>(
        &self,
        row: Value<'a>,
        properties: &mut Properties,
    ) -> Result<Draft<'a>, Fault> {
        let mut draft = self.posthog(row, properties)?;
        let [claimed, warnings] = row.members(["client_timestamp", "warnings"]);
        draft.timestamp = draft.claim.timestamp.filter(|it| it.is_queryable());
        if draft.timestamp.is_some() {
            draft.claim.timestamp =
                text_of(claimed).map(|_| self.time(claimed, "client_timestamp")).transpose()?;
        }
        // It has been enriched already.
        draft.reference_version = Some(0);
        if let Some(names) = unwrapped(warnings, Kind::Array, &mut draft.warnings)? {
            let add = |at: &mut Cursor| {
                at.value().map(|it| draft.warnings |= Warnings::named(&it.text()))
            };
            Cursor::new(&names).array(add).map_err(Fault::invalid_json)?;
        }
        Ok(draft)
    }

    pub(super) fn posthog<'a>(
        &self,
        row: Value<'a>,
        properties: &mut Properties,
    ) -> Result<Draft<'a>, Fault> {
        let [name, distinct_id, timestamp, uuid, sent] =
            row.members(["event", "distinct_id", "timestamp", "uuid", "properties"]);
        let mut draft = draft((text_of(name), "event"), (text_of(distinct_id), "distinct_id"))?;
        draft.claim.timestamp = Some(self.time(timestamp, "timestamp")?);
        let sent = unwrapped(sent, Kind::Object, &mut draft.warnings)?;
        properties.start_for_offers(sent.as_deref().map(value_of));
        let [chain, ip, set, set_once] = row.members(["elements_chain", "ip", "set", "set_once"]);
        offer(properties, "$elements_chain", chain);
        offer(properties, "$ip", ip);
        for (name, field) in [("$set", set), ("$set_once", set_once)] {
            let object = unwrapped(field, Kind::Object, &mut draft.warnings)?;
            offer(properties, name, object.as_deref().map(value_of));
        }
        draft.set_id(uuid, properties);
        Ok(draft)
    }

    pub(super) fn mixpanel<'a>(
        &self,
        row: Value<'a>,
        properties: &mut Properties,
    ) -> Result<Draft<'a>, Fault> {
        let [name, sent] = row.members(["event", "properties"]);
        let sent = Fault::expect(sent, Kind::Object, "invalid_properties", "properties")?;
        let bare = |field| {
            text_of(field).map(|id: Cow<str>| {
                id.strip_prefix("$device:").map(|it| it.to_owned().into()).unwrap_or(id)
            })
        };
        let [distinct_id, user, device, before, anonymous, identified] = members(
            sent,
            [
                "distinct_id",
                "$user_id",
                "$device_id",
                "$distinct_id_before_identity",
                "$anon_id",
                "$identified_id",
            ],
        )
        .map(bare);
        let distinct_id = distinct_id.or(user.clone()).or(device.clone());
        let name =
            text_of(name).map(|it| if it == "$mp_web_page_view" { "$pageview".into() } else { it });
        let mut draft = draft((name, "event"), (distinct_id, "properties.distinct_id"))?;
        let [time, insert_id, city, region, country] =
            members(sent, ["time", "$insert_id", "$city", "$region", "mp_country_code"]);
        draft.claim.timestamp = Some(self.time(time, "properties.time")?);
        // Mixpanel's own copies are of one time too.
        let second = draft.claim.timestamp.unwrap_or_default().0.div_euclid(1_000_000);
        draft.uuid = text_of(insert_id).and_then(|id| event_uuid(&format!("{id} {second}")));

        properties.start_for_offers(sent);
        offer(properties, "$geoip_city_name", city);
        offer(properties, "$geoip_subdivision_1_name", region);
        offer(properties, "$geoip_country_code", country);
        for (user, device) in
            [(user, device), (Some(draft.distinct_id.clone()), before), (identified, anonymous)]
        {
            self.note_sign_in(user, device, &draft);
        }
        Ok(draft)
    }

    pub(super) fn amplitude<'a>(
        &self,
        row: Value<'a>,
        properties: &mut Properties,
    ) -> Result<Draft<'a>, Fault> {
        let [name, time, user, device, uuid, sent, of_user] = row.members(AMPLITUDE_USED);
        let name = text_of(name)
            .map(|it| if it == "[Amplitude] Page Viewed" { "$pageview".into() } else { it });
        let distinct_id = text_of(user).or(text_of(device));
        let mut draft = draft((name, "event_type"), (distinct_id, "user_id` or `device_id"))?;
        draft.claim.timestamp = Some(self.time(time, "event_time")?);

        let sent = unwrapped(sent, Kind::Object, &mut draft.warnings)?;
        properties.start_for_offers(sent.as_deref().map(value_of));
        if let Some(of_user) = unwrapped(of_user, Kind::Object, &mut draft.warnings)? {
            let mut set = Properties::default();
            set.start(None);
            value_of(&of_user).for_each_member(|key, value| {
                set.add(
                    key.as_written(),
                    if value.raw() == b"\"EMPTY\"" { b"null" } else { value.raw() },
                )
            });
            offer(properties, "$set", Some(value_of(set.finish())));
        }
        row.for_each_member(|key, value| {
            let name = String::from_utf8_lossy(key.as_written());
            match AMPLITUDE_NAMES.iter().find(|(theirs, _)| *theirs == name) {
                Some((_, ours)) => offer(properties, ours, Some(value)),
                None if AMPLITUDE_USED.contains(&&*name) => {}
                None => offer(properties, &format!("amplitude_{name}"), Some(value)),
            }
        });
        draft.set_id(present(uuid).or(row.members(["$insert_id"])[0]), properties);
        self.note_sign_in(text_of(user), text_of(device), &draft);
        Ok(draft)
    }

    fn note_sign_in(&self, user: Option<Cow<str>>, device: Option<Cow<str>>, draft: &Draft) {
        if let (Some(user), Some(device), Some(at)) = (user, device, draft.claim.timestamp)
            && user != device
        {
            let mut sign_ins = self.sign_ins.borrow_mut();
            let first = sign_ins.entry((user.into(), device.into())).or_insert(at);
            *first = at.min(*first);
        }
    }
}

/// Exports write every column in every row, so one that holds nothing is left out.
fn offer(properties: &mut Properties, name: &str, field: Field) {
    if let Some(value) = field.filter(|it| !matches!(it.raw(), b"null" | b"\"\"" | b"{}" | b"[]")) {
        properties.offer(name.as_bytes(), value.raw());
    }
}

pub(crate) struct SegmentExport<'r> {
    pub calls: Segment<'r>,
    pub import: &'r Import<'r>,
}

impl Dialect for SegmentExport<'_> {
    type Fields<'a> = CallFields<'a>;

    fn translate<'a>(
        &self,
        item: &Item<'a, CallFields<'a>>,
        properties: &mut Properties,
    ) -> Result<Draft<'a>, Fault> {
        let mut draft = self.calls.translate_without_time(item, properties)?;
        let times = item.value.members(["timestamp", "originalTimestamp", "receivedAt"]);
        draft.claim.timestamp =
            Some(self.import.time(times.into_iter().find_map(present), "timestamp")?);
        draft.claim.is_exact = true;
        draft.uuid.get_or_insert(self.import.uuid.get());
        Ok(draft)
    }
}
