use serde::{Serialize, Serializer};

#[derive(Debug, Serialize)]
pub struct Finding {
    pub kind: Kind,
    /// Empty if it is about the whole topic.
    pub partitions: Vec<u32>,
    /// Three lines: what happened, what it means for the data, and what to do.
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Holes,
    AgedOut,
    AgingOut,
    Stalled,
    OpenTransaction,
    Rewound,
    Stale,
    Silent,
    DefaultRows,
    LagSkew,
    ByteSkew,
    EmptyKeys,
    Crc32Keys,
    SizeSpread,
}

impl Kind {
    /// The gravest first.
    pub const ALL: [Self; 14] = [
        Self::Holes,
        Self::AgedOut,
        Self::AgingOut,
        Self::Stalled,
        Self::OpenTransaction,
        Self::Rewound,
        Self::Stale,
        Self::Silent,
        Self::DefaultRows,
        Self::LagSkew,
        Self::ByteSkew,
        Self::EmptyKeys,
        Self::Crc32Keys,
        Self::SizeSpread,
    ];

    /// Scripts match on these, so they never change.
    pub fn name(self) -> &'static str {
        match self {
            Self::Holes => "holes",
            Self::AgedOut => "aged_out",
            Self::AgingOut => "aging_out",
            Self::Stalled => "stalled",
            Self::OpenTransaction => "open_transaction",
            Self::Rewound => "rewound",
            Self::Stale => "stale",
            Self::Silent => "silent",
            Self::DefaultRows => "default_rows",
            Self::LagSkew => "lag_skew",
            Self::ByteSkew => "byte_skew",
            Self::EmptyKeys => "empty_keys",
            Self::Crc32Keys => "crc32_keys",
            Self::SizeSpread => "size_spread",
        }
    }
}

impl Serialize for Kind {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}
