//! Looking in the store for what an erasure or a deletion covers.

mod leftovers;
mod whom;

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use uuid::Uuid;
use weir_api_types::{Erase, Erased};
use weir_core::erasure::{Filter, InForce, Scope};
use weir_core::{Timestamp, derived_person_id};
use weir_identity::Persons;

use crate::queries::Sql;

pub struct Search {
    pub sql: Arc<Sql>,
    pub persons: Arc<Persons>,
    pub erasures: InForce,
}

impl Search {
    pub(super) async fn scope_of(
        &self,
        project: &str,
        what: Erase,
        report: &mut Erased,
    ) -> Result<Scope> {
        Ok(match what {
            Erase::Persons(ids) => {
                Scope::Persons(self.hashes_of_persons(project, ids, report).await?)
            }
            Erase::Events(filter) => {
                let (count, span) =
                    twice(|| self.matching(project, "events", ["event", "timestamp"], &filter))
                        .await?;
                report.removed.events = count;
                Scope::Events { filter, span }
            }
            Erase::Quarantine(filter) => {
                let columns = ["reason", "received_at"];
                report.removed.items =
                    twice(|| self.matching(project, "quarantine", columns, &filter)).await?.0;
                Scope::Quarantine(filter)
            }
            Erase::List(_) => unreachable!("a list has its scopes"),
        })
    }

    /// For each erased id, the latest event timestamp after `at`, as a fast client clock produces.
    /// If such events are imported later, they must not be mistaken for new activity by the person.
    pub(super) async fn dated_ahead(
        &self,
        project: &str,
        scope: &Scope,
        at: Timestamp,
    ) -> Result<BTreeMap<Uuid, Timestamp>> {
        let Scope::Persons(ids) = scope else { return Ok(BTreeMap::new()) };
        let sql = format!(
            "SELECT distinct_id, max({}) FROM events WHERE timestamp > {} GROUP BY 1",
            self.sql.micros("timestamp"),
            at.to_sql()
        );
        let (mut answer, mut found) = (self.sql.run_despite_damage(sql, project), BTreeMap::new());
        while let Some(rows) = answer.next::<(String, i64)>().await? {
            let rows =
                rows.iter().map(|(id, time)| (derived_person_id(project, id), Timestamp(*time)));
            found.extend(rows.filter(|(id, _)| ids.contains(id)));
        }
        Ok(found)
    }

    /// How many rows match, and their first and last time.
    async fn matching(
        &self,
        project: &str,
        table: &str,
        columns: [&str; 2],
        filter: &Filter,
    ) -> Result<(u64, Option<[Timestamp; 2]>)> {
        let queries = &self.sql;
        let (time, condition) =
            (queries.micros(columns[1]), filter.to_sql(columns, |it| queries.literal(it)));
        let sql =
            format!("SELECT count(*), min({time}), max({time}) FROM {table} WHERE {condition}");
        let mut answer = queries.run_despite_damage(sql, project);
        let rows = answer.next::<(u64, Option<i64>, Option<i64>)>().await?;
        Ok(match rows.unwrap_or_default()[..] {
            [(count @ 1.., Some(first), Some(last))] => (count, Some([first, last].map(Timestamp))),
            _ => (0, None),
        })
    }
}

/// Runs a query, retrying once: the first query to hit a damaged file fails, and the next skips it.
pub(super) async fn twice<T, F: Future<Output = Result<T>>>(query: impl Fn() -> F) -> Result<T> {
    match query().await {
        Ok(answer) => return Ok(answer),
        Err(error) => tracing::debug!(%error, "a query for an erasure is tried again"),
    }
    query().await
}
