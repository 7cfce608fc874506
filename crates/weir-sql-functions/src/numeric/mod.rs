//! `numeric`: exact, of any size, and with a scale for each value.

mod format;
mod powers;

use std::fmt;
use std::str::FromStr;

use bigdecimal::num_bigint::{BigInt, Sign};
use bigdecimal::{BigDecimal, RoundingMode, Signed, ToPrimitive, Zero};
use serde::{Deserialize, Serialize};

pub(crate) use self::format::to_char;
use crate::lexical::{integer, is_space};
use crate::{Error, Result, Type};

const MAX_WHOLE_DIGITS: i64 = 131_072;
const MAX_SCALE: i64 = 16_383;
/// A quotient or a root gets this many significant digits, up to a scale of `MAX_INEXACT_SCALE`.
const MIN_DIGITS: i64 = 16;
const MAX_INEXACT_SCALE: i64 = 1_000;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub enum Numeric {
    /// An ordinary number. Its scale (digits after the point) is never negative.
    Finite(BigDecimal),
    /// NaN or an infinity.
    Special(f64),
}

use Numeric::{Finite, Special};

impl Numeric {
    pub fn scaled(digits: i128, scale: i64) -> Self {
        Finite(BigDecimal::new(digits.into(), scale))
    }

    /// Rounds to `digits` significant digits, and drops trailing zeros.
    pub fn from_float(float: f64, digits: usize) -> Result<Self> {
        Ok(format!("{float:.*e}", digits - 1).parse::<Self>()?.trim())
    }

    pub fn is_in_range(&self) -> bool {
        let Finite(it) = self else { return true };
        let is_small = it.as_bigint_and_scale().0.bits() < MAX_WHOLE_DIGITS as u64;
        is_small || it.order_of_magnitude() < MAX_WHOLE_DIGITS
    }

    pub fn scale(&self) -> Option<i64> {
        if let Finite(it) = self { Some(it.fractional_digit_count()) } else { None }
    }

    /// Returns -1, 0 or 1 for a finite number, and a NaN or an infinity unchanged. Arithmetic with
    /// a NaN or an infinity needs only this much of the other operand.
    pub fn sign(&self) -> f64 {
        match self {
            Finite(it) => it.signum().to_f64().unwrap_or_default(),
            Special(it) => *it,
        }
    }

    fn map(&self, change: impl FnOnce(&BigDecimal) -> BigDecimal) -> Self {
        let Finite(it) = self else { return self.clone() };
        let changed = change(it);
        Finite(if changed.fractional_digit_count() < 0 { changed.with_scale(0) } else { changed })
    }

    fn with_scale(&self, scale: i64, mode: RoundingMode) -> Self {
        self.map(|it| it.with_scale_round(scale.clamp(-MAX_WHOLE_DIGITS - 1, MAX_SCALE), mode))
    }

    pub fn round(&self, scale: i64) -> Self {
        self.with_scale(scale, RoundingMode::HalfUp)
    }

    pub fn truncate(&self, scale: i64) -> Self {
        self.with_scale(scale, RoundingMode::Down)
    }

    pub fn ceil(&self) -> Self {
        self.with_scale(0, RoundingMode::Ceiling)
    }

    pub fn floor(&self) -> Self {
        self.with_scale(0, RoundingMode::Floor)
    }

    pub fn trim(&self) -> Self {
        self.map(BigDecimal::normalized)
    }

    pub fn negate(&self) -> Self {
        if let Special(it) = self { Special(-it) } else { self.map(|it| -it) }
    }

    pub fn abs(&self) -> Self {
        if self.sign() < 0.0 { self.negate() } else { self.clone() }
    }

    pub fn to_integer(&self) -> Option<i64> {
        if let Finite(it) = self.round(0) { it.to_i64() } else { None }
    }

    pub fn limited(&self, precision: i64, scale: i64) -> Result<Self> {
        match self.round(scale) {
            Finite(it) if it.is_zero() || it.order_of_magnitude() < precision - scale => {
                Ok(Finite(it))
            }
            Special(it) if it.is_nan() => Ok(Special(it)),
            _ => Err(sql_error!(
                "22003",
                "numeric field overflow: the value does not fit numeric({precision}, {scale})"
            )),
        }
    }

    fn of_special(result: f64) -> Self {
        if result.is_finite() { Self::from(0) } else { Special(result) }
    }

    /// Returns the digits of both numbers at the larger of their scales, and that scale.
    fn aligned(a: &BigDecimal, b: &BigDecimal) -> (BigInt, BigInt, i64) {
        let scale = a.fractional_digit_count().max(b.fractional_digit_count());
        let [a, b] = [a, b].map(|it| it.with_scale(scale).into_bigint_and_scale().0);
        (a, b, scale)
    }

    pub fn add(&self, other: &Self) -> Self {
        let (Finite(a), Finite(b)) = (self, other) else {
            return Special(self.sign() + other.sign());
        };
        let (a, b, scale) = Self::aligned(a, b);
        Finite(BigDecimal::new(a + b, scale))
    }

    pub fn subtract(&self, other: &Self) -> Self {
        self.add(&other.negate())
    }

    pub fn multiply(&self, other: &Self) -> Self {
        let (Finite(a), Finite(b)) = (self, other) else {
            return Special(self.sign() * other.sign());
        };
        let ((a, first), (b, second)) = (a.as_bigint_and_scale(), b.as_bigint_and_scale());
        let product = Finite(BigDecimal::new(&*a * &*b, first + second));
        if first + second > MAX_SCALE { product.round(MAX_SCALE) } else { product }
    }

    fn check_divisor(&self, divisor: &Self) -> Result<()> {
        let is_refused = divisor.sign() == 0.0 && !self.sign().is_nan();
        if is_refused { Err(Error::division_by_zero()) } else { Ok(()) }
    }

    pub fn divide(&self, other: &Self) -> Result<Self> {
        self.check_divisor(other)?;
        let (Finite(a), Finite(b)) = (self, other) else {
            return Ok(Self::of_special(self.sign() / other.sign()));
        };
        let ((a_weight, a_digit), (b_weight, b_digit)) = (leading_digit(a), leading_digit(b));
        let weight = a_weight - b_weight - i64::from(a_digit <= b_digit);
        Ok(Finite(quotient(a, b, inexact_scale(4 * weight, &[a, b]), RoundingMode::HalfUp)))
    }

    pub fn whole_quotient(&self, other: &Self) -> Result<Self> {
        self.check_divisor(other)?;
        let (Finite(a), Finite(b)) = (self, other) else { return self.divide(other) };
        Ok(Finite(quotient(a, b, 0, RoundingMode::Down)))
    }

    pub fn remainder(&self, other: &Self) -> Result<Self> {
        self.check_divisor(other)?;
        Ok(match (self, other) {
            (Finite(a), Finite(b)) => {
                let (a, b, scale) = Self::aligned(a, b);
                Finite(BigDecimal::new(a % b, scale))
            }
            (Finite(_), Special(it)) if it.is_infinite() => self.clone(),
            _ => Special(f64::NAN),
        })
    }
}

/// The weight and the value of the first digit in base 10,000, by which PostgreSQL picks scales.
fn leading_digit(number: &BigDecimal) -> (i64, i64) {
    if number.is_zero() {
        return (0, 0);
    }
    let weight = number.order_of_magnitude().div_euclid(4);
    let digit = number.with_scale_round(-4 * weight, RoundingMode::Down).into_bigint_and_scale().0;
    (weight, digit.abs().to_i64().unwrap_or_default())
}

/// The scale that PostgreSQL gives a result of about ten to the power of `magnitude`.
fn inexact_scale(magnitude: i64, operands: &[&BigDecimal]) -> i64 {
    let scales = operands.iter().map(|it| it.fractional_digit_count());
    scales.fold(MIN_DIGITS - magnitude, i64::max).clamp(0, MAX_INEXACT_SCALE)
}

fn quotient(a: &BigDecimal, b: &BigDecimal, scale: i64, mode: RoundingMode) -> BigDecimal {
    let (a, b, _) = Numeric::aligned(a, b);
    let longer = a * BigInt::from(10).pow(scale as u32 + 1) / b;
    BigDecimal::new(longer, scale + 1).with_scale_round(scale, mode)
}

impl From<i64> for Numeric {
    fn from(integer: i64) -> Self {
        Finite(integer.into())
    }
}

impl FromStr for Numeric {
    type Err = Error;

    fn from_str(written: &str) -> Result<Self> {
        let (text, invalid) =
            (written.trim_matches(is_space), || Error::syntax("numeric", written));
        let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let unsigned = mantissa.strip_prefix(['-', '+']).unwrap_or(mantissa);
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
        let is_group = |it: &str| !it.is_empty() && it.bytes().all(|it| it.is_ascii_digit());
        let is_digits = |part: &str| part.is_empty() || part.split('_').all(is_group);
        if !is_digits(whole) || !is_digits(fraction) || whole.len() + fraction.len() == 0 {
            let is_special = |it: &f64| it.is_infinite() || text.eq_ignore_ascii_case("nan");
            let special = text.parse().ok().filter(is_special).map(Special);
            return special.or_else(|| integer(text).ok().map(Self::from)).ok_or_else(invalid);
        }
        let digits =
            || whole.bytes().chain(fraction.bytes()).filter(u8::is_ascii_digit).map(|it| it - b'0');
        let exponent: i64 = exponent.parse().map_err(|_| invalid())?;
        let scale =
            (fraction.bytes().filter(u8::is_ascii_digit).count() as i64).saturating_sub(exponent);
        let length = digits().skip_while(|it| *it == 0).count() as i64;
        if scale > MAX_SCALE || length.saturating_sub(scale) > MAX_WHOLE_DIGITS {
            bail!("22003", "value overflows numeric format");
        }
        let number = match length {
            ..=18 => BigInt::from(digits().fold(0, |sum, it| sum * 10 + i64::from(it))),
            _ => BigInt::from_radix_be(Sign::Plus, &Vec::from_iter(digits()), 10)
                .ok_or_else(invalid)?,
        };
        let number =
            BigDecimal::new(if mantissa.starts_with('-') { -number } else { number }, scale);
        Ok(Finite(if scale < 0 { number.with_scale(0) } else { number }))
    }
}

impl fmt::Display for Numeric {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Finite(it) => it.write_plain_string(formatter),
            Special(it) => formatter.write_str(&it.to_string().replace("inf", "Infinity")),
        }
    }
}

/// Compares the written form, so `1.0` differs from `1.00`.
impl PartialEq for Numeric {
    fn eq(&self, other: &Self) -> bool {
        self.to_string() == other.to_string()
    }
}

impl From<Numeric> for String {
    fn from(number: Numeric) -> Self {
        number.to_string()
    }
}

impl TryFrom<String> for Numeric {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

pub(crate) fn whole(float: f64, kind: &Type) -> Result<i64> {
    let is_in_range = float >= i64::MIN as f64 && float < -(i64::MIN as f64);
    if is_in_range { Ok(float as i64) } else { Err(Error::out_of_range(kind)) }
}
