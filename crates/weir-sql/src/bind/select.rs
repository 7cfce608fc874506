//! One `SELECT`, in the order in which its clauses take effect.

use datafusion::logical_expr::WindowFrameUnits;
use sqlparser::ast::{self, Distinct, Expr as Syntax, OrderByExpr};
use weir_sql_functions::{Error, Result, RowOrder, Type, bail, refuse};

use super::scope::{Names, Scope, named, record};
use super::targets::{Targets, sets, targets};
use super::{Output, condition, from, grouping};
use crate::rel::{Column, Expr, Items, Op, Rel, Sort, Step};
use crate::subquery::{self, hoist};
use weir_core::tables::READ_ONLY;

pub(super) fn select(
    outer: &Scope,
    syntax: &ast::Select,
    order_by: &[OrderByExpr],
) -> Result<Output> {
    if syntax.into.is_some() {
        return Err(Error::new("25006", READ_ONLY));
    }
    if syntax.flavor != ast::SelectFlavor::Standard || syntax.value_table_mode.is_some() {
        refuse!("that form of SELECT");
    }
    let source = from::all(outer, &syntax.from)?;
    let (windows, order) = (&syntax.named_window, source.order.clone());
    let scope = &Scope { windows, order, ..outer.with(source.names) };
    let mut targets = targets(scope, &syntax.projection)?;
    let filter = |syntax: &Option<Syntax>, clause| {
        syntax.as_ref().map(|it| condition(scope, it, clause)).transpose().map_err(|error| {
            let missing = |name: &String| format!("column {} does not exist", Error::quoted(name));
            let alias =
                targets.names.iter().map(missing).find(|it| error.message().starts_with(it));
            let fix = format!(
                "{clause} cannot use a name from the select list, so repeat its expression"
            );
            alias.map_or(error.clone(), |it| {
                Error::new(error.code(), it).hint(fix).at(error.position())
            })
        })
    };
    let selection = filter(&syntax.selection, "WHERE")?.unwrap_or(Expr::truth(true));
    let mut rel = subquery::filter(source.rel, selection)?;
    let having = filter(&syntax.having, "HAVING")?;
    let mut order = targets.order(scope, order_by)?;
    let distinct = match &syntax.distinct {
        Some(Distinct::On(keys)) => {
            Some(keys.iter().map(|it| targets.place(scope, it)).collect::<Result<Vec<_>>>()?)
        }
        Some(Distinct::Distinct) if targets.exprs.len() > targets.names.len() => {
            bail!("42P10", "for SELECT DISTINCT, ORDER BY expressions must appear in select list")
        }
        Some(Distinct::Distinct) => Some(
            (0..targets.names.len()).map(|at| targets.decide(scope, at)).collect::<Result<_>>()?,
        ),
        _ => None,
    };
    let is_grouped;
    (rel, is_grouped) = grouping::group(scope, rel, &syntax.group_by, &mut targets, having)?;
    let inherited = if is_grouped { &[][..] } else { &source.order };
    rel = add_windows(rel, &mut targets.exprs, inherited)?;
    let is_on = matches!(syntax.distinct, Some(Distinct::On(_)));
    let has_set = |at: &usize| targets.exprs[*at].has(|op| *op == Op::Rows);
    if is_on
        && (0..targets.exprs.len()).any(|it| has_set(&it))
        && !distinct.iter().flatten().chain(order.iter().map(|it| &it.0)).any(has_set)
    {
        return Err(Error::unsupported("DISTINCT ON beside a set-returning function")
            .hint("Put one of them in a subquery"));
    }
    rel = sets(rel, &mut targets.exprs)?;
    if order.is_empty() && !matches!(syntax.distinct, Some(Distinct::Distinct)) {
        for it in inherited {
            order.push((targets.exprs.len(), it.clone()));
            targets.exprs.push(it.expr.clone());
        }
    }
    rel = hoist(rel, &mut targets.exprs)?;
    finish(rel, targets, order, distinct.map(|it| (it, is_on)))
}

/// Applies an `ORDER BY` that follows a set operation, `VALUES`, or a query in parentheses.
pub(super) fn ordered(scope: &Scope, output: Output, order_by: &[OrderByExpr]) -> Result<Output> {
    let Output { rel, columns, .. } = output.with_fresh_columns(scope)?;
    let (names, exprs) = columns.iter().cloned().unzip();
    let mut targets = Targets { names, exprs };
    let order = targets.order(&scope.with(Names::of(None, columns)), order_by)?;
    finish(hoist(rel, &mut targets.exprs)?, targets, order, None)
}

fn add_windows(rel: Rel, exprs: &mut [Expr], inherited: &[Sort]) -> Result<Rel> {
    let mut items = Items::new();
    exprs.iter_mut().for_each(|it| it.extract(&|it| matches!(it.op, Op::Window(_)), &mut items));
    for (_, Expr { op, arguments, .. }) in &mut items {
        // A `ROWS` window without `ORDER BY` takes the order of `FROM`. Ranking functions do not,
        // since all their rows must tie.
        if let Op::Window(window) = op
            && window.order.is_empty()
            && window.frame.units == WindowFrameUnits::Rows
            && !window.name.ends_with("rank")
            && window.name != "cume_dist"
        {
            window.order.extend(inherited.iter().map(|it| (it.ascends, it.nulls_first)));
            arguments.extend(inherited.iter().map(|it| it.expr.clone()));
        }
    }
    let rel = hoist(rel, items.iter_mut().map(|it| &mut it.1))?;
    Ok(if items.is_empty() { rel } else { rel.then(Step::Window(items)) })
}

/// Computes the select list, applies `DISTINCT` and adds the sort keys. `distinct` holds the keys'
/// indexes in the select list, and whether the clause is `DISTINCT ON`.
fn finish(
    rel: Rel,
    Targets { names, exprs }: Targets,
    order: Vec<(usize, Sort)>,
    distinct: Option<(Vec<usize>, bool)>,
) -> Result<Output> {
    let label = |at: usize| names.get(at).map_or("order", String::as_str);
    let columns = exprs.iter().enumerate().map(|(at, it)| Column::new(label(at), it.kind.clone()));
    let columns = Vec::from_iter(columns);
    let items = columns.iter().cloned().zip(exprs.clone()).filter(|it| it.0.kind != Type::Unknown);
    let by_column =
        |(at, it): (usize, Sort)| Sort { expr: columns[at].expr().placed(it.expr.at), ..it };
    let mut order = Vec::from_iter(order.into_iter().map(by_column));
    let mut rel = rel.project(items.collect());
    match distinct {
        Some((_, false)) => rel = rel.clone().group(&rel.columns, Items::new())?,
        Some((keys, true)) => {
            let row = record(named(&rel.columns));
            let (chosen, kind) = (Column::new("row", row.kind.clone()), row.kind.clone());
            let first = Expr::named("any_value", vec![row, Expr::sort_key(&order)], kind);
            let first = first.with_row_order(RowOrder::First);
            let keys = keys.into_iter().map(|at| {
                columns[at].expr().key().map(|it| (Column::new("key", it.kind.clone()), it))
            });
            let field =
                |(at, it): (usize, &Column)| (it.clone(), chosen.expr().field(at, it.kind.clone()));
            let items = rel.columns.iter().enumerate().map(field).collect();
            let step = Step::Aggregate(keys.collect::<Result<_>>()?, vec![(chosen, first)]);
            rel = rel.then(step).project(items);
        }
        None => {}
    }
    let mut keys = Items::new();
    for sort in &mut order {
        sort.expr = sort.expr.clone().key()?;
        sort.expr.extract(&|it| it.column().is_none(), &mut keys);
    }
    let visible = columns.iter().zip(exprs).map(|(column, it)| {
        if it.kind == Type::Unknown { it } else { column.expr().placed(it.at) }
    });
    let columns = names.iter().cloned().zip(visible).collect();
    Ok(Output { rel: rel.extend(keys), columns, order })
}
