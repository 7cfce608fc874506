use sqlparser::ast;
use weir_sql_functions::{Error, Result, RowOrder, Type, Value, forms};

use super::comparison::{compare, operands};
use super::scope::{Names, Scope};
use super::{Output, bind_query};
use crate::rel::{Column, Expr, Items, Subquery, count};

/// Binds a subquery. Also returns the JSON paths into `scope` that the subquery reads as columns.
pub(super) fn correlated(scope: &Scope, syntax: &ast::Query) -> Result<(Output, Items)> {
    let paths = (scope.names.ids(), Default::default());
    let inner = Scope { paths: Some(&paths), ..scope.with(Names::default()) };
    let output = bind_query(&inner, syntax)?;
    let label = output.columns.first().map(|it| (syntax as *const _, it.0.clone()));
    scope.binder.labels.borrow_mut().extend(label);
    Ok((output, paths.1.into_inner()))
}

fn only_column(output: &Output) -> Result<Expr> {
    match &output.columns[..] {
        [(_, only)] => Ok(only.clone()),
        _ => Err(Error::new("42601", "subquery must return only one column")),
    }
}

pub(super) fn exists(scope: &Scope, syntax: &ast::Query) -> Result<Expr> {
    let (output, paths) = correlated(scope, syntax)?;
    Ok(Subquery::expr(&paths, output.rel, None))
}

pub(super) fn scalar(scope: &Scope, syntax: &ast::Query) -> Result<Expr> {
    let (output, paths) = correlated(scope, syntax)?;
    let value = only_column(&output)?;
    if output.rel.is_one_row() {
        return Ok(Subquery::expr(&paths, output.rel, Some(value)));
    }
    let kind = value.kind.clone();
    let any = Expr::named("any_value", vec![value], kind.clone());
    let (rel, results) = output.rel.summarize([count(Vec::new()), any]);
    Ok(Subquery::expr(&paths, rel, Some(Expr::call(forms::ONLY_ROW, results.into(), kind))))
}

pub(super) fn array(scope: &Scope, syntax: &ast::Query) -> Result<Expr> {
    let (output, paths) = correlated(scope, syntax)?;
    let value = only_column(&output)?;
    let kind = value.kind.clone().array()?;
    let all = Expr::named("array_agg", vec![value, Expr::sort_key(&output.order)], kind.clone());
    let (rel, [all]) = output.rel.summarize([all.with_row_order(RowOrder::Sorted)]);
    let none = Expr::constant(Value::List(Default::default()), kind);
    Ok(Subquery::expr(&paths, rel, Some(Expr::coalesce(vec![all, none]))))
}

/// Binds `left operator ANY (query)` or `left operator ALL (query)`.
pub(super) fn any(
    scope: &Scope,
    operator: &str,
    left: &ast::Expr,
    syntax: &ast::Query,
    is_all: bool,
) -> Result<Expr> {
    let (left, (output, mut inputs)) = (operands(scope, left)?, correlated(scope, syntax)?);
    let stand_in = |it: &Expr| match it.kind {
        Type::Unknown => it.clone(),
        _ => {
            inputs.push((Column::new("left", it.kind.clone()), it.clone()));
            inputs[inputs.len() - 1].0.expr().placed(it.at)
        }
    };
    let right = Vec::from_iter(output.columns.into_iter().map(|it| it.1));
    let test = compare(scope, operator, left.iter().map(stand_in).collect(), right.clone())?;
    let (test, rel) = (if is_all { test.negated() } else { test }, output.rel.shared());
    let (is_null, is_unknown) = match (&left[..], &right[..]) {
        // Whether the subquery has a null does not depend on the left side, so it is counted once.
        ([left], [right]) if left.kind != Type::Unknown => {
            let (rel, [rows, values]) =
                rel.clone().summarize([count(Vec::new()), count(vec![right.clone()])]);
            let is_empty = rows.clone().compare("=", Expr::number(0));
            let has_null =
                Expr::case(vec![is_empty, Expr::null(Type::Bool), rows.compare(">", values)]);
            (left.clone().null_test(), Subquery::expr(&inputs, rel, Some(has_null)))
        }
        _ => (
            Expr::truth(false),
            Subquery::expr(&inputs, rel.clone().filter(test.clone().null_test()), None),
        ),
    };
    let has_match = Subquery::expr(&inputs, rel.filter(test), None);
    let any = Expr::call(forms::ANY, vec![has_match, is_null, is_unknown], Type::Bool);
    Ok(if is_all { any.negated() } else { any })
}
