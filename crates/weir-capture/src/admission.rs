//! The one step that every protocol shares: an item becomes a record, as an event or as a reject.

use std::borrow::Cow;
use std::net::IpAddr;

use bytesize::ByteSize;
use uuid::Uuid;
use weir_core::json::{self, Kind, MAX_DEPTH};
use weir_core::reference::Standing;
use weir_core::{
    Claim, Event, Identity, PartitionKey, Record, Rejected, Timestamp, Topic, Warnings, event_uuid,
    mint_uuid,
};
use weir_log::Records;

use crate::directory::Grant;
use crate::item::{Field, Fields, Item, present, text_of};
use crate::properties::Properties;
use crate::{Admitted, Outgoing, Settings};

/// How one protocol writes an event.
pub(crate) trait Dialect {
    type Fields<'a>: Fields<'a>;

    /// The item is an object, and valid JSON within the limits. Must start `properties`.
    fn translate<'a>(
        &self,
        item: &Item<'a, Self::Fields<'a>>,
        properties: &mut Properties,
    ) -> Result<Draft<'a>, Fault>;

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
    pub claim: Claim,
    pub warnings: Warnings,
    pub cookieless: Option<Cookieless>,
    /// Of an event that has had them worked out before.
    pub identity: Option<Identity>,
    pub timestamp: Option<Timestamp>,
    pub reference_version: Option<u32>,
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

pub(crate) struct Admission<'a> {
    grant: &'a Grant,
    source: &'static str,
    now: Timestamp,
    reference_version: u32,
    max_event_bytes: usize,
    is_historical: bool,
    records: Records,
    forced: Records,
    copies: Option<(Topic, Records)>,
    properties: Properties,
    /// Counts up from a random start. Events with neither an id nor a time then still change a
    /// person in the order of their request.
    minted: u128,
}

impl<'r> Admission<'r> {
    pub fn new(
        settings: &Settings,
        grant: &'r Grant,
        source: &'static str,
        now: Timestamp,
        text_bytes: usize,
    ) -> Self {
        let records = Records::with_capacity(text_bytes + text_bytes / 8 + 256);
        let (max_event_bytes, properties) = (settings.max_event_bytes, Properties::default());
        let minted = fastrand::u128(..1 << 80);
        let (is_historical, forced) = (false, Records::default());
        Self {
            grant,
            source,
            now,
            reference_version: grant.route.references.in_force(now).map_or(0, |it| it.number),
            max_event_bytes,
            is_historical,
            records,
            forced,
            copies: None,
            properties,
            minted,
        }
    }

    /// Such events have a lane of their own already, and never overflow.
    pub fn historical(self, is_historical: bool) -> Self {
        Self { is_historical, ..self }
    }

    pub fn copied_to(self, outbox: Option<Topic>) -> Self {
        Self { copies: outbox.map(|topic| (topic, Records::default())), ..self }
    }

    /// So that an item without an id gets the same one each time.
    pub fn mint_from(&mut self, seed: Uuid) {
        self.minted = seed.as_u64_pair().1.into();
    }

    /// Adds one record, whatever the result.
    pub fn admit<'a, D: Dialect>(
        &mut self,
        dialect: &D,
        item: &Item<'a, D::Fields<'a>>,
    ) -> Result<Warnings, Fault> {
        self.try_admit(dialect, item).inspect_err(|fault| self.reject(item.value.raw(), fault))
    }

    pub fn reject(&mut self, original: &[u8], fault: &Fault) {
        let record = Record::Rejected(Rejected {
            received_at: self.now,
            project: &self.grant.project,
            key_name: &self.grant.key_name,
            source: self.source,
            reason: fault.reason,
            detail: &fault.detail,
            original,
        });
        self.records.push(None, |out| record.encode(out));
    }

    pub fn finish(self) -> Admitted {
        let Self { records, forced, copies, source, is_historical, .. } = self;
        Admitted { route: self.grant.route.clone(), records, forced, copies, source, is_historical }
    }

    /// Adds a record only if the item is an event.
    pub fn try_admit<'a, D: Dialect>(
        &mut self,
        dialect: &D,
        item: &Item<'a, D::Fields<'a>>,
    ) -> Result<Warnings, Fault> {
        self.check_shape(item)?;
        let flaws = item.flaws.repairable;
        if flaws.is_empty() {
            let draft = dialect.translate(item, &mut self.properties)?;
            return self.accept(draft, flaws, |event, out| dialect.copy(item, event, out));
        }
        let repaired = json::repair(item.value);
        let item = Item::parse(&repaired).map_err(Fault::invalid_json)?;
        let draft = dialect.translate(&item, &mut self.properties)?;
        self.accept(draft, flaws, |event, out| dialect.copy(&item, event, out))
    }

    fn check_shape<F>(&self, item: &Item<F>) -> Result<(), Fault> {
        let (kind, size) = (item.value.kind(), item.value.raw().len());
        let (reason, detail) = if kind != Kind::Object {
            ("not_an_object", format!("the item is {kind}, and an event must be an object"))
        } else if size > self.max_event_bytes {
            let limit = ByteSize(self.max_event_bytes as u64);
            ("event_too_large", format!("it has {size} bytes, over {limit} (capture.max_event)"))
        } else if item.flaws.is_too_deep {
            ("nesting_too_deep", format!("it is nested over {MAX_DEPTH} levels deep"))
        } else {
            return Ok(());
        };
        Err(Fault { reason, detail })
    }

    fn accept(
        &mut self,
        draft: Draft,
        flaws: Warnings,
        copy: impl FnOnce(&Event, &mut Vec<u8>),
    ) -> Result<Warnings, Fault> {
        let Draft { name, distinct_id, claim, cookieless, .. } = &draft;
        let Grant { project, key_name, route, is_public, .. } = self.grant;
        if *is_public && name == "$merge_dangerously" {
            let detail = format!("the key `{key_name}` is public, and may not force a merge");
            return Err(Fault { reason: "forced_merge_denied", detail });
        }
        let uuid = draft.uuid.unwrap_or_else(|| {
            self.minted += 1;
            let [_, _, _, _, _, _, random @ ..] = self.minted.to_be_bytes();
            mint_uuid(self.now, random)
        });
        let (timestamp, time_warnings) =
            draft.timestamp.map_or_else(|| claim.corrected(self.now), |it| (it, Warnings::NONE));
        let properties = simdutf8::basic::from_utf8(self.properties.finish());
        let mut event = Event {
            received_at: self.now,
            project,
            key_name,
            identity: draft
                .identity
                .unwrap_or_else(|| Identity::of(project, uuid, name, distinct_id, claim.timestamp)),
            uuid,
            timestamp,
            client_timestamp: claim.timestamp,
            warnings: flaws | draft.warnings | time_warnings,
            // A correction may name one that nodes would wait for in vain.
            reference_version: (draft.reference_version)
                .filter(|it| route.references.standing(*it, self.now) != Standing::Coming)
                .unwrap_or(self.reference_version),
            name,
            distinct_id: cookieless.as_ref().map_or(distinct_id, |visitor| &visitor.distinct_id),
            properties: properties.map_err(Fault::invalid_json)?,
        };
        let address = cookieless.as_ref().map(|visitor| visitor.address);
        if let Some((_, copies)) = &mut self.copies {
            let (received_at, is_historical) = (self.now, self.is_historical);
            copies.push(PartitionKey::new(project, distinct_id, address), |out| {
                Outgoing { received_at, is_historical, key_name, item: b"" }.encode(out);
                copy(&event, out);
            });
        }
        if !self.is_historical && route.routing.forces(distinct_id, address) {
            // Order is given up only together with the step that could need it.
            event.warnings |= Warnings::PERSON_PROCESSING_DISABLED;
            self.forced.push(None, |out| Record::Event(event).encode(out));
        } else {
            let key = PartitionKey::new(project, distinct_id, address);
            let key =
                key.map(
                    |key| {
                        if route.routing.partitions_by_event { key.with_event(name) } else { key }
                    },
                );
            self.records.push(key, |out| Record::Event(event).encode(out));
        }
        Ok(event.warnings)
    }
}

impl Draft<'_> {
    /// An id that is no UUID cannot be told from the one it maps to, so it is kept as well.
    pub fn set_id(&mut self, id: Field, properties: &mut Properties) {
        let Some(id) = text_of(id) else { return };
        self.uuid = Uuid::try_parse(id.trim()).ok().or_else(|| {
            properties.add_text(b"$event_id", &id);
            event_uuid(&id)
        });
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
