//! The notation in which SQL functions are defined.
//!
//! `"ceil ceiling(T) T, flag; T: float8 numeric"` gives a function's names, parameters, result and
//! flags, then the types for `T`, each of which makes an overload. A parameter ends in `?` if it is
//! optional, and the last in `...` if it repeats. Named result columns are `key:text value:json`.
//! `J` stands for `jsonb` in a function whose name has that word, and otherwise for `json`.
//!
//! | Flag | Meaning |
//! | --- | --- |
//! | `lax` | Accepts null arguments. Without it, a null gives null, or an aggregate skips the row |
//! | `set` | It returns rows, which its body gives as a list |
//! | `within` | An aggregate whose last parameter comes from `WITHIN GROUP` |
//! | `ctype` | It depends on the case or class of the letters in its first argument |
//! | `volatile` | Each call may give another value |
//! | `server` | Its result depends on the server or the time, so it may differ from PostgreSQL's |
//! | `own` | PostgreSQL 15 has no such function |

use std::sync::Arc;

use crate::json::Json;
use crate::numeric::Numeric;
use crate::{Context, Interval, Result, Type, Value};

pub type Scalar = fn(&Call, &[Value]) -> Result<Value<'static>>;

/// The steps of an aggregate. A group's state starts as null, and `merge` never gets a null state.
#[derive(Clone, Copy, Debug)]
pub struct Fold {
    pub add: fn(&Call, &mut Value<'static>, &[Value]) -> Result<()>,
    pub merge: fn(&Call, &mut Value<'static>, &Value<'static>) -> Result<()>,
    pub finish: fn(&Call, &Value<'static>) -> Result<Value<'static>>,
}

#[derive(Clone, Copy, Debug)]
pub enum Body {
    Scalar(Scalar),
    /// A body written as a SQL expression, in which `$1`, `$2` and so on are the arguments.
    Sql(&'static str),
    Aggregate(Fold),
    /// DataFusion's window function of the same name.
    Window,
}

/// One place in a statement where a function is called.
#[derive(Clone, Debug)]
pub struct Call {
    pub name: &'static str,
    pub types: Vec<Type>,
    pub returns: Type,
    pub context: Arc<Context>,
}

pub(crate) struct Definition(pub &'static str, pub Body);

/// One concrete signature of a function: a single name, with a single type in the place of `T`.
#[derive(Clone, Debug)]
pub struct Overload {
    pub name: &'static str,
    pub parameters: Vec<Type>,
    pub required: usize,
    pub is_variadic: bool,
    pub returns: Type,
    /// The name of a set-returning function's only column, if that differs from the function's name.
    pub column: Option<&'static str>,
    flags: &'static str,
    pub body: Body,
}

impl Overload {
    pub fn is(&self, flag: &str) -> bool {
        self.flags.split(", ").any(|it| it == flag)
    }
}

impl Definition {
    pub fn names(&self) -> impl Iterator<Item = &'static str> + use<> {
        let end = memchr::memchr(b'(', self.0.as_bytes()).expect("a signature has parameters");
        self.0[..end].split(' ')
    }

    pub fn overloads(&self, name: &'static str) -> impl Iterator<Item = Overload> {
        let (signature, variants) = self.0.split_once("; T: ").unwrap_or((self.0, ""));
        let rest = signature.split_once('(').and_then(|it| it.1.split_once(") "));
        let (parameters, rest) = rest.expect("a signature has a result");
        let (result, flags) = rest.split_once(", ").unwrap_or((rest, ""));
        let json = if name.contains("jsonb") { "jsonb" } else { "json" };
        variants.split(' ').map(move |variant| {
            let spell =
                |it: &str| it.trim_end_matches(['?', '.']).replace('T', variant).replace('J', json);
            let parse = |written: &str| match &*spell(written) {
                "any" => Type::Any,
                "anyelement" => Type::AnyElement,
                "anyarray" => Type::AnyArray,
                name => Type::parse(name).expect("a signature has known types").0,
            };
            let columns = Vec::from_iter(result.split(' ').filter_map(|it| it.split_once(':')));
            let fields = || columns.iter().map(|it| (it.0.into(), parse(it.1))).collect();
            let (returns, column) = match columns[..] {
                [] => (parse(result), None),
                [(name, kind)] => (parse(kind), Some(name)),
                _ => (Type::Record(fields()), None),
            };
            let written = || parameters.split_terminator(", ");
            let is_required = |it: &&str| !it.ends_with('?') && !it.ends_with("?...");
            Overload {
                name,
                parameters: written().map(parse).collect(),
                required: written().filter(is_required).count(),
                is_variadic: parameters.ends_with("..."),
                returns,
                column,
                flags,
                body: self.1,
            }
        })
    }
}

/// Defines a function by a closure, which may take the [`Call`] before its arguments.
macro_rules! f {
    ($signature:literal, |$($name:ident: $type:ty),+| $body:expr) => {
        f!($signature, |_call, $($name: $type),+| $body)
    };
    ($signature:literal, |$call:ident $(, $name:ident: $type:ty)*| $body:expr) => {
        $crate::definition::Definition($signature, $crate::Body::Scalar(|$call, arguments| {
            let mut _arguments: &[$crate::Value] = arguments;
            $(let $name: $type = $crate::definition::Argument::take(&mut _arguments);)*
            Ok($crate::Value::from($body))
        }))
    };
}

pub(crate) const fn sql(signature: &'static str, expression: &'static str) -> Definition {
    Definition(signature, Body::Sql(expression))
}

pub(crate) type Number = Arc<Numeric>;
pub(crate) type List<'a> = &'a [Value<'static>];

/// A variadic parameter, which takes all the remaining arguments.
pub(crate) struct Rest<'a>(pub &'a [Value<'a>]);

pub(crate) trait Argument<'a> {
    fn take(arguments: &mut &'a [Value<'a>]) -> Self;
}

macro_rules! arguments {
    ($($type:ty: |$it:ident| $value:expr,)*) => {$(
        impl<'a> Argument<'a> for $type {
            #[inline]
            fn take(arguments: &mut &'a [Value<'a>]) -> Self {
                let $it = arguments.split_off_first().unwrap_or(&Value::Null);
                $value
            }
        }
    )*};
}

arguments! {
    &'a Value<'a>: |it| it,
    bool: |it| it.is_true(),
    i64: |it| it.int(),
    f64: |it| it.float(),
    &'a str: |it| it.str(),
    &'a [u8]: |it| it.bytes(),
    Json<'a>: |it| Json::new(it.str()),
    Number: |it| it.numeric(),
    Interval: |it| it.interval(),
    List<'a>: |it| it.items(),
}

/// An optional parameter, which is `None` if the argument is null or was left out.
impl<'a, T: Argument<'a>> Argument<'a> for Option<T> {
    fn take(arguments: &mut &'a [Value<'a>]) -> Self {
        if arguments.first()?.is_null() {
            arguments.split_off_first();
            return None;
        }
        Some(T::take(arguments))
    }
}

impl<'a> Argument<'a> for Rest<'a> {
    fn take(arguments: &mut &'a [Value<'a>]) -> Self {
        Self(std::mem::take(arguments))
    }
}
