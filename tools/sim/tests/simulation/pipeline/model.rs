//! A model of what was sent, acknowledged and delivered, and the invariants checked against it.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use weir_core::{RETRIES, Topic};
use weir_log::LogRecord;
use weir_watch::Accounting;

use super::events::{Kind, Sent, number_in};
use super::tables::Tables;

pub type Place = (Topic, u32, u64);

#[derive(Default)]
pub struct Model {
    /// Every event that was sent, indexed by its number.
    pub events: Vec<Sent>,
    /// Every record that a consumer was given, with its key and its event's number.
    delivered: BTreeMap<Place, (Option<Bytes>, usize)>,
    /// The records that the store was asked to write, and those that it has confirmed.
    offered: BTreeSet<Place>,
    confirmed: BTreeSet<Place>,
}

impl Model {
    pub fn invent(&mut self, kind: Kind, user: usize) -> usize {
        let (number, user) = (self.events.len(), format!("user{user}"));
        self.events.push(Sent { number, kind, user, is_acknowledged: false, failures: 0 });
        number
    }

    pub fn acknowledge(&mut self, numbers: &[usize]) {
        numbers.iter().for_each(|it| self.events[*it].is_acknowledged = true);
    }

    pub fn deliver(&mut self, topic: &Topic, record: &LogRecord) {
        let found = (record.key.clone(), number_in(&record.value));
        let place = (topic.clone(), record.partition, record.offset);
        let first = self.delivered.entry(place.clone()).or_insert(found.clone());
        assert_eq!(*first, found, "the offset of {place:?} was used twice");
    }

    pub fn offer(&mut self, places: &[Place]) {
        self.offered.extend(places.iter().cloned());
        for place @ (topic, partition, _) in places {
            let (key, number) = &self.delivered[place];
            // Only events go to workers, so other records may overtake events that wait.
            let is_event = |it: usize| !matches!(self.events[it].kind, Kind::Junk | Kind::Garbled);
            let mut earlier = self.delivered.range(&(topic.clone(), *partition, 0)..place);
            let passed = earlier.find(|(at, it)| it.0 == *key && !self.offered.contains(at));
            assert!(
                passed.is_none() || !is_event(*number),
                "{place:?} passed {passed:?} of its key"
            );
        }
    }

    pub fn confirm(&mut self, places: Vec<Place>) {
        self.confirmed.extend(places);
    }

    /// Checks what must hold at any moment, such as that no event is stored twice or altered.
    pub fn check_safe(&self, tables: &Tables) {
        let mut numbers = BTreeSet::new();
        for row in &tables.events {
            let sent = &self.events[number_in(row.properties.as_bytes())];
            assert!(numbers.insert(sent.number), "{sent:?} is stored twice");
            assert_eq!(
                (Some(&row.properties), &row.user, row.uuid),
                (sent.stored_properties().as_ref(), &sent.user, sent.uuid()),
                "{sent:?} is not stored as it should be"
            );
        }
        for (original, reason) in &tables.quarantine {
            let sent = &self.events[number_in(original)];
            let is_fit = match (sent.kind, &**reason) {
                (Kind::Junk, "missing_event") | (Kind::Garbled, "unreadable_record") => true,
                (Kind::Rejected, "rejected_by_worker") => true,
                (Kind::Oversized, "too_large_for_worker") => true,
                (_, reason) => reason == "retries_exhausted" && sent.failures > RETRIES,
            };
            assert!(is_fit, "{sent:?} is in quarantine as {reason}");
        }
        let gone = self.confirmed.iter().find(|it| !tables.receipts.contains_key(it));
        assert_eq!(gone, None, "the store has lost what it confirmed");
    }

    /// Checks what must hold once all offsets are committed: no acknowledged event is lost.
    pub fn check_complete(&self, tables: &Tables, accounts: &Accounting) {
        assert!(self.delivered.keys().eq(tables.receipts.keys()), "each record has one receipt");
        let filtered = tables.receipts.iter().filter(|(_, outcome)| *outcome == "filtered");
        let filtered = Vec::from_iter(filtered.map(|(place, _)| self.delivered[place].1));
        assert!(filtered.iter().all(|it| self.events[*it].kind == Kind::Filtered));
        let stored = tables.events.iter().map(|row| number_in(row.properties.as_bytes()));
        let quarantined = tables.quarantine.iter().map(|(original, _)| number_in(original));
        let ended = BTreeSet::from_iter(stored.chain(quarantined).chain(filtered.iter().copied()));
        let lost = self.events.iter().find(|it| it.is_acknowledged && !ended.contains(&it.number));
        assert!(lost.is_none(), "{lost:?} is lost");
        assert_eq!(
            [accounts.stored, accounts.quarantined, accounts.filtered, accounts.pending],
            [tables.events.len(), tables.quarantine.len(), filtered.len(), 0].map(|it| it as i64),
            "the accounts agree with the files"
        );
    }
}
