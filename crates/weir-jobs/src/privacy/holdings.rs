//! How much is held on persons, and where their addresses stand in what is somebody else's.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use weir_api_types::{Found, MAX_FOUND, Mention};
use weir_core::erasure::{Erasures, Order, Scope, Stage};
use weir_core::{Clock, Record, Rejected, SystemClock, Timestamp, derived_person_id};

use super::matching::{has_address, mentions};
use crate::queries::Sql;

/// More addresses than these would make a search too slow and its query too long.
const MAX_ADDRESSES: usize = 100;

/// Tells the items in quarantine that an erasure of some ids would remove.
pub(super) struct Items<'a> {
    project: &'a str,
    erasures: Erasures,
}

impl<'a> Items<'a> {
    pub fn of<'i>(project: &'a str, ids: impl Iterator<Item = &'i String>) -> Self {
        let mut erasures = Erasures::default();
        erasures.add(&Order {
            id: String::new(),
            project: project.into(),
            at: SystemClock.now(),
            scope: Scope::Persons(ids.map(|id| derived_person_id(project, id)).collect()),
            dated_ahead: BTreeMap::new(),
            repeats: 0,
            stage: Stage::Ordered,
            removed: Default::default(),
        });
        Self { project, erasures }
    }

    pub fn has(&self, source: &str, original: &str) -> bool {
        let (received_at, key_name, reason, detail, request) = Default::default();
        let (project, original) = (self.project, original.as_bytes());
        let item =
            Rejected { received_at, project, key_name, source, reason, detail, original, request };
        self.erasures.covers(&Record::Rejected(item), false)
    }
}

pub(super) async fn count(
    sql: &Sql,
    project: &str,
    addresses: &BTreeSet<String>,
    found: &mut Found,
) -> Result<()> {
    let ids = Vec::from_iter(found.persons.iter().map(|it| sql.literal(&it.person_id))).join(", ");
    if !ids.is_empty() {
        let query =
            format!("SELECT person_id, count(*) FROM events WHERE person_id IN ({ids}) GROUP BY 1");
        let counts = sql.run(query, Some(project)).next::<(String, u64)>().await?;
        let counts = BTreeMap::from_iter(counts.into_iter().flatten());
        for person in &mut found.persons {
            person.events = Some(counts.get(&person.person_id).copied().unwrap_or(0));
        }
    }
    found.has_more_mentions = addresses.len() > MAX_ADDRESSES;
    let addresses = Vec::from_iter(addresses.iter().take(MAX_ADDRESSES).map(String::as_str));
    let is_in = |text: &str| addresses.iter().any(|it| has_address(text, it));
    let subjects = found.persons.iter().filter(|it| it.is_subject);
    let own_ids = BTreeSet::from_iter(subjects.flat_map(|it| it.distinct_ids.iter().cloned()));

    let items = Items::of(project, own_ids.iter());
    let mut answer = sql.run("SELECT source, original FROM quarantine".into(), Some(project));
    while let Some(rows) = answer.next::<(String, String)>().await? {
        for (source, original) in rows {
            let is_theirs = items.has(&source, &original);
            found.items += u64::from(is_theirs);
            found.items_with_mentions += u64::from(!is_theirs && is_in(&original));
        }
    }
    if addresses.is_empty() {
        return Ok(());
    }
    let text = "distinct_id || ' ' || event || ' ' || properties::text";
    let condition = mentions(sql, text, addresses.iter().copied());
    let query = format!(
        "SELECT distinct_id, event, uuid, epoch_us(timestamp), {text} FROM events WHERE {condition}"
    );
    let (mut answer, mut all) = (sql.run(query, Some(project)), BTreeMap::new());
    while let Some(rows) = answer.next::<(String, String, String, i64, String)>().await? {
        let rows = rows.into_iter().filter(|it| !own_ids.contains(&it.0) && is_in(&it.4));
        for (distinct_id, event, uuid, micros, _) in rows {
            let (key, latest) = ((distinct_id.clone(), event.clone()), Timestamp(micros));
            if all.len() >= MAX_FOUND && !all.contains_key(&key) {
                found.has_more_mentions = true;
                continue;
            }
            let mention =
                all.entry(key).or_insert(Mention { distinct_id, event, events: 0, latest, uuid });
            (mention.events, mention.latest) = (mention.events + 1, mention.latest.max(latest));
        }
    }
    found.mentions = all.into_values().collect();
    Ok(())
}
