//! The rows of PostHog's and Segment's exports, and of Weir's own. `docs/import.md` gives the mappings.

use weir_core::json::{Kind, Value};

use super::{Import, offer, unwrapped, value_of};
use crate::dialects::forwarded::{POSTHOG_NOTE, SEGMENT_NOTE, apply_note};
use crate::dialects::segment::{CallFields, Segment};
use crate::draft::{Authorship, Dialect, Draft, Drafted, ItemOf};
use crate::item::{members, present, text_of};
use crate::properties::Properties;

impl Import<'_> {
    pub(super) fn weir<'a>(&self, row: Value<'a>, properties: &mut Properties) -> Drafted<'a> {
        let mut draft = self.posthog(row, properties)?;
        let [claimed, warnings] = row.members(["client_timestamp", "warnings"]);
        draft.timestamp = draft.timestamp.or(draft.claim.timestamp).filter(|it| it.is_queryable());
        if draft.timestamp.is_some() {
            draft.claim.timestamp =
                text_of(claimed).map(|_| self.time(claimed, "client_timestamp")).transpose()?;
        }
        // Gives the row a fingerprint: events replayed from quarantine may share a dedup key.
        draft.authorship = Authorship::File;
        // The row has been enriched already, so no lookup runs again.
        draft.reference_version = Some(0);
        if let Some(names) = unwrapped(warnings, Kind::Array, &mut draft.warnings)? {
            draft.add_warnings(&names)?;
        }
        Ok(draft)
    }

    pub(super) fn posthog<'a>(&self, row: Value<'a>, properties: &mut Properties) -> Drafted<'a> {
        let [name, distinct_id, timestamp, uuid, sent] =
            row.members(["event", "distinct_id", "timestamp", "uuid", "properties"]);
        let mut draft =
            Draft::new((text_of(name), "event"), (text_of(distinct_id), "distinct_id"))?;
        draft.claim.timestamp = Some(self.time(timestamp, "timestamp")?);
        let sent = unwrapped(sent, Kind::Object, &mut draft.warnings)?;
        properties.start_for_offers(sent.as_deref().map(value_of));
        if properties.has(POSTHOG_NOTE.as_bytes()) {
            apply_note(&mut draft, members(sent.as_deref().map(value_of), [POSTHOG_NOTE])[0]);
        }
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
}

pub(crate) struct SegmentExport<'r> {
    pub calls: Segment<'r>,
    pub import: &'r Import<'r>,
}

impl Dialect for SegmentExport<'_> {
    type Fields<'a> = CallFields<'a>;

    fn translate<'a>(&self, item: &ItemOf<'a, Self>, properties: &mut Properties) -> Drafted<'a> {
        let mut draft = self.calls.translate_without_time(item, properties)?;
        let [context, times @ ..] =
            item.value.members(["context", "timestamp", "originalTimestamp", "receivedAt"]);
        draft.claim.timestamp =
            Some(self.import.time(times.into_iter().find_map(present), "timestamp")?);
        apply_note(&mut draft, members(context, [SEGMENT_NOTE])[0]);
        draft.claim.is_exact = true;
        draft.uuid.get_or_insert(self.import.uuid.get());
        Ok(draft)
    }
}
