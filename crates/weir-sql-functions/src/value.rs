//! One value, whose [`Type`] is known from the plan.

use std::borrow::Cow;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::numeric::Numeric;
use crate::time::{DAY, check_range};
use crate::{Error, Interval, Result, Type};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Value<'a> {
    #[default]
    Null,
    Bool(bool),
    /// An integer, a date (days since 1970), a timestamp (microseconds since 1970) or a time of day
    /// (microseconds since midnight).
    Int(i64),
    Float(f64),
    /// Text, JSON, a UUID, or a `numeric` that has not yet been parsed for arithmetic.
    Text(Cow<'a, str>),
    Numeric(Arc<Numeric>),
    Bytes(Cow<'a, [u8]>),
    Interval(Interval),
    /// An array or a record.
    List(Arc<Vec<Value<'static>>>),
}

/// Each accessor panics on a value of another type, which the planner's casts rule out.
impl Value<'_> {
    pub fn list(values: impl IntoIterator<Item = impl Into<Value<'static>>>) -> Value<'static> {
        Value::List(Arc::new(values.into_iter().map(Into::into).collect()))
    }

    #[inline]
    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    #[inline]
    pub fn is_true(&self) -> bool {
        matches!(self, Self::Bool(true))
    }

    #[inline]
    pub fn int(&self) -> i64 {
        if let Self::Int(it) = self { *it } else { self.mismatch() }
    }

    #[inline]
    pub fn float(&self) -> f64 {
        if let Self::Float(it) = self { *it } else { self.mismatch() }
    }

    #[inline]
    pub fn str(&self) -> &str {
        if let Self::Text(it) = self { it } else { self.mismatch() }
    }

    /// Like [`Self::str`], but also formats a `numeric`.
    #[inline]
    pub fn text(&self) -> Cow<'_, str> {
        if let Self::Numeric(it) = self { it.to_string().into() } else { self.str().into() }
    }

    pub fn bytes(&self) -> &[u8] {
        if let Self::Bytes(it) = self { it } else { self.mismatch() }
    }

    pub fn interval(&self) -> Interval {
        if let Self::Interval(it) = self { *it } else { self.mismatch() }
    }

    pub fn items(&self) -> &[Value<'static>] {
        if let Self::List(it) = self { it } else { self.mismatch() }
    }

    /// The items, to change in place. A null first becomes the empty list.
    pub(crate) fn items_mut(&mut self) -> &mut Vec<Value<'static>> {
        if self.is_null() {
            *self = Self::List(Arc::default());
        }
        if let Self::List(it) = self { Arc::make_mut(it) } else { panic!("a value is no list") }
    }

    pub(crate) fn numeric(&self) -> Arc<Numeric> {
        match self {
            Self::Numeric(it) => it.clone(),
            Self::Int(it) => Arc::new(Numeric::from(*it)),
            other => Arc::new(other.str().parse().unwrap_or_else(|_| self.mismatch())),
        }
    }

    #[cold]
    fn mismatch(&self) -> ! {
        panic!("a value is not of the type that the plan gave it")
    }

    pub fn owned(&self) -> Value<'static> {
        self.borrowed().into_owned()
    }

    pub fn into_owned(self) -> Value<'static> {
        match self {
            Self::Null => Value::Null,
            Self::Bool(it) => Value::Bool(it),
            Self::Int(it) => Value::Int(it),
            Self::Float(it) => Value::Float(it),
            Self::Text(it) => Value::Text(it.into_owned().into()),
            Self::Numeric(it) => Value::Numeric(it),
            Self::Bytes(it) => Value::Bytes(it.into_owned().into()),
            Self::Interval(it) => Value::Interval(it),
            Self::List(it) => Value::List(it),
        }
    }

    /// A copy that allocates nothing.
    #[inline]
    pub fn borrowed(&self) -> Value<'_> {
        match self {
            Self::Text(it) => Value::Text(Cow::Borrowed(it)),
            Self::Bytes(it) => Value::Bytes(Cow::Borrowed(it)),
            other => other.clone(),
        }
    }
}

macro_rules! conversions {
    ($($type:ty: |$it:ident| $value:expr,)*) => {$(
        impl From<$type> for Value<'static> {
            #[inline]
            fn from($it: $type) -> Self {
                $value
            }
        }
    )*};
}

conversions! {
    bool: |it| Self::Bool(it),
    i64: |it| Self::Int(it),
    u32: |it| Self::Int(it.into()),
    usize: |it| Self::Int(it as i64),
    f64: |it| Self::Float(it),
    String: |it| Self::Text(it.into()),
    &str: |it| Self::Text(it.to_owned().into()),
    Cow<'_, str>: |it| Self::Text(it.into_owned().into()),
    Vec<u8>: |it| Self::Bytes(it.into()),
    Numeric: |it| Self::Numeric(it.into()),
    Interval: |it| Self::Interval(it),
    &Value<'_>: |it| it.owned(),
}

impl<T: Into<Value<'static>>> From<Option<T>> for Value<'static> {
    #[inline]
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

/// Narrows a result, calculated in 64 bits, to its SQL type. Fails if it is out of range.
#[inline]
pub(crate) fn fit(value: Value<'static>, kind: &Type) -> Result<Value<'static>> {
    let is_in_range = match (&value, kind) {
        (Value::Int(it), Type::Int2) => i16::try_from(*it).is_ok(),
        (Value::Int(it), Type::Int4) => i32::try_from(*it).is_ok(),
        (Value::Int(it), Type::Date) => check_range(it.saturating_mul(DAY)).map(|_| true)?,
        (Value::Int(it), Type::Timestamp | Type::Timestamptz) => check_range(*it).map(|_| true)?,
        (Value::Int(it), _) if kind.is_object_id() => u32::try_from(*it).is_ok(),
        // A NaN's sign bit would decide where it sorts, so all NaNs become the same one.
        (Value::Float(it), _) if it.is_nan() => return Ok(f64::NAN.into()),
        (Value::Float(it), Type::Float4) => {
            let narrow = f64::from(*it as f32);
            if narrow.is_finite() == it.is_finite() && (narrow == 0.0) == (*it == 0.0) {
                return Ok(narrow.into());
            }
            false
        }
        (Value::Numeric(it), _) => it.is_in_range(),
        _ => true,
    };
    if is_in_range { Ok(value) } else { Err(Error::out_of_range(kind)) }
}
