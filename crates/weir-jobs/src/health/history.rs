//! The last hour's event rates and freshness, for the console. A file keeps them across restarts.

use std::collections::VecDeque;
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use weir_api_types::Moment;
use weir_core::Timestamp;
use weir_fs::{Document, OsFs, SaveError};
use weir_watch::{Accounting, Status};

const STEP_SECONDS: u64 = 2;
const KEPT_SECONDS: i64 = 3_600;
const FORMAT: u32 = 1;

pub struct History {
    kept: Mutex<Kept>,
    /// Locked during a save, since two would share a draft.
    file: Mutex<Document>,
}

struct Kept {
    moments: VecDeque<Moment>,
    last: Option<(Timestamp, Accounting)>,
}

impl History {
    pub fn open(dir: &Path) -> Self {
        let file = Document::new(Arc::new(OsFs), dir, "history.json", FORMAT);
        let saved = file.load::<VecDeque<Moment>>().unwrap_or_else(|error| {
            tracing::warn!(%error, "the console's charts start empty");
            None
        });
        let mut moments = saved.unwrap_or_default();
        // An empty sample, so that no line is drawn through the time in which the server was down.
        let gap =
            moments.back().map(|it| Moment { at_seconds: it.at_seconds + 1, ..Moment::default() });
        moments.extend(gap);
        Self { kept: Mutex::new(Kept { moments, last: None }), file: file.into() }
    }

    pub fn save(&self) -> Result<(), SaveError> {
        self.file.lock().save(&self.after(0))
    }

    /// Records a sample. Its rates are `None` if the events have not been recounted since the last.
    pub fn note(&self, now: Timestamp, status: &Status) {
        let (Kept { moments, last }, at_seconds) =
            (&mut *self.kept.lock(), now.0.div_euclid(1_000_000));
        let since_last = moments.back().map(|it| at_seconds.abs_diff(it.at_seconds));
        if since_last.is_some_and(|it| it < STEP_SECONDS) {
            return;
        }
        let counted = status.counted_at.map(|at| (at, status.accounting));
        let rate = |term: fn(&Accounting) -> i64| {
            let ((then, old), (now, new)) = last.zip(counted).filter(|(old, new)| old.0 < new.0)?;
            let events = (term(&new) - term(&old)).max(0) as f64;
            Some((10.0 * events / now.since(then).as_secs_f64()).round() / 10.0)
        };
        let partitions = status.topics.iter().flat_map(|it| &it.partitions);
        moments.retain(|it| (at_seconds - KEPT_SECONDS..at_seconds).contains(&it.at_seconds));
        moments.push_back(Moment {
            at_seconds,
            accepted_rate: rate(|it| it.accepted),
            processed_rate: rate(|it| it.accepted - it.pending),
            stored_rate: rate(|it| it.stored),
            freshness_seconds: partitions.filter_map(|it| it.freshness_seconds).max(),
        });
        *last = counted;
    }

    pub fn after(&self, seconds: i64) -> Vec<Moment> {
        self.kept.lock().moments.iter().filter(|it| it.at_seconds > seconds).cloned().collect()
    }
}
