//! Carrying orders out. Every step may be repeated, so a crash only delays it.
//!
//! From the moment that a node knows an order, it stores nothing that the order covers. So a purge
//! is final once all nodes know, and all that they had read by then is stored.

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
use weir_store::Removal;

use super::PATIENCE;
use crate::config::Role;
use crate::server::node::Node;

/// For each project, the hashes of erased ids with their orders.
type Doomed<'a> = BTreeMap<&'a str, BTreeMap<Uuid, &'a Order>>;

impl Node {
    pub async fn carry_out_erasures(&self) -> Result<()> {
        let waiting = self.erasures.up_to(Stage::Purged);
        if waiting.is_empty() {
            let is_due = self.parts.parquet.as_ref().is_some_and(|it| it.has_missed_erasures());
            return if is_due { self.purge(&[], Stage::Done).await } else { Ok(()) };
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
            settled = self.settle_under_all_orders() => {
                settled?;
                self.purge(&waiting, Stage::Done).await
            }
            new = impatience => self.purge(&new, Stage::Purged).await,
        }
    }

    async fn settle_under_all_orders(&self) -> Result<()> {
        let count = self.erasures.count();
        while self
            .reports
            .others()
            .iter()
            .any(|it| it.roles.contains(&Role::Pipeline) && it.erasures < count)
        {
            sleep(Duration::from_millis(200)).await;
        }
        self.watch.settle(|_| {}).await.map(drop).map_err(|cause| anyhow!(cause))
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
            self.watch.remove(Removal::Erased { all: &all, new: orders }).await?
        };
        if let Some(redb) = self.identity.redb.as_ref().filter(|_| !doomed.is_empty()) {
            redb.rewrite()?;
        }
        for (project, ids) in &doomed {
            self.erase_from_project(project, |id| {
                ids.contains_key(&derived_person_id(project, id))
            })
            .await?;
        }
        for order in orders.iter().filter(|_| stage == Stage::Done) {
            self.count_again(order).await?;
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
                        found.entry((order.at, order.stage)).or_default().insert(id.to_owned());
                    }
                }
                after = last.clone();
            }
            for ((at, stage), ids) in found {
                self.identity
                    .persons
                    .project(project)
                    .erase(&ids, at, stage == Stage::Purged)
                    .await?;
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
