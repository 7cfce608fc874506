//! Orders conditions so that `event = 'paid' AND (properties->>'total')::numeric > 10` does not
//! fail on another event whose `total` is not a number.
//!
//! DataFusion evaluates both sides of an `AND` on all rows. So once it has pushed the conditions
//! down, those that call functions are nested in a `CASE`, with the ones that can fail last.

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::utils::{conjunction, split_conjunction_owned};
use datafusion::logical_expr::{Expr, LogicalPlan, when};

use super::scalar::Interpreted;

pub(super) fn order_conditions(plan: LogicalPlan) -> Result<LogicalPlan> {
    let ordered = plan.transform_up(|mut node| {
        let condition = match &mut node {
            LogicalPlan::Filter(filter) => Some(&mut filter.predicate),
            LogicalPlan::Join(join) => join.filter.as_mut(),
            _ => None,
        };
        let Some(condition) = condition else { return Ok(Transformed::no(node)) };
        *condition = guarded(condition.clone())?;
        Ok(Transformed::yes(node))
    });
    Ok(ordered?.data)
}

/// Whether a condition can fail on a row, so that it must run after those that cannot.
pub fn can_fail(condition: &Expr) -> Result<bool> {
    condition.exists(|it| {
        let Expr::ScalarFunction(call) = it else { return Ok(false) };
        Ok(call.func.inner().downcast_ref::<Interpreted>().is_some_and(|it| it.can_fail))
    })
}

fn guarded(condition: Expr) -> Result<Expr> {
    let (mut cheap, mut safe, mut risky) = (Vec::new(), Vec::new(), Vec::new());
    let is_call = |it: &Expr| Ok(matches!(it, Expr::ScalarFunction(_)));
    for conjunct in split_conjunction_owned(condition.clone()) {
        match (can_fail(&conjunct)?, conjunct.exists(is_call)?) {
            (true, _) => risky.push(conjunct),
            (_, true) => safe.push(conjunct),
            _ => cheap.push(conjunct),
        }
    }
    let Some(last) = risky.pop() else {
        return Ok(conjunction(cheap.into_iter().chain(safe)).unwrap_or(condition));
    };
    let mut guards = conjunction(cheap.clone()).into_iter().chain(safe).chain(risky).rev();
    let nested = guards.try_fold(last, |inner, guard| when(guard, inner).end())?;
    // Repeat the conditions without calls outside the `CASE`, so the scan can skip files by them.
    Ok(conjunction(cheap.into_iter().chain([nested])).unwrap_or(condition))
}
