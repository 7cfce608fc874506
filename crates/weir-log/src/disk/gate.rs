//! Keeps a segment from being deleted until the audit has found all its events in the store.
//!
//! Audit results are not saved, so after a restart a segment is audited again before deletion.

use std::time::Duration;

use weir_core::{Offsets, Ranges, Timestamp};

use super::chain::{Segment, State, exceeds};

/// How long an audit result permits deletion. Short, since the store may be damaged afterwards.
const VERDICT_LIFETIME: Duration = Duration::from_secs(60);
/// The most segments audited together. Several, since a busy log deletes many each minute.
const SEGMENTS_AT_ONCE: usize = 4;

impl State {
    /// Whether the oldest segment has passed the audit. If not, requests an audit of the oldest few
    /// segments that are consumed and whose closing time satisfies `is_expired`.
    pub fn pass_gate(&mut self, now: Timestamp, is_expired: impl Fn(Timestamp) -> bool) -> bool {
        let verdict = self.audited.as_ref().filter(|(_, at)| now.since(*at) < VERDICT_LIFETIME);
        // Without a recent audit result, only an empty segment passes.
        let below = verdict.map_or(&self.segments[0].firsts, |(below, _)| below);
        let has_passed = !exceeds(self.ends_of(0), below);
        let successors = self.segments.iter().skip(1).take(SEGMENTS_AT_ONCE);
        let is_due = |next: &&Segment| {
            is_expired(next.started_at) && !exceeds(&next.firsts, &self.committed)
        };
        let last = successors.take_while(is_due).last();
        self.audit_due = last.filter(|_| !has_passed).map(|next| next.firsts.clone());
        has_passed
    }

    pub fn due_for_audit(&self) -> Ranges {
        let (Some(ends), Some(oldest)) = (&self.audit_due, self.segments.front()) else {
            return Ranges::new();
        };
        let ranges = oldest.firsts.iter().zip(ends).map(|(first, end)| *first..*end);
        (0..).zip(ranges).filter(|(_, range)| !range.is_empty()).collect()
    }

    pub fn note_audited(&mut self, below: &Offsets, now: Timestamp) {
        let firsts = self.segments.front().map_or(&self.ends, |oldest| &oldest.firsts);
        let below =
            (0..).zip(firsts).map(|(partition, first)| *below.get(&partition).unwrap_or(first));
        (self.audited, self.audit_due) = (Some((below.collect(), now)), None);
    }
}
