//! Plans aggregate and window calls for DataFusion. Their arguments first become input columns.

use std::sync::Arc;

use datafusion::error::Result;
use datafusion::functions_aggregate::{count, min_max, sum};
use datafusion::functions_window::all_default_window_functions;
use datafusion::logical_expr::expr::{AggregateFunction, WindowFunction};
use datafusion::logical_expr::{
    self as engine, AggregateUDF, LogicalPlan, LogicalPlanBuilder as Builder, Signature,
    Volatility, WindowUDF,
};
use weir_sql_functions::columns::arrow_type;
use weir_sql_functions::{Aggregator, Call, Error, RowOrder, Type};

use super::aggregate::Folded;
use super::distinct::CountDistinctIds;
use super::operators::Lowering;
use super::range::OverRange;
use super::scalar::{column, lower, name};
use super::{failure, project};
use crate::Extra;
use crate::rel::{Aggregate, Column, Expr, Items, Op, Rel, index_or_push};

impl Lowering<'_> {
    pub fn aggregate(&self, input: &Rel, keys: &Items, aggregates: &Items) -> Result<LogicalPlan> {
        if keys.is_empty() && aggregates.is_empty() {
            return Builder::empty(true).build();
        }
        let mut items =
            Items::from_iter(keys.iter().map(|(column, it)| (column.copy(), it.clone())));
        let (groups, mut calls) = (items.iter().map(|it| column(&it.0)).collect(), Vec::new());
        let mut places = Vec::new();
        for (_, expr) in aggregates {
            let Op::Aggregate(aggregate) = &expr.op else { continue };
            let mut is_distinct =
                aggregate.name == "count" && aggregate.order == RowOrder::Distinct;
            let mut arguments = expr.arguments.clone();
            let ids = arguments.get(1).and_then(Expr::column).filter(|_| is_distinct);
            let ids = ids.and_then(|it| {
                self.extras.ask(std::slice::from_ref(input), it, Extra::PersonBytes)
            });
            let counts_persons = ids.map(|it| arguments[1] = it).is_some();
            let (mut function, arguments, filter) =
                self.function(aggregate, expr, &arguments, true, &mut items);
            if counts_persons {
                (function, is_distinct) = (Arc::new(CountDistinctIds::default().into()), false);
            }
            let call =
                AggregateFunction::new_udf(function, arguments, is_distinct, filter, vec![], None);
            places.push(index_or_push(&mut calls, engine::Expr::AggregateFunction(call)));
        }
        let input = self.items(input, &items)?.into();
        let plan = LogicalPlan::Aggregate(engine::Aggregate::try_new(input, groups, calls)?);
        let places = (0..keys.len()).chain(places.into_iter().map(|it| keys.len() + it));
        let exprs = places.zip(keys.iter().chain(aggregates)).map(|(at, it)| {
            engine::Expr::from(plan.schema().qualified_field(at)).alias(name(&it.0))
        });
        let exprs = exprs.collect();
        project(plan, exprs)
    }

    fn folded(&self, aggregate: &Aggregate, expr: &Expr, arguments: &[Expr]) -> Folded {
        let types = arguments.iter().map(|it| it.kind.clone()).collect();
        let (returns, context) = (expr.kind.clone(), self.context.clone());
        let call = Call { name: aggregate.name, types, returns, context };
        let Aggregate { fold, takes_null, order, .. } = *aggregate;
        Folded {
            name: name(&Column::new(aggregate.name, Type::Unknown)),
            signature: Signature::variadic_any(Volatility::Immutable),
            aggregator: Arc::new(Aggregator { fold, call, takes_null, order }),
        }
    }

    /// Returns the DataFusion aggregate, its arguments and filter. Adds their columns to `items`.
    fn function(
        &self,
        aggregate: &Aggregate,
        expr: &Expr,
        arguments: &[Expr],
        may_be_native: bool,
        items: &mut Items,
    ) -> (Arc<AggregateUDF>, Vec<engine::Expr>, Option<Box<engine::Expr>>) {
        let (filter, arguments) =
            (Some(&arguments[0]).filter(|it| **it != Expr::truth(true)), &arguments[1..]);
        let is_ordered =
            expr.kind.is_integer() || expr.kind == Type::Text || expr.kind.category() == 'D';
        let is_plain_sum = expr.kind == Type::Int8 && aggregate.order == RowOrder::Arrival;
        let native = match aggregate.name {
            "count" => Some(count::count_udaf()),
            "min" if is_ordered && may_be_native => Some(min_max::min_udaf()),
            "max" if is_ordered && may_be_native => Some(min_max::max_udaf()),
            "sum" if is_plain_sum && may_be_native => Some(sum::sum_udaf()),
            _ => None,
        };
        let mut place = |it: Expr| column(&it.intern(items));
        // DataFusion evaluates arguments even for rows that `FILTER` drops, so guard any that fail.
        let guarded = |it: &Expr| match filter {
            Some(filter) if it.can_fail() => Expr::case(vec![filter.clone(), it.clone()]),
            _ => it.clone(),
        };
        let widened = |it: Expr| {
            if native.is_some() && aggregate.name == "sum" { it.cast(&Type::Int8) } else { it }
        };
        let mut columns =
            Vec::from_iter(arguments.iter().map(guarded).map(widened).map(&mut place));
        columns.extend(arguments.is_empty().then(|| engine::lit(1_i64)));
        let function =
            native.unwrap_or_else(|| Arc::new(self.folded(aggregate, expr, arguments).into()));
        (function, columns, filter.cloned().map(place).map(Box::new))
    }

    pub fn windows(&self, input: &Rel, passed: Items, windows: &Items) -> Result<LogicalPlan> {
        let (mut items, mut calls) = (passed.clone(), Vec::new());
        for (_, expr) in windows {
            let Op::Window(window) = &expr.op else { continue };
            let (arguments, keys) = expr
                .arguments
                .split_at(expr.arguments.len() - window.partitions - window.order.len());
            let place = |it: &Expr, items: &mut Items| column(&it.intern(items));
            let mut call = match &window.aggregate {
                Some(aggregate) if let Some(is_limited) = window.range => {
                    let (own, keys) = arguments.split_at(arguments.len() - 3);
                    let function =
                        OverRange { function: self.folded(aggregate, expr, &own[1..]), is_limited };
                    let guarded =
                        own[1..].iter().map(|it| Expr::case(vec![own[0].clone(), it.clone()]));
                    let all =
                        [own[0].clone()].into_iter().chain(guarded).chain(keys.iter().cloned());
                    let columns = all.map(|it| place(&it, &mut items)).collect();
                    WindowFunction::new(Arc::new(WindowUDF::from(function)), columns)
                }
                Some(aggregate) => {
                    let only_grows = window.frame.start_bound.is_unbounded();
                    let (function, arguments, filter) =
                        self.function(aggregate, expr, arguments, only_grows, &mut items);
                    let mut call = WindowFunction::new(function, arguments);
                    call.params.filter = filter;
                    call
                }
                None => {
                    let mut all = all_default_window_functions().into_iter();
                    let unknown = || failure(Error::unsupported(window.name));
                    let function = all.find(|it| it.name() == window.name).ok_or_else(unknown)?;
                    let is_number = |at: usize| at > 0 || window.name == "ntile";
                    let arguments = arguments.iter().enumerate().map(|(at, it)| {
                        if is_number(at) {
                            lower(it, self.context)
                        } else {
                            Ok(place(it, &mut items))
                        }
                    });
                    WindowFunction::new(function, arguments.collect::<Result<_>>()?)
                }
            };
            let mut keys = Vec::from_iter(keys.iter().map(|it| place(it, &mut items)));
            let order = keys.split_off(window.partitions).into_iter().zip(&window.order);
            call.params.order_by = order.map(|(key, it)| key.sort(it.0, it.1)).collect();
            (call.params.partition_by, call.params.window_frame) = (keys, window.frame.clone());
            calls.push(call);
        }
        let (mut plan, mut results) =
            (self.items(input, &items)?, Vec::from_iter(passed.iter().map(|it| column(&it.0))));
        for (call, (output, _)) in calls.into_iter().zip(windows) {
            let alias = name(&output.copy());
            let calls = vec![engine::Expr::from(call).alias(&alias)];
            plan = LogicalPlan::Window(engine::Window::try_new(calls, plan.into())?);
            // DataFusion's row numbers are unsigned, and SQL's are signed.
            let mut result = engine::ident(alias);
            if output.kind.is_integer() {
                result = engine::cast(result, arrow_type(&output.kind));
            }
            results.push(result.alias(name(output)));
        }
        project(plan, results)
    }
}
