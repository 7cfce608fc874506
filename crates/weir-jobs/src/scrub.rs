//! Checks the data directory for missing or damaged files while the server runs.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use parking_lot::Mutex;
use weir_identity::follower::Follower;
use weir_runtime::long_step;
use weir_store::summaries::Summaries;
use weir_watch::{Alert, Problem};

use crate::orders::ErasureBook;
use crate::reference::ReferenceData;
use crate::state::{Remedy, SUMMARIES, StateMonitor};

const LONGEST_REWRITE: Duration = Duration::from_secs(600);

pub struct Scrubber {
    pub state: Arc<StateMonitor>,
    pub erasures: Arc<ErasureBook>,
    pub references: Arc<ReferenceData>,
    pub follower: Arc<dyn Follower>,
    pub summaries: Arc<dyn Summaries>,
    pub findings: Mutex<Findings>,
}

#[derive(Clone, Default)]
pub struct Findings {
    missing: BTreeSet<String>,
    /// The project and the path of each missing snapshot.
    missing_snapshots: BTreeSet<(String, PathBuf)>,
    are_projects_damaged: bool,
}

impl Scrubber {
    /// Finds missing files and damaged pages that no query or event has met yet.
    pub fn check_files(&self) -> Result<()> {
        let (state, files) =
            (&self.state, self.follower.file().into_iter().chain(self.summaries.file()));
        // A scrub waits while its file is rewritten. Damage is reported through `fault`, not here.
        let _step = long_step(LONGEST_REWRITE);
        let failures =
            files.filter_map(|it| it.scrub_step().err().filter(|_| it.fault().is_none()));
        let failure = Vec::from_iter(failures).pop();
        let mut missing = state.inventory().missing(&state.dir)?;
        missing.retain(|path| state.layout.needs(path) && path != ErasureBook::DIR);
        let missing_snapshots = self.references.missing_snapshots();
        self.findings.lock().missing = missing;
        self.findings.lock().missing_snapshots = missing_snapshots;
        state.take_stock(self.erasures.count())?;
        failure.map_or(Ok(()), |cause| Err(anyhow::anyhow!(cause)))
    }

    /// Writes again the small documents that are damaged, where memory has their content.
    pub fn check_documents(&self) -> Result<()> {
        let (_step, are_damaged) = (long_step(LONGEST_REWRITE), self.state.check_documents()?);
        self.findings.lock().are_projects_damaged = are_damaged;
        self.erasures.repair_files()?;
        Ok(self.follower.repair_splits()?)
    }

    /// The problems that the checks found, except with persons, which `Identity::problems` reports.
    pub fn problems(&self) -> Vec<Problem> {
        let (state, mut problems) = (&self.state, Vec::new());
        let mut add = |path: &str, message| problems.push(Alert::StoreFault.about(path, message));
        let summaries = self.summaries.file().and_then(|it| it.fault());
        if let Some(fault) = &summaries {
            let message = format!(
                "The catalog and the counts of windows cannot be read: {fault}. No event is lost. \
                 Run `weir catalog rebuild`."
            );
            add(SUMMARIES, message);
        }
        let lost = state.lost();
        for path in lost.iter().filter(|it| *it != SUMMARIES || summaries.is_none()) {
            let advice = match Remedy::of(path) {
                Remedy::RebuildPersons => continue,
                Remedy::RebuildCatalog => {
                    "Names may be unlisted. Run `weir catalog rebuild`".into()
                }
                _ => format!(
                    "What it held is lost. To clear this, stop Weir and run `weir store accept-loss {path}`"
                ),
            };
            add(path, format!("{}. {advice}.", state.describe(path)));
        }
        let Findings { missing, missing_snapshots, are_projects_damaged } =
            self.findings.lock().clone();
        for path in missing.difference(&lost).filter(|it| !it.ends_with(".redb")) {
            let advice = "Put it back, or take a backup before the next start; see docs/damage.md";
            add(path, format!("{} while Weir ran. {advice}.", state.describe(path)));
        }
        if are_projects_damaged && !missing.contains("projects.json") {
            let message = "projects.json is damaged, and the next start would fail. Any change to \
                           the projects writes it again, such as `weir token create`.";
            add("projects.json", message.into());
        }
        for (project, path) in missing_snapshots {
            let message = format!(
                "{} is damaged or missing, and events of project `{project}` that need it wait. Put \
                 it back from a backup, or run `weir reference remove NAME --purge` and load it again.",
                path.display()
            );
            add(&path.display().to_string(), message);
        }
        problems
    }
}
