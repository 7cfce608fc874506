//! Turns a join with a correlated relation, which reads the other side's columns, into plain joins.
//!
//! The method is that of Neumann and Kemper's "Unnesting Arbitrary Queries". The domain is the
//! distinct values of the columns read. The relation is run once for the whole domain, and then
//! joined on those columns.

use std::collections::HashMap;
use std::rc::Rc;

use weir_sql_functions::forms::HAS_NO_NEGATIVE_ZERO;
use weir_sql_functions::{Error, Result, Type, refuse};

use crate::rel::{Column, Expr, Ids, Items, JoinKind, Node, Op, Rel, Shared, Step, unchanged};

/// Joins `left` to `right`, which reads columns of `left`. `right` is run for those columns'
/// distinct values in `base`, so `base` must have every value for which a result is needed.
pub(crate) fn join(
    left: Rel,
    base: Rel,
    kind: JoinKind,
    right: Rel,
    condition: Expr,
) -> Result<Rel> {
    let ids = left.ids();
    if let Some((right, conditions)) =
        pull_up_conditions(&right, &ids).filter(|it| it.1.is_empty() || !right.is_volatile)
    {
        return Ok(left.join(kind, right, Expr::all(conditions.into_iter().chain([condition]))));
    }
    if right.is_volatile {
        refuse!("random() in a subquery that reads a column of an outer query");
    }
    if base.is_recursive {
        return Err(Error::unsupported("that subquery in the recursive part of a query")
            .hint("Write it as a join"));
    }
    let read =
        Vec::from_iter(left.columns.iter().filter(|it| right.outer.contains(&it.id)).cloned());
    let floats = Vec::from_iter(read.iter().filter(|it| has_floats(&it.kind)).map(Column::expr));
    let check = (!floats.is_empty()).then(|| Expr::call(HAS_NO_NEGATIVE_ZERO, floats, Type::Bool));
    let domain =
        base.filter(Expr::all(check)).then(Step::Aggregate(unchanged(&read), Items::new())).held();
    let mut pusher = Pusher { ids: domain.ids(), domain, done: HashMap::new() };
    let pushed = pusher.push(&right)?;
    let (right, _, same) = pusher.renamed(pushed, &right.columns);
    Ok(left.join(kind, right, Expr::all([same, condition])))
}

fn has_floats(kind: &Type) -> bool {
    match kind {
        Type::Array(element) => has_floats(element),
        Type::Record(fields) => fields.iter().any(|it| has_floats(&it.1)),
        other => other.is_float(),
    }
}

/// Splits off the conditions that read `ids`. Gives `None` if anything else in `rel` reads them.
pub(crate) fn pull_up_conditions(rel: &Rel, ids: &Ids) -> Option<(Rel, Vec<Expr>)> {
    let is_own = |it: &Expr| it.ids().is_disjoint(ids);
    match &rel.step {
        _ if rel.outer.is_disjoint(ids) => Some((rel.clone(), Vec::new())),
        Step::Filter(condition) => {
            let (input, pulled) = pull_up_conditions(&rel.inputs[0], ids)?;
            let (own, more): (Vec<_>, Vec<_>) =
                condition.clone().conjuncts().into_iter().partition(is_own);
            Some((input.filter(Expr::all(own)), [pulled, more].concat()))
        }
        Step::Project(items) if items.iter().all(|it| is_own(&it.1) && !it.1.can_fail()) => {
            let (input, pulled) = pull_up_conditions(&rel.inputs[0], ids)?;
            Some((input.extend(items.clone()), pulled))
        }
        _ => None,
    }
}

/// Rewrites a join with a relation that reads no table, such as an array's elements, as steps on
/// top of `left`.
pub(crate) fn flatten(left: &Rel, right: &Rel, keeps_empty: bool) -> Option<Rel> {
    let input = || flatten(left, &right.inputs[0], keeps_empty);
    Some(match &right.step {
        Step::Values(rows) if rows.len() == 1 && right.columns.is_empty() => left.clone(),
        Step::Project(items) => input()?.extend(items.clone()),
        Step::Filter(condition) => input()?.filter(condition.clone()),
        Step::Unnest { arrays, keeps_empty: own } => {
            input()?.then(Step::Unnest { arrays: arrays.clone(), keeps_empty: keeps_empty || *own })
        }
        _ => return None,
    })
}

struct Pusher {
    /// The distinct values of the outer columns, under their original ids so no expression changes.
    domain: Rel,
    ids: Ids,
    /// The result of `push` for each node visited, so that a shared subplan stays shared.
    done: HashMap<*const Node, Rel>,
}

impl Pusher {
    /// Replaces the outer query's columns in `rel` by copies with new ids. Also returns the copies,
    /// and the join condition that they equal the originals.
    fn renamed(&self, rel: Rel, kept: &[Column]) -> (Rel, Vec<Column>, Expr) {
        let copies = Items::from_iter(self.domain.columns.iter().map(|it| (it.copy(), it.expr())));
        let same =
            Expr::all(copies.iter().map(|(copy, original)| original.clone().same(copy.expr())));
        let columns = copies.iter().map(|it| it.0.clone()).collect();
        (rel.project([self.without_domain(unchanged(kept)), copies].concat()), columns, same)
    }

    fn without_domain(&self, mut items: Items) -> Items {
        items.retain(|it| !self.ids.contains(&it.0.id));
        items
    }

    fn with_domain(&self, items: &Items) -> Items {
        [unchanged(&self.domain.columns), self.without_domain(items.clone())].concat()
    }

    /// Rewrites `rel` to give its rows for every row of `self.domain`, with that row's columns.
    fn push(&mut self, rel: &Rel) -> Result<Rel> {
        if let Some(done) = self.done.get(&rel.address()) {
            return Ok(done.clone());
        }
        let pushed = match &rel.step {
            _ if rel.outer.is_disjoint(&self.ids) => {
                self.domain.clone().join(JoinKind::Inner, rel.clone(), Expr::truth(true))
            }
            Step::Join(kind, condition) => self.join(*kind, &rel.inputs, condition)?,
            Step::Union => {
                let inputs = rel.inputs.iter().map(|it| self.push(it));
                Rel::new(Step::Union, inputs.collect::<Result<_>>()?)
            }
            Step::Recursive { .. } => {
                refuse!("a recursive query that reads a column of an outer query")
            }
            step => {
                let input = self.push(&rel.inputs[0])?;
                self.over(input, step)
            }
        };
        self.done.insert(rel.address(), pushed.clone());
        Ok(pushed)
    }

    fn over(&self, input: Rel, step: &Step) -> Rel {
        match step {
            Step::Project(items) => input.project(self.with_domain(items)),
            Step::Aggregate(keys, aggregates) if keys.is_empty() => {
                // Without `GROUP BY`, an outer value that matches no rows still gets a result row.
                let (mut copies, mut results) = (Items::new(), Items::new());
                for (column, call) in aggregates {
                    let copy = column.copy();
                    let is_count = matches!(&call.op, Op::Aggregate(it) if weir_sql_functions::gives_zero_for_no_rows(it.name));
                    let or_zero = || Expr::coalesce(vec![copy.expr(), Expr::number(0)]);
                    results.push((column.clone(), if is_count { or_zero() } else { copy.expr() }));
                    copies.push((copy, call.clone()));
                }
                let results = self.with_domain(&results);
                let grouped = input.then(Step::Aggregate(self.with_domain(keys), copies));
                let (grouped, _, same) = self.renamed(grouped.clone(), &grouped.columns);
                self.domain.clone().join(JoinKind::Left, grouped, same).project(results)
            }
            Step::Aggregate(keys, aggregates) => input.then(Step::Aggregate(
                self.with_domain(keys),
                self.without_domain(aggregates.clone()),
            )),
            Step::Window(items) => {
                let items = items.iter().cloned().map(|it| (it.0, self.partitioned(it.1)));
                input.then(Step::Window(items.collect()))
            }
            Step::Limit { order, skip, fetch } => {
                let numbering = self.partitioned(Expr::ranking("row_number", order));
                let (number, columns) =
                    (Column::new("number", Type::Int8), unchanged(&input.columns));
                let bound = |operator, count: usize| {
                    let count = Expr::number(count.min(i64::MAX as usize) as i64);
                    number.expr().compare(operator, count)
                };
                let kept =
                    [bound(">", *skip)].into_iter().chain(fetch.map(|it| bound("<=", skip + it)));
                let numbered = input.then(Step::Window(vec![(number.clone(), numbering)]));
                numbered.filter(Expr::all(kept)).project(columns)
            }
            Step::Shared(it) => {
                let (held, readers) = (Default::default(), it.readers.clone());
                input.then(Step::Shared(Rc::new(Shared { held, readers, ..**it })))
            }
            step => input.then(step.clone()),
        }
    }

    fn partitioned(&self, mut expr: Expr) -> Expr {
        if let Op::Window(window) = &mut expr.op {
            let end = expr.arguments.len() - window.order.len();
            expr.arguments.splice(end..end, self.domain.columns.iter().map(Column::expr));
            window.partitions += self.domain.columns.len();
        }
        expr
    }

    fn join(&mut self, kind: JoinKind, inputs: &[Rel], condition: &Expr) -> Result<Rel> {
        let [is_left_free, is_right_free] =
            [0, 1].map(|at| inputs[at].outer.is_disjoint(&self.ids));
        if is_right_free && kind != JoinKind::Full {
            return Ok(self.push(&inputs[0])?.join(kind, inputs[1].clone(), condition.clone()));
        }
        let right = self.push(&inputs[1])?;
        if is_left_free && kind == JoinKind::Inner {
            return Ok(inputs[0].clone().join(kind, right, condition.clone()));
        }
        let (right, copies, same) = self.renamed(right, &inputs[1].columns);
        let joined = self.push(&inputs[0])?.join(kind, right, Expr::all([same, condition.clone()]));
        if kind != JoinKind::Full {
            return Ok(joined);
        }
        let either = self.domain.columns.iter().zip(copies);
        let either =
            either.map(|(it, copy)| (it.clone(), Expr::coalesce(vec![it.expr(), copy.expr()])));
        let items = either.chain(self.without_domain(unchanged(&joined.columns))).collect();
        Ok(joined.project(items))
    }
}
