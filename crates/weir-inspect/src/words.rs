//! Formats durations and sizes for people to read, and computes percentages.

use bytesize::ByteSize;
pub use weir_core::words::counted;
use weir_core::words::grouped;

pub fn span(seconds: u64) -> String {
    match seconds {
        ..120 => format!("{seconds} s"),
        120..7_200 => format!("{} min", seconds / 60),
        7_200..259_200 => format!("{} h", seconds / 3_600),
        _ => format!("{} days", grouped(seconds / 86_400)),
    }
}

pub fn size(bytes: u64) -> String {
    ByteSize(bytes).to_string()
}

/// Returns `value * numerator / denominator`, or 0 if the denominator is 0.
pub fn scaled(value: u64, numerator: u64, denominator: u64) -> u64 {
    let exact = (u128::from(value) * u128::from(numerator)).checked_div(denominator.into());
    exact.unwrap_or(0).try_into().unwrap_or(u64::MAX)
}

pub fn percent(part: u64, whole: u64) -> u64 {
    scaled(100, part, whole)
}
