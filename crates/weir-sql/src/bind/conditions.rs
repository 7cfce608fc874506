//! Binary operators, `IS`, `IN`, `BETWEEN`, `LIKE` and `CASE`.

use sqlparser::ast::{self, BinaryOperator, Expr as Syntax, InTarget};
use weir_sql_functions::functions::COMPARISONS;
use weir_sql_functions::{Error, Operation, Result, Type, common_type, forms, refuse, sql_error};

use super::comparison::{arguments_of, compare, operands, pairs};
use super::labels::unparenthesized;
use super::overloads::apply;
use super::scope::Scope;
use super::types::{coerce, known, unify};
use super::{bind, bind_all, condition, subqueries, template};
use crate::dialect::SYMMETRIC;
use crate::rel::{Expr, Op};
use crate::subquery::has_subquery;

pub(super) fn bind_condition(scope: &Scope, syntax: &Syntax) -> Result<Expr> {
    let is = |syntax, value: Expr| Ok::<_, Error>(condition(scope, syntax, "IS")?.same(value));
    let (test, is_negated) = match syntax {
        Syntax::IsTrue(it) | Syntax::IsNotTrue(it) => {
            (is(it, Expr::truth(true))?, matches!(syntax, Syntax::IsNotTrue(_)))
        }
        Syntax::IsFalse(it) | Syntax::IsNotFalse(it) => {
            (is(it, Expr::truth(false))?, matches!(syntax, Syntax::IsNotFalse(_)))
        }
        Syntax::IsUnknown(it) | Syntax::IsNotUnknown(it) => {
            (is(it, Expr::null(Type::Bool))?, matches!(syntax, Syntax::IsNotUnknown(_)))
        }
        Syntax::IsNull(it) => (null_test(known(scope, bind(scope, it)?)?, true), false),
        Syntax::IsNotNull(it) => (null_test(known(scope, bind(scope, it)?)?, false), false),
        Syntax::IsDistinctFrom(a, b) | Syntax::IsNotDistinctFrom(a, b) => {
            let same = |(a, b)| {
                let [a, b] = comparable(scope, a, b)?;
                Ok(a.key()?.same(b.key()?))
            };
            let pairs = pairs(operands(scope, a)?, operands(scope, b)?)?;
            let tests = pairs.into_iter().map(same).collect::<Result<Vec<_>>>()?;
            (Expr::all(tests), matches!(syntax, Syntax::IsDistinctFrom(..)))
        }
        Syntax::Between { expr, negated, low, high } => {
            let value = operands(scope, expr)?;
            let between = |low, high| {
                let bound = |operator, limit| {
                    compare(scope, operator, value.clone(), operands(scope, limit)?)
                };
                Ok::<_, Error>(Expr::all([bound(">=", low)?, bound("<=", high)?]))
            };
            match &**low {
                Syntax::UnaryOp { op: SYMMETRIC, expr: low } => (
                    Expr::connect(Operation::Or, [between(low, high)?, between(high, low)?]),
                    *negated,
                ),
                _ => (between(low, high)?, *negated),
            }
        }
        Syntax::In { expr, target: InTarget::Subquery(query), negated, .. } => {
            (subqueries::any(scope, "=", expr, query, false)?, *negated)
        }
        Syntax::In { expr, target: InTarget::List(list), negated, .. } => {
            (among(scope, expr, list)?, *negated)
        }
        Syntax::AnyOp { left, compare_op, right, .. } => {
            (quantified(scope, &symbol(compare_op), left, right, false)?, false)
        }
        Syntax::AllOp { left, compare_op, right } => {
            (quantified(scope, &symbol(compare_op), left, right, true)?, false)
        }
        Syntax::Like { negated, any, expr, pattern, escape_char }
        | Syntax::ILike { negated, any, expr, pattern, escape_char } => {
            let case = if matches!(syntax, Syntax::Like { .. }) { "" } else { "*" };
            let operator = format!("{}~~{case}", if *negated { "!" } else { "" });
            let test = match (&**pattern, escape_char) {
                (_, None) if *any => quantified(scope, &operator, expr, pattern, false)?,
                (Syntax::Function(all), None)
                    if all.name.to_string().eq_ignore_ascii_case("all")
                        && let [array] = arguments_of(all)?[..] =>
                {
                    quantified(scope, &operator, expr, array, true)?
                }
                (_, None) => binary(scope, &operator, expr, pattern)?,
                (_, Some(escape)) => {
                    let arguments = bind_all(scope, [&**expr, pattern, escape])?;
                    template(scope, &format!("$1 {operator} like_escape($2, $3)"), &arguments)?
                }
            };
            (test, false)
        }
        Syntax::SimilarTo { negated, expr, pattern, escape_char } => {
            let arguments =
                bind_all(scope, [&**pattern].into_iter().chain(escape_char.as_deref()))?;
            let pattern = apply(scope, "similar_to_escape", arguments)?;
            (apply(scope, "~", vec![bind(scope, expr)?, pattern])?, *negated)
        }
        Syntax::Case { operand, conditions, else_result, .. } => {
            (case(scope, operand.as_deref(), conditions, else_result.as_deref())?, false)
        }
        _ => refuse!("the expression {}", Error::quoted(&syntax.to_string())),
    };
    Ok(if is_negated { test.negated() } else { test })
}

/// Builds `IS [NOT] NULL`. A record is null if all its fields are, and not null if none is.
fn null_test(expr: Expr, wants_null: bool) -> Expr {
    let test = |it: Expr| if wants_null { it.null_test() } else { it.null_test().negated() };
    let Type::Record(fields) = expr.kind.clone() else { return test(expr) };
    Expr::all(fields.iter().enumerate().map(|(at, it)| test(expr.clone().field(at, it.1.clone()))))
}

/// Casts both values as `=` would, and then to one type.
fn comparable(scope: &Scope, a: Expr, b: Expr) -> Result<[Expr; 2]> {
    let unified = unify(scope, apply(scope, "=", vec![a, b])?.arguments, "comparison")?;
    Ok([unified[0].clone(), unified[1].clone()])
}

pub(super) fn binary(scope: &Scope, operator: &str, left: &Syntax, right: &Syntax) -> Result<Expr> {
    if COMPARISONS.contains(&operator) {
        return compare(scope, operator, operands(scope, left)?, operands(scope, right)?);
    }
    let is_cast_key = operator.starts_with("->") && matches!(right, Syntax::Cast { .. });
    let hinted = |error: Error| match is_cast_key && error.code().starts_with("22") {
        true => error.hint("A cast binds tighter than ->>, so write (properties->>'key')::type"),
        false => error,
    };
    apply(scope, operator, vec![bind(scope, left)?, bind(scope, right).map_err(hinted)?])
}

fn among(scope: &Scope, left: &Syntax, list: &[Syntax]) -> Result<Expr> {
    if let [only] = list
        && let Syntax::Subquery(query) = unparenthesized(only)
    {
        return subqueries::any(scope, "=", left, query, false);
    }
    let left = operands(scope, left)?;
    let rows = list.iter().map(|it| operands(scope, it)).collect::<Result<Vec<_>>>()?;
    // Two or more list values that read no column share one type with the left side.
    let is_fixed = |row: &Vec<Expr>| left.len() == 1 && row.len() == 1 && row[0].ids().is_empty();
    let fixed = Vec::from_iter(rows.iter().filter(|it| is_fixed(it)).flatten());
    let kind = common_type(left.iter().chain(fixed.iter().copied()).map(|it| &it.kind)).ok();
    let kind = kind.filter(|it| fixed.len() > 1 && !matches!(it, Type::Array(_) | Type::Record(_)));
    let mut tests = Vec::new();
    if let Some(kind) = &kind {
        let items =
            fixed.iter().map(|it| coerce(scope, Expr::clone(it), kind)).collect::<Result<_>>()?;
        let array = Expr::call(forms::LIST, items, kind.clone().array()?);
        tests.push(over_array(scope, "=", left[0].clone(), array, false)?);
    }
    for row in rows.iter().filter(|it| kind.is_none() || !is_fixed(it)) {
        tests.push(compare(scope, "=", left.clone(), row.clone())?);
    }
    Ok(Expr::connect(Operation::Or, tests))
}

fn quantified(
    scope: &Scope,
    operator: &str,
    left: &Syntax,
    right: &Syntax,
    is_all: bool,
) -> Result<Expr> {
    match unparenthesized(right) {
        Syntax::Subquery(query) => subqueries::any(scope, operator, left, query, is_all),
        _ => over_array(scope, operator, bind(scope, left)?, bind(scope, right)?, is_all),
    }
}

fn over_array(
    scope: &Scope,
    operator: &str,
    left: Expr,
    array: Expr,
    is_all: bool,
) -> Result<Expr> {
    let element = match &array.kind {
        Type::Array(element) => Type::clone(element),
        Type::Unknown => Type::Unknown,
        other => {
            let error = sql_error!("42809", "ANY and ALL need an array, and not type {other}");
            return Err(error.at(array.at));
        }
    };
    let Expr { op, mut arguments, kind, .. } =
        apply(scope, operator, vec![left, Expr::null(element)])?;
    let (Op::Scalar(Operation::Function(callee)), Type::Bool) = (op, kind) else {
        refuse!("{operator} with ANY or ALL");
    };
    // The operator mixes `real` and `double precision`, but the array's elements need one type.
    if arguments[0].kind != arguments[1].kind && arguments[0].kind.is_float() {
        arguments = unify(scope, arguments, "comparison")?;
    }
    arguments[1] = coerce(scope, array, &arguments[1].kind.clone().array()?)?;
    let operation = if is_all { Operation::All(callee) } else { Operation::Any(callee) };
    Ok(Expr::new(Op::Scalar(operation), arguments, Type::Bool))
}

/// Builds an expression that evaluates `value` once, however often `body` refers to the result.
pub(super) fn with_value(
    value: Expr,
    is_inlined: bool,
    body: impl FnOnce(Expr) -> Result<Expr>,
) -> Result<Expr> {
    if value.arguments.is_empty() && !value.is_volatile() || is_inlined && !value.is_volatile() {
        return body(value);
    }
    let body = body(Expr::new(Op::Scalar(Operation::Local), Vec::new(), value.kind.clone()))?;
    let kind = body.kind.clone();
    Ok(Expr::new(Op::Scalar(Operation::Let), vec![value, body], kind))
}

fn case(
    scope: &Scope,
    operand: Option<&Syntax>,
    branches: &[ast::CaseWhen],
    otherwise: Option<&Syntax>,
) -> Result<Expr> {
    // `ELSE` goes first, since PostgreSQL starts with its type when it chooses the result type.
    let otherwise = otherwise.map_or(Ok(Expr::null(Type::Unknown)), |it| bind(scope, it))?;
    let results = bind_all(scope, branches.iter().map(|it| &it.result))?;
    let results = unify(scope, [vec![otherwise], results].concat(), "CASE")?;
    let with_tests = |tests: Result<Vec<Expr>>| {
        let branches =
            tests?.into_iter().zip(&results[1..]).flat_map(|(test, result)| [test, result.clone()]);
        Ok(Expr::case(branches.chain([results[0].clone()]).collect()))
    };
    let Some(operand) = operand else {
        let tests = branches.iter().map(|it| condition(scope, &it.condition, "WHEN"));
        return with_tests(tests.collect());
    };
    with_value(known(scope, bind(scope, operand)?)?, results.iter().any(has_subquery), |value| {
        let test = |it| apply(scope, "=", vec![value.clone(), bind(scope, it)?]);
        with_tests(branches.iter().map(|it| test(&it.condition)).collect())
    })
}

/// Binds `OVERLAPS`. A period includes its start and not its end, and may be given by its length.
pub(super) fn overlaps(scope: &Scope, left: &Syntax, right: &Syntax) -> Result<Expr> {
    let mut ends = Vec::new();
    for period in [left, right] {
        let Ok([start, end]) = <[Expr; 2]>::try_from(operands(scope, period)?) else {
            refuse!("OVERLAPS of anything but pairs");
        };
        ends.push(start.clone());
        ends.push(if end.kind == Type::Interval {
            apply(scope, "+", vec![start, end])?
        } else {
            end
        });
    }
    // With a null endpoint, the result is true if the known endpoints prove an overlap, false if
    // they rule one out, and otherwise null.
    let test = "CASE WHEN least($1, $2) > least($3, $4) AND least($1, $2) < greatest($3, $4) THEN true \
        WHEN least($3, $4) > least($1, $2) AND least($3, $4) < greatest($1, $2) THEN true \
        WHEN num_nulls($1, $2, $3, $4) = 0 THEN least($1, $2) = least($3, $4) \
        WHEN least($1, $2) > least($3, $4) AND num_nulls($3, $4) = 0 THEN false \
        WHEN least($3, $4) > least($1, $2) AND num_nulls($1, $2) = 0 THEN false END";
    template(scope, test, &unify(scope, ends, "OVERLAPS")?)
}

pub(super) fn symbol(operator: &BinaryOperator) -> String {
    match operator {
        BinaryOperator::PGCustomBinaryOperator(path) => path[path.len() - 1].replace("!=", "<>"),
        _ => operator.to_string(),
    }
}
