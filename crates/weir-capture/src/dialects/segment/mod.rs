//! Translates Segment calls into PostHog-style events, as PostHog's Segment destination does.

mod fields;

use std::borrow::Cow;

use weir_core::json::{Key, Kind, Value, quoted};
use weir_core::{Event, Timestamp, Warnings, is_transit};

pub(crate) use self::fields::{CallFields, Envelope};
use super::Sender;
use super::forwarded::{SEGMENT_NOTE, note_for};
use crate::draft::{Authorship, Dialect, Draft, Drafted, Fault, ItemOf};
use crate::enrichment::{SEGMENT_GROUP, Sources};
use crate::item::{Field, Item, Scan, members, text_of};
use crate::properties::{Properties, merged};
use crate::request::Request;

/// The members of a call that are rewritten or left out when it is forwarded to an upstream.
const REPLACED: [&[u8]; 8] = [
    b"type",
    b"messageId",
    b"timestamp",
    b"originalTimestamp",
    b"sentAt",
    b"writeKey",
    b"context",
    b"integrations",
];
/// Maps `context.OBJECT.MEMBER` to a PostHog property, as `(object, member, property)`.
const CONTEXT_NAMES: [(&str, &str, &str); 9] = [
    ("page", "url", "$current_url"),
    ("page", "path", "$pathname"),
    ("page", "referrer", "$referrer"),
    ("os", "name", "$os"),
    ("screen", "width", "$screen_width"),
    ("screen", "height", "$screen_height"),
    ("device", "type", "$device_type"),
    ("library", "name", "$lib"),
    ("library", "version", "$lib_version"),
];

pub(crate) struct Segment<'r> {
    pub sender: &'r Sender,
    pub sent_at: Option<Timestamp>,
    /// The call type that the URL implies, such as `track` for `/v1/track`.
    pub default_kind: Option<&'r str>,
    /// The batch's `context`, already repaired, and the warnings from repairing it.
    pub context: Field<'r>,
    pub context_warnings: Warnings,
    /// The batch's `integrations`, already repaired.
    pub integrations: Field<'r>,
}

impl<'r> Segment<'r> {
    /// The dialect for calls that come without a batch envelope or a route.
    pub fn plain(sender: &'r Sender) -> Self {
        let (sent_at, default_kind, context, context_warnings, integrations) = Default::default();
        Self { sender, sent_at, default_kind, context, context_warnings, integrations }
    }

    pub fn translate_without_time<'a>(
        &self,
        Item { fields, .. }: &Item<'a, CallFields<'a>>,
        properties: &mut Properties,
    ) -> Drafted<'a> {
        let kind = text_of(fields.kind).or(self.default_kind.map(Cow::from));
        let kind = kind.ok_or_else(|| Fault::missing("missing_type", "type"))?;
        let distinct_id = (text_of(fields.user_id).or_else(|| text_of(fields.anonymous_id)))
            .ok_or_else(|| Fault::missing("missing_distinct_id", "userId` or `anonymousId"))?;
        Fault::expect(fields.properties, Kind::Object, "invalid_properties", "properties")?;
        Fault::expect(fields.traits, Kind::Object, "invalid_traits", "traits")?;
        Fault::expect(fields.context, Kind::Object, "invalid_context", "context")?;

        properties.start_for_offers(fields.properties);
        let name = translate_call(&kind, fields, properties)?;
        if name != "$identify" && text_of(fields.user_id).is_some() {
            offer(properties, "segment_anonymousId", fields.anonymous_id);
        }
        for context in [fields.context, self.context].into_iter().flatten() {
            context.for_each_member(|key, value| offer_context(properties, key, value));
        }
        if !properties.has(b"$ip") {
            self.sender.add_ip(properties);
        }

        let warnings = self.context_warnings;
        let mut draft = Draft { name, distinct_id, warnings, ..Draft::default() };
        draft.set_id(fields.message_id, properties);
        Ok(draft)
    }
}

impl Dialect for Segment<'_> {
    type Fields<'a> = CallFields<'a>;

    const STRUCTURE: &'static [&'static str] = &[
        "type",
        "event",
        "name",
        "messageId",
        "userId",
        "anonymousId",
        "previousId",
        "groupId",
        "timestamp",
        "originalTimestamp",
    ];

    fn translate<'a>(&self, item: &ItemOf<'a, Self>, properties: &mut Properties) -> Drafted<'a> {
        let mut draft = self.translate_without_time(item, properties)?;
        let fields = &item.fields;
        draft.set_timestamp(fields.timestamp.or(fields.original_timestamp), properties);
        draft.claim.sent_at = self.sent_at.filter(|at| {
            is_transit(self.sender.now.0 - at.0)
                || ![fields.context, self.context].into_iter().any(stamps_batches_when_closed)
        });
        draft.authorship = Authorship::Application;
        Ok(draft)
    }

    fn sources<'a>(
        &'a self,
        _: &'a ItemOf<'_, Self>,
        properties: &'a [u8],
    ) -> Scan<Option<Sources<'a>>> {
        let mut sources = Sources::default();
        sources.sender = self.sender.device.as_ref();
        // Most calls from servers have neither, and need no second scan.
        let has = |text: &[u8]| memchr::memmem::find(properties, text).is_some();
        let may_derive = sources.sender.is_some() || has(b"gent\"") || has(b"utm_");
        may_derive.then(|| sources.reading(properties)).transpose()
    }

    fn request<'a>(&self, _: &Item<'a, CallFields<'a>>) -> Request {
        let text = |it: Value| serde_json::from_slice(it.raw()).expect("it has been repaired");
        Request {
            sent_at: self.sent_at,
            address: self.sender.address_if_recorded(),
            route: self.default_kind.map(String::from),
            device: self.sender.device.clone(),
            context: self.context.map(|it| (text(it), self.context_warnings.0)),
            integrations: self.integrations.map(text),
            ..Request::default()
        }
    }

    fn integrations<'a>(&'a self, item: &'a ItemOf<'_, Self>) -> [Field<'a>; 2] {
        [item.fields.integrations, self.integrations]
    }

    /// Writes the call for forwarding, with its batch's context and its final id and time.
    fn copy<'a>(&self, item: &ItemOf<'a, Self>, event: &Event, out: &mut Vec<u8>) {
        let Item { value, fields, .. } = item;
        let mut copy = Properties::empty();
        copy.add_members(*value, |key| !REPLACED.contains(&&*key.name()));
        let (kind, id) = (text_of(fields.kind), text_of(fields.message_id));
        copy.add_text(b"type", kind.as_deref().or(self.default_kind).unwrap_or_default());
        copy.add_text(b"messageId", &id.unwrap_or(event.uuid.to_string().into()));
        copy.add_text(b"timestamp", &event.timestamp.to_string());
        let mut context = with_defaults(fields.context, self.context);
        let is_of_a_device = [fields.context, self.context].into_iter().any(is_of_a_device);
        if let Some(address) = self.sender.recorded_address.as_ref().filter(|_| is_of_a_device) {
            context.offer(b"ip", address.as_bytes());
        }
        if let Some(note) = note_for(event, false) {
            context.offer(SEGMENT_NOTE.as_bytes(), &quoted(&note));
        }
        copy.add(b"context", context.finish());
        copy.add(b"integrations", with_defaults(fields.integrations, self.integrations).finish());
        out.extend_from_slice(copy.finish());
    }
}

fn library_in(context: Field<'_>) -> Cow<'_, str> {
    let [library] = members(context, ["library"]);
    text_of(members(library, ["name"])[0]).unwrap_or_default()
}

/// Whether the SDK sets `sentAt` when it closes a batch's file, which it may upload days later.
/// Such a `sentAt` says nothing about clock skew.
fn stamps_batches_when_closed(context: Field) -> bool {
    matches!(&*library_in(context), "analytics-kotlin" | "analytics-swift" | "Analytics.CSharp")
}

/// Whether a browser or phone made the call. Segment records the client address only for these.
fn is_of_a_device(context: Field) -> bool {
    const LIBRARIES: [&str; 7] =
        ["analytics.js", "android", "flutter", "ios", "kotlin", "react-native", "swift"];
    let (name, [direct]) = (library_in(context), members(context, ["direct"]));
    direct.is_some_and(Value::is_true) || LIBRARIES.iter().any(|it| name.contains(it))
}

/// Merges a call's object with its batch's `shared` object. The call's members win.
fn with_defaults(own: Field, shared: Field) -> Properties {
    let mut all = Properties::default();
    all.start_for_offers(own.filter(|it| it.kind() == Kind::Object));
    if let Some(shared) = shared {
        shared.for_each_member(|key, value| all.offer(key.as_written(), value.raw()));
    }
    all
}

/// Adds the properties that are specific to the call's type, and returns the event's name.
fn translate_call<'a>(
    kind: &str,
    fields: &CallFields<'a>,
    properties: &mut Properties,
) -> Result<Cow<'a, str>, Fault> {
    let required = |field, reason, name| text_of(field).ok_or_else(|| Fault::missing(reason, name));
    let name = match kind {
        "track" => {
            let name = Fault::expect(fields.event, Kind::String, "invalid_event_name", "event")?;
            return required(name, "missing_event_name", "event");
        }
        "page" => {
            let [url] = members(fields.properties, ["url"]);
            offer(properties, "$current_url", url);
            offer(properties, "name", fields.name);
            offer(properties, "category", fields.category);
            "$pageview"
        }
        "screen" => {
            offer(properties, "$screen_name", fields.name);
            offer(properties, "category", fields.category);
            "$screen"
        }
        "identify" => {
            let is_known = text_of(fields.user_id).is_some();
            // RudderStack's SDKs put them into the context.
            let [in_context] = members(fields.context, ["traits"]);
            match (in_context.filter(|it| it.kind() == Kind::Object), fields.traits) {
                (Some(base), Some(own)) => properties.offer(b"$set", &merged(base, own)),
                (base, own) => offer(properties, "$set", own.or(base)),
            }
            offer(properties, "$anon_distinct_id", fields.anonymous_id.filter(|_| is_known));
            if is_known { "$identify" } else { "$set" }
        }
        "alias" => {
            let previous = required(fields.previous_id, "missing_alias", "previousId")?;
            properties.offer(b"alias", &quoted(&previous));
            "$create_alias"
        }
        "group" => {
            let group = required(fields.group_id, "missing_group_id", "groupId")?;
            properties.offer(b"$group_type", &quoted(SEGMENT_GROUP));
            properties.offer(b"$group_key", &quoted(&group));
            offer(properties, "$group_set", fields.traits);
            "$groupidentify"
        }
        _ => {
            let detail = "`type` must be track, page, screen, identify, alias or group".into();
            return Err(Fault { reason: "unknown_type", detail });
        }
    };
    Ok(name.into())
}

fn offer_context(properties: &mut Properties, key: Key, value: Value) {
    match (key.as_written(), value.kind()) {
        (_, Kind::Null) => {}
        (b"ip", _) => properties.offer(b"$ip", value.raw()),
        (b"groupId", _) => {
            let groups = [b"{", &*quoted(SEGMENT_GROUP), b":", &quoted(&value.text()), b"}"];
            properties.offer(b"$groups", &groups.concat());
        }
        (b"campaign", Kind::Object) => value.for_each_member(|key, value| match key.as_written() {
            b"name" => properties.offer(b"utm_campaign", value.raw()),
            name => properties.offer(&[b"utm_", name].concat(), value.raw()),
        }),
        (name, _) => {
            for (_, member, ours) in CONTEXT_NAMES.iter().filter(|row| row.0.as_bytes() == name) {
                offer(properties, ours, members(Some(value), [member])[0]);
            }
            properties.offer(&[b"segment_", name].concat(), value.raw());
        }
    }
}

fn offer(properties: &mut Properties, name: &str, field: Field) {
    if let Some(value) = field {
        properties.offer(name.as_bytes(), value.raw());
    }
}
