//! Lowering: converts the relational operators to a DataFusion plan, and runs it.

/// Implements the equality and hashing that DataFusion needs of a function, by its unique name.
macro_rules! identified_by_name {
    ($function:ty) => {
        impl Eq for $function {}
        impl PartialEq for $function {
            fn eq(&self, other: &Self) -> bool {
                self.name == other.name
            }
        }
        impl std::hash::Hash for $function {
            fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
                std::hash::Hash::hash(&self.name, state);
            }
        }
    };
}

mod aggregate;
mod calls;
mod distinct;
mod extras;
mod funnel;
mod guards;
mod no_spill;
mod operators;
mod paths;
mod pushdown;
mod range;
mod scalar;
mod sliding;
mod spool;

use std::sync::{Arc, OnceLock};

use datafusion::arrow::array::{RecordBatch, StringArray};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::{SendableRecordBatchStream, SessionState};
use datafusion::logical_expr::{Expr, LogicalPlan, Projection};
use datafusion::optimizer::{self, OptimizerRule};
use datafusion::physical_plan::display::DisplayableExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};
use datafusion::prelude::SessionConfig;
use futures::TryStreamExt;
use weir_sql_functions::Error;

pub use self::guards::can_fail;
use self::operators::Lowering;
use crate::syntax::Explain;
use crate::{Plan, Store};

/// The optimizer rules to use: those that move work but change no expression. DataFusion's other
/// rules would simplify differently from PostgreSQL, or evaluate what a condition guards.
pub fn optimizer_rules() -> Vec<Arc<dyn OptimizerRule + Send + Sync>> {
    vec![
        Arc::new(optimizer::eliminate_filter::EliminateFilter::new()),
        Arc::new(optimizer::eliminate_limit::EliminateLimit::new()),
        Arc::new(optimizer::push_down_limit::PushDownLimit::new()),
        Arc::new(optimizer::push_down_filter::PushDownFilter::new()),
        Arc::new(optimizer::extract_equijoin_predicate::ExtractEquijoinPredicate::new()),
        Arc::new(optimizer::eliminate_cross_join::EliminateCrossJoin::new()),
        Arc::new(optimizer::single_distinct_to_groupby::SingleDistinctToGroupBy::new()),
        Arc::new(optimizer::optimize_projections::OptimizeProjections::new()),
    ]
}

pub fn configured(config: SessionConfig) -> SessionConfig {
    // Round-robin repartitioning would reorder the elements of an array or a series.
    config
        .with_round_robin_repartition(false)
        // The planner has chosen the side to hold, and the other is not shuffled to match it.
        .with_repartition_joins(false)
        .set_bool("datafusion.optimizer.enable_topk_aggregation", false)
        // That filter drops rows which a `min` or `max` that has had only nulls still needs.
        .set_bool("datafusion.optimizer.enable_aggregate_dynamic_filter_pushdown", false)
        // An aggregate above a window function then keeps its order, and holds one group at a time.
        .set_usize("datafusion.optimizer.subset_repartition_threshold", 1)
        .set_usize("datafusion.optimizer.max_passes", 2)
}

/// The statement's first SQL error. It can be global, because each process runs one statement.
static FIRST_FAILURE: OnceLock<Error> = OnceLock::new();

/// Finds the SQL error behind a DataFusion error, if the statement or its values caused it. The
/// Parquet reader keeps only a filter error's text, so the first recorded error is the fallback.
pub fn user_error(error: &DataFusionError) -> Option<&Error> {
    let first: &dyn std::error::Error = error;
    let carried =
        std::iter::successors(Some(first), |it| it.source()).find_map(|it| it.downcast_ref());
    carried.or(FIRST_FAILURE.get())
}

/// Wraps a SQL error so that [`user_error`] can find it again.
pub fn failure(error: Error) -> DataFusionError {
    FIRST_FAILURE.get_or_init(|| error.clone());
    DataFusionError::External(error.into())
}

pub(crate) fn root(plan: &Plan, store: Store) -> Result<LogicalPlan> {
    let Plan { rel, order, output, context, .. } = plan;
    let rel = &match store {
        Store::Embedded(_) => rel.clone(),
        Store::ClickHouse(_) => pushdown::with_sunk_conditions(rel),
    };
    let lowering = Lowering { context, store, extras: Default::default() };
    let needed =
        output.iter().map(|it| it.id).chain(order.iter().flat_map(|it| it.expr.ids())).collect();
    let sorted = lowering.sort(lowering.plan(rel, &needed)?, order)?;
    project(sorted, output.iter().map(scalar::column).collect())
}

async fn physical(plan: &LogicalPlan, state: &SessionState) -> Result<Arc<dyn ExecutionPlan>> {
    let plan = guards::order_conditions(state.optimize(plan)?)?;
    let plan = DefaultPhysicalPlanner::default().create_physical_plan(&plan, state).await?;
    no_spill::where_needed(plan, state)
}

pub(crate) async fn execute(
    plan: LogicalPlan,
    explain: Option<Explain>,
    state: &SessionState,
) -> Result<SendableRecordBatchStream> {
    let plan = physical(&plan, state).await?;
    let rows = || execute_stream(plan.clone(), state.task_ctx());
    let text = match explain {
        None => return rows(),
        Some(Explain::Plan) => DisplayableExecutionPlan::new(&*plan).indent(false).to_string(),
        Some(Explain::Analyze) => {
            rows()?.try_for_each(async |_| Ok(())).await?;
            DisplayableExecutionPlan::with_metrics(&*plan).indent(false).to_string()
        }
    };
    let lines = StringArray::from(Vec::from_iter(text.lines()));
    let batch = RecordBatch::try_from_iter([("plan", Arc::new(lines) as _)])?;
    Ok(Box::pin(RecordBatchStreamAdapter::new(batch.schema(), futures::stream::iter([Ok(batch)]))))
}

fn project(plan: LogicalPlan, exprs: Vec<Expr>) -> Result<LogicalPlan> {
    Ok(LogicalPlan::Projection(Projection::try_new(exprs, plan.into())?))
}
