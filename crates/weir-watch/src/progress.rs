//! Judges one partition's health. It is a state machine that is given samples and the time.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use weir_core::{Canary, Purpose, RETRIES, Timestamp};
use weir_log::{DueCanary, Position};
use weir_store::Tally;

use crate::Verdict;
use crate::sample::{ahead, canaries, covered, stored_canaries};

/// Lag is measured to within 1/64 of its value, which limits how many samples are kept.
const LAG_PRECISION: u32 = 64;
/// An allowance for error in the measured lag, to cover the time between two samples.
const LAG_SLACK: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug)]
pub struct Thresholds {
    pub canary_interval: Option<Duration>,
    pub stall_after: Duration,
    pub lag_after: Duration,
    /// How long health keeps reporting that a commit or an end offset went backwards.
    pub window: Duration,
    /// How long a batch may wait to fill on `events`, `overflow` and `historical`. Waiting this
    /// long does not count as a stall.
    pub batch_waits: [Duration; 3],
    /// The delay of each retry topic. Waiting this long does not count as a stall.
    pub retry_after: [Duration; RETRIES],
    /// The fewest quarantined items in a minute that count as a spike.
    pub quarantine_spike: u64,
}

pub(crate) struct Look<'a> {
    pub position: &'a Position,
    pub tally: &'a Tally,
    /// False if the store did not answer, and `tally` is its last answer.
    pub is_fresh: bool,
    pub pending: u64,
    pub has_one_reader: bool,
    pub now: Instant,
    pub wall_time: Timestamp,
}

/// What can be wrong with a partition, from least to most severe.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Trouble {
    Lags,
    CommitWentBack,
    EndWentBack,
    StoreIsSilent,
    NoCanaries,
    CanariesVanish,
    CanariesChange,
    CommitsStop,
    NothingIsStored,
}

pub(crate) struct Reading {
    stall: Option<(Trouble, Duration)>,
    other: Option<(Trouble, Duration)>,
    /// The partition has made progress since its oldest pending event arrived.
    is_catching_up: bool,
    /// Whether the partition may just be waiting while its consumer reads another. With several
    /// consumers, pending events more likely mean a lost consumer, unless transforms keep it busy.
    may_be_queued: bool,
    pub without_progress: Duration,
    pub lag: Duration,
    pub freshness: Option<Duration>,
}

#[derive(Default)]
pub(crate) struct Progress {
    /// The time, the commit and the end of the last sample.
    last_look: Option<(Instant, u64, u64)>,
    /// Times how long the store's offset and event count have been unchanged while records wait.
    storing: Unmoved<(u64, u64)>,
    committing: Unmoved<u64>,
    /// A committed offset that trails the store, and the end offset when that was first seen.
    owed: Option<(u64, u64)>,
    /// Times how long the newest intact canary read back has been the same while another is
    /// overdue.
    echoing: Unmoved<Option<Timestamp>>,
    /// Times how long an idle partition's end offset has been unchanged, though canaries are due.
    probing: Unmoved<u64>,
    /// End offsets that the store has not reached yet, each with the time it was first seen.
    ends: VecDeque<(Instant, u64)>,
    echo: Option<Timestamp>,
    /// When the canary that was already stored at the first sample was sent. After a restart the
    /// embedded store no longer reports that canary, which must not count as losing it.
    inherited: Option<Timestamp>,
    rewound: Option<(Trouble, Instant)>,
}

#[derive(Default)]
struct Unmoved<T>(Option<(T, Instant)>);

impl<T: PartialEq> Unmoved<T> {
    /// Returns how long `value` has been unchanged. `None` resets the timer.
    fn time(&mut self, value: Option<T>, start: Instant, now: Instant) -> Duration {
        let since = self.0.take().filter(|(old, _)| Some(old) == value.as_ref()).map(|it| it.1);
        self.0 = value.map(|value| (value, since.unwrap_or(start)));
        self.0.as_ref().map_or(Duration::ZERO, |(_, since)| now - *since)
    }
}

impl Trouble {
    pub fn verdict(self) -> Verdict {
        match self {
            Self::Lags => Verdict::Lagging,
            Self::CommitWentBack | Self::EndWentBack => Verdict::Rewound,
            Self::StoreIsSilent | Self::NoCanaries => Verdict::Unknown,
            _ => Verdict::Stalled,
        }
    }
}

impl Reading {
    /// The worst trouble, and how long it has lasted.
    pub fn trouble(&self) -> Option<(Trouble, Duration)> {
        self.stall.max(self.other)
    }
}

/// Clears the stall of partitions that are only waiting their turn, while the consumer that they
/// share works through older events in another partition of the topic.
pub(crate) fn excuse_queued_partitions(topic: &mut [Reading]) {
    let moving = topic.iter().filter(|it| it.is_catching_up && it.stall.is_none());
    let Some(head) = moving.map(|it| it.lag + it.lag / LAG_PRECISION + LAG_SLACK).max() else {
        return;
    };
    for reading in topic.iter_mut().filter(|it| it.may_be_queued) {
        reading.stall.take_if(|(_, time)| *time <= head);
    }
}

impl Progress {
    pub fn read(&mut self, look: &Look, limits: &Thresholds) -> Reading {
        let &Look { position, tally, is_fresh, pending, has_one_reader, now, wall_time } = look;
        let &Position { ref id, committed, end, canary, .. } = position;
        let covered = covered(tally, id);
        let mark = canary.filter(|it| limits.canary_interval.is_some() && it.offset < end);
        let under_way =
            mark.filter(|it| it.offset >= covered).map(|it| wall_time.since(it.sent_at));
        let passed = mark.filter(|it| it.offset < covered);
        if self.last_look.is_none() {
            self.inherited = passed.map(|it| it.sent_at);
        }
        let since_last_look = self.note_rewind(position, now, limits.window);

        // Exclude canaries from progress: they overtake events that wait for transform workers.
        let events = (covered + ahead(tally, id)).saturating_sub(stored_canaries(tally, id));
        let is_new_wait = self.storing.0.is_none();
        let unseen = under_way.filter(|_| is_new_wait).unwrap_or_default().min(since_last_look);
        let start = now.checked_sub(unseen).unwrap_or(now);
        let unstored = self.storing.time((end > covered).then_some((covered, events)), start, now);
        // Offsets are committed a whole poll at a time. So a commit is overdue only once the store
        // has passed the end offset that the partition had when the commit fell behind.
        let owed = self.owed.filter(|(old, _)| *old == committed).unwrap_or((committed, end));
        self.owed = (committed < covered).then_some(owed);
        let is_due = self.owed.is_some_and(|(_, end)| covered >= end);
        let uncommitted = self.committing.time(is_due.then_some(committed), now, now);
        let [live, overflow, historical] = limits.batch_waits;
        let planned = match id.topic.purpose() {
            Purpose::Retry(failures) if pending > 0 => live + limits.retry_after[failures - 1],
            Purpose::Events | Purpose::Retry(_) => live,
            Purpose::Overflow => overflow,
            Purpose::Historical => historical,
        };

        let echo = tally.echoes.get(id);
        let is_changed = echo.is_some_and(|echo| *echo != Canary::of(id, echo.sent_at));
        self.echo = echo.filter(|_| !is_changed).map(|it| it.sent_at).or(self.echo);
        let is_overdue = match passed {
            Some(mark) if echo.is_none() && self.inherited == Some(mark.sent_at) => false,
            Some(mark) => self.echo != Some(mark.sent_at),
            None => self.echoing.0.is_some_and(|(echo, _)| echo == self.echo),
        };
        let unechoed = self.echoing.time((is_fresh && is_overdue).then_some(self.echo), now, now);
        let is_idle = limits.canary_interval.is_some() && end <= covered.min(committed);
        let unprobed = self.probing.time(is_idle.then_some(end), now, now);

        // A pending canary's send time also measures the lag, and unlike samples survives a
        // restart.
        let lag = self.oldest_wait(covered, end, now).max(under_way.unwrap_or_default());
        let lag = if pending > 0 { lag } else { Duration::ZERO };
        let past = |trouble, time, allowed| (time >= allowed).then_some((trouble, time));
        let patience = limits.stall_after + limits.canary_interval.unwrap_or_default();
        let echo_trouble =
            if is_changed { Trouble::CanariesChange } else { Trouble::CanariesVanish };
        let troubles = [
            past(Trouble::CommitsStop, uncommitted, limits.stall_after),
            past(echo_trouble, unechoed, limits.stall_after),
            past(Trouble::NoCanaries, unprobed, patience),
            (!is_fresh).then_some((Trouble::StoreIsSilent, Duration::ZERO)),
            self.rewound.map(|(trouble, at)| (trouble, now - at)),
            past(Trouble::Lags, lag, planned + limits.lag_after),
        ];
        Reading {
            stall: past(Trouble::NothingIsStored, unstored, planned + limits.stall_after),
            other: troubles.into_iter().flatten().max(),
            may_be_queued: has_one_reader || pending == 0 || id.topic.project().is_some(),
            is_catching_up: lag > unstored + Duration::from_secs(1),
            without_progress: unstored.saturating_sub(planned),
            freshness: limits.canary_interval.and(self.echo).map(|at| wall_time.since(at)),
            lag,
        }
    }

    /// Records whether the commit or end offset went back. Returns the time since the last sample.
    fn note_rewind(&mut self, position: &Position, now: Instant, window: Duration) -> Duration {
        let look = (now, position.committed, position.end);
        let (at, committed, end) = self.last_look.replace(look).unwrap_or(look);
        self.rewound.take_if(|(_, at)| now - *at >= window);
        if position.end < end {
            self.rewound = Some((Trouble::EndWentBack, now));
            self.ends.clear();
        } else if position.committed < committed {
            self.rewound = Some((Trouble::CommitWentBack, now));
        }
        now - at
    }

    fn oldest_wait(&mut self, covered: u64, end: u64, now: Instant) -> Duration {
        while self.ends.pop_front_if(|(_, end)| *end <= covered).is_some() {}
        let wait = self.ends.front().map_or(Duration::ZERO, |(at, _)| now - *at);
        let spacing = (wait / LAG_PRECISION).max(Duration::from_secs(1));
        if self.ends.back().map_or(end > covered, |(at, last)| end > *last && now - *at >= spacing)
        {
            self.ends.push_back((now, end));
        }
        wait
    }
}

/// Returns a partition's next canary if due. Only one is in flight, so none add to a backlog.
pub(crate) fn due_canary(
    position: &Position,
    tally: &Tally,
    interval: Duration,
    now: Timestamp,
) -> Option<DueCanary> {
    let Position { id, committed, end, canary, .. } = position;
    let is_due = canary.is_none_or(|mark| {
        let is_through = mark.offset < covered(tally, id).min(*committed) || mark.offset >= *end;
        // Use the absolute time difference, since the clock can be set back.
        is_through && now.since(mark.sent_at).max(mark.sent_at.since(now)) >= interval
    });
    let so_far = canaries(position, tally);
    is_due.then(|| DueCanary {
        partition: id.partition,
        number: so_far + 1,
        lost: so_far - stored_canaries(tally, id),
        follows: canary.map(|mark| mark.sent_at),
    })
}
