//! Detects skew between partitions and spikes of quarantined items, by comparing samples over time.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use weir_core::{PartitionId, Topic};

use crate::Skew;
use crate::accounts::Count;
use weir_core::words::grouped;

const MINUTE: Duration = Duration::from_secs(60);
const HOUR: Duration = Duration::from_secs(3_600);
/// The fewest events for which skew is reported. With fewer, partitions are uneven by chance.
const MIN_SKEW_EVENTS: u64 = 100;
const SPIKE_FACTOR: f64 = 10.0;

type Ends = BTreeMap<PartitionId, u64>;

#[derive(Default)]
pub(crate) struct Trends {
    /// Two snapshots of each partition's count: one to two minutes old, and under a minute old.
    ends: VecDeque<(Instant, Ends)>,
    /// The total of quarantined items over the last hour, sampled at most once a second.
    quarantined: VecDeque<(Instant, u64)>,
}

impl Trends {
    pub fn skews(&mut self, counts: &[Count], now: Instant) -> BTreeMap<Topic, Skew> {
        if self.ends.back().is_none_or(|(at, _)| now - *at >= MINUTE) {
            self.ends
                .push_back((now, counts.iter().map(|it| (it.id.clone(), it.accepted)).collect()));
            self.ends.drain(..self.ends.len().saturating_sub(2));
        }
        let growth =
            |it: &Count| it.accepted.saturating_sub(*self.ends[0].1.get(&it.id).unwrap_or(&0));
        let skew = |topic: &[Count]| {
            let total = topic.iter().map(growth).sum::<u64>();
            let busiest =
                topic.iter().max_by_key(|it| growth(it)).filter(|_| total >= MIN_SKEW_EVENTS)?;
            let ratio = (growth(busiest) * topic.len() as u64) as f64 / total as f64;
            Some((busiest.id.topic.clone(), Skew { partition: busiest.id.partition, ratio }))
        };
        counts.chunk_by(|a, b| a.id.topic == b.id.topic).filter_map(skew).collect()
    }

    /// Returns a message if the quarantine counter `total` grew within a minute by at least
    /// `least`, and by at least ten times the usual amount.
    pub fn spike(&mut self, total: u64, least: u64, now: Instant) -> Option<String> {
        let samples = &mut self.quarantined;
        while samples.pop_front_if(|(at, _)| now - *at > HOUR).is_some() {}
        if samples.back().is_none_or(|(at, _)| now - *at >= Duration::from_secs(1)) {
            samples.push_back((now, total));
        }
        let (first_at, first) = samples[0];
        let (then, before) =
            samples[samples.partition_point(|(at, _)| now - *at >= MINUTE).saturating_sub(1)];
        let usual = before.saturating_sub(first) as f64
            / (then - first_at).max(MINUTE).div_duration_f64(MINUTE);
        let recent = total.saturating_sub(before);
        (recent >= least && recent as f64 >= SPIKE_FACTOR * usual).then(|| {
            format!(
                "{} items were quarantined within a minute, where about {usual:.0} are usual. They \
                 are kept: `weir quarantine list` shows why, and `replay` sends them again.",
                grouped(recent)
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spike_is_measured_against_the_usual_rate_and_passes() {
        let (start, mut trends, mut total) = (Instant::now(), Trends::default(), 0);
        let spikes = Vec::from_iter((0..1_000).filter(|second| {
            total += if *second == 800 { 2_000 } else { 3 };
            trends.spike(total, 100, start + Duration::from_secs(*second)).is_some()
                && *second > 120
        }));
        assert_eq!(spikes, Vec::from_iter(800..860));
    }
}
