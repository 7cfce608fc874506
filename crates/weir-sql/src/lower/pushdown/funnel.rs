//! `window_funnel` in ClickHouse's SQL.

use weir_sql_functions::Value;
use weir_sql_functions::functions::{FUNNEL, MAX_FUNNEL_STEPS};

use super::translate::Translator;
use crate::rel::{Expr, Op};

/// Far above any window that makes sense, and far below one that would overflow.
const MAX_WINDOW_SECONDS: f64 = 1e11;

/// ClickHouse's own `windowFunnel`, if it gives the same. It counts one row as several steps, so the
/// steps must each want another value of one column.
pub(super) fn native(translator: Translator, call: &Expr) -> Option<String> {
    let (Op::Aggregate(aggregate), [filter, seconds, time, steps @ ..]) =
        (&call.op, &call.arguments[..])
    else {
        return None;
    };
    let Value::Float(seconds @ 0.0..MAX_WINDOW_SECONDS) = translator.constant(seconds)? else {
        return None;
    };
    let is_funnel = aggregate.name == FUNNEL && (1..=MAX_FUNNEL_STEPS).contains(&steps.len());
    let time = translator.exact(time).filter(|it| is_funnel && it.calendar_calls > 0)?.plain();
    let wanted = Vec::from_iter(steps.iter().map(|it| wanted_texts(translator, it)));
    let excludes = |a: &[(Expr, String)], b: &[(Expr, String)]| {
        a.iter().any(|a| b.iter().any(|b| a.0 == b.0 && a.1 != b.1))
    };
    let are_exclusive = (0..steps.len()).all(|a| (0..a).all(|b| excludes(&wanted[a], &wanted[b])));
    let filter = translator.exact(filter).filter(|_| are_exclusive)?.text;
    let filter = format!("{filter} AND {time} IS NOT NULL");
    let step =
        |it| Some(format!("toUInt8(ifNull({filter} AND {}, false))", translator.exact(it)?.text));
    let steps = steps.iter().map(step).collect::<Option<Vec<_>>>()?.join(", ");
    // It takes no time before 1970.
    let (window, time) =
        ((seconds * 1e6).round(), format!("toUInt64(assumeNotNull({time}) + {})", 1_i64 << 62));
    Some(format!("toInt64(windowFunnel({window})({time}, {steps}))"))
}

/// The expressions that a condition wants to equal a text, each with that text.
fn wanted_texts(translator: Translator, condition: &Expr) -> Vec<(Expr, String)> {
    let wanted = |test: Expr| match (test.function(), &test.arguments[..]) {
        (Some("="), [value, text]) => match translator.constant(text)? {
            Value::Text(text) => Some((value.clone(), text.to_string())),
            _ => None,
        },
        _ => None,
    };
    condition.clone().conjuncts().into_iter().filter_map(wanted).collect()
}

/// The time and the steps of each row that is a step, as the aggregate's state has them.
pub(super) fn packed(translator: Translator, call: &Expr) -> Option<String> {
    let [filter, _, time, steps @ ..] = &call.arguments[..] else { return None };
    let (filter, time) = (translator.exact(filter)?.text, translator.exact(time)?.plain());
    let bit = |(at, it)| Some(format!("if({}, {}, 0)", translator.exact(it)?.text, 1_u64 << at));
    let bits = steps.iter().enumerate().map(bit).collect::<Option<Vec<_>>>()?.join(" + ");
    Some(format!(
        "arrayStringConcat(groupArrayIf(concat(reinterpretAsFixedString(assumeNotNull({time})), \
         reinterpretAsFixedString(toUInt32({bits}))), {filter} AND {time} IS NOT NULL AND {bits} > 0))"
    ))
}
