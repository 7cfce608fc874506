//! What a dialect makes of an item: a draft of an event, or a fault.

use std::borrow::Cow;
use std::net::IpAddr;

use uuid::Uuid;
use weir_core::json::{Cursor, Kind};
use weir_core::{
    Claim, DedupKey, Event, Timestamp, Warnings, event_uuid, is_placeholder_id, is_placeholder_uuid,
};

use crate::item::{Field, Fields, Item, present, text_of};
use crate::properties::Properties;
use crate::request::Request;

/// An item with the fields that the dialect `D` reads.
pub(crate) type ItemOf<'a, D> = Item<'a, <D as Dialect>::Fields<'a>>;
pub(crate) type Drafted<'a> = Result<Draft<'a>, Fault>;

/// How one protocol writes an event.
pub(crate) trait Dialect {
    type Fields<'a>: Fields<'a>;

    /// The members of an item that say what event it is. No rule redacts them.
    const STRUCTURE: &'static [&'static str] = &[];

    /// The item is an object, and valid JSON within the limits. Must start `properties`.
    fn translate<'a>(&self, item: &ItemOf<'a, Self>, properties: &mut Properties) -> Drafted<'a>;

    /// The request's context, for replaying a rejected item. The item may have any shape.
    fn request<'a>(&self, _item: &ItemOf<'a, Self>) -> Request {
        Request::default()
    }

    /// Writes an accepted item so that an upstream derives the same event, whenever and from
    /// whichever address it arrives. Only protocols with upstreams implement this.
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
    /// An upstream replaced the cookieless placeholder, which the dedup key must still use.
    pub was_sent_cookieless: bool,
    /// The last three fields are set only for an event that Weir has processed before.
    pub dedup_key: Option<DedupKey>,
    pub timestamp: Option<Timestamp>,
    pub reference_version: Option<u32>,
}

/// Who has written the properties, which decides what they can be compared with.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Authorship {
    /// A pipeline, which may have added other things to each copy. There is no fingerprint.
    #[default]
    Pipeline,
    Application,
    /// A script that sends history, whose events may have come live in another form.
    Migration,
    /// Whoever saved the file, whose cells have the types that its format allows.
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
    /// Each value comes with the name of its field, for the fault if it is missing.
    #[inline]
    pub fn new(
        (name, name_field): (Option<Cow<'a, str>>, &str),
        (id, id_field): (Option<Cow<'a, str>>, &str),
    ) -> Drafted<'a> {
        let name = name.ok_or_else(|| Fault::missing("missing_event_name", name_field))?;
        let distinct_id = id.ok_or_else(|| Fault::missing("missing_distinct_id", id_field))?;
        Ok(Self { name, distinct_id, ..Self::default() })
    }

    /// Adds the warnings that a JSON array names.
    pub fn add_warnings(&mut self, names: &[u8]) -> Result<(), Fault> {
        let add =
            |at: &mut Cursor| at.value().map(|it| self.warnings |= Warnings::named(&it.text()));
        Cursor::new(names).array(add).map(drop).map_err(Fault::invalid_json)
    }

    /// An id that is not a UUID cannot be recovered from its hash, so `$event_id` keeps it.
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

    /// An unreadable time is replaced by the time of receipt, and kept as `$sent_timestamp`.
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

    /// The field, if it is absent or of the right kind.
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
