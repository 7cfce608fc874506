//! Admission, which all protocols share: turns each item into a log record, as an event or for
//! quarantine. It also redacts, so no record or forwarded copy has a value that a rule removes.

use std::borrow::Cow;

use bytesize::ByteSize;
use foldhash::HashMap;
use uuid::Uuid;
use weir_core::json::{self, Kind, MAX_DEPTH};
use weir_core::reference::Availability;
use weir_core::sdk::release_of;
use weir_core::{
    DedupKey, Event, Fingerprint, PartitionKey, Record, Rejected, Timestamp, Warnings, mint_uuid,
    uuid_from_parts,
};
use weir_log::Records;
use weir_plan::OnViolation;
use weir_transform::{Findings, REDACTED, Redaction, Rules, Selection, redact_all};

use crate::cookieless::PLACEHOLDER_ID;
use crate::directory::Grant;
use crate::draft::{Authorship, Dialect, Draft, Fault, ItemOf};
use crate::enrichment::{Enricher, with_group_type};
use crate::governed::Governed;
use crate::item::{Item, Scan};
use crate::properties::Properties;
use crate::rejection::Rejection;
use crate::request::Request;
use crate::skew::Skews;
use crate::{Admitted, Outgoing, Protocol, Settings};

pub(crate) struct Admission<'a> {
    grant: &'a Grant,
    now: Timestamp,
    reference_version: u32,
    pub max_event_bytes: usize,
    rules: &'a Rules,
    redaction: Option<&'a Redaction>,
    /// The clock skews, and the request's user agent, which tells a user's devices apart.
    pub skews: Option<(&'a Skews, &'a str)>,
    pub forwards_to: Option<Protocol>,
    pub admitted: Admitted,
    properties: Properties,
    enricher: Enricher,
    /// The counter in generated event ids, from a random start. It rises, so that events with
    /// neither an id nor a time still update a person in their order within the request.
    minted: u128,
    /// How often each content hash came in this request, among events with an id like `undefined`.
    repeats: HashMap<Uuid, u32>,
}

/// Why an item is no event, and the rules that apply to it if it was read far enough to tell.
struct Refusal<'r>(Fault, Option<Box<Selection<'r>>>);

impl From<Fault> for Refusal<'_> {
    fn from(fault: Fault) -> Self {
        Self(fault, None)
    }
}

impl<'r> Admission<'r> {
    pub fn new(
        settings: &'r Settings,
        grant: &'r Grant,
        source: &'static str,
        now: Timestamp,
        text_bytes: usize,
        is_historical: bool,
    ) -> Self {
        Self {
            grant,
            now,
            reference_version: grant.route.references.in_force(now).map_or(0, |it| it.number),
            max_event_bytes: settings.max_event_bytes,
            rules: &settings.rules,
            redaction: settings.rules.redaction(&grant.project),
            skews: None,
            forwards_to: None,
            admitted: Admitted {
                route: grant.route.clone(),
                records: Records::with_capacity(text_bytes + text_bytes / 4 + 256),
                forced: Records::default(),
                forced_keys: Vec::new(),
                copies: None,
                source,
                is_historical,
            },
            properties: Properties::default(),
            enricher: Enricher::default(),
            minted: fastrand::u128(..1 << 80),
            repeats: HashMap::default(),
        }
    }

    /// Seeds generated ids, so that a replayed item gets the same id each time.
    pub fn mint_from(&mut self, seed: Uuid) {
        self.minted = seed.as_u64_pair().1.into();
    }

    /// Always adds one record: the event, or a rejected item for quarantine.
    pub fn admit<D: Dialect>(&mut self, dialect: &D, item: &ItemOf<D>) -> Result<Warnings, Fault> {
        self.try_admit(dialect, item).map_err(|Refusal(fault, selection)| {
            let (item, request) = (item.value.raw(), dialect.request(item));
            self.add_rejected(
                Rejection { item, structure: D::STRUCTURE, request },
                &fault,
                selection,
            );
            fault
        })
    }

    pub fn reject(&mut self, item: &[u8], structure: &[&str], request: Request, fault: &Fault) {
        self.add_rejected(Rejection { item, structure, request }, fault, None);
    }

    fn add_rejected(
        &mut self,
        mut rejection: Rejection,
        fault: &Fault,
        selection: Option<Box<Selection>>,
    ) {
        let rules = &self.grant.route.rules;
        let (original, detail) = if rejection.denies_consent(rules) {
            rejection.request = Request::default();
            (REDACTED.as_bytes().into(), "it denies consent, so nothing of it is kept")
        } else {
            let selected = selection.map_or_else(|| rules.select_all(), |it| *it);
            (rejection.without_secrets(fault, self.redaction, &selected), &*fault.detail)
        };
        let record = Record::Rejected(Rejected {
            received_at: self.now,
            project: &self.grant.project,
            key_name: &self.grant.key_name,
            source: self.admitted.source,
            reason: fault.reason,
            detail,
            original: &original,
            request: &serde_json::to_string(&rejection.request)
                .expect("a request has only plain values"),
        });
        self.admitted.records.push(None, |out| record.encode(out));
    }

    /// Parses `text`, and adds a record only if it is a valid event.
    pub fn try_admit_text(&mut self, dialect: &impl Dialect, text: &[u8]) -> Result<(), Fault> {
        self.try_admit(dialect, &Item::parse(text).map_err(Fault::invalid_json)?)
            .map(drop)
            .map_err(|it| it.0)
    }

    fn try_admit<D: Dialect>(
        &mut self,
        dialect: &D,
        item: &ItemOf<D>,
    ) -> Result<Warnings, Refusal<'r>> {
        self.check_shape(item)?;
        let flaws = item.flaws.repairable;
        if flaws.is_empty() {
            return self.accept(dialect, item, flaws);
        }
        let repaired = json::repair(item.value);
        self.accept(dialect, &Item::parse(&repaired).map_err(Fault::invalid_json)?, flaws)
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

    /// Decodes an item, selects its project's rules, and redacts `self.properties`. The flag says
    /// whether one of the server's rules drops the event.
    fn translate<'a, D: Dialect>(
        &mut self,
        dialect: &D,
        item: &ItemOf<'a, D>,
    ) -> Result<(Draft<'a>, Selection<'r>, bool), Fault> {
        let draft = dialect.translate(item, &mut self.properties)?;
        let (sent, own_rules) = (self.properties.finish(), &self.grant.route.rules);
        if self.redaction.is_none() && own_rules.is_empty() {
            return Ok((draft, Selection::default(), false));
        }
        let sent = simdutf8::basic::from_utf8(sent).map_err(Fault::invalid_json)?;
        let sources = (!own_rules.is_empty()).then(|| dialect.sources(item, sent.as_bytes()));
        let sources = sources.transpose().map_err(Fault::invalid_json)?.flatten();
        let enriched = sources.and_then(|it| self.enricher.enriched(sent.as_bytes(), &it));
        let seen = enriched.as_ref().map_or(Ok(sent), |it| simdutf8::basic::from_utf8(it.text()));
        let seen = seen.map_err(Fault::invalid_json)?;
        let selection = own_rules.select(&draft.name, seen, dialect.integrations(item));
        let selection = selection.map_err(Fault::invalid_json)?;
        let findings = self.redaction.map(|_| self.rules.findings(sent)).transpose();
        let Findings { is_dropped, is_bot } =
            findings.map_err(Fault::invalid_json)?.unwrap_or_default();
        let servers = self.redaction;
        let redactions = || servers.into_iter().chain(selection.redactions());
        // Decoding renames fields, so redact the item as sent, decode it again, and redact the
        // result. `draft` still comes from the unredacted item, so its ids and times do not change.
        if let Cow::Owned(redacted) = redact_item::<D>(redactions(), item.value.raw()) {
            let mut properties = Properties::default();
            let redacted = Item::parse(&redacted).map_err(Fault::invalid_json)?;
            // If a rule redacted the time column of an import, this fails and the first decoding is
            // kept.
            if dialect.translate(&redacted, &mut properties).is_ok() {
                properties.finish();
                self.properties = properties;
            }
        }
        if let Cow::Owned(redacted) =
            redact_all(redactions(), self.properties.text(), Redaction::of_properties)
        {
            self.properties.replace(redacted);
        }
        if let Some(is_bot) = is_bot {
            self.properties.add_after_finish(b"$is_bot", is_bot.to_string().as_bytes());
        }
        Ok((draft, selection, is_dropped))
    }

    /// The event's uuid, and a fingerprint if the sender chose that uuid.
    fn identify(&mut self, draft: &Draft) -> (Uuid, Fingerprint) {
        let Draft { name, distinct_id, claim, authorship, .. } = draft;
        match (draft.uuid, claim.timestamp) {
            (Some(uuid), _) if *authorship == Authorship::Pipeline => (uuid, Fingerprint::NONE),
            (Some(uuid), claimed) => {
                let digest = match authorship {
                    Authorship::File => self.properties.digest_of_cells(),
                    _ => self.properties.digest(),
                };
                (uuid, Fingerprint::of(digest, claimed, *authorship != Authorship::Application))
            }
            // The sender tried to set an id, so derive one from the content to deduplicate retries.
            (None, Some(claimed)) if draft.has_placeholder_id => {
                let (claimed, digest) =
                    (claimed.0.to_le_bytes(), self.properties.digest().0.to_le_bytes());
                let content =
                    uuid_from_parts(&[name.as_bytes(), distinct_id.as_bytes(), &claimed, &digest]);
                let repeats = self.repeats.entry(content).or_default();
                *repeats += 1;
                (uuid_from_parts(&[content.as_bytes(), &repeats.to_le_bytes()]), Fingerprint::NONE)
            }
            (None, _) => {
                self.minted += 1;
                let [_, _, _, _, _, _, random @ ..] = self.minted.to_be_bytes();
                (mint_uuid(self.now, random), Fingerprint::NONE)
            }
        }
    }

    /// Adds what follows from the event's properties. Nothing follows from one that a rule hides.
    fn enrich<D: Dialect>(&mut self, dialect: &D, item: &ItemOf<D>, rules: &Selection) -> Scan<()> {
        if let Some(name) = &self.grant.route.segment_group_type
            && let Some(renamed) = with_group_type(self.properties.text(), name)?
        {
            self.properties.replace(renamed);
        }
        let Some(mut sources) = dialect.sources(item, self.properties.text())? else {
            return Ok(());
        };
        let (sent, shown);
        if self.redaction.is_some() || rules.hides() {
            sent = String::from_utf8_lossy(self.properties.text());
            shown = rules.apply("", &sent)?.0;
            sources = sources.reading(shown.as_bytes())?;
        }
        if let Some(derived) = self.enricher.derive(&sources) {
            let derived = redact_all(self.redaction, derived, Redaction::of_properties);
            self.properties.extend_after_finish(&derived);
        }
        Ok(())
    }

    fn time_of(&self, draft: &Draft, distinct_id: &str) -> (Timestamp, Warnings) {
        match (draft.timestamp, self.skews) {
            (Some(timestamp), _) => (timestamp, Warnings::NONE),
            (None, None) => draft.claim.corrected(self.now),
            (None, Some((skews, user_agent))) => draft.claim.corrected_by(self.now, |reading| {
                skews.correct((&self.grant.project, distinct_id, user_agent), reading, self.now)
            }),
        }
    }

    fn accept<D: Dialect>(
        &mut self,
        dialect: &D,
        item: &ItemOf<D>,
        flaws: Warnings,
    ) -> Result<Warnings, Refusal<'r>> {
        let (draft, selection, is_dropped) = self.translate(dialect, item)?;
        let Draft { name, distinct_id, claim, cookieless, .. } = &draft;
        let Grant { project, key_name, route, .. } = self.grant;
        if name == "$merge_dangerously" && self.grant.is_public() {
            let detail = format!("the key `{key_name}` is public, and may not force a merge");
            return Err(Fault { reason: "forced_merge_denied", detail }.into());
        }
        let stored_id = cookieless.as_ref().map_or(&**distinct_id, |visitor| &visitor.distinct_id);
        // A guess at an anonymous event's id could be tested against a dedup key that was made of it.
        let hides_id = draft.was_sent_cookieless || selection.is_anonymous;
        let sent_id = if hides_id { PLACEHOLDER_ID } else { &**distinct_id };
        let (uuid, fingerprint) = self.identify(&draft);
        let (timestamp, time_warnings) = self.time_of(&draft, stored_id);
        // An upstream gets the event as it came.
        let sent = self.admitted.copies.is_some().then(|| self.properties.text().to_vec());
        self.enrich(dialect, item, &selection).map_err(Fault::invalid_json)?;
        let Admitted { records, forced, forced_keys, copies, is_historical, .. } =
            &mut self.admitted;
        let event = Event {
            received_at: self.now,
            project,
            key_name,
            dedup_key: draft
                .dedup_key
                .unwrap_or_else(|| DedupKey::of(project, uuid, name, sent_id, claim.timestamp)),
            uuid,
            timestamp,
            client_timestamp: claim.timestamp,
            warnings: flaws | draft.warnings | time_warnings,
            // Ignore a version that does not exist yet, or consumers would wait for it forever.
            reference_version: (draft.reference_version)
                .filter(|it| route.references.availability(*it, self.now) != Availability::Coming)
                .unwrap_or(self.reference_version),
            name,
            distinct_id: stored_id,
            properties: simdutf8::basic::from_utf8(self.properties.text())
                .map_err(Fault::invalid_json)?,
            fingerprint,
            is_historical: *is_historical,
            is_dropped,
        };
        // The partition key is stored in the log, so the address in it is redacted too.
        let redactions = || self.redaction.into_iter().chain(selection.redactions());
        let address = cookieless.as_ref().filter(|_| !selection.is_anonymous);
        let address =
            address.map(|it| redactions().fold(it.address, |address, it| it.address(address)));
        let governed =
            Governed::new(&event, &selection, route.plan.as_ref()).map_err(Fault::invalid_json)?;
        let distinct_id = if selection.is_anonymous { &governed.distinct_id } else { distinct_id };
        let key = PartitionKey::new(project, distinct_id, address);
        if let Some(((_, copies), sent)) = copies.as_mut().zip(sent)
            && may_forward(&selection, self.forwards_to)
        {
            let properties = simdutf8::basic::from_utf8(&sent).map_err(Fault::invalid_json)?;
            let event = Event { properties, ..event };
            copies.push(key, |out| {
                write_copy(dialect, item, &event, (self.redaction, &selection), out)
            });
        }
        // Quarantine would keep the item as it came, without what its lack of consent demands.
        if !governed.violations.is_empty()
            && route.plan.as_ref().is_some_and(|it| it.on_violation == OnViolation::Quarantine)
            && !selection.is_anonymous
            && selection.withheld_from.is_empty()
        {
            return Err(Refusal(plan_fault(&governed), Some(selection.into())));
        }
        let is_dropped = is_dropped || selection.dropped_by.is_some();
        let mut event = Event { is_dropped, ..governed.of(&event) };
        let key = key
            .map(|key| if route.routing.partitions_by_event { key.with_event(name) } else { key });
        if !*is_historical && route.routing.forces(distinct_id, address, name) {
            // Without a key the event loses its order, so person processing must skip it.
            event.warnings |= Warnings::PERSON_PROCESSING_DISABLED;
            forced.push(None, |out| Record::Event(event).encode(out));
            key.iter().for_each(|key| key.write_to(forced_keys.push_mut(Vec::new())));
        } else {
            records.push(key, |out| Record::Event(event).encode(out));
        }
        Ok(event.warnings)
    }
}

fn may_forward(selection: &Selection, to: Option<Protocol>) -> bool {
    let is_withheld = to.is_some_and(|to| {
        let mut upstreams =
            selection.withheld_from.iter().filter_map(|it| it.strip_prefix("upstream."));
        upstreams.any(|it| it == to.to_string())
    });
    !selection.is_anonymous && selection.dropped_by.is_none() && !is_withheld
}

/// Writes the item for the upstream, without what the server's and the project's rules hide.
fn write_copy<D: Dialect>(
    dialect: &D,
    item: &ItemOf<D>,
    event: &Event,
    (redaction, selection): (Option<&Redaction>, &Selection),
    out: &mut Vec<u8>,
) {
    let &Event { received_at, is_historical, key_name, .. } = event;
    Outgoing { received_at, is_historical, key_name, item: b"" }.encode(out);
    let start = out.len();
    dialect.copy(item, event, out);
    if let Cow::Owned(redacted) = redact_item::<D>(redaction.into_iter(), &out[start..]) {
        out.splice(start.., redacted);
    }
    if let Cow::Owned(hidden) = selection.of_sent(&out[start..], D::STRUCTURE) {
        out.splice(start.., hidden);
    }
}

fn redact_item<'r, 't, D: Dialect>(
    redactions: impl Iterator<Item = &'r Redaction>,
    item: &'t [u8],
) -> Cow<'t, [u8]> {
    redact_all(redactions, item, |it, text| it.of_item(text, D::STRUCTURE))
}

fn plan_fault(Governed { name, properties, violations, .. }: &Governed) -> Fault {
    let release = Some(release_of(properties)).filter(|it| !it.is_empty());
    let from = release.map_or(String::new(), |it| format!(" from {it:.200}"));
    let each = violations.iter().map(|it| format!("{} {}", it.rule, it.path).trim_end().to_owned());
    let detail =
        format!("`{name:.200}`{from} violates the plan: {}", Vec::from_iter(each).join(", "));
    Fault::new("plan_violation", detail)
}
