//! A whole query: `WITH`, set operations, `VALUES`, and `LIMIT`.

use std::rc::Rc;

use sqlparser::ast::{
    self, CteAsMaterialized, LimitClause, OrderByExpr, OrderByKind, SetExpr, SetOperator,
    SetQuantifier,
};
use weir_sql_functions::order::is_plain;
use weir_sql_functions::{Error, Result, Type, Value, bail, refuse, sql_error};

use super::relations::renamed;
use super::scope::{Cte, Names, Scope, named};
use super::select::{ordered, select};
use super::types::{coerce, expect, unify};
use super::{Output, bind, bind_all, bind_query, refuse_any, template};
use crate::rel::{Column, Expr, Items, Rel, Shared, Sort, Step, count, unchanged};
use crate::subquery::hoist;
use crate::syntax::name;
use weir_core::tables::READ_ONLY;

pub(super) fn query(outer: &Scope, syntax: &ast::Query) -> Result<Output> {
    let ast::Query {
        with,
        body,
        order_by,
        limit_clause,
        fetch,
        locks,
        for_clause,
        settings,
        format_clause,
        pipe_operators,
    } = syntax;
    let is_foreign = for_clause.is_some()
        || settings.is_some()
        || format_clause.is_some()
        || !pipe_operators.is_empty();
    refuse_any([(!locks.is_empty(), "FOR UPDATE"), (is_foreign, "a clause of another dialect")])?;
    let mut scope = outer.with(Names::default());
    for cte in with.iter().flat_map(|it| &it.cte_tables) {
        let bound = common_table(&scope, cte, with.as_ref().is_some_and(|it| it.recursive))?;
        scope.ctes.push(Rc::new(bound));
    }
    let order = match order_by.as_ref().map(|it| &it.kind) {
        Some(OrderByKind::Expressions(keys)) => &keys[..],
        Some(OrderByKind::All(_)) => refuse!("ORDER BY ALL"),
        None => &[],
    };
    let Output { mut rel, columns, order } = self::body(&scope, body, order)?;
    let (limit, offset) = match limit_clause {
        Some(LimitClause::LimitOffset { limit, offset, limit_by }) if limit_by.is_empty() => {
            (limit.as_ref(), offset.as_ref().map(|it| &it.value))
        }
        Some(_) => refuse!("that form of LIMIT"),
        None => (None, None),
    };
    let number = |syntax: Option<&ast::Expr>, clause| {
        let Some(syntax) = syntax else { return Ok(None) };
        let expr = expect(&scope, bind(&scope, syntax)?, &Type::Int8, clause)?;
        match expr.value(&format!("a {clause}"), &scope.binder.context)? {
            Value::Int(..0) => {
                Err(sql_error!("2201W", "{clause} must not be negative").at(expr.at))
            }
            Value::Int(count) => Ok(Some(count as usize)),
            _ => Ok(None),
        }
    };
    let skip = number(offset, "OFFSET")?.unwrap_or(0);
    let count = match fetch {
        Some(fetch) if fetch.quantity.is_none() => Some(1),
        _ => number(fetch.as_ref().map_or(limit, |it| it.quantity.as_ref()), "LIMIT")?,
    };
    let has_ties = fetch.as_ref().is_some_and(|it| it.with_ties);
    if let (true, Some(count)) = (has_ties, count) {
        // `WITH TIES` keeps every row whose rank is within the limit.
        let rank = Column::new("rank", Type::Int8);
        let last = if count == 0 { 0 } else { (skip + count).min(i64::MAX as usize) as i64 };
        let ranked = rel.then(Step::Window(vec![(rank.clone(), Expr::ranking("rank", &order))]));
        rel = ranked.filter(rank.expr().compare("<=", Expr::number(last)));
    }
    let fetch = count.filter(|_| !has_ties);
    if fetch.is_some() || skip > 0 {
        rel = rel.then(Step::Limit { order: order.clone(), skip, fetch });
    }
    Ok(Output { rel, columns, order })
}

fn body(scope: &Scope, syntax: &SetExpr, order: &[OrderByExpr]) -> Result<Output> {
    let output = match syntax {
        SetExpr::Select(syntax) => return select(scope, syntax, order),
        SetExpr::Query(inner) => query(scope, inner)?,
        SetExpr::Values(values) => self::values(scope, values)?,
        SetExpr::SetOperation { op, set_quantifier, .. } => {
            // Collect a chain of unions into one operator, so that it does not nest deeply.
            let (mut branches, mut first) = (Vec::new(), syntax);
            while let SetExpr::SetOperation { left, op: next, set_quantifier: quantifier, right } =
                first
                && (branches.is_empty()
                    || (*op, *next, quantifier)
                        == (SetOperator::Union, SetOperator::Union, set_quantifier))
            {
                branches.push(&**right);
                first = left;
            }
            let branches = branches.into_iter().chain([first]).rev().map(|it| body(scope, it, &[]));
            let is_all = *set_quantifier == SetQuantifier::All;
            combine(scope, *op, is_all, branches.collect::<Result<_>>()?)?
        }
        _ => return Err(Error::new("25006", READ_ONLY)),
    };
    if order.is_empty() { Ok(output) } else { ordered(scope, output, order) }
}

/// Casts each column of `rows` to its common type, and returns new columns of those types.
fn common_columns(
    scope: &Scope,
    rows: &mut [Vec<Expr>],
    names: &[String],
    clause: &str,
) -> Result<Vec<Column>> {
    if rows.iter().any(|it| it.len() != names.len()) {
        bail!("42601", "each part of a {clause} must have the same number of columns");
    }
    let column = |(at, name): (usize, &String)| {
        // A set operation picks types pairwise from the left, so a value may become `real` first.
        for end in rows.len().min(2)..=rows.len() {
            let has_real = || rows[end - 2..end].iter().any(|it| it[at].kind == Type::Float4);
            if end == rows.len() || clause != "VALUES" && has_real() {
                let values = rows[..end].iter().map(|it| it[at].clone()).collect();
                let unified = unify(scope, values, clause)?;
                rows.iter_mut().zip(unified).for_each(|(row, it)| row[at] = it);
            }
        }
        Ok(Column::new(name, rows[0][at].kind.clone()))
    };
    names.iter().enumerate().map(column).collect()
}

fn values(scope: &Scope, values: &ast::Values) -> Result<Output> {
    let mut rows =
        values.rows.iter().map(|it| bind_all(scope, &it.content)).collect::<Result<Vec<_>>>()?;
    let names = Vec::from_iter((1..=rows[0].len()).map(|it| format!("column{it}")));
    let columns = common_columns(scope, &mut rows, &names, "VALUES")?;
    let number = Column::new("number", Type::Int8);
    let order = vec![Sort::ascending(number.expr())];
    let constants = rows.iter().zip(0..).map(|(row, number)| {
        let values = row.iter().map(|it| it.value("", &scope.binder.context));
        values.chain([Ok(Value::Int(number))]).collect()
    });
    if let Ok(constants) = constants.collect() {
        let rel = Rel::leaf(Step::Values(constants), [&columns[..], &[number]].concat());
        return Ok(Output { rel, columns: named(&columns), order });
    }
    // Rows that are not constant become a `CASE` over the unnested row numbers. A lateral `VALUES`
    // can then be computed on top of its left side, without a join.
    let mut items = Items::new();
    for (at, column) in columns.iter().enumerate() {
        let is_row = |it| number.expr().compare("=", Expr::number(it));
        let branches = rows.iter().zip(0..).flat_map(|(row, it)| [is_row(it), row[at].clone()]);
        items.push((column.clone(), Expr::case(branches.collect())));
    }
    let numbers = Expr::constant(Value::list(0..rows.len()), Type::Int8.array()?);
    let rel = Rel::one_row().unnest(vec![(number, numbers)]);
    let rel = hoist(rel, items.iter_mut().map(|it| &mut it.1))?;
    Ok(Output { rel: rel.extend(items), columns: named(&columns), order })
}

fn combine(
    scope: &Scope,
    operator: SetOperator,
    is_all: bool,
    branches: Vec<Output>,
) -> Result<Output> {
    let exprs = |branch: &Output| branch.columns.iter().map(|it| it.1.clone()).collect();
    let mut rows = Vec::from_iter(branches.iter().map(exprs));
    let names = Vec::from_iter(branches[0].columns.iter().map(|it| it.0.clone()));
    let columns = common_columns(scope, &mut rows, &names, &operator.to_string())?;
    let (side, within) = (Column::new("branch", Type::Int8), Column::new("order", Type::Bytea));
    let is_small = branches.iter().all(|it| !it.rel.is_large);
    let inputs = branches.into_iter().zip(rows).zip(0..).map(|((branch, row), number)| {
        let place =
            [(side.clone(), Expr::number(number)), (within.clone(), Expr::sort_key(&branch.order))];
        branch.rel.project(columns.iter().cloned().zip(row).chain(place).collect())
    });
    let (all, mut order) = (Rel::new(Step::Union, inputs.collect()), Vec::new());
    let rel = match operator {
        SetOperator::Union if is_all => {
            // Users expect the branches of a small `UNION ALL` in written order, as PostgreSQL
            // gives them.
            if is_small {
                order.extend([side, within].map(|it| Sort::ascending(it.expr())));
            }
            all
        }
        SetOperator::Union => all.group(&columns, Items::new())?,
        _ => {
            let counts = [0, 1].map(|number| {
                let mut count = count(Vec::new());
                count.arguments[0] = side.expr().compare("=", Expr::number(number));
                (Column::new("count", Type::Int8), count)
            });
            let times = match (operator, is_all) {
                (SetOperator::Intersect, true) => "least($1, $2)",
                (SetOperator::Intersect, false) => "least($1, $2, 1)",
                (_, true) => "$1 - $2",
                (_, false) => "least($1, 1) - $2",
            };
            let arguments = counts.each_ref().map(|it| it.0.expr());
            let mut copies = template(scope, &format!("generate_series(1, {times})"), &arguments)?;
            let arrays = vec![(Column::new("copy", Type::Int8), copies.arguments.remove(0))];
            all.group(&columns, counts.into())?.unnest(arrays)
        }
    };
    Ok(Output { rel, columns: named(&columns), order })
}

fn common_table(scope: &Scope, cte: &ast::Cte, may_recurse: bool) -> Result<Cte> {
    let name = name(&cte.alias.name);
    // Under `WITH RECURSIVE` a query's name is visible to the whole `WITH` list, so it would hide a
    // table of that name from the earlier queries too.
    if may_recurse && scope.binder.tables.iter().any(|it| it.name == name) {
        refuse!("naming a query of WITH RECURSIVE after a table");
    }
    let mut output = match recursive(scope, cte, may_recurse)? {
        Some(output) => output,
        None => bind_query(scope, &cte.query)?,
    };
    output.columns = renamed(output.columns, &cte.alias)?;
    let is_materialized = cte.materialized == Some(CteAsMaterialized::Materialized);
    let shared = Rc::new(Shared { is_materialized, ..Shared::default() });
    output.rel = output.rel.then(Step::Shared(shared.clone()));
    Ok(Cte { name, output, shared })
}

/// Binds a recursive query of `WITH`, or gives `None` if the query does not read itself.
fn recursive(scope: &Scope, cte: &ast::Cte, may_recurse: bool) -> Result<Option<Output>> {
    let (true, SetExpr::SetOperation { left, op: SetOperator::Union, set_quantifier, right }, None) =
        (may_recurse, &*cte.query.body, &cte.query.with)
    else {
        return Ok(None);
    };
    let first = body(scope, left, &[])?.with_fresh_columns(scope)?;
    let (columns, is_distinct) = (first.plain_columns(), *set_quantifier != SetQuantifier::All);
    let (round, shared) =
        (format!("round {}", Column::new("", Type::Bool).id), Rc::<Shared>::default());
    let rel = Rel::leaf(Step::LastRound(round.clone()), columns.clone());
    let last =
        Output { rel, columns: renamed(first.columns.clone(), &cte.alias)?, order: Vec::new() };
    let mut inner = scope.with(Names::default());
    let name = name(&cte.alias.name);
    inner.ctes.push(Rc::new(Cte { name, output: last, shared: shared.clone() }));
    let next = body(&inner, right, &[])?;
    if shared.readers.get() == 0 {
        return Ok(None);
    }
    let fits = |(next, first): (&(String, Expr), &Column)| {
        weir_sql_functions::cast::is_implicit(&next.1.kind, &first.kind)
    };
    if next.columns.len() != columns.len() || !next.columns.iter().zip(&columns).all(fits) {
        let error =
            Error::new("42804", "both parts of a recursive query must have the same columns");
        return Err(error.hint("Cast those of the first part"));
    }
    if cte.query.order_by.is_some() || cte.query.limit_clause.is_some() {
        refuse!("ORDER BY or LIMIT in a recursive query");
    }
    if is_distinct && !columns.iter().all(|it| is_plain(&it.kind)) {
        refuse!("a recursive UNION without ALL of floats, numerics, JSON or arrays");
    }
    let items = columns.iter().zip(next.columns);
    let items = items.map(|(column, it)| Ok((column.clone(), coerce(scope, it.1, &column.kind)?)));
    let next = next.rel.project(items.collect::<Result<_>>()?);
    let inputs = vec![first.rel.project(unchanged(&columns)), next];
    let rel = Rel::new(Step::Recursive { name: round, is_distinct }, inputs);
    Ok(Some(Output { rel, columns: first.columns, order: Vec::new() }))
}
