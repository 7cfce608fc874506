//! A transaction: the data that it sees, and how it keeps or undoes changes to settings and views.

use std::time::Duration;

use pgwire::messages::response::TransactionStatus;
use tokio::time::Instant;
use weir_core::{Clock, SystemClock};
use weir_sql_functions::settings::{DEFAULT_ISOLATION, ISOLATION, Settings, spelling};
use weir_sql_functions::{Error, MAX_NAME_BYTES, Result};
use weir_store::sql::Snapshot;

use super::views::ViewChanges;

const MAX_SAVEPOINTS: usize = 100;

#[derive(Clone)]
struct Layers {
    current: Settings,
    /// The settings that remain after a commit, which exclude changes by `SET LOCAL`.
    lasting: Settings,
}

/// A session's transaction state. Without `BEGIN`, a transaction ends at the next `ReadyForQuery`.
pub(super) struct Transaction {
    pub status: TransactionStatus,
    /// The settings that the client asked for when it connected.
    initial: Settings,
    before: Settings,
    layers: Layers,
    /// What only this session sees until the commit.
    pub views: ViewChanges,
    savepoints: Vec<(String, Layers, ViewChanges)>,
    started_at: Option<i64>,
    /// When the first query ran, and the data that it saw, until that expires.
    snapshot: Option<(Instant, Option<Snapshot>)>,
}

impl Transaction {
    pub fn new(initial: Settings) -> Self {
        let mut layers = Layers { current: initial.clone(), lasting: initial.clone() };
        let isolation = initial.0.get(DEFAULT_ISOLATION).cloned();
        layers.current.0.extend(isolation.map(|level| (ISOLATION.into(), level)));
        Self {
            status: TransactionStatus::Idle,
            before: initial.clone(),
            initial,
            layers,
            views: ViewChanges::default(),
            savepoints: Vec::new(),
            started_at: None,
            snapshot: None,
        }
    }

    pub fn settings(&self) -> &Settings {
        &self.layers.current
    }

    /// The transaction's start, which `now()` returns. The first call sets it.
    pub fn start(&mut self) -> i64 {
        *self.started_at.get_or_insert_with(|| SystemClock.now().0)
    }

    pub fn begin(&mut self, isolation: Option<&str>) -> Result<()> {
        self.start();
        self.status = TransactionStatus::Transaction;
        isolation.map_or(Ok(()), |level| self.set(ISOLATION, Some(level), true))
    }

    /// The data for the next query. From `REPEATABLE READ` up, it is what the first query saw.
    pub fn snapshot(&mut self, max_age: Duration) -> Result<Snapshot> {
        self.expire_snapshot(max_age);
        let is_repeatable = self.settings().is_repeatable()?;
        let first = || (Instant::now(), is_repeatable.then(Snapshot::default));
        match &self.snapshot.get_or_insert_with(first).1 {
            Some(snapshot) => Ok(snapshot.clone()),
            None if is_repeatable => {
                let message =
                    format!("snapshot too old: it is kept for {max_age:?} (query.timeout)");
                Err(Error::new("72000", message).hint("Begin a new transaction"))
            }
            None => Ok(Snapshot::default()),
        }
    }

    /// A snapshot keeps deleted and erased rows on disk, so an idle client must not hold it for long.
    pub fn expire_snapshot(&mut self, max_age: Duration) {
        if let Some((taken_at, snapshot)) = &mut self.snapshot {
            snapshot.take_if(|_| taken_at.elapsed() > max_age);
        }
    }

    pub fn set(&mut self, name: &str, value: Option<&str>, is_local: bool) -> Result<()> {
        let (name, Layers { current, lasting }) = (spelling(name), &mut self.layers);
        if name == ISOLATION && self.snapshot.is_some() && value != Some(current.get(ISOLATION)?) {
            let message = "SET TRANSACTION ISOLATION LEVEL must be called before any query";
            return Err(Error::new("25001", message));
        }
        let is_local = is_local || name == ISOLATION;
        for settings in [current].into_iter().chain((!is_local).then_some(lasting)) {
            match value.or(self.initial.0.get(&name).map(String::as_str)) {
                Some(value) => settings.set(&name, value)?,
                None => _ = settings.0.remove(&name),
            }
        }
        Ok(())
    }

    pub fn reset_all(&mut self) {
        let isolation = self.layers.current.0.remove_entry(ISOLATION);
        self.layers = Layers { current: self.initial.clone(), lasting: self.initial.clone() };
        self.layers.current.0.extend(isolation);
    }

    pub fn end(&mut self, commits: bool) {
        let kept = if commits { self.layers.lasting.clone() } else { self.before.clone() };
        *self = Self { initial: self.initial.clone(), ..Self::new(kept) };
    }

    pub fn fail(&mut self) {
        if self.status == TransactionStatus::Idle {
            self.end(false)
        } else {
            self.status = TransactionStatus::Error
        }
    }

    pub fn save(&mut self, name: &str) -> Result<()> {
        if self.savepoints.len() >= MAX_SAVEPOINTS || name.len() > MAX_NAME_BYTES {
            let message = format!(
                "a transaction may have {MAX_SAVEPOINTS} savepoints, with names of {MAX_NAME_BYTES} bytes"
            );
            return Err(Error::new("54000", message));
        }
        self.savepoints.push((name.into(), self.layers.clone(), self.views.clone()));
        Ok(())
    }

    pub fn release(&mut self, name: &str) -> Result<()> {
        self.find(name).map(|at| self.savepoints.truncate(at))
    }

    pub fn roll_back_to(&mut self, name: &str) -> Result<()> {
        let at = self.find(name)?;
        self.savepoints.truncate(at + 1);
        (_, self.layers, self.views) = self.savepoints[at].clone();
        self.status = TransactionStatus::Transaction;
        Ok(())
    }

    fn find(&self, name: &str) -> Result<usize> {
        let missing =
            || Error::new("3B001", format!("savepoint {} does not exist", Error::quoted(name)));
        self.savepoints.iter().rposition(|it| it.0 == name).ok_or_else(missing)
    }
}
