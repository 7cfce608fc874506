//! `GROUP BY` and `HAVING`.

use sqlparser::ast::{Expr as Syntax, GroupByExpr};
use weir_sql_functions::{Error, Result, Type, refuse};

use super::bind;
use super::labels::unparenthesized;
use super::scope::{Scope, only};
use super::targets::{Targets, sets};
use super::types::known;
use crate::rel::{Column, Expr, Items, Op, Rel, Step, index_or_push, unchanged};
use crate::subquery::{self, hoist};
use crate::syntax::name;

/// Limits grouping sets, since each set costs a pass over the rows.
const MAX_SETS: usize = 64;

/// A grouping set, as indexes into the list of keys.
type Set = Vec<usize>;

/// Groups the rows, and rewrites `targets` to read the groups. Also returns whether it grouped.
pub(super) fn group(
    scope: &Scope,
    rel: Rel,
    syntax: &GroupByExpr,
    targets: &mut Targets,
    mut having: Option<Expr>,
) -> Result<(Rel, bool)> {
    let GroupByExpr::Expressions(items, modifiers) = syntax else { refuse!("GROUP BY ALL") };
    let is_aggregate = |op: &Op| matches!(op, Op::Aggregate(_) | Op::Grouping);
    if !modifiers.is_empty() {
        refuse!("WITH after GROUP BY");
    }
    if items.is_empty() && having.is_none() && !targets.exprs.iter().any(|it| it.has(is_aggregate))
    {
        return Ok((rel, false));
    }
    let mut keys = Keys { scope, targets, exprs: Vec::new() };
    let mut sets_of_keys = vec![Set::new()];
    for item in items {
        let more = keys.sets(item)?;
        check_count(sets_of_keys.len() * more.len())?;
        let extended = |set: &Set| Vec::from_iter(more.iter().map(|it| [&set[..], it].concat()));
        sets_of_keys = sets_of_keys.iter().flat_map(extended).collect();
    }
    // A key that is a plain column keeps its id, since subqueries in the select list refer to it.
    let own = rel.ids();
    let column_of = |it: &Expr| match it.column() {
        Some(column) if own.contains(&column.id) => column.clone(),
        _ => Column::new("key", it.kind.clone()),
    };
    let (mut exprs, mut aggregates) = (keys.exprs, Items::new());
    let keys = Items::from_iter(exprs.iter().map(|it| (column_of(it), it.clone())));
    let grouped = keys.iter().map(|it| it.0.id).collect::<Vec<_>>();
    for expr in targets.exprs.iter_mut().chain(&mut having) {
        expr.extract(&|it| is_aggregate(&it.op), &mut aggregates);
        replace_keys(expr, &keys, true);
        let is_ungrouped = |id: usize| own.contains(&id) && !grouped.contains(&id);
        if expr.ids().into_iter().any(is_ungrouped) {
            let column = expr.find(&|it| it.column().is_some_and(|it| is_ungrouped(it.id)));
            let name = column
                .and_then(Expr::column)
                .map_or("that a subquery reads".into(), |it| Error::quoted(&it.name));
            let message = format!(
                "column {name} must appear in the GROUP BY clause or be used in an aggregate function"
            );
            return Err(Error::new("42803", message).at(column.unwrap_or(expr).at));
        }
    }
    let (groupings, mut aggregates): (Items, Items) =
        aggregates.into_iter().partition(|it| it.1.op == Op::Grouping);
    let rel = sets(rel, &mut exprs)?;
    let rel = hoist(rel, exprs.iter_mut().chain(aggregates.iter_mut().map(|it| &mut it.1)))?;
    let columns = Vec::from_iter(keys.iter().map(|it| it.0.clone()));
    let rel = rel.extend(columns.iter().cloned().zip(exprs).collect());
    let rel = if sets_of_keys.len() > 1 { rel.shared() } else { rel };
    let mut branches = Vec::new();
    for set in sets_of_keys {
        let by = (0..columns.len()).filter(|at| set.contains(at));
        let by = Vec::from_iter(by.map(|at| columns[at].clone()));
        let value =
            |it: &Column| if by.contains(it) { it.expr() } else { Expr::null(it.kind.clone()) };
        let mut items = Items::from_iter(columns.iter().map(|it| (it.clone(), value(it))));
        items.extend(unchanged(&Vec::from_iter(aggregates.iter().map(|it| it.0.clone()))));
        for (column, grouping) in &groupings {
            let mut bits = 0_i64;
            for argument in &grouping.arguments {
                let message = "arguments to GROUPING must be grouping expressions";
                let at = keys.iter().position(|key| key.1 == *argument);
                let at = at.ok_or_else(|| Error::new("42803", message).at(grouping.at))?;
                bits = bits << 1 | i64::from(!set.contains(&at));
            }
            items.push((column.clone(), Expr::constant(bits, Type::Int4)));
        }
        branches.push(rel.clone().group(&by, aggregates.clone())?.project(items));
    }
    let rel =
        if branches.len() == 1 { branches.remove(0) } else { Rel::new(Step::Union, branches) };
    Ok((subquery::filter(rel, having.unwrap_or(Expr::truth(true)))?, true))
}

fn replace_keys(expr: &mut Expr, keys: &Items, is_whole: bool) {
    match keys.iter().find(|it| it.1 == *expr) {
        Some((column, _)) if is_whole || !matches!(expr.op, Op::Constant(_)) => {
            *expr = column.expr().placed(expr.at)
        }
        _ => expr.arguments.iter_mut().for_each(|it| replace_keys(it, keys, false)),
    }
}

fn is_nested(syntax: &Syntax) -> bool {
    matches!(syntax, Syntax::Function(it) if ["rollup", "cube"].contains(&&*it.name.to_string().to_lowercase()))
}

fn check_count(sets: usize) -> Result<()> {
    if sets > MAX_SETS {
        refuse!("a query with over {MAX_SETS} grouping sets");
    }
    Ok(())
}

struct Keys<'a> {
    scope: &'a Scope<'a>,
    targets: &'a mut Targets,
    exprs: Vec<Expr>,
}

impl Keys<'_> {
    fn sets(&mut self, syntax: &Syntax) -> Result<Vec<Set>> {
        let mut lists =
            |lists: &[Vec<Syntax>]| lists.iter().map(|it| self.set(it)).collect::<Result<Vec<_>>>();
        Ok(match unparenthesized(syntax) {
            Syntax::GroupingSets(all) if all.iter().flatten().any(is_nested) => {
                refuse!("ROLLUP or CUBE inside GROUPING SETS")
            }
            Syntax::GroupingSets(all) => lists(all)?,
            Syntax::Rollup(all) => lists(all)
                .map(|all| (0..=all.len()).rev().map(|end| all[..end].concat()).collect())?,
            Syntax::Cube(all) => {
                check_count(1 << all.len().min(20))?;
                let double = |sets: Vec<Set>, more: Set| {
                    sets.into_iter().flat_map(|it| [[&it[..], &more].concat(), it]).collect()
                };
                lists(all)?.into_iter().fold(vec![Set::new()], double)
            }
            _ => vec![self.set(std::slice::from_ref(syntax))?],
        })
    }

    fn set(&mut self, items: &[Syntax]) -> Result<Set> {
        let mut set = Set::new();
        for item in items {
            match unparenthesized(item) {
                Syntax::Tuple(inner) => set.extend(self.set(inner)?),
                _ => set.push(self.key(item)?),
            }
        }
        Ok(set)
    }

    /// Binds a `GROUP BY` key. Unlike in `ORDER BY`, an input column wins over an output name.
    fn key(&mut self, syntax: &Syntax) -> Result<usize> {
        let is_input = matches!(unparenthesized(syntax), Syntax::Identifier(it) if only(&self.scope.names.columns, &name(it))?.is_some());
        let expr = match if is_input { None } else { self.targets.find(syntax)? } {
            Some(at) => {
                self.targets.decide(self.scope, at).map(|at| self.targets.exprs[at].clone())?
            }
            None => known(self.scope, bind(self.scope, syntax)?)?,
        };
        if let Some(inner) = expr.find(&|it| matches!(it.op, Op::Aggregate(_) | Op::Window(_))) {
            let message = "aggregates and window functions are not allowed in GROUP BY";
            return Err(Error::new("42803", message).at(inner.at));
        }
        Ok(index_or_push(&mut self.exprs, expr))
    }
}
