//! The current workers of each project.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::RwLock;
use weir_transform::{Calling, Invalid, Worker};

#[derive(Clone, Default, PartialEq, Eq)]
pub struct PoolSettings {
    pub urls: Vec<String>,
    pub secret: String,
    pub quarantines_when_down: bool,
}

#[derive(Default)]
pub struct Pool {
    pub settings: PoolSettings,
    pub workers: Vec<Arc<Worker>>,
}

pub struct Pools {
    calling: Arc<Calling>,
    by_project: RwLock<BTreeMap<String, Arc<Pool>>>,
}

impl Pools {
    pub fn new(calling: Calling) -> Self {
        Self { calling: calling.into(), by_project: RwLock::default() }
    }

    /// Builds a pool without putting it to use, so that its settings can be tried.
    pub fn draft(&self, project: &str, settings: PoolSettings) -> Result<Pool, Invalid> {
        let worker =
            |url: &String| Worker::new(self.calling.clone(), project, url, &settings.secret);
        Ok(Pool { workers: settings.urls.iter().map(worker).collect::<Result<_, _>>()?, settings })
    }

    pub fn set(&self, project: &str, settings: PoolSettings) -> Result<(), Invalid> {
        if self.of(project).settings != settings {
            let pool = Arc::new(self.draft(project, settings)?);
            self.by_project.write().insert(project.into(), pool);
        }
        Ok(())
    }

    pub fn of(&self, project: &str) -> Arc<Pool> {
        self.by_project.read().get(project).cloned().unwrap_or_default()
    }

    pub fn all(&self) -> BTreeMap<String, Arc<Pool>> {
        self.by_project.read().clone()
    }

    /// Each project that has workers down, with a message for the engineer on call.
    pub fn problems(&self) -> Vec<(String, String)> {
        let describe = |(project, pool): (String, Arc<Pool>)| {
            let down =
                Vec::from_iter(pool.workers.iter().filter_map(|it| Some((it, it.outage()?))));
            let meaning = if down.len() < pool.workers.len() {
                "The other workers take its events"
            } else if pool.settings.quarantines_when_down {
                "With none up, the project's events go to quarantine as `workers_down`"
            } else {
                "With none up, the project's events wait in the log. Nothing is lost"
            };
            let (worker, cause) = down.first()?;
            let (name, count) = (&worker.name, format!("{} of {}", down.len(), pool.workers.len()));
            let message = format!(
                "Workers of `{project}` are down ({count}), such as {name}: {cause}. {meaning}."
            );
            Some((project, message))
        };
        self.all().into_iter().filter_map(describe).collect()
    }
}
