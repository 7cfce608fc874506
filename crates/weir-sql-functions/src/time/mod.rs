//! Dates and times. A local time is stored as microseconds since 1970, as if its zone were UTC.
//!
//! Calendar functions work for the years 1 to 9999. A sender can claim any `client_timestamp`, so
//! times outside those years can still be compared, shifted and printed.

mod format;
mod interval;
mod interval_input;
mod parse;
mod parts;
mod pattern;
mod read;
mod zone;

use std::ops::Range;

use jiff::SignedDuration;
use jiff::civil::{Date, date};

pub(crate) use self::format::{interval_to_char, to_char};
pub use self::interval::Interval;
pub(crate) use self::parse::parse;
pub(crate) use self::parts::{Truncation, extract, extract_from_interval, truncate_interval};
pub(crate) use self::read::read;
pub use self::zone::Zone;
use crate::{Error, Result, Type};

pub(crate) const SECOND: i64 = 1_000_000;
pub(crate) const MINUTE: i64 = 60 * SECOND;
pub(crate) const HOUR: i64 = 60 * MINUTE;
pub(crate) const DAY: i64 = 24 * HOUR;
const EPOCH: Date = date(1970, 1, 1);
const YEARS_1_TO_9999: Range<i64> = -719_162 * DAY..2_932_897 * DAY;
/// The valid timestamps: 4714 BC to about the year 270,000, which leaves room to add a UTC offset.
const ALL_TIMES: Range<i64> = -parts::JULIAN_DAYS * DAY..98_000_000 * DAY;
/// The period after which the Gregorian calendar repeats.
const FOUR_CENTURIES: i64 = 146_097 * DAY;

const MONTHS: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];
const WEEKDAYS: [&str; 7] =
    ["Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday"];

fn beyond_range() -> Error {
    Error::unsupported("a time outside the years 1 to 9999")
}

#[inline]
pub(crate) fn check_range(micros: i64) -> Result<i64> {
    if ALL_TIMES.contains(&micros) { Ok(micros) } else { Err(beyond_range()) }
}

fn date_of(local: i64) -> Result<Date> {
    let local = Some(local).filter(|it| YEARS_1_TO_9999.contains(it)).ok_or_else(beyond_range)?;
    EPOCH
        .checked_add(SignedDuration::from_hours(24 * local.div_euclid(DAY)))
        .map_err(|_| beyond_range())
}

fn midnight(date: Date) -> i64 {
    date.duration_since(EPOCH).as_secs() * SECOND
}

/// Returns the date's midnight, in microseconds.
pub(crate) fn make_date(year: i64, month: i64, day: i64) -> Result<i64> {
    let invalid =
        || sql_error!("22008", "date field value out of range: {year}-{month:02}-{day:02}");
    if !(0..=9999).contains(&year) {
        return Err(beyond_range());
    }
    let [month, day] = [month, day].map(|it| i8::try_from(it).unwrap_or(0));
    Date::new(year as i16, month, day).ok().filter(|_| year > 0).map(midnight).ok_or_else(invalid)
}

/// Returns microseconds since midnight. A leap second or `24:00` carries into the next unit.
pub(crate) fn make_time(hour: i64, minute: i64, micros: i64) -> Result<i64> {
    let fits =
        (0..=24).contains(&hour) && (0..60).contains(&minute) && (0..=MINUTE).contains(&micros);
    let time = fits.then(|| hour * HOUR + minute * MINUTE + micros).filter(|it| *it <= DAY);
    time.ok_or_else(|| Error::new("22008", "time field value out of range"))
}

/// Adds months to a local time. A day that the new month lacks becomes that month's last day.
fn add_months(local: i64, months: i64) -> Result<i64> {
    let date = date_of(local)?;
    let month = i64::from(date.year()) * 12 + i64::from(date.month() - 1) + months;
    let first =
        make_date(month.div_euclid(12), month.rem_euclid(12) + 1, 1).map_err(|_| beyond_range())?;
    let day = date.day().min(date_of(first)?.days_in_month());
    Ok(first + i64::from(day - 1) * DAY + local.rem_euclid(DAY))
}

/// Adds an interval. Months and days are added in local time, so a day may have 23 or 25 hours.
pub(crate) fn add(mut time: i64, interval: Interval, zone: &Zone) -> Result<i64> {
    if interval.months != 0 {
        time = zone.to_utc(add_months(zone.to_local(time), interval.months.into())?);
    }
    if interval.days != 0 {
        let days = i64::from(interval.days).saturating_mul(DAY);
        time = zone.to_utc(check_range(zone.to_local(time).saturating_add(days))?);
    }
    check_range(time.saturating_add(interval.micros))
}

/// The time from `from` to `to`, in years, months and days of the zone's calendar.
pub(crate) fn age(to: i64, from: i64, zone: &Zone) -> Result<Interval> {
    if to < from {
        return age(from, to, zone)?.negate();
    }
    let [to, from] = [to, from].map(|it| zone.to_local(it));
    let (later, earlier) = (date_of(to)?, date_of(from)?);
    let time = to.rem_euclid(DAY) - from.rem_euclid(DAY);
    let days = i64::from(later.day() - earlier.day()) + time.div_euclid(DAY);
    let months =
        i64::from(later.year() - earlier.year()) * 12 + i64::from(later.month() - earlier.month());
    let length = i64::from(earlier.days_in_month());
    let borrowed = days.div_euclid(length).min(0);
    Interval::new(months + borrowed, days - borrowed * length, time.rem_euclid(DAY))
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Style {
    Sql,
    Json,
    /// The HTTP API's format: RFC 3339, with `Z` for UTC and three or six decimals.
    Api,
}

pub(crate) fn write(value: i64, kind: &Type, zone: &Zone, style: Style) -> Result<String> {
    let clock = |micros: i64| {
        let decimals = if micros % 1_000 == 0 { 3 } else { 6 };
        let width = if style == Style::Api && micros % SECOND != 0 { 9 + decimals } else { 0 };
        format!("{:0<width$}", clock(micros.unsigned_abs()))
    };
    let offset = if *kind == Type::Timestamptz { zone.offset_at(value) } else { 0 };
    // RFC 3339 cannot express an offset with seconds, so such a time is written in UTC.
    let offset = if style == Style::Api && offset % MINUTE != 0 { 0 } else { offset };
    let local = if *kind == Type::Date { value * DAY } else { value + offset };
    let date = date_of(local.rem_euclid(FOUR_CENTURIES))?;
    let (year, era) = match i64::from(date.year()) + 400 * local.div_euclid(FOUR_CENTURIES) {
        year @ (..0 | 10_000..) if style == Style::Api => (format!("{year:+05}"), ""),
        year @ ..=0 if style != Style::Api => (format!("{:04}", 1 - year), " BC"),
        year => (format!("{year:04}"), ""),
    };
    let time =
        format!("{}{}", if style == Style::Sql { ' ' } else { 'T' }, clock(local.rem_euclid(DAY)));
    let time = match kind {
        Type::Time => return Ok(clock(value)),
        Type::Date => String::new(),
        Type::Timestamp => time,
        _ if style == Style::Api && offset == 0 => time + "Z",
        _ => time + &write_offset(offset, style != Style::Sql),
    };
    Ok(format!("{year}-{:02}-{:02}{time}{era}", date.month(), date.day()))
}

/// Formats a time of day, such as `07:05:00.25`.
fn clock(micros: u64) -> String {
    let (seconds, fraction) = (micros / SECOND as u64, micros % SECOND as u64);
    let (hour, minute, second) = (seconds / 3_600, seconds / 60 % 60, seconds % 60);
    let text = format!("{hour:02}:{minute:02}:{second:02}.{fraction:06}");
    text.trim_end_matches('0').trim_end_matches('.').into()
}

fn write_offset(offset: i64, always_with_minutes: bool) -> String {
    let text = clock(offset.unsigned_abs());
    let text = text.strip_suffix(":00").unwrap_or(&text);
    let short = text.strip_suffix(":00").filter(|_| !always_with_minutes);
    format!("{}{}", if offset < 0 { '-' } else { '+' }, short.unwrap_or(text))
}
