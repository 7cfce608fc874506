use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Topic;

#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
pub struct PartitionId {
    pub topic: Topic,
    pub partition: u32,
}

impl fmt::Display for PartitionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.topic, self.partition)
    }
}

/// For each partition of one topic, the next offset to read.
pub type Offsets = BTreeMap<u32, u64>;

/// For some partitions of one topic, a range of offsets.
pub type Ranges = BTreeMap<u32, Range<u64>>;

/// For each topic and partition, the offset below which every record has been processed.
pub type Frontier = BTreeMap<Topic, Offsets>;

/// Records that were accepted, and that the log or the store cannot give back.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Loss {
    #[serde(flatten)]
    pub place: PartitionId,
    pub offsets: Range<u64>,
    pub cause: String,
}

impl fmt::Display for Loss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Range { start, end } = self.offsets;
        let last = end.saturating_sub(1);
        write!(f, "{} offsets {start} to {last}: {}", self.place, self.cause)
    }
}
