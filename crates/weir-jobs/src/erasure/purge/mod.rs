//! Executes erasure orders. Every step is idempotent, so a crash only delays an erasure.
//!
//! From the moment that a node knows an order, it stores nothing that the order covers. So a purge
//! is final once all nodes know, and all that they had read by then is stored. While a pipeline node
//! is missing, a purge is not final, and is done again when the node returns or is forgotten.

mod restores;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use tokio::time::sleep;
use uuid::Uuid;
use weir_core::derived_person_id;
use weir_core::erasure::{Order, Scope, Stage};
use weir_identity::{EntityKey, Subject};
use weir_runtime::{heartbeat, long_step};
use weir_store::Removal;
use weir_watch::Watch;

use super::PATIENCE;
use crate::cluster::Cluster;
use crate::identity::Identity;
use crate::orders::ErasureBook;
use crate::projects::ProjectBook;
use crate::reference::ReferenceData;
use crate::retention::{LONGEST_REMOVAL, Remover};
use crate::state::StateMonitor;
use crate::windows::WindowCloser;

/// For each project, the hashes of erased ids with their orders.
type ErasedHashes<'a> = BTreeMap<&'a str, BTreeMap<Uuid, &'a Order>>;

pub struct Purger {
    pub erasures: Arc<ErasureBook>,
    pub cluster: Arc<Cluster>,
    pub watch: Arc<Watch>,
    pub remover: Arc<Remover>,
    pub state: Arc<StateMonitor>,
    pub identity: Arc<Identity>,
    pub projects: Arc<ProjectBook>,
    pub references: Arc<ReferenceData>,
    pub windows: Arc<WindowCloser>,
    /// Describes the store in use. It changes when rows are moved to another store, or back.
    pub store_layout: serde_json::Value,
    pub checks: restores::Checks,
}

impl Purger {
    pub async fn carry_out_erasures(&self) -> Result<()> {
        self.repeat_if_store_has_changed().await?;
        let (waiting, new) =
            (self.erasures.up_to(Stage::Purged), self.erasures.up_to(Stage::Ordered));
        let unaware = self.cluster.roster().unaware_of(self.erasures.count());
        if waiting.is_empty() || new.is_empty() && !unaware.is_empty() {
            return match self.remover.store.has_missed_erasures() {
                true => self.purge(&[], Stage::Done).await,
                false => self.compare_with_store().await,
            };
        }
        let overdue = async {
            loop {
                sleep(PATIENCE).await;
                if let new @ [_, ..] = &self.erasures.up_to(Stage::Ordered)[..] {
                    break new.to_vec();
                }
            }
        };
        tokio::select! {
            stage = self.settle_under_all_orders() => match stage? {
                Stage::Done => self.purge(&waiting, Stage::Done).await,
                _ => {
                    self.purge(&new, Stage::Purged).await?;
                    self.count_all_again(&new).await
                }
            },
            new = overdue => self.purge(&new, Stage::Purged).await,
        }
    }

    /// Waits until all live nodes know every order and pending events are stored. Returns `Done`,
    /// or `Purged` if a missing node may not know an order, so that the purge must be repeated.
    async fn settle_under_all_orders(&self) -> Result<Stage> {
        let count = self.erasures.count();
        let stage = loop {
            let roster = self.cluster.roster();
            // In a cluster, also wait for our own batches that began under fewer orders. `settle`
            // misses such a batch if its partition has moved to another node.
            let is_applied = !self.erasures.has_peers()
                || roster.is_settled() && self.erasures.count_applied() >= count;
            if is_applied && roster.present.iter().all(|it| it.erasures >= count) {
                let is_final = roster.unaware_of(count).is_empty();
                break if is_final { Stage::Done } else { Stage::Purged };
            }
            heartbeat();
            sleep(Duration::from_millis(200)).await;
        };
        self.watch.settle(|_| {}).await.map_err(|cause| anyhow!(cause))?;
        Ok(stage)
    }

    async fn purge(&self, orders: &[Arc<Order>], stage: Stage) -> Result<()> {
        let (mut erased, _step) = (ErasedHashes::new(), long_step(LONGEST_REMOVAL));
        for order in orders {
            if let Scope::Persons(ids) = &order.scope {
                let hashes = ids.iter().map(|id| (*id, &**order));
                erased.entry(&order.project).or_default().extend(hashes);
            }
        }
        // Erase persons before the slow removal of events. This step also wipes what a user has set
        // since the erasure was ordered, so the sooner it runs, the less new data is lost.
        self.erase_entities(&erased).await?;
        let all = self.erasures.in_force.load_full();
        let removed = self.remover.remove(Removal::Erased { all: &all, new: orders }).await?;
        drop(all);
        self.state.try_take_stock(self.erasures.count());
        if !erased.is_empty() {
            self.identity.purge_files().await?;
        }
        for (project, ids) in &erased {
            let is_erased = |id: &str| ids.contains_key(&derived_person_id(project, id));
            self.erase_from_project(project, is_erased).await?;
        }
        if stage == Stage::Done {
            self.count_all_again(orders).await?;
        }
        let (events, items) = (removed.events, removed.items);
        tracing::info!(orders = orders.len(), events, items, "erased");
        let advance = |it: &Arc<Order>| Order {
            stage,
            removed: it.removed.plus(removed),
            ..Order::clone(it)
        };
        self.erasures.put(orders.iter().map(advance).collect()).await
    }

    /// Erases the ordered persons. An order holds only hashes of ids, so all ids are scanned.
    async fn erase_entities(&self, erased: &ErasedHashes<'_>) -> Result<()> {
        for (&project, hashes) in erased {
            self.identity.feeds.flush_all().await?;
            let (mut after, mut found) =
                (EntityKey::of_id(project, ""), BTreeMap::<_, BTreeSet<_>>::new());
            'keys: while let keys @ [.., last] =
                &self.identity.follower.keys_after(after.as_bytes()).await?[..]
            {
                for key in keys {
                    let Some((_, Subject::DistinctId(id))) =
                        key.parts().filter(|it| it.0 == project)
                    else {
                        break 'keys;
                    };
                    if let Some(order) = hashes.get(&derived_person_id(project, id)) {
                        let ids = found.entry((order.at, order.was_carried_out())).or_default();
                        ids.insert(id.to_owned());
                    }
                }
                after = last.clone();
            }
            for ((at, spares_new), ids) in found {
                self.identity.persons.project(project).erase(&ids, at, spares_new).await?;
            }
            self.identity.feeds.flush_all().await?;
        }
        Ok(())
    }

    /// Removes erased ids from the senders forced to overflow, and from snapshots keyed by distinct id.
    async fn erase_from_project(&self, name: &str, is_erased: impl Fn(&str) -> bool) -> Result<()> {
        let projects = self.projects.current();
        let Ok(project) = projects.find(Some(name)) else { return Ok(()) };
        let lift = self.projects.change(|projects| {
            Ok(projects.reroute(Some(name), |routing| {
                // A partition key may have an event's name after the id.
                let has_erased =
                    |key: &str| key.match_indices(':').any(|it| is_erased(&key[..it.0]));
                routing.forced_senders.retain(|key| !is_erased(key) && !has_erased(key));
                Ok(())
            })?)
        });
        lift.await?;
        self.references.erase(project, is_erased).await
    }

    /// Recounts the closed windows that had counted the deleted events.
    async fn count_all_again(&self, orders: &[Arc<Order>]) -> Result<()> {
        for Order { project, scope, .. } in orders.iter().map(AsRef::as_ref) {
            let (name, span) = match scope {
                Scope::Events { filter, span: Some(span) } => (filter.name.as_deref(), span),
                Scope::Rows { span: Some(span), .. } => (None, span),
                _ => continue,
            };
            self.windows.count_again(project, name, *span).await?;
        }
        Ok(())
    }
}
