//! Roots, powers and logarithms of a `numeric`, with as many digits as PostgreSQL gives.

use std::f64::consts::{LN_10, LOG10_E};
use std::num::NonZeroU64;

use bigdecimal::{
    BigDecimal, Context, FromPrimitive, One, RoundingMode, Signed, ToPrimitive, Zero,
};

use super::Numeric::{self, Finite, Special};
use super::{MAX_SCALE, MAX_WHOLE_DIGITS, inexact_scale, leading_digit, quotient};
use crate::{Error, Result};

/// Extra digits to calculate with, so that the result rounds correctly.
const GUARD_DIGITS: i64 = 20;
const MAX_EXPONENT: f64 = 2_000.0;

impl Numeric {
    fn finite(&self) -> Result<&BigDecimal> {
        let refusal =
            || Error::unsupported(format!("a root, power or logarithm of the numeric {self}"));
        if let Finite(it) = self { Ok(it) } else { Err(refusal()) }
    }

    fn positive(&self) -> Result<&BigDecimal> {
        let invalid = || Error::new("2201E", "cannot take logarithm of zero or a negative number");
        Some(self.finite()?).filter(|it| it.is_positive()).ok_or_else(invalid)
    }

    pub fn sqrt(&self) -> Result<Self> {
        let number = self.finite()?;
        self.sqrt_to(inexact_scale(2 * leading_digit(number).0 + 1, &[number]))
    }

    pub fn sqrt_to(&self, scale: i64) -> Result<Self> {
        if self.sign() < 0.0 {
            bail!("2201F", "cannot take square root of a negative number");
        }
        let digits = self.finite()?.with_scale(2 * scale + 2).into_bigint_and_scale().0;
        Ok(Finite(BigDecimal::new(digits.sqrt(), scale + 1)).round(scale))
    }

    pub fn exp(&self) -> Result<Self> {
        let number = self.finite()?;
        let scale = inexact_scale((float(number) * LOG10_E).clamp(-2e3, 2e3) as i64, &[number]);
        Ok(Finite(exp(number, scale)?).round(scale))
    }

    pub fn ln(&self) -> Result<Self> {
        let number = self.positive()?;
        let scale = inexact_scale(magnitude_of_ln(number), &[number]);
        Ok(Finite(ln(number, scale)?).round(scale))
    }

    pub fn log(&self, base: &Self) -> Result<Self> {
        self.finite().and(base.finite())?;
        let (number, base) = (self.positive()?, base.positive()?);
        if base.is_one() {
            return Err(Error::division_by_zero());
        }
        let scale = inexact_scale(magnitude_of_ln(number) - magnitude_of_ln(base), &[number, base]);
        let finer = scale + 2 * magnitude_of_ln(base).abs();
        Ok(Finite(quotient(&ln(number, finer)?, &ln(base, finer)?, scale, RoundingMode::HalfUp)))
    }

    pub fn power(&self, exponent: &Self) -> Result<Self> {
        if self.sign().is_nan() && exponent.sign() != 0.0 {
            return Ok(Special(f64::NAN));
        }
        let (base, exponent) = (self.finite()?, exponent.finite()?);
        let undefined = |what: &str| Err(sql_error!("2201F", "{what} is undefined"));
        if base.is_zero() && exponent.is_negative() {
            return undefined("zero raised to a negative power");
        }
        if let Some(times) = exponent.to_i32().filter(|_| exponent.is_integer()) {
            return whole_power(base, times);
        }
        if base.is_negative() && exponent.is_integer() {
            refuse!("a negative numeric to a power beyond 32 bits");
        }
        if base.is_negative() {
            return undefined("a negative number raised to a fraction");
        }
        if base.is_zero() {
            return Ok(Self::scaled(0, 16));
        }
        let magnitude = float(&(ln(base, 8)? * exponent)) * LOG10_E;
        let scale = inexact_scale(magnitude.clamp(-2e3, 2e3) as i64, &[base, exponent]);
        let finer = scale + magnitude.clamp(0.0, 2e3) as i64 + exponent.order_of_magnitude().max(0);
        Ok(Finite(exp(&(ln(base, finer)? * exponent), scale)?).round(scale))
    }
}

fn whole_power(base: &BigDecimal, times: i32) -> Result<Numeric> {
    let (scale, (digits, base_scale)) =
        (inexact_scale(0, &[base]), base.normalized().into_bigint_and_scale());
    let count = i64::from(times.unsigned_abs());
    if count * (base.digits() as i64).max(base_scale) > MAX_WHOLE_DIGITS + MAX_SCALE {
        return Err(Error::unsupported("a power of so many digits").hint("Cast to float"));
    }
    let power = BigDecimal::new(digits.pow(times.unsigned_abs()), base_scale * count);
    let power =
        if times < 0 { quotient(&1.into(), &power, scale, RoundingMode::HalfUp) } else { power };
    Ok(Finite(power).round(scale))
}

fn float(number: &BigDecimal) -> f64 {
    number.to_f64().unwrap_or(f64::INFINITY)
}

/// Approximates the logarithm, even of a number beyond a float's range.
fn rough_ln(number: &BigDecimal) -> f64 {
    let (magnitude, (digits, scale)) =
        (number.order_of_magnitude(), number.as_bigint_and_exponent());
    float(&BigDecimal::new(digits, scale + magnitude)).ln() + magnitude as f64 * LN_10
}

fn magnitude_of_ln(number: &BigDecimal) -> i64 {
    match number - BigDecimal::one() {
        near if near.is_zero() => 0,
        near if near.abs() <= BigDecimal::new(1.into(), 1) => near.order_of_magnitude(),
        _ => rough_ln(number).abs().log10() as i64,
    }
}

fn exp(number: &BigDecimal, scale: i64) -> Result<BigDecimal> {
    if float(number).abs() > MAX_EXPONENT {
        refuse!("a numeric power beyond exp(2000)");
    }
    let digits = scale + GUARD_DIGITS + (float(number).abs() * LOG10_E) as i64;
    let context =
        Context::new(NonZeroU64::MIN.saturating_add(digits as u64), RoundingMode::HalfEven);
    Ok(number.exp_with_context(&context))
}

/// Computes the natural logarithm by Newton's method, where each step doubles the correct digits.
fn ln(number: &BigDecimal, scale: i64) -> Result<BigDecimal> {
    let (scale, mut right_digits) = (scale + GUARD_DIGITS, 10);
    let mut guess = BigDecimal::from_f64(rough_ln(number)).unwrap_or_default();
    while right_digits < scale {
        let ratio = quotient(number, &exp(&guess, scale)?, scale, RoundingMode::HalfEven);
        guess = (guess + ratio - BigDecimal::one()).with_scale(scale);
        right_digits *= 2;
    }
    Ok(guess)
}
