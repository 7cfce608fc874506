//! Derives an event's stored timestamp from the time that its client sent, correcting clock skew.

use std::time::Duration;

use crate::{Timestamp, Warnings};

/// The longest network delay assumed. A smaller gap between a request's `sent_at` and its receipt
/// is not treated as clock skew.
pub const TRANSIT: Duration = Duration::from_secs(5 * 60);
const MAX_LEAD: Duration = Duration::from_secs(23 * 3_600);

/// What a client said about when an event happened.
#[derive(Clone, Copy, Debug, Default)]
pub struct Claim {
    pub timestamp: Option<Timestamp>,
    /// The client's clock when it sent the request.
    pub sent_at: Option<Timestamp>,
    /// How long before the request the event happened.
    pub offset_ms: Option<i64>,
    /// Whether to trust `timestamp` as it is: no skew correction, and it may be in the future.
    pub is_exact: bool,
}

/// An event's time by a clock that may be wrong.
#[derive(Clone, Copy, Debug)]
pub struct Reading {
    pub micros: i64,
    /// The time of receipt less the time of sending: the clock's skew, plus transit.
    pub gap_micros: i64,
}

impl Reading {
    /// The correction to add to `micros`: the gap, or 0 if network delay could explain it.
    pub fn skew_micros(self) -> i64 {
        if is_transit(self.gap_micros) { 0 } else { self.gap_micros }
    }
}

pub fn is_transit(gap_micros: i64) -> bool {
    u128::from(gap_micros.unsigned_abs()) <= TRANSIT.as_micros()
}

impl Claim {
    /// The time to store for an event received at `now`.
    pub fn corrected(self, now: Timestamp) -> (Timestamp, Warnings) {
        self.corrected_by(now, |reading| reading.micros.saturating_add(reading.skew_micros()))
    }

    /// Like [`Self::corrected`], but `correct` adjusts for skew if the request gave `sent_at`.
    pub fn corrected_by(
        self,
        now: Timestamp,
        correct: impl FnOnce(Reading) -> i64,
    ) -> (Timestamp, Warnings) {
        let before = |time: Timestamp, ms: i64| time.0.saturating_sub(ms.saturating_mul(1_000));
        let read = |micros, sent_at: Timestamp| Reading { micros, gap_micros: now.0 - sent_at.0 };
        let micros = match (self.offset_ms, self.timestamp, self.sent_at) {
            (Some(ms), _, Some(sent_at)) => correct(read(before(sent_at, ms), sent_at)),
            (Some(ms), _, None) => before(now, ms),
            (None, Some(claimed), Some(sent_at)) if !self.is_exact => {
                correct(read(claimed.0, sent_at))
            }
            (None, claimed, _) => claimed.unwrap_or(now).0,
        };
        if micros > Timestamp::LATEST.0 || micros > now.plus(MAX_LEAD).0 && !self.is_exact {
            (now, Warnings::FUTURE_TIMESTAMP)
        } else if micros < Timestamp::EARLIEST.0 {
            (Timestamp(0), Warnings::TIMESTAMP_OUT_OF_RANGE)
        } else {
            (Timestamp(micros), Warnings::NONE)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn claims_are_corrected_by_the_first_rule_that_applies() {
        let at = |time: &str| Timestamp::parse(&format!("2026-03-{time}"));
        let now = at("01T12:00").unwrap();
        let skewed =
            Claim { timestamp: at("01T14:50"), sent_at: at("01T15:00"), ..Claim::default() };
        let future = Claim { timestamp: at("02T11:01"), ..Claim::default() };
        let exactly = |time| Claim { timestamp: Timestamp::parse(time), is_exact: true, ..skewed };
        for (claim, time, warnings) in [
            (exactly("1899-12-31"), Some(Timestamp(0)), Warnings::TIMESTAMP_OUT_OF_RANGE),
            (exactly("1900-01-01"), Timestamp::parse("1900-01-01"), Warnings::NONE),
            (exactly("2261-12-31"), Timestamp::parse("2261-12-31"), Warnings::NONE),
            (exactly("2262-01-01"), Some(now), Warnings::FUTURE_TIMESTAMP),
            (Claim::default(), Some(now), Warnings::NONE),
            (skewed, at("01T11:50"), Warnings::NONE),
            (Claim { offset_ms: Some(60_000), ..skewed }, at("01T11:59"), Warnings::NONE),
            (Claim { sent_at: at("01T11:55"), ..skewed }, at("01T14:50"), Warnings::NONE),
            (Claim { sent_at: at("01T11:54"), ..skewed }, at("01T14:56"), Warnings::NONE),
            (Claim { sent_at: None, ..skewed }, at("01T14:50"), Warnings::NONE),
            (Claim { is_exact: true, ..skewed }, at("01T14:50"), Warnings::NONE),
            (future, Some(now), Warnings::FUTURE_TIMESTAMP),
            (Claim { is_exact: true, ..future }, at("02T11:01"), Warnings::NONE),
            (
                Claim { offset_ms: Some(i64::MAX), ..skewed },
                Some(Timestamp(0)),
                Warnings::TIMESTAMP_OUT_OF_RANGE,
            ),
        ] {
            assert_eq!(claim.corrected(now), (time.unwrap(), warnings), "{claim:?}");
        }
    }
}
