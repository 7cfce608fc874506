//! The result of decoding one item of a batch: a draft of an event, or a fault that rejects it.

use std::borrow::Cow;
use std::net::IpAddr;

use uuid::Uuid;
use weir_core::json::{Cursor, Kind};
use weir_core::{
    Claim, DedupKey, Event, Timestamp, Warnings, event_uuid, is_placeholder_id, is_placeholder_uuid,
};

use crate::enrichment::Sources;
use crate::item::{Field, Fields, Item, Scan, present, text_of};
use crate::properties::Properties;
use crate::request::Request;

pub(crate) type ItemOf<'a, D> = Item<'a, <D as Dialect>::Fields<'a>>;
pub(crate) type Drafted<'a> = Result<Draft<'a>, Fault>;

/// A decoder for the events of one protocol.
pub(crate) trait Dialect {
    type Fields<'a>: Fields<'a>;

    /// The item's structural members, such as its name, ids and time. No rule redacts them.
    const STRUCTURE: &'static [&'static str] = &[];

    /// Decodes an item, known to be a JSON object within the limits. Must start `properties`.
    fn translate<'a>(&self, item: &ItemOf<'a, Self>, properties: &mut Properties) -> Drafted<'a>;

    /// What enrichment reads of an event from an SDK, whose translation has these properties.
    fn sources<'a>(
        &'a self,
        _item: &'a ItemOf<'_, Self>,
        _properties: &'a [u8],
    ) -> Scan<Option<Sources<'a>>> {
        Ok(None)
    }

    /// The request's context, for replaying a rejected item. The item may have any shape.
    fn request<'a>(&self, _item: &ItemOf<'a, Self>) -> Request {
        Request::default()
    }

    /// A Segment call's `integrations` and its batch's, in which it may deny consent.
    fn integrations<'a>(&'a self, _item: &'a ItemOf<'_, Self>) -> [Field<'a>; 2] {
        [None; 2]
    }

    /// Writes an accepted item for forwarding, so that the upstream derives the same event whenever
    /// and from wherever the copy arrives. Only protocols with upstreams implement this.
    fn copy<'a>(&self, _item: &ItemOf<'a, Self>, _event: &Event, _out: &mut Vec<u8>) {}
}

/// A protocol-neutral event, with the values as they were sent.
#[derive(Default)]
pub(crate) struct Draft<'a> {
    pub name: Cow<'a, str>,
    pub distinct_id: Cow<'a, str>,
    pub uuid: Option<Uuid>,
    /// The event came with a placeholder such as `undefined` for its id.
    pub has_placeholder_id: bool,
    pub authorship: Authorship,
    pub claim: Claim,
    pub warnings: Warnings,
    pub cookieless: Option<Cookieless>,
    /// The SDK sent `$posthog_cookieless` as the id, so the dedup key uses that, not `distinct_id`.
    pub was_sent_cookieless: bool,
    /// This field and the next two carry over values from when Weir first processed the event.
    pub dedup_key: Option<DedupKey>,
    pub timestamp: Option<Timestamp>,
    pub reference_version: Option<u32>,
}

/// Who wrote an event's properties. This decides how the event is fingerprinted for deduplication.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Authorship {
    /// A data pipeline, which may add different properties to each copy, so no fingerprint is made.
    #[default]
    Pipeline,
    Application,
    /// A script that backfills history. The same events may also have come live, in another form.
    Migration,
    /// An imported file. The fingerprint ignores cell types, which depend on the file's format.
    File,
}

pub(crate) struct Cookieless {
    pub address: IpAddr,
    pub distinct_id: String,
}

/// Why an item goes to quarantine.
#[derive(Debug)]
pub(crate) struct Fault {
    pub reason: &'static str,
    pub detail: String,
}

impl<'a> Draft<'a> {
    /// Starts a draft from a name and a distinct id, each paired with its field's name for errors.
    #[inline]
    pub fn new(
        (name, name_field): (Option<Cow<'a, str>>, &str),
        (id, id_field): (Option<Cow<'a, str>>, &str),
    ) -> Drafted<'a> {
        let name = name.ok_or_else(|| Fault::missing("missing_event_name", name_field))?;
        let distinct_id = id.ok_or_else(|| Fault::missing("missing_distinct_id", id_field))?;
        Ok(Self { name, distinct_id, ..Self::default() })
    }

    /// Adds the warnings listed in `names`, a JSON array of strings.
    pub fn add_warnings(&mut self, names: &[u8]) -> Result<(), Fault> {
        let add =
            |at: &mut Cursor| at.value().map(|it| self.warnings |= Warnings::named(&it.text()));
        Cursor::new(names).array(add).map(drop).map_err(Fault::invalid_json)
    }

    /// Sets the event's uuid. An id that is not a UUID is hashed into one, and kept as `$event_id`.
    pub fn set_id(&mut self, id: Field, properties: &mut Properties) {
        let Some(id) = text_of(id) else { return };
        match Uuid::try_parse(id.trim()) {
            Ok(uuid) if is_placeholder_uuid(uuid) => self.has_placeholder_id = true,
            Ok(uuid) => self.uuid = Some(uuid),
            Err(_) => {
                properties.add_text(b"$event_id", &id);
                self.set_fallback_id(&id);
            }
        }
    }

    /// Takes `id` for an event that has no id yet, unless `id` is a placeholder.
    pub fn set_fallback_id(&mut self, id: &str) {
        match is_placeholder_id(id) {
            true => self.has_placeholder_id = true,
            false => self.uuid = event_uuid(id),
        }
    }

    /// Sets the client's time. An unreadable one is kept as `$sent_timestamp`, with a warning.
    pub fn set_timestamp(&mut self, timestamp: Field, properties: &mut Properties) {
        let Some(text) = text_of(timestamp) else { return };
        self.claim.timestamp = Timestamp::parse(&text);
        if self.claim.timestamp.is_none() {
            properties.add_text(b"$sent_timestamp", &text);
            self.warnings |= Warnings::UNREADABLE_TIMESTAMP;
        }
    }
}

impl Fault {
    pub fn new(reason: &'static str, detail: impl Into<String>) -> Self {
        Self { reason, detail: detail.into() }
    }

    pub fn invalid_json(cause: impl std::fmt::Display) -> Self {
        Self { reason: "invalid_json", detail: format!("it is not JSON: {cause}") }
    }

    pub fn missing(reason: &'static str, field: &str) -> Self {
        Self { reason, detail: format!("`{field}` is missing, null or blank") }
    }

    /// Returns the field, or a fault if it is present with a JSON type other than `kind`.
    pub fn expect<'a>(
        field: Field<'a>,
        kind: Kind,
        reason: &'static str,
        name: &str,
    ) -> Result<Field<'a>, Self> {
        match present(field) {
            Some(value) if value.kind() != kind => {
                let detail = format!("`{name}` is {}, and must be {kind}", value.kind());
                Err(Self { reason, detail })
            }
            field => Ok(field),
        }
    }
}
