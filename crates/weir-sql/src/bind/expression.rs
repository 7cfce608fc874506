//! Dispatches on the syntax of an expression, and binds arrays and subscripts.

use sqlparser::ast::{
    self, AccessExpr, BinaryOperator, CastKind, Expr as Syntax, Subscript, UnaryOperator,
};
use weir_sql_functions::{Error, Operation, Result, Type, forms, refuse};

use super::call::{row, special_value};
use super::conditions::symbol;
use super::labels::{trim_name, unparenthesized};
use super::overloads::apply;
use super::scope::Scope;
use super::types::{self, expect, known};
use super::{bind, bind_all, call, condition, conditions, subqueries, template};
use crate::rel::Expr;
use crate::syntax::{last_part, name, parts};

/// Resolves an expression's names and types. Call [`bind`] instead, which also limits the nesting
/// depth and records the expression's position for error messages.
pub(super) fn bind_unplaced(scope: &Scope, syntax: &Syntax) -> Result<Expr> {
    let call = |name: &str, arguments: &[Option<&Box<Syntax>>]| {
        apply(scope, name, bind_all(scope, arguments.iter().flatten().map(|it| &***it))?)
    };
    match syntax {
        Syntax::Nested(inner) => bind(scope, inner),
        Syntax::Identifier(ident)
            if ident.quote_style.is_none() && name(ident) == "current_time" =>
        {
            Err(Error::unsupported("current_time").hint("Use localtime"))
        }
        Syntax::Value(value) => types::literal(scope, &value.value),
        Syntax::Interval(interval) => types::interval(scope, interval),
        Syntax::Identifier(ident) => {
            special_value(scope, ident).unwrap_or_else(|| scope.column(&[ident]))
        }
        Syntax::CompoundIdentifier(path) => scope.column(&Vec::from_iter(path)),
        Syntax::QualifiedWildcard(table, _) => Ok(scope.range(last_part(table))?.whole()),
        Syntax::CompoundFieldAccess { root, access_chain } => access(scope, root, access_chain),
        Syntax::TypedString(it) => {
            let text = types::literal(scope, &it.value.value)?;
            types::explicit(scope, text, &it.data_type.to_string(), false)
        }
        Syntax::Cast { kind, expr, data_type, format: None } => {
            let written = data_type.to_string();
            let inner = match (unparenthesized(expr), Type::parse(&written)?.0) {
                (Syntax::Array(items), Type::Array(element)) => {
                    array(scope, &items.elem, Some(&element))?
                }
                _ => bind(scope, expr)?,
            };
            types::explicit(scope, inner, &written, *kind == CastKind::TryCast)
        }
        Syntax::Array(items) => array(scope, &items.elem, None),
        Syntax::Tuple(items) => row(scope, items.iter()),
        Syntax::Collate { expr, collation } => {
            match parts(collation).last().map(|it| name(it)).as_deref() {
                Some("default" | "C.utf8") => bind(scope, expr),
                Some("C" | "POSIX" | "ucs_basic") => {
                    bind(scope, expr).inspect(|_| scope.binder.has_c_collation.set(true))
                }
                _ => refuse!("the collation {collation}"),
            }
        }
        Syntax::UnaryOp { op: UnaryOperator::Not, expr } => {
            Ok(condition(scope, expr, "NOT")?.negated())
        }
        Syntax::UnaryOp { op, expr } => match unparenthesized(expr) {
            Syntax::Value(value)
                if let (UnaryOperator::Minus, ast::Value::Number(digits, false)) =
                    (op, &value.value) =>
            {
                types::number(scope, &format!("-{digits}"))
            }
            _ => call(&op.to_string(), &[Some(expr)]),
        },
        Syntax::BinaryOp { op: op @ (BinaryOperator::And | BinaryOperator::Or), .. } => {
            // Flattened without recursion, since a tool may chain thousands of conditions.
            let (mut operands, mut rest) = (Vec::new(), syntax);
            while let Syntax::BinaryOp { left, op: next, right } = rest
                && next == op
            {
                operands.push(&**right);
                rest = left;
            }
            operands.push(rest);
            let operands = operands.iter().rev().map(|it| condition(scope, it, &op.to_string()));
            let operation = if *op == BinaryOperator::And { Operation::And } else { Operation::Or };
            Ok(Expr::connect(operation, operands.collect::<Result<Vec<_>>>()?))
        }
        Syntax::BinaryOp { left, op: BinaryOperator::Overlaps, right } => {
            conditions::overlaps(scope, left, right)
        }
        Syntax::BinaryOp { left, op, right } => conditions::binary(scope, &symbol(op), left, right),
        Syntax::AtTimeZone { timestamp, time_zone } => {
            call("timezone", &[Some(time_zone), Some(timestamp)])
        }
        Syntax::Extract { field, expr, .. } => {
            let field = field.to_string().replace(['\'', '"'], "").to_lowercase();
            apply(scope, "extract", vec![Expr::constant(field, Type::Text), bind(scope, expr)?])
        }
        Syntax::Position { expr, r#in } => call("position", &[Some(r#in), Some(expr)]),
        Syntax::Substring { expr, substring_from: None, substring_for: Some(count), .. } => {
            template(scope, "substring($1, 1, $2::int)", &bind_all(scope, [&**expr, count])?)
        }
        Syntax::Substring { expr, substring_from, substring_for, .. } => {
            call("substring", &[Some(expr), substring_from.as_ref(), substring_for.as_ref()])
        }
        Syntax::Overlay { expr, overlay_what, overlay_from, overlay_for } => call(
            "overlay",
            &[Some(expr), Some(overlay_what), Some(overlay_from), overlay_for.as_ref()],
        ),
        Syntax::Trim { trim_where, trim_what, expr, trim_characters } => {
            let characters =
                trim_what.as_deref().into_iter().chain(trim_characters.iter().flatten());
            apply(
                scope,
                trim_name(trim_where),
                bind_all(scope, [&**expr].into_iter().chain(characters))?,
            )
        }
        Syntax::Function(function) => call::function(scope, function),
        Syntax::Subquery(query) => subqueries::scalar(scope, query),
        Syntax::Exists { subquery, negated } => {
            subqueries::exists(scope, subquery).map(|it| if *negated { it.negated() } else { it })
        }
        _ => conditions::bind_condition(scope, syntax),
    }
}

fn array(scope: &Scope, items: &[Syntax], element: Option<&Type>) -> Result<Expr> {
    let items = bind_all(scope, items)?;
    let items = match element {
        Some(element) => {
            let cast = |it| types::explicit(scope, it, &element.catalog_name(), false);
            items.into_iter().map(cast).collect::<Result<_>>()?
        }
        None => types::unify(scope, items, "ARRAY")?,
    };
    let untyped = || {
        Error::new("42P18", "cannot determine type of empty array").hint("Write ARRAY[]::text[]")
    };
    let kind = element.or(items.first().map(|it| &it.kind)).ok_or_else(untyped)?.clone().array()?;
    Ok(Expr::call(forms::LIST, items, kind))
}

/// Binds field accesses and subscripts. The parser gives a qualified column, `e.tags[1]`, this way.
fn access(scope: &Scope, root: &Syntax, mut chain: &[AccessExpr]) -> Result<Expr> {
    let mut expr = match root {
        Syntax::Identifier(first) => {
            let mut path = vec![first];
            while let [AccessExpr::Dot(Syntax::Identifier(next)), rest @ ..] = chain {
                path.push(next);
                chain = rest;
            }
            scope.column(&path)?
        }
        _ => bind(scope, root)?,
    };
    let index = |syntax: Option<&Syntax>, default: i64| {
        syntax.map_or(Ok(Expr::number(default)), |it| {
            expect(scope, bind(scope, it)?, &Type::Int4, "a subscript")
        })
    };
    for step in chain {
        expr = match (step, expr.kind.clone()) {
            (AccessExpr::Dot(Syntax::Identifier(field)), Type::Record(fields))
                if let Some(at) = fields.iter().position(|it| it.0 == name(field)) =>
            {
                expr.field(at, fields[at].1.clone())
            }
            (AccessExpr::Subscript(Subscript::Index { index }), Type::Jsonb) => {
                let index = known(scope, bind(scope, index)?)?;
                template(scope, "$1 #> ARRAY[$2::text]", &[expr, index])?
            }
            (AccessExpr::Subscript(Subscript::Index { index: at }), Type::Array(element))
                if expr.function() != Some("SLICE")
                    || matches!(root, Syntax::Nested(_)) && chain.len() == 1 =>
            {
                Expr::call(forms::ITEM, vec![expr, index(Some(at), 0)?], Type::clone(&element))
            }
            (
                AccessExpr::Subscript(Subscript::Slice { lower_bound, upper_bound, stride: None }),
                kind @ Type::Array(_),
            ) if chain.len() == 1 => {
                let (from, to) =
                    (index(lower_bound.as_ref(), 1)?, index(upper_bound.as_ref(), i64::MAX)?);
                Expr::call(forms::SLICE, vec![expr, from, to], kind)
            }
            (_, kind) => refuse!("{} of a value of type {kind}", Error::quoted(&step.to_string())),
        };
    }
    Ok(expr)
}
