//! The rules of health, as a state machine that is handed samples and the time.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use weir_core::{Frontier, Loss, PartitionId, Purpose, RETRIES, Timestamp};
use weir_log::Position;
use weir_store::Tally;

use crate::trends::Trends;
use crate::{Accounting, Health, Problem, Status, TopicStatus, grouped};

/// A batch normally reaches the store within a second.
const STALL: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub(crate) struct Sample {
    pub positions: Vec<Position>,
    pub tally: Result<Tally, String>,
}

#[derive(Clone, Copy, Debug)]
pub struct Thresholds {
    /// Waiting so long in a retry topic is no stall.
    pub retry_after: [Duration; RETRIES],
    /// Fewer items in a minute are no spike.
    pub quarantine_spike: u64,
}

pub(crate) struct Judge {
    thresholds: Thresholds,
    trends: Trends,
    /// For each partition with events waiting: how many the store has, and since when.
    waiting: BTreeMap<PartitionId, (u64, Instant)>,
    last: Option<Status>,
    last_tally: Option<Tally>,
}

impl Judge {
    pub fn new(thresholds: Thresholds) -> Self {
        let (trends, waiting) = Default::default();
        Self { thresholds, trends, waiting, last: None, last_tally: None }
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
            Err(cause) => self.last_figures(format!("The log cannot be read ({cause}).")),
            Ok(Sample { positions, tally: Ok(tally) }) => {
                self.last_tally = Some(tally.clone());
                self.count(&positions, tally, now, wall_time)
            }
            Ok(Sample { positions, tally: Err(cause) }) => {
                // The log still tells what is accepted, and how much is waiting.
                let by_commits = || Tally { covered: committed(&positions), ..Tally::default() };
                let tally = self.last_tally.clone().unwrap_or_else(by_commits);
                let mut status = self.count(&positions, tally, now, wall_time);
                let mut meaning = "Events count as pending until it answers";
                if self.last_tally.is_none() {
                    (status.accounting.unexplained, meaning) = (0, "What it holds is not counted");
                    status.problems.retain(|problem| problem.health == Health::Stalled);
                }
                let message = format!("The store cannot be read ({cause}). {meaning}.");
                status.problems.push(Problem { health: Health::Unknown, message });
                status
            }
        };
        status.problems.extend(known);
        status.problems.sort_by_key(|problem| std::cmp::Reverse(problem.health));
        status.health = status.problems.first().map_or(Health::Ok, |worst| worst.health);
        self.last.insert(status).clone()
    }

    fn last_figures(&mut self, what: String) -> Status {
        let figures = if self.last_tally.is_some() {
            "The figures are old"
        } else {
            "Nothing is counted yet"
        };
        let message = format!("{what} {figures}.");
        let problems = vec![Problem { health: Health::Unknown, message }];
        match self.last.take() {
            Some(last) => Status { problems, ..last },
            None => Status {
                health: Health::Unknown,
                problems,
                accounting: Accounting::default(),
                topics: Vec::new(),
                losses: Vec::new(),
                counted_at: None,
            },
        }
    }

    fn count(
        &mut self,
        positions: &[Position],
        tally: Tally,
        now: Instant,
        wall_time: Timestamp,
    ) -> Status {
        let topics = self.follow_progress(positions, &tally, now);
        let records = |are_retries| {
            let topics = topics.iter().filter(|it| it.topic.is_retry() == are_retries);
            topics.map(|topic| topic.accepted).sum::<u64>()
        };
        // A retry that no receipt explains is a copy, like a sender's. One that a receipt
        // promises and no topic has is unexplained.
        let copies = records(true).saturating_sub(tally.retried);
        let mut accounting = Accounting {
            accepted: (records(false) + copies) as i64 - tally.replayed as i64,
            filtered: tally.filtered as i64,
            pending: topics.iter().map(|topic| topic.pending as i64).sum(),
            stored: tally.stored as i64,
            duplicate: tally.duplicate as i64,
            quarantined: tally.quarantined as i64,
            ..Accounting::default()
        };
        let [(_, accepted), outcomes @ .., _] = accounting.terms();
        accounting.unexplained = accepted - outcomes.iter().map(|(_, count)| count).sum::<i64>();

        let (ever, least) = (tally.quarantined + tally.replayed, self.thresholds.quarantine_spike);
        let spike = self.last_tally.as_ref().and_then(|_| self.trends.spike(ever, least, now));
        let degraded = (unexplained(accounting.unexplained, &tally.losses).into_iter())
            .chain(spike)
            .chain(tally.problems)
            .map(|message| Problem { health: Health::Degraded, message });
        let problems = topics.iter().filter_map(stall).chain(degraded).collect();
        let (losses, counted_at) = (tally.losses, Some(wall_time));
        Status { health: Health::Unknown, problems, accounting, topics, losses, counted_at }
    }

    fn follow_progress(
        &mut self,
        positions: &[Position],
        tally: &Tally,
        now: Instant,
    ) -> Vec<TopicStatus> {
        let (mut topics, skews) = (BTreeMap::new(), self.trends.skews(positions, now));
        let before = std::mem::take(&mut self.waiting);
        for Position { id, end, gaps, .. } in positions {
            let covered = covered(tally, id);
            let topic = topics.entry(&id.topic).or_insert_with(|| TopicStatus {
                topic: id.topic.clone(),
                accepted: 0,
                pending: 0,
                seconds_without_progress: 0,
                skew: skews.get(&id.topic).copied(),
            });
            topic.accepted += end.saturating_sub(*gaps);
            if *end > covered {
                let done = covered + ahead(tally, id);
                let unmoved = before.get(id).filter(|(earlier, _)| *earlier == done);
                let since = unmoved.map_or(now, |(_, since)| *since);
                self.waiting.insert(id.clone(), (done, since));
                topic.pending += end.saturating_sub(done);
                let planned = match id.topic.purpose() {
                    Purpose::Retry(failures) => self.thresholds.retry_after[failures - 1],
                    _ => Duration::ZERO,
                };
                let seconds = (now - since).saturating_sub(planned).as_secs();
                topic.seconds_without_progress = topic.seconds_without_progress.max(seconds);
            }
        }
        topics.into_values().collect()
    }
}

pub(crate) fn committed(positions: &[Position]) -> Frontier {
    let mut frontier = Frontier::new();
    for Position { id, committed, .. } in positions {
        frontier.entry(id.topic.clone()).or_default().insert(id.partition, *committed);
    }
    frontier
}

/// Whether the store has counted records that came after these positions.
pub(crate) fn is_past(tally: &Tally, positions: &[Position]) -> bool {
    let retries = positions.iter().filter(|it| it.id.topic.is_retry()).map(|it| it.end);
    tally.retried > retries.sum()
        || positions.iter().any(|it| covered(tally, &it.id) + ahead(tally, &it.id) > it.end)
}

fn ahead(tally: &Tally, id: &PartitionId) -> u64 {
    tally.ahead.get(id).copied().unwrap_or(0)
}

fn covered(tally: &Tally, id: &PartitionId) -> u64 {
    tally.covered.get(&id.topic).and_then(|offsets| offsets.get(&id.partition)).map_or(0, |at| *at)
}

fn stall(status: &TopicStatus) -> Option<Problem> {
    let TopicStatus { topic, pending, seconds_without_progress: seconds, .. } = status;
    (*seconds >= STALL.as_secs()).then(|| Problem {
        health: Health::Stalled,
        message: format!(
            "Events of `{topic}` have not reached the store for {seconds} s. Nothing is lost: \
             {} wait in the log.",
            grouped(*pending)
        ),
    })
}

fn unexplained(count: i64, losses: &[Loss]) -> Option<String> {
    let size = grouped(count.abs());
    Some(match (count, losses.last()) {
        (0, _) => return None,
        (..0, _) => format!("The store holds more events than the log has accepted: {size}."),
        (_, None) => format!("Accepted events are in neither the log nor the store: {size}."),
        (_, Some(loss)) => format!(
            "Accepted events are in neither the log nor the store: {size}. The latest loss is \
             {loss}. `weir status --json` lists the ranges."
        ),
    })
}

#[cfg(test)]
mod tests {
    use weir_core::Topic;

    use super::*;

    /// Each partition as how far the store is and where the log ends.
    fn sample(partitions: &[(u64, u64)], stored: u64) -> Result<Sample, String> {
        let position = |(partition, &(committed, end)): (u32, &(u64, u64))| Position {
            id: PartitionId { topic: Topic::events(), partition },
            committed,
            end,
            gaps: 0,
        };
        let positions = Vec::from_iter((0..).zip(partitions).map(position));
        let offsets = positions.iter().map(|it| (it.id.partition, it.committed)).collect();
        let tally =
            Tally { covered: [(Topic::events(), offsets)].into(), stored, ..Tally::default() };
        Ok(Sample { tally: Ok(tally), positions })
    }

    fn judging() -> impl FnMut(u64, Result<Sample, String>) -> Status {
        let (mut judge, start) = (
            Judge::new(Thresholds {
                retry_after: [Duration::from_secs(3_600); _],
                quarantine_spike: 100,
            }),
            Instant::now(),
        );
        move |second, sample| {
            judge.judge(sample, vec![], start + Duration::from_secs(second), Timestamp(0))
        }
    }

    #[test]
    fn one_stuck_partition_is_a_stall_however_well_the_others_move() {
        let mut at = judging();
        assert_eq!(at(0, sample(&[(0, 5), (0, 5)], 0)).health, Health::Ok);
        assert_eq!(at(29, sample(&[(0, 5), (50, 60)], 50)).health, Health::Ok);
        assert_eq!(at(30, sample(&[(0, 5), (60, 70)], 60)).health, Health::Stalled);
        assert_eq!(at(31, sample(&[(1, 5), (70, 70)], 71)).health, Health::Ok);
    }

    #[test]
    fn events_that_land_behind_a_slow_one_are_progress() {
        let mut at = judging();
        let healths = [(0, 0), (29, 1), (58, 1), (59, 1)].map(|(second, landed)| {
            let mut sample = sample(&[(0, 5)], landed).unwrap();
            sample.tally.as_mut().unwrap().ahead.insert(sample.positions[0].id.clone(), landed);
            at(second, Ok(sample)).health
        });
        assert_eq!(healths, [Health::Ok, Health::Ok, Health::Ok, Health::Stalled]);
    }

    /// One event was accepted, and has a receipt that says `retried`.
    fn put_off(in_retry_topic: u64) -> Result<Sample, String> {
        let Sample { mut positions, tally } = sample(&[(1, 1)], 0)?;
        let id = PartitionId { topic: Topic::of(Purpose::Retry(5), Some("shop")), partition: 0 };
        positions.push(Position { id, committed: 0, end: in_retry_topic, gaps: 0 });
        Ok(Sample { positions, tally: tally.map(|tally| Tally { retried: 1, ..tally }) })
    }

    #[test]
    fn an_event_in_a_retry_topic_counts_once_and_is_missed_if_it_is_not_there() {
        for (in_retry_topic, expected) in [(1, [1, 1, 0]), (0, [1, 0, 1]), (2, [2, 2, 0])] {
            let Accounting { accepted, pending, unexplained, .. } =
                judging()(0, put_off(in_retry_topic)).accounting;
            assert_eq!([accepted, pending, unexplained], expected);
        }
    }

    #[test]
    fn a_retry_topic_stalls_only_after_its_wait() {
        let mut at = judging();
        let healths = [0, 3_629, 3_630].map(|second| at(second, put_off(1)).health);
        assert_eq!(healths, [Health::Ok, Health::Ok, Health::Stalled]);
    }

    #[test]
    fn a_quiet_hour_is_no_stall() {
        let mut at = judging();
        at(0, sample(&[(5, 5)], 5));
        assert_eq!(at(3_600, sample(&[(5, 6)], 5)).health, Health::Ok);
    }

    #[test]
    fn a_store_that_is_past_rows_it_does_not_have_leaves_them_unexplained() {
        for (stored, unexplained, message) in
            [(7_000, 1_000, "the store: 1,000"), (8_002, -2, "has accepted: 2")]
        {
            let status = judging()(0, sample(&[(8_000, 9_000)], stored));
            assert_eq!(
                (status.health, status.accounting.unexplained),
                (Health::Degraded, unexplained)
            );
            assert!(status.problems[0].message.contains(message), "{status:?}");
        }
    }

    #[test]
    fn a_store_that_does_not_answer_is_unknown_and_then_a_stall() {
        let away =
            |end| sample(&[(5, end)], 0).map(|it| Sample { tally: Err("away".into()), ..it });
        assert_eq!(judging()(0, away(9)).accounting.pending, 4);
        let mut at = judging();
        at(0, sample(&[(5, 5)], 5));
        let Status { health, accounting, .. } = at(1, away(9));
        assert_eq!((health, accounting.pending, accounting.unexplained), (Health::Unknown, 4, 0));
        assert_eq!(at(31, away(9)).health, Health::Stalled);
    }

    #[test]
    fn a_check_that_cannot_run_is_never_ok() {
        let mut at = judging();
        assert_eq!(at(0, Err("away".into())).health, Health::Unknown);
        assert_eq!(at(1, sample(&[(5, 5)], 5)).health, Health::Ok);
        let status = at(2, Err("away".into()));
        assert_eq!((status.health, status.accounting.stored), (Health::Unknown, 5));
    }
}
