//! Computes a window aggregate over a sliding frame.
//!
//! Subtracting a value from a sum of floats would leave its rounding error behind, so the aggregate
//! is recomputed for each frame. To speed that up, the state of each full block of rows is cached.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::common::internal_err;
use datafusion::error::Result;
use datafusion::logical_expr::Accumulator;
use datafusion::scalar::ScalarValue;
use weir_sql_functions::columns::Reader;
use weir_sql_functions::{Aggregator, Value};

use super::failure;
use super::scalar::scalar;

const BLOCK_ROWS: usize = 128;

#[derive(Debug)]
pub(super) struct Sliding {
    aggregator: Arc<Aggregator>,
    /// The frame's rows, with `None` for each row that the aggregate's filter leaves out.
    pub rows: VecDeque<Option<Vec<Value<'static>>>>,
    /// How many rows have left the frame.
    pub first: usize,
    blocks: BTreeMap<usize, Value<'static>>,
}

impl Sliding {
    pub fn new(aggregator: Arc<Aggregator>) -> Self {
        Self { aggregator, rows: VecDeque::new(), first: 0, blocks: BTreeMap::new() }
    }

    pub fn drop_first(&mut self, count: usize) {
        self.rows.drain(..count);
        self.first += count;
        self.blocks = self.blocks.split_off(&self.first);
    }

    pub fn value(&mut self) -> weir_sql_functions::Result<Value<'static>> {
        let (aggregator, mut state, mut at) = (&self.aggregator, Value::Null, 0);
        while at < self.rows.len() {
            if !(self.first + at).is_multiple_of(BLOCK_ROWS) || at + BLOCK_ROWS > self.rows.len() {
                self.rows[at].iter().try_for_each(|row| aggregator.add(&mut state, row))?;
                at += 1;
                continue;
            }
            let block = self.blocks.entry(self.first + at).or_default();
            if block.is_null() {
                let mut rows = self.rows.range(at..at + BLOCK_ROWS).flatten();
                rows.try_for_each(|row| aggregator.add(block, row))?;
            }
            aggregator.merge(&mut state, block)?;
            at += BLOCK_ROWS;
        }
        aggregator.finish(&state)
    }
}

impl Accumulator for Sliding {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        let columns = Reader::of_all(values);
        let row = |at| Some(columns.iter().map(|it| it.get(at).into_owned()).collect());
        self.rows.extend((0..values[0].len()).map(row));
        Ok(())
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.drop_first(values[0].len());
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        scalar(self.value().map_err(failure)?, &self.aggregator.call.returns)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        internal_err!("a frame is never merged")
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        internal_err!("a frame is never merged")
    }

    fn size(&self) -> usize {
        self.rows.capacity() * size_of::<Vec<Value>>()
    }
}
