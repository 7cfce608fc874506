//! Decodes PostHog events. PostHog's v1 capture protocol moved some properties to the event's top
//! level. They are moved back here, so that a query need not know which SDK sent an event.

mod fields;

use weir_core::json::{Cursor, Kind, Value};
use weir_core::{Claim, Event, Timestamp, Warnings, is_illegal_in_v1};

pub(crate) use self::fields::{Envelope, EventFields};
use super::Sender;
use super::forwarded::{POSTHOG_NOTE, note_for};
use crate::cookieless::{PLACEHOLDER_ID, Salts, Visitor};
use crate::draft::{Authorship, Cookieless, Dialect, Draft, Drafted, Fault, ItemOf};
use crate::enrichment::Sources;
use crate::item::{Field, Item, Scan, members, text_of};
use crate::properties::{Properties, merged};
use crate::request::Request;

/// The members of `options` in capture v1.
const OPTIONS: [&str; 4] =
    ["process_person_profile", "cookieless_mode", "disable_skew_correction", "product_tour_id"];

pub(crate) struct PostHog<'r> {
    pub sender: &'r Sender,
    pub project: &'r str,
    pub salts: &'r Salts,
    pub user_agent: &'r str,
    pub sent_at: Option<Timestamp>,
    /// The SDK's name and version, where a header gives them.
    pub sdk: Option<(&'r str, &'r str)>,
    pub default_name: Option<&'r str>,
    /// The request has `historical_migration`, so its times get no skew correction.
    pub is_migration: bool,
    /// In a replay from quarantine, the distinct id first derived for a cookieless visitor.
    pub visitor: Option<&'r str>,
    pub is_v1: bool,
}

impl Dialect for PostHog<'_> {
    type Fields<'a> = EventFields<'a>;

    const STRUCTURE: &'static [&'static str] =
        &["event", "uuid", "messageId", "distinct_id", "$distinct_id", "timestamp", "offset"];

    fn translate<'a>(&self, item: &ItemOf<'a, Self>, properties: &mut Properties) -> Drafted<'a> {
        let fields = &item.fields;
        let name = Fault::expect(fields.event, Kind::String, "invalid_event_name", "event")?;
        let name = text_of(name).or_else(|| Some(self.default_name?.to_owned().into()));
        let mut draft = Draft::new((name, "event"), (fields.distinct_id(), "distinct_id"))?;
        draft.authorship =
            if self.is_migration { Authorship::Migration } else { Authorship::Application };
        Fault::expect(fields.properties, Kind::Object, "invalid_properties", "properties")?;
        Fault::expect(fields.options, Kind::Object, "invalid_options", "options")?;

        let options @ [_, _, disable_skew_correction, _] = members(fields.options, OPTIONS);
        write_properties(fields, options, properties);
        if let (Some((name, version)), false) = (self.sdk, fields.inner.has_lib) {
            properties.add_text(b"$lib", name);
            properties.add_text(b"$lib_version", version);
        }
        draft.set_id(fields.uuid, properties);
        for other_id in [fields.inner.insert_id, fields.message_id] {
            if draft.uuid.is_none()
                && let Some(id) = text_of(other_id)
            {
                draft.set_fallback_id(&id);
            }
        }
        draft.set_timestamp(fields.timestamp, properties);
        draft.claim.is_exact = disable_skew_correction.is_some_and(Value::is_true);
        draft.claim.sent_at =
            self.sent_at.filter(|_| !fields.inner.ignores_sent_at && !self.is_migration);
        draft.claim.offset_ms = text_of(fields.offset).and_then(|offset| offset.parse().ok());

        if fields.is_cookieless(&draft.distinct_id) {
            draft.cookieless =
                Some(self.cookieless(&draft.distinct_id, draft.claim, fields.properties)?);
        } else if !fields.inner.has_ip {
            self.sender.add_ip(properties);
        }
        // All visitors with one address and browser share a cookieless id, so never merge it.
        let is_alias = matches!(&*draft.name, "$create_alias" | "$merge_dangerously");
        if draft.cookieless.is_some() && is_alias
            || self.is_v1 && is_illegal_in_v1(&draft.distinct_id)
        {
            draft.warnings |= Warnings::PERSON_PROCESSING_DISABLED;
        }
        Ok(draft)
    }

    fn sources<'a>(&'a self, item: &'a ItemOf<'_, Self>, _: &'a [u8]) -> Scan<Option<Sources<'a>>> {
        let mut sources = item.fields.inner.sources;
        sources.sender = self.sender.device.as_ref();
        Ok(Some(sources))
    }

    fn request<'a>(&self, Item { fields, flaws, .. }: &Item<'a, EventFields<'a>>) -> Request {
        let distinct_id = fields.distinct_id().unwrap_or_default();
        // `is_cookieless()` scans `options` again, which would panic on an item nested too deeply.
        let is_cookieless = match flaws.is_too_deep {
            true => fields.inner.is_cookieless || distinct_id == PLACEHOLDER_ID,
            false => fields.is_cookieless(&distinct_id),
        };
        let visitor = (distinct_id == PLACEHOLDER_ID && !flaws.is_too_deep).then(|| {
            let timestamp = text_of(fields.timestamp).and_then(|text| Timestamp::parse(&text));
            let claim = Claim { timestamp, sent_at: self.sent_at, ..Claim::default() };
            self.cookieless(&distinct_id, claim, fields.properties).ok()
        });
        Request {
            sent_at: self.sent_at,
            address: self.sender.address_if_recorded().filter(|_| !is_cookieless),
            visitor: visitor.flatten().map(|it| it.distinct_id),
            sdk: self.sdk.map(|(name, version)| (name.into(), version.into())),
            route: self.default_name.map(String::from),
            is_migration: self.is_migration,
            device: self.sender.device.clone(),
            ..Request::default()
        }
    }

    /// Writes the event in capture v0's form, which every version of PostHog accepts.
    fn copy<'a>(&self, item: &ItemOf<'a, Self>, event: &Event, out: &mut Vec<u8>) {
        let (fields, sent_id) = (&item.fields, item.fields.distinct_id());
        let (mut copy, mut properties) = (Properties::empty(), Properties::default());
        copy.add_text(b"event", event.name);
        copy.add_text(b"distinct_id", sent_id.as_deref().unwrap_or(event.distinct_id));
        copy.add_text(b"uuid", &event.uuid.to_string());
        copy.add_text(b"timestamp", &event.timestamp.to_string());
        // The upstream derives its own id for a cookieless visitor from the address.
        let needs_address =
            fields.is_cookieless(sent_id.as_deref().unwrap_or_default()) && !fields.inner.has_ip;
        let note = note_for(event, sent_id.as_deref() == Some(PLACEHOLDER_ID));
        if needs_address || note.is_some() {
            properties.start(Cursor::new(event.properties.as_bytes()).value().ok());
            if needs_address {
                properties.add_text(b"$ip", &self.sender.address.to_string());
            }
            if let Some(note) = note {
                properties.add_text(POSTHOG_NOTE.as_bytes(), &note);
            }
            copy.add(b"properties", properties.finish());
        } else {
            copy.add(b"properties", event.properties.as_bytes());
        }
        out.extend_from_slice(copy.finish());
    }
}

impl PostHog<'_> {
    fn cookieless(&self, sent_id: &str, claim: Claim, sent: Field) -> Result<Cookieless, Fault> {
        let names = ["$ip", "$host", "$raw_user_agent", "$timezone", "$cookieless_extra"];
        let [ip, host, user_agent, time_zone, extra] = members(sent, names).map(text_of);
        let visitor = Visitor {
            address: ip.and_then(|ip| ip.parse().ok()).unwrap_or(self.sender.address),
            host: host.as_deref().unwrap_or_default(),
            user_agent: user_agent.as_deref().unwrap_or(self.user_agent),
            time_zone: time_zone.as_deref().unwrap_or_default(),
            extra: extra.as_deref().unwrap_or_default(),
        };
        let (at, _) = claim.corrected(self.sender.now);
        let distinct_id = match (sent_id, self.visitor) {
            (PLACEHOLDER_ID, Some(known)) => known.into(),
            (PLACEHOLDER_ID, None) => (self.salts.distinct_id(self.project, &visitor, at))
                .ok_or_else(|| Fault::new("no_cookieless_salt", "no salt has been made yet"))?,
            (identified, _) => identified.into(),
        };
        Ok(Cookieless { address: visitor.address, distinct_id })
    }
}

/// Writes the event's `properties`, plus top-level fields such as `session_id` and `$set`. On a
/// clash the top-level value wins, except that two objects are merged.
fn write_properties(fields: &EventFields, options: [Field; 4], properties: &mut Properties) {
    let [process_person_profile, cookieless_mode, disable_skew_correction, product_tour_id] =
        options;
    let moved = [
        ("$session_id", fields.session_id),
        ("$window_id", fields.window_id),
        ("$process_person_profile", process_person_profile),
        ("$cookieless_mode", cookieless_mode),
        ("$ignore_sent_at", disable_skew_correction),
        ("$product_tour_id", product_tour_id),
        ("$set", fields.set),
        ("$set_once", fields.set_once),
    ];
    let may_clash = fields.inner.has_movable && moved.iter().any(|(_, field)| field.is_some());
    let inner = members(fields.properties.filter(|_| may_clash), moved.map(|(name, _)| name));
    let pairs = || {
        let pairs = moved.iter().zip(inner);
        pairs.filter_map(|((name, outer), inner)| Some((name.as_bytes(), (*outer)?, inner)))
    };
    match fields.properties {
        Some(sent) if pairs().any(|(.., inner)| inner.is_some()) => {
            properties.start(None);
            properties.add_members(sent, |key| pairs().all(|(name, ..)| name != &*key.name()));
        }
        sent => properties.start_digested(sent, fields.inner.digest),
    }
    for (name, outer, inner) in pairs() {
        match inner {
            Some(inner) if [inner.kind(), outer.kind()] == [Kind::Object; 2] => {
                properties.add(name, &merged(inner, outer));
            }
            _ => properties.add(name, outer.raw()),
        }
    }
}
