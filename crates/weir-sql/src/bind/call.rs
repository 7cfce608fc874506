use sqlparser::ast::{
    self, DuplicateTreatment, Expr as Syntax, FunctionArg, FunctionArgExpr, FunctionArgumentClause,
    FunctionArguments,
};
use weir_sql_functions::{Body, Error, Operation, Result, RowOrder, Type, bail, forms, refuse};

use super::comparison::arguments_of;
use super::conditions::with_value;
use super::overloads::{apply, choose, finish};
use super::scope::{Scope, record};
use super::targets::sort_keys;
use super::types::{explicit, known, unify};
use super::{bind, bind_all, condition, subqueries, template, window};
use crate::rel::{Aggregate, Expr, Op, Sort};
use crate::syntax::{last_part, name};

const INTERVAL_FIELDS: [&str; 7] = ["years", "months", "weeks", "days", "hours", "mins", "secs"];

/// Keywords that stand for a value, each with the SQL that computes it.
const SPECIAL_VALUES: [(&str, &str); 10] = [
    ("current_timestamp", "now()"),
    ("current_date", "now()::date"),
    ("localtimestamp", "now()::timestamp"),
    ("localtime", "now()::time"),
    ("current_user", "\"current_user\"()"),
    ("current_role", "\"current_user\"()"),
    ("session_user", "\"current_user\"()"),
    ("user", "\"current_user\"()"),
    ("current_catalog", "current_database()"),
    ("current_schema", "\"current_schema\"()"),
];

pub(super) fn function(scope: &Scope, function: &ast::Function) -> Result<Expr> {
    let ident = last_part(&function.name);
    let name = name(ident);
    let list = match &function.args {
        FunctionArguments::Subquery(query) if name == "array" => {
            return subqueries::array(scope, query);
        }
        FunctionArguments::List(list) => list,
        _ => refuse!("that form of {name}"),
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
            let written = format!("{}({digits})", now.kind.catalog_name());
            return explicit(scope, now, &written, false);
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
            refuse!("{}", Error::quoted(&clause.to_string()));
        };
        order = sort_keys(scope, keys)?;
    }
    let within = sort_keys(scope, &function.within_group)?;
    arguments.extend(within.iter().map(|it| it.expr.clone()));
    let (resolved, mut arguments) = choose(scope, &name, arguments)?;
    let is_distinct = list.duplicate_treatment == Some(DuplicateTreatment::Distinct);
    let is_aggregate = matches!(resolved.overload.body, Body::Aggregate(_));
    let is_ordered = is_distinct || !order.is_empty();
    if function.null_treatment.is_some() || function.parameters != FunctionArguments::None {
        refuse!("that form of call");
    }
    if (is_ordered || function.filter.is_some()) && !is_aggregate {
        refuse!("DISTINCT, ORDER BY or FILTER in a function that is no aggregate");
    }
    if (is_ordered || !within.is_empty()) && function.over.is_some() {
        refuse!("DISTINCT, ORDER BY or WITHIN GROUP in a window function");
    }
    if usize::from(resolved.overload.is("within")) != within.len()
        || is_ordered && !within.is_empty()
    {
        bail!(
            "42809",
            "WITHIN GROUP (ORDER BY x) goes with percentile_cont, percentile_disc and mode, and {name} is called wrongly"
        );
    }
    arguments.extend(within.iter().map(|it| Expr::truth(it.ascends)));
    let call = match resolved.overload.body {
        Body::Aggregate(fold) => {
            let filter = function.filter.as_ref().map(|it| condition(scope, it, "FILTER"));
            let filter = filter.unwrap_or(Ok(Expr::truth(true)))?;
            if !is_ordered && function.over.is_none() && name.ends_with("_agg") {
                order.clone_from(&scope.order);
            }
            let function = Aggregate::new(&resolved.overload, fold);
            aggregate(function, filter, arguments, order, is_distinct, resolved.returns)?
        }
        _ if function.over.is_none() => return finish(scope, resolved, arguments),
        Body::Window => return window::ranking(scope, resolved, arguments, function),
        _ => bail!("42809", "{name} is no aggregate and no window function, so it takes no OVER"),
    };
    let ids = call.ids();
    match function.over {
        Some(_) => window::aggregate(scope, call, function),
        None if !ids.is_empty() && ids.is_disjoint(&scope.names.ids()) => {
            refuse!("an aggregate of only the columns of an outer query")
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
                arguments.push(scope.range(last_part(table))?.whole())
            }
            FunctionArg::Unnamed(FunctionArgExpr::Wildcard) if list.len() == 1 => {}
            FunctionArg::Named { name: field, arg: FunctionArgExpr::Expr(it), .. }
                if function == "make_interval"
                    && let Some(at) = INTERVAL_FIELDS.iter().position(|it| *it == name(field)) =>
            {
                arguments.resize(arguments.len().max(at + 1), Expr::constant(0_i64, Type::Int4));
                arguments[at] = bind(scope, it)?;
            }
            _ => refuse!("the argument {}", Error::quoted(&argument.to_string())),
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
    // PostgreSQL compares these types without a cast, so the result keeps the first argument's type.
    let keeps_type = value.kind.is_integer() && compared.kind.is_integer()
        || value.kind.category() == 'D'
        || value.kind == Type::Name;
    let value = if keeps_type || value.kind == Type::Jsonb { value } else { compared };
    with_value(value, false, |value| {
        let is_equal = apply(scope, "=", vec![value.clone(), other])?;
        Ok(Expr::case(vec![is_equal, Expr::null(value.kind.clone()), value]))
    })
}

pub(super) fn row<'a>(scope: &Scope, items: impl Iterator<Item = &'a Syntax>) -> Result<Expr> {
    let fields = items.zip(1..).map(|(it, number)| match it {
        Syntax::QualifiedWildcard(..) => refuse!("* inside a row"),
        _ => Ok((format!("f{number}"), known(scope, bind(scope, it)?)?)),
    });
    Ok(record(fields.collect::<Result<_>>()?))
}

pub(super) fn special_value(scope: &Scope, ident: &ast::Ident) -> Option<Result<Expr>> {
    let is_it = |word| ident.quote_style.is_none() && ident.value.eq_ignore_ascii_case(word);
    SPECIAL_VALUES.iter().find(|it| is_it(it.0)).map(|it| template(scope, it.1, &[]))
}
