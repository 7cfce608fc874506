//! A spool holds a subplan's rows, computed once, so that all its readers see the same rows.

use std::collections::BTreeSet;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::internal_datafusion_err;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::{SendableRecordBatchStream, SessionState, TaskContext};
use datafusion::logical_expr::{Expr, LogicalPlan, TableType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use datafusion::physical_plan::{ExecutionPlan, collect};
use futures::{TryFutureExt, TryStreamExt, stream};
use tokio::sync::{Mutex, OnceCell};

use super::project;

#[derive(Debug)]
pub(super) struct Spool(Arc<Held>);

type Planned = (Vec<usize>, Arc<dyn ExecutionPlan>);

#[derive(Debug)]
struct Held {
    plan: LogicalPlan,
    /// The plan for the columns that any reader wants. All readers are planned before the first runs.
    planned: Mutex<Option<Planned>>,
    rows: OnceCell<Result<Vec<RecordBatch>, Arc<DataFusionError>>>,
}

#[derive(Clone, Debug)]
struct Reader {
    held: Arc<Held>,
    columns: Vec<usize>,
    schema: SchemaRef,
}

impl Spool {
    pub fn new(plan: LogicalPlan) -> Self {
        Self(Arc::new(Held { plan, planned: Mutex::default(), rows: OnceCell::new() }))
    }
}

#[async_trait]
impl TableProvider for Spool {
    fn schema(&self) -> SchemaRef {
        self.0.plan.schema().inner().clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let columns =
            projection.cloned().unwrap_or_else(|| (0..self.schema().fields().len()).collect());
        // Readers are planned concurrently, so lock: each new plan must keep the previous plan's
        // columns.
        let mut planned = self.0.planned.lock().await;
        let known = planned.as_ref().map(|it| it.0.clone());
        let wanted =
            Vec::from_iter(BTreeSet::from_iter(known.iter().flatten().chain(&columns).copied()));
        let state: &SessionState =
            state.as_any().downcast_ref().ok_or_else(|| internal_datafusion_err!("no session"))?;
        // Plan now, so that nested spools learn which columns are needed before any of them runs.
        if known.as_ref() != Some(&wanted) {
            let columns =
                wanted.iter().map(|at| self.0.plan.schema().qualified_field(*at).into()).collect();
            let plan = super::physical(&project(self.0.plan.clone(), columns)?, state).await?;
            *planned = Some((wanted, plan));
        }
        let schema = Arc::new(self.schema().project(&columns)?);
        let reader = Reader { held: self.0.clone(), columns, schema: schema.clone() };
        let partitions: Vec<Arc<dyn PartitionStream>> = vec![Arc::new(reader)];
        Ok(Arc::new(StreamingTableExec::try_new(schema, partitions, None, [], false, None)?))
    }
}

impl Reader {
    async fn batches(self, context: Arc<TaskContext>) -> Result<Vec<Result<RecordBatch>>> {
        let planned = self.held.planned.lock().await.clone();
        let (wanted, plan) = planned.ok_or_else(|| internal_datafusion_err!("no plan"))?;
        let rows = self.held.rows.get_or_init(|| collect(plan, context).map_err(Arc::new));
        let rows = rows.await.as_ref()?;
        let place = |column| wanted.partition_point(|it| it < column);
        let places = Vec::from_iter(self.columns.iter().map(place));
        Ok(rows.iter().map(|it| Ok(it.project(&places)?)).collect())
    }
}

impl PartitionStream for Reader {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, context: Arc<TaskContext>) -> SendableRecordBatchStream {
        let batches =
            stream::once(self.clone().batches(context)).map_ok(stream::iter).try_flatten();
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), batches))
    }
}
