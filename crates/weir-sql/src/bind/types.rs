//! Literals, parameters and casts.

use sqlparser::ast;
use weir_sql_functions::{
    Error, Interval, Result, Type, Value, bail, binary, cast, common_type, forms, input, refuse,
    sql_error,
};

use super::scope::Scope;
use crate::Parameter;
use crate::rel::{Expr, Op};

/// PostgreSQL's protocol counts parameters in 16 bits.
const MAX_PARAMETERS: usize = 65_535;

pub(super) fn literal(scope: &Scope, value: &ast::Value) -> Result<Expr> {
    use ast::Value::*;
    Ok(match value {
        Number(digits, false) => number(scope, digits)?,
        SingleQuotedString(text) | EscapedStringLiteral(text) | UnicodeStringLiteral(text) => {
            Expr::constant(&**text, Type::Unknown)
        }
        DollarQuotedString(text) => Expr::constant(&*text.value, Type::Unknown),
        Boolean(it) => Expr::truth(*it),
        Null => Expr::null(Type::Unknown),
        Placeholder(name) => parameter(scope, name)?,
        other => refuse!("the literal {}", Error::quoted(&other.to_string())),
    })
}

/// Binds a numeric literal as the first of `integer`, `bigint` and `numeric` that holds it.
pub(super) fn number(scope: &Scope, digits: &str) -> Result<Expr> {
    let read =
        |kind: Type| input(digits, &kind, &scope.binder.context).map(|it| Expr::constant(it, kind));
    read(Type::Int4).or_else(|_| read(Type::Int8)).or_else(|_| read(Type::Numeric))
}

fn parameter(scope: &Scope, name: &str) -> Result<Expr> {
    let number = name.strip_prefix('$').and_then(|it| it.parse::<usize>().ok());
    let Some(number @ 1..=MAX_PARAMETERS) = number else {
        bail!("42P02", "there is no parameter {}", Error::quoted(name))
    };
    let index = number - 1;
    if let Some(arguments) = scope.arguments {
        return Ok(arguments[index].clone());
    }
    let known = {
        let mut parameters = scope.binder.parameters.borrow_mut();
        let count = parameters.len().max(index + 1);
        parameters.resize(count, Parameter::default());
        parameters[index].kind.clone()
    };
    let open = Expr::new(Op::Parameter(index), Vec::new(), Type::Unknown);
    known.map_or(Ok(open.clone()), |kind| coerce(scope, open, &kind))
}

/// Casts `expr` to `to`; the cast must exist. An untyped literal or parameter is parsed as `to`.
pub(super) fn coerce(scope: &Scope, expr: Expr, to: &Type) -> Result<Expr> {
    let context = &scope.binder.context;
    let value = match &expr.op {
        _ if expr.kind != Type::Unknown => return Ok(expr.cast(to)),
        Op::Constant(Value::Text(text)) => input(text, to, context).map_err(|error| match to {
            Type::Jsonb => {
                error.hint("To compare a property with text, take it with ->> and not ->")
            }
            _ => error,
        }),
        Op::Parameter(index) => {
            let parameter = &mut scope.binder.parameters.borrow_mut()[*index];
            let kind = parameter.kind.get_or_insert(to.clone());
            let value = match &parameter.bytes {
                None => Ok(Value::Null),
                Some(bytes) if parameter.is_binary => binary::receive(bytes, kind, context),
                Some(bytes) => binary::receive(bytes, &Type::Text, context)
                    .and_then(|it| input(it.str(), kind, context)),
            };
            let known = Expr::constant(value.map_err(|error| error.at(expr.at))?, kind.clone());
            if !cast::exists(kind, to) {
                bail!("42P08", "inconsistent types deduced for parameter ${}", index + 1);
            }
            return Ok(known.cast(to));
        }
        _ => Ok(Value::Null),
    };
    Ok(Expr::constant(value.map_err(|error| error.at(expr.at))?, to.clone()).placed(expr.at))
}

/// Casts an expression to text if its type is still unknown.
pub(super) fn known(scope: &Scope, expr: Expr) -> Result<Expr> {
    if expr.kind == Type::Unknown { coerce(scope, expr, &Type::Text) } else { Ok(expr) }
}

/// Casts `expr` to `to`, the type that `clause` requires, or fails if that needs an explicit cast.
pub(super) fn expect(scope: &Scope, expr: Expr, to: &Type, clause: &str) -> Result<Expr> {
    if cast::is_implicit(&expr.kind, to) || expr.kind.is_number() && to.is_integer() {
        return coerce(scope, expr, to);
    }
    let error =
        sql_error!("42804", "argument of {clause} must be type {to}, not type {}", expr.kind);
    Err(error.hint(format!("Write (…)::{to}")).at(expr.at))
}

pub(super) fn unify(scope: &Scope, exprs: Vec<Expr>, clause: &str) -> Result<Vec<Expr>> {
    let kind = common_type(exprs.iter().map(|it| &it.kind)).map_err(|(first, second)| {
        let at = exprs.iter().find(|it| it.kind == second).and_then(|it| it.at);
        sql_error!("42804", "{clause} types {first} and {second} cannot be matched")
            .hint("Cast one to the other")
            .at(at)
    })?;
    exprs.into_iter().map(|it| coerce(scope, it, &kind)).collect()
}

pub(super) fn explicit(scope: &Scope, expr: Expr, written: &str, is_tried: bool) -> Result<Expr> {
    let (to, modifiers) = Type::parse(written)?;
    let modifiers = modifiers.into_iter().map(Expr::number);
    if !cast::exists(&expr.kind, &to) {
        let error = sql_error!("42846", "cannot cast type {} to {to}", expr.kind);
        return Err(match (expr.kind.category(), to.category()) {
            ('D' | 'T', 'N') => error.hint("For seconds, write extract(epoch FROM x)"),
            ('N', 'D') => error.hint("From seconds, write to_timestamp(x)"),
            _ if matches!(expr.kind, Type::Json | Type::Jsonb) => {
                error.hint("Take the value with ->> and not ->")
            }
            _ => error,
        });
    }
    if is_tried {
        let arguments = [known(scope, expr)?].into_iter().chain(modifiers);
        return Ok(Expr::call(forms::TRY_CAST, arguments.collect(), to));
    }
    let mut arguments = Vec::from_iter([coerce(scope, expr, &to)?].into_iter().chain(modifiers));
    Ok(if arguments.len() == 1 {
        arguments.remove(0)
    } else {
        Expr::call(forms::LIMIT, arguments, to)
    })
}

pub(super) fn interval(scope: &Scope, interval: &ast::Interval) -> Result<Expr> {
    use ast::DateTimeField::{Minute, Second};
    let ast::Expr::Value(value) = &*interval.value else { refuse!("that form of INTERVAL") };
    let text = literal(scope, &value.value)?.value("an interval", &scope.binder.context)?;
    let is_odd = (&interval.leading_field, &interval.last_field) == (&Some(Minute), &Some(Second));
    if is_odd || interval.leading_precision.or(interval.fractional_seconds_precision).is_some() {
        refuse!("INTERVAL with a precision, or with MINUTE TO SECOND,");
    }
    let last =
        interval.last_field.as_ref().or(interval.leading_field.as_ref()).map(|it| it.to_string());
    Ok(Expr::constant(Interval::parse(text.str(), last.as_deref())?, Type::Interval))
}
