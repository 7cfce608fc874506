//! Window functions, and their frames.

use datafusion::logical_expr::{WindowFrame, WindowFrameBound as Bound, WindowFrameUnits as Units};
use datafusion::scalar::ScalarValue;
use sqlparser::ast::{
    self, NamedWindowExpr, WindowFrameBound, WindowFrameUnits, WindowSpec, WindowType,
};
use weir_sql_functions::{Error, Resolved, Result, Type, Value, output};

use super::call::apply;
use super::expression::bind;
use super::refuse;
use super::scope::Scope;
use super::select::sort;
use super::types::{expect, known};
use crate::expr::{Aggregate, Expr, Op, Sort, Window};
use crate::syntax::name;

pub(super) fn aggregate(scope: &Scope, call: Expr, function: &ast::Function) -> Result<Expr> {
    let Op::Aggregate(aggregate) = call.op else { return Ok(call) };
    over(scope, aggregate.name, Some(aggregate), call.arguments, call.kind, function)
}

/// One that is no aggregate.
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
    // The engine would take only a constant for it.
    arguments[0] = Expr::truth(true);
    Ok(Expr::case(vec![
        over(scope, name, None, arguments, Type::Bool, function)?.null_test(),
        default,
        value,
    ]))
}

/// With all that it takes from the windows that it names.
fn specification(scope: &Scope, own: &WindowSpec, known: usize) -> Result<WindowSpec> {
    let Some(ident) = &own.window_name else { return Ok(own.clone()) };
    let missing =
        || Error::new("42704", format!("window {} does not exist", Error::quoted(&name(ident))));
    let at = scope.windows[..known]
        .iter()
        .position(|it| name(&it.0) == name(ident))
        .ok_or_else(missing)?;
    let NamedWindowExpr::WindowSpec(base) = &scope.windows[at].1 else { return Err(missing()) };
    let base = specification(scope, base, at)?;
    if !own.partition_by.is_empty() || !own.order_by.is_empty() && !base.order_by.is_empty() {
        return Err(Error::new(
            "42P20",
            format!("cannot override a clause of window {}", Error::quoted(&name(ident))),
        ));
    }
    let order_by = [&base.order_by[..], &own.order_by].concat();
    Ok(WindowSpec {
        order_by,
        window_frame: own.window_frame.clone().or(base.window_frame),
        ..base
    })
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
            WindowSpec {
                window_name,
                partition_by: Vec::new(),
                order_by: Vec::new(),
                window_frame: None,
            }
        }
    };
    let WindowSpec { partition_by, order_by, window_frame, .. } =
        specification(scope, &own, scope.windows.len())?;
    let order = order_by
        .iter()
        .map(|it| sort(scope, bind(scope, &it.expr)?, it))
        .collect::<Result<Vec<_>>>()?;
    let mut window =
        Window { aggregate, partitions: partition_by.len(), ..Window::ordered(name, &order) };
    let (units, start) = window_frame
        .as_ref()
        .map_or((WindowFrameUnits::Range, &WindowFrameBound::Preceding(None)), |it| {
            (it.units, &it.start_bound)
        });
    let ends = [
        start,
        window_frame
            .as_ref()
            .and_then(|it| it.end_bound.as_ref())
            .unwrap_or(&WindowFrameBound::CurrentRow),
    ];
    if *ends[0] == WindowFrameBound::Following(None)
        || *ends[1] == WindowFrameBound::Preceding(None)
    {
        return Err(Error::new("42P20", "a frame cannot start after all rows, or end before them"));
    }
    match units {
        _ if aggregate.is_none() && !name.ends_with("_value") => {}
        WindowFrameUnits::Range if ends.iter().any(|it| offset_of(it).is_some()) => {
            let ([key], Some(_)) = (&order[..], aggregate) else {
                return refuse(
                    "RANGE with an offset, other than of an aggregate with one ORDER BY column,",
                );
            };
            // Wide enough that the ends are of the key's type, and cannot overflow.
            let wide = match &key.expr.kind {
                Type::Date => Type::Timestamp,
                Type::Float4 => Type::Float8,
                Type::Time => Type::Interval,
                kind => {
                    if kind.is_integer() {
                        Type::Numeric
                    } else {
                        kind.clone()
                    }
                }
            };
            let key = &Sort { expr: key.expr.clone().cast(&wide), ..key.clone() };
            arguments.push(Expr::sort_key(std::slice::from_ref(key)));
            for end in ends {
                arguments.push(Expr::sort_key(&[Sort {
                    expr: range_end(scope, key, end)?,
                    ..key.clone()
                }]));
            }
            window.range =
                Some(ends.map(|it| *it == WindowFrameBound::CurrentRow || offset_of(it).is_some()));
        }
        // Without an order all rows are peers.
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
    if let WindowFrameBound::Preceding(offset) | WindowFrameBound::Following(offset) = end {
        offset.as_deref()
    } else {
        None
    }
}

/// Null for a parameter of a statement that is only described.
fn offset(scope: &Scope, syntax: &ast::Expr, kind: &Type) -> Result<Value<'static>> {
    let value = expect(scope, bind(scope, syntax)?, kind, "a frame's offset")?
        .value("a frame's offset", &scope.binder.context)?;
    let is_wrong = match &value {
        Value::Null => !syntax.to_string().starts_with('$'),
        Value::Interval(it) => it.span() < 0,
        _ => output(&value, kind, &scope.binder.context)?.starts_with(['-', 'N']),
    };
    if is_wrong {
        Err(Error::new("22013", "a frame's offset must not be null or negative"))
    } else {
        Ok(value)
    }
}

/// The value of the key at one end of a `RANGE`. Days are those of the session's zone.
fn range_end(scope: &Scope, key: &Sort, end: &WindowFrameBound) -> Result<Expr> {
    let Some(syntax) = offset_of(end) else { return Ok(key.expr.clone()) };
    let kind = match &key.expr.kind {
        Type::Timestamp | Type::Timestamptz | Type::Interval => &Type::Interval,
        Type::Numeric | Type::Float8 => &key.expr.kind,
        other => return refuse(format!("RANGE with an offset over type {other}")),
    };
    let operator =
        if matches!(end, WindowFrameBound::Following(_)) == key.ascends { "+" } else { "-" };
    apply(
        scope,
        operator,
        vec![key.expr.clone(), Expr::constant(offset(scope, syntax, kind)?, kind.clone())],
    )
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
            WindowFrameBound::CurrentRow => (Bound::CurrentRow, 0),
            WindowFrameBound::Preceding(_) => {
                (Bound::Preceding(scalar), -count.unwrap_or(i64::MAX))
            }
            WindowFrameBound::Following(_) => (Bound::Following(scalar), count.unwrap_or(i64::MAX)),
        })
    };
    let (start, end) = (bound(ends[0])?, bound(ends[1])?);
    let units = match units {
        _ if start.1 > end.1 => return refuse("a frame that ends before it starts"),
        WindowFrameUnits::Rows => Units::Rows,
        WindowFrameUnits::Range => Units::Range,
        WindowFrameUnits::Groups => Units::Groups,
    };
    Ok(WindowFrame::new_bounds(units, start.0, end.0))
}
