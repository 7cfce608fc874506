//! The request context that quarantine stores with a rejected item, so that a replay gives the same
//! event as the original request would have. `docs/formats.md` lists the members.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use uuid::Uuid;
use weir_core::Timestamp;
use weir_core::json::{Cursor, Value};
use weir_transform::{Redaction, Selection};

use crate::Columns;
use crate::enrichment::Device;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Request {
    pub sent_at: Option<Timestamp>,
    /// The client's address, only if the event would have had it as `$ip`.
    pub address: Option<IpAddr>,
    /// The distinct id of a cookieless visitor, whose address must not be kept.
    pub visitor: Option<String>,
    pub sdk: Option<(String, String)>,
    /// The browser, system and kind of device. The user agent itself is not kept.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub device: Option<Device>,
    /// The event name or call type that the URL implied, such as `track` for `/v1/track`.
    pub route: Option<String>,
    pub is_migration: bool,
    /// A Segment batch's `context`, and the warning bits from repairing it.
    pub context: Option<(Box<RawValue>, u32)>,
    /// A Segment batch's `integrations`, which may deny consent.
    pub integrations: Option<Box<RawValue>>,
    /// An import's flags, and the id that it gave the row.
    pub import: Option<(Columns, Uuid)>,
}

impl Request {
    /// The batch's `context` and `integrations`.
    pub fn shared(&self) -> [Option<Value<'_>>; 2] {
        let texts = [self.context.as_ref().map(|it| &it.0), self.integrations.as_ref()];
        texts.map(|it| Cursor::new(it?.get().as_bytes()).value().ok())
    }

    pub fn redact(&mut self, redaction: &Redaction) {
        let address = self.address.filter(|_| !redaction.hides_addresses());
        self.address = address.map(|it| redaction.address(it));
        self.context = self.context.take().and_then(|(text, warnings)| {
            // What is masked is no JSON any more, and is left out.
            let redacted = serde_json::from_slice(&redaction.of_context(text.get().as_bytes()));
            Some((redacted.ok()?, warnings))
        });
    }

    /// Takes out what the rules drop or rename and hide.
    pub fn hide(&mut self, selected: &Selection) {
        self.address = self.address.filter(|_| *selected.of_sent(br#"{"$ip":0}"#, &[]) != *b"{}");
        self.context = self.context.take().and_then(|(text, warnings)| {
            let item = format!(r#"{{"context":{text}}}"#);
            let item = selected.of_sent(item.as_bytes(), &[]);
            let [context] = Cursor::new(&item).members(["context"]).ok()?;
            Some((serde_json::from_slice(context?.raw()).ok()?, warnings))
        });
    }
}
