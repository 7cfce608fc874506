//! `GROUP BY` and `HAVING`.

use sqlparser::ast::{Expr as Syntax, GroupByExpr};
use weir_sql_functions::{Error, Result, Type};

use super::expression::bind;
use super::labels::unparenthesized;
use super::refuse;
use super::scope::{Scope, only};
use super::select::{Targets, sets};
use super::types::known;
use crate::expr::{Column, Expr, Op};
use crate::rel::{Items, Rel, Step, unchanged};
use crate::subquery::{self, hoist};
use crate::syntax::name;

/// Each is a pass over the rows.
const MAX_SETS: usize = 64;

/// Places in the list of keys.
type Set = Vec<usize>;

/// Afterwards the targets read the groups. It also says whether there are any.
pub(super) fn group(
    scope: &Scope,
    rel: Rel,
    syntax: &GroupByExpr,
    targets: &mut Targets,
    mut having: Option<Expr>,
) -> Result<(Rel, bool)> {
    let GroupByExpr::Expressions(items, modifiers) = syntax else { return refuse("GROUP BY ALL") };
    let is_aggregate = |op: &Op| matches!(op, Op::Aggregate(_) | Op::Grouping);
    if !modifiers.is_empty() {
        return refuse("WITH after GROUP BY");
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
        sets_of_keys = sets_of_keys
            .iter()
            .flat_map(|set| more.iter().map(move |it| [&set[..], it].concat()))
            .collect();
    }
    // A plain column keeps its id, which the subqueries of the select list read.
    let own = rel.ids();
    let column_of = |it: &Expr| {
        it.column()
            .filter(|it| own.contains(&it.id))
            .cloned()
            .unwrap_or_else(|| Column::new("key", it.kind.clone()))
    };
    let (mut exprs, mut aggregates) = (keys.exprs, Items::new());
    let keys = Items::from_iter(exprs.iter().map(|it| (column_of(it), it.clone())));
    let grouped = keys.iter().map(|it| it.0.id).collect::<Vec<_>>();
    for expr in targets.exprs.iter_mut().chain(&mut having) {
        expr.extract(&|it| is_aggregate(&it.op), &mut aggregates);
        replace_keys(expr, &keys, true);
        let is_loose = |id: usize| own.contains(&id) && !grouped.contains(&id);
        if expr.ids().into_iter().any(is_loose) {
            let column = expr.find(&|it| it.column().is_some_and(|it| is_loose(it.id)));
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
        let by = Vec::from_iter(
            columns.iter().enumerate().filter(|it| set.contains(&it.0)).map(|it| it.1.clone()),
        );
        let value =
            |it: &Column| if by.contains(it) { it.expr() } else { Expr::null(it.kind.clone()) };
        let mut items = Items::from_iter(columns.iter().map(|it| (it.clone(), value(it))));
        items.extend(unchanged(&Vec::from_iter(aggregates.iter().map(|it| it.0.clone()))));
        for (column, grouping) in &groupings {
            let no_key = || {
                Error::new("42803", "arguments to GROUPING must be grouping expressions")
                    .at(grouping.at)
            };
            let mut places = grouping
                .arguments
                .iter()
                .map(|it| keys.iter().position(|key| key.1 == *it).ok_or_else(no_key));
            let bits = places.try_fold(0, |bits: i64, at| {
                at.map(|at| bits << 1 | i64::from(!set.contains(&at)))
            })?;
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
        refuse(format!("a query with over {MAX_SETS} grouping sets"))
    } else {
        Ok(())
    }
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
                return refuse("ROLLUP or CUBE inside GROUPING SETS");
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

    /// Unlike in `ORDER BY`, a name is first looked for among the columns of `FROM`.
    fn key(&mut self, syntax: &Syntax) -> Result<usize> {
        let is_input = matches!(unparenthesized(syntax), Syntax::Identifier(it) if only(&self.scope.names.columns, &name(it))?.is_some());
        let expr = match if is_input { None } else { self.targets.find(syntax)? } {
            Some(at) => {
                self.targets.decide(self.scope, at).map(|at| self.targets.exprs[at].clone())?
            }
            None => known(self.scope, bind(self.scope, syntax)?)?,
        };
        if let Some(inner) = expr.find(&|it| matches!(it.op, Op::Aggregate(_) | Op::Window(_))) {
            return Err(Error::new(
                "42803",
                "aggregates and window functions are not allowed in GROUP BY",
            )
            .at(inner.at));
        }
        Ok(self.exprs.iter().position(|it| *it == expr).unwrap_or_else(|| {
            self.exprs.push(expr);
            self.exprs.len() - 1
        }))
    }
}
