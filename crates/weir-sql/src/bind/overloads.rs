//! Chooses a function's overload by its arguments, and suggests an alternative if none fits.

use weir_sql_functions::functions::{self, COMPARISONS};
use weir_sql_functions::{
    Body, Error, Overload, Resolved, Result, Type, Unresolved, bail, forms, resolve, sql_error,
};

use super::scope::Scope;
use super::template;
use super::types::{coerce, known, unify};
use crate::rel::{Expr, Op, callee};

const PATH_OPERATORS: [&str; 4] = ["->", "->>", "#>", "#>>"];
/// Functions of other SQL dialects, each with the PostgreSQL equivalent that the error suggests.
const EQUIVALENTS: [(&str, &str); 10] = [
    ("todate tostring toint64", "x::date, or another type after ::"),
    ("ifnull nvl isnull", "coalesce(a, b)"),
    ("if iif", "CASE WHEN … THEN … ELSE … END"),
    (
        "median approx_median approx_percentile_cont quantile",
        "percentile_cont(0.5) WITHIN GROUP (ORDER BY x)",
    ),
    ("approx_distinct approx_count_distinct uniq", "count(DISTINCT x)"),
    ("datediff date_diff dateadd date_add date_sub", "a - b, or a + interval '1 day'"),
    (
        "year month day hour to_unixtime unix_timestamp",
        "extract(year FROM x), with any field or epoch",
    ),
    ("strftime date_format", "to_char(x, 'YYYY-MM-DD')"),
    ("json_extract json_extract_string json_value get_json_object", "properties->>'key'"),
    ("array_has array_contains has", "x = ANY(array)"),
];

/// Returns the overload that PostgreSQL would choose, and the arguments cast to its types.
pub(super) fn choose(
    scope: &Scope,
    name: &str,
    arguments: Vec<Expr>,
) -> Result<(Resolved, Vec<Expr>)> {
    let overloads = functions::named(name);
    let types = |arguments: &[Expr]| Vec::from_iter(arguments.iter().map(|it| it.kind.clone()));
    let (resolved, arguments) = match resolve(&overloads, &types(&arguments)) {
        Ok(resolved) => (resolved, arguments),
        Err(cause) => {
            let lenient = Vec::from_iter(arguments.iter().map(|it| lenient(name, it.clone())));
            let resolved = resolve(&overloads, &types(&lenient));
            (resolved.map_err(|_| unresolved(name, &overloads, &arguments, cause))?, lenient)
        }
    };
    let arguments =
        arguments.into_iter().zip(&resolved.types).map(|(it, kind)| coerce(scope, it, kind));
    let mut arguments = arguments.collect::<Result<Vec<_>>>()?;
    if scope.binder.has_c_collation.get() && resolved.overload.is("ctype") {
        for (argument, check) in arguments.iter_mut().zip([forms::ASCII, forms::ASCII_CASES]) {
            *argument = Expr::call(check, vec![argument.clone()], argument.kind.clone());
        }
    }
    if COMPARISONS.contains(&name) {
        known(scope, arguments[0].clone())?.key()?;
    }
    Ok((resolved, arguments))
}

/// Casts an argument where PostgreSQL would report an error although the intent is clear.
fn lenient(function: &str, argument: Expr) -> Expr {
    match argument.kind {
        // Read the properties as the JSON text that was received, as in `length(properties)`.
        Type::Jsonb if argument.column().is_some_and(|it| &*it.name == "properties") => {
            Expr::named("json_get_json", vec![argument], Type::Text)
        }
        // Allows `properties->'total' > 10`.
        Type::Jsonb => argument.cast(&Type::Numeric),
        // Allows comparing a UUID with text, as in `person_id = $1`.
        Type::Uuid => argument.cast(&Type::Text),
        // Allows `round(x, 2)` on a float, which PostgreSQL has only for `numeric`.
        Type::Float4 | Type::Float8 if matches!(function, "round" | "trunc") => {
            argument.cast(&Type::Numeric)
        }
        _ => argument,
    }
}

fn unresolved(name: &str, overloads: &[Overload], arguments: &[Expr], cause: Unresolved) -> Error {
    let types = Vec::from_iter(arguments.iter().map(|it| it.kind.to_string()));
    let is_operator = !name.starts_with(|it: char| it.is_alphabetic() || it == '_');
    let call = match &types[..] {
        [left, right] if is_operator => format!("operator {left} {name} {right}"),
        [only] if is_operator => format!("operator {name} {only}"),
        _ => format!("function {}({})", name.replace(char::is_control, " "), types.join(", ")),
    };
    let error = sql_error!("42883", "{call} does not exist, or is not supported");
    if overloads.is_empty() {
        let equivalent = EQUIVALENTS.iter().find(|it| it.0.split(' ').any(|it| it == name));
        return equivalent.map_or(error.clone(), |it| error.hint(format!("Write {}", it.1)));
    }
    if cause == Unresolved::Ambiguous {
        return sql_error!("42725", "{call} is not unique").hint("Cast its arguments");
    }
    if let [time, number] = arguments
        && is_operator
        && time.kind.category() == 'D'
        && number.kind.is_number()
    {
        let is_comparison = COMPARISONS.contains(&name);
        let fix = if is_comparison {
            "From seconds, write to_timestamp(x)"
        } else {
            "Write interval '7 days'"
        };
        return error.hint(fix);
    }
    for (at, argument) in arguments.iter().enumerate() {
        for to in
            [Type::Numeric, Type::Timestamptz, Type::Bool, Type::Jsonb, Type::Int4, Type::Text]
        {
            let mut types = Vec::from_iter(arguments.iter().map(|it| it.kind.clone()));
            types[at] = to.clone();
            let is_natural = argument.kind.is_text()
                || argument.kind.is_integer() && to == Type::Int4
                || to == Type::Text && !arguments.iter().any(|it| it.function() == Some("->>"));
            if !is_natural || argument.kind == Type::Unknown || resolve(overloads, &types).is_err()
            {
                continue;
            }
            let path = match (argument.function(), &argument.arguments[..]) {
                (
                    Some("->" | "->>"),
                    [json, Expr { op: Op::Constant(key), kind: Type::Text, .. }],
                ) if !key.is_null() => json.column().map(|it| {
                    format!("{}->>'{}'", it.name, key.str().replace(char::is_control, " "))
                }),
                _ => None,
            };
            let column = argument.column().map(|it| &*it.name);
            let fix = match path {
                Some(path) if to == Type::Text => path,
                path => format!("({})::{to}", path.as_deref().or(column).unwrap_or("…")),
            };
            return error.hint(format!("Write {fix}")).at(argument.at.filter(|_| is_operator));
        }
    }
    error
}

/// Binds a call of an operator, or of a scalar or set-returning function.
pub(super) fn apply(scope: &Scope, name: &str, arguments: Vec<Expr>) -> Result<Expr> {
    if COMPARISONS.contains(&name) && arguments.iter().all(|it| matches!(it.kind, Type::Record(_)))
    {
        return Ok(Expr::named(name, unify(scope, arguments, "record")?, Type::Bool));
    }
    let (resolved, arguments) = choose(scope, name, arguments)?;
    finish(scope, resolved, arguments)
}

pub(super) fn finish(scope: &Scope, resolved: Resolved, arguments: Vec<Expr>) -> Result<Expr> {
    let Resolved { overload, returns, .. } = resolved;
    if let Body::Sql(body) = overload.body {
        return template(scope, body, &arguments);
    }
    let Some(callee) = callee(&overload) else {
        bail!("42809", "{} needs an OVER clause or a SELECT to be in", overload.name)
    };
    if overload.is("set") {
        let array = Expr::call(callee, arguments, Type::Array(returns.clone().into()));
        return Ok(Expr::new(Op::Rows, vec![array], returns));
    }
    let mut call = Expr::call(callee, arguments, returns);
    // Extract the outer query's JSON path, so that the subquery runs once for each value of the
    // path, and not once for each event's whole properties.
    if let Some((outer, paths)) = scope.paths
        && PATH_OPERATORS.contains(&overload.name)
        && call.arguments[0].column().is_some_and(|it| outer.contains(&it.id))
        && call.arguments[1].is_constant()
    {
        call.extract(&|_| true, &mut paths.borrow_mut());
    }
    Ok(call)
}
