//! What `weir status` reports. Scripts depend on these names.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use weir_core::erasure::Removed;
use weir_core::{Loss, Timestamp, Topic};

use crate::{Health, Problem};

/// One partition's state over the last `health.window`. From best to worst.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Ok,
    Lagging,
    Rewound,
    Unknown,
    Stalled,
}

impl Verdict {
    pub const ALL: [Self; 5] =
        [Self::Ok, Self::Lagging, Self::Rewound, Self::Unknown, Self::Stalled];

    pub fn name(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Lagging => "lagging",
            Self::Rewound => "rewound",
            Self::Unknown => "unknown",
            Self::Stalled => "stalled",
        }
    }
}

/// Event counts. `accepted` comes from the log and the outcomes from the store, so they can differ.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Accounting {
    pub accepted: i64,
    pub stored: i64,
    pub duplicate: i64,
    pub quarantined: i64,
    pub filtered: i64,
    pub erased: i64,
    pub pending: i64,
    /// `accepted` minus all other counts: lost events or, if negative, a surplus in the store.
    pub unexplained: i64,
}

impl Accounting {
    pub fn terms(&self) -> [(&'static str, i64); 8] {
        [
            ("accepted", self.accepted),
            ("stored", self.stored),
            ("duplicate", self.duplicate),
            ("quarantined", self.quarantined),
            ("filtered", self.filtered),
            ("erased", self.erased),
            ("pending", self.pending),
            ("unexplained", self.unexplained),
        ]
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TopicStatus {
    pub topic: Topic,
    /// How many events the topic has accepted, including retries and replays.
    pub accepted: u64,
    pub pending: u64,
    /// The longest that any partition has had events waiting and none stored.
    pub seconds_without_progress: u64,
    /// How uneven the partitions were over the last minute or two, if enough events arrived.
    pub skew: Option<Skew>,
    /// The time until Kafka may delete the oldest pending event.
    pub seconds_until_deleted: Option<u64>,
    pub partitions: Vec<PartitionStatus>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PartitionStatus {
    pub partition: u32,
    pub verdict: Verdict,
    pub committed: u64,
    pub pending: u64,
    /// A lower bound on how long the oldest pending event has waited.
    pub lag_seconds: u64,
    /// The age of the newest canary (test event) that was read back from the store unchanged.
    pub freshness_seconds: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Skew {
    /// The busiest partition.
    pub partition: u32,
    /// The busiest partition's events, divided by the mean per partition.
    pub ratio: f64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Status {
    pub health: Health,
    pub problems: Vec<Problem>,
    pub accounting: Accounting,
    /// How many of the `stored` and `quarantined` events retention has since deleted.
    pub expired: Removed,
    pub topics: Vec<TopicStatus>,
    /// The latest offset ranges that the log accepted but could not deliver.
    pub losses: Vec<Loss>,
    /// The ranges that the audit has found missing from the store.
    pub missing: Vec<Loss>,
    /// When the figures were taken, if ever.
    pub counted_at: Option<Timestamp>,
}
