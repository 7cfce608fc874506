//! Whether commits move, and whether the newest readable data gets newer.

use super::{Verdict, worst};
use crate::Times;
use crate::facts::{Facts, Fall, Partition};
use crate::words::{counted, span};

pub fn stalled(facts: &Facts, times: Times) -> Option<Verdict> {
    let watch = span(times.watch.as_secs());
    worst(facts, |it| {
        let unread = it.unread.filter(|_| !it.commit_moved)?;
        let (id, lag) = (it.partition, counted(it.lag, "offset"));
        let (what, advice) = match it.commit {
            Some(commit) => (
                format!(
                    "The commit of partition {id} stayed at {commit} for {watch}, with {lag} to read."
                ),
                "See that the consumer runs, and look for a message that it fails on: ClickHouse \
                 has the error in system.kafka_consumers.",
            ),
            None => (
                format!(
                    "The group has no commit for partition {id} after {watch}, with {lag} to read."
                ),
                "Check the group's name, that the consumer runs, and that it gets past its first block.",
            ),
        };
        let meaning = if highest_row(it).is_some_and(|highest| highest >= unread.offset) {
            "The table has rows beyond the commit, so each new attempt may store them again."
        } else {
            "The records wait in the topic, and are lost only if they age out."
        };
        Some((it.lag, format!("{what}\n{meaning}\n{advice}")))
    })
}

pub fn open_transaction(facts: &Facts, times: Times) -> Option<Verdict> {
    worst(facts, |it| {
        let offset = it.blocked_at?;
        let held = it.end.saturating_sub(offset);
        let (id, delay) = (it.partition, span(times.max_delay.as_secs()));
        let offsets = counted(held, "offset");
        let message = format!(
            "A transaction at offset {offset} of partition {id} has been open for over {delay}.\n\
             Consumers of committed records cannot pass it: {offsets} held back.\n\
             Have its producer end it. If that is gone, use kafka-transactions.sh find-hanging."
        );
        Some((held, message))
    })
}

pub fn rewound(facts: &Facts) -> Option<Verdict> {
    worst(facts, |it| beyond_the_end(it).or_else(|| gone_back(it)))
}

fn beyond_the_end(it: &Partition) -> Option<(u64, String)> {
    let (id, end) = (it.partition, it.end);
    let (what, advice) = match (it.commit, highest_row(it)) {
        (Some(commit), _) if commit > end => (
            format!("Partition {id} ends at offset {end}, before the group's commit of {commit}."),
            "Reset the group to where the new records begin.",
        ),
        (_, Some(highest)) if highest >= end => (
            format!("Partition {id} ends at offset {end}, and the table has a row from {highest}."),
            "If several topics fill the table, pass --topic-column.",
        ),
        _ => return None,
    };
    let meaning = "If the topic was truncated or created anew, offsets are given out twice: new \
                   records can be skipped, and old rows hide the holes.";
    let advice = format!("Look for an unclean leader election or a deleted topic. {advice}");
    Some((u64::MAX, format!("{what}\n{meaning}\n{advice}")))
}

fn gone_back(it: &Partition) -> Option<(u64, String)> {
    let id = it.partition;
    let (distance, what) = match (it.commit_fell, it.commit, highest_row(it)) {
        (Some(Fall { from, to }), ..) => (
            from.saturating_sub(to),
            format!("The commit of partition {id} went back from {from} to {to}."),
        ),
        // The rewind predates the observation. If the commit is not moving, that is a stall.
        (_, Some(commit), Some(highest)) if it.commit_moved && commit <= highest => (
            highest - commit + 1,
            format!(
                "The commit of partition {id} has only reached {commit}, and the table had a row \
                 from {highest} before the watch."
            ),
        ),
        _ => return None,
    };
    let offsets = counted(distance, "offset");
    let message = format!(
        "{what}\n\
         The group reads {offsets} again, which makes duplicates.\n\
         Unless somebody reset the group, look for a second consumer that commits under its name."
    );
    Some((distance, message))
}

pub fn stale(facts: &Facts, times: Times) -> Option<Verdict> {
    worst(facts, |it| {
        let (first, state) = match &it.stored {
            Some(stored) => (stored.awaited?, "in the table"),
            None => (it.unread?, "committed"),
        };
        let age = first.age_seconds.filter(|age| *age > times.max_delay.as_secs())?;
        let (id, offset, old) = (it.partition, first.offset, span(age));
        let message = format!(
            "Offset {offset} of partition {id} is {old} old, and neither it nor a later one is {state}.\n\
             Queries answer without anything newer from that partition.\n\
             If the commits move, see that the consumer has enough capacity and still writes."
        );
        Some((age, message))
    })
}

pub fn silent(facts: &Facts, times: Times) -> Option<Verdict> {
    let silence = span(times.max_silence.as_secs());
    let message = format!(
        "No partition has a record from the last {silence}.\n\
         The consumer looks healthy with nothing to read, while events may be lost before Kafka.\n\
         Check the producers, or raise --max-silence if the topic is this quiet."
    );
    facts.is_silent.then_some(Verdict { partitions: Vec::new(), message })
}

fn highest_row(partition: &Partition) -> Option<u64> {
    partition.stored.as_ref()?.highest_before_watch
}
