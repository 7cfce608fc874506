//! The rules of health, as a state machine that is handed samples and the time.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use weir_core::{PartitionId, Purpose, Timestamp, Topic};
use weir_log::Position;
use weir_store::Tally;

use crate::accounts::{Count, reconcile, unexplained};
use crate::progress::{Look, Progress, Reading, Thresholds, Trouble, excuse_queued_partitions};
use crate::sample::{Sample, by_topic, committed};
use crate::trends::Trends;
use crate::{Alert, Health, PartitionStatus, Problem, Status, TopicStatus, Verdict};
use weir_core::words::{grouped, roughly};

pub(crate) struct Judge {
    thresholds: Thresholds,
    /// Each topic's retention time, after which the log deletes events even if they are unread.
    pub retentions: BTreeMap<Topic, Duration>,
    pub has_one_reader: bool,
    trends: Trends,
    partitions: BTreeMap<PartitionId, Progress>,
    last: Option<Status>,
    last_tally: Option<Tally>,
}

impl Judge {
    pub fn new(thresholds: Thresholds) -> Self {
        let (retentions, trends, partitions, last, last_tally) = Default::default();
        Self { thresholds, has_one_reader: true, retentions, trends, partitions, last, last_tally }
    }

    pub fn health(&self) -> Option<Health> {
        self.last.as_ref().map(|status| status.health)
    }

    pub fn judge(
        &mut self,
        sample: Result<Sample, String>,
        known: Vec<Problem>,
        now: Instant,
        wall_time: Timestamp,
    ) -> Status {
        let mut status = match sample {
            Err(cause) => self.last_figures(&cause),
            Ok(Sample { positions, tally: Ok(tally) }) => {
                self.last_tally = Some(tally.clone());
                self.count(&positions, (tally, true), now, wall_time)
            }
            Ok(Sample { positions, tally: Err(cause) }) => {
                // The store is down, but the log alone still gives the accepted and pending counts.
                let by_commits = || Tally { covered: committed(&positions), ..Tally::default() };
                let tally = self.last_tally.clone().unwrap_or_else(by_commits);
                let mut status = self.count(&positions, (tally, false), now, wall_time);
                let mut meaning = "Events count as pending until it answers";
                if self.last_tally.is_none() {
                    (status.accounting.unexplained, meaning) = (0, "What it holds is not counted");
                    status.problems.retain(|problem| problem.alert != Alert::Unexplained);
                }
                let message = format!("The store cannot be read ({cause}). {meaning}.");
                status.problems.push(Alert::CannotCheck.about("store", message));
                status
            }
        };
        status.problems.extend(known);
        status.problems.sort_by_key(|problem| std::cmp::Reverse(problem.health));
        status.health = status.problems.first().map_or(Health::Ok, |worst| worst.health);
        self.last.insert(status).clone()
    }

    fn last_figures(&mut self, cause: &str) -> Status {
        let is_counted = self.last_tally.is_some();
        let figures = if is_counted { "The figures are old" } else { "Nothing is counted yet" };
        let message = format!("The log cannot be read ({cause}). {figures}.");
        let problems = vec![Alert::CannotCheck.about("log", message)];
        let mut status = self.last.take().unwrap_or_default();
        let partitions = status.topics.iter_mut().flat_map(|topic| &mut topic.partitions);
        partitions.for_each(|partition| partition.verdict = Verdict::Unknown);
        Status { problems, ..status }
    }

    fn count(
        &mut self,
        positions: &[Position],
        (tally, is_fresh): (Tally, bool),
        now: Instant,
        wall_time: Timestamp,
    ) -> Status {
        let (accounting, counts) = reconcile(positions, &tally);
        let read = |(position, count): (&Position, &Count)| {
            let look = Look {
                position,
                tally: &tally,
                is_fresh,
                pending: count.pending,
                has_one_reader: self.has_one_reader,
                now,
                wall_time,
            };
            let progress = self.partitions.entry(position.id.clone()).or_default();
            progress.read(&look, &self.thresholds)
        };
        let mut readings = Vec::from_iter(positions.iter().zip(&counts).map(read));
        let mut rest = &mut readings[..];
        for topic in by_topic(positions) {
            excuse_queued_partitions(rest.split_off_mut(..topic.len()).unwrap_or_default());
        }
        let all = Vec::from_iter(
            positions.iter().zip(&counts).zip(&readings).map(|((a, b), c)| (a, b, c)),
        );

        let skews = self.trends.skews(&counts, now);
        let (mut topics, mut problems) = (Vec::new(), Vec::new());
        for partitions in all.chunk_by(|a, b| a.0.id.topic == b.0.id.topic) {
            let mut topic = describe(partitions);
            topic.skew = skews.get(&topic.topic).copied();
            let worst = partitions.iter().filter_map(|(.., it)| it.trouble()).max();
            problems.extend(worst.and_then(|(trouble, time)| problem(&topic, trouble, time)));
            problems
                .extend(self.retentions.get(&topic.topic).and_then(|it| aging(&mut topic, *it)));
            topics.push(topic);
        }
        topics.sort_by(|a, b| a.topic.cmp(&b.topic));

        let (ever, least) = (tally.quarantined + tally.replayed, self.thresholds.quarantine_spike);
        let spike = self.last_tally.as_ref().and_then(|_| self.trends.spike(ever, least, now));
        let Tally { losses, missing, expired, problems: faults, .. } = tally;
        problems.extend(unexplained(accounting.unexplained, &losses, &missing));
        problems.extend(spike.map(|it| Alert::QuarantineSpike.because(it)));
        problems.extend(faults.into_iter().map(|it| Alert::StoreFault.because(it)));
        let (health, counted_at) = (Health::Unknown, Some(wall_time));
        Status { health, problems, accounting, expired, topics, losses, missing, counted_at }
    }
}

fn describe(partitions: &[(&Position, &Count, &Reading)]) -> TopicStatus {
    let stills = partitions.iter().map(|(.., it)| it.without_progress.as_secs());
    let partition = |(position, count, reading): &(&Position, &Count, &Reading)| PartitionStatus {
        partition: position.id.partition,
        verdict: reading.trouble().map_or(Verdict::Ok, |(trouble, _)| trouble.verdict()),
        committed: position.committed,
        pending: count.pending,
        lag_seconds: reading.lag.as_secs(),
        freshness_seconds: reading.freshness.map(|it| it.as_secs()),
    };
    TopicStatus {
        topic: partitions[0].0.id.topic.clone(),
        accepted: partitions.iter().map(|(_, it, _)| it.accepted).sum(),
        pending: partitions.iter().map(|(_, it, _)| it.pending).sum(),
        seconds_without_progress: stills.max().unwrap_or(0),
        skew: None,
        seconds_until_deleted: None,
        partitions: partitions.iter().map(partition).collect(),
    }
}

fn problem(status: &TopicStatus, trouble: Trouble, time: Duration) -> Option<Problem> {
    let TopicStatus { topic, pending, partitions, .. } = status;
    let alike = partitions.iter().filter(|it| it.verdict == trouble.verdict()).count();
    let place = format!("`{topic}` ({alike} of {} partitions)", partitions.len());
    let (time, waiting) = (roughly(time), grouped(*pending));
    let message = match trouble {
        Trouble::NothingIsStored if *pending == 0 => format!(
            "Canaries of {place} have not reached the store for {time}. No event waits there yet."
        ),
        Trouble::NothingIsStored => format!(
            "Events of {place} have not reached the store for {time}. Nothing is lost: {waiting} \
             wait in the log."
        ),
        Trouble::CommitsStop => format!(
            "Commits of {place} have not landed for {time}. Nothing is lost, but a restart reads \
             it all again."
        ),
        Trouble::CanariesVanish => format!(
            "For {time} the store has taken canaries of {place} and not given them back. \
             Events may vanish likewise: run `weir audit`."
        ),
        Trouble::CanariesChange => format!(
            "For {time} the store has given canaries of {place} back changed. It may change \
             events likewise: compare its tables with `weir store ddl`."
        ),
        Trouble::NoCanaries => format!(
            "No canary could be sent to {place} for {time}, so nothing shows that it works."
        ),
        Trouble::EndWentBack => format!(
            "The end of {place} went back {time} ago. The log may have lost events: run `weir audit`."
        ),
        Trouble::CommitWentBack => format!(
            "The commits of {place} went back {time} ago. Nothing is lost: events are read \
             again, and stored once."
        ),
        // Only event topics alert on lag. Overflow, historical and retry topics are for backlogs.
        Trouble::Lags if topic.purpose() == Purpose::Events => format!(
            "Events of {place} reach the store {time} late. Nothing is lost: {waiting} wait in the log."
        ),
        Trouble::Lags | Trouble::StoreIsSilent => return None,
    };
    let alert = match trouble.verdict() {
        Verdict::Stalled => Alert::Stalled,
        Verdict::Rewound => Alert::Rewound,
        Verdict::Unknown => Alert::CannotCheck,
        Verdict::Lagging | Verdict::Ok => Alert::Lagging,
    };
    Some(alert.about(topic, message))
}

/// Warns of events near their retention. Also sets `seconds_until_deleted`.
fn aging(status: &mut TopicStatus, retention: Duration) -> Option<Problem> {
    let oldest = Duration::from_secs(status.partitions.iter().map(|it| it.lag_seconds).max()?);
    let left = retention.saturating_sub(oldest);
    status.seconds_until_deleted = (status.pending > 0).then_some(left.as_secs());
    let (topic, waited, remaining) = (&status.topic, roughly(oldest), roughly(left));
    let message = format!(
        "Events have waited in `{topic}` for {waited}, and Kafka may delete them unread in {remaining}."
    );
    let problem = Alert::AgingOut.about(topic, message);
    (oldest > retention / 2).then_some(Problem { seconds_left: Some(left.as_secs()), ..problem })
}
