//! What a dialect makes of an item: a draft of an event, or a fault.

use std::borrow::Cow;
use std::net::IpAddr;

use uuid::Uuid;
use weir_core::json::Kind;
use weir_core::{Claim, DedupKey, Event, Timestamp, Warnings, event_uuid, is_placeholder_id};

use crate::item::{Field, Fields, Item, present, text_of};
use crate::properties::Properties;
use crate::request::Request;

/// How one protocol writes an event.
pub(crate) trait Dialect {
    type Fields<'a>: Fields<'a>;

    /// The members of an item that say what event it is. No rule redacts them.
    const STRUCTURE: &'static [&'static str] = &[];

    /// The item is an object, and valid JSON within the limits. Must start `properties`.
    fn translate<'a>(
        &self,
        item: &Item<'a, Self::Fields<'a>>,
        properties: &mut Properties,
    ) -> Result<Draft<'a>, Fault>;

    /// What a replay needs beside an item that was rejected. The item may be of any shape.
    fn request<'a>(&self, _item: &Item<'a, Self::Fields<'a>>) -> Request {
        Request::default()
    }

    /// Writes an accepted item so that an upstream makes the same of it, whenever it arrives and
    /// from whichever address. Only a protocol that has upstreams is asked.
    fn copy<'a>(&self, _item: &Item<'a, Self::Fields<'a>>, _event: &Event, _out: &mut Vec<u8>) {}
}

/// An event in no protocol's terms, with the values as they were sent.
#[derive(Default)]
pub(crate) struct Draft<'a> {
    pub name: Cow<'a, str>,
    pub distinct_id: Cow<'a, str>,
    pub uuid: Option<Uuid>,
    /// It came with something like `undefined` in place of an id.
    pub has_placeholder_id: bool,
    pub authorship: Authorship,
    pub claim: Claim,
    pub warnings: Warnings,
    pub cookieless: Option<Cookieless>,
    /// An upstream has put `distinct_id` in place of the placeholder, which is in the dedup key.
    pub was_sent_cookieless: bool,
    /// Of an event that has had them worked out before.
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

impl Draft<'_> {
    /// An id that is no UUID cannot be told from the one it maps to, so it is kept as well.
    pub fn set_id(&mut self, id: Field, properties: &mut Properties) {
        let Some(id) = text_of(id) else { return };
        let uuid = Uuid::try_parse(id.trim()).ok();
        if uuid.is_none() {
            properties.add_text(b"$event_id", &id);
        }
        self.uuid = uuid.filter(|it| !it.is_nil() && !it.is_max());
        if self.uuid.is_none() {
            self.fall_back_to_id(&id);
        }
    }

    /// For an event that has no id yet.
    pub fn fall_back_to_id(&mut self, id: &str) {
        match is_placeholder_id(id) {
            true => self.has_placeholder_id = true,
            false => self.uuid = event_uuid(id),
        }
    }

    /// A time that cannot be read gives way to the time of receipt, and is kept as it was sent.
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
