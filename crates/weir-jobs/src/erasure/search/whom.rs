//! Expands the ids to erase to whole persons, and rejects an email or name mistaken for an id.

use std::collections::{BTreeSet, HashMap};

use anyhow::{Result, ensure};
use serde::de::DeserializeOwned;
use uuid::Uuid;
use weir_api_types::{Erased, MAX_ERASED_AT_ONCE};
use weir_core::derived_person_id;
use weir_core::json::{Cursor, Kind};

use super::{Search, twice};

/// Bounds a query's `IN` list. ClickHouse takes 256 KiB, and sees the values escaped twice.
const MAX_LIST_BYTES: usize = 48 << 10;
const MAX_NAMED: usize = 20;
/// Properties whose value stands for a person, in lower case and with their letters alone. Any
/// other value, such as the `7` of an age, may equal an id by chance.
const NAMING_PROPERTIES: [&str; 10] = [
    "name",
    "fullname",
    "username",
    "login",
    "id",
    "userid",
    "customerid",
    "externalid",
    "mobile",
    "phonenumber",
];

/// A person who is not being erased, though a given value is their email, name or the like.
struct Holder {
    value: String,
    /// Such as `the email`.
    what: String,
    distinct_id: String,
}

/// What the stored events and persons say of the values.
#[derive(Default)]
struct Found {
    with_events: BTreeSet<String>,
    holders: Vec<Holder>,
}

impl Search {
    /// Returns the hashes of the given ids and of every other id that belongs to the same persons.
    pub(super) async fn hashes_of_persons(
        &self,
        project: &str,
        given: Vec<String>,
        report: &mut Erased,
    ) -> Result<BTreeSet<Uuid>> {
        ensure!(
            given.len() <= MAX_ERASED_AT_ONCE,
            "one command takes at most {MAX_ERASED_AT_ONCE} ids"
        );
        let ids = Vec::from_iter(given.iter().map(String::as_str));
        let persons = self.persons.project(project).persons_of(&ids).await?;
        let known = BTreeSet::from_iter(persons.values().flatten().cloned());
        let mut unknown =
            BTreeSet::from_iter(given.iter().filter(|it| !known.contains(*it)).cloned());
        let hashes =
            known.iter().chain(&unknown).map(|id| derived_person_id(project, id)).collect();

        // A damaged store must not hold up an erasure.
        let found = twice(|| self.look_up(project, &known, &unknown)).await;
        let Found { with_events, holders } = match found {
            Ok(found) => found,
            Err(error) => {
                report.warnings.push(format!(
                    "The store cannot be searched ({error:#}). So {} of the ids are not counted, and \
                     nobody has checked that none is a person's email or the like.",
                    std::mem::take(&mut unknown).len()
                ));
                Found::default()
            }
        };
        unknown.retain(|id| !with_events.contains(id));
        let (mistaken, others): (Vec<_>, Vec<_>) =
            holders.into_iter().partition(|it| unknown.contains(&it.value));
        ensure!(
            mistaken.is_empty(),
            "nothing was erased, because an erasure takes distinct ids:\n{}\nTo erase these persons, \
             give their distinct ids instead",
            describe(&mistaken, "is no distinct id, but").join("\n")
        );
        let shared = describe(&others, "is also").into_iter();
        report.warnings.extend(shared.map(|it| it + ", who stays."));
        report.persons = persons.len() + with_events.len();
        report.distinct_ids = known.len() + with_events.len();
        report.unknown_ids = unknown.into_iter().collect();
        Ok(hashes)
    }

    /// Searches the store for the given values. `known` are ids of persons; `rest` matched none.
    async fn look_up(
        &self,
        project: &str,
        known: &BTreeSet<String>,
        rest: &BTreeSet<String>,
    ) -> Result<Found> {
        let literals = Vec::from_iter(rest.iter().map(|it| self.sql.literal(it)));
        let rows = self.events_with(project, "distinct_id", "distinct_id", literals).await?;
        let with_events = BTreeSet::from_iter(rows.into_iter().map(|(id,): (String,)| id));

        // An email address used as a distinct id may also be a property of another person.
        let addresses = known.iter().chain(&with_events).filter(|it| it.contains('@'));
        let sought: HashMap<String, String> = (addresses.chain(rest.difference(&with_events)))
            .map(|it| (folded(it), it.clone()))
            .collect();
        let is_erased = |id: &String| known.contains(id) || rest.contains(id);
        let mut holders = Vec::new();
        let mut note = |text: &str, what: &str, distinct_id: &str| {
            holders.extend(sought.get(&folded(text)).map(|value| Holder {
                value: value.clone(),
                what: what.into(),
                distinct_id: distinct_id.into(),
            }));
        };
        if !sought.is_empty() {
            let sql = "SELECT person_id, distinct_ids, properties FROM persons";
            let mut answer = self.sql.run_despite_damage(sql.into(), project);
            while let Some(rows) = answer.next::<(String, Vec<String>, String)>().await? {
                for (person_id, ids, properties) in rows {
                    let is_root = |id: &&String| {
                        let derived = derived_person_id(project, id);
                        self.erasures.load().person_id(derived).to_string() == person_id
                    };
                    let root = ids.iter().skip(1).find(is_root).or(ids.first());
                    let Some(root) = root.filter(|_| !ids.iter().any(is_erased)) else {
                        continue;
                    };
                    note(&person_id, "the person_id", root);
                    ids.iter().for_each(|id| note(id, "another spelling of an id", id));
                    Cursor::new(properties.as_bytes()).value()?.for_each_member(|key, value| {
                        let name = String::from_utf8_lossy(&key.name()).into_owned();
                        if matches!(value.kind(), Kind::String | Kind::Number)
                            && names_a_person(&name, &value.text())
                        {
                            note(&value.text(), &format!("the {name:.100}"), root);
                        }
                    });
                }
            }
        }
        // Search events too, since a user with events but no person row also has a person_id.
        let uuids = sought.keys().filter_map(|it| it.parse::<Uuid>().ok());
        let literals = Vec::from_iter(uuids.map(|it| format!("'{it}'")));
        let columns = "person_id, distinct_id";
        let rows: Vec<(String, String)> =
            self.events_with(project, columns, "person_id", literals).await?;
        for (person_id, id) in rows.iter().filter(|(_, id)| !is_erased(id)) {
            note(person_id, "the person_id", id);
        }
        holders.sort_by(|a, b| (&a.value, &a.what).cmp(&(&b.value, &b.what)));
        holders.dedup_by(|a, b| {
            a.what == "the person_id" && (&a.value, &a.what) == (&b.value, &b.what)
        });
        Ok(Found { with_events, holders })
    }

    /// The distinct `columns` of the events for which `{test} IN (literals)` holds.
    pub(super) async fn events_with<T: DeserializeOwned>(
        &self,
        project: &str,
        columns: &str,
        test: &str,
        mut literals: Vec<String>,
    ) -> Result<Vec<T>> {
        let mut found = Vec::new();
        while let Some(mut list) = literals.pop() {
            while let Some(next) = literals.pop_if(|it| list.len() + it.len() < MAX_LIST_BYTES) {
                list.extend([",", &next]);
            }
            let sql = format!("SELECT DISTINCT {columns} FROM events WHERE {test} IN ({list})");
            let mut answer = self.sql.run_despite_damage(sql, project);
            while let Some(rows) = answer.next::<T>().await? {
                found.extend(rows);
            }
        }
        Ok(found)
    }
}

fn folded(text: &str) -> String {
    text.trim().to_lowercase()
}

fn names_a_person(name: &str, value: &str) -> bool {
    let name = String::from_iter(name.chars().filter(char::is_ascii_alphabetic)).to_lowercase();
    value.contains('@') || name.ends_with("phone") || NAMING_PROPERTIES.contains(&&*name)
}

fn describe(holders: &[Holder], verb: &str) -> Vec<String> {
    let named = holders.iter().take(MAX_NAMED).map(|Holder { value, what, distinct_id }| {
        format!("{value:?} {verb} {what} of the person with the id {distinct_id:?}")
    });
    let rest = (holders.len() > MAX_NAMED).then(|| {
        format!("The like holds in {} more cases, each of a person", holders.len() - MAX_NAMED)
    });
    named.chain(rest).collect()
}
