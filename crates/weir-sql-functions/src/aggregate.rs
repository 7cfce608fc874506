use std::sync::Arc;

use crate::cast::normalized;
use crate::value::fit;
use crate::{Call, Error, Fold, Result, Type, Value};

/// How an aggregate orders its rows. Except with `Arrival`, each row ends with a [sort
/// key](crate::forms::SORT_KEY).
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RowOrder {
    Arrival,
    Sorted,
    /// Aggregates one row for each distinct sort key.
    Distinct,
    /// Aggregates only the row with the smallest sort key.
    First,
}

#[derive(Debug)]
pub struct Aggregator {
    pub fold: Fold,
    pub call: Call,
    pub takes_null: bool,
    pub order: RowOrder,
}

/// Other aggregates give null.
pub fn gives_zero_for_no_rows(name: &str) -> bool {
    matches!(name, "count" | "regr_count" | "window_funnel" | "window_funnel_packed")
}

fn sort_key<'a>(row: &'a Value) -> &'a [u8] {
    row.items()[row.items().len() - 1].bytes()
}

impl Aggregator {
    #[inline]
    pub fn add(&self, state: &mut Value<'static>, row: &[Value]) -> Result<()> {
        if !self.takes_null && row.iter().any(Value::is_null) {
            return Ok(());
        }
        match self.order {
            RowOrder::Arrival => return (self.fold.add)(&self.call, state, row),
            _ => self.hold(state.items_mut(), Value::list(row)),
        }
        Ok(())
    }

    fn hold(&self, rows: &mut Vec<Value<'static>>, row: Value<'static>) {
        // Drop unneeded rows before the list grows, so that duplicates do not add to memory use.
        if self.order != RowOrder::Sorted && rows.len() == rows.capacity() {
            self.sort(rows);
            rows.reserve(rows.len());
        }
        rows.push(row);
    }

    fn sort(&self, rows: &mut Vec<Value<'static>>) {
        rows.sort_by(|a, b| sort_key(a).cmp(sort_key(b)));
        match self.order {
            RowOrder::Distinct => rows.dedup_by(|a, b| sort_key(a) == sort_key(b)),
            RowOrder::First => rows.truncate(1),
            _ => {}
        }
    }

    pub fn merge(&self, state: &mut Value<'static>, other: &Value<'static>) -> Result<()> {
        match self.order {
            _ if other.is_null() => {}
            _ if state.is_null() => *state = other.clone(),
            RowOrder::Arrival => (self.fold.merge)(&self.call, state, other)?,
            _ => other.items().iter().for_each(|row| self.hold(state.items_mut(), row.clone())),
        }
        Ok(())
    }

    pub fn finish(&self, state: &Value<'static>) -> Result<Value<'static>> {
        let mut folded = state.clone();
        if let (Value::List(rows), false) = (state, self.order == RowOrder::Arrival) {
            let mut rows = Arc::unwrap_or_clone(rows.clone());
            self.sort(&mut rows);
            folded = Value::Null;
            for row in rows.iter().map(Value::items) {
                (self.fold.add)(&self.call, &mut folded, &row[..row.len() - 1])?;
            }
        }
        let value = match folded {
            Value::Null if gives_zero_for_no_rows(self.call.name) => Value::Int(0),
            Value::Null => Value::Null,
            _ => fit((self.fold.finish)(&self.call, &folded)?, &self.call.returns)?,
        };
        let builds_jsonb = self.call.returns == Type::Jsonb && self.call.name.starts_with("jsonb");
        Ok(if builds_jsonb { normalized(value) } else { value })
    }

    /// Serializes one thread's partial state for the final merge.
    pub fn encode(state: &Value) -> Result<Vec<u8>> {
        postcard::to_stdvec(state).map_err(|error| Error::new("XX000", error.to_string()))
    }

    pub fn decode(bytes: &[u8]) -> Result<Value<'static>> {
        postcard::from_bytes(bytes).map_err(|error| Error::new("XX000", error.to_string()))
    }
}
