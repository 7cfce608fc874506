//! From facts to findings, with no I/O. `docs/inspect.md` states each threshold.

mod balance;
mod loss;
mod progress;
#[cfg(test)]
mod tests;

use serde::Serialize;

use crate::Times;
use crate::facts::{Facts, Partition};

#[derive(Debug, Serialize)]
pub struct Finding {
    pub kind: Kind,
    /// The affected partitions. Empty for a finding about the whole topic.
    pub partitions: Vec<u32>,
    /// Three lines: what happened, what it means for the data, and what to do.
    pub message: String,
}

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(transparent)]
pub struct Kind {
    name: &'static str,
    #[serde(skip)]
    rule: fn(&Facts, Times) -> Option<Verdict>,
}

impl Kind {
    /// All kinds, the most severe first. Scripts match on the names, so those never change.
    pub const ALL: [Self; 14] = [
        Self { name: "holes", rule: |facts, _| loss::holes(facts) },
        Self { name: "aged_out", rule: |facts, _| loss::aged_out(facts) },
        Self { name: "aging_out", rule: |facts, _| loss::aging_out(facts) },
        Self { name: "stalled", rule: progress::stalled },
        Self { name: "open_transaction", rule: progress::open_transaction },
        Self { name: "rewound", rule: |facts, _| progress::rewound(facts) },
        Self { name: "stale", rule: progress::stale },
        Self { name: "silent", rule: progress::silent },
        Self { name: "default_rows", rule: |facts, _| loss::default_rows(facts) },
        Self { name: "lag_skew", rule: |facts, _| balance::lag_skew(facts) },
        Self { name: "byte_skew", rule: |facts, _| balance::byte_skew(facts) },
        Self { name: "empty_keys", rule: |facts, _| balance::empty_keys(facts) },
        Self { name: "crc32_keys", rule: |facts, _| balance::crc32_keys(facts) },
        Self { name: "size_spread", rule: |facts, _| balance::size_spread(facts) },
    ];

    pub fn name(self) -> &'static str {
        self.name
    }
}

/// Returns at most one finding of each kind, the most severe first.
pub fn judge(facts: &Facts, times: Times) -> Vec<Finding> {
    let finding = |kind: Kind| {
        let Verdict { partitions, message } = (kind.rule)(facts, times)?;
        Some(Finding { kind, partitions, message })
    };
    Kind::ALL.into_iter().filter_map(finding).collect()
}

struct Verdict {
    partitions: Vec<u32>,
    message: String,
}

/// Applies `rule`, which returns a severity and a message, to each partition. Lists those that
/// break the rule, with the most severe message.
fn worst(facts: &Facts, rule: impl Fn(&Partition) -> Option<(u64, String)>) -> Option<Verdict> {
    let broken = facts.partitions.iter().filter_map(|it| Some((it.partition, rule(it)?)));
    let (partitions, cases): (Vec<_>, Vec<_>) = broken.unzip();
    let (_, message) = cases.into_iter().rev().max_by_key(|(weight, _)| *weight)?;
    Some(Verdict { partitions, message })
}
