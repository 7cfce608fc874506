use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

/// A level, such as a number of workers, that follows lasting pressure and ignores bursts.
#[derive(Clone, Debug)]
pub struct Scaler {
    levels: RangeInclusive<usize>,
    hold: Duration,
    level: usize,
    /// The level that the latest run of observations calls for, and when that run began.
    trend: Option<(usize, Instant)>,
}

impl Scaler {
    /// Starts at the lowest level. A pressure must last for `hold` to change it.
    pub fn new(levels: RangeInclusive<usize>, hold: Duration) -> Self {
        Self { level: *levels.start(), levels, hold, trend: None }
    }

    /// Records the load. If it stays over 1 for `hold`, the level doubles; under 0.5, it halves.
    pub fn observe(&mut self, pressure: f64, now: Instant) {
        let wanted = match pressure {
            ..0.5 => self.level / 2,
            0.5..=1.0 => self.level,
            _ => self.level * 2,
        };
        let wanted = wanted.min(*self.levels.end()).max(*self.levels.start());
        let since = self.trend.filter(|(level, _)| *level == wanted).map_or(now, |(_, at)| at);
        self.trend = Some((wanted, since));
        if now - since >= self.hold {
            self.level = wanted;
        }
    }

    /// The present level.
    pub fn level(&self) -> usize {
        self.level
    }
}
