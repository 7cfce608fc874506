//! Resolving names and types by PostgreSQL's rules.

mod call;
mod conditions;
mod expression;
mod from;
mod grouping;
mod labels;
mod overloads;
mod query;
mod relations;
mod scope;
mod select;
mod subqueries;
mod types;
mod window;

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::sync::Arc;

use sqlparser::ast;
use weir_sql_functions::{Context, Error, Result, Type};

use self::scope::Scope;
use crate::expr::{Column, Expr, Sort};
use crate::rel::{Items, Rel};
use crate::{Parameter, Table};

pub(crate) struct Binder<'a> {
    tables: &'a [Table],
    context: Arc<Context>,
    parameters: RefCell<Vec<Parameter>>,
    /// The name of each subquery's first column, which names the subquery too.
    labels: RefCell<HashMap<*const ast::Query, String>>,
    /// How many expressions are around the one that is being bound.
    depth: Cell<usize>,
}

/// A query's result.
#[derive(Clone)]
struct Output {
    rel: Rel,
    /// Each is a column of `rel`, or a literal whose type is still open.
    columns: Vec<(String, Expr)>,
    /// By columns of `rel`. An outer query that has no order keeps it, as it does in PostgreSQL.
    order: Vec<Sort>,
}

impl<'a> Binder<'a> {
    pub fn new(tables: &'a [Table], context: Arc<Context>, parameters: Vec<Parameter>) -> Self {
        Self {
            tables,
            context,
            parameters: parameters.into(),
            labels: RefCell::default(),
            depth: Cell::new(0),
        }
    }

    pub fn parameter_types(&self) -> Vec<Type> {
        self.parameters.borrow().iter().map(|it| it.kind.clone().unwrap_or(Type::Text)).collect()
    }
}

impl Output {
    /// With new columns, so that it can be joined to itself. Literals become text.
    fn renewed(self, scope: &Scope) -> Result<Self> {
        let mut items = Items::new();
        let mut add = |name: &str, expr: Expr| {
            let column = Column::new(name, expr.kind.clone());
            items.push((column.clone(), expr));
            column.expr()
        };
        let columns = self
            .columns
            .into_iter()
            .map(|(name, it)| Ok((name.clone(), add(&name, types::known(scope, it)?))));
        let columns = columns.collect::<Result<_>>()?;
        let order =
            self.order.into_iter().map(|it| Sort { expr: add("order", it.expr), ..it }).collect();
        Ok(Self { rel: self.rel.project(items), columns, order })
    }

    /// Of one that is renewed.
    fn plain_columns(&self) -> Vec<Column> {
        self.rel.columns[..self.columns.len()].to_vec()
    }
}

type Named = Vec<(String, Column)>;

pub(crate) fn statement(binder: &Binder, query: &ast::Query) -> Result<(Rel, Named, Vec<Sort>)> {
    let scope = Scope::new(binder);
    let output = query::query(&scope, query)?.renewed(&scope)?;
    let columns =
        output.columns.iter().map(|it| it.0.clone()).zip(output.plain_columns()).collect();
    Ok((output.rel, columns, output.order))
}

fn refuse<T>(what: impl std::fmt::Display) -> Result<T> {
    Err(Error::unsupported(what))
}

/// The parser takes the clauses of other dialects too, and none may be passed over.
fn refuse_any<const N: usize>(clauses: [(bool, &str); N]) -> Result<()> {
    clauses.iter().find(|it| it.0).map_or(Ok(()), |it| refuse(it.1))
}
