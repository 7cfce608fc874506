//! The assignment of partitions to members, and the phases of a handoff. No I/O.
//!
//! Any member may propose the next plan, and etcd accepts the first proposal. A handoff advances
//! only when every member has acknowledged its phase. A member whose lease expires drops out.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// A member's etcd lease id. A process that loses its lease rejoins as a new member.
pub type MemberId = i64;
pub type Members = BTreeMap<MemberId, Member>;

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    pub url: String,
    /// The bearer token that this member requires on calls.
    pub token: String,
    pub rank: Rank,
    /// The epoch of the latest plan that this member has applied.
    pub acknowledged: u64,
}

/// A member's priority as an owner. Partitions go only to members of the highest rank present.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Rank {
    /// Never owns a partition.
    Router,
    /// Cannot reach Kafka. It keeps its partitions only if no other node can either.
    CutOff,
    Pipeline,
    Identity,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Plan {
    pub epoch: u64,
    /// The member for each bucket of the jump hash.
    slots: Vec<MemberId>,
    pub owners: BTreeMap<u32, MemberId>,
    pub handoff: Option<Handoff>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Handoff {
    pub phase: Phase,
    targets: BTreeMap<u32, MemberId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    /// Routers hold back calls for the partitions that move.
    Stash,
    /// The old owners finish the calls in flight, and release the partitions.
    Drain,
    /// The new owners claim the partitions and replay their changelogs.
    Warm,
}

impl Plan {
    fn handoff_of(&self, partition: u32) -> Option<&Handoff> {
        let moves = |it: &&Handoff| it.targets.get(&partition) != self.owners.get(&partition);
        self.handoff.as_ref().filter(moves)
    }

    pub fn is_stashed(&self, partition: u32) -> bool {
        self.handoff_of(partition).is_some()
    }

    pub fn is_warming(&self) -> bool {
        self.handoff.as_ref().is_some_and(|handoff| handoff.phase == Phase::Warm)
    }

    /// The member that should hold the partition in the current phase.
    pub fn holder(&self, partition: u32) -> Option<MemberId> {
        match self.handoff_of(partition) {
            None | Some(Handoff { phase: Phase::Stash, .. }) => {
                self.owners.get(&partition).copied()
            }
            Some(Handoff { phase: Phase::Drain, .. }) => None,
            Some(Handoff { phase: Phase::Warm, targets }) => targets.get(&partition).copied(),
        }
    }

    pub fn involves(&self, member: MemberId) -> bool {
        let targets = self.handoff.iter().flat_map(|handoff| handoff.targets.values());
        self.owners.values().chain(targets).any(|id| *id == member)
    }

    /// The plan that should replace this one, or `None` if no change is due.
    pub fn next(&self, members: &Members, partitions: u32) -> Option<Self> {
        let mut next = Self { epoch: self.epoch + 1, ..self.clone() };
        match &mut next.handoff {
            Some(_) if members.values().any(|it| it.acknowledged != self.epoch) => return None,
            Some(Handoff { phase: phase @ Phase::Stash, .. }) => *phase = Phase::Drain,
            Some(Handoff { phase: phase @ Phase::Drain, .. }) => *phase = Phase::Warm,
            Some(Handoff { phase: Phase::Warm, .. }) => next.owners = next.handoff.take()?.targets,
            None => {
                next.fill_slots(members);
                let owner = |id| Some((id, *next.slots.get(jump_hash(id, next.slots.len()))?));
                let targets = BTreeMap::from_iter((0..partitions).filter_map(owner));
                next.handoff =
                    (targets != self.owners).then_some(Handoff { phase: Phase::Stash, targets });
                return (next.handoff.is_some() || next.slots != self.slots).then_some(next);
            }
        }
        Some(next)
    }

    /// Updates `slots` to the eligible members. Jump hash can drop only its last bucket, so a
    /// vacant slot goes to a new member or else to the last slot's member.
    fn fill_slots(&mut self, members: &Members) {
        let highest = members.values().map(|it| it.rank).max().filter(|rank| *rank > Rank::Router);
        let is_eligible =
            |id: &MemberId| members.get(id).is_some_and(|it| Some(it.rank) == highest);
        let is_new = |id: &MemberId| is_eligible(id) && !self.slots.contains(id);
        let mut new = Vec::from_iter(members.keys().copied().filter(is_new));
        for index in (0..self.slots.len()).rev() {
            if !is_eligible(&self.slots[index]) {
                match new.pop() {
                    Some(id) => self.slots[index] = id,
                    None => _ = self.slots.swap_remove(index),
                }
            }
        }
        self.slots.extend(new);
    }
}

/// Lamping and Veach's jump consistent hash.
fn jump_hash(partition: u32, buckets: usize) -> usize {
    let (mut state, mut bucket, mut next) = (u64::from(partition), 0, 0);
    while next < buckets {
        bucket = next;
        state = state.wrapping_mul(2_862_933_555_777_941_757).wrapping_add(1);
        next = ((bucket + 1) as f64 * ((1u64 << 31) as f64 / ((state >> 33) + 1) as f64)) as usize;
    }
    bucket
}

#[cfg(test)]
mod tests {
    use super::*;

    fn member(rank: Rank) -> Member {
        Member { url: String::new(), token: String::new(), rank, acknowledged: 0 }
    }

    fn settle(mut plan: Plan, members: &mut Members, partitions: u32) -> Plan {
        loop {
            members.values_mut().for_each(|member| member.acknowledged = plan.epoch);
            let Some(next) = plan.next(members, partitions) else { return plan };
            plan = next;
        }
    }

    #[test]
    fn a_join_moves_a_fair_share_and_only_to_the_newcomer() {
        let (mut plan, mut members) = (Plan::default(), Members::new());
        for count in 1..=8 {
            members.insert(-count, member(Rank::Identity));
            let next = settle(plan.clone(), &mut members, 4_096);
            let moved = next.owners.iter().filter(|(id, to)| plan.owners.get(id) != Some(to));
            let moved = Vec::from_iter(moved.map(|(_, to)| *to));
            assert!(moved.iter().all(|to| *to == -count));
            assert!((3_700..4_500).contains(&(moved.len() as i64 * count)), "{}", moved.len());
            plan = next;
        }
    }

    #[test]
    fn pipeline_nodes_own_partitions_only_while_there_is_no_identity_node() {
        let ranks = [Rank::Router, Rank::Pipeline, Rank::Identity];
        let (mut plan, mut members) = (Plan::default(), (0..).zip(ranks.map(member)).collect());
        for highest in [2, 1, 0] {
            plan = settle(plan, &mut members, 4);
            assert_eq!(
                Vec::from_iter(plan.owners.values()),
                vec![&highest; 4 * highest.min(1) as usize]
            );
            members.remove(&highest);
        }
    }

    #[test]
    fn a_node_that_is_cut_off_keeps_its_partitions_only_while_all_are() {
        let mut members = (0..).zip([Rank::Pipeline; 2].map(member)).collect();
        let before = settle(Plan::default(), &mut members, 16);
        members.values_mut().for_each(|it| it.rank = Rank::CutOff);
        assert_eq!(settle(before.clone(), &mut members, 16).owners, before.owners);
        members.insert(1, member(Rank::Pipeline));
        assert!(before.involves(0) && !settle(before, &mut members, 16).involves(0));
    }

    /// Members act on plans late and in any order, while others come and go.
    #[test]
    fn no_two_members_ever_hold_one_partition_and_none_is_routed_to_before_it_does() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut plan, mut members) = (Plan::default(), Members::new());
            let mut seen = BTreeMap::<MemberId, Plan>::new();
            for step in 0..400 {
                let someone = random.choice(members.keys().copied());
                match (random.u8(..20), someone) {
                    (0, _) | (_, None) => _ = members.insert(step, member(Rank::Identity)),
                    (1, Some(id)) => _ = (members.remove(&id), seen.remove(&id)),
                    (2..14, Some(id)) => {
                        members.get_mut(&id).unwrap().acknowledged = plan.epoch;
                        seen.insert(id, plan.clone());
                    }
                    _ => plan = plan.next(&members, 8).unwrap_or(plan),
                }
                for partition in 0..8 {
                    let holders = seen.iter().filter(|(id, it)| it.holder(partition) == Some(**id));
                    let holders = Vec::from_iter(holders.map(|(id, _)| id));
                    assert!(holders.len() <= 1, "seed {seed}");
                    let routes = seen.values().filter(|it| !it.is_stashed(partition));
                    let mut routes = routes.filter_map(|it| it.owners.get(&partition));
                    assert!(
                        routes.all(|to| !members.contains_key(to) || holders == [to]),
                        "seed {seed}"
                    );
                }
            }
        }
    }
}
