//! Date, time and interval functions. Arithmetic treats a `timestamp` without a zone as UTC.

use weir_core::{Clock, SystemClock};

use super::numbers::series;
use crate::definition::{Definition, Rest, sql};
use crate::numeric::{Numeric, whole};
use crate::time::{self, DAY, HOUR, MINUTE, SECOND, Truncation, check_range, make_date, make_time};
use crate::{Call, Error, Interval, Result, Type, Value, Zone};

static NO_ZONE: Zone = Zone::NONE;

pub(super) const ALL: &[Definition] = &[
    f!("now transaction_timestamp() timestamptz, server", |call| call.context.transaction_start),
    f!("clock_timestamp() timestamptz, volatile, server", |_call| SystemClock.now().0),
    f!("statement_timestamp() timestamptz, server", |call| call.context.statement_start),
    f!("+(date, int4) date", |date: i64, days: i64| date + days),
    sql("+(int4, date) date", "$2 + $1"),
    f!("-(date, int4) date", |date: i64, days: i64| date - days),
    f!("-(date, date) int4", |a: i64, b: i64| a - b),
    f!("+(date, time) timestamp", |date: i64, time: i64| date * DAY + time),
    sql("+(time, date) timestamp", "$2 + $1"),
    sql("+(date, interval) timestamp", "$1::timestamp + $2"),
    sql("+(interval, date) timestamp", "$2::timestamp + $1"),
    sql("-(date, interval) timestamp", "$1::timestamp - $2"),
    f!("+(T, interval) T; T: timestamp timestamptz", |call, at: i64, by: Interval| {
        time::add(at, by, zone(call))?
    }),
    f!("+(time, interval) time", |at: i64, by: Interval| (at + by.micros % DAY).rem_euclid(DAY)),
    sql("+(interval, T) T; T: time timestamp timestamptz", "$2 + $1"),
    sql("-(T, interval) T; T: time timestamp timestamptz interval", "$1 + -$2"),
    f!("-(T, T) interval; T: timestamp timestamptz", |a: i64, b: i64| {
        Interval::of_micros(a.checked_sub(b).ok_or_else(|| Error::out_of_range("interval"))?)
            .justify_hours()?
    }),
    f!("-(time, time) interval", |a: i64, b: i64| Interval::of_micros(a - b)),
    f!("+(interval, interval) interval", |a: Interval, b: Interval| a.add(b)?),
    f!("-(interval) interval", |a: Interval| a.negate()?),
    f!("*(interval, float8) interval", |a: Interval, factor: f64| a.scale(|it| it * factor)?),
    sql("*(float8, interval) interval", "$2 * $1"),
    f!("/(interval, float8) interval", |a: Interval, divisor: f64| {
        if divisor == 0.0 {
            return Err(Error::division_by_zero());
        }
        a.scale(|it| it / divisor)?
    }),
    f!("justify_days(interval) interval", |a: Interval| a.justify_days()?),
    f!("justify_hours(interval) interval", |a: Interval| a.justify_hours()?),
    f!("justify_interval(interval) interval", |a: Interval| a.justify()?),
    f!("age(T, T) interval; T: timestamp timestamptz", |call, to: i64, from: i64| {
        time::age(to, from, zone(call))?
    }),
    sql("age(timestamp) interval", "age(current_date::timestamp, $1)"),
    sql("age(timestamptz) interval", "age(current_date::timestamptz, $1)"),
    f!("isfinite(T) bool; T: date timestamp timestamptz interval", |_any: &Value| true),
    f!("timezone(text, timestamptz) timestamp", |name: &str, at: i64| Zone::named(name)?
        .to_local(at)),
    f!("timezone(text, timestamp) timestamptz", |name: &str, at: i64| Zone::named(name)?
        .to_utc(at)),
    f!("timezone(interval, timestamptz) timestamp", |by: Interval, at: i64| at
        .saturating_add(offset(by)?)),
    f!("timezone(interval, timestamp) timestamptz", |by: Interval, at: i64| at
        .saturating_sub(offset(by)?)),
    sql("to_local_time(T) timestamp, own; T: timestamp timestamptz", "$1::timestamp"),
    f!("date_trunc(text, T) T; T: timestamp timestamptz", |call, unit: &str, at: i64| {
        Truncation::to(unit)?.in_zone(at, zone(call))?
    }),
    f!("date_trunc(text, timestamptz, text) timestamptz", |unit: &str, at: i64, name: &str| {
        Truncation::to(unit)?.in_zone(at, &Zone::named(name)?)?
    }),
    f!("date_trunc(text, interval) interval", |unit: &str, a: Interval| {
        time::truncate_interval(unit, a)?
    }),
    f!(
        "date_bin(interval, T, T) T; T: timestamp timestamptz",
        |stride: Interval, at: i64, origin: i64| {
            let length =
                i64::try_from(stride.span()).ok().filter(|it| *it > 0 && stride.months == 0);
            let invalid = || {
                Error::invalid("the stride of date_bin must be above zero, and have no months")
                    .hint("Use date_trunc for months")
            };
            let since = check_range(at)?.saturating_sub(check_range(origin)?);
            at - since.rem_euclid(length.ok_or_else(invalid)?)
        }
    ),
    f!(
        "extract(text, T) numeric; T: date time timestamp timestamptz interval",
        |call, field: &str, of: &Value| {
            let (digits, scale) = extract(call, field, of)?;
            Numeric::scaled(digits, scale)
        }
    ),
    f!(
        "date_part(text, T) float8; T: time timestamp timestamptz interval",
        |call, field: &str, of: &Value| {
            let (digits, scale) = extract(call, field, of)?;
            let unit = 10_i128.pow(scale as u32);
            // Each arm keeps PostgreSQL's order of operations, so that it rounds the same.
            match of {
                Value::Int(_) if field.eq_ignore_ascii_case("epoch") => digits as f64 / unit as f64,
                Value::Interval(it) if field.eq_ignore_ascii_case("epoch") => {
                    let (years, months) = (f64::from(it.months / 12), f64::from(it.months % 12));
                    let days = f64::from(it.days);
                    it.micros as f64 / 1e6
                        + years * 31_557_600.0
                        + months * 2_592_000.0
                        + days * 86_400.0
                }
                _ if scale == 0 => digits as f64,
                _ => {
                    (digits / 1_000_000 * (1_000_000 / unit)) as f64
                        + (digits % 1_000_000) as f64 / unit as f64
                }
            }
        }
    ),
    sql("date_part(text, date) float8", "date_part($1, $2::timestamp)"),
    f!("epoch_us(timestamptz) int8, own", |at: i64| at),
    f!("from_epoch_us(int8) timestamptz, own", |at: i64| at),
    f!("to_char(T, text) text; T: timestamp timestamptz", |call, at: i64, pattern: &str| {
        time::to_char(at, zone(call), pattern)?
    }),
    f!("to_char(interval, text) text", |a: Interval, pattern: &str| {
        time::interval_to_char(a, pattern)?
    }),
    f!("to_timestamp(text, text) timestamptz", |call, text: &str, pattern: &str| {
        let (local, offset) = time::read(text, pattern)?;
        offset.map_or_else(|| call.context.zone.to_utc(local), |it| local - it)
    }),
    f!("to_date(text, text) date", |text: &str, pattern: &str| {
        time::read(text, pattern)?.0.div_euclid(DAY)
    }),
    f!("to_timestamp(float8) timestamptz", |seconds: f64| {
        // PostgreSQL subtracts its epoch, the year 2000, before it rounds to microseconds.
        let micros = ((seconds - 946_684_800.0) * 1e6).round_ties_even();
        let since_1970 = (micros as i64).saturating_add(946_684_800 * SECOND);
        check_range(if micros.is_nan() { i64::MAX } else { since_1970 })?
    }),
    f!("make_date(int4, int4, int4) date", |year: i64, month: i64, day: i64| {
        make_date(year, month, day)? / DAY
    }),
    f!("make_time(int4, int4, float8) time", |hour: i64, minute: i64, seconds: f64| {
        make_time(hour, minute, micros(seconds)?)?
    }),
    f!("make_timestamp(int4, int4, int4, int4, int4, float8) timestamp", |all: Rest| {
        make_timestamp(all.0)?
    }),
    f!(
        "make_timestamptz(int4, int4, int4, int4, int4, float8, text?) timestamptz",
        |call, all: Rest| {
            let local = make_timestamp(all.0)?;
            let Some(name) = all.0.get(6).map(Value::str) else {
                return Ok(call.context.zone.to_utc(local).into());
            };
            // In `make_timestamptz` the zone `+02` is east of UTC, unlike in `AT TIME ZONE`.
            if !name.starts_with(['+', '-']) {
                return Ok(Zone::named(name)?.to_utc(local).into());
            }
            let (epoch, context) = (format!("1970-01-01 00:00{name}"), &call.context);
            local
                + time::parse(&epoch, &Type::Timestamptz, &context.zone, context.transaction_start)?
        }
    ),
    f!("make_interval(int4?, int4?, int4?, int4?, int4?, int4?, float8?) interval", |all: Rest| {
        let [years, months, weeks, days, hours, minutes] =
            [0, 1, 2, 3, 4, 5].map(|at| all.0.get(at).map_or(0, Value::int));
        let seconds = Interval::of_micros(micros(all.0.get(6).map_or(0.0, Value::float))?);
        Interval::new(12 * years + months, 7 * weeks + days, hours * HOUR + minutes * MINUTE)?
            .add(seconds)?
    }),
    f!(
        "generate_series(T, T, interval) T, set; T: timestamp timestamptz",
        |call, from: i64, to: i64, step: Interval| {
            let all = std::iter::successors(Some(Ok(from)), |it: &Result<i64>| {
                Some(time::add(*it.as_ref().ok()?, step, zone(call)))
            });
            let is_past = |it: &i64| it.cmp(&to) == step.span().cmp(&0);
            series(step.span() as f64, all.take_while(|it| !it.as_ref().is_ok_and(is_past)))?
        }
    ),
];

fn zone(call: &Call) -> &Zone {
    if call.types.contains(&Type::Timestamptz) { &call.context.zone } else { &NO_ZONE }
}

fn extract(call: &Call, field: &str, of: &Value) -> Result<(i128, i64)> {
    match of {
        Value::Interval(it) => time::extract_from_interval(field, *it),
        _ => time::extract(field, of.int(), &call.types[1], zone(call)),
    }
}

fn make_timestamp(fields: &[Value]) -> Result<i64> {
    let [year, month, day, hour, minute] = [0, 1, 2, 3, 4].map(|at| fields[at].int());
    Ok(make_date(year, month, day)? + make_time(hour, minute, micros(fields[5].float())?)?)
}

fn offset(interval: Interval) -> Result<i64> {
    let invalid = || Error::invalid("an interval time zone must not include months or days");
    ((interval.months, interval.days) == (0, 0))
        .then_some(interval.micros / SECOND * SECOND)
        .ok_or_else(invalid)
}

fn micros(seconds: f64) -> Result<i64> {
    whole((seconds * 1e6).round_ties_even(), &Type::Interval)
}
