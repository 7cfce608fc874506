//! `FROM` and its joins.

use sqlparser::ast::{JoinConstraint, JoinOperator, TableFactor, TableWithJoins};
use weir_sql_functions::{Error, Result, Type, bail, refuse, sql_error};

use super::overloads::apply;
use super::relations::{self, Source};
use super::scope::{Names, Scope, only};
use super::types::unify;
use super::{condition, refuse_any};
use crate::decorrelate::{self, flatten};
use crate::rel::{Column, Expr, Items, JoinKind, Rel};
use crate::subquery::{self, has_subquery, hoist_except};
use crate::syntax::{name, parts};

pub(super) fn all(scope: &Scope, items: &[TableWithJoins]) -> Result<Source> {
    let mut all: Option<Source> = None;
    for item in items {
        let next = joined(scope, all.as_ref().map_or(&Names::default(), |it| &it.names), item)?;
        all = Some(match all {
            Some(left) => join(scope, left, JoinKind::Inner, next, &JoinConstraint::None, false)?,
            None => next,
        });
    }
    all.map_or(Ok(Source::new(Rel::one_row(), Names::default())), Ok)
}

/// Binds one item of `FROM` with its joins. Its `LATERAL` parts can see the names in `before`.
fn joined(scope: &Scope, before: &Names, item: &TableWithJoins) -> Result<Source> {
    let factor = |before: &Names, syntax: &TableFactor| match syntax {
        TableFactor::NestedJoin { table_with_joins, alias } => {
            let source = joined(scope, before, table_with_joins)?;
            let Some(alias) = alias else { return Ok(source) };
            let columns = relations::renamed(source.names.columns.clone(), alias)?;
            let names = Names::of(Some(name(&alias.name)), columns);
            Ok(Source { names, ..source })
        }
        _ => relations::relation(scope, before, syntax),
    };
    let mut left = factor(before, &item.relation)?;
    for next in &item.joins {
        use JoinOperator::*;
        let (kind, constraint, is_swapped) = match &next.join_operator {
            Join(it) | Inner(it) | CrossJoin(it) => (JoinKind::Inner, it, false),
            Left(it) | LeftOuter(it) => (JoinKind::Left, it, false),
            Right(it) | RightOuter(it) => (JoinKind::Left, it, true),
            FullOuter(it) => (JoinKind::Full, it, false),
            _ => refuse!("that kind of join"),
        };
        if *constraint == JoinConstraint::None && !matches!(next.join_operator, CrossJoin(_)) {
            bail!("42601", "a JOIN needs ON or USING");
        }
        let right = factor(&before.and(&left.names), &next.relation)?;
        left = join(scope, left, kind, right, constraint, is_swapped)?;
    }
    Ok(left)
}

/// Adds a column that tells a row of all nulls from an outer join's missing row.
fn add_row_marker(source: &mut Source) {
    let marker = Column::new("present", Type::Bool);
    source.rel = source.rel.clone().extend(vec![(marker.clone(), Expr::truth(true))]);
    source.names.ranges.iter_mut().for_each(|it| _ = it.marker.get_or_insert(marker.expr()));
}

/// Joins two `FROM` items. For a right join, the caller passes a left join and sets `is_swapped`.
fn join(
    scope: &Scope,
    mut left: Source,
    kind: JoinKind,
    mut right: Source,
    constraint: &JoinConstraint,
    is_swapped: bool,
) -> Result<Source> {
    let (mut on, merged) = match constraint {
        JoinConstraint::None => (Expr::truth(true), Vec::new()),
        JoinConstraint::On(syntax) => {
            (condition(&scope.with(left.names.and(&right.names)), syntax, "JOIN/ON")?, Vec::new())
        }
        JoinConstraint::Using(names) => {
            using(scope, &left, &right, names.iter().flat_map(parts).map(name).collect())?
        }
        JoinConstraint::Natural => {
            let names = left.names.columns.iter().map(|it| it.0.clone());
            let common = names.filter(|name| right.names.columns.iter().any(|it| it.0 == *name));
            using(scope, &left, &right, common.collect())?
        }
        JoinConstraint::UsingAlias(..) => refuse!("a name after USING"),
    };
    // `left` now computes the JSON paths that `right` reads from it. Paths into an earlier table
    // wait for the join with that table.
    let ids = left.rel.ids();
    let (paths, later): (Items, Items) =
        std::mem::take(&mut right.paths).into_iter().partition(|it| it.1.ids().is_subset(&ids));
    left.rel = left.rel.extend(paths);
    let is_lateral = !right.rel.outer.is_disjoint(&left.rel.ids());
    if is_lateral && (is_swapped || kind == JoinKind::Full) {
        bail!("42P10", "the join to a LATERAL item must be INNER or LEFT");
    }
    let is_always = kind == JoinKind::Left && on == Expr::truth(true);
    let is_flat = is_lateral
        && (kind == JoinKind::Inner || is_always && (right.is_function || right.rel.is_one_row()));
    let flat = is_flat.then(|| flatten(&left.rel, &right.rel, is_always)).flatten();
    // Keep PostgreSQL's row order if one side is a single row, or `right` became steps over `left`.
    let order = match (&left.order[..], left.rel.is_one_row()) {
        ([_, ..], _) | (_, true) if flat.is_some() => [&left.order[..], &right.order].concat(),
        _ if right.rel.is_one_row() && !is_swapped && kind != JoinKind::Full => left.order.clone(),
        (_, true) if kind == JoinKind::Inner => right.order.clone(),
        _ => Vec::new(),
    };
    if is_always
        && right.is_function
        && flat.is_some()
        && let Some(ordinal) = right.order.first()
    {
        right.names.ranges[0].marker = Some(ordinal.expr.clone().null_test().negated());
    }
    let rel = match flat {
        Some(rel) => subquery::filter(rel, on)?,
        None if kind == JoinKind::Inner => {
            let base = if is_lateral { left.rel.clone().shared() } else { left.rel.clone() };
            let (later, now): (Vec<_>, Vec<_>) =
                on.conjuncts().into_iter().partition(|it| has_subquery(it) || it.is_volatile());
            let now = Expr::all(now);
            let joined = decorrelate::join(base.clone(), base, kind, right.rel.clone(), now)?;
            subquery::filter(joined, Expr::all(later))?
        }
        None => {
            [(&mut left, is_swapped), (&mut right, !is_swapped)]
                .into_iter()
                .filter(|it| it.1 || kind == JoinKind::Full)
                .for_each(|it| add_row_marker(it.0));
            let right_rel = hoist_except(right.rel.clone(), [&mut on], &left.rel.ids())?;
            let left_rel = hoist_except(left.rel.clone(), [&mut on], &right_rel.ids())?;
            refuse_any([
                (has_subquery(&on), "a subquery in the ON of an outer join that reads both sides"),
                (on.is_volatile(), "random() in the ON of an outer join"),
            ])?;
            let (kept, other) =
                if is_swapped { (right_rel, left_rel) } else { (left_rel, right_rel) };
            let kept = if is_lateral { kept.shared() } else { kept };
            decorrelate::join(kept.clone(), kept, kind, other, on)?
        }
    };
    let mut names = left.names.and(&right.names);
    names.columns.retain(|column| merged.iter().all(|it| it.0 != column.0));
    let items = Items::from_iter(merged.into_iter().map(|(name, mut both)| {
        let column = Column::new(&name, both[0].kind.clone());
        let value = match kind {
            JoinKind::Full => Expr::coalesce(both),
            JoinKind::Inner if both[0].column().is_none() && both[1].column().is_some() => {
                both.swap_remove(1)
            }
            _ => both.swap_remove(is_swapped.into()),
        };
        (column, value)
    }));
    names.columns.splice(..0, items.iter().map(|(it, _)| (it.name.to_string(), it.expr())));
    let paths = [left.paths, later].concat();
    Ok(Source { rel: rel.extend(items), names, order, paths, is_function: false })
}

type Merged = Vec<(String, Vec<Expr>)>;

/// Binds `USING`: returns the join condition, and each name's two columns cast to a common type.
fn using(
    scope: &Scope,
    left: &Source,
    right: &Source,
    names: Vec<String>,
) -> Result<(Expr, Merged)> {
    let (mut tests, mut merged) = (Vec::new(), Merged::new());
    for name in names {
        let quoted = Error::quoted(&name);
        let missing = || sql_error!("42703", "column {quoted} of USING is not on both sides");
        let column = |side: &Source| only(&side.names.columns, &name)?.ok_or_else(missing);
        let both = vec![column(left)?, column(right)?];
        tests.push(apply(scope, "=", both.clone())?);
        merged.push((name, unify(scope, both, "JOIN/USING")?));
    }
    Ok((Expr::all(tests), merged))
}
