//! Takes the subqueries out of expressions, and joins them to the rows that the expressions read.

use weir_sql_functions::{Operation, Result, Type};

use crate::decorrelate;
use crate::rel::{Column, Expr, Ids, Items, JoinKind, Op, Rel, Step, Subquery, count};

pub(crate) fn has_subquery(expr: &Expr) -> bool {
    expr.has(|op| matches!(op, Op::Subquery(_)))
}

/// Joins each subquery in `exprs` to `rel`, and rewrites the expressions to read the joined columns.
pub(crate) fn hoist<'a>(rel: Rel, exprs: impl IntoIterator<Item = &'a mut Expr>) -> Result<Rel> {
    hoist_except(rel, exprs, &Ids::new())
}

/// Like [`hoist`], but leaves in place the subqueries that read a column among `barred`.
pub(crate) fn hoist_except<'a>(
    rel: Rel,
    exprs: impl IntoIterator<Item = &'a mut Expr>,
    barred: &Ids,
) -> Result<Rel> {
    let exprs = Vec::from_iter(exprs.into_iter().filter(|it| has_subquery(it)));
    let is_correlated = |it: &Expr| matches!(it.op, Op::Subquery(_)) && !it.ids().is_empty();
    let is_read_again = exprs.iter().any(|it| it.find(&is_correlated).is_some());
    let base = if is_read_again { rel.shared() } else { rel };
    let mut hoister = Hoister { rel: base.clone(), base, barred };
    exprs.into_iter().try_for_each(|it| hoister.visit(it, &[]))?;
    Ok(hoister.rel)
}

struct Hoister<'a> {
    rel: Rel,
    /// The input before subqueries were joined to it. Each subquery takes its outer values from
    /// here, so that the plan does not double with each subquery.
    base: Rel,
    barred: &'a Ids,
}

impl Hoister<'_> {
    /// Replaces the subqueries in `expr` by joined columns. `guards` are true for the rows on which
    /// `expr` is evaluated. A subquery must not run for other rows, since it might fail there.
    fn visit(&mut self, expr: &mut Expr, guards: &[Expr]) -> Result<()> {
        let mut guards = guards.to_vec();
        let is_not = |it: &Expr, value| it.clone().same(Expr::truth(value)).negated();
        let arguments = if has_subquery(expr) { &mut expr.arguments[..] } else { &mut [] };
        let mut condition = None;
        for (at, argument) in arguments.iter_mut().enumerate() {
            let taken = condition.take();
            self.visit(argument, &[&guards[..], taken.as_slice()].concat())?;
            let before = argument.clone();
            let is_usable = !has_subquery(&before)
                && !before.is_volatile()
                && before.ids().is_disjoint(self.barred);
            match &expr.op {
                Op::Scalar(Operation::Case) if at % 2 == 1 => {
                    guards.extend(taken.map(|it| is_not(&it, true)))
                }
                _ if !is_usable || before.has(|op| *op == Op::Scalar(Operation::Local)) => {}
                Op::Scalar(Operation::Case) => condition = Some(before),
                Op::Scalar(Operation::And) => guards.push(is_not(&before, false)),
                Op::Scalar(Operation::Or) => guards.push(is_not(&before, true)),
                Op::Scalar(Operation::Coalesce) => guards.push(before.null_test()),
                _ => {}
            }
        }
        if let Op::Subquery(subquery) = &expr.op
            && expr.ids().is_disjoint(self.barred)
        {
            *expr = self.join(subquery, &expr.arguments, guards)?.placed(expr.at);
        }
        Ok(())
    }

    fn join(
        &mut self,
        subquery: &Subquery,
        arguments: &[Expr],
        mut guards: Vec<Expr>,
    ) -> Result<Expr> {
        let mut rel = subquery.rel.clone();
        let (rel, mut value) = match subquery.value.clone() {
            Some(value) => (rel, value),
            None => {
                if rel.outer.is_empty() {
                    rel = rel.then(Step::Limit { order: Vec::new(), skip: 0, fetch: Some(1) });
                }
                let (rel, [rows]) = rel.summarize([count(Vec::new())]);
                (rel, rows.compare(">", Expr::number(0)))
            }
        };
        // Give the result new column ids: `(SELECT …) BETWEEN a AND b` joins the subquery twice.
        let mut copies = Items::new();
        value.extract(&|it| it.column().is_some(), &mut copies);

        let joined = &self.rel.ids() - &self.base.ids();
        let is_from_base = |it: &Expr| it.ids().is_disjoint(&joined);
        if !rel.can_fail && !arguments.iter().any(Expr::can_fail) {
            guards.retain(is_from_base);
        }
        if !guards.iter().chain(arguments).all(is_from_base) {
            self.rel = self.rel.clone().shared();
            self.base = self.rel.clone();
        }
        let guard = Expr::all(guards);
        let guarded = |(column, it): (Column, Expr)| {
            (column, if it.can_fail() { Expr::case(vec![guard.clone(), it]) } else { it })
        };
        let inputs = Items::from_iter(subquery.bound_inputs(arguments).into_iter().map(guarded));
        let left = self.rel.clone().extend(inputs.clone());
        let base = self.base.clone().filter(guard).extend(inputs);
        let kind =
            if rel.outer.is_disjoint(&left.ids()) { JoinKind::Inner } else { JoinKind::Left };
        let kept = self.rel.columns.iter().chain(copies.iter().map(|it| &it.0));
        let kept = kept.map(|it| (it.clone(), it.expr())).collect();
        self.rel = decorrelate::join(left, base, kind, rel.project(copies), Expr::truth(true))?
            .project(kept);
        Ok(value)
    }
}

/// Filters by a condition that may have subqueries. `AND` terms without a subquery run first, but a
/// term that casts text stays after earlier subqueries, which may exclude rows it would fail on.
pub(crate) fn filter(rel: Rel, condition: Expr) -> Result<Rel> {
    let reads_text = |it: &Expr| {
        it.function() == Some("CAST")
            && it.can_fail()
            && matches!(it.arguments[0].kind, Type::Text | Type::Jsonb)
    };
    let (mut plain, mut later) = (Vec::new(), Vec::new());
    for conjunct in condition.conjuncts() {
        match (has_subquery(&conjunct), conjunct.find(&reads_text).is_some() && !later.is_empty()) {
            (_, true) => later = vec![Expr::case(vec![Expr::all(later), conjunct])],
            (true, _) => later.push(conjunct),
            _ => plain.push(conjunct),
        }
    }
    let (mut rel, mut rest) = (rel.filter(Expr::all(plain)), Vec::new());
    for conjunct in later {
        let (kind, test) = match (conjunct.function(), &conjunct.arguments[..]) {
            (Some("NOT"), [test]) => (JoinKind::Anti, test),
            // A filter treats null like false, so only the test for a match is needed.
            (Some("ANY"), [test, ..]) => (JoinKind::Semi, test),
            _ => (JoinKind::Semi, &conjunct),
        };
        if let Op::Subquery(subquery) = &test.op
            && subquery.value.is_none()
            && !test.arguments.iter().any(has_subquery)
            && let left = rel.clone().extend(subquery.bound_inputs(&test.arguments))
            && let Some((right, conditions)) =
                decorrelate::pull_up_conditions(&subquery.rel, &left.ids())
            && !conditions.is_empty()
            && !conditions.iter().any(Expr::is_volatile)
        {
            rel = left.join(kind, right, Expr::all(conditions));
        } else {
            rest.push(conjunct);
        }
    }
    let mut rest = Expr::all(rest);
    Ok(hoist(rel, [&mut rest])?.filter(rest))
}
