//! Arithmetic. Integers and floats are calculated in 64 bits, and then narrowed to their type.

use crate::definition::{Definition, Number, sql};
use crate::numeric::{self, Numeric};
use crate::{Call, Error, Result, Type, Value};

/// The most rows from one set-returning call. A series of constant integers streams, with no limit.
pub(super) const MAX_SET_ROWS: usize = 10_000_000;

/// Any larger factorial overflows `numeric`.
const MAX_FACTORIAL: i64 = 32_177;

pub(super) const ALL: &[Definition] = &[
    f!("+(T, T) T; T: int2 int4 int8", |call, a: i64, b: i64| checked(call, a.checked_add(b))?),
    f!("-(T, T) T; T: int2 int4 int8", |call, a: i64, b: i64| checked(call, a.checked_sub(b))?),
    f!("*(T, T) T; T: int2 int4 int8", |call, a: i64, b: i64| checked(call, a.checked_mul(b))?),
    f!("/(T, T) T; T: int2 int4 int8", |call, a: i64, b: i64| {
        checked(call, a.checked_div(divisor(b)?))?
    }),
    f!("% mod(T, T) T; T: int2 int4 int8", |a: i64, b: i64| a.wrapping_rem(divisor(b)?)),
    f!("-(T) T; T: int2 int4 int8", |call, a: i64| checked(call, a.checked_neg())?),
    f!("abs @(T) T; T: int2 int4 int8", |call, a: i64| checked(call, a.checked_abs())?),
    f!("&(T, T) T; T: int2 int4 int8", |a: i64, b: i64| a & b),
    f!("|(T, T) T; T: int2 int4 int8", |a: i64, b: i64| a | b),
    f!("#(T, T) T; T: int2 int4 int8", |a: i64, b: i64| a ^ b),
    f!("~(T) T; T: int2 int4 int8", |a: i64| !a),
    f!("<<(int2, int4) int2", |a: i64, b: i64| i64::from((a as i32).wrapping_shl(b as u32) as i16)),
    f!("<<(int4, int4) int4", |a: i64, b: i64| i64::from((a as i32).wrapping_shl(b as u32))),
    f!("<<(int8, int4) int8", |a: i64, b: i64| a.wrapping_shl(b as u32)),
    f!(">>(T, int4) T; T: int2 int4", |a: i64, b: i64| {
        i64::from((a as i32).wrapping_shr(b as u32))
    }),
    f!(">>(int8, int4) int8", |a: i64, b: i64| a.wrapping_shr(b as u32)),
    f!("gcd(T, T) T; T: int4 int8", |call, a: i64, b: i64| {
        checked(call, gcd(a, b).try_into().ok())?
    }),
    f!("lcm(T, T) T; T: int4 int8", |call, a: i64, b: i64| {
        checked(call, (i128::from(a) * i128::from(b) / gcd(a, b).max(1)).abs().try_into().ok())?
    }),
    sql("+(T) T; T: int2 int4 int8 float4 float8 numeric", "$1"),
    f!("+ - * /(T, T) T; T: float4 float8", |call, a: f64, b: f64| arithmetic(call.name, a, b)?),
    f!("+ - * /(float4, float8) float8", |call, a: f64, b: f64| arithmetic(call.name, a, b)?),
    f!("+ - * /(float8, float4) float8", |call, a: f64, b: f64| arithmetic(call.name, a, b)?),
    f!("-(T) T; T: float4 float8", |a: f64| -a),
    f!("abs @(T) T; T: float4 float8", |a: f64| a.abs()),
    f!("round(float8) float8", |a: f64| a.round_ties_even()),
    f!("trunc(float8) float8", |a: f64| a.trunc()),
    f!("ceil ceiling(float8) float8", |a: f64| a.ceil()),
    f!("floor(float8) float8", |a: f64| a.floor()),
    f!("sign(float8) float8", |a: f64| f64::from(i8::from(a > 0.0) - i8::from(a < 0.0))),
    f!("sqrt |/(float8) float8", |a: f64| defined(a.sqrt(), &[a])?),
    f!("exp(float8) float8", |a: f64| check_underflow(defined(a.exp(), &[a])?, a.is_finite())?),
    f!("ln(float8) float8", |a: f64| defined(a.ln(), &[a])?),
    f!("log log10(float8) float8", |a: f64| defined(a.log10(), &[a])?),
    f!("^ power pow(float8, float8) float8", |a: f64, b: f64| {
        // PostgreSQL fails here even for a base of -infinity, for which `powf` returns a value.
        if a < 0.0 && b.is_finite() && b.fract() != 0.0 {
            let message = "a negative number raised to a non-integer power yields a complex result";
            return Err(Error::new("2201F", message));
        }
        check_underflow(defined(a.powf(b), &[a, b])?, a != 0.0 && a.is_finite() && b.is_finite())?
    }),
    f!("sin(float8) float8", |a: f64| defined(a.sin(), &[a])?),
    f!("cos(float8) float8", |a: f64| defined(a.cos(), &[a])?),
    f!("tan(float8) float8", |a: f64| defined(a.tan(), &[a])?),
    f!("asin(float8) float8", |a: f64| defined(a.asin(), &[a])?),
    f!("acos(float8) float8", |a: f64| defined(a.acos(), &[a])?),
    f!("atan(float8) float8", |a: f64| a.atan()),
    f!("atan2(float8, float8) float8", |a: f64, b: f64| a.atan2(b)),
    f!("degrees(float8) float8", |a: f64| arithmetic("/", a, 1_f64.to_radians())?),
    f!("radians(float8) float8", |a: f64| arithmetic("*", a, 1_f64.to_radians())?),
    f!("pi() float8", |_call| std::f64::consts::PI),
    f!("random() float8, volatile, server", |_call| fastrand::f64()),
    f!(
        "width_bucket(float8, float8, float8, int4) int4",
        |x: f64, from: f64, to: f64, count: i64| {
            let is_valid = !x.is_nan() && from != to && (to - from).is_finite();
            let (is_before, is_after) =
                if from < to { (x < from, x >= to) } else { (x > from, x <= to) };
            let bucket_number = (count as f64 * (x - from) / (to - from) + 1.0) as i64;
            let inside = bucket_number.clamp(1, count.max(0) + 1) - 1;
            bucket(is_valid, count, is_before, if is_after { count } else { inside })?
        }
    ),
    f!("+(numeric, numeric) numeric", |a: Number, b: Number| a.add(&b)),
    f!("-(numeric, numeric) numeric", |a: Number, b: Number| a.subtract(&b)),
    f!("*(numeric, numeric) numeric", |a: Number, b: Number| a.multiply(&b)),
    f!("/(numeric, numeric) numeric", |a: Number, b: Number| a.divide(&b)?),
    f!("% mod(numeric, numeric) numeric", |a: Number, b: Number| a.remainder(&b)?),
    f!("div(numeric, numeric) numeric", |a: Number, b: Number| a.whole_quotient(&b)?),
    f!("-(numeric) numeric", |a: Number| a.negate()),
    f!("abs @(numeric) numeric", |a: Number| a.abs()),
    f!("round(numeric, int4?) numeric", |a: Number, scale: Option<i64>| a
        .round(scale.unwrap_or(0))),
    f!("trunc(numeric, int4?) numeric", |a: Number, scale: Option<i64>| a
        .truncate(scale.unwrap_or(0))),
    f!("ceil ceiling(numeric) numeric", |a: Number| a.ceil()),
    f!("floor(numeric) numeric", |a: Number| a.floor()),
    f!("sign(numeric) numeric", |a: Number| Numeric::from_float(a.sign().clamp(-1.0, 1.0), 1)?),
    f!("scale(numeric) int4", |a: Number| a.scale()),
    f!("min_scale(numeric) int4", |a: Number| a.trim().scale()),
    f!("trim_scale(numeric) numeric", |a: Number| a.trim()),
    f!("factorial(int8) numeric", |a: i64| match a {
        0..=MAX_FACTORIAL =>
            (1..=a).fold(Numeric::from(1), |product, it| product.multiply(&it.into())),
        _ => return Err(Error::out_of_range("factorial")),
    }),
    f!("sqrt(numeric) numeric", |a: Number| a.sqrt()?),
    f!("exp(numeric) numeric", |a: Number| a.exp()?),
    f!("ln(numeric) numeric", |a: Number| a.ln()?),
    f!("log log10(numeric) numeric", |a: Number| a.log(&10.into())?),
    f!("log(numeric, numeric) numeric", |base: Number, a: Number| a.log(&base)?),
    f!("^ power pow(numeric, numeric) numeric", |a: Number, b: Number| a.power(&b)?),
    f!(
        "width_bucket(numeric, numeric, numeric, int4) int4",
        |x: Number, from: Number, to: Number, count: i64| {
            let (width, since) = (to.subtract(&from), x.subtract(&from));
            let is_valid = width.sign().abs() == 1.0 && !x.sign().is_nan();
            let inside = || since.multiply(&count.into()).whole_quotient(&width).ok()?.to_integer();
            let is_before = since.sign() * width.sign() < 0.0;
            let index = if is_before { 0 } else { inside().unwrap_or(count).min(count) };
            bucket(is_valid, count, is_before, index)?
        }
    ),
    f!("to_char(T, text) text; T: int4 int8 numeric", |a: Number, pattern: &str| {
        numeric::to_char(pattern, |scale| Ok(a.round(scale as i64).to_string()))?
    }),
    f!("to_char(T, text) text; T: float4 float8", |call, a: f64, pattern: &str| {
        let digits = if call.types[0] == Type::Float4 { f32::DIGITS } else { f64::DIGITS };
        numeric::to_char(pattern, |scale| {
            match format!("{:.0}", a.abs()).len() + scale > digits as usize {
                true => Err(Error::unsupported("to_char of more digits than a float has")
                    .hint("Cast to numeric")),
                false => Ok(format!("{a:.scale$}")),
            }
        })?
    }),
    f!("to_hex(int4) text", |a: i64| format!("{:x}", a as i32)),
    f!("to_hex(int8) text", |a: i64| format!("{a:x}")),
    f!(
        "generate_series(T, T, T?) T, set; T: int4 int8",
        |from: i64, to: i64, step: Option<i64>| {
            let step = step.unwrap_or(1);
            let all = std::iter::successors(Some(from), |it| it.checked_add(step));
            series(step as f64, all.take_while(|it| it.cmp(&to) != step.cmp(&0)).map(Ok))?
        }
    ),
    f!(
        "generate_series(numeric, numeric, numeric?) numeric, set",
        |from: Number, to: Number, step: Option<Number>| {
            let step = step.unwrap_or(Numeric::from(1).into());
            let is_finite = [&from, &to, &step].iter().all(|it| it.scale().is_some());
            let all = std::iter::successors(Some(Numeric::clone(&from)), |it| Some(it.add(&step)));
            let within = all.take_while(|it| it.subtract(&to).sign() != step.sign());
            series(if is_finite { step.sign() } else { 0.0 }, within.map(Ok))?
        }
    ),
];

pub(super) fn series<T: Into<Value<'static>>>(
    step: f64,
    values: impl Iterator<Item = Result<T>>,
) -> Result<Value<'static>> {
    if step == 0.0 {
        return Err(Error::invalid("a series needs finite bounds, and a step that is not zero"));
    }
    let values =
        values.take(MAX_SET_ROWS + 1).map(|it| it.map(Into::into)).collect::<Result<Vec<_>>>()?;
    if values.len() > MAX_SET_ROWS {
        bail!("54000", "a series that is not of constant integers may have {MAX_SET_ROWS} rows");
    }
    Ok(Value::List(values.into()))
}

fn checked(call: &Call, result: Option<i64>) -> Result<i64> {
    result.ok_or_else(|| Error::out_of_range(&call.returns))
}

fn divisor(number: i64) -> Result<i64> {
    if number == 0 { Err(Error::division_by_zero()) } else { Ok(number) }
}

fn gcd(a: i64, b: i64) -> i128 {
    if b == 0 { i128::from(a).abs() } else { gcd(b, a.wrapping_rem(b)) }
}

pub(super) fn arithmetic(operator: &str, a: f64, b: f64) -> Result<f64> {
    let result = match operator {
        "+" => a + b,
        "-" => a - b,
        "*" => check_underflow(a * b, a != 0.0 && b != 0.0)?,
        _ if b == 0.0 && !a.is_nan() => return Err(Error::division_by_zero()),
        _ => check_underflow(a / b, a != 0.0 && b.is_finite())?,
    };
    if result.is_nan() { Ok(result) } else { defined(result, &[a, b]) }
}

/// Fails on an infinite result from finite arguments, and on a NaN that no argument caused.
fn defined(result: f64, arguments: &[f64]) -> Result<f64> {
    if result.is_infinite() && arguments.iter().all(|it| it.is_finite()) {
        bail!("22003", "value out of range: the result would be infinite");
    }
    match result.is_nan() && !arguments.iter().any(|it| it.is_nan()) {
        true => Err(Error::new("22003", "input is out of range")),
        false => Ok(result),
    }
}

fn check_underflow(result: f64, cannot_be_zero: bool) -> Result<f64> {
    if result == 0.0 && cannot_be_zero {
        bail!("22003", "value out of range: underflow");
    }
    Ok(result)
}

/// The result of `width_bucket`: buckets count from 1, and 0 is for values before the first.
fn bucket(is_valid: bool, count: i64, is_before: bool, index: i64) -> Result<i64> {
    let rule = "width_bucket needs a number, two finite bounds that differ, and a count above zero";
    let number = if is_before { 0 } else { index + 1 };
    if is_valid && count > 0 { Ok(number) } else { Err(Error::new("2201G", rule)) }
}
