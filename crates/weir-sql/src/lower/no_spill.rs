//! Keeps the operators in memory that DataFusion spills wrongly, or to no avail.

use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::execution::disk_manager::{DiskManagerBuilder, DiskManagerMode};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SendableRecordBatchStream, SessionState, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::joins::NestedLoopJoinExec;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, InputOrderMode, PlanProperties,
};
use weir_sql_functions::functions::FUNNEL;

use super::distinct::DISTINCT_IDS;

type Plan = Arc<dyn ExecutionPlan>;

fn must_not_spill(plan: &Plan) -> bool {
    let Some(aggregate) = plan.downcast_ref::<AggregateExec>() else {
        // It would run its left input again, and repeat an outer join's unmatched rows.
        return plan.is::<NestedLoopJoinExec>();
    };
    // The groups would come back in another order than the one that the plan relies on.
    let is_ordered = *aggregate.input_order_mode() != InputOrderMode::Linear;
    // A group that grows with its rows would come back whole, and take twice the memory then.
    let collects = aggregate.aggr_expr().iter().any(|it| {
        it.is_distinct()
            || [FUNNEL, DISTINCT_IDS].iter().any(|name| it.fun().name().starts_with(name))
    });
    *aggregate.mode() != AggregateMode::Partial && (is_ordered || collects)
}

/// The inputs of such an operator may still spill.
pub(super) fn where_needed(plan: Plan, state: &SessionState) -> Result<Plan> {
    let wrap = |plan: Plan| {
        if !must_not_spill(&plan) {
            return Ok(Transformed::no(plan));
        }
        let no_disk = DiskManagerBuilder::default().with_mode(DiskManagerMode::Disabled);
        let runtime = RuntimeEnvBuilder::from_runtime_env(state.runtime_env());
        let runtime = runtime.with_disk_manager_builder(no_disk).build_arc()?;
        let input = |input| Arc::new(SpillExec { input, context: state.task_ctx() }) as Plan;
        let input = plan.map_children(|it| Ok(Transformed::yes(input(it))))?.data;
        let context = Arc::new(TaskContext::from(state).with_runtime(runtime));
        Ok(Transformed::yes(Arc::new(SpillExec { input, context }) as Plan))
    };
    Ok(plan.transform_up(wrap)?.data)
}

/// Runs its input in a context of its own, which has a disk or none.
#[derive(Debug)]
struct SpillExec {
    input: Plan,
    context: Arc<TaskContext>,
}

impl DisplayAs for SpillExec {
    fn fmt_as(&self, _: DisplayFormatType, out: &mut fmt::Formatter) -> fmt::Result {
        let is_allowed = self.context.runtime_env().disk_manager.tmp_files_enabled();
        write!(out, "{}: allowed={is_allowed}", self.name())
    }
}

impl ExecutionPlan for SpillExec {
    fn name(&self) -> &str {
        "SpillExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.input.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input]
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        Ok(Arc::new(Self { input: children.remove(0), context: self.context.clone() }))
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn execute(&self, partition: usize, _: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        self.input.execute(partition, self.context.clone())
    }
}
