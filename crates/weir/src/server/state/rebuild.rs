//! `weir person rebuild` and `weir catalog rebuild`. Either may be interrupted and repeated.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::{fs, io};

use anyhow::{Context, Result, anyhow};
use tokio::sync::MutexGuard;
use weir_core::words::counted;
use weir_core::{Frontier, Timestamp};
use weir_fs::{Fs, OsFs};
use weir_identity::rebuild::Rebuild;
use weir_store::summaries::{Progress, Summaries};
use weir_store_parquet::summaries::EmbeddedSummaries;

use super::inventory::{Remedy, SUMMARIES};
use super::stored::StoredEvents;
use crate::api::{PersonsChecked, Rebuilt};
use crate::server::node::Node;

const SCRATCH: &str = "rebuild";

/// It is deleted with this, since no erasure reaches it.
struct Scratch<'a> {
    path: PathBuf,
    _only_one: MutexGuard<'a, ()>,
}

pub fn clear_scratch(data: &Path) -> io::Result<()> {
    let path = data.join(SCRATCH);
    if path.try_exists()? { fs::remove_dir_all(path) } else { Ok(()) }
}

impl Drop for Scratch<'_> {
    fn drop(&mut self) {
        if let Err(error) = fs::remove_dir_all(&self.path) {
            tracing::warn!(%error, "the files of a rebuild stay until the next start");
        }
    }
}

impl Node {
    pub async fn check_persons(&self) -> Result<PersonsChecked> {
        let check = async {
            self.identity
                .redb
                .iter()
                .try_for_each(|it| it.file.check())
                .map_err(|it| anyhow!(it))?;
            self.identity.feeds.flush_all().await?;
            anyhow::Ok(weir_identity::rebuild::check(&*self.identity.follower).await?)
        };
        let checked = check.await;
        match self.identity.follower.fault() {
            Some(fault) => Ok(PersonsChecked::Damaged(fault)),
            None => checked.map(PersonsChecked::Whole),
        }
    }

    pub async fn rebuild_persons(&self, progress: &AtomicU64) -> Result<Rebuilt> {
        let (scratch, identity) = (self.scratch()?, &self.identity);
        self.check_persons().await?;
        let (owners, erasures) = (identity.router.clone(), self.erasures.in_force.clone());
        let mut rebuild = Rebuild::start(
            (owners, &identity.feeds),
            identity.redb.as_deref(),
            erasures,
            &scratch.path,
        )
        .await?;
        let mut stored = StoredEvents::of(self);
        while let Some(events) = stored.next().await? {
            let mut events = events.decode()?;
            rebuild.add(&mut events).await?;
            progress.fetch_add(events.len() as u64, Ordering::Relaxed);
        }
        let outcome = rebuild.finish().await?;
        self.state.note_rebuilt(Remedy::RebuildPersons)?;
        tracing::info!(?outcome, "rebuilt the persons");

        let (mut differences, is_incomplete) = self.gaps_in_events().await?;
        let mut note = |applies: bool, text: &str| differences.extend(applies.then(|| text.into()));
        note(
            outcome.is_from_scratch,
            "What no stored event tells of may be gone: persons that were imported as persons, and \
             the effects of deleted events. Import those persons again.",
        );
        note(
            outcome.lacks_splits,
            "splits.json was lost too, so persons that were split may be merged again.",
        );
        note(
            outcome.refused_merges > 0,
            &format!(
                "{} could not be made again, since both ids belong to identified persons.",
                counted(outcome.refused_merges, "merge")
            ),
        );
        Ok(Rebuilt { events: outcome.events, differences, is_incomplete })
    }

    pub async fn rebuild_catalog(&self, progress: &AtomicU64) -> Result<Rebuilt> {
        let scratch = self.scratch()?;
        let observers = self.pipeline.observers.as_ref().context("run it on a pipeline node")?;
        let old = self.parts.embedded_summaries.as_deref().filter(|it| it.file.check().is_err());
        let draft = old.map(|old| old.file.draft(scratch.path.join("summaries.redb")));
        let draft = draft.transpose().map_err(|cause| anyhow!(cause))?;
        let draft = draft.map(|(file, _)| EmbeddedSummaries { file });
        let target = draft.as_ref().map_or(&*self.parts.summaries, |it| it as &dyn Summaries);

        let (census, mut stored) = (observers.catalog.census(), StoredEvents::of(self));
        while let Some(events) = stored.next().await? {
            let events = Vec::from_iter(events.decode()?.into_iter().map(|(_, event)| event));
            target.define(&census.definitions_of(&events)).await?;
            progress.fetch_add(events.len() as u64, Ordering::Relaxed);
        }
        let (mut differences, is_incomplete) = self.gaps_in_events().await?;
        if let Some((old, draft)) = old.zip(draft.as_ref()) {
            // Windows that have lost events to retention would be counted too low.
            if let Some(whole_from) = self.whole_from().await? {
                let known = draft.progress().await?.unwrap_or(Progress::new(self.closer.settings));
                let closed_until = known.closed_until.max(whole_from);
                draft.set_progress(Progress { closed_until, ..known }).await?;
            }
            // Until the windows are counted again, which a crash must not cut short unseen.
            self.state.change(|inventory| {
                inventory.lost.insert(SUMMARIES.into());
                Ok(())
            })?;
            draft.file.close();
            old.file.replace_with(draft.file.path())?;
            *self.closer.progress.lock() = None;
        }
        if self.state.loss_of_summaries().is_some() {
            for project in self.projects.current().all() {
                self.recompute(&project.name, Timestamp::EARLIEST..Timestamp::LATEST).await?;
            }
            differences.push("The counts of closed windows now include their late events.".into());
        }
        self.state.note_rebuilt(Remedy::RebuildCatalog)?;
        Ok(Rebuilt { events: progress.load(Ordering::Relaxed), differences, is_incomplete })
    }

    fn scratch(&self) -> Result<Scratch<'_>> {
        let only_one =
            self.state.rebuilding.try_lock().ok().context("another rebuild is running")?;
        let path = self.state.dir.join(SCRATCH);
        clear_scratch(&self.state.dir)?;
        OsFs.create_dir_all(&path)?;
        Ok(Scratch { path, _only_one: only_one })
    }

    /// Also whether the store lacks events that may come back.
    async fn gaps_in_events(&self) -> Result<(Vec<String>, bool)> {
        let (tally, mut gaps) = (self.parts.store.tally(&Frontier::new()).await?, Vec::new());
        if let expired @ 1.. = tally.expired.events {
            gaps.push(format!(
                "Retention has deleted {}, which took no part.",
                counted(expired, "event")
            ));
        }
        let has_fault = !tally.problems.is_empty() || !tally.missing.is_empty();
        if has_fault {
            gaps.push(
                "The store has a fault, so events may be missing. See `weir status`, and rebuild \
                 again once they are back."
                    .into(),
            );
        }
        Ok((gaps, has_fault))
    }
}
