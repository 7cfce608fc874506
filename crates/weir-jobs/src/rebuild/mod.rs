//! `weir person rebuild` and `weir catalog rebuild`. Either may be interrupted and repeated.

mod stored;

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, Result, anyhow};
use tokio::sync::MutexGuard;
use weir_api_types::{PersonsChecked, Rebuilt};
use weir_core::erasure::InForce;
use weir_core::words::counted;
use weir_core::{Frontier, Timestamp};
use weir_fs::{Fs, OsFs};
use weir_identity::rebuild::Rebuild;
use weir_pipeline::Pipeline;
use weir_store::summaries::Progress;

use crate::data_dir::remove_dir;
use crate::identity::Identity;
use crate::projects::ProjectBook;
use crate::queries::Sql;
use crate::state::{Remedy, SUMMARIES, StateMonitor};
use crate::windows::WindowCloser;

pub const SCRATCH: &str = "rebuild";

pub struct Rebuilder {
    pub state: Arc<StateMonitor>,
    pub identity: Arc<Identity>,
    pub erasures: InForce,
    pub pipeline: Arc<Pipeline>,
    pub windows: Arc<WindowCloser>,
    pub projects: Arc<ProjectBook>,
    pub sql: Arc<Sql>,
    pub running: tokio::sync::Mutex<()>,
}

/// A rebuild's temporary directory. It is deleted on drop, since erasures do not search it.
struct Scratch<'a> {
    path: PathBuf,
    _only_one: MutexGuard<'a, ()>,
}

impl Drop for Scratch<'_> {
    fn drop(&mut self) {
        if let Err(error) = fs::remove_dir_all(&self.path) {
            tracing::warn!(%error, "the files of a rebuild stay until the next start");
        }
    }
}

impl Rebuilder {
    pub async fn check_persons(&self) -> Result<PersonsChecked> {
        let check = async {
            self.identity.check_file()?;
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
        let (owners, erasures) = (identity.router.clone(), self.erasures.clone());
        let mut rebuild =
            Rebuild::start((owners, &identity.feeds), erasures, &scratch.path).await?;
        let mut stored = stored::select(&self.sql);
        while let Some(rows) = stored.next().await? {
            let mut events = Vec::from_iter(rows.iter().map(stored::event_of));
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
        let old = &*self.windows.summaries;
        let draft = old.salvage(scratch.path.join("summaries.redb")).map_err(|it| anyhow!(it))?;
        let target = draft.as_deref().unwrap_or(old);

        let (census, mut stored) = (observers.catalog.census(), stored::select(&self.sql));
        while let Some(rows) = stored.next().await? {
            let events = Vec::from_iter(rows.iter().map(|row| stored::event_of(row).1));
            target.define(&census.definitions_of(&events)).await?;
            progress.fetch_add(events.len() as u64, Ordering::Relaxed);
        }
        let (mut differences, is_incomplete) = self.gaps_in_events().await?;
        if let Some((old, new)) = old.file().zip(draft.as_ref().and_then(|it| it.file())) {
            // Windows that have lost events to retention would be counted too low.
            if let Some(whole_from) = self.windows.whole_from().await? {
                let known =
                    target.progress().await?.unwrap_or(Progress::new(self.windows.settings));
                let closed_until = known.closed_until.max(whole_from);
                target.set_progress(Progress { closed_until, ..known }).await?;
            }
            // Mark the summaries lost until they are recounted, so that a crash midway is noticed.
            self.state.change(|inventory| {
                inventory.lost.insert(SUMMARIES.into());
                Ok(())
            })?;
            new.close();
            old.replace_with(new.path())?;
            *self.windows.state.progress.lock() = None;
        }
        if self.state.loss_of_summaries().is_some() {
            for project in self.projects.current().all() {
                let all_time = Timestamp::EARLIEST..Timestamp::LATEST;
                self.windows.recompute(&project.name, all_time).await?;
            }
            differences.push("The counts of closed windows now include their late events.".into());
        }
        self.state.note_rebuilt(Remedy::RebuildCatalog)?;
        Ok(Rebuilt { events: progress.load(Ordering::Relaxed), differences, is_incomplete })
    }

    fn scratch(&self) -> Result<Scratch<'_>> {
        let only_one = self.running.try_lock().ok().context("another rebuild is running")?;
        let path = self.state.dir.join(SCRATCH);
        remove_dir(&path)?;
        OsFs.create_dir_all(&path)?;
        Ok(Scratch { path, _only_one: only_one })
    }

    /// Notes on the events that a rebuild could not read, and whether some of them may come back.
    async fn gaps_in_events(&self) -> Result<(Vec<String>, bool)> {
        let (tally, mut gaps) = (self.windows.store.tally(&Frontier::new()).await?, Vec::new());
        if let expired @ 1.. = tally.expired.events {
            let events = counted(expired, "event");
            gaps.push(format!("Retention has deleted {events}, which took no part."));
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
