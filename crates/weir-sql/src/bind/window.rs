use datafusion::logical_expr::{WindowFrame, WindowFrameBound as Bound, WindowFrameUnits as Units};
use datafusion::scalar::ScalarValue;
use sqlparser::ast::WindowFrameBound::{CurrentRow, Following, Preceding};
use sqlparser::ast::{
    self, NamedWindowExpr, WindowFrameBound, WindowFrameUnits, WindowSpec, WindowType,
};
use weir_sql_functions::{Error, Resolved, Result, Type, Value, bail, output, refuse, sql_error};

use super::bind;
use super::overloads::apply;
use super::scope::Scope;
use super::targets::sort_keys;
use super::types::{expect, known};
use crate::rel::{Aggregate, Expr, Op, Sort, Window};
use crate::syntax::name;

pub(super) fn aggregate(scope: &Scope, call: Expr, function: &ast::Function) -> Result<Expr> {
    let Op::Aggregate(aggregate) = call.op else { return Ok(call) };
    over(scope, aggregate.name, Some(aggregate), call.arguments, call.kind, function)
}

/// Binds a window function that is not an aggregate.
pub(super) fn ranking(
    scope: &Scope,
    resolved: Resolved,
    mut arguments: Vec<Expr>,
    function: &ast::Function,
) -> Result<Expr> {
    let (name, kind) = (resolved.overload.name, resolved.returns);
    let mut is_null = false;
    if let Some(count) = arguments.get_mut(usize::from(name != "ntile")) {
        *count = match count.value(&format!("a number in {name}"), &scope.binder.context)? {
            Value::Null => {
                is_null = true;
                Expr::number(1)
            }
            Value::Int(..=0) if name.starts_with('n') => {
                return Err(Error::invalid(format!("the number in {name} must be above zero")));
            }
            number => Expr::constant(number, Type::Int8),
        };
    }
    let default = arguments.get(2).cloned();
    arguments.truncate(2);
    let value = over(scope, name, None, arguments.clone(), kind, function)?;
    if is_null {
        return Ok(Expr::case(vec![Expr::truth(false), value]));
    }
    let Some(default) = default else { return Ok(value) };
    // DataFusion's `lag` and `lead` take only a constant default. So a second call, on `true`,
    // finds the rows whose offset falls outside the partition, and those get the default.
    arguments[0] = Expr::truth(true);
    let is_outside = over(scope, name, None, arguments, Type::Bool, function)?.null_test();
    Ok(Expr::case(vec![is_outside, default, value]))
}

/// Merges a window's clauses with those of the named window that it extends.
fn specification(scope: &Scope, own: &WindowSpec, known: usize) -> Result<WindowSpec> {
    let Some(ident) = &own.window_name else { return Ok(own.clone()) };
    let missing = || sql_error!("42704", "window {} does not exist", Error::quoted(&name(ident)));
    let at = scope.windows[..known].iter().position(|it| name(&it.0) == name(ident));
    let at = at.ok_or_else(missing)?;
    let NamedWindowExpr::WindowSpec(base) = &scope.windows[at].1 else { return Err(missing()) };
    let base = specification(scope, base, at)?;
    if !own.partition_by.is_empty() || !own.order_by.is_empty() && !base.order_by.is_empty() {
        bail!("42P20", "cannot override a clause of window {}", Error::quoted(&name(ident)));
    }
    let order_by = [&base.order_by[..], &own.order_by].concat();
    let window_frame = own.window_frame.clone().or(base.window_frame);
    Ok(WindowSpec { order_by, window_frame, ..base })
}

fn over(
    scope: &Scope,
    name: &'static str,
    aggregate: Option<Aggregate>,
    mut arguments: Vec<Expr>,
    kind: Type,
    function: &ast::Function,
) -> Result<Expr> {
    let own = match function.over.clone() {
        Some(WindowType::WindowSpec(own)) => own,
        named => {
            let window_name =
                if let Some(WindowType::NamedWindow(it)) = named { Some(it) } else { None };
            WindowSpec { window_name, partition_by: vec![], order_by: vec![], window_frame: None }
        }
    };
    let WindowSpec { partition_by, order_by, window_frame, .. } =
        specification(scope, &own, scope.windows.len())?;
    let order = sort_keys(scope, &order_by)?;
    let mut window =
        Window { aggregate, partitions: partition_by.len(), ..Window::ordered(name, &order) };
    let ast::WindowFrame { units, start_bound, end_bound } = window_frame.unwrap_or_default();
    let ends = [&start_bound, end_bound.as_ref().unwrap_or(&CurrentRow)];
    if *ends[0] == Following(None) || *ends[1] == Preceding(None) {
        bail!("42P20", "a frame cannot start after all rows, or end before them");
    }
    match units {
        _ if aggregate.is_none() && !name.ends_with("_value") => {}
        WindowFrameUnits::Range if ends.iter().any(|it| offset_of(it).is_some()) => {
            let ([key], Some(_)) = (&order[..], aggregate) else {
                refuse!(
                    "RANGE with an offset, other than of an aggregate with one ORDER BY column,"
                );
            };
            // Widen the key, so that the frame's ends have the key's type and cannot overflow.
            let wide = match &key.expr.kind {
                Type::Date => Type::Timestamp,
                Type::Float4 => Type::Float8,
                Type::Time => Type::Interval,
                kind if kind.is_integer() => Type::Numeric,
                kind => kind.clone(),
            };
            let key = &Sort { expr: key.expr.clone().cast(&wide), ..key.clone() };
            arguments.push(Expr::sort_key(std::slice::from_ref(key)));
            for end in ends {
                let expr = range_end(scope, key, end)?;
                arguments.push(Expr::sort_key(&[Sort { expr, ..key.clone() }]));
            }
            window.range = Some(ends.map(|it| *it == CurrentRow || offset_of(it).is_some()));
        }
        // Without `ORDER BY` all rows tie, so the frame stays the whole partition.
        WindowFrameUnits::Range | WindowFrameUnits::Groups if order.is_empty() => {}
        _ => window.frame = frame(scope, units, ends)?,
    }
    for key in &partition_by {
        arguments.push(known(scope, bind(scope, key)?)?.key()?);
    }
    for key in order {
        arguments.push(key.expr.key()?);
    }
    Ok(Expr::new(Op::Window(Box::new(window)), arguments, kind))
}

fn offset_of(end: &WindowFrameBound) -> Option<&ast::Expr> {
    match end {
        Preceding(it) | Following(it) => it.as_deref(),
        CurrentRow => None,
    }
}

/// Evaluates a frame's offset. It is null only for a parameter, when a statement is only described.
fn offset(scope: &Scope, syntax: &ast::Expr, kind: &Type) -> Result<Value<'static>> {
    let value = expect(scope, bind(scope, syntax)?, kind, "a frame's offset")?
        .value("a frame's offset", &scope.binder.context)?;
    let is_wrong = match &value {
        Value::Null => !syntax.to_string().starts_with('$'),
        Value::Interval(it) => it.span() < 0,
        _ => output(&value, kind, &scope.binder.context)?.starts_with(['-', 'N']),
    };
    if is_wrong {
        bail!("22013", "a frame's offset must not be null or negative");
    }
    Ok(value)
}

/// Computes the sort key's value at one end of a `RANGE` frame. Days follow the session's zone.
fn range_end(scope: &Scope, key: &Sort, end: &WindowFrameBound) -> Result<Expr> {
    let Some(syntax) = offset_of(end) else { return Ok(key.expr.clone()) };
    let kind = match &key.expr.kind {
        Type::Timestamp | Type::Timestamptz | Type::Interval => &Type::Interval,
        Type::Numeric | Type::Float8 => &key.expr.kind,
        other => refuse!("RANGE with an offset over type {other}"),
    };
    let operator = if matches!(end, Following(_)) == key.ascends { "+" } else { "-" };
    let offset = Expr::constant(offset(scope, syntax, kind)?, kind.clone());
    apply(scope, operator, vec![key.expr.clone(), offset])
}

fn frame(
    scope: &Scope,
    units: WindowFrameUnits,
    ends: [&WindowFrameBound; 2],
) -> Result<WindowFrame> {
    let bound = |end: &WindowFrameBound| {
        let count = offset_of(end).map(|it| offset(scope, it, &Type::Int8)).transpose()?;
        let count = count.map(|it| if it.is_null() { 0 } else { it.int() });
        let scalar = ScalarValue::UInt64(count.map(|it| it as u64));
        Ok::<_, Error>(match end {
            CurrentRow => (Bound::CurrentRow, 0),
            Preceding(_) => (Bound::Preceding(scalar), -count.unwrap_or(i64::MAX)),
            Following(_) => (Bound::Following(scalar), count.unwrap_or(i64::MAX)),
        })
    };
    let (start, end) = (bound(ends[0])?, bound(ends[1])?);
    let units = match units {
        _ if start.1 > end.1 => refuse!("a frame that ends before it starts"),
        WindowFrameUnits::Rows => Units::Rows,
        WindowFrameUnits::Range => Units::Range,
        WindowFrameUnits::Groups => Units::Groups,
    };
    Ok(WindowFrame::new_bounds(units, start.0, end.0))
}
