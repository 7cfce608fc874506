//! Aggregates over a `RANGE` frame with an offset. DataFusion would count every day as 24 hours.

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::{Field, FieldRef};
use datafusion::error::Result;
use datafusion::logical_expr::function::{PartitionEvaluatorArgs, WindowUDFFieldArgs};
use datafusion::logical_expr::{PartitionEvaluator, Signature, WindowUDFImpl};
use weir_sql_functions::columns::{Reader, arrow_type, to_array};

use super::aggregate::Folded;
use super::failure;
use super::sliding::Sliding;

/// A window aggregate over a `RANGE` frame. Its inputs are the `FILTER` condition, the aggregate's
/// arguments, and the [sort keys](crate::rel::Window::range) of the row and of its frame's ends.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct OverRange {
    pub function: Folded,
    pub is_limited: [bool; 2],
}

impl WindowUDFImpl for OverRange {
    fn name(&self) -> &str {
        &self.function.name
    }

    fn signature(&self) -> &Signature {
        &self.function.signature
    }

    fn field(&self, arguments: WindowUDFFieldArgs) -> Result<FieldRef> {
        Ok(Field::new(arguments.name(), arrow_type(&self.function.aggregator.call.returns), true)
            .into())
    }

    fn partition_evaluator(
        &self,
        _: PartitionEvaluatorArgs,
    ) -> Result<Box<dyn PartitionEvaluator>> {
        Ok(Box::new(self.clone()))
    }
}

impl PartitionEvaluator for OverRange {
    /// Computes the aggregate for each row. As in PostgreSQL, the frame's ends only move forward.
    fn evaluate_all(&mut self, inputs: &[ArrayRef], rows: usize) -> Result<ArrayRef> {
        let (columns, aggregator) = (Reader::of_all(inputs), &self.function.aggregator);
        let [filter, arguments @ .., key, start, end] = &columns[..] else {
            unreachable!("the planner gives them")
        };
        let (mut frame, mut values) = (Sliding::new(aggregator.clone()), Vec::with_capacity(rows));
        for row in 0..rows {
            let (start, end) = (start.get(row), end.get(row));
            let is_before = |at: &usize| self.is_limited[0] && key.get(*at).bytes() < start.bytes();
            let is_within = |at: &usize| {
                is_before(at) || !self.is_limited[1] || key.get(*at).bytes() <= end.bytes()
            };
            for at in (frame.first + frame.rows.len()..rows).take_while(is_within) {
                let values = || arguments.iter().map(|it| it.get(at).into_owned()).collect();
                frame.rows.push_back(filter.get(at).is_true().then(values));
            }
            let held = frame.first..frame.first + frame.rows.len();
            frame.drop_first(held.take_while(is_before).count());
            values.push(frame.value().map_err(failure)?);
        }
        to_array(&values, &aggregator.call.returns).map_err(failure)
    }
}
