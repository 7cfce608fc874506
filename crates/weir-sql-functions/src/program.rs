//! An expression that is evaluated row by row, as in PostgreSQL.
//!
//! A branch that is not taken cannot fail, so `CASE`, `coalesce`, `AND` and `OR` guard a cast.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::TimestampMicrosecondType;

use crate::cast::normalized;
use crate::columns::{Reader, to_array};
use crate::time::Truncation;
use crate::value::fit;
use crate::{Call, Position, Result, Scalar, Type, Value};

#[derive(Clone, Copy, Debug)]
pub struct Callee {
    pub name: &'static str,
    pub body: Scalar,
    pub takes_null: bool,
    pub is_volatile: bool,
    /// Whether the function's result must be normalized to the form in which `jsonb` prints.
    pub normalizes: bool,
}

/// Compares only names, since the arguments' types tell overloads apart.
impl PartialEq for Callee {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Operation {
    Function(Callee),
    And,
    Or,
    /// SQL's `CASE`. The arguments are pairs of a condition and its result, then any `ELSE` result.
    Case,
    Coalesce,
    /// Evaluates the first argument once, and then the second, which reads that value as `Local`.
    Let,
    Local,
    /// `x op ANY (array)`: applies an operator to a value and each element of an array.
    Any(Callee),
    All(Callee),
}

#[derive(Debug)]
pub enum Program {
    Input(usize),
    Constant(Value<'static>),
    Apply { operation: Operation, call: Call, arguments: Vec<Program>, at: Option<Position> },
}

#[derive(Clone, Copy)]
struct Row<'a, 'b> {
    columns: &'b [Reader<'a>],
    number: usize,
    local: &'b Value<'a>,
}

impl Program {
    pub fn value(&self) -> Result<Value<'static>> {
        Ok(self.evaluate(Row { columns: &[], number: 0, local: &Value::Null })?.into_owned())
    }

    /// The result for one row of the only input.
    pub(crate) fn value_at(&self, input: &ArrayRef, number: usize) -> Result<Value<'static>> {
        Ok(self
            .evaluate(Row { columns: &[Reader::new(input)], number, local: &Value::Null })?
            .into_owned())
    }

    pub fn run(&self, inputs: &[ArrayRef], rows: usize, kind: &Type) -> Result<ArrayRef> {
        if let Some(truncated) = self.truncate_times(inputs) {
            return truncated;
        }
        let (columns, mut values) = (&Reader::of_all(inputs), Vec::with_capacity(rows));
        for number in 0..rows {
            values.push(self.evaluate(Row { columns, number, local: &Value::Null })?);
        }
        to_array(&values, kind)
    }

    /// A fast path for `date_trunc('day', timestamp)`, which most queries use. It is ten times as fast.
    fn truncate_times(&self, inputs: &[ArrayRef]) -> Option<Result<ArrayRef>> {
        let Self::Apply { call: call @ Call { name: "date_trunc", .. }, arguments, .. } = self
        else {
            return None;
        };
        let ([Self::Constant(Value::Text(unit)), Self::Input(input)], Type::Timestamptz) =
            (&arguments[..], &call.returns)
        else {
            return None;
        };
        let (truncation, zone) = (Truncation::to(unit).ok()?, &call.context.zone);
        let times = inputs[*input].as_primitive::<TimestampMicrosecondType>();
        let truncated =
            times.try_unary::<_, TimestampMicrosecondType, _>(|it| truncation.in_zone(it, zone));
        Some(truncated.map(|it| Arc::new(it.with_timezone("UTC")) as _))
    }

    #[inline]
    fn evaluate<'a>(&'a self, row: Row<'a, '_>) -> Result<Value<'a>> {
        match self {
            Self::Input(at) => Ok(row.columns[*at].get(row.number)),
            Self::Constant(value) => Ok(value.borrowed()),
            Self::Apply { operation, call, arguments, at } => {
                apply(operation, call, arguments, row).map_err(|error| error.at(*at))
            }
        }
    }
}

fn apply<'a>(
    operation: &Operation,
    call: &Call,
    arguments: &'a [Program],
    row: Row<'a, '_>,
) -> Result<Value<'a>> {
    let mut values = arguments.iter().map(|it| it.evaluate(row));
    match (operation, arguments) {
        (Operation::Function(it), [a]) => it.call(call, &[a.evaluate(row)?]),
        (Operation::Function(it), [a, b]) => it.call(call, &[a.evaluate(row)?, b.evaluate(row)?]),
        (Operation::Function(it), _) => it.call(call, &values.collect::<Result<Vec<_>>>()?),
        (Operation::And, _) => first(false, values),
        (Operation::Or, _) => first(true, values),
        (Operation::Coalesce, _) => {
            values.find(|it| !matches!(it, Ok(Value::Null))).unwrap_or(Ok(Value::Null))
        }
        (Operation::Case, _) => {
            for branch in arguments.chunks(2) {
                if branch.len() == 1 || branch[0].evaluate(row)?.is_true() {
                    return branch[branch.len() - 1].evaluate(row);
                }
            }
            Ok(Value::Null)
        }
        (Operation::Let, _) => {
            arguments[1].evaluate(Row { local: &arguments[0].evaluate(row)?, ..row })
        }
        (Operation::Local, _) => Ok(row.local.clone()),
        (Operation::Any(it) | Operation::All(it), _) => {
            let (value, array) = (arguments[0].evaluate(row)?, arguments[1].evaluate(row)?);
            if array.is_null() {
                return Ok(Value::Null);
            }
            let test = |item: &Value| it.call(call, &[value.borrowed(), item.borrowed()]);
            first(matches!(operation, Operation::Any(_)), array.items().iter().map(test))
        }
    }
}

/// Three-valued `OR` if `deciding` is true, else `AND`. Stops at the first deciding value.
fn first<'a>(
    deciding: bool,
    values: impl Iterator<Item = Result<Value<'a>>>,
) -> Result<Value<'static>> {
    let mut undecided = Value::Bool(!deciding);
    for value in values {
        match value? {
            Value::Bool(it) if it == deciding => return Ok(deciding.into()),
            Value::Null => undecided = Value::Null,
            _ => {}
        }
    }
    Ok(undecided)
}

impl Callee {
    #[inline]
    fn call(&self, call: &Call, arguments: &[Value]) -> Result<Value<'static>> {
        if !self.takes_null && arguments.iter().any(Value::is_null) {
            return Ok(Value::Null);
        }
        let value = fit((self.body)(call, arguments)?, &call.returns)?;
        Ok(if self.normalizes { normalized(value) } else { value })
    }
}
