//! What is worked out from events and kept beside them: the catalog, and the counts of windows.
//! Saving either again, or in another order, changes nothing.

use std::ops::Range;
use std::path::PathBuf;
use std::time::Duration;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use weir_core::{Timestamp, Windows};
use weir_fs::DatabaseFile;

use crate::Result;

/// The most properties with a changed type that `notable_definitions` returns.
pub const MAX_NOTABLE: usize = 100;
pub const MAX_DIRTY_WINDOWS: usize = 1_000;

#[async_trait]
pub trait Summaries: Send + Sync {
    async fn definitions(&self, projects: &[&str]) -> Result<Vec<Definition>>;

    /// The notes on names that went unlisted since `since`, and all types of the properties that
    /// gained a type since then. The definitions of one name are adjacent.
    async fn notable_definitions(&self, since: Timestamp) -> Result<Vec<Definition>>;

    /// Merges the definitions into the stored ones.
    async fn define(&self, definitions: &[Definition]) -> Result<()>;

    /// Removes the names that begin with `prefix`, and the notes on unlisted names.
    async fn forget(&self, project: &str, prefix: &str) -> Result<()>;

    async fn progress(&self) -> Result<Option<Progress>>;

    async fn set_progress(&self, progress: Progress) -> Result<()>;

    /// A count replaces a stored count that has an earlier cutoff, or the same and no more events.
    async fn save_counts(&self, counts: &[Count]) -> Result<()>;

    /// Deletes the counts of windows that start in `starts`, for one event name if it is given.
    async fn forget_counts(
        &self,
        project: &str,
        event: Option<&str>,
        starts: Range<Timestamp>,
    ) -> Result<()>;

    async fn mark(&self, marks: &[DirtyWindow]) -> Result<()>;

    /// At most [`MAX_DIRTY_WINDOWS`] of the marked windows.
    async fn marks(&self) -> Result<Vec<DirtyWindow>>;

    async fn unmark(&self, marks: &[DirtyWindow]) -> Result<()>;

    /// The latest cutoff among the counts of a window.
    async fn cutoff(
        &self,
        size: Duration,
        project: &str,
        start: Timestamp,
    ) -> Result<Option<Timestamp>>;

    /// The file that holds the summaries, if they are in the data directory.
    fn file(&self) -> Option<&DatabaseFile> {
        None
    }

    /// If [`Self::file`] is damaged, new summaries at `path` with whatever could be saved of it.
    fn salvage(&self, _path: PathBuf) -> Result<Option<Box<dyn Summaries>>, String> {
        Ok(None)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Definition {
    #[serde(flatten)]
    pub term: Term,
    #[serde(flatten)]
    pub seen: Seen,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Term {
    pub project: String,
    pub kind: Kind,
    pub name: String,
    /// The type of a property, or why names go unlisted.
    pub variant: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Event,
    Property,
    /// Stands for all names that were left out. The term's `name` is the kind of those names.
    Unlisted,
}

/// When a term was first and last seen, by `received_at`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Seen {
    pub first: Timestamp,
    pub first_sdk: String,
    pub last: Timestamp,
}

/// How far the closing of windows has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    pub windows: Windows,
    /// Counts assume that every event received before this time is stored.
    pub watermark: Timestamp,
    /// The start of the first open window.
    pub closed_until: Timestamp,
}

/// The count of the events of one name and window that were received before `cutoff`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Count {
    pub size: Duration,
    pub project: String,
    pub start: Timestamp,
    pub event: String,
    pub cutoff: Timestamp,
    pub events: u64,
    pub users: u64,
}

/// Says that events were stored in a window after it may have been counted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DirtyWindow {
    pub project: String,
    pub start: Timestamp,
    /// Tells the marks of one window apart.
    pub made_at: Timestamp,
    /// The earliest `received_at` among those events.
    pub received_at: Timestamp,
}

impl Kind {
    pub const ALL: [Self; 3] = [Self::Event, Self::Property, Self::Unlisted];

    pub fn name(self) -> &'static str {
        ["event", "property", "unlisted"][self as usize]
    }
}

impl Term {
    pub fn has_name_of(&self, other: &Self) -> bool {
        (&self.project, self.kind, &self.name) == (&other.project, other.kind, &other.name)
    }
}

impl Seen {
    pub fn merge(&mut self, other: Self) {
        self.last = self.last.max(other.last);
        if (other.first, &other.first_sdk) < (self.first, &self.first_sdk) {
            (self.first, self.first_sdk) = (other.first, other.first_sdk);
        }
    }
}

impl Progress {
    /// The progress before any window has closed.
    pub fn new(windows: Windows) -> Self {
        Self { windows, watermark: Timestamp::EARLIEST, closed_until: Timestamp::EARLIEST }
    }

    pub fn to_micros(self) -> [i64; 4] {
        let [size, lateness] =
            [self.windows.size, self.windows.lateness].map(|it| it.as_micros() as i64);
        [size, lateness, self.watermark.0, self.closed_until.0]
    }

    pub fn from_micros([size, lateness, watermark, closed_until]: [i64; 4]) -> Self {
        let [size, lateness] = [size, lateness].map(|it| Duration::from_micros(it as u64));
        let (watermark, closed_until) = (Timestamp(watermark), Timestamp(closed_until));
        Self { windows: Windows { size, lateness }, watermark, closed_until }
    }
}
