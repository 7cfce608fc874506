//! `interval`, whose months, days and time are kept apart because their lengths vary.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{DAY, SECOND, clock};
use crate::numeric::whole;
use crate::{Error, Result, Type};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Interval {
    pub months: i32,
    pub days: i32,
    pub micros: i64,
}

pub(super) fn overflow() -> Error {
    Error::new("22008", "interval out of range")
}

impl Interval {
    pub(crate) fn new(months: i64, days: i64, micros: i64) -> Result<Self> {
        let narrow = |it: i64| i32::try_from(it).map_err(|_| overflow());
        Ok(Self { months: narrow(months)?, days: narrow(days)?, micros })
    }

    pub(crate) fn of_micros(micros: i64) -> Self {
        Self { micros, ..Self::default() }
    }

    pub(super) fn fields(self) -> (i64, i64, i64) {
        (self.months.into(), self.days.into(), self.micros)
    }

    /// The length in microseconds, with months of 30 days. Intervals compare by this.
    pub fn span(self) -> i128 {
        (i128::from(self.months) * 30 + i128::from(self.days)) * i128::from(DAY)
            + i128::from(self.micros)
    }

    pub(crate) fn add(self, other: Self) -> Result<Self> {
        let (a, b) = (self.fields(), other.fields());
        Self::new(a.0 + b.0, a.1 + b.1, a.2.checked_add(b.2).ok_or_else(overflow)?)
    }

    pub(crate) fn negate(self) -> Result<Self> {
        let (months, days, micros) = self.fields();
        Self::new(-months, -days, micros.checked_neg().ok_or_else(overflow)?)
    }

    /// Applies `by` to each field. A fractional month becomes days, and a fractional day, time.
    pub(crate) fn scale(self, by: impl Fn(f64) -> f64) -> Result<Self> {
        let to_micro = |it: f64| (it * 1e6).round_ties_even() / 1e6;
        let (months, days) = (by(self.months.into()), by(self.days.into()));
        let more_days = to_micro(months.fract() * 30.0);
        let seconds = to_micro((days.fract() + more_days - more_days.trunc()) * 86_400.0);
        let carried = (seconds / 86_400.0).trunc();
        let micros = by(self.micros as f64) + (seconds - carried * 86_400.0) * SECOND as f64;
        let fields =
            [months.trunc(), days.trunc() + more_days.trunc() + carried, micros.round_ties_even()];
        let [months, days, micros] = fields.map(|it| whole(it, &Type::Interval));
        Self::new(months?, days?, micros?)
    }

    pub(crate) fn justify_hours(self) -> Result<Self> {
        let (months, days, micros) = self.fields();
        let (days, micros) = carry(days, micros, DAY);
        Self::new(months, days, micros)
    }

    pub(crate) fn justify_days(self) -> Result<Self> {
        let (months, days, micros) = self.fields();
        let (months, days) = carry(months, days, 30);
        Self::new(months, days, micros)
    }

    pub(crate) fn justify(self) -> Result<Self> {
        let days = (self.span() / i128::from(DAY)) as i64;
        Self::new(days / 30, days % 30, (self.span() % i128::from(DAY)) as i64)
    }
}

/// Carries between two fields, so that `small` ends up below `unit` and with the sign of `large`.
fn carry(large: i64, small: i64, unit: i64) -> (i64, i64) {
    let (total, unit) =
        (i128::from(large) * i128::from(unit) + i128::from(small), i128::from(unit));
    ((total / unit) as i64, (total % unit) as i64)
}

impl fmt::Display for Interval {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let (mut parts, mut is_after_negative) = (Vec::new(), false);
        for (count, unit) in
            [(self.months / 12, "year"), (self.months % 12, "mon"), (self.days, "day")]
        {
            if count != 0 {
                let plus = if is_after_negative && count > 0 { "+" } else { "" };
                parts.push(format!("{plus}{count} {unit}{}", if count == 1 { "" } else { "s" }));
                is_after_negative = count < 0;
            }
        }
        if parts.is_empty() || self.micros != 0 {
            let plus = if is_after_negative { "+" } else { "" };
            let sign = if self.micros < 0 { "-" } else { plus };
            parts.push(format!("{sign}{}", clock(self.micros.unsigned_abs())));
        }
        formatter.write_str(&parts.join(" "))
    }
}
