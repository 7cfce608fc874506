//! Erasing persons and deleting junk. Any node takes an order, and one carries all of them out.

mod book;
mod leftovers;
mod purge;
mod restores;
mod shared;
mod whom;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use tokio::time::{sleep, timeout};
use uuid::Uuid;
use weir_core::erasure::{Filter, Order, Removed, Scope, Stage};
use weir_core::{Timestamp, derived_person_id};
use weir_fs::{Fs, OsFs};
use weir_store::StoreRemover;

pub use self::book::ErasureBook;
use super::backup::STAGE;
use super::moving::MOVED_AWAY;
use super::node::Node;
use crate::api::{Erase, EraseRequest, Erased};
use crate::data_dir::{LOG_FOR_CLICKHOUSE, random_bytes};

pub const CHORE: &str = "erasing";
/// How long an erasure waits for a backlog. It is a duty, so it does not wait for ever.
const PATIENCE: Duration = Duration::from_secs(20);

impl Node {
    /// Has the pipeline ask for other nodes' erasures before it writes old events.
    pub fn share_erasures(self: &Arc<Self>) {
        if !self.has_peers() {
            return;
        }
        let node = self.clone();
        self.pipeline.share_erasures(Box::new(move || {
            let node = node.clone();
            Box::pin(async move { node.erasures.refresh().await.map_err(|it| format!("{it:#}")) })
        }));
    }

    /// Returns when what was stored is gone. The order stands even if the caller leaves before.
    pub async fn erase(
        &self,
        EraseRequest { project, what, is_dry_run }: EraseRequest,
    ) -> Result<Erased> {
        let mut report = Erased::default();
        let orders = match what {
            Erase::List(orders) => self.new_orders(orders)?,
            what => {
                let project = self.projects.current().find(project.as_deref())?.name.clone();
                // A pending event may link another id to the person.
                if let Ok(settled) = timeout(PATIENCE, self.watch.settle(|_| {})).await {
                    settled.map_err(|cause| anyhow!(cause))?;
                }
                let scope = self.scope_of(&project, what, &mut report).await?;
                if let (Scope::Events { filter, span: Some(span) }, false) = (&scope, is_dry_run) {
                    match twice(|| self.leftovers(&project, filter, *span)).await {
                        Ok(leftovers) => report.leftovers = leftovers,
                        Err(error) => report.warnings.push(format!(
                            "What these events did to persons stays, and cannot be listed ({error:#})."
                        )),
                    }
                }
                let (id, at) = (hex::encode(random_bytes::<16>()), self.clock.now());
                // A damaged store must not hold up an erasure.
                let dated_ahead = twice(|| self.dated_ahead(&project, &scope, at)).await.unwrap_or_else(|error| {
                    tracing::warn!(%error, "events that are dated ahead could not be looked for");
                    BTreeMap::new()
                });
                vec![Order {
                    dated_ahead,
                    id,
                    project,
                    at,
                    scope,
                    repeats: 0,
                    stage: Stage::Ordered,
                    removed: Removed::default(),
                }]
            }
        };
        report.orders = orders.len();
        if is_dry_run {
            return Ok(report);
        }
        let ids = Vec::from_iter(orders.iter().map(|it| it.id.clone()));
        if orders.iter().any(|it| matches!(it.scope, Scope::Events { .. })) {
            // Or an import that is resumed would pass over rows that are gone.
            self.imports.forget(None)?;
        }
        self.erasures.put(orders).await?;
        tracing::info!(orders = ids.len(), ids = report.distinct_ids, "an erasure was ordered");
        (report.is_done, report.removed) = (true, Removed::default());
        for id in ids {
            let order = loop {
                match self.erasures.get(&id).filter(|it| it.stage > Stage::Ordered) {
                    Some(order) => break order,
                    None => sleep(Duration::from_millis(50)).await,
                }
                if let Some(fault) = self.chores.problems().iter().find(|it| it.subject == CHORE) {
                    bail!("{} The erasure stands, and is tried again", fault.message);
                }
            };
            report.is_done &= order.stage == Stage::Done;
            report.removed = order.removed;
        }
        if !report.is_done {
            report.missing_nodes = self.missing_for_erasures();
        }
        Ok(Erased { log_until: self.log_until().await?, unsearched: self.unsearched()?, ..report })
    }

    fn new_orders(&self, mut orders: Vec<Order>) -> Result<Vec<Order>> {
        orders.retain(|order| self.erasures.get(&order.id).is_none());
        for order in &mut orders {
            ensure!(
                order.at <= self.clock.now().plus(Duration::from_secs(3_600)),
                "an erasure is dated {}",
                order.at
            );
            (order.repeats, order.stage, order.removed) = (0, Stage::Ordered, Removed::default());
        }
        Ok(orders)
    }

    async fn scope_of(&self, project: &str, what: Erase, report: &mut Erased) -> Result<Scope> {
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

    /// A clock that was fast must not let an import pass for what somebody did after returning.
    async fn dated_ahead(
        &self,
        project: &str,
        scope: &Scope,
        at: Timestamp,
    ) -> Result<BTreeMap<Uuid, Timestamp>> {
        let (Scope::Persons(ids), mut found) = (scope, BTreeMap::new()) else {
            return Ok(BTreeMap::new());
        };
        let sql = format!(
            "SELECT distinct_id, max({}) FROM events WHERE timestamp > {} GROUP BY 1",
            self.own_queries.micros("timestamp"),
            at.to_sql()
        );
        let mut answer = self.own_queries.run_despite_damage(sql, project);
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
        let queries = &self.own_queries;
        let (time, condition) =
            (queries.micros(columns[1]), filter.to_sql(columns, |it| queries.literal(it)));
        let sql =
            format!("SELECT count(*), min({time}), max({time}) FROM {table} WHERE {condition}");
        let rows = queries
            .run_despite_damage(sql, project)
            .next::<(u64, Option<i64>, Option<i64>)>()
            .await?;
        Ok(match rows.unwrap_or_default()[..] {
            [(count @ 1.., Some(first), Some(last))] => (count, Some([first, last].map(Timestamp))),
            _ => (0, None),
        })
    }

    /// Of a record that is stored by now.
    async fn log_until(&self) -> Result<Option<Timestamp>> {
        let mut longest =
            self.parts.disk_log.as_ref().map_or(Duration::ZERO, |_| self.room.log.longest_stay());
        for (_, review) in self.parts.log.review().await? {
            let Some(time) = review.retention.time else { return Ok(None) };
            longest = longest.max(time + review.retention.segment_time);
        }
        Ok(Some(self.clock.now().plus(longest)))
    }

    /// What is damaged or unused, and stays for an engineer to look at.
    fn unsearched(&self) -> Result<Vec<String>> {
        let (dir, uses_clickhouse) = (&self.parts.dir, self.parts.parquet.is_none());
        let mut paths =
            self.parts.parquet.as_ref().map_or(Ok(Vec::new()), |it| it.unsearchable_files())?;
        let (ours, other) = if uses_clickhouse {
            (LOG_FOR_CLICKHOUSE, "store")
        } else {
            ("log", LOG_FOR_CLICKHOUSE)
        };
        paths.extend(
            [MOVED_AWAY, STAGE, other].map(|it| dir.join(it)).into_iter().filter(|it| it.exists()),
        );
        let topics = self.parts.disk_log.iter().flat_map(|_| self.projects.current().topics());
        for dir in topics.map(|it| dir.join(ours).join(it.as_str())).chain([dir.join("reference")])
        {
            let names = OsFs.list(&dir)?;
            paths.extend(names.iter().filter(|it| it.ends_with(".damaged")).map(|it| dir.join(it)));
        }
        Ok(paths.iter().map(|it| it.display().to_string()).collect())
    }
}

/// The query that finds a part damaged fails, and the next one passes over it.
async fn twice<T, F: Future<Output = Result<T>>>(query: impl Fn() -> F) -> Result<T> {
    match query().await {
        Ok(answer) => return Ok(answer),
        Err(error) => tracing::debug!(%error, "a query for an erasure is tried again"),
    }
    query().await
}
