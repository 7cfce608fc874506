//! What a consumer knows about one partition while it owns it. No I/O.

use std::collections::VecDeque;
use std::ops::Range;

use weir_core::murmur2;

use super::offsets::{Commit, Fingerprint};

/// The ways in which an offset commit can be wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Violation {
    /// The commit skips records that this consumer has not read.
    Gap,
    /// The commit is lower than an earlier commit.
    OutOfOrder,
    /// The broker has less than was committed, so records would be read twice.
    Overlap,
}

impl Violation {
    pub const ALL: [Self; 3] = [Self::Gap, Self::OutOfOrder, Self::Overlap];

    pub fn name(self) -> &'static str {
        match self {
            Self::Gap => "gap",
            Self::OutOfOrder => "out_of_order",
            Self::Overlap => "overlap",
        }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Delivery {
    /// A new record, with its offset plus [`Commit::shift`].
    New(u64),
    /// The last known record, read again and found unchanged.
    Known,
    /// An older record, read again. The consumer must rejoin to check whether Kafka lost records.
    Repeated,
    /// Kafka has lost records below the commit, and may have reused their offsets.
    Rewound,
}

/// A record's offset and a hash of its first 48 bytes, which hold its receipt time and identity.
pub(super) fn fingerprint(offset: u64, value: &[u8]) -> Fingerprint {
    (offset, murmur2(&value[..value.len().min(48)]))
}

/// The consumer's state for one partition. Fields hold Kafka's offsets, while the pipeline uses
/// "shifted" offsets: Kafka's plus [`Commit::shift`].
#[derive(Debug)]
pub(super) struct Assignment {
    oldest: u64,
    /// The next offset to deliver. All below it were delivered, lost or skipped.
    next: u64,
    /// The last committed record. It is read again first, to check that Kafka still has it.
    expected: Option<Fingerprint>,
    /// The records delivered since the commit in `wanted`. `gaps` has the offsets with no record.
    delivered: VecDeque<Fingerprint>,
    gaps: VecDeque<Range<u64>>,
    wanted: Commit,
    /// The last commit that was read back from the broker.
    verified: Commit,
}

impl Assignment {
    pub fn new(commit: Commit, oldest: u64) -> Self {
        Self {
            oldest,
            next: commit.offset.max(oldest),
            expected: commit.last.filter(|(offset, _)| (oldest..commit.offset).contains(offset)),
            delivered: VecDeque::new(),
            gaps: VecDeque::new(),
            wanted: commit,
            verified: commit,
        }
    }

    /// The offset that the client must start fetching from.
    pub fn start(&self) -> u64 {
        self.expected.map_or(self.next, |(offset, _)| offset)
    }

    /// The shifted offsets that were lost between the commit and the first record, and the cause.
    pub fn loss(&self) -> Option<(Range<u64>, &'static str)> {
        let Commit { offset, shift, is_rewind, .. } = self.verified;
        let lost = (offset + shift).saturating_sub(is_rewind.into())..self.next + shift;
        let cause = match is_rewind {
            true => "Kafka lost the end of this partition, and how many events is unknown",
            false => "they are no longer in the log",
        };
        (!lost.is_empty()).then_some((lost, cause))
    }

    /// The commit that rereads a partition that Kafka has truncated. It raises `shift` so that no
    /// offset repeats, and skips one offset so that event accounting keeps showing a loss.
    pub fn rewind(&self) -> Commit {
        let Commit { offset, shift, gaps, .. } = self.verified;
        let shift = (offset + shift + 1).saturating_sub(self.oldest);
        Commit { offset: self.oldest, shift, gaps, last: None, is_rewind: true }
    }

    pub fn deliver(&mut self, offset: u64, value: &[u8]) -> Delivery {
        let fingerprint = fingerprint(offset, value);
        match self.expected.take() {
            Some(expected) if expected == fingerprint => return Delivery::Known,
            Some(_) => return Delivery::Rewound,
            None if offset >= self.next => {}
            // Every rebalance pauses the client, which then repeats the record in flight.
            None if self.delivered.back().or(self.wanted.last.as_ref()) == Some(&fingerprint) => {
                return Delivery::Known;
            }
            None => return Delivery::Repeated,
        }
        self.skip_to(offset);
        self.next = offset + 1;
        self.delivered.push_back(fingerprint);
        Delivery::New(offset + self.wanted.shift)
    }

    /// Skips to `offset` over offsets with no record. Returns it shifted, or `None` if no advance.
    pub fn skip_to(&mut self, offset: u64) -> Option<u64> {
        (self.expected.is_none() && offset > self.next).then(|| {
            self.gaps.push_back(std::mem::replace(&mut self.next, offset)..offset);
            offset + self.wanted.shift
        })
    }

    /// Sets the offset to commit next. Fails, changing nothing, if it goes back or skips records.
    pub fn want(&mut self, shifted: u64) -> Result<(), Violation> {
        let offset = shifted.checked_sub(self.wanted.shift).filter(|it| *it >= self.wanted.offset);
        let offset = offset.ok_or(Violation::OutOfOrder)?;
        if offset > self.next {
            return Err(Violation::Gap);
        }
        while let Some(gap) = self.gaps.pop_front_if(|gap| gap.start < offset) {
            self.wanted.gaps += gap.end.min(offset) - gap.start;
            if gap.end > offset {
                self.gaps.push_front(offset..gap.end);
            }
        }
        let done = self.delivered.partition_point(|(delivered, _)| *delivered < offset);
        let last = self.delivered.drain(..done).next_back().or(self.wanted.last);
        self.wanted = Commit { offset, last, is_rewind: false, ..self.wanted };
        Ok(())
    }

    /// The commit to send, or `None` if it has already been read back from the broker.
    pub fn unverified(&self) -> Option<Commit> {
        Some(self.wanted).filter(|wanted| *wanted != self.verified)
    }

    /// Compares the wanted commit with the one read back from the broker.
    pub fn verify(&mut self, stored: Commit) -> Result<(), Violation> {
        if stored.offset < self.wanted.offset {
            return Err(Violation::Overlap);
        }
        self.verified = self.wanted;
        if stored.offset > self.wanted.offset { Err(Violation::Gap) } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_commit_counts_exactly_the_offsets_below_it_that_had_no_record() {
        let mut rng = fastrand::Rng::with_seed(3);
        for _ in 0..200 {
            let mut assignment =
                Assignment::new(Commit { offset: 5, gaps: 2, ..Commit::default() }, 10);
            let delivered = Vec::from_iter((10..60).filter(|_| rng.bool()));
            for offset in &delivered {
                assert_eq!(assignment.deliver(*offset, b""), Delivery::New(*offset));
            }
            assignment.skip_to(60);
            for offset in (10..=60).filter(|_| rng.bool()) {
                assignment.want(offset).unwrap();
                let gaps = 2 + (10..offset).filter(|it| !delivered.contains(it)).count() as u64;
                assert_eq!(
                    assignment.unverified().map(|it| (it.offset, it.gaps)),
                    Some((offset, gaps))
                );
            }
        }
    }

    #[test]
    fn another_record_before_the_commit_means_reading_all_again_under_new_offsets() {
        let mut first = Assignment::new(Commit::default(), 0);
        first.deliver(9, b"old");
        first.want(10).unwrap();
        let next_owner = || Assignment::new(first.unverified().unwrap(), 4);
        assert_eq!((next_owner().start(), next_owner().deliver(9, b"old")), (9, Delivery::Known));
        assert_eq!(next_owner().deliver(9, b"new"), Delivery::Rewound);
        assert_eq!(next_owner().deliver(10, b"old"), Delivery::Rewound);

        let mut again = Assignment::new(next_owner().rewind(), 4);
        assert_eq!((again.start(), again.loss().unwrap().0), (4, 10..11));
        assert_eq!(again.deliver(4, b""), Delivery::New(11));
        again.want(12).unwrap();
        assert_eq!(Assignment::new(again.unverified().unwrap(), 4).loss(), None);
    }

    #[test]
    fn a_record_that_the_client_repeats_is_no_loss() {
        let mut first = Assignment::new(Commit::default(), 0);
        first.deliver(9, b"a");
        first.want(10).unwrap();
        let mut second = Assignment::new(first.unverified().unwrap(), 0);
        let deliveries = [(9, b"a"), (9, b"a"), (10, b"b"), (10, b"b"), (9, b"a")];
        use Delivery::{Known, New, Repeated};
        assert_eq!(
            deliveries.map(|(offset, value)| second.deliver(offset, value)),
            [Known, Known, New(10), Known, Repeated]
        );
    }

    #[test]
    fn each_wrong_commit_has_its_name() {
        let at = |offset| Commit { offset, ..Commit::default() };
        let mut assignment = Assignment::new(at(50), 50);
        for offset in 50..60 {
            assignment.deliver(offset, b"");
        }
        assert_eq!(assignment.want(10), Err(Violation::OutOfOrder));
        assert_eq!(assignment.want(61), Err(Violation::Gap));
        assert_eq!(assignment.unverified(), None);

        assignment.want(55).unwrap();
        assert_eq!(assignment.verify(at(50)), Err(Violation::Overlap));
        assert_eq!(assignment.unverified().map(|it| it.offset), Some(55));
        assert_eq!(assignment.verify(at(99)), Err(Violation::Gap));
        assignment.want(60).unwrap();
        assert_eq!((assignment.verify(at(60)), assignment.unverified()), (Ok(()), None));
    }
}
