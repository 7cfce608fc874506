//! An interval from text: `1 day 02:00`, `3 months ago`, `1-2`, or ISO 8601's `P1DT2H`.

use super::interval::overflow;
use super::parse::{Field, clock_fields, fields};
use super::parts::Unit;
use super::{DAY, HOUR, Interval, MINUTE};
use crate::{Error, Result};

impl Interval {
    /// Parses an interval. `last` is the `DAY` of `INTERVAL '3' DAY`: the smallest unit kept, and
    /// the unit of a bare number.
    pub fn parse(text: &str, last: Option<&str>) -> Result<Self> {
        let last = last.map(Unit::named).transpose()?;
        let invalid = || Error::new("22007", Error::syntax("interval", text).message());
        if text.to_lowercase().contains("infinity") {
            refuse!("an infinite interval");
        }
        let amounts = match text.strip_prefix('P') {
            Some(rest) if rest.contains(':') || rest.ends_with(|it: char| it.is_ascii_digit()) => {
                refuse!("an ISO 8601 interval without unit letters")
            }
            Some(rest) => iso(rest),
            None => verbose(text, last.unwrap_or(Unit::Second)),
        };
        let mut sum = Self::default();
        for (whole, fraction, unit) in amounts.filter(|it| !it.is_empty()).ok_or_else(invalid)? {
            sum = sum.add(amount(whole, fraction, unit).ok_or_else(overflow)??)?;
        }
        last.filter(|it| *it != Unit::Second).map_or(Ok(sum), |unit| unit.truncate_interval(sum))
    }
}

/// A whole number, a fraction with the same sign, and their unit.
type Amount = (i64, f64, Unit);

fn amount(whole: i64, fraction: f64, unit: Unit) -> Option<Result<Interval>> {
    // Round to the nearest microsecond, with exact halves going towards zero.
    let micros = |float: f64| {
        float as i64 + if float.fract().abs() > 0.5 { float.signum() as i64 } else { 0 }
    };
    let days = |months, days: i64, more: f64| {
        let time = micros(more.fract() * DAY as f64);
        Some(Interval::new(months, days.checked_add(more as i64)?, time))
    };
    match (unit, unit.months(), unit.micros()) {
        (Unit::Month, ..) => days(whole, 0, fraction * 30.0),
        (Unit::Week, ..) => days(0, whole.checked_mul(7)?, fraction * 7.0),
        (Unit::Day, ..) => days(0, whole, fraction),
        (_, Some(months), _) => {
            let more = (fraction * (months / 12) as f64 * 12.0).round_ties_even() as i64;
            days(whole.checked_mul(months)?.checked_add(more)?, 0, 0.0)
        }
        (_, _, unit) => {
            let micros = whole.checked_mul(unit?)?.checked_add(micros(fraction * unit? as f64))?;
            Some(Ok(Interval::of_micros(micros)))
        }
    }
}

fn number(text: &str, unit: Unit) -> Option<Amount> {
    let (whole, fraction) = text.split_at(text.find('.').unwrap_or(text.len()));
    let whole = if whole.is_empty() && fraction.len() > 1 { 0 } else { whole.parse().ok()? };
    let fraction: f64 = format!("0{fraction}").parse().ok()?;
    Some((whole, if text.starts_with('-') { -fraction } else { fraction }, unit))
}

/// Parses `1 day 02:00` and the like, from the end, since a unit follows its number.
fn verbose(text: &str, mut unit: Unit) -> Option<Vec<Amount>> {
    let (mut amounts, mut seen) = (Vec::new(), Vec::new());
    let mut fields = fields(&text.to_lowercase())?;
    let is_ago = fields.pop_if(|it| matches!(it, Field::Word(word) if word == "ago")).is_some();
    for field in fields.into_iter().rev() {
        let (Field::Word(text)
        | Field::Number(text)
        | Field::Date(text)
        | Field::Time(text)
        | Field::Signed(text)) = &field;
        let (unsigned, sign) =
            (text.trim_start_matches(['+', '-']), if text.starts_with('-') { -1 } else { 1 });
        let used = if let Field::Word(_) = field {
            unit = Unit::named(text).ok().filter(|it| *it != Unit::Quarter)?;
            continue;
        } else if text.contains(':') {
            let (hours, minutes, micros) =
                clock_fields(unsigned).filter(|it| it.1 < 60 && it.2 <= MINUTE)?;
            let micros = hours.checked_mul(HOUR)?.checked_add(minutes * MINUTE + micros)?;
            amounts.push((sign * micros, 0.0, Unit::Microsecond));
            unit = Unit::Day;
            vec![Unit::Hour, Unit::Minute, Unit::Second, Unit::Millisecond, Unit::Microsecond]
        } else if let Some((years, months)) = unsigned.split_once('-') {
            let months = months.parse().ok().filter(|it: &i64| (0..12).contains(it))?;
            let months = years.parse::<i64>().ok()?.checked_mul(12)?.checked_add(months)?;
            amounts.push((sign * months, 0.0, Unit::Month));
            unit = Unit::Month;
            vec![unit]
        } else {
            amounts.push(number(text, unit)?);
            // A bare number before the hours counts days, as in `1 2 hours`.
            let next = if unit == Unit::Hour { Unit::Day } else { unit };
            vec![std::mem::replace(&mut unit, next)]
        };
        if used.iter().any(|it| seen.contains(it)) {
            return None;
        }
        seen.extend(used);
    }
    let signed = |(whole, fraction, unit): Amount| {
        if is_ago { (whole.saturating_neg(), -fraction, unit) } else { (whole, fraction, unit) }
    };
    Some(amounts.into_iter().map(signed).collect())
}

fn iso(text: &str) -> Option<Vec<Amount>> {
    let (date, time) = text.split_once('T').unwrap_or((text, ""));
    let date_units = [('Y', Unit::Year), ('M', Unit::Month), ('W', Unit::Week), ('D', Unit::Day)];
    let time_units = [('H', Unit::Hour), ('M', Unit::Minute), ('S', Unit::Second)];
    let amounts =
        [(date, &date_units[..]), (time, &time_units[..])].into_iter().flat_map(|(text, units)| {
            text.split_inclusive(char::is_alphabetic).map(|piece| {
                units.iter().find_map(|(letter, unit)| number(piece.strip_suffix(*letter)?, *unit))
            })
        });
    amounts.collect()
}
