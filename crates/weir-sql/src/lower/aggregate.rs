//! Wraps an [`Aggregator`] as a DataFusion aggregate function.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BinaryArray, BooleanArray};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::error::Result;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::{
    Accumulator, AggregateUDFImpl, EmitTo, GroupsAccumulator, Signature,
};
use datafusion::scalar::ScalarValue;
use weir_sql_functions::columns::{Reader, arrow_type, to_array};
use weir_sql_functions::functions::FUNNEL;
use weir_sql_functions::{Aggregator, RowOrder, Value};

use super::failure;
use super::funnel::FunnelGroups;
use super::sliding::Sliding;

/// How many states, and how many items of each list in them, an estimate of memory looks at.
const SAMPLED: usize = 16;
/// Keeps one long text in the sample from standing for all groups.
const MAX_SAMPLED_BYTES: usize = 1 << 10;

#[derive(Clone, Debug)]
pub(super) struct Folded {
    /// A unique name, since DataFusion tells functions apart by name.
    pub name: String,
    pub signature: Signature,
    pub aggregator: Arc<Aggregator>,
}

identified_by_name!(Folded);

impl Folded {
    fn groups(&self, count: usize) -> Groups {
        Groups { aggregator: self.aggregator.clone(), states: vec![Value::Null; count] }
    }
}

impl AggregateUDFImpl for Folded {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(arrow_type(&self.aggregator.call.returns))
    }

    fn default_value(&self, _: &DataType) -> Result<ScalarValue> {
        Accumulator::evaluate(&mut self.groups(1))
    }

    fn state_fields(&self, arguments: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        Ok(vec![Field::new(format!("{}[state]", arguments.name), DataType::Binary, true).into()])
    }

    fn accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(self.groups(1)))
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs) -> bool {
        true
    }

    fn create_groups_accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        let Aggregator { call, order, .. } = &*self.aggregator;
        if call.name == FUNNEL && *order == RowOrder::Arrival {
            return Ok(Box::<FunnelGroups>::default());
        }
        Ok(Box::new(self.groups(0)))
    }

    fn create_sliding_accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(Sliding::new(self.aggregator.clone())))
    }
}

#[derive(Debug)]
struct Groups {
    aggregator: Arc<Aggregator>,
    states: Vec<Value<'static>>,
}

impl Groups {
    fn encode(states: &[Value]) -> Result<Vec<ArrayRef>> {
        let encoded = states.iter().map(Aggregator::encode).collect::<Result<Vec<_>, _>>();
        Ok(vec![Arc::new(BinaryArray::from_iter_values(encoded.map_err(failure)?))])
    }

    fn finish(&self, states: &[Value<'static>]) -> Result<ArrayRef> {
        let values =
            states.iter().map(|it| self.aggregator.finish(it)).collect::<Result<Vec<_>, _>>();
        values.and_then(|it| to_array(&it, &self.aggregator.call.returns)).map_err(failure)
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
        self.states.resize(count, Value::Null);
        let (columns, mut row) = (Reader::of_all(values), Vec::new());
        for (at, group) in groups.iter().enumerate() {
            if filter.is_none_or(|it| it.is_valid(at) && it.value(at)) {
                row.clear();
                row.extend(columns.iter().map(|it| it.get(at)));
                self.aggregator.add(&mut self.states[*group], &row).map_err(failure)?;
            }
        }
        Ok(())
    }

    fn merge_batch(&mut self, values: &[ArrayRef], groups: &[usize], count: usize) -> Result<()> {
        self.states.resize(count, Value::Null);
        for (bytes, group) in values[0].as_binary::<i32>().iter().zip(groups) {
            let other = bytes.map_or(Ok(Value::Null), Aggregator::decode).map_err(failure)?;
            self.aggregator.merge(&mut self.states[*group], &other).map_err(failure)?;
        }
        Ok(())
    }

    fn convert_to_state(
        &self,
        values: &[ArrayRef],
        filter: Option<&BooleanArray>,
    ) -> Result<Vec<ArrayRef>> {
        let mut alone = Self { aggregator: self.aggregator.clone(), states: Vec::new() };
        let groups = Vec::from_iter(0..values[0].len());
        GroupsAccumulator::update_batch(&mut alone, values, &groups, filter, groups.len())?;
        Self::encode(&alone.states)
    }

    fn state(&mut self, which: EmitTo) -> Result<Vec<ArrayRef>> {
        Self::encode(&which.take_needed(&mut self.states))
    }

    fn evaluate(&mut self, which: EmitTo) -> Result<ArrayRef> {
        let states = which.take_needed(&mut self.states);
        self.finish(&states)
    }

    /// An estimate from a sample, which decides when to spill. The process's cap bounds the rest.
    fn size(&self) -> usize {
        let step = self.states.len().div_ceil(SAMPLED).max(1);
        let heap_bytes = self.states.iter().step_by(step).map(heap_bytes).sum::<usize>() * step;
        self.states.capacity() * size_of::<Value>() + heap_bytes
    }
}

/// Counts only the start of a long list, since spilling does not help a large group.
fn heap_bytes(value: &Value) -> usize {
    const ALLOCATION_BYTES: usize = 48;
    match value {
        Value::Text(text) => text.len().min(MAX_SAMPLED_BYTES),
        Value::Bytes(bytes) => bytes.len().min(MAX_SAMPLED_BYTES),
        Value::Numeric(_) => 2 * ALLOCATION_BYTES,
        Value::List(items) => {
            let slots = items.capacity().min(SAMPLED) * size_of::<Value>();
            ALLOCATION_BYTES + slots + items.iter().take(SAMPLED).map(heap_bytes).sum::<usize>()
        }
        _ => 0,
    }
}

impl Accumulator for Groups {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        GroupsAccumulator::update_batch(self, values, &vec![0; values[0].len()], None, 1)
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        GroupsAccumulator::merge_batch(self, states, &vec![0; states[0].len()], 1)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![ScalarValue::Binary(Some(Aggregator::encode(&self.states[0]).map_err(failure)?))])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        ScalarValue::try_from_array(&self.finish(&self.states)?, 0)
    }

    fn size(&self) -> usize {
        GroupsAccumulator::size(self)
    }
}
