//! Formats numbers and durations for messages.

use std::time::Duration;

/// A number with commas between its thousands.
pub fn grouped(number: impl Into<i128>) -> String {
    let number = number.into();
    match number.abs() {
        ..1_000 => number.to_string(),
        size => format!("{},{:03}", grouped(number / 1_000), size % 1_000),
    }
}

/// A duration, rounded in the largest unit of which it has at least two.
pub fn roughly(time: Duration) -> String {
    match time.as_secs_f64() {
        seconds @ ..120.0 => format!("{seconds:.0} s"),
        seconds @ ..7_200.0 => format!("{:.0} min", seconds / 60.0),
        seconds @ ..172_800.0 => format!("{:.0} h", seconds / 3_600.0),
        seconds => format!("{:.0} days", seconds / 86_400.0),
    }
}

pub fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", grouped(count), if count == 1 { "" } else { "s" })
}
