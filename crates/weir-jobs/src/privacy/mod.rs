//! Privacy requests: finding the persons that one is about, and all that is held on them.

mod export;
mod holdings;
mod matching;

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Result, ensure};
use serde_json::value::RawValue;
use weir_api_types::{Found, FoundPerson, MAX_FOUND, Sought};
use weir_core::derived_person_id;
use weir_core::erasure::InForce;
use weir_identity::Persons;

use self::matching::{Wanted, addresses_of, mentions};
use crate::queries::Sql;

const MAX_VALUE_BYTES: usize = 8 << 10;

pub struct Privacy {
    /// In users' dialect.
    pub sql: Arc<Sql>,
    pub persons: Arc<Persons>,
    pub erasures: InForce,
}

impl Privacy {
    pub async fn find(&self, project: &str, sought: Sought, is_thorough: bool) -> Result<Found> {
        let (mut found, value) = match sought {
            Sought::Ids(ids) => (self.with_ids(project, &ids).await?, None),
            Sought::Value(value) => (self.with(project, None, &value).await?, Some(value)),
            Sought::Property { name, value } => {
                (self.with(project, Some(&name), &value).await?, Some(value))
            }
        };
        if is_thorough {
            let subjects = found.persons.iter().filter(|it| it.is_subject);
            let addresses =
                subjects.flat_map(addresses_of).chain(value.filter(|it| it.contains('@')));
            let addresses = BTreeSet::from_iter(addresses.map(|it| it.trim().to_lowercase()));
            holdings::count(&self.sql, project, &addresses, &mut found).await?;
        }
        Ok(found)
    }

    async fn with(&self, project: &str, property: Option<&str>, value: &str) -> Result<Found> {
        ensure!(
            !value.trim().is_empty() && value.len() <= MAX_VALUE_BYTES,
            "a search takes a value of 1 to {MAX_VALUE_BYTES} bytes"
        );
        let wanted = Wanted::new(property, value);
        let ids = match property {
            None => self.ids_like(project, value).await?,
            Some(_) => Vec::new(),
        };
        let mut found = self.with_ids(project, &ids).await?;
        let text = "properties::text || array_to_string(distinct_ids, ' ') || person_id";
        let sql = format!(
            "SELECT person_id, distinct_ids, properties FROM persons WHERE {}",
            mentions(&self.sql, text, [wanted.value()])
        );
        let mut answer = self.sql.run_for_user(sql, project);
        while let Some(rows) = answer.next::<(String, Vec<String>, String)>().await? {
            for (person_id, distinct_ids, properties) in rows {
                let mut person =
                    unmatched(person_id, distinct_ids, RawValue::from_string(properties)?);
                wanted.mark(&mut person)?;
                let is_new = found.persons.iter().all(|it| it.person_id != person.person_id);
                if is_new && !person.matched_by.is_empty() {
                    found.persons.push(person);
                }
                // Those whom the value stands for must not be crowded out by those who only mention it.
                found.persons.sort_by_key(|it| !it.is_subject);
                found.has_more_persons |= found.persons.len() > MAX_FOUND;
                found.persons.truncate(MAX_FOUND);
            }
        }
        // Whoever has only events has no row in `persons`.
        if let (None, true, Ok(id)) =
            (property, found.persons.is_empty(), value.trim().parse::<uuid::Uuid>())
        {
            let sql = format!("SELECT distinct_id FROM events WHERE person_id = '{id}' LIMIT 1");
            let ids = self.sql.run_for_user(sql, project).next::<(String,)>().await?;
            let ids = Vec::from_iter(ids.into_iter().flatten().map(|it| it.0));
            found = self.with_ids(project, &ids).await?;
            found.persons.iter_mut().for_each(|it| it.matched_by = vec!["person_id".into()]);
        }
        Ok(found)
    }

    /// The distinct ids that a value may stand for. One that is an address may be in any case.
    async fn ids_like(&self, project: &str, value: &str) -> Result<Vec<String>> {
        let mut ids = BTreeSet::from([value, value.trim()].map(String::from));
        if value.contains('@') {
            let sql = format!(
                "SELECT DISTINCT distinct_id FROM events WHERE lower(trim(distinct_id)) = lower({}) \
                 LIMIT {}",
                self.sql.literal(value.trim()),
                MAX_FOUND + 1
            );
            let mut answer = self.sql.run_for_user(sql, project);
            while let Some(rows) = answer.next::<(String,)>().await? {
                ids.extend(rows.into_iter().map(|it| it.0));
            }
        }
        Ok(ids.into_iter().collect())
    }

    async fn with_ids(&self, project: &str, ids: &[String]) -> Result<Found> {
        let mut found = Found { has_more_persons: ids.len() > MAX_FOUND, ..Found::default() };
        for id in ids.iter().take(MAX_FOUND) {
            if found.persons.iter().any(|it| it.distinct_ids.contains(id)) {
                continue;
            }
            let person_id = |derived| self.erasures.load().person_id(derived).to_string();
            let person = match self.persons.project(project).show(id).await? {
                Some(person) => {
                    let ids = person.ids.into_iter().map(|it| it.distinct_id).collect();
                    unmatched(person_id(person.person_id), ids, person.properties)
                }
                None => {
                    let sql = format!(
                        "SELECT 1 FROM events WHERE distinct_id = {} LIMIT 1",
                        self.sql.literal(id)
                    );
                    if self.sql.run_for_user(sql, project).next::<(u8,)>().await?.is_none() {
                        continue;
                    }
                    let no_properties = RawValue::from_string("{}".into())?;
                    unmatched(
                        person_id(derived_person_id(project, id)),
                        vec![id.clone()],
                        no_properties,
                    )
                }
            };
            let matched_by = vec!["distinct_id".into()];
            found.persons.push(FoundPerson { matched_by, is_subject: true, ..person });
        }
        Ok(found)
    }
}

fn unmatched(
    person_id: String,
    distinct_ids: Vec<String>,
    properties: Box<RawValue>,
) -> FoundPerson {
    let (matched_by, is_subject, events) = Default::default();
    FoundPerson { person_id, distinct_ids, properties, matched_by, is_subject, events }
}
