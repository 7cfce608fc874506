//! Comparisons of single values and of rows.

use sqlparser::ast::{self, Expr as Syntax, FunctionArg, FunctionArgExpr, FunctionArguments};
use weir_sql_functions::{Operation, Result, refuse};

use super::bind_all;
use super::labels::unparenthesized;
use super::overloads::apply;
use super::scope::Scope;
use crate::rel::Expr;

/// The arguments of a call. Refuses named arguments, clauses and `OVER`.
pub(super) fn arguments_of(function: &ast::Function) -> Result<Vec<&Syntax>> {
    let FunctionArguments::List(list) = &function.args else {
        refuse!("that form of {}", function.name);
    };
    let is_plain = list.clauses.is_empty() && function.over.is_none();
    let plain = list.args.iter().map(|it| match it {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(it)) if is_plain => Ok(it),
        _ => refuse!("that form of {}", function.name),
    });
    plain.collect()
}

/// Binds one side of a comparison: each field of `(a, b)` or `ROW(a, b)`, or else the single value.
pub(super) fn operands(scope: &Scope, syntax: &Syntax) -> Result<Vec<Expr>> {
    match unparenthesized(syntax) {
        Syntax::Tuple(items) => bind_all(scope, items),
        Syntax::Function(row) if row.name.to_string().eq_ignore_ascii_case("row") => {
            bind_all(scope, arguments_of(row)?)
        }
        _ => bind_all(scope, [syntax]),
    }
}

pub(super) fn pairs(left: Vec<Expr>, right: Vec<Expr>) -> Result<Vec<(Expr, Expr)>> {
    if left.len() != right.len() {
        refuse!("comparing {} values with {}", left.len(), right.len());
    }
    Ok(left.into_iter().zip(right).collect())
}

/// Builds a comparison of two values or rows. In rows, the first field that differs decides.
pub(super) fn compare(
    scope: &Scope,
    operator: &str,
    left: Vec<Expr>,
    right: Vec<Expr>,
) -> Result<Expr> {
    let mut pairs = pairs(left, right)?.into_iter().rev();
    let test =
        |operator: &str, (a, b): &(Expr, Expr)| apply(scope, operator, vec![a.clone(), b.clone()]);
    let last = pairs.next().map_or(Ok(Expr::truth(true)), |it| test(operator, &it))?;
    pairs.try_fold(last, |rest, pair| {
        Ok(match operator {
            "=" => Expr::all([test("=", &pair)?, rest]),
            "<>" => Expr::connect(Operation::Or, [test("<>", &pair)?, rest]),
            _ => Expr::case(vec![test("=", &pair)?, rest, test(operator, &pair)?]),
        })
    })
}
