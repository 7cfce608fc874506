//! What a consumer knows about one partition while it owns it. No I/O.

use std::collections::VecDeque;
use std::ops::Range;

use super::offsets::Commit;

/// Ways in which a commit can be wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Violation {
    /// It passes records that were not read here.
    Gap,
    /// It is behind an earlier one.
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

#[derive(Debug)]
pub(super) struct Assignment {
    /// The offset behind all that was delivered, lost or skipped.
    next: u64,
    /// Offsets without a record, from `wanted` on.
    gaps: VecDeque<Range<u64>>,
    wanted: Commit,
    /// What the broker was last seen to hold.
    verified: Commit,
}

impl Assignment {
    /// `start` is past the commit if records have aged out.
    pub fn new(commit: Commit, start: u64) -> Self {
        Self { next: start, gaps: VecDeque::new(), wanted: commit, verified: commit }
    }

    pub fn deliver(&mut self, offset: u64) {
        self.skip_to(offset);
        self.next = self.next.max(offset + 1);
    }

    /// Returns whether that was any further.
    pub fn skip_to(&mut self, offset: u64) -> bool {
        let gap = self.next..offset;
        self.next = self.next.max(offset);
        self.gaps.extend(Some(gap.clone()).filter(|gap| !gap.is_empty()));
        !gap.is_empty()
    }

    /// A wrong offset changes nothing.
    pub fn want(&mut self, offset: u64) -> Result<(), Violation> {
        if offset > self.next {
            return Err(Violation::Gap);
        }
        if offset < self.wanted.offset {
            return Err(Violation::OutOfOrder);
        }
        while let Some(gap) = self.gaps.pop_front_if(|gap| gap.start < offset) {
            self.wanted.gaps += gap.end.min(offset) - gap.start;
            if gap.end > offset {
                self.gaps.push_front(offset..gap.end);
            }
        }
        self.wanted.offset = offset;
        Ok(())
    }

    /// The commit that the broker has yet to be seen with.
    pub fn unverified(&self) -> Option<Commit> {
        Some(self.wanted).filter(|wanted| *wanted != self.verified)
    }

    /// Takes what the broker holds after it has accepted the commit.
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
            let mut assignment = Assignment::new(Commit { offset: 5, gaps: 2 }, 10);
            let delivered = Vec::from_iter((10..60).filter(|_| rng.bool()));
            delivered.iter().for_each(|offset| assignment.deliver(*offset));
            assignment.skip_to(60);
            for offset in (10..=60).filter(|_| rng.bool()) {
                assignment.want(offset).unwrap();
                let gaps = 2 + (10..offset).filter(|it| !delivered.contains(it)).count() as u64;
                assert_eq!(assignment.unverified(), Some(Commit { offset, gaps }));
            }
        }
    }

    #[test]
    fn each_wrong_commit_has_its_name() {
        let at = |offset| Commit { offset, gaps: 0 };
        let mut assignment = Assignment::new(at(50), 50);
        (50..60).for_each(|offset| assignment.deliver(offset));
        assert_eq!(assignment.want(10), Err(Violation::OutOfOrder));
        assert_eq!(assignment.want(61), Err(Violation::Gap));
        assert_eq!(assignment.unverified(), None);

        assignment.want(55).unwrap();
        assert_eq!(assignment.verify(at(50)), Err(Violation::Overlap));
        assert_eq!(assignment.unverified(), Some(at(55)));
        assert_eq!(assignment.verify(at(99)), Err(Violation::Gap));
        assignment.want(60).unwrap();
        assert_eq!((assignment.verify(at(60)), assignment.unverified()), (Ok(()), None));
    }
}
