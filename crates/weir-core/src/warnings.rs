use std::ops::{BitOr, BitOrAssign};

/// What Weir had to change in an event to store it. The bits are part of the record format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Warnings(pub u32);

const NAMES: [&str; 6] = [
    "invalid_utf8",
    "lone_surrogate",
    "non_finite_number",
    "unreadable_timestamp",
    "future_timestamp",
    "timestamp_out_of_range",
];

impl Warnings {
    pub const NONE: Self = Self(0);
    pub const INVALID_UTF8: Self = Self(1);
    pub const LONE_SURROGATE: Self = Self(1 << 1);
    pub const NON_FINITE_NUMBER: Self = Self(1 << 2);
    pub const UNREADABLE_TIMESTAMP: Self = Self(1 << 3);
    pub const FUTURE_TIMESTAMP: Self = Self(1 << 4);
    pub const TIMESTAMP_OUT_OF_RANGE: Self = Self(1 << 5);

    pub fn is_empty(self) -> bool {
        self == Self::NONE
    }

    /// The names that the `warnings` column shows.
    pub fn names(self) -> impl Iterator<Item = &'static str> {
        let named_bits = NAMES.into_iter().enumerate();
        named_bits.filter_map(move |(bit, name)| (self.0 >> bit & 1 == 1).then_some(name))
    }
}

impl BitOr for Warnings {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitOrAssign for Warnings {
    fn bitor_assign(&mut self, other: Self) {
        *self = *self | other;
    }
}
