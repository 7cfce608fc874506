//! Partial aggregation. ClickHouse groups by the values that Weir needs of a row, and counts each
//! group. Weir evaluates the rest once for each group, and aggregates with the counts as weights.

use weir_sql_functions::functions::{FUNNEL, MAX_FUNNEL_STEPS, PACKED_FUNNEL};
use weir_sql_functions::{RowOrder, Type};

use super::funnel;
use super::select::Select;
use super::sql::Sql;
use super::translate::function;
use crate::rel::{Column, Expr, Items, Op, Rel, Step};

/// Aggregates that give the same result however often a value occurs.
const IGNORING_REPEATS: [&str; 8] =
    ["min", "max", "bool_and", "bool_or", "every", "bit_and", "bit_or", "any_value"];
/// Grouping by one of these would only cost memory.
const UNIQUE_COLUMNS: [&str; 5] =
    ["uuid", "timestamp", "client_timestamp", "received_at", "properties"];

struct Partial<'a> {
    select: Select<'a>,
    /// The aggregates that Weir computes over ClickHouse's groups.
    calls: Items,
}

/// Returns the plan, and the keys and aggregates as expressions over it.
pub(super) fn partial(select: Select, keys: &Items, calls: &Items) -> Option<(Rel, Items)> {
    if keys.is_empty() && calls.is_empty() {
        return None;
    }
    let values = |all: &Items| -> Option<Items> {
        all.iter().map(|it| Some((it.0.clone(), select.value(&it.1)?))).collect()
    };
    let (mut keys, calls, translator) = (values(keys)?, values(calls)?, select.translator);
    let (distinct, others): (Items, Items) = calls.into_iter().partition(|(_, call)| {
        matches!(&call.op, Op::Aggregate(it) if (it.name, it.order) == ("count", RowOrder::Distinct))
            && call.arguments.iter().all(|it| translator.exact(it).is_some())
    });
    let (funnels, others): (Items, Items) =
        others.into_iter().partition(|(_, call)| funnel::native(translator, call).is_some());
    let has_exact_keys = keys.iter().all(|it| translator.exact(&it.1).is_some());

    // Distinct counts and funnels cannot be added up, so ClickHouse finishes them only for groups that are final.
    let (mut is_final, mut tests) = (select.keys.is_empty(), vec!["true".to_owned()]);
    let mut partial = Partial { select, calls: Items::new() };
    for (_, key) in &mut keys {
        is_final &= translator.exact(key).is_some() || translator.text_of_property(key).is_some();
        *key = match distinct.is_empty() {
            true => partial.select.split(key),
            false => partial.canonical(key, &mut tests),
        };
    }
    let of_keys = partial.select.keys.len();
    let mut results = Items::from_iter(keys.iter().map(|it| (it.0.clone(), it.0.expr())));
    for (column, call) in others {
        results.push((column, partial.call(&call)?));
    }
    is_final &= partial.select.keys.len() == of_keys;
    for (column, call) in distinct {
        results.push((
            column,
            match is_final {
                true => partial.count_distinct(&call, &tests)?,
                false => partial.call(&call)?,
            },
        ));
    }
    is_final &= has_exact_keys && partial.select.keys.len() == of_keys;
    for (column, call) in funnels {
        results.push((
            column,
            if is_final { partial.whole_funnel(&call)? } else { partial.funnel(&call)? },
        ));
    }

    let is_unique = |key: &Expr| {
        key.column().is_some_and(|it| {
            UNIQUE_COLUMNS.contains(&&*it.name) && translator.key_of(it).is_none()
        })
    };
    let Partial { select, calls } = partial;
    let is_useful = !select.keys.iter().filter_map(|it| it.1.as_ref()).any(is_unique);
    is_useful.then(|| (select.groups().then(Step::Aggregate(keys, calls)), results))
}

impl Partial<'_> {
    /// Splits a key so that a property's text has one group, however it is spelled. Only Weir can
    /// print an object or an array, so `tests` gets the condition that the text cannot be one.
    fn canonical(&mut self, key: &Expr, tests: &mut Vec<String>) -> Expr {
        let Some(text) = self.select.translator.text_of_property(key) else {
            return self.select.split(key);
        };
        self.select.reads(key);
        tests.push(format!("ifNull(left({}, 1), '') NOT IN ('{{', '[')", text.scalar));
        let nested = Sql::new(format!("if({}, {}, NULL)", text.is_nested, text.json));
        let mut printed = key.clone();
        printed.arguments[0] = self.select.add_key(nested, Type::Jsonb);
        Expr::coalesce(vec![printed, self.select.add_key(Sql::new(text.scalar), Type::Text)])
    }

    fn finish(&mut self, call: Expr) -> Expr {
        self.calls.push_mut((Column::new("total", call.kind.clone()), call)).0.expr()
    }

    fn sum(&mut self, filter: Expr, value: Expr) -> Expr {
        let mut sum = Expr::named("sum", vec![value.clone()], value.kind);
        sum.arguments[0] = filter;
        self.finish(sum)
    }

    /// Adds up a count of ClickHouse's.
    fn total(&mut self, filter: Expr, count: String) -> Expr {
        let count = self.select.add_aggregate(count, Type::Int8);
        Expr::coalesce(vec![self.sum(filter, count), Expr::number(0)])
    }

    fn exact(&mut self, expr: &Expr) -> Option<Sql> {
        self.select.translator.exact(expr).inspect(|_| self.select.reads(expr))
    }

    /// How many rows meet a call's `FILTER`, and have no null among its arguments.
    fn count(&mut self, call: &Expr) -> Expr {
        let values = call.arguments[1..].iter().map(|it| it.clone().null_test().negated());
        let condition = Expr::all([call.arguments[0].clone()].into_iter().chain(values));
        match self.exact(&condition).filter(|_| !condition.is_constant()) {
            Some(test) => self.total(Expr::truth(true), format!("countIf({})", test.text)),
            None => {
                let filter = self.select.split(&condition);
                self.total(filter, "count()".into())
            }
        }
    }

    fn count_distinct(&mut self, call: &Expr, tests: &[String]) -> Option<Expr> {
        let [filter, value] = &call.arguments[..] else { return None };
        let (filter, id, is_final) =
            (self.exact(filter)?.text, self.exact(value)?, tests.join(" AND "));
        let count = match (&*filter, tests) {
            ("true", [_]) => format!("uniqExact({})", id.text),
            _ => format!("uniqExactIf({}, {filter} AND {is_final})", id.text),
        };
        let counted = self.total(Expr::truth(true), count);
        if tests.len() == 1 {
            return Some(counted);
        }
        let left =
            Sql { text: format!("if({filter} AND NOT ({is_final}), {}, NULL)", id.text), ..id };
        let arguments = vec![Expr::truth(true), self.select.add_key(left, value.kind.clone())];
        let rest = self.finish(Expr { arguments, ..call.clone() });
        function("+", vec![counted, rest], Type::Int8)
    }

    fn whole_funnel(&mut self, call: &Expr) -> Option<Expr> {
        let steps = funnel::native(self.select.translator, call)?;
        self.select.reads(call);
        Some(self.total(Expr::truth(true), steps).cast(&call.kind))
    }

    fn funnel(&mut self, call: &Expr) -> Option<Expr> {
        let packed = funnel::packed(self.select.translator, call)?;
        self.select.reads(call);
        let seconds = self.select.split(&call.arguments[1]);
        let arguments = vec![seconds, self.select.add_aggregate(packed, Type::Bytea)];
        Some(self.finish(Expr::named(PACKED_FUNNEL, arguments, call.kind.clone())))
    }

    fn call(&mut self, call: &Expr) -> Option<Expr> {
        let Op::Aggregate(aggregate) = &call.op else { return None };
        let (name, is_plain) = (aggregate.name, aggregate.order == RowOrder::Arrival);
        match (name, &call.arguments[..]) {
            ("count", _) if is_plain => Some(self.count(call)),
            (FUNNEL, [_, _, _, steps @ ..]) if is_plain && steps.len() <= MAX_FUNNEL_STEPS => {
                self.funnel(call)
            }
            ("min" | "max", [filter, value])
                if let Some((filter, value)) = self.exact(filter).zip(self.exact(value)) =>
            {
                let extreme = format!("{name}If(toNullable({}), {})", value.plain(), filter.text);
                let arguments =
                    vec![Expr::truth(true), self.select.add_aggregate(extreme, call.kind.clone())];
                Some(self.finish(Expr { arguments, ..call.clone() }))
            }
            // A float's sum would be rounded in another way.
            ("sum" | "avg", [filter, value])
                if is_plain && (value.kind.is_integer() || value.kind == Type::Numeric) =>
            {
                let count = self.select.add_aggregate("count()".into(), Type::Int8);
                let factors = [self.select.split(value), count].map(|it| it.cast(&Type::Numeric));
                let filter = self.select.split(filter);
                let sum = self.sum(filter, function("*", factors.into(), Type::Numeric)?);
                match name {
                    "sum" => Some(sum.cast(&call.kind)),
                    _ => function(
                        "/",
                        vec![sum, self.count(call).cast(&Type::Numeric)],
                        Type::Numeric,
                    ),
                }
            }
            _ if IGNORING_REPEATS.contains(&name) || aggregate.order == RowOrder::Distinct => {
                let call = call.map_arguments(|it| self.select.split(it));
                Some(self.finish(call))
            }
            _ => None,
        }
    }
}
