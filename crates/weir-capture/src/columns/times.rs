//! Parsing times as people and spreadsheets write them. An ambiguous time is never guessed.

use std::ops::Range;

use chrono::{DateTime, Datelike, NaiveDate, NaiveDateTime, NaiveTime, TimeDelta, TimeZone};
use chrono_tz::Tz;
use serde::{Deserialize, Serialize};
use weir_core::Timestamp;

const YEAR_FIRST: [&str; 3] = ["%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d"];
const DAY_FIRST: [&str; 3] = ["%d/%m/%Y", "%d-%m-%Y", "%d.%m.%Y"];
const MONTH_FIRST: [&str; 3] = ["%m/%d/%Y", "%m-%d-%Y", "%m.%d.%Y"];
const WITH_NAMES: [&str; 7] =
    ["%d %B %Y", "%d-%B-%Y", "%d. %B %Y", "%B %d, %Y", "%B %d %Y", "%A, %B %d, %Y", "%A, %d %B %Y"];
const CLOCKS: [&str; 4] = ["%I:%M:%S%.f %p", "%I:%M %p", "%H:%M:%S%.f", "%H:%M"];
/// 1 January 1970 as a spreadsheet's serial date, which counts days from 30 December 1899.
const SERIAL_OF_1970: f64 = 25_569.0;
/// The serial dates accepted: 1970 to 2099. Other numbers are more likely years, counts or
/// durations.
const SERIALS: Range<f64> = SERIAL_OF_1970..73_051.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DateOrder {
    Dmy,
    Mdy,
    Ymd,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Times {
    pub order: Option<DateOrder>,
    /// The time zone for times that do not specify one. The default is UTC.
    #[serde(with = "zone_by_name")]
    pub zone: Option<Tz>,
    /// Whether a number such as 45293.5 is a spreadsheet's count of days.
    #[serde(default)]
    pub has_serial_dates: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TimeFault {
    #[error("is no time that Weir reads. Write it as 2026-03-01 10:20:30, or as an epoch number")]
    Unreadable,
    #[error("may have the day or the month first. Say which with --date-order dmy or mdy")]
    Ambiguous,
}

impl DateOrder {
    pub const ALL: [Self; 3] = [Self::Dmy, Self::Mdy, Self::Ymd];
}

impl Times {
    pub fn read(&self, text: &str) -> Result<Timestamp, TimeFault> {
        let (standard, own) = (|| Timestamp::parse(text), || self.parse_local(text.trim()));
        let time =
            if self.zone.is_some() { own().or_else(standard) } else { standard().or_else(own) };
        time.or_else(|| self.serial(text.trim())).ok_or_else(|| {
            let reads_as =
                |order| Self { order: Some(order), ..*self }.parse_local(text.trim()).is_some();
            let is_ambiguous = self.order.is_none() && DateOrder::ALL.into_iter().any(reads_as);
            if is_ambiguous { TimeFault::Ambiguous } else { TimeFault::Unreadable }
        })
    }

    /// Reinterprets a UTC wall-clock time as local time in the zone.
    pub(crate) fn as_local(&self, shown: Timestamp) -> Option<Timestamp> {
        in_zone(shown.to_utc().naive_utc(), self.zone?).map(Timestamp)
    }

    fn serial(&self, text: &str) -> Option<Timestamp> {
        let text = self.has_serial_dates.then(|| text.replace(',', "."))?;
        let days = text.parse::<f64>().ok().filter(|days| SERIALS.contains(days))?;
        // Milliseconds take eight decimals of a day. With fewer decimals, round to whole seconds.
        let has_millis = text.split_once('.').is_some_and(|(_, fraction)| fraction.len() >= 8);
        let step_micros = if has_millis { 1e3 } else { 1e6 };
        let steps = ((days - SERIAL_OF_1970) * 86_400e6 / step_micros).round();
        let shown = Timestamp((steps * step_micros) as i64);
        Some(self.as_local(shown).unwrap_or(shown))
    }

    fn parse_local(&self, text: &str) -> Option<Timestamp> {
        let (date, rest) = self.date(text)?;
        let rest = rest.trim_start_matches([' ', ',', 'T']);
        let (clock, zone) = match rest {
            "" => (NaiveTime::MIN, ""),
            _ => CLOCKS.iter().find_map(|form| NaiveTime::parse_and_remainder(rest, form).ok())?,
        };
        let local = date.and_time(clock);
        Some(Timestamp(match zone.trim() {
            "" => in_zone(local, self.zone.unwrap_or(Tz::UTC))?,
            "Z" | "UTC" | "GMT" => local.and_utc().timestamp_micros(),
            offset => DateTime::parse_from_str(&format!("{local} {offset}"), "%F %T%.f %#z")
                .ok()?
                .timestamp_micros(),
        }))
    }

    fn date<'a>(&self, text: &'a str) -> Option<(NaiveDate, &'a str)> {
        let has_year_first = text.bytes().take_while(u8::is_ascii_digit).count() == 4;
        let numeric: &[&str] = match self.order {
            _ if has_year_first => &YEAR_FIRST,
            Some(DateOrder::Ymd) => &YEAR_FIRST,
            Some(DateOrder::Dmy) => &DAY_FIRST,
            Some(DateOrder::Mdy) => &MONTH_FIRST,
            // Nobody writes the month first with dots.
            None => &DAY_FIRST[2..],
        };
        let (date, rest) = numeric
            .iter()
            .chain(&WITH_NAMES)
            .find_map(|it| NaiveDate::parse_and_remainder(text, it).ok())?;
        let century = match date.year() {
            _ if has_year_first => 0,
            0..69 => 2000,
            69..100 => 1900,
            1000..10_000 => 0,
            _ => return None,
        };
        Some((date.with_year(date.year() + century)?, rest))
    }
}

/// Converts local time to epoch microseconds. At a daylight saving change, the earlier offset
/// applies.
fn in_zone(local: NaiveDateTime, zone: Tz) -> Option<i64> {
    let hour = TimeDelta::hours(1);
    let skipped = || Some(zone.from_local_datetime(&(local - hour)).earliest()? + hour);
    Some(zone.from_local_datetime(&local).earliest().or_else(skipped)?.timestamp_micros())
}

mod zone_by_name {
    use chrono_tz::Tz;
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub fn serialize<S: Serializer>(zone: &Option<Tz>, to: S) -> Result<S::Ok, S::Error> {
        zone.map(Tz::name).serialize(to)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Tz>, D::Error> {
        Option::<String>::deserialize(from)?
            .map(|it| it.parse().map_err(serde::de::Error::custom))
            .transpose()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_gives_the_same_time_or_says_what_is_unclear() {
        let (dmy, mdy) = (Some(DateOrder::Dmy), Some(DateOrder::Mdy));
        let read = |text, order, zone| {
            Times { order, zone, has_serial_dates: false }.read(text).map(|it| it.to_string())
        };
        for (text, order, zone) in [
            ("2026/02/01 15:04", None, None),
            ("01.02.2026 15:04:00", None, None),
            ("1 Feb 2026 15:04", None, None),
            ("01-Feb-26 15:04", None, None),
            ("February 1, 2026, 3:04 PM", None, None),
            ("Sunday, February 1, 2026 03:04:00 pm UTC", None, None),
            ("1/2/26 15:04", dmy, None),
            ("02/01/2026 16:04 +01:00", mdy, None),
            ("2026-02-01T16:04:00", mdy, Some(Tz::Europe__Berlin)),
            ("2026-02-01T15:04:00Z", None, Some(Tz::Europe__Berlin)),
        ] {
            assert_eq!(read(text, order, zone).as_deref(), Ok("2026-02-01T15:04:00Z"), "{text}");
        }
        assert_eq!(
            read("2026-03-29 02:30", None, Some(Tz::Europe__Berlin)).unwrap(),
            "2026-03-29T01:30:00Z"
        );
        assert_eq!(read("01/02/2026", None, None), Err(TimeFault::Ambiguous));
        for (text, order) in
            [("13/02/2026", mdy), ("45293.5", None), ("1 Feb 2026 15:04 soon", None)]
        {
            assert_eq!(read(text, order, None), Err(TimeFault::Unreadable), "{text}");
        }
    }

    #[test]
    fn a_serial_date_is_rounded_to_what_its_digits_can_say() {
        let read = |text, zone| {
            Times { order: None, zone, has_serial_dates: true }.read(text).map(|it| it.to_string())
        };
        for (text, zone, meaning) in [
            ("45293", None, "2024-01-02T00:00:00Z"),
            ("45293,62778", None, "2024-01-02T15:04:00Z"),
            ("45293.6277806713", None, "2024-01-02T15:04:00.250Z"),
            ("45293.5", Some(Tz::Europe__Berlin), "2024-01-02T11:00:00Z"),
        ] {
            assert_eq!(read(text, zone).as_deref(), Ok(meaning), "{text}");
        }
        assert_eq!(read("2024", None), Err(TimeFault::Unreadable));
    }
}
