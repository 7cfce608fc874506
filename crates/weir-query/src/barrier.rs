//! A security barrier: a table that keeps a query's conditions from running before the view's own.
//!
//! The optimiser would otherwise merge the query's conditions with the filter on the project. A
//! cast that fails on another project's row would then show that row's value in its error.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::{
    LogicalPlan, LogicalPlanBuilder, Operator, TableProviderFilterPushDown, TableType,
};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use datafusion::prelude::Expr;
use futures::TryStreamExt;

#[derive(Debug)]
pub(crate) struct SecurityBarrier(pub LogicalPlan);

#[derive(Debug)]
struct Partition {
    plan: Arc<dyn ExecutionPlan>,
    schema: SchemaRef,
    number: usize,
}

#[async_trait]
impl TableProvider for SecurityBarrier {
    fn schema(&self) -> SchemaRef {
        self.0.schema().inner().clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>> {
        use TableProviderFilterPushDown::{Inexact, Unsupported};
        Ok(filters.iter().map(|it| if cannot_fail(it) { Inexact } else { Unsupported }).collect())
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let mut rows = LogicalPlanBuilder::from(self.0.clone());
        for filter in filters {
            rows = rows.filter(unnormalize_col(filter.clone()))?;
        }
        if let Some(columns) = projection {
            rows = rows.select(columns.iter().copied())?;
        }
        let plan = state.create_physical_plan(&rows.build()?).await?;
        let partitions = (0..plan.output_partitioning().partition_count()).map(|number| {
            Arc::new(Partition { plan: plan.clone(), schema: plan.schema(), number }) as _
        });
        let (schema, partitions) = (plan.schema(), partitions.collect());
        Ok(Arc::new(StreamingTableExec::try_new(schema, partitions, None, [], false, None)?))
    }
}

/// Whether a condition cannot fail, and so may be pushed into the scan to skip files.
fn cannot_fail(condition: &Expr) -> bool {
    use Operator::{And, Eq, Gt, GtEq, Lt, LtEq, NotEq, Or};
    match condition {
        Expr::Column(_) | Expr::Literal(..) => true,
        Expr::BinaryExpr(it) if [Eq, NotEq, Lt, LtEq, Gt, GtEq, And, Or].contains(&it.op) => {
            cannot_fail(&it.left) && cannot_fail(&it.right)
        }
        Expr::InList(it) => cannot_fail(&it.expr) && it.list.iter().all(cannot_fail),
        _ => false,
    }
}

impl PartitionStream for Partition {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, context: Arc<TaskContext>) -> SendableRecordBatchStream {
        let batches =
            futures::stream::iter([self.plan.execute(self.number, context)]).try_flatten();
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), batches))
    }
}
