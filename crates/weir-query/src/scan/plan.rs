//! A scan as an operator of DataFusion's plan.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr, PhysicalSortExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::filter_pushdown::{
    ChildPushdownResult, FilterPushdownPhase, FilterPushdownPropagation, PushedDown,
};
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricBuilder, MetricsSet};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties,
    SortOrderPushdownResult,
};
use itertools::Itertools;

use super::conditions::Condition;
use super::rows::{Counts, Scan};

#[derive(Debug)]
pub(super) struct ScanExec {
    scan: Arc<Scan>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
    /// Whether the reader may not learn how much other projects have stored.
    is_confined: bool,
}

impl ScanExec {
    pub fn new(scan: Scan, is_confined: bool) -> Self {
        let properties = PlanProperties::new(
            EquivalenceProperties::new(scan.schema.clone()),
            Partitioning::UnknownPartitioning(scan.partitions),
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        Self {
            scan: scan.into(),
            properties: properties.into(),
            metrics: Default::default(),
            is_confined,
        }
    }

    fn changed(&self, change: impl FnOnce(&mut Scan)) -> Arc<dyn ExecutionPlan> {
        let mut scan = Scan::clone(&self.scan);
        change(&mut scan);
        Arc::new(Self::new(scan, self.is_confined))
    }
}

impl DisplayAs for ScanExec {
    fn fmt_as(&self, _: DisplayFormatType, formatter: &mut fmt::Formatter) -> fmt::Result {
        let columns = self.scan.columns.iter().map(|it| it.field.name()).format(", ");
        let conditions =
            self.scan.conditions.iter().filter_map(|it| it.written.as_ref()).format(", ");
        write!(formatter, "ScanExec: columns=[{columns}], conditions=[{conditions}]")
    }
}

impl ExecutionPlan for ScanExec {
    fn name(&self) -> &str {
        "ScanExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn with_new_children(
        self: Arc<Self>,
        _: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    /// What an operator above has learned holds only for one round of a recursive query.
    fn reset_state(self: Arc<Self>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self.changed(|scan| scan.conditions.retain(|it| it.written.is_some())))
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        let mut tests = self.scan.conditions.iter().map(|it| &it.test);
        tests.try_fold(TreeNodeRecursion::Continue, |last, it| last.visit_sibling(|| visit(it)))
    }

    fn execute(&self, partition: usize, _: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let count = |name| MetricBuilder::new(&self.metrics).counter(name, partition);
        let counts =
            Counts { read: count("row_groups_read"), skipped: count("row_groups_skipped") };
        let batches = futures::stream::iter(self.scan.clone().partition(partition, counts));
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.scan.schema.clone(), batches)))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        (!self.is_confined).then(|| self.metrics.clone_inner())
    }

    /// Takes the conditions that a top-k sort or a join tightens as it runs. Those still apply them.
    fn handle_child_pushdown_result(
        &self,
        phase: FilterPushdownPhase,
        pushed: ChildPushdownResult,
        _: &ConfigOptions,
    ) -> Result<FilterPushdownPropagation<Arc<dyn ExecutionPlan>>> {
        let filters = vec![PushedDown::No; pushed.parent_filters.len()];
        let tests = pushed
            .parent_filters
            .into_iter()
            .map(|it| Condition::of(it.filter, &self.scan.columns));
        let takes_any = phase == FilterPushdownPhase::Post && !filters.is_empty();
        let updated_node = takes_any.then(|| self.changed(|scan| scan.conditions.extend(tests)));
        Ok(FilterPushdownPropagation { filters, updated_node })
    }

    /// For the latest rows, starts with the newest parts, so that the others are soon ruled out.
    fn try_pushdown_sort(
        &self,
        order: &[PhysicalSortExpr],
    ) -> Result<SortOrderPushdownResult<Arc<dyn ExecutionPlan>>> {
        Ok(match order.first() {
            Some(key)
                if key.options.descending
                    && matches!(
                        key.expr.data_type(&self.scan.schema)?,
                        DataType::Timestamp(..)
                    ) =>
            {
                SortOrderPushdownResult::Inexact {
                    inner: self.changed(|scan| scan.is_reversed = true),
                }
            }
            _ => SortOrderPushdownResult::Unsupported,
        })
    }
}
