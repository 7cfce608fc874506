//! The conditions of a scan: their order, and the row groups that they rule out unread.

use std::io;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, NullArray, RecordBatch, RecordBatchOptions,
};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::datatypes::{Field, Schema};
use datafusion::catalog::Session;
use datafusion::common::DFSchema;
use datafusion::error::Result;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::{BinaryExpr, Operator};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::prelude::{Expr, col, lit};
use datafusion::scalar::ScalarValue;
use uuid::Uuid;
use weir_core::derived_person_id;
use weir_store_parquet::reader::RowGroup;

use super::columns::{Column, DERIVED_ID, Method};
use super::schema_of;
use crate::links::Links;
use crate::pages::unavailable;

#[derive(Clone, Debug)]
pub(super) struct Condition {
    pub test: Arc<dyn PhysicalExpr>,
    /// The columns that `test` reads, and the position at which it expects each.
    pub columns: Vec<Column>,
    positions: Vec<usize>,
    /// `None` for a condition that an operator above tightens as it runs, such as a top-k sort.
    pub written: Option<Expr>,
    /// Lower ranks run first: those that cannot fail, and among them the cheap ones.
    pub rank: u8,
}

impl Condition {
    pub fn new(written: Expr, all: &[Column], state: &dyn Session) -> Result<Self> {
        let written = unnormalize_col(written);
        let test =
            state.create_physical_expr(written.clone(), &DFSchema::try_from(schema_of(all))?)?;
        let condition = Self::of(test, all);
        let is_costly = condition.columns.iter().any(Column::is_costly);
        let rank = if weir_sql::can_fail(&written)? { 2 } else { is_costly.into() };
        Ok(Self { written: Some(written), rank, ..condition })
    }

    pub fn of(test: Arc<dyn PhysicalExpr>, all: &[Column]) -> Self {
        let positions = Vec::from_iter(collect_columns(&test).iter().map(|it| it.index()));
        let columns = positions.iter().map(|at| all[*at].clone()).collect();
        Self { test, columns, positions, written: None, rank: 0 }
    }

    /// Whether each row passes, given its [`Self::columns`].
    pub fn evaluate(&self, columns: Vec<ArrayRef>, rows: usize) -> Result<BooleanBuffer> {
        let width = self.positions.iter().max().map_or(0, |last| last + 1);
        let mut all = vec![Arc::new(NullArray::new(rows)) as ArrayRef; width];
        self.positions.iter().zip(columns).for_each(|(at, column)| all[*at] = column);
        let fields =
            Vec::from_iter(all.iter().map(|it| Field::new("", it.data_type().clone(), true)));
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        let batch = RecordBatch::try_new_with_options(Schema::new(fields).into(), all, &options)?;
        let passes = self.test.evaluate(&batch)?.into_array(rows)?;
        let passes = passes.as_boolean();
        Ok(passes
            .nulls()
            .map_or_else(|| passes.values().clone(), |it| passes.values() & it.inner()))
    }

    /// Whether any row of the group may pass.
    pub fn may_hold_in(&self, group: &RowGroup) -> io::Result<bool> {
        self.written.as_ref().map_or(Ok(true), |it| self.may_hold(it, group))
    }

    fn may_hold(&self, expr: &Expr, group: &RowGroup) -> io::Result<bool> {
        let stored = |name: &str| {
            self.columns.iter().find(|it| it.field.name() == name && it.method == Method::Stored)
        };
        if let Some((name, texts)) = equals_any(expr) {
            return stored(name).map_or(Ok(true), |it| group.may_have(&it.inputs[0], &texts));
        }
        let Expr::BinaryExpr(BinaryExpr { left, op, right }) = expr else { return Ok(true) };
        let (column, op, time) = match (&**left, *op, &**right) {
            (_, Operator::And, _) => {
                return Ok(self.may_hold(left, group)? && self.may_hold(right, group)?);
            }
            (_, Operator::Or, _) => {
                return Ok(self.may_hold(left, group)? || self.may_hold(right, group)?);
            }
            (Expr::Column(column), op, Expr::Literal(time, _)) => (column, Some(op), time),
            (Expr::Literal(time, _), op, Expr::Column(column)) => (column, op.swap(), time),
            _ => return Ok(true),
        };
        let (ScalarValue::TimestampMicrosecond(Some(time), _), Some(range)) =
            (time, group.range_of(&column.name))
        else {
            return Ok(true);
        };
        Ok(match op {
            Some(Operator::Eq) => range.contains(time),
            Some(Operator::Lt | Operator::LtEq) => range.start() <= time,
            Some(Operator::Gt | Operator::GtEq) => range.end() >= time,
            _ => true,
        })
    }
}

/// For `column = 'a'` or `column IN ('a', 'b')`, the column's name and the texts.
fn equals_any(expr: &Expr) -> Option<(&str, Vec<&str>)> {
    let (column, values) = match expr {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) => match **left {
            Expr::Literal(..) => (right, std::slice::from_ref(&**left)),
            _ => (left, std::slice::from_ref(&**right)),
        },
        Expr::InList(it) if !it.negated => (&it.expr, &it.list[..]),
        _ => return None,
    };
    let texts = values.iter().map(|it| it.as_literal()?.try_as_str()?).collect::<Option<_>>()?;
    Some((&column.try_as_col()?.name, texts))
}

/// For a filter on given persons, a wider one on their distinct ids, which needs no other link.
pub(super) fn narrowed_by_person(
    filter: &Expr,
    project: Option<&str>,
    links: &Links,
) -> Result<Option<Expr>> {
    let Some(("person_id", texts)) = equals_any(filter) else { return Ok(None) };
    let persons = Vec::from_iter(texts.into_iter().filter_map(|it| Uuid::parse_str(it).ok()));
    let Some(found) = links.ids_of(&persons).map_err(|it| unavailable(&it))? else {
        return Ok(None);
    };
    let (mut names, mut derived, mut are_named) = (Vec::new(), Vec::new(), true);
    for (root, ids) in found {
        derived.push(lit(root.to_string()));
        match ids.filter(|(theirs, _)| project.is_none_or(|it| it == theirs)) {
            Some((project, ids)) => {
                derived
                    .extend(ids.iter().map(|id| lit(derived_person_id(&project, id).to_string())));
                names.extend(ids.into_iter().map(lit));
            }
            // A person with one id is known only by its hash.
            None => are_named = false,
        }
    }
    Ok(Some(match are_named {
        _ if derived.is_empty() => lit(false),
        true => col("distinct_id").in_list(names, false),
        false => col(DERIVED_ID).in_list(derived, false),
    }))
}
