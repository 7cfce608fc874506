//! The versions of a project's reference data: the lookup tables that enrich its events.
//!
//! Invariants:
//! - A version's content never changes, unless a lookup is purged or a person erased.
//! - The version in force is the highest-numbered one whose `since` has passed.
//! - A version is dropped only when the log has no record from the time when it was last needed.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Timestamp;

pub const MAX_LOOKUPS: usize = 16;
pub const MAX_VERSIONS: usize = 2_000;
/// The most by which two nodes' clocks are assumed to differ.
const CLOCK_SLACK: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct References {
    /// Sorted by number. The last is never dropped, so that no number is used twice.
    versions: Vec<Version>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Version {
    pub number: u32,
    pub created_at: Timestamp,
    pub since: Timestamp,
    pub lookups: BTreeMap<String, Lookup>,
    /// When quarantine last held an item that was received while this version was in force.
    held_at: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lookup {
    pub kind: Kind,
    /// The property that holds the key. `None` is the event's distinct id.
    pub by: Option<String>,
    /// The prefix for the name of each property that the lookup adds.
    pub prefix: String,
    pub snapshot: Snapshot,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Table,
    GeoIp,
    /// A table of the listed person properties, which Weir refreshes automatically.
    Persons(Vec<String>),
}

/// An immutable file with a lookup's data.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Snapshot {
    pub id: String,
    pub taken_at: Timestamp,
    pub rows: Option<u64>,
    pub size: u64,
    pub crc32: u32,
}

#[derive(Debug, PartialEq)]
pub enum Availability<'a> {
    Here(&'a Version),
    /// Another node has made the version, and this node has not loaded it yet.
    Coming,
    Gone,
}

impl References {
    pub fn versions(&self) -> &[Version] {
        &self.versions
    }

    pub fn in_force(&self, at: Timestamp) -> Option<&Version> {
        self.versions.iter().rfind(|version| version.since <= at)
    }

    pub fn latest(&self, name: &str) -> Option<&Lookup> {
        self.versions.last()?.lookups.get(name)
    }

    pub fn snapshots(&self) -> impl Iterator<Item = &Snapshot> {
        self.versions.iter().flat_map(|it| it.lookups.values()).map(|it| &it.snapshot)
    }

    /// Looks up the version that an event names. Times are compared as well as numbers, since a
    /// project restored from an old backup has lost some versions and reuses their numbers.
    pub fn availability(&self, number: u32, received_at: Timestamp) -> Availability<'_> {
        let found = self.versions.binary_search_by_key(&number, |it| it.number);
        let is_later = |it: &Version| it.created_at > received_at.plus(CLOCK_SLACK);
        match found {
            Ok(index) if self.versions[index].since <= received_at => {
                Availability::Here(&self.versions[index])
            }
            Err(index)
                if index == self.versions.len() && !self.versions.last().is_some_and(is_later) =>
            {
                Availability::Coming
            }
            _ => Availability::Gone,
        }
    }

    /// Sets a lookup from `since` on, or removes it if `None`, and returns the new version's
    /// number. Each version scheduled for later is superseded by a copy with the same change.
    pub fn set(
        &mut self,
        name: &str,
        lookup: Option<&Lookup>,
        since: Timestamp,
        now: Timestamp,
    ) -> u32 {
        let first = self.versions.last().map_or(1, |it| it.number + 1);
        let starts =
            BTreeSet::from_iter(self.versions.iter().map(|it| it.since.max(since)).chain([since]));
        let new = Vec::from_iter((first..).zip(starts).map(|(number, since)| {
            let mut lookups = self.in_force(since).map(|it| it.lookups.clone()).unwrap_or_default();
            lookups.remove(name);
            lookups.extend(lookup.map(|it| (name.into(), it.clone())));
            Version { number, created_at: now, since, lookups, held_at: None }
        }));
        self.versions.extend(new);
        first
    }

    /// Removes a lookup from every version, including past ones.
    pub fn purge(&mut self, name: &str) {
        self.versions.iter_mut().for_each(|version| drop(version.lookups.remove(name)));
    }

    /// Replaces a snapshot in every version, including past ones.
    pub fn replace(&mut self, old_id: &str, new: &Snapshot) {
        let lookups = self.versions.iter_mut().flat_map(|it| it.lookups.values_mut());
        lookups.filter(|it| it.snapshot.id == old_id).for_each(|it| it.snapshot = new.clone());
    }

    /// Drops the versions that no replay can need. `is_quarantined` tells whether quarantine has an
    /// item received between two times. A replayed item re-enters the log, so its version is kept
    /// until the log starts after the last time that quarantine held such an item.
    pub fn expire(
        &mut self,
        log_start: Timestamp,
        is_quarantined: impl Fn(Timestamp, Timestamp) -> bool,
        now: Timestamp,
    ) {
        let mut end = None::<Timestamp>;
        for index in (0..self.versions.len()).rev() {
            let version = &mut self.versions[index];
            let since = version.since;
            if let Some(end) = end {
                if is_quarantined(since, end) {
                    version.held_at = Some(now);
                } else if version.held_at.unwrap_or(end).max(end) < log_start {
                    self.versions.remove(index);
                }
            }
            end = Some(end.map_or(since, |end| end.min(since)));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: i64 = 3_600_000_000;

    fn at(hour: i64) -> Timestamp {
        Timestamp(hour * HOUR)
    }

    fn set(references: &mut References, id: &str, since: i64, now: i64) -> u32 {
        let snapshot = Snapshot { id: id.into(), taken_at: at(now), rows: None, size: 0, crc32: 0 };
        let lookup = Lookup { kind: Kind::Table, by: None, prefix: String::new(), snapshot };
        references.set(&id[..1], Some(&lookup), at(since), at(now))
    }

    fn ids(version: &Version) -> String {
        version.lookups.values().map(|it| &*it.snapshot.id).collect()
    }

    fn numbers(references: &References) -> Vec<u32> {
        references.versions.iter().map(|it| it.number).collect()
    }

    #[test]
    fn a_load_before_a_version_that_is_due_at_midnight_outlasts_it_and_changes_no_number() {
        let mut references = References::default();
        set(&mut references, "p1", 0, 0);
        let due = set(&mut references, "p2", 24, 22);
        set(&mut references, "a1", 23, 23);
        let in_force = [22, 23, 24].map(|hour| ids(references.in_force(at(hour)).unwrap()));
        assert_eq!(in_force, ["p1", "a1p1", "a1p2"]);
        let Availability::Here(version) = references.availability(due, at(25)) else { panic!() };
        assert_eq!(ids(version), "p2");
    }

    #[test]
    fn an_unknown_version_is_waited_for_until_a_later_change_shows_that_it_will_not_come() {
        let mut references = References::default();
        assert_eq!(references.availability(1, at(5)), Availability::Coming);
        set(&mut references, "p1", 24, 4);
        assert_eq!(references.availability(3, at(5)), Availability::Coming);
        set(&mut references, "p2", 25, 6);
        assert_eq!(
            [2, 3].map(|it| references.availability(it, at(5))),
            [Availability::Gone, Availability::Gone]
        );
    }

    #[test]
    fn a_version_stays_while_the_log_or_quarantine_can_have_an_event_of_its_time() {
        let mut references = References::default();
        for (id, hour) in [("a1", 0), ("a2", 10), ("a3", 20), ("a4", 30)] {
            set(&mut references, id, hour, hour);
        }
        let has_item = |since, end| (since..end).contains(&at(5));
        references.expire(at(20), has_item, at(50));
        assert_eq!(numbers(&references), [1, 2, 3, 4]);
        references.expire(at(21), has_item, at(50));
        assert_eq!(numbers(&references), [1, 3, 4]);
        references.expire(at(50), |_, _| false, at(70));
        assert_eq!(numbers(&references), [1, 4]);
        references.expire(at(51), |_, _| false, at(71));
        assert_eq!(numbers(&references), [4]);
    }
}
