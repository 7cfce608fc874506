//! Carrying orders out. Every step may be repeated, so a crash only delays it.
//!
//! From the moment that a node knows an order, it stores nothing that the order covers. So a purge
//! is final once all nodes know, and all that they had read by then is stored. While a pipeline node
//! is missing, a purge is not final, and is done again when the node returns or is forgotten.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use tokio::task::block_in_place;
use tokio::time::sleep;
use uuid::Uuid;
use weir_core::erasure::{Order, Scope, Stage};
use weir_core::reference::{Kind, Lookup};
use weir_core::{Timestamp, derived_person_id};
use weir_identity::{EntityKey, Subject};
use weir_store::{Removal, StoreRemover};

use super::PATIENCE;
use crate::config::Role;
use crate::server::node::Node;
use crate::server::reports::Roster;

/// For each project, the hashes of erased ids with their orders.
type Doomed<'a> = BTreeMap<&'a str, BTreeMap<Uuid, &'a Order>>;

impl Node {
    pub async fn carry_out_erasures(&self) -> Result<()> {
        self.repeat_if_store_has_changed().await?;
        let (waiting, new) =
            (self.erasures.up_to(Stage::Purged), self.erasures.up_to(Stage::Ordered));
        if waiting.is_empty() || new.is_empty() && !self.missing_for_erasures().is_empty() {
            return match self.parts.parquet.as_ref().is_some_and(|it| it.has_missed_erasures()) {
                true => self.purge(&[], Stage::Done).await,
                false => self.compare_with_clickhouse().await,
            };
        }
        let impatience = async {
            loop {
                sleep(PATIENCE).await;
                if let new @ [_, ..] = &self.erasures.up_to(Stage::Ordered)[..] {
                    break new.to_vec();
                }
            }
        };
        tokio::select! {
            stage = self.settle_under_all_orders() => match stage? {
                _ if !self.is_first_pipeline() => Ok(()),
                Stage::Ordered => Ok(()),
                Stage::Purged => {
                    self.purge(&new, Stage::Purged).await?;
                    self.count_all_again(&new).await
                }
                Stage::Done => self.purge(&waiting, Stage::Done).await,
            },
            new = impatience => match self.is_first_pipeline() {
                true => self.purge(&new, Stage::Purged).await,
                false => Ok(()),
            },
        }
    }

    /// The names of the missing nodes that may still store what an order covers.
    pub(super) fn missing_for_erasures(&self) -> Vec<String> {
        unaware(&self.reports.roster(), self.erasures.count())
    }

    /// Returns the stage that a purge would reach now, or `Ordered` if this node leads no longer.
    async fn settle_under_all_orders(&self) -> Result<Stage> {
        let count = self.erasures.count();
        let stage = loop {
            let Some(roster) = self.roster_of_leader() else { return Ok(Stage::Ordered) };
            // Alone, settling waits for every batch. With peers, one may have lost its partition.
            let is_obeyed = !self.has_peers() || self.erasures.count_obeyed() >= count;
            if is_obeyed && roster.present.iter().all(|it| it.erasures >= count) {
                break if unaware(&roster, count).is_empty() { Stage::Done } else { Stage::Purged };
            }
            sleep(Duration::from_millis(200)).await;
        };
        self.watch.settle(|_| {}).await.map_err(|cause| anyhow!(cause))?;
        Ok(stage)
    }

    async fn purge(&self, orders: &[Arc<Order>], stage: Stage) -> Result<()> {
        let mut doomed = Doomed::new();
        for order in orders {
            if let Scope::Persons(ids) = &order.scope {
                doomed
                    .entry(&order.project)
                    .or_default()
                    .extend(ids.iter().map(|id| (*id, &**order)));
            }
        }
        // First, since it takes along what somebody who returns has set by then.
        self.erase_entities(&doomed).await?;
        let removed = {
            let (_removing, all) =
                (self.room.removing.lock().await, self.erasures.in_force.load_full());
            self.parts
                .store
                .remove(
                    Removal::Erased { all: &all, new: orders },
                    &weir_watch::committed(&self.parts.log.positions().await?),
                )
                .await?
        };
        self.take_stock();
        if !doomed.is_empty() {
            self.identity.purge_files().await?;
        }
        for (project, ids) in &doomed {
            self.erase_from_project(project, |id| {
                ids.contains_key(&derived_person_id(project, id))
            })
            .await?;
        }
        if stage == Stage::Done {
            self.count_all_again(orders).await?;
        }
        tracing::info!(
            orders = orders.len(),
            events = removed.events,
            items = removed.items,
            "erased"
        );
        let advance = |it: &Arc<Order>| Order {
            stage,
            removed: it.removed.plus(removed),
            ..Order::clone(it)
        };
        self.erasures.put(orders.iter().map(advance).collect()).await
    }

    /// An order has only hashes, so every key of the project is tried.
    async fn erase_entities(&self, doomed: &Doomed<'_>) -> Result<()> {
        for (&project, hashes) in doomed {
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

    /// From the senders that are forced to overflow, and from the snapshots that go by distinct id.
    async fn erase_from_project(&self, name: &str, is_erased: impl Fn(&str) -> bool) -> Result<()> {
        let projects = self.projects.current();
        let Ok(project) = projects.find(Some(name)) else { return Ok(()) };
        let lift = self.projects.change(|projects| {
            Ok(projects.reroute(Some(name), |routing| {
                routing.forced_senders.retain(|id| !is_erased(id));
                Ok(())
            })?)
        });
        lift.await?;

        let lookups = project.references.versions().iter().flat_map(|it| it.lookups.values());
        let by_id = lookups.filter(|Lookup { kind, by, .. }| *kind != Kind::GeoIp && by.is_none());
        for (id, lookup) in BTreeMap::from_iter(by_id.map(|it| (&it.snapshot.id, it))) {
            let (library, draft) = (&self.pipeline.library, self.new_draft());
            let rows = match block_in_place(|| library.copy_without(lookup, &draft, &is_erased)) {
                Ok(Some(rows)) => rows,
                Ok(None) => continue,
                // It is lost, or set aside as damaged, and there is no other copy to wait for.
                Err(_) if !self.reference.is_shared() && !library.path_of(id).try_exists()? => {
                    continue;
                }
                Err(error) => return Err(error.into()),
            };
            let new = self.keep_snapshot(draft, lookup.snapshot.taken_at, Some(rows)).await?;
            self.projects
                .change(|projects| Ok(projects.change_references(name, |it| it.replace(id, &new))?))
                .await?;
            self.discard_snapshot(id).await?;
        }
        Ok(())
    }

    async fn count_all_again(&self, orders: &[Arc<Order>]) -> Result<()> {
        for order in orders {
            self.count_again(order).await?;
        }
        Ok(())
    }

    /// Junk leaves the counts of closed windows too.
    async fn count_again(&self, Order { project, scope, .. }: &Order) -> Result<()> {
        let Scope::Events { filter, span: Some([first, last]) } = scope else { return Ok(()) };
        let start = self.closer.settings.start_of(*first);
        let times =
            self.whole_from().await?.map_or(start, |it| it.max(start))..Timestamp(last.0 + 1);
        self.parts.summaries.forget_counts(project, filter.name.as_deref(), times.clone()).await?;
        self.recompute(project, times).await.map(drop)
    }
}

fn unaware(roster: &Roster, orders: usize) -> Vec<String> {
    let nodes = roster.missing.iter().map(|(node, _)| node);
    let nodes = nodes.filter(|it| it.roles.contains(&Role::Pipeline) && it.erasures < orders);
    nodes.map(|it| it.name.clone()).collect()
}
