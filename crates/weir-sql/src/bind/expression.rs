//! An expression, by its syntax.

use sqlparser::ast::{
    self, AccessExpr, BinaryOperator, CastKind, Expr as Syntax, Subscript, TrimWhereField,
    UnaryOperator,
};
use weir_sql_functions::{Error, Operation, Result, Type, forms};

use super::call::{apply, template};
use super::labels::{start, unparenthesized};
use super::scope::{Scope, record};
use super::types::{self, expect, known};
use super::{call, conditions, refuse, subqueries};
use crate::expr::Expr;
use crate::syntax::{name, parts};

const MAX_DEPTH: usize = 2_000;

/// The words that are values.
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

pub(super) fn special_value(scope: &Scope, ident: &ast::Ident) -> Option<Result<Expr>> {
    let found = SPECIAL_VALUES
        .iter()
        .find(|it| ident.quote_style.is_none() && ident.value.eq_ignore_ascii_case(it.0));
    found.map(|it| template(scope, it.1, &[]))
}

pub(super) fn bind(scope: &Scope, syntax: &Syntax) -> Result<Expr> {
    let depth = scope.binder.depth.replace(scope.binder.depth.get() + 1);
    if depth > MAX_DEPTH {
        return Err(Error::new(
            "54001",
            format!("an expression may be {MAX_DEPTH} operators deep"),
        ));
    }
    let bound = bind_unplaced(scope, syntax).map_err(|error| error.at(start(syntax)))?;
    scope.binder.depth.set(depth);
    Ok(if bound.at.is_some() { bound } else { bound.placed(start(syntax)) })
}

pub(super) fn bind_all<'a>(
    scope: &Scope,
    all: impl IntoIterator<Item = &'a Syntax>,
) -> Result<Vec<Expr>> {
    all.into_iter().map(|it| bind(scope, it)).collect()
}

pub(super) fn condition(scope: &Scope, syntax: &Syntax, clause: &str) -> Result<Expr> {
    expect(scope, bind(scope, syntax)?, &Type::Bool, clause)
}

fn bind_unplaced(scope: &Scope, syntax: &Syntax) -> Result<Expr> {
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
        Syntax::QualifiedWildcard(table, _) => whole_row(scope, table),
        Syntax::CompoundFieldAccess { root, access_chain } => access(scope, root, access_chain),
        Syntax::TypedString(it) => types::explicit(
            scope,
            types::literal(scope, &it.value.value)?,
            &it.data_type.to_string(),
            false,
        ),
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
                Some("default" | "C" | "POSIX" | "ucs_basic" | "C.utf8") => bind(scope, expr),
                _ => refuse(format!("the collation {collation}")),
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
            // In a loop, since a tool may write thousands in a row.
            let (mut operands, mut rest) = (Vec::new(), syntax);
            while let Syntax::BinaryOp { left, op: next, right } = rest
                && next == op
            {
                operands.push(&**right);
                rest = left;
            }
            let operands = operands
                .into_iter()
                .chain([rest])
                .rev()
                .map(|it| condition(scope, it, &op.to_string()));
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
            let field = Expr::constant(
                field.to_string().replace(['\'', '"'], "").to_lowercase(),
                Type::Text,
            );
            apply(scope, "extract", vec![field, bind(scope, expr)?])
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
            let arguments = [&**expr]
                .into_iter()
                .chain(trim_what.as_deref())
                .chain(trim_characters.iter().flatten());
            apply(scope, trim_name(trim_where), bind_all(scope, arguments)?)
        }
        Syntax::Function(function) => call::function(scope, function),
        Syntax::Subquery(query) => subqueries::scalar(scope, query),
        Syntax::Exists { subquery, negated } => {
            subqueries::exists(scope, subquery).map(|it| if *negated { it.negated() } else { it })
        }
        _ => conditions::bind_condition(scope, syntax),
    }
}

pub(super) fn trim_name(side: &Option<TrimWhereField>) -> &'static str {
    match side {
        Some(TrimWhereField::Leading) => "ltrim",
        Some(TrimWhereField::Trailing) => "rtrim",
        _ => "btrim",
    }
}

pub(super) fn symbol(operator: &BinaryOperator) -> String {
    match operator {
        BinaryOperator::PGCustomBinaryOperator(path) => path[path.len() - 1].replace("!=", "<>"),
        _ => operator.to_string(),
    }
}

pub(super) fn whole_row(scope: &Scope, table: &ast::ObjectName) -> Result<Expr> {
    Ok(scope.range(parts(table)[table.0.len() - 1])?.whole())
}

pub(super) fn row<'a>(scope: &Scope, items: impl Iterator<Item = &'a Syntax>) -> Result<Expr> {
    let fields = items.zip(1..).map(|(it, number)| match it {
        Syntax::QualifiedWildcard(..) => refuse("* inside a row"),
        _ => Ok((format!("f{number}"), known(scope, bind(scope, it)?)?)),
    });
    Ok(record(fields.collect::<Result<_>>()?))
}

fn array(scope: &Scope, items: &[Syntax], element: Option<&Type>) -> Result<Expr> {
    let items = bind_all(scope, items)?;
    let items = match element {
        Some(element) => items
            .into_iter()
            .map(|it| types::explicit(scope, it, &element.catalog_name(), false))
            .collect::<Result<_>>()?,
        None => types::unify(scope, items, "ARRAY")?,
    };
    let untyped = || {
        Error::new("42P18", "cannot determine type of empty array").hint("Write ARRAY[]::text[]")
    };
    let kind = element.or(items.first().map(|it| &it.kind)).ok_or_else(untyped)?.clone().array()?;
    Ok(Expr::call(forms::LIST, items, kind))
}

/// Fields and subscripts. The parser also gives `e.tags[1]` in this form.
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
            (AccessExpr::Subscript(Subscript::Index { index }), Type::Jsonb) => template(
                scope,
                "$1 #> ARRAY[$2::text]",
                &[expr, known(scope, bind(scope, index)?)?],
            )?,
            (AccessExpr::Subscript(Subscript::Index { index: at }), Type::Array(element))
                if expr.function() != Some("SLICE")
                    || matches!(root, Syntax::Nested(_)) && chain.len() == 1 =>
            {
                Expr::call(forms::ITEM, vec![expr, index(Some(at), 0)?], Type::clone(&element))
            }
            (
                AccessExpr::Subscript(Subscript::Slice { lower_bound, upper_bound, stride: None }),
                kind @ Type::Array(_),
            ) if chain.len() == 1 => Expr::call(
                forms::SLICE,
                vec![expr, index(lower_bound.as_ref(), 1)?, index(upper_bound.as_ref(), i64::MAX)?],
                kind,
            ),
            (_, kind) => {
                return refuse(format!(
                    "{} of a value of type {kind}",
                    Error::quoted(&step.to_string())
                ));
            }
        };
    }
    Ok(expr)
}
