//! The select list, and the sort keys that may refer to it.

use sqlparser::ast::{
    self, Expr as Syntax, OrderByExpr, OrderBySort, SelectItem,
    SelectItemQualifiedWildcardKind as Qualifier,
};
use weir_sql_functions::{Error, Result, refuse};

use super::bind;
use super::labels::{label, start, unparenthesized};
use super::scope::Scope;
use super::types::known;
use crate::rel::{Expr, Items, Op, Rel, Sort, index_or_push};
use crate::subquery::hoist;
use crate::syntax::{last_part, name, position};

/// The select list, followed by hidden expressions that only `ORDER BY` and `DISTINCT ON` use.
pub(super) struct Targets {
    pub names: Vec<String>,
    pub exprs: Vec<Expr>,
}

pub(super) fn targets(scope: &Scope, items: &[SelectItem]) -> Result<Targets> {
    let mut all = Vec::new();
    for item in items {
        let (SelectItem::Wildcard(options) | SelectItem::QualifiedWildcard(_, options)) = item
        else {
            all.push(match item {
                SelectItem::ExprWithAlias { expr, alias } => (name(alias), bind(scope, expr)?),
                SelectItem::UnnamedExpr(syntax) => {
                    bind(scope, syntax).map(|it| (label(scope.binder, syntax), it))?
                }
                _ => refuse!("several names for one column"),
            });
            continue;
        };
        let columns = match item {
            SelectItem::QualifiedWildcard(Qualifier::ObjectName(table), _) => {
                &scope.range(last_part(table))?.columns
            }
            SelectItem::Wildcard(_) => &scope.names.columns,
            _ => refuse!("(…).*"),
        };
        all.extend(columns.iter().map(|(name, it)| {
            (name.clone(), it.clone().placed(position(options.wildcard_token.0.span)))
        }));
    }
    let (names, exprs) = all.into_iter().unzip();
    Ok(Targets { names, exprs })
}

impl Targets {
    /// The column of the select list that a name or a number stands for.
    pub fn find(&self, syntax: &Syntax) -> Result<Option<usize>> {
        let wrong = |code, text: &str, fault: &str| {
            Err(Error::new(code, format!("{} {fault}", Error::quoted(text))).at(start(syntax)))
        };
        match unparenthesized(syntax) {
            Syntax::Identifier(ident) => {
                let mut found = (0..self.names.len()).filter(|at| self.names[*at] == name(ident));
                let first = found.next();
                match found.any(|at| first.is_some_and(|it| self.exprs[it] != self.exprs[at])) {
                    true => wrong("42702", &name(ident), "is the name of several columns"),
                    false => Ok(first),
                }
            }
            Syntax::Value(value) if !matches!(value.value, ast::Value::Placeholder(_)) => {
                match value.to_string().parse::<usize>() {
                    Ok(number) if (1..=self.names.len()).contains(&number) => Ok(Some(number - 1)),
                    _ => wrong("42P10", &value.to_string(), "is no position in the select list"),
                }
            }
            _ => Ok(None),
        }
    }

    /// Casts the select item at `at` to text if its type is unknown, since a key needs a type.
    pub fn decide(&mut self, scope: &Scope, at: usize) -> Result<usize> {
        self.exprs[at] = known(scope, self.exprs[at].clone())?;
        Ok(at)
    }

    pub fn place(&mut self, scope: &Scope, syntax: &Syntax) -> Result<usize> {
        if let Some(at) = self.find(syntax)? {
            return self.decide(scope, at);
        }
        let expr = known(scope, bind(scope, syntax)?)?;
        Ok(index_or_push(&mut self.exprs, expr))
    }

    pub fn order(&mut self, scope: &Scope, keys: &[OrderByExpr]) -> Result<Vec<(usize, Sort)>> {
        let bind_key = |key: &OrderByExpr| {
            let at = self.place(scope, &key.expr)?;
            Ok((at, sort(scope, self.exprs[at].clone(), key)?))
        };
        keys.iter().map(bind_key).collect()
    }
}

fn sort(scope: &Scope, expr: Expr, syntax: &OrderByExpr) -> Result<Sort> {
    let ascends = match &syntax.options.sort {
        None | Some(OrderBySort::Asc) => true,
        Some(OrderBySort::Desc) => false,
        Some(OrderBySort::Using(operator)) if let symbol @ ("<" | ">") = &*operator.to_string() => {
            symbol == "<"
        }
        Some(OrderBySort::Using(operator)) => refuse!("USING {operator}"),
    };
    let nulls_first = syntax.options.nulls_first.unwrap_or(!ascends);
    Ok(Sort { expr: known(scope, expr)?, ascends, nulls_first })
}

/// Binds the `ORDER BY` of an aggregate or a window, which cannot refer to the select list.
pub(super) fn sort_keys(scope: &Scope, keys: &[OrderByExpr]) -> Result<Vec<Sort>> {
    keys.iter().map(|it| sort(scope, bind(scope, &it.expr)?, it)).collect()
}

/// Expands the set-returning calls in `exprs` to rows: nested calls first, the rest in lockstep.
pub(super) fn sets(mut rel: Rel, exprs: &mut [Expr]) -> Result<Rel> {
    let is_innermost = |it: &Expr| it.op == Op::Rows && !it.arguments[0].has(|op| *op == Op::Rows);
    loop {
        let mut items = Items::new();
        exprs.iter_mut().for_each(|it| it.extract(&is_innermost, &mut items));
        if items.is_empty() {
            return Ok(rel);
        }
        items.iter_mut().for_each(|(_, it)| *it = it.arguments.remove(0).placed(it.at));
        rel = hoist(rel, items.iter_mut().map(|it| &mut it.1))?.unnest(items);
    }
}
