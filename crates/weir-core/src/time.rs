//! The timestamp type, and parsing of the time formats that clients send.

use std::fmt;
use std::time::Duration;

use chrono::{DateTime, NaiveDate, NaiveDateTime, NaiveTime, SecondsFormat, Utc};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

const SECOND: i64 = 1_000_000;
const DAY: i64 = 86_400 * SECOND;

/// Microseconds since the Unix epoch, UTC.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Timestamp(pub i64);

impl Timestamp {
    /// The start of year 0 and the end of year 9999.
    const RANGE: std::ops::Range<i64> = -719_528 * DAY..2_932_897 * DAY;
    /// The years 1900 to 2261. SQL engines fail on times outside them, so one such row would
    /// break `date_trunc` for everybody.
    const QUERYABLE: std::ops::Range<i64> = -25_567 * DAY..106_651 * DAY;

    /// Reads RFC 3339 and its looser relatives, RFC 2822, and epoch numbers in seconds,
    /// milliseconds, microseconds or nanoseconds from 1990 to 2261. A time without a zone is in UTC.
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.trim();
        let micros = parse_calendar(text).or_else(|| parse_epoch(text))?;
        Self::RANGE.contains(&micros).then_some(Self(micros))
    }

    /// Whether this time is allowed as an event's `timestamp`.
    pub fn is_queryable(self) -> bool {
        Self::QUERYABLE.contains(&self.0)
    }

    /// The bounds of an event's `timestamp`, both inclusive.
    pub const EARLIEST: Self = Self(Self::QUERYABLE.start);
    pub const LATEST: Self = Self(Self::QUERYABLE.end - 1);

    /// The start of the period that holds this time. Periods are aligned to the Unix epoch.
    pub fn floor(self, period: Duration) -> Self {
        Self(self.0.saturating_sub(self.0.rem_euclid(period.as_micros().max(1) as i64)))
    }

    /// Formats the time as an SQL literal that both ClickHouse and the embedded store accept.
    pub fn to_sql(self) -> String {
        self.clamp(Self::EARLIEST, Self::LATEST)
            .to_utc()
            .format("'%Y-%m-%d %H:%M:%S%.6f'")
            .to_string()
    }

    pub fn day(self) -> i32 {
        self.0.div_euclid(DAY) as i32
    }

    pub fn plus(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(duration.as_micros().try_into().unwrap_or(i64::MAX)))
    }

    pub fn minus(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(duration.as_micros().try_into().unwrap_or(i64::MAX)))
    }

    /// The time elapsed since `earlier`, or zero if `earlier` is in fact later.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_micros(self.0.saturating_sub(earlier.0).max(0) as u64)
    }

    pub fn to_utc(self) -> DateTime<Utc> {
        DateTime::from_timestamp_micros(self.0).unwrap_or_default()
    }
}

fn parse_calendar(text: &str) -> Option<i64> {
    if let Ok(time) = DateTime::parse_from_rfc3339(text) {
        return Some(time.timestamp_micros());
    }
    // Refuse dates such as `01-02-26`, in which the first number may be the year or the day.
    if text.bytes().take(4).any(|byte| byte == b'-') {
        return None;
    }
    let local = text.strip_suffix("UTC").unwrap_or(text).trim_end();
    for form in ["%Y-%m-%dT%H:%M:%S%.f", "%Y-%m-%d %H:%M:%S%.f", "%Y-%m-%dT%H:%M", "%Y-%m-%d %H:%M"]
    {
        match NaiveDateTime::parse_and_remainder(local, form) {
            Ok((time, "")) => return Some(time.and_utc().timestamp_micros()),
            Ok(_) => {
                let time = DateTime::parse_from_str(local, &format!("{form} %#z")).ok()?;
                return Some(time.timestamp_micros());
            }
            Err(_) => {}
        }
    }
    // Eight digits are a date: as epoch seconds they would all fall before April 1973.
    let form = if text.len() == 8 && !text.contains('-') { "%Y%m%d" } else { "%Y-%m-%d" };
    match NaiveDate::parse_from_str(text, form) {
        Ok(date) => Some(date.and_time(NaiveTime::MIN).and_utc().timestamp_micros()),
        Err(_) => Some(DateTime::parse_from_rfc2822(text).ok()?.timestamp_micros()),
    }
}

/// Parses an epoch number, inferring the unit: 10^11 is the year 5138 in seconds, and 1973 in ms.
fn parse_epoch(text: &str) -> Option<i64> {
    let number = text.parse::<f64>().ok().filter(|number| number.is_finite())?;
    let micros = match number.abs() {
        ..1e11 => number * 1e6,
        ..1e14 => number * 1e3,
        ..1e17 => number,
        _ => text.parse::<i64>().map_or(number / 1e3, |nanos| (nanos / 1_000) as f64),
    };
    // Only 1990 to 2261: `2024`, `202401020304` and a spreadsheet's `45293.5` are no epochs.
    Some(micros.round() as i64)
        .filter(|micros| (7_305 * DAY..Timestamp::QUERYABLE.end).contains(micros))
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.to_utc().to_rfc3339_opts(SecondsFormat::AutoSi, true))
    }
}

impl Serialize for Timestamp {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Timestamp {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self(DateTime::<Utc>::deserialize(deserializer)?.timestamp_micros()))
    }
}

impl schemars::JsonSchema for Timestamp {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Timestamp".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({"type": "string", "format": "date-time"})
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_read_as_people_write_them() {
        for (text, meaning) in [
            ("2026-03-01T10:20:30.123456789+02:00", "2026-03-01T08:20:30.123456Z"),
            ("2026-03-01T10:20:30+03", "2026-03-01T07:20:30Z"),
            ("2026-03-01T10:20:30.5-0130", "2026-03-01T11:50:30.500Z"),
            ("2026-03-01 10:20:30 +0100", "2026-03-01T09:20:30Z"),
            ("2026-03-01T10:20:30", "2026-03-01T10:20:30Z"),
            ("2026-03-01 10:20:30.25 UTC", "2026-03-01T10:20:30.250Z"),
            ("2026-03-01T10:20Z", "2026-03-01T10:20:00Z"),
            ("2026-03-01", "2026-03-01T00:00:00Z"),
            ("20260301", "2026-03-01T00:00:00Z"),
            ("Sun, 01 Mar 2026 10:20:30 GMT", "2026-03-01T10:20:30Z"),
            ("1772360430", "2026-03-01T10:20:30Z"),
            ("1772360430.25", "2026-03-01T10:20:30.250Z"),
            ("1772360430123", "2026-03-01T10:20:30.123Z"),
            ("1772360430123456", "2026-03-01T10:20:30.123456Z"),
            ("1772360430123456789", "2026-03-01T10:20:30.123456Z"),
            ("0001-01-01T00:00:00Z", "0001-01-01T00:00:00Z"),
            ("9999-12-31T23:59:59.999999Z", "9999-12-31T23:59:59.999999Z"),
        ] {
            let read = Timestamp::parse(text).map(|time| time.to_string());
            assert_eq!(read.as_deref(), Some(meaning), "{text}");
        }
    }

    #[test]
    fn what_is_no_time_or_could_be_two_is_not_guessed() {
        for text in [
            "",
            "yesterday",
            "NaN",
            "1e400",
            "2024",
            "45293.5",
            "202401020304",
            "20240102030405",
            "2026-13-01",
            "01/02/2026",
            "01-02-26",
            "01-02-26 10:00:00",
            "2026-03-01T10:20:30 soon",
        ] {
            assert_eq!(Timestamp::parse(text), None, "{text}");
        }
    }
}
