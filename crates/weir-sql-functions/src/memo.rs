//! Remembers what an expression of one text gave, since the values of a property mostly repeat.

use std::sync::atomic::{AtomicIsize, Ordering};

use arrow::array::{Array, ArrayRef, AsArray, UInt32Array};
use arrow::compute::{concat, take};
use arrow::error::ArrowError;
use foldhash::HashMap;
use weir_core::packed::{Packed, packed};

use crate::columns::to_array;
use crate::{Error, Program, Result, Type};

/// Texts that are longer than this on average are not worth remembering.
const MAX_MEAN_BYTES: usize = 128;
/// An upper estimate for an entry in a map, beside its text.
const ENTRY_BYTES: usize = 64;
/// How many more bytes all memos of the process may take.
static ROOM_BYTES: AtomicIsize = AtomicIsize::new(48 << 20);
const UNKNOWN: u32 = u32::MAX;

#[derive(Debug, Default)]
pub struct Memo {
    /// Each text's position in `results`. One of under 16 bytes is [`packed`].
    short: HashMap<Packed, u32>,
    long: HashMap<Box<str>, u32>,
    null: Option<u32>,
    results: Option<ArrayRef>,
    is_full: bool,
}

impl Memo {
    /// Like [`Program::run`], for a program that is not volatile and whose only input is text.
    pub fn run(&mut self, program: &Program, input: &ArrayRef, kind: &Type) -> Result<ArrayRef> {
        let (texts, rows) = (input.as_string::<i32>(), input.len());
        let (bytes, offsets) = (texts.value_data(), texts.value_offsets());
        if self.is_full || bytes.len() >= MAX_MEAN_BYTES * rows {
            return program.run(std::slice::from_ref(input), rows, kind);
        }
        let key = |row: usize| packed(bytes, offsets[row] as usize..offsets[row + 1] as usize);
        let valid = input
            .nulls()
            .map_or_else(|| Vec::from_iter(0..rows), |it| it.valid_indices().collect());
        let (known, mut new, mut new_bytes) =
            (self.results.as_ref().map_or(0, |it| it.len()), Vec::new(), 0);
        let mut add = |row| {
            new.push(program.value_at(input, row)?);
            new_bytes += ENTRY_BYTES + texts.value(row).len();
            Ok::<_, Error>((known + new.len() - 1) as u32)
        };
        if let Some(row) = (0..rows)
            .take_while(|_| self.null.is_none() && valid.len() < rows)
            .find(|it| input.is_null(*it))
        {
            self.null = Some(add(row)?);
        }
        let mut places = vec![self.null.unwrap_or(0); rows];
        // These lookups do not wait for each other, so their cache misses overlap.
        for &row in &valid {
            places[row] = key(row).and_then(|it| self.short.get(&it)).map_or(UNKNOWN, |it| *it);
        }
        for row in valid {
            places[row] = match key(row) {
                _ if places[row] != UNKNOWN => continue,
                Some(key) if let Some(place) = self.short.get(&key) => *place,
                Some(key) => *self.short.entry(key).or_insert(add(row)?),
                None if let Some(place) = self.long.get(texts.value(row)) => *place,
                None => *self.long.entry(texts.value(row).into()).or_insert(add(row)?),
            };
        }
        let too_large = |error: ArrowError| Error::new("54000", error.to_string());
        let results = match (self.results.take(), to_array(&new, kind)?) {
            (Some(old), _) if new.is_empty() => old,
            (old, new) => {
                let needed = (new_bytes + new.get_buffer_memory_size()) as isize;
                self.is_full = ROOM_BYTES.fetch_sub(needed, Ordering::Relaxed) < needed;
                old.map_or(Ok(new.clone()), |old| concat(&[&old, &new])).map_err(too_large)?
            }
        };
        let taken = take(&results, &UInt32Array::from(places), None).map_err(too_large);
        match self.is_full {
            true => *self = Self { is_full: true, ..Self::default() },
            false => self.results = Some(results),
        }
        taken
    }
}
