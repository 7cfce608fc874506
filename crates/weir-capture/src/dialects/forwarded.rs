//! Lets an import recognise a forwarded event that comes back in the upstream's export.
//!
//! The dedup key hashes the day and the distinct id that the client sent. The export has Weir's
//! corrected `timestamp` and the upstream's own cookieless id. Where these would give another key,
//! the forwarded copy carries the client's time in a "note", or the import would duplicate it.

use weir_core::{Event, Timestamp};

use crate::draft::Draft;
use crate::item::{Field, text_of};

/// The note's name in a PostHog event's properties.
pub(super) const POSTHOG_NOTE: &str = "$weir_client_timestamp";
/// The note's name in a Segment call's context.
pub(super) const SEGMENT_NOTE: &str = "weirClientTimestamp";
/// The note for an event sent with no time. It is not null, which an upstream might leave out.
const NO_CLAIM: &str = "none";
/// The prefix of the ids that PostHog gives cookieless visitors.
const COOKIELESS_PREFIX: &str = "cookieless_";

/// The note to add to a forwarded event, or `None` if its dedup key survives without one.
pub(super) fn note_for(event: &Event, has_made_up_id: bool) -> Option<String> {
    let claimed = event.client_timestamp;
    (has_made_up_id || claimed.map(Timestamp::day) != Some(event.timestamp.day()))
        .then(|| claimed.map_or_else(|| NO_CLAIM.into(), |it| it.to_string()))
}

/// Uses the note to restore an exported row's original dedup key. An invalid note is ignored.
pub(super) fn apply_note(draft: &mut Draft, note: Field) {
    let Some(note) = text_of(note) else { return };
    let claimed = Timestamp::parse(&note);
    let Some(timestamp) = draft.claim.timestamp.filter(|it| it.is_queryable()) else { return };
    if claimed.is_some() || note == NO_CLAIM {
        (draft.timestamp, draft.claim.timestamp) = (Some(timestamp), claimed);
        draft.was_sent_cookieless = draft.distinct_id.starts_with(COOKIELESS_PREFIX);
    }
}
