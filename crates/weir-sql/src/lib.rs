//! Plans a statement of PostgreSQL's dialect for DataFusion. Internal to Weir, with no stable API.
//!
//! A statement gives the rows that PostgreSQL would, or an error. DataFusion's planner resolves
//! types, names and functions by other rules, so only its optimiser and its operators are used:
//!
//! 1. `syntax` parses the text, with `sqlparser`.
//! 2. `bind` resolves names and types as PostgreSQL does, and refuses whatever it does not know.
//!    Functions come from the table in `weir_sql_functions::functions`.
//! 3. `subquery` and `decorrelate` turn subqueries into joins.
//! 4. `lower` turns the resulting tree (`rel`) into DataFusion's plan, and statements for ClickHouse.

mod bind;
mod catalog;

mod decorrelate;
mod dialect;

mod lower;
mod rel;
mod subquery;
mod syntax;

use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::TableProvider;
use datafusion::execution::{SendableRecordBatchStream, SessionState};
use datafusion::logical_expr::LogicalPlan;
use weir_core::tables::TableRead;
use weir_sql_functions::{Context, Result, Type};

pub use self::catalog::objects;
pub use self::lower::{can_fail, configured, failure, optimizer_rules, user_error};
use self::rel::Rel;
use self::syntax::Explain;

pub struct Table {
    pub name: &'static str,
    pub columns: Vec<(&'static str, Type)>,
    /// For a view, the query that gives its rows.
    pub view: Option<String>,
    /// Whether users can read the table. Otherwise only views can.
    pub is_listed: bool,
    /// Whether a user has created it. The catalog shows only those as views.
    pub is_created: bool,
    /// Whether a join should stream the table rather than hold it in memory.
    pub is_large: bool,
    /// Whether a scan can give [`Extra`] columns.
    pub has_extras: bool,
}

#[derive(Clone, Default)]
pub struct Parameter {
    /// `None` until the client or the statement decides the type.
    pub kind: Option<Type>,
    pub bytes: Option<Vec<u8>>,
    pub is_binary: bool,
}

/// A column that a scan of events gives at less cost than an expression over a declared column.
#[derive(Clone, Debug, PartialEq)]
pub enum Extra {
    /// The value that keys lead to in `properties`: as `->>` gives it, or else as it was written.
    Path { keys: Vec<String>, as_text: bool },
    /// `person_id` as 16 bytes.
    PersonBytes,
}

/// Where the tables' rows come from.
#[derive(Clone, Copy)]
pub enum Store<'a> {
    /// Plans the scan of a table: its columns in declared order, and then the extra ones.
    Embedded(&'a dyn Fn(&str, &[Extra]) -> datafusion::error::Result<LogicalPlan>),
    ClickHouse(&'a dyn ClickHouse),
}

pub trait ClickHouse {
    fn subquery(&self, read: &TableRead) -> String;

    /// The rows of a statement, in these types.
    fn rows(&self, sql: &str, schema: SchemaRef) -> Arc<dyn TableProvider>;
}

pub struct Plan {
    pub columns: Vec<(String, Type)>,
    pub parameter_types: Vec<Type>,
    rel: Rel,
    order: Vec<rel::Sort>,
    output: Vec<rel::Column>,
    explain: Option<Explain>,
    context: Arc<Context>,
}

impl Plan {
    pub fn new(
        sql: &str,
        tables: &[Table],
        context: Arc<Context>,
        parameters: Vec<Parameter>,
    ) -> Result<Self> {
        let (query, explain) = syntax::statement(sql)?;
        let binder = bind::Binder::new(tables, context.clone(), parameters);
        let (rel, output, order) = bind::statement(&binder, &query)?;
        let columns = match explain {
            Some(_) => vec![("QUERY PLAN".into(), Type::Text)],
            None => output.iter().map(|it| (it.name.to_string(), it.kind.clone())).collect(),
        };
        let parameter_types = binder.parameter_types();
        Ok(Self { columns, parameter_types, rel, order, output, explain, context })
    }

    /// The precision and the scale of a column that is cast to `numeric(p, s)`.
    pub fn decimal(&self, column: usize) -> Option<(i64, i64)> {
        let cast = self.rel.definition(self.output.get(column)?).filter(|it| {
            it.function() == Some("LIMIT") && self.columns[column].1 == Type::Numeric
        })?;
        let number = |at: usize| Some(cast.arguments.get(at)?.value("", &self.context).ok()?.int());
        Some((number(1)?, number(2).unwrap_or(0)))
    }

    /// Runs the plan. Pass any error, even from the stream, to [`user_error`] to get its SQL error.
    pub async fn run(
        &self,
        state: &SessionState,
        store: Store<'_>,
    ) -> datafusion::error::Result<SendableRecordBatchStream> {
        let plan = lower::root(self, store)?;
        lower::execute(plan, self.explain, state).await
    }
}
