//! Import settings: the format of a file's rows, and the columns that make an event.

mod times;

use serde::{Deserialize, Serialize};

pub use self::times::{DateOrder, TimeFault, Times};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Source {
    #[default]
    Rows,
    Weir,
    PostHog,
    Segment,
    Mixpanel,
    Amplitude,
}

/// How a file's rows are read. The column names apply only to [`Source::Rows`].
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Columns {
    pub source: Source,
    /// A fixed event name for all rows, used in place of the column `event_from`.
    pub event: Option<String>,
    pub event_from: Option<String>,
    pub distinct_id_from: Option<String>,
    /// The column with the event's time. With `None`, events get the time of the import.
    pub timestamp_from: Option<String>,
    pub uuid_from: Option<String>,
    pub times: Times,
}
