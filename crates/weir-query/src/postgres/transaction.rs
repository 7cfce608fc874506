//! A session's settings, and how a transaction keeps or undoes changes to them.

use pgwire::messages::response::TransactionStatus;
use weir_core::{Clock, SystemClock};
use weir_sql_functions::settings::{Settings, spelling};
use weir_sql_functions::{Error, MAX_NAME_BYTES, Result};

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
    savepoints: Vec<(String, Layers)>,
    started_at: Option<i64>,
}

impl Transaction {
    pub fn new(initial: Settings) -> Self {
        let layers = Layers { current: initial.clone(), lasting: initial.clone() };
        Self {
            status: TransactionStatus::Idle,
            before: initial.clone(),
            initial,
            layers,
            savepoints: Vec::new(),
            started_at: None,
        }
    }

    pub fn settings(&self) -> &Settings {
        &self.layers.current
    }

    /// The transaction's start, which `now()` returns. The first call sets it.
    pub fn start(&mut self) -> i64 {
        *self.started_at.get_or_insert_with(|| SystemClock.now().0)
    }

    pub fn set(&mut self, name: &str, value: Option<&str>, is_local: bool) -> Result<()> {
        let (name, Layers { current, lasting }) = (spelling(name), &mut self.layers);
        for settings in [current].into_iter().chain((!is_local).then_some(lasting)) {
            match value.or(self.initial.0.get(&name).map(String::as_str)) {
                Some(value) => settings.set(&name, value)?,
                None => _ = settings.0.remove(&name),
            }
        }
        Ok(())
    }

    pub fn reset_all(&mut self) {
        self.layers = Layers { current: self.initial.clone(), lasting: self.initial.clone() };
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
        self.savepoints.push((name.into(), self.layers.clone()));
        Ok(())
    }

    pub fn release(&mut self, name: &str) -> Result<()> {
        self.find(name).map(|at| self.savepoints.truncate(at))
    }

    pub fn roll_back_to(&mut self, name: &str) -> Result<()> {
        let at = self.find(name)?;
        self.savepoints.truncate(at + 1);
        (self.layers, self.status) =
            (self.savepoints[at].1.clone(), TransactionStatus::Transaction);
        Ok(())
    }

    fn find(&self, name: &str) -> Result<usize> {
        let missing =
            || Error::new("3B001", format!("savepoint {} does not exist", Error::quoted(name)));
        self.savepoints.iter().rposition(|it| it.0 == name).ok_or_else(missing)
    }
}
