//! Saved charts: one document in the metadata store.

use std::sync::Arc;

use anyhow::Result;
use weir_api_types::{Chart, ChartChange};
use weir_core::{Clock, SystemClock};
use weir_meta::{MetaStore, Single};

pub const DOCUMENT: &str = "charts";
const MAX_CHARTS_PER_PROJECT: usize = 1_000;
/// Each runs its queries when the dashboard opens.
const MAX_PINNED_PER_PROJECT: usize = 30;
const MAX_NAME_CHARS: usize = 200;
const MAX_DEFINITION_BYTES: usize = 16 << 10;

#[derive(Debug, thiserror::Error)]
pub enum ChartError {
    #[error("a chart's name has 1 to {MAX_NAME_CHARS} characters")]
    BadName,
    #[error("a chart's definition may have {MAX_DEFINITION_BYTES} bytes")]
    TooLarge,
    #[error("{0} has saved a chart of this name already")]
    Exists(String),
    #[error("there is no such chart. It may have been deleted")]
    Missing,
    #[error(
        "a project may have {MAX_CHARTS_PER_PROJECT} charts, and {MAX_PINNED_PER_PROJECT} pinned"
    )]
    TooMany,
}

pub struct Charts(Single<Vec<Chart>>);

impl Charts {
    pub fn new(meta: Arc<dyn MetaStore>) -> Self {
        Self(Single::new(meta, DOCUMENT))
    }

    pub async fn all(&self) -> Result<Arc<Vec<Chart>>> {
        self.0.read().await
    }

    pub async fn change(
        &self,
        who: &str,
        project: &str,
        name: &str,
        change: &ChartChange,
    ) -> Result<()> {
        self.0.change(|all| Ok(apply(all, who, project, name.trim(), change)?)).await
    }

    /// Takes over the charts of another metadata store. Of two with one name, this store's stays.
    pub async fn adopt(&self, from: Arc<dyn MetaStore>) -> Result<()> {
        let theirs = Self::new(from.clone()).all().await?;
        let add = |all: &mut Vec<Chart>| {
            for chart in theirs.iter() {
                let is_new =
                    !all.iter().any(|it| (&it.project, &it.name) == (&chart.project, &chart.name));
                all.extend(is_new.then(|| chart.clone()));
            }
            Ok(())
        };
        if !theirs.is_empty() {
            self.0.change(add).await?;
            from.delete(DOCUMENT).await?;
        }
        Ok(())
    }
}

fn apply(
    all: &mut Vec<Chart>,
    who: &str,
    project: &str,
    name: &str,
    change: &ChartChange,
) -> Result<(), ChartError> {
    let at = all.iter().position(|it| it.project == project && it.name == name);
    match (change, at) {
        (ChartChange::Save { replaces: false, .. }, Some(at)) => {
            return Err(ChartError::Exists(all[at].saved_by.clone()));
        }
        (ChartChange::Save { definition, .. }, _) => {
            if !(1..=MAX_NAME_CHARS).contains(&name.chars().count()) {
                return Err(ChartError::BadName);
            } else if definition.len() > MAX_DEFINITION_BYTES {
                return Err(ChartError::TooLarge);
            }
            let chart = Chart {
                project: project.into(),
                name: name.into(),
                definition: definition.clone(),
                is_pinned: at.is_some_and(|at| all[at].is_pinned),
                saved_by: who.into(),
                saved_at: SystemClock.now(),
            };
            match at {
                Some(at) => all[at] = chart,
                None => all.push(chart),
            }
        }
        (_, None) => return Err(ChartError::Missing),
        (ChartChange::Pin, Some(at)) => all[at].is_pinned = true,
        (ChartChange::Unpin, Some(at)) => all[at].is_pinned = false,
        (ChartChange::Delete, Some(at)) => _ = all.remove(at),
    }
    let own = || all.iter().filter(|it| it.project == project);
    let is_over = own().count() > MAX_CHARTS_PER_PROJECT
        || own().filter(|it| it.is_pinned).count() > MAX_PINNED_PER_PROJECT;
    let adds = matches!(change, ChartChange::Save { .. } | ChartChange::Pin);
    if adds && is_over { Err(ChartError::TooMany) } else { Ok(()) }
}
