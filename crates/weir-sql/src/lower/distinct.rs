//! `count(DISTINCT person_id)`, on ids of 16 bytes. It is several times as fast as on their text.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BooleanArray};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::error::Result;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::{
    Accumulator, AggregateUDFImpl, EmitTo, GroupsAccumulator, Signature, Volatility,
};
use datafusion::scalar::ScalarValue;
use weir_sql_functions::IdSets;

pub(super) const DISTINCT_IDS: &str = "count_distinct_ids";

#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct CountDistinctIds(Signature);

impl Default for CountDistinctIds {
    fn default() -> Self {
        Self(Signature::exact(vec![DataType::Binary], Volatility::Immutable))
    }
}

impl AggregateUDFImpl for CountDistinctIds {
    fn name(&self) -> &str {
        DISTINCT_IDS
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Int64)
    }

    fn default_value(&self, _: &DataType) -> Result<ScalarValue> {
        Ok(0_i64.into())
    }

    fn state_fields(&self, arguments: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        Ok(vec![Field::new(format!("{}[ids]", arguments.name), DataType::Binary, true).into()])
    }

    fn accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::<Groups>::default())
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs) -> bool {
        true
    }

    fn create_groups_accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(Box::<Groups>::default())
    }
}

/// A group's state is its ids one after the other, so a single id is a state too.
#[derive(Debug, Default)]
struct Groups(IdSets);

impl Groups {
    fn take(&mut self, which: EmitTo) -> IdSets {
        self.0.take_first(if let EmitTo::First(count) = which { count } else { usize::MAX })
    }
}

impl GroupsAccumulator for Groups {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        count: usize,
    ) -> Result<()> {
        self.0.add(&self.convert_to_state(values, filter)?[0], groups, count);
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], count: usize) -> Result<()> {
        GroupsAccumulator::update_batch(self, states, groups, None, count)
    }

    fn convert_to_state(
        &self,
        values: &[ArrayRef],
        filter: Option<&BooleanArray>,
    ) -> Result<Vec<ArrayRef>> {
        let Some(filter) = filter else { return Ok(values.into()) };
        let is_dropped = BooleanArray::from_iter(filter.iter().map(|it| it != Some(true)));
        Ok(vec![datafusion::arrow::compute::nullif(&values[0], &is_dropped)?])
    }

    fn state(&mut self, which: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(vec![Arc::new(self.take(which).into_ids())])
    }

    fn evaluate(&mut self, which: EmitTo) -> Result<ArrayRef> {
        Ok(Arc::new(self.take(which).counts()))
    }

    fn size(&self) -> usize {
        self.0.size_bytes()
    }
}

impl Accumulator for Groups {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        GroupsAccumulator::update_batch(self, values, &vec![0; values[0].len()], None, 1)
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        Accumulator::update_batch(self, states)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![ScalarValue::Binary(
            self.take(EmitTo::All).into_ids().iter().flatten().next().map(Vec::from),
        )])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        Ok(self.0.counts().values().iter().sum::<i64>().into())
    }

    fn size(&self) -> usize {
        self.0.size_bytes()
    }
}
