//! Calls of functions and operators.

use sqlparser::ast::{
    self, DuplicateTreatment, Expr as Syntax, FunctionArg, FunctionArgExpr, FunctionArgumentClause,
    FunctionArguments,
};
use weir_sql_functions::functions::COMPARISONS;
use weir_sql_functions::{Body, Error, Operation, Resolved, Result, RowOrder, Type, forms};

use super::conditions::with_value;
use super::expression::{bind, bind_all, condition, row, special_value, whole_row};
use super::overloads::choose;
use super::scope::Scope;
use super::select::sort;
use super::types::{explicit, unify};
use super::{refuse, refuse_any, subqueries, window};
use crate::expr::{Aggregate, Expr, Op, Sort, callee};
use crate::syntax::{self, name, parts};

const PATH_OPERATORS: [&str; 4] = ["->", "->>", "#>", "#>>"];
const INTERVAL_FIELDS: [&str; 7] = ["years", "months", "weeks", "days", "hours", "mins", "secs"];

/// Binds Weir's own text, in which `$1` is the first of `arguments`.
pub(super) fn template(scope: &Scope, sql: &str, arguments: &[Expr]) -> Result<Expr> {
    bind(
        &Scope { arguments: Some(arguments), ..Scope::new(scope.binder) },
        &syntax::expression(sql)?,
    )
}

/// Of a call that has nothing but plain arguments.
pub(super) fn arguments_of(function: &ast::Function) -> Result<Vec<&Syntax>> {
    let FunctionArguments::List(list) = &function.args else {
        return refuse(format!("that form of {}", function.name));
    };
    let plain = list.args.iter().map(|it| match it {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(it))
            if list.clauses.is_empty() && function.over.is_none() =>
        {
            Ok(it)
        }
        _ => refuse(format!("that form of {}", function.name)),
    });
    plain.collect()
}

pub(super) fn function(scope: &Scope, function: &ast::Function) -> Result<Expr> {
    let path = parts(&function.name);
    let (ident, name) = (path[path.len() - 1], name(path[path.len() - 1]));
    let list = match &function.args {
        FunctionArguments::Subquery(query) if name == "array" => {
            return subqueries::array(scope, query);
        }
        FunctionArguments::List(list) => list,
        _ => return refuse(format!("that form of {name}")),
    };
    let plain = || bind_all(scope, arguments_of(function)?);
    match &*name {
        "row" => return row(scope, arguments_of(function)?.into_iter()),
        "grouping" => return Ok(Expr::new(Op::Grouping, plain()?, Type::Int4)),
        "coalesce" | "greatest" | "least" if !list.args.is_empty() => {
            let arguments = unify(scope, plain()?, &name.to_uppercase())?;
            let operation = match &*name {
                "coalesce" => Operation::Coalesce,
                "greatest" => Operation::Function(forms::GREATEST),
                _ => Operation::Function(forms::LEAST),
            };
            let kind = arguments[0].kind.clone();
            return Ok(Expr::new(Op::Scalar(operation), arguments, kind));
        }
        "nullif" if let Ok([value, other]) = <[_; 2]>::try_from(plain()?) => {
            return null_if(scope, value, other);
        }
        "current_timestamp" | "localtimestamp" | "localtime"
            if let (Some(now), [digits]) = (special_value(scope, ident), &list.args[..]) =>
        {
            let now = now?;
            return explicit(
                scope,
                now.clone(),
                &format!("{}({digits})", now.kind.catalog_name()),
                false,
            );
        }
        "date" | "text" | "int2" | "int4" | "int8" | "float4" | "float8" | "bool"
        | "timestamptz"
            if list.args.len() == 1 =>
        {
            return explicit(scope, plain()?.remove(0), &name, false);
        }
        _ => {}
    }
    let (mut arguments, mut order) = (arguments(scope, &name, &list.args)?, Vec::new());
    for clause in &list.clauses {
        let FunctionArgumentClause::OrderBy(keys) = clause else {
            return refuse(Error::quoted(&clause.to_string()));
        };
        order =
            keys.iter().map(|it| sort(scope, bind(scope, &it.expr)?, it)).collect::<Result<_>>()?;
    }
    let within = function
        .within_group
        .iter()
        .map(|it| sort(scope, bind(scope, &it.expr)?, it))
        .collect::<Result<Vec<_>>>()?;
    arguments.extend(within.iter().map(|it| it.expr.clone()));
    let (resolved, mut arguments) = choose(scope, &name, arguments)?;
    let is_distinct = list.duplicate_treatment == Some(DuplicateTreatment::Distinct);
    let is_aggregate = matches!(resolved.overload.body, Body::Aggregate(_));
    let is_ordered = is_distinct || !order.is_empty();
    refuse_any([
        (
            function.null_treatment.is_some() || function.parameters != FunctionArguments::None,
            "that form of call",
        ),
        (
            (is_ordered || function.filter.is_some()) && !is_aggregate,
            "DISTINCT, ORDER BY or FILTER in a function that is no aggregate",
        ),
        (
            (is_ordered || !within.is_empty()) && function.over.is_some(),
            "DISTINCT, ORDER BY or WITHIN GROUP in a window function",
        ),
    ])?;
    if usize::from(resolved.overload.is("within")) != within.len()
        || is_ordered && !within.is_empty()
    {
        return Err(Error::new(
            "42809",
            format!(
                "WITHIN GROUP (ORDER BY x) goes with percentile_cont, percentile_disc and mode, and {name} is called wrongly"
            ),
        ));
    }
    arguments.extend(within.iter().map(|it| Expr::truth(it.ascends)));
    let call = match resolved.overload.body {
        Body::Aggregate(fold) => {
            let filter = function
                .filter
                .as_ref()
                .map_or(Ok(Expr::truth(true)), |it| condition(scope, it, "FILTER"))?;
            if !is_ordered && function.over.is_none() && name.ends_with("_agg") {
                order.clone_from(&scope.order);
            }
            let aggregate = Aggregate {
                name: resolved.overload.name,
                fold,
                takes_null: resolved.overload.is("lax"),
                order: RowOrder::AsTheyCome,
            };
            self::aggregate(
                aggregate,
                filter,
                arguments,
                order,
                is_distinct,
                resolved.returns.clone(),
            )?
        }
        _ if function.over.is_none() => return finish(scope, resolved, arguments),
        Body::Window => return window::ranking(scope, resolved, arguments, function),
        _ => {
            return Err(Error::new(
                "42809",
                format!("{name} is no aggregate and no window function, so it takes no OVER"),
            ));
        }
    };
    let ids = call.ids();
    match function.over {
        Some(_) => window::aggregate(scope, call, function),
        None if !ids.is_empty() && ids.is_disjoint(&scope.names.ids()) => {
            refuse("an aggregate of only the columns of an outer query")
        }
        None => Ok(call),
    }
}

fn arguments(scope: &Scope, function: &str, list: &[FunctionArg]) -> Result<Vec<Expr>> {
    let mut arguments = Vec::new();
    for argument in list {
        match argument {
            FunctionArg::Unnamed(FunctionArgExpr::Expr(it)) => arguments.push(bind(scope, it)?),
            FunctionArg::Unnamed(FunctionArgExpr::QualifiedWildcard(table)) => {
                arguments.push(whole_row(scope, table)?)
            }
            FunctionArg::Unnamed(FunctionArgExpr::Wildcard) if list.len() == 1 => {}
            FunctionArg::Named { name: field, arg: FunctionArgExpr::Expr(it), .. }
                if function == "make_interval"
                    && let Some(at) = INTERVAL_FIELDS.iter().position(|it| *it == name(field)) =>
            {
                arguments.resize(arguments.len().max(at + 1), Expr::constant(0_i64, Type::Int4));
                arguments[at] = bind(scope, it)?;
            }
            _ => return refuse(format!("the argument {}", Error::quoted(&argument.to_string()))),
        }
    }
    Ok(arguments)
}

fn aggregate(
    mut aggregate: Aggregate,
    filter: Expr,
    mut arguments: Vec<Expr>,
    mut order: Vec<Sort>,
    is_distinct: bool,
    kind: Type,
) -> Result<Expr> {
    match aggregate.name {
        "count" if is_distinct => {
            (arguments, aggregate.order) =
                (arguments.into_iter().map(Expr::key).collect::<Result<_>>()?, RowOrder::Distinct)
        }
        "count" | "min" | "max" => {}
        _ if is_distinct || !order.is_empty() => {
            let values = arguments.iter().filter(|_| is_distinct);
            order.extend(values.map(|it| Sort::ascending(it.clone())));
            order.iter().try_for_each(|it| it.expr.clone().key().map(drop))?;
            arguments.push(Expr::sort_key(&order));
            aggregate.order = if is_distinct { RowOrder::Distinct } else { RowOrder::Sorted };
        }
        _ => {}
    }
    Ok(Expr::new(Op::Aggregate(aggregate), [vec![filter], arguments].concat(), kind))
}

fn null_if(scope: &Scope, value: Expr, other: Expr) -> Result<Expr> {
    let compared = apply(scope, "=", vec![value.clone(), other.clone()])?.arguments.remove(0);
    // PostgreSQL compares these across their types, and the first keeps its own.
    let keeps_type = value.kind.is_integer() && compared.kind.is_integer()
        || value.kind.category() == 'D'
        || value.kind == Type::Name;
    let value = if keeps_type || value.kind == Type::Jsonb { value } else { compared };
    with_value(value, false, |value| {
        Ok(Expr::case(vec![
            apply(scope, "=", vec![value.clone(), other])?,
            Expr::null(value.kind.clone()),
            value,
        ]))
    })
}

/// Of a scalar or set-returning function, or an operator.
pub(super) fn apply(scope: &Scope, name: &str, arguments: Vec<Expr>) -> Result<Expr> {
    if COMPARISONS.contains(&name) && arguments.iter().all(|it| matches!(it.kind, Type::Record(_)))
    {
        return Ok(Expr::named(name, unify(scope, arguments, "record")?, Type::Bool));
    }
    let (resolved, arguments) = choose(scope, name, arguments)?;
    finish(scope, resolved, arguments)
}

pub(super) fn finish(
    scope: &Scope,
    Resolved { overload, returns, .. }: Resolved,
    arguments: Vec<Expr>,
) -> Result<Expr> {
    let callee = match overload.body {
        Body::Sql(body) => return template(scope, body, &arguments),
        _ => callee(&overload).ok_or_else(|| {
            Error::new(
                "42809",
                format!("{} needs an OVER clause or a SELECT to be in", overload.name),
            )
        })?,
    };
    if overload.is("set") {
        return Ok(Expr::new(
            Op::Rows,
            vec![Expr::call(callee, arguments, Type::Array(returns.clone().into()))],
            returns,
        ));
    }
    let mut call = Expr::call(callee, arguments, returns);
    // A subquery then runs for each value of the path, and not for each event's whole properties.
    if let Some((outer, paths)) = scope.paths
        && PATH_OPERATORS.contains(&overload.name)
        && call.arguments[0].column().is_some_and(|it| outer.contains(&it.id))
        && call.arguments[1].is_constant()
    {
        call.extract(&|_| true, &mut paths.borrow_mut());
    }
    Ok(call)
}
