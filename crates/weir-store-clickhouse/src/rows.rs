//! Rows in ClickHouse's RowBinary format, each beside the list of its columns.

use bytes::BufMut;
use uuid::Uuid;
use weir_core::erasure::successor;
use weir_core::{Event, Loss, Record, Rejected, Timestamp, derived_person_id, uuid_from_parts};
use weir_identity::{Entity, EntityKey, Subject};
use weir_store::summaries::{Count, Definition, DirtyWindow, Progress};
use weir_store::{DroppedEvent, Outcome, Quarantined};

#[derive(Clone, Copy)]
pub(super) struct Origin<'a> {
    pub log: &'a str,
    pub topic: &'a str,
    pub partition: u32,
    pub offset: u64,
}

pub(super) type EventRow<'a> = (Origin<'a>, &'a Event<'a>);

pub(super) const RECEIPTS: &str =
    "receipts (identity, origin_log, origin_topic, origin_partition, origin_offset)";

pub(super) fn receipt(out: &mut Vec<u8>, (origin, event): &EventRow) {
    out.put_u128_le(event.dedup_key.0);
    put_origin(out, origin);
}

pub(super) const DROPPED: &str = "receipts (identity, outcome, reason, origin_log, origin_topic, \
    origin_partition, origin_offset)";

pub(super) fn dropped(out: &mut Vec<u8>, (origin, event): &(Origin, &DroppedEvent)) {
    out.put_u128_le(event.dedup_key.0);
    out.put_u8(event.outcome.outcome() as u8);
    put_text(out, event.reason);
    put_origin(out, origin);
}

pub(super) fn canary_receipt(out: &mut Vec<u8>, (origin, event): &EventRow) {
    out.put_u128_le(event.dedup_key.0);
    out.put_u8(Outcome::Canary as u8);
    put_text(out, "");
    put_origin(out, origin);
}

pub(super) const HOLES: &str =
    "holes (end_offset, origin_log, origin_topic, origin_partition, origin_offset)";

pub(super) fn hole(out: &mut Vec<u8>, (start, end): &(Origin, u64)) {
    out.put_u64_le(*end);
    put_origin(out, start);
}

pub(super) const CORRECTIONS: &str = "corrections (outcome, was_stored, origin_log, origin_topic, \
    origin_partition, origin_offset)";

pub(super) fn correction(out: &mut Vec<u8>, (origin, outcome): &(Origin, Outcome)) {
    out.put_slice(&[*outcome as u8, 1]);
    put_origin(out, origin);
}

pub(super) const FINDINGS: &str = "findings (origin_log, origin_topic, ranges)";

pub(super) fn findings(out: &mut Vec<u8>, (log, topic, missing): &(&str, &str, &[Loss])) {
    put_text(out, log);
    put_text(out, topic);
    put_length(out, missing.len());
    for Loss { place, offsets, cause } in *missing {
        out.put_u32_le(place.partition);
        out.put_u64_le(offsets.start);
        out.put_u64_le(offsets.end);
        put_text(out, cause);
    }
}

pub(super) const RELEASED: &str =
    "released_rows (origin_topic, origin_partition, origin_offset, received_at)";

pub(super) fn released(out: &mut Vec<u8>, item: &Quarantined) {
    put_text(out, item.place.topic.as_str());
    out.put_u32_le(item.place.partition);
    out.put_u64_le(item.offset);
    out.put_i64_le(item.received_at.0);
}

pub(super) const QUARANTINE: &str = "quarantine_rows (received_at, project, key_name, source, \
    reason, detail, content, request, origin_log, origin_topic, origin_partition, origin_offset)";

pub(super) fn rejected(out: &mut Vec<u8>, (origin, item): &(Origin, Rejected)) {
    out.put_i64_le(item.received_at.0);
    for text in [item.project, item.key_name, item.source, item.reason, item.detail] {
        put_text(out, text);
    }
    put_text(out, item.original);
    put_text(out, item.request);
    put_origin(out, origin);
}

/// Builds an item from its project, key name, source, reason, detail, content and request.
pub(super) fn read_rejected(received_at_micros: i64, texts: &[String; 7]) -> Record<'_> {
    let [project, key_name, source, reason, detail, content, request] =
        texts.each_ref().map(|it| &**it);
    let (received_at, original) = (Timestamp(received_at_micros), content.as_bytes());
    let item =
        Rejected { received_at, project, key_name, source, reason, detail, original, request };
    Record::Rejected(item)
}

pub(super) const LOSSES: &str =
    "losses (cause, end_offset, origin_log, origin_topic, origin_partition, origin_offset)";

pub(super) fn loss(out: &mut Vec<u8>, (origin, loss): &(Origin, &Loss)) {
    put_text(out, &loss.cause);
    out.put_u64_le(loss.offsets.end);
    put_origin(out, origin);
}

pub(super) const SEALS: &str = "seals (stored, duplicate, quarantined, filtered, retried, \
    canaries, erased, origin_log, origin_topic, origin_partition, next_offset)";

pub(super) fn seal(out: &mut Vec<u8>, (next, counts): &(Origin, [u64; 7])) {
    counts.iter().for_each(|count| out.put_u64_le(*count));
    put_origin(out, next);
}

pub(super) const ERASED: &str = "erased_ids (erased, erased_at, successor)";

pub(super) fn erased(out: &mut Vec<u8>, (id, at): &(Uuid, Timestamp)) {
    put_uuid(out, *id);
    out.put_i64_le(at.0);
    put_uuid(out, successor(*id, *at));
}

pub(super) const PROFILES: &str = "profile_rows (is_group, entity, project, group_type, id, \
    person_id, is_identified, created_at, writes, version)";

/// Encodes a profile. Writes nothing for `Subject::Operations`, or if there is no creation time.
pub(super) fn profile(out: &mut Vec<u8>, (key, version, entity): &(&EntityKey, u64, Entity)) {
    let Entity { head, properties, .. } = entity;
    let Some(((project, subject), created_at)) = key.parts().zip(head.created_at_micros) else {
        return;
    };
    let (kind, id, ids) = match subject {
        Subject::DistinctId(id) => {
            (None, id, [id, head.root(id)].map(|id| derived_person_id(project, id)))
        }
        Subject::Group { kind, key: id } => {
            (Some(kind), id, [uuid_from_parts(&[key.as_bytes()]); 2])
        }
        Subject::Operations => return,
    };
    out.put_u8(kind.is_some().into());
    put_uuid(out, ids[0]);
    [project, kind.unwrap_or_default(), id].into_iter().for_each(|text| put_text(out, text));
    put_uuid(out, ids[1]);
    out.put_u8(head.is_identified.into());
    out.put_i64_le(created_at);
    put_length(out, properties.writes().count());
    for (name, write) in properties.writes() {
        put_text(out, name);
        out.put_i64_le(write.at_micros);
        out.put_u128_le(write.event.as_u128());
        out.put_u8(write.action as u8);
        put_text(out, &write.value);
    }
    out.put_u64_le(*version);
}

pub(super) const PROFILE_POSITIONS: &str = "profile_positions (log, partition, next_offset)";

pub(super) fn profile_position(out: &mut Vec<u8>, (log, partition, offset): &(&str, u32, u64)) {
    put_text(out, log);
    out.put_u32_le(*partition);
    out.put_u64_le(*offset);
}

pub(super) const DEFINITIONS: &str = "definition_rows (project, kind, name, type, first, last)";

pub(super) fn definition(out: &mut Vec<u8>, Definition { term, seen }: &Definition) {
    for text in [&term.project, term.kind.name(), &term.name, &term.variant] {
        put_text(out, text);
    }
    out.put_i64_le(seen.first.0);
    put_text(out, &seen.first_sdk);
    out.put_i64_le(seen.last.0);
}

pub(super) const PROGRESS: &str = "window_progress (size, lateness, watermark, closed_until)";

pub(super) fn progress(out: &mut Vec<u8>, progress: &Progress) {
    progress.to_micros().into_iter().for_each(|micros| out.put_i64_le(micros));
}

pub(super) const COUNTS: &str = "count_rows (size, project, start, event, cutoff, events, users)";

pub(super) fn count(out: &mut Vec<u8>, count: &Count) {
    out.put_i64_le(count.size.as_micros() as i64);
    put_text(out, &count.project);
    out.put_i64_le(count.start.0);
    put_text(out, &count.event);
    out.put_i64_le(count.cutoff.0);
    out.put_u64_le(count.events);
    out.put_u64_le(count.users);
}

pub(super) const MARKS: &str = "mark_rows (project, start, made_at, received_at, is_done)";

pub(super) fn mark(out: &mut Vec<u8>, (mark, is_done): &(&DirtyWindow, bool)) {
    put_text(out, &mark.project);
    for time in [mark.start, mark.made_at, mark.received_at] {
        out.put_i64_le(time.0);
    }
    out.put_u8((*is_done).into());
}

fn put_origin(out: &mut Vec<u8>, origin: &Origin) {
    put_text(out, origin.log);
    put_text(out, origin.topic);
    out.put_u32_le(origin.partition);
    out.put_u64_le(origin.offset);
}

pub(super) fn put_uuid(out: &mut Vec<u8>, uuid: Uuid) {
    let (high, low) = uuid.as_u64_pair();
    out.put_u64_le(high);
    out.put_u64_le(low);
}

pub(super) fn put_text(out: &mut Vec<u8>, text: impl AsRef<[u8]>) {
    put_length(out, text.as_ref().len());
    out.put_slice(text.as_ref());
}

pub(super) fn put_length(out: &mut Vec<u8>, mut length: usize) {
    while length >= 0x80 {
        out.put_u8(length as u8 | 0x80);
        length >>= 7;
    }
    out.put_u8(length as u8);
}
