//! Statements as the engine can run them.

use std::ops::ControlFlow;

use datafusion::error::Result;
use datafusion_pg_catalog::sql::PostgresCompatibilityParser;
use sqlparser::ast::{
    BinaryOperator, CastKind, DataType, Expr, FunctionArguments, Ident, SelectItem, SetExpr,
    Statement, Value, visit_expressions_mut, visit_relations,
};
use sqlparser::dialect::PostgreSqlDialect;
use sqlparser::parser::Parser;

use super::statement::SETTINGS;

/// They are empty, since Weir has no keys and no indexes.
const OF_KEYS: [&str; 2] = ["pg_index", "pg_constraint"];

pub(super) fn parse(sql: &str) -> Result<Vec<Statement>> {
    Ok(Parser::parse_sql(&PostgreSqlDialect {}, sql)?)
}

pub(super) fn reads_any(statements: &Vec<Statement>, tables: &[impl AsRef<str>]) -> bool {
    let found = visit_relations(statements, |relation| {
        let name = relation.0.last().and_then(|it| it.as_ident());
        match tables
            .iter()
            .any(|table| name.is_some_and(|it| it.value.eq_ignore_ascii_case(table.as_ref())))
        {
            true => ControlFlow::Break(()),
            false => ControlFlow::Continue(()),
        }
    });
    found.is_break()
}

/// In `properties->>$1`, the engine must know the parameter's type before it is given one.
pub(super) fn type_json_keys(statement: &mut Statement, is_number: impl Fn(&str) -> bool) {
    change_expressions(statement, |expression| {
        use BinaryOperator::{Arrow, LongArrow, Question};
        if let Expr::BinaryOp { op: Arrow | LongArrow | Question, right, .. } = expression
            && let Expr::Value(value) = &**right
            && let Value::Placeholder(name) = &value.value
        {
            let data_type = if is_number(name) { DataType::BigInt(None) } else { DataType::Text };
            **right = Expr::Cast {
                kind: CastKind::Cast,
                expr: right.clone(),
                data_type,
                array: false,
                format: None,
            };
        }
    });
}

/// What a tool asks of the catalog, as ever simpler statements. The first that can be planned is
/// run. These, and the library, turn what they cannot run into nulls, so no query of the user's
/// data may come here.
pub(super) fn of_catalog(sql: &str) -> Result<Vec<Vec<Statement>>> {
    let settings = SETTINGS.map(|(name, value)| format!("('{name}', '{value}')")).join(", ");
    let sql = sql
        .replace("'pg_catalog.array_in'::regproc", "'array_in'")
        .replace(
            "SELECT setting FROM pg_catalog.pg_settings",
            &format!("SELECT setting FROM (VALUES {settings}) AS it(name, setting)"),
        )
        .replace(
            "(SELECT c.relkind = 'c' FROM pg_catalog.pg_class c WHERE c.oid = t.typrelid)",
            "false",
        )
        .replace(" pg_catalog.pg_class.reloptions,", " NULL AS reloptions,")
        .replace(" ESCAPE '/'", "");
    let whole = PostgresCompatibilityParser::new().parse(&sql)?;
    let mut without_details = whole.clone();
    without_details.iter_mut().for_each(blank_subqueries);
    let no_keys =
        whole.first().filter(|_| reads_any(&without_details, &OF_KEYS)).and_then(without_rows);
    Ok([whole, without_details].into_iter().chain(no_keys).collect())
}

/// Among a query's columns, they look up defaults, sequences and comments, of which there are none.
fn blank_subqueries(statement: &mut Statement) {
    let Statement::Query(query) = statement else { return };
    let SetExpr::Select(select) = &mut *query.body else { return };
    change_expressions(&mut select.projection, |expression| {
        let is_array = matches!(expression, Expr::Function(it) if matches!(it.args, FunctionArguments::Subquery(_)));
        if is_array || matches!(expression, Expr::Subquery(_)) {
            *expression = Expr::value(Value::Null);
        }
    });
}

fn without_rows(statement: &Statement) -> Option<Vec<Statement>> {
    let Statement::Query(query) = statement else { return None };
    let columns = query.body.as_select()?.projection.iter().enumerate().map(|(at, item)| {
        let name = match item {
            SelectItem::ExprWithAlias { alias: name, .. }
            | SelectItem::UnnamedExpr(Expr::Identifier(name)) => Some(name),
            SelectItem::UnnamedExpr(Expr::CompoundIdentifier(names)) => names.last(),
            _ => None,
        };
        format!("NULL AS {}", name.cloned().unwrap_or(Ident::new(format!("column{at}"))))
    });
    parse(&format!("SELECT {} WHERE false", Vec::from_iter(columns).join(", "))).ok()
}

fn change_expressions(tree: &mut impl sqlparser::ast::VisitMut, change: impl Fn(&mut Expr)) {
    let ControlFlow::Continue(()) = visit_expressions_mut(tree, |expression| {
        change(expression);
        ControlFlow::<std::convert::Infallible>::Continue(())
    });
}
