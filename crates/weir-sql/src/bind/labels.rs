//! What an expression's column is called, and where it starts in the statement.

use sqlparser::ast::{AccessExpr, BinaryOperator, Expr as Syntax, Spanned, TrimWhereField};
use weir_sql_functions::{Position, Type};

use super::Binder;
use crate::syntax::{name, parts, position};

pub(super) fn unparenthesized(syntax: &Syntax) -> &Syntax {
    if let Syntax::Nested(inner) = syntax { unparenthesized(inner) } else { syntax }
}

/// Finds where an expression starts, without `sqlparser`'s span, which walks the whole subtree.
pub(super) fn start(mut syntax: &Syntax) -> Option<Position> {
    loop {
        syntax = match syntax {
            Syntax::BinaryOp { left: first, .. }
            | Syntax::Nested(first)
            | Syntax::Cast { expr: first, .. }
            | Syntax::UnaryOp { expr: first, .. }
            | Syntax::In { expr: first, .. } => first,
            Syntax::Function(function) => return position(function.name.span()),
            Syntax::Case { case_token, .. } => return position(case_token.0.span),
            _ => return position(syntax.span()),
        };
    }
}

pub(super) fn label(binder: &Binder, syntax: &Syntax) -> String {
    suggestion(binder, syntax).map_or("?column?".into(), |it| it.0)
}

/// The column name that an expression suggests, and whether that name survives a cast.
fn suggestion(binder: &Binder, syntax: &Syntax) -> Option<(String, bool)> {
    let of_type = |written: String| {
        let kind = Type::parse(&written).ok()?.0;
        Some((kind.element().unwrap_or(&kind).catalog_name(), false))
    };
    let strong = |inner| suggestion(binder, inner).filter(|it| it.1);
    let word = match syntax {
        Syntax::Nested(inner) | Syntax::Collate { expr: inner, .. } => {
            return suggestion(binder, inner);
        }
        Syntax::Cast { expr, data_type, .. } => {
            return strong(expr).or_else(|| of_type(data_type.to_string()));
        }
        Syntax::TypedString(it) => return of_type(it.data_type.to_string()),
        Syntax::Interval(_) => return of_type("interval".into()),
        Syntax::Case { else_result, .. } => {
            return else_result.as_deref().and_then(strong).or(Some(("case".into(), false)));
        }
        Syntax::CompoundFieldAccess { root, access_chain } => {
            let field = access_chain.iter().rev().find_map(|it| match it {
                AccessExpr::Dot(field) => Some(field),
                _ => None,
            });
            return suggestion(binder, field.unwrap_or(root));
        }
        Syntax::Identifier(ident) => &name(ident),
        Syntax::CompoundIdentifier(path) => &name(path.last()?),
        Syntax::QualifiedWildcard(path, _) => &name(parts(path).last()?),
        Syntax::Function(function) => &name(parts(&function.name).last()?),
        Syntax::Subquery(query) => &binder.labels.borrow().get(&(&**query as *const _))?.clone(),
        Syntax::Exists { negated: false, .. } => "exists",
        Syntax::Array(_) => "array",
        Syntax::Tuple(_) => "row",
        Syntax::AtTimeZone { .. } => "timezone",
        Syntax::Extract { .. } => "extract",
        Syntax::Position { .. } => "position",
        Syntax::Substring { .. } => "substring",
        Syntax::Overlay { .. } => "overlay",
        Syntax::Trim { trim_where, .. } => trim_name(trim_where),
        Syntax::BinaryOp { op: BinaryOperator::Overlaps, .. } => "overlaps",
        _ => return None,
    };
    Some((word.into(), true))
}

pub(super) fn trim_name(side: &Option<TrimWhereField>) -> &'static str {
    match side {
        Some(TrimWhereField::Leading) => "ltrim",
        Some(TrimWhereField::Trailing) => "rtrim",
        _ => "btrim",
    }
}
