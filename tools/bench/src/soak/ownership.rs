//! Which node owns which partition, as the nodes report it.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};

use super::cluster::Cluster;
use super::eventually;
use super::node::IDENTITY_PARTITIONS;

const TOPIC: &str = "events";

pub struct Ownership {
    pub events: Owners,
    pub persons: Owners,
}

/// Maps each partition to the node that owns it.
pub struct Owners(BTreeMap<u32, String>);

impl Ownership {
    /// Waits until the nodes that are up, and no others, share all partitions.
    pub fn settled(cluster: &Cluster) -> Result<Self> {
        eventually(|| Self::read(cluster)).context("the partitions have not settled")
    }

    fn read(cluster: &Cluster) -> Result<Self> {
        let (status, size) = (cluster.status()?, cluster.size());
        ensure!(status.nodes.len() == size, "{} of {size} nodes report", status.nodes.len());
        let topic = status.topics.iter().find(|it| it.topic == TOPIC).context("no topic yet")?;
        let assigned = |turn| {
            cluster.on_node(turn, |node| Ok((node.port.clone(), node.assigned_partitions(TOPIC)?)))
        };
        let events = (0..size).map(assigned).collect::<Result<_>>()?;
        let persons = status.nodes.into_iter().map(|it| (it.name, it.identity_partitions));
        Ok(Self {
            events: Owners::of(events, topic.partitions.len()).context("events")?,
            persons: Owners::of(persons.collect(), IDENTITY_PARTITIONS).context("persons")?,
        })
    }
}

impl Owners {
    fn of(shares: Vec<(String, Vec<u32>)>, partitions: usize) -> Result<Self> {
        let mut owners = BTreeMap::new();
        for (node, share) in &shares {
            ensure!(!share.is_empty(), "node {node} has no partition: {shares:?}");
            for partition in share {
                let other = owners.insert(*partition, node.clone());
                ensure!(other.is_none(), "partition {partition} has two owners: {shares:?}");
            }
        }
        ensure!(owners.len() == partitions, "not all {partitions} have an owner: {shares:?}");
        Ok(Self(owners))
    }

    pub fn moved_since(&self, before: &Self) -> usize {
        self.0.iter().filter(|(partition, node)| before.0.get(partition) != Some(node)).count()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn partitions_are_settled_only_if_each_has_one_owner_and_each_node_has_some() {
        let of = |a: &[u32], b: &[u32]| {
            Owners::of(vec![("a".into(), a.into()), ("b".into(), b.into())], 3)
        };
        assert!(of(&[0, 1, 2], &[]).is_err());
        assert!(of(&[0, 1], &[1, 2]).is_err());
        assert!(of(&[0], &[2]).is_err());
        assert_eq!(of(&[0], &[1, 2]).unwrap().moved_since(&of(&[0, 1], &[2]).unwrap()), 1);
    }
}
