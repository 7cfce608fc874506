//! `window_funnel` over many groups.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BinaryArray, BooleanArray, Int32Array};
use datafusion::arrow::buffer::OffsetBuffer;
use datafusion::common::resources_err;
use datafusion::error::Result;
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};
use weir_sql_functions::columns::Reader;
use weir_sql_functions::functions::Funnels;

use super::failure;

#[derive(Debug, Default)]
pub(super) struct FunnelGroups(Funnels);

impl FunnelGroups {
    /// The states, and their bounds.
    fn take(&mut self, which: EmitTo) -> (Vec<u8>, Vec<usize>) {
        let count = if let EmitTo::First(count) = which { count } else { usize::MAX };
        let (states, mut bounds) = self.0.take_first(count);
        bounds.insert(0, 0);
        (states, bounds)
    }
}

impl GroupsAccumulator for FunnelGroups {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        count: usize,
    ) -> Result<()> {
        self.0.resize(count);
        let is_kept = |at| filter.is_none_or(|it| it.is_valid(at) && it.value(at));
        let rows = groups.iter().copied().enumerate().filter(|it| is_kept(it.0));
        self.0.add(&Reader::of_all(values), rows).map_err(failure)
    }

    fn merge_batch(&mut self, values: &[ArrayRef], groups: &[usize], count: usize) -> Result<()> {
        self.0.resize(count);
        for (state, group) in values[0].as_binary::<i32>().iter().zip(groups) {
            self.0.merge(*group, state.unwrap_or_default()).map_err(failure)?;
        }
        Ok(())
    }

    fn convert_to_state(
        &self,
        values: &[ArrayRef],
        filter: Option<&BooleanArray>,
    ) -> Result<Vec<ArrayRef>> {
        let (mut alone, groups) = (Self::default(), Vec::from_iter(0..values[0].len()));
        alone.update_batch(values, &groups, filter, groups.len())?;
        alone.state(EmitTo::All)
    }

    fn state(&mut self, which: EmitTo) -> Result<Vec<ArrayRef>> {
        let (states, bounds) = self.take(which);
        if i32::try_from(states.len()).is_err() {
            return resources_err!("window_funnel holds over 2 GiB of steps in one thread");
        }
        let offsets = OffsetBuffer::from_lengths(bounds.windows(2).map(|it| it[1] - it[0]));
        Ok(vec![Arc::new(BinaryArray::try_new(offsets, states.into(), None)?)])
    }

    fn evaluate(&mut self, which: EmitTo) -> Result<ArrayRef> {
        let (states, bounds) = self.take(which);
        let reached = bounds.windows(2).map(|it| Funnels::steps_reached(&states[it[0]..it[1]]));
        Ok(Arc::new(Int32Array::from_iter_values(reached.map(|it| it as i32))))
    }

    fn size(&self) -> usize {
        self.0.size_bytes()
    }
}
