//! Tumbling windows of event time. An event is late if it was received after its window's cutoff,
//! so neither a processing backlog nor a replay can make it late.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Timestamp;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Windows {
    pub size: Duration,
    /// How long after its end a window still takes events.
    pub lateness: Duration,
}

impl Windows {
    pub fn start_of(self, time: Timestamp) -> Timestamp {
        time.floor(self.size)
    }

    /// The cutoff for an event with timestamp `time`: if received from then on, the event is late.
    pub fn cutoff_of(self, time: Timestamp) -> Timestamp {
        self.start_of(time).plus(self.size + self.lateness)
    }

    /// The end of the last complete window, given that all received before `watermark` is stored.
    pub fn whole_until(self, watermark: Timestamp) -> Timestamp {
        self.start_of(watermark.minus(self.lateness))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_window_is_whole_from_its_cutoff_on_also_before_1970() {
        let windows =
            Windows { size: Duration::from_secs(3_600), lateness: Duration::from_secs(300) };
        for day in ["2026-03-01", "1960-03-01"] {
            let at = |time| Timestamp::parse(&format!("{day}T{time}")).unwrap();
            assert_eq!(windows.cutoff_of(at("10:59:59.999999")), at("11:05"));
            assert_eq!(windows.cutoff_of(at("11:00")), at("12:05"));
            assert_eq!(windows.whole_until(at("11:04:59.999999")), at("10:00"));
            assert_eq!(windows.whole_until(at("11:05")), at("11:00"));
        }
    }
}
