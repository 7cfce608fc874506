//! How long a match and its groups are, by POSIX's rules as PostgreSQL's manual gives them.
//!
//! The `regex` crates follow Perl, where `a|ab` finds `a` in `ab`. Under POSIX the whole match is
//! as long as possible, and then so is each part, from the left. A pattern or part whose first
//! quantifier is lazy is as short as possible instead.

use std::ops::Range;

use regex_automata::meta::Regex;
use regex_automata::{Anchored, Input, MatchKind};
use regex_syntax::hir::{Hir, HirKind, Repetition};

use super::translate::too_large;
use crate::Result;

pub(super) type Spans = Vec<Option<Range<usize>>>;

pub(super) struct Node {
    longest: Regex,
    is_lazy: bool,
    shape: Shape,
}

enum Shape {
    /// A part of the pattern without groups.
    Plain,
    Group(usize, Box<Node>),
    Either(Vec<Node>),
    Then(Box<[Node; 2]>),
    /// A repetition: the repeated part, then the whole. Groups capture from the last iteration.
    Rounds(Box<[Node; 2]>),
}

/// Whether the pattern has a group that the user wrote. Those are named; groups Weir adds are not.
fn has_groups(hir: &Hir) -> bool {
    matches!(hir.kind(), HirKind::Capture(it) if it.name.is_some())
        || hir.kind().subs().iter().any(has_groups)
}

/// Whether the pattern prefers the shortest match, or `None` if it has no preference.
fn laziness(hir: &Hir) -> Option<bool> {
    match hir.kind() {
        HirKind::Repetition(it) if Some(it.min) == it.max && it.greedy => laziness(&it.sub),
        HirKind::Repetition(it) => Some(!it.greedy),
        HirKind::Capture(it) => laziness(&it.sub),
        HirKind::Concat(all) => all.iter().find_map(laziness),
        HirKind::Alternation(_) => Some(false),
        _ => None,
    }
}

impl Node {
    pub fn new(hir: &Hir) -> Result<Self> {
        let pair =
            |a: &Hir, b: &Hir| Ok::<_, crate::Error>(Box::new([Self::new(a)?, Self::new(b)?]));
        let shape = match hir.kind() {
            _ if !has_groups(hir) => Shape::Plain,
            HirKind::Capture(it) => match it.name.as_ref().and_then(|it| it[1..].parse().ok()) {
                Some(index) => Shape::Group(index, Self::new(&it.sub)?.into()),
                None => return Self::new(&it.sub),
            },
            HirKind::Alternation(all) => {
                Shape::Either(all.iter().map(Self::new).collect::<Result<_>>()?)
            }
            HirKind::Concat(all) => {
                // Items before the first group form one part, as long as they agree on being greedy
                // or lazy.
                let first = laziness(hir);
                let plain =
                    all.iter().take_while(|it| !has_groups(it) && laziness(it).or(first) == first);
                let (head, tail) = all.split_at(plain.count().max(1));
                Shape::Then(pair(&Hir::concat(head.into()), &Hir::concat(tail.into()))?)
            }
            HirKind::Repetition(it) if it.max == Some(1) => {
                Shape::Either(vec![Self::new(&it.sub)?])
            }
            HirKind::Repetition(it) if it.min > 0 => {
                let before =
                    Repetition { min: it.min - 1, max: it.max.map(|it| it - 1), ..it.clone() };
                let before = Self::with(&Hir::repetition(before), Shape::Plain)?;
                Shape::Then(Box::new([before, Self::new(&it.sub)?]))
            }
            HirKind::Repetition(it) => {
                Shape::Rounds(Box::new([Self::new(&it.sub)?, Self::with(hir, Shape::Plain)?]))
            }
            _ => Shape::Plain,
        };
        Self::with(hir, shape)
    }

    fn with(hir: &Hir, shape: Shape) -> Result<Self> {
        let config = Regex::config().match_kind(MatchKind::All).auto_prefilter(false);
        let longest =
            Regex::builder().configure(config).build_from_hir(hir).map_err(|_| too_large())?;
        Ok(Self { longest, is_lazy: laziness(hir) == Some(true), shape })
    }

    /// The end of the longest match that starts where the span does and lies within it.
    fn end(&self, text: &str, span: Range<usize>) -> Option<usize> {
        let input = Input::new(text).range(span).anchored(Anchored::Yes);
        self.longest.search_half(&input).map(|it| it.offset())
    }

    fn fills(&self, text: &str, span: Range<usize>) -> bool {
        self.end(text, span.clone()) == Some(span.end)
    }

    /// The preferred end of a match from the span's start, among the ends that `is_fine` accepts.
    fn best_end(
        &self,
        text: &str,
        span: Range<usize>,
        is_fine: impl Fn(usize) -> bool,
    ) -> Option<usize> {
        let start = span.start;
        if self.is_lazy {
            let mut ends = (start..=span.end).filter(|it| text.is_char_boundary(*it));
            return ends.find(|end| self.fills(text, start..*end) && is_fine(*end));
        }
        let shorter = |end: &usize| {
            let last = end.checked_sub(1).filter(|it| *it >= start)?;
            self.end(text, start..text.floor_char_boundary(last))
        };
        std::iter::successors(self.end(text, span), shorter).find(|end| is_fine(*end))
    }

    /// Corrects the end of a match that was found by Perl's rules.
    pub fn preferred(&self, text: &str, found: Range<usize>) -> Range<usize> {
        found.start..self.best_end(text, found.start..text.len(), |_| true).unwrap_or(found.end)
    }

    /// Records the spans of the groups. The node must match the whole of the given span.
    pub fn assign(&self, text: &str, Range { mut start, end }: Range<usize>, groups: &mut Spans) {
        match &self.shape {
            Shape::Plain => {}
            Shape::Group(index, inner) => {
                groups[*index] = Some(start..end);
                inner.assign(text, start..end, groups);
            }
            Shape::Either(all) => {
                if let Some(chosen) = all.iter().find(|it| it.fills(text, start..end)) {
                    chosen.assign(text, start..end, groups);
                }
            }
            Shape::Then(both) => {
                let [head, tail] = &**both;
                if let Some(middle) =
                    head.best_end(text, start..end, |it| tail.fills(text, it..end))
                {
                    head.assign(text, start..middle, groups);
                    tail.assign(text, middle..end, groups);
                }
            }
            Shape::Rounds(both) => {
                let [round, rounds] = &**both;
                let next = |start| {
                    round.best_end(text, start..end, |it| it > start && rounds.fills(text, it..end))
                };
                while let Some(middle) = next(start).filter(|it| *it < end) {
                    start = middle;
                }
                if round.fills(text, start..end) {
                    round.assign(text, start..end, groups);
                }
            }
        }
    }
}
