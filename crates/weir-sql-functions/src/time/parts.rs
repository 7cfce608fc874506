//! `extract` and `date_trunc`.

use super::{DAY, HOUR, Interval, MINUTE, SECOND, Zone, date_of, make_date};
use crate::{Error, Result, Type};

/// Days from 24 November 4714 BC to 1970.
pub(super) const JULIAN_DAYS: i64 = 2_440_588;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Unit {
    Microsecond,
    Millisecond,
    Second,
    Minute,
    Hour,
    Day,
    Week,
    Month,
    Quarter,
    Year,
    Decade,
    Century,
    Millennium,
}

use Unit::*;

impl Unit {
    pub fn named(name: &str) -> Result<Self> {
        Ok(match &*name.to_ascii_lowercase() {
            "microsecond" | "microseconds" | "us" | "usec" | "usecs" | "usecond" | "useconds" => {
                Microsecond
            }
            "millisecond" | "milliseconds" | "ms" | "msec" | "msecs" | "msecond" | "mseconds" => {
                Millisecond
            }
            "second" | "seconds" | "s" | "sec" | "secs" => Second,
            "minute" | "minutes" | "m" | "min" | "mins" => Minute,
            "hour" | "hours" | "h" | "hr" | "hrs" => Hour,
            "day" | "days" | "d" => Day,
            "week" | "weeks" | "w" => Week,
            "month" | "months" | "mon" | "mons" => Month,
            "quarter" | "qtr" => Quarter,
            "year" | "years" | "y" | "yr" | "yrs" => Year,
            "decade" | "decades" | "dec" | "decs" => Decade,
            "century" | "centuries" | "c" | "cent" => Century,
            "millennium" | "millennia" | "mil" | "mils" => Millennium,
            _ => {
                return Err(Error::invalid(format!("unit {} not recognized", Error::quoted(name))));
            }
        })
    }

    pub fn micros(self) -> Option<i64> {
        [1, 1_000, SECOND, MINUTE, HOUR, DAY, 7 * DAY].get(self as usize).copied()
    }

    pub fn months(self) -> Option<i64> {
        [1, 3, 12, 120, 1_200, 12_000].get((self as usize).checked_sub(Month as usize)?).copied()
    }

    pub fn truncate_interval(self, interval: Interval) -> Result<Interval> {
        let (months, days, micros) = interval.fields();
        match (self, self.months(), self.micros().unwrap_or(1)) {
            (Week, ..) => Err(Error::unsupported("truncating an interval to weeks")),
            (_, Some(unit), _) => Interval::new(months / unit * unit, 0, 0),
            (Day, ..) => Interval::new(months, days, 0),
            (.., unit) => Interval::new(months, days, micros / unit * unit),
        }
    }
}

pub(crate) fn truncate_interval(unit: &str, interval: Interval) -> Result<Interval> {
    Unit::named(unit)?.truncate_interval(interval)
}

#[derive(Clone, Copy)]
pub(crate) struct Truncation(Unit);

impl Truncation {
    pub fn to(unit: &str) -> Result<Self> {
        Unit::named(unit).map(Self)
    }

    /// Truncates `time` in `zone`. Units below a day keep the UTC offset, so the hour that repeats
    /// when daylight saving ends stays two separate hours.
    #[inline]
    pub fn in_zone(self, time: i64, zone: &Zone) -> Result<i64> {
        let local = zone.to_local(time);
        Ok(zone.to_utc(match (self.0, self.0.micros()) {
            (Day, _) => local - local.rem_euclid(DAY),
            (Hour, _) => return Ok(time - local.rem_euclid(HOUR)),
            // Weeks start on Monday, three days before Thursday 1 January 1970.
            (Week, _) => local - (local + 3 * DAY).rem_euclid(7 * DAY),
            (_, Some(unit)) => return Ok(time - local.rem_euclid(unit)),
            (unit, None) => {
                let (date, length) = (date_of(local)?, unit.months().unwrap_or(1));
                let month = i64::from(date.year()) * 12 + i64::from(date.month() - 1);
                // A century or a millennium starts in a year that ends in 1, such as 2001.
                let first = month - (month - if length > 120 { 12 } else { 0 }).rem_euclid(length);
                make_date(first / 12, first % 12 + 1, 1).map_err(|_| super::beyond_range())?
            }
        }))
    }
}

fn unsupported_field(field: &str, kind: &Type) -> Error {
    Error::unsupported(format!("the unit {} of type {kind}", Error::quoted(field)))
}

fn extract_from_clock(unit: Unit, micros: i64) -> Option<(i128, i64)> {
    match unit {
        Microsecond | Millisecond | Second => Some(((micros % MINUTE).into(), 3 * unit as i64)),
        Minute => Some(((micros / MINUTE % 60).into(), 0)),
        Hour => Some(((micros / HOUR).into(), 0)),
        _ => None,
    }
}

/// SQL's `extract` from an interval. Returns the result's digits, and how many are decimals.
pub(crate) fn extract_from_interval(field: &str, interval: Interval) -> Result<(i128, i64)> {
    let refusal = || unsupported_field(field, &Type::Interval);
    let (months, days, micros) = interval.fields();
    if field.eq_ignore_ascii_case("epoch") {
        // A year has 365.25 days.
        let quarter_days = 1_461 * (months / 12) + 120 * (months % 12) + 4 * days;
        return Ok((i128::from(quarter_days) * i128::from(DAY / 4) + i128::from(micros), 6));
    }
    let whole = match Unit::named(&field.to_ascii_lowercase())? {
        Day => days,
        Month => months % 12,
        Quarter => months % 12 / 3 + 1,
        unit if let Some(length) = unit.months() => months / length,
        unit => return extract_from_clock(unit, micros).ok_or_else(refusal),
    };
    Ok((whole.into(), 0))
}

/// SQL's `extract` from a date or a time. Returns the result's digits, and how many are decimals.
pub(crate) fn extract(field: &str, time: i64, kind: &Type, zone: &Zone) -> Result<(i128, i64)> {
    let refusal = || unsupported_field(field, kind);
    let (field, whole) = (&*field.to_ascii_lowercase(), |it: i64| Ok((it.into(), 0)));
    let of_clock = |unit, micros| extract_from_clock(unit, micros).ok_or_else(refusal);
    let offset = if *kind == Type::Timestamptz { zone.offset_at(time) } else { 0 };
    let local = if *kind == Type::Date { time * DAY } else { time + offset };
    let (date, is_zoned) = (date_of(local)?, *kind == Type::Timestamptz);
    let (year, month) = (i64::from(date.year()), i64::from(date.month()));
    whole(match field {
        "epoch" if *kind == Type::Date => local / SECOND,
        "epoch" => return Ok((time.into(), 6)),
        _ if *kind == Type::Time => return of_clock(Unit::named(field)?, local),
        "dow" => date.weekday().to_sunday_zero_offset().into(),
        "isodow" => date.weekday().to_monday_one_offset().into(),
        "doy" => date.day_of_year().into(),
        "isoyear" => date.iso_week_date().year().into(),
        "julian" if *kind == Type::Date => time + JULIAN_DAYS,
        "timezone" if is_zoned => offset / SECOND,
        "timezone_hour" if is_zoned => offset / HOUR,
        "timezone_minute" if is_zoned => offset / MINUTE % 60,
        "julian" | "timezone" | "timezone_hour" | "timezone_minute" => return Err(refusal()),
        _ => match Unit::named(field)? {
            Day => date.day().into(),
            Week => date.iso_week_date().week().into(),
            Month => month,
            Quarter => (month + 2) / 3,
            Year => year,
            Decade => year / 10,
            Century => (year + 99) / 100,
            Millennium => (year + 999) / 1_000,
            _ if *kind == Type::Date => return Err(refusal()),
            unit => return of_clock(unit, local.rem_euclid(DAY)),
        },
    })
}
