//! Applies merges in batches, with the same outcome as applying them one after another.
//!
//! A round reads the ids of a window of merges, marks each target's root id as identified, and
//! links each source that is still unlinked and unidentified. A merge waits for the next round if
//! its ids have changed meanwhile, or an earlier merge is about to change them.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use weir_core::Warnings;

use super::Project;
use crate::entity::MergeKind;
use crate::rules::{Op, Part, Refusal};
use crate::{Cause, Entity, Error, Head, Link};

const WINDOW: usize = 512;
/// Merging fails after this many rounds in a row in which other writers' changes block every merge.
const MAX_STALLED_ROUNDS: u32 = 100;

#[derive(Debug)]
pub(super) struct Merge<'a> {
    /// The index of the merge's event in its batch.
    pub index: usize,
    pub source: String,
    pub target: &'a str,
    pub cause: Cause,
    /// A split at or after this time overrides the merge.
    pub known_at_micros: i64,
}

pub(super) enum Verdict {
    /// Nothing needs to change: the ids are one person already, or a split overrides the merge.
    Settled(Warnings),
    /// Link `joiner`, which is neither linked nor identified, to the root of the other id.
    Attach { joiner: String, link: Link, last_seen: u64 },
    /// Both persons are identified, so refuse the merge, unless either root was linked meanwhile.
    Refuse { source_root: String, target_root: String },
    /// Both persons are identified, and the merge is forced.
    Join { from: String, link: Link },
}

impl Merge<'_> {
    pub fn judge(&self, source: &Head, target: &Head) -> Verdict {
        let (source_root, target_root) = (source.root(&self.source), target.root(self.target));
        let link =
            |root: &str, via: &str| Link { root: root.into(), via: via.into(), cause: self.cause };
        let mut tombstones = source.tombstone.iter().chain(&target.tombstone);
        if source_root == target_root {
            Verdict::Settled(Warnings::NONE)
        } else if tombstones
            .any(|it| it.at_micros >= self.known_at_micros || it.undone == self.cause.event)
        {
            Verdict::Settled(Warnings::CANNOT_MERGE_AFTER_SPLIT)
        } else if source.is_free() {
            let (joiner, last_seen) = (self.source.clone(), source.last_operation);
            Verdict::Attach { joiner, link: link(target_root, self.target), last_seen }
        } else if target.is_free() && self.cause.kind != MergeKind::Identify {
            let (joiner, last_seen) = (self.target.into(), target.last_operation);
            Verdict::Attach { joiner, link: link(source_root, &self.source), last_seen }
        } else if self.cause.kind == MergeKind::Forced {
            Verdict::Join { from: source_root.into(), link: link(target_root, self.target) }
        } else {
            Verdict::Refuse { source_root: source_root.into(), target_root: target_root.into() }
        }
    }
}

/// Decides the merges of `window` that can be applied together. Returns (position, verdict) pairs.
fn plan(window: &[Merge], mut ids: BTreeMap<&str, Entity>) -> Vec<(usize, Verdict)> {
    let (mut verdicts, mut unsure) = (Vec::new(), BTreeSet::<String>::new());
    for (position, merge) in window.iter().enumerate() {
        let pair = [&*merge.source, merge.target];
        if pair.iter().any(|id| unsure.contains(*id)) {
            // Stop here: a forced merge can move whole persons, so any later id may change.
            if merge.cause.kind == MergeKind::Forced {
                break;
            }
            unsure.extend(pair.map(String::from));
            continue;
        }
        let verdict = merge.judge(&ids[pair[0]].head, &ids[pair[1]].head);
        let root = match &verdict {
            Verdict::Settled(_) => None,
            Verdict::Attach { joiner, link, .. } => {
                unsure.insert(joiner.clone());
                Some(&link.root)
            }
            Verdict::Refuse { target_root, .. } => Some(target_root),
            Verdict::Join { .. } => {
                verdicts.extend((position == 0).then_some((position, verdict)));
                break;
            }
        };
        if let Some(root) = root.and_then(|root| ids.get_mut(&**root)) {
            root.head.is_identified = true;
        }
        verdicts.push((position, verdict));
    }
    verdicts
}

impl Project<'_> {
    /// Applies the merges. Returns each merge's event index and warnings.
    pub(super) async fn merge(
        &self,
        merges: Vec<Merge<'_>>,
    ) -> Result<Vec<(usize, Warnings)>, Error> {
        let (mut waiting, mut outcomes) = (VecDeque::from(merges), Vec::new());
        let (mut size, mut stalled) = (WINDOW, 0);
        while !waiting.is_empty() {
            let window = Vec::from_iter(waiting.drain(..size.min(waiting.len())));
            let settled = self.round(&window).await?;
            // Fit the window to the progress made, or dependent merges would each reread all of it.
            size = (settled.len() * 4).clamp(8, WINDOW);
            stalled = if settled.is_empty() { stalled + 1 } else { 0 };
            if stalled == MAX_STALLED_ROUNDS {
                return Err(Error::Unavailable("a merge keeps meeting conflicts".into()));
            }
            for (position, merge) in window.into_iter().enumerate().rev() {
                match settled.get(&position) {
                    Some(warnings) => outcomes.push((merge.index, *warnings)),
                    None => waiting.push_front(merge),
                }
            }
        }
        Ok(outcomes)
    }

    async fn round(&self, window: &[Merge<'_>]) -> Result<BTreeMap<usize, Warnings>, Error> {
        let ids = BTreeSet::from_iter(window.iter().flat_map(|it| [&*it.source, it.target]));
        let verdicts = plan(window, self.read(&Vec::from_iter(ids), Part::Head).await?);
        let (planned, mut settled, mut calls) = (verdicts.len(), BTreeMap::new(), Vec::new());
        for (position, verdict) in &verdicts {
            let at_micros = window[*position].cause.at_micros;
            match verdict {
                Verdict::Settled(warnings) => _ = settled.insert(*position, *warnings),
                Verdict::Attach { joiner, link, .. } => {
                    let member = Some(joiner.clone());
                    calls.push((self.key(&link.root), Op::Adopt { at_micros, member }));
                }
                Verdict::Refuse { source_root, target_root } => {
                    calls.push((self.key(target_root), Op::Adopt { at_micros, member: None }));
                    calls.push((self.key(source_root), Op::Read(Part::Head)));
                }
                Verdict::Join { .. } => {
                    let warnings = self.join(&window[*position]).await?;
                    return Ok(warnings.map(|it| (*position, it)).into_iter().collect());
                }
            }
        }

        let mut replies = self.owners.call(calls).await?.into_iter();
        let mut next_reply = || replies.next().expect("each call has a reply");
        let (mut links, mut linkers) = (Vec::new(), Vec::new());
        for (position, verdict) in verdicts {
            match verdict {
                Verdict::Attach { joiner, link, last_seen } => match next_reply().refusal {
                    None => {
                        links.push((self.key(&joiner), Op::Link { link, last_seen }));
                        linkers.push(position);
                    }
                    Some(Refusal::Full) => {
                        _ = settled.insert(position, Warnings::CANNOT_MERGE_TOO_MANY_IDS)
                    }
                    Some(Refusal::Conflict) => {}
                },
                Verdict::Refuse { .. } => {
                    let (target, source) = (next_reply(), next_reply());
                    if target.refusal.is_none() && source.entity.head.link.is_none() {
                        settled.insert(position, Warnings::CANNOT_MERGE_ALREADY_IDENTIFIED);
                    }
                }
                Verdict::Settled(_) | Verdict::Join { .. } => {}
            }
        }
        let linked = linkers.into_iter().zip(self.owners.call(links).await?);
        let linked = linked.filter(|(_, reply)| reply.refusal.is_none());
        settled.extend(linked.map(|(position, _)| (position, Warnings::NONE)));
        if settled.len() < planned {
            // A split or forced merge left unfinished by a crash may be what blocks these merges.
            self.finish_pending_operation().await?;
        }
        Ok(settled)
    }
}
