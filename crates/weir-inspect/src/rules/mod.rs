//! From facts to findings, with no I/O. `docs/inspect.md` states each threshold.

mod balance;
mod loss;
mod progress;
#[cfg(test)]
mod tests;

use crate::Times;
use crate::facts::{Facts, Partition};
use crate::finding::{Finding, Kind};

/// At most one of each kind, the gravest first.
pub fn judge(facts: &Facts, times: Times) -> Vec<Finding> {
    let finding = |kind| {
        let Verdict { partitions, lines } = match kind {
            Kind::Holes => loss::holes(facts),
            Kind::AgedOut => loss::aged_out(facts),
            Kind::AgingOut => loss::aging_out(facts),
            Kind::DefaultRows => loss::default_rows(facts),
            Kind::Stalled => progress::stalled(facts, times),
            Kind::OpenTransaction => progress::open_transaction(facts, times),
            Kind::Rewound => progress::rewound(facts),
            Kind::Stale => progress::stale(facts, times),
            Kind::Silent => progress::silent(facts, times),
            Kind::LagSkew => balance::lag_skew(facts),
            Kind::ByteSkew => balance::byte_skew(facts),
            Kind::EmptyKeys => balance::empty_keys(facts),
            Kind::Crc32Keys => balance::crc32_keys(facts),
            Kind::SizeSpread => balance::size_spread(facts),
        }?;
        Some(Finding { kind, partitions, message: lines.join("\n") })
    };
    Kind::ALL.into_iter().filter_map(finding).collect()
}

/// What happened, what it means for the data, and what to do.
type Lines = [String; 3];

struct Verdict {
    partitions: Vec<u32>,
    lines: Lines,
}

/// Names every partition that breaks the rule, and tells of the one that it weighs highest.
fn worst(facts: &Facts, rule: impl Fn(&Partition) -> Option<(u64, Lines)>) -> Option<Verdict> {
    let broken = facts.partitions.iter().filter_map(|it| Some((it.partition, rule(it)?)));
    let (partitions, cases): (Vec<_>, Vec<_>) = broken.unzip();
    let (_, lines) = cases.into_iter().rev().max_by_key(|(weight, _)| *weight)?;
    Some(Verdict { partitions, lines })
}
