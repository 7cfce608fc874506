//! Remembers what an expression of one text gave, since the values of a property mostly repeat.

use std::sync::atomic::{AtomicIsize, Ordering};

use arrow::array::{Array, ArrayRef, AsArray, UInt32Array};
use arrow::compute::take;

use crate::columns::to_array;
use crate::{Error, Program, Result, Type, Value};

/// A text of up to 31 bytes, followed by zeros and its length. Longer texts are not remembered.
type Key = [u8; 32];

const MAX_RESULT_BYTES: usize = 64;
/// How many more results the process may remember, which is about 50 MiB of them.
static ROOM: AtomicIsize = AtomicIsize::new(400_000);

#[derive(Debug, Default)]
pub struct Memo {
    results: foldhash::HashMap<Key, Value<'static>>,
    hits: usize,
    misses: usize,
}

impl Memo {
    /// Like [`Program::run`], for a program that is not volatile and whose only input is text.
    pub fn run(&mut self, program: &Program, input: &ArrayRef, kind: &Type) -> Result<ArrayRef> {
        let (texts, rows) = (input.as_string::<i32>(), input.len());
        if self.misses > 200_000 && self.misses > 2 * self.hits {
            return program.run(std::slice::from_ref(input), rows, kind);
        }
        let mut value_at = |row| self.value_at(program, input, row, texts.value(row));
        let Some(nulls) = input.nulls().filter(|it| it.null_count() > 0) else {
            return to_array(&(0..rows).map(value_at).collect::<Result<Vec<_>>>()?, kind);
        };
        // All nulls share one result, which is the first.
        let null_row = (0..rows).find(|row| nulls.is_null(*row)).unwrap_or_default();
        let (mut values, mut places) = (vec![program.value_at(input, null_row)?], vec![0; rows]);
        for row in nulls.valid_indices() {
            places[row] = values.len() as u32;
            values.push(value_at(row)?);
        }
        let places = match values[0] {
            Value::Null => UInt32Array::new(places.into(), Some(nulls.clone())),
            _ => places.into(),
        };
        take(&to_array(&values, kind)?, &places, None)
            .map_err(|it| Error::new("54000", it.to_string()))
    }

    #[inline]
    fn value_at(
        &mut self,
        program: &Program,
        input: &ArrayRef,
        row: usize,
        text: &str,
    ) -> Result<Value<'static>> {
        let key = (text.len() < size_of::<Key>()).then(|| {
            let mut key = Key::default();
            key[..text.len()].copy_from_slice(text.as_bytes());
            key[31] = text.len() as u8;
            key
        });
        if let Some(known) = key.and_then(|it| self.results.get(&it)) {
            self.hits += 1;
            return Ok(known.clone());
        }
        self.misses += 1;
        let value = program.value_at(input, row)?;
        if let Some(key) =
            key.filter(|_| is_small(&value) && ROOM.fetch_sub(1, Ordering::Relaxed) > 0)
        {
            self.results.insert(key, value.clone());
        }
        Ok(value)
    }
}

fn is_small(value: &Value) -> bool {
    match value {
        Value::Text(it) => it.len() <= MAX_RESULT_BYTES,
        Value::Bytes(it) => it.len() <= MAX_RESULT_BYTES,
        Value::List(_) => false,
        _ => true,
    }
}
