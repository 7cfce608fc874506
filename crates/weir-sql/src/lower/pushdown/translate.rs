//! Expressions in ClickHouse's SQL. Only those are translated that give the same value there and
//! cannot fail, so their order does not matter, and no error can show another project's data.

use std::cell::RefCell;
use std::collections::BTreeSet;

use uuid::Uuid;
use weir_sql_functions::{Callee, Operation, Type, Value, Zone, cast, functions};

use super::sql::{Form, Sql, literal, name, quoted, type_name, uuid_of};
use super::time;
use crate::Extra;
use crate::lower::extras::ExtraColumn;
use crate::lower::operators::Lowering;
use crate::rel::{Column, Expr, Ids, Op, Rel, callee};

/// Beyond these an expression stays in Weir, since ClickHouse's parser has limits and its planner is slow.
const MAX_DEPTH: usize = 32;
const MAX_BYTES: usize = 1 << 20;
const MAX_CALLS: usize = 2_000;
/// Each uses its argument several times, and ClickHouse expands every use.
const MAX_CALENDAR_CALLS: u8 = 2;
const MAX_PATTERN_BYTES: usize = 1_000;

/// A property as `->>` gives it.
pub(super) struct PropertyText {
    pub json: String,
    /// Right unless the value `is_nested`: an object or an array, which only Weir can print.
    pub scalar: String,
    pub is_nested: String,
}

#[derive(Clone, Copy)]
pub(super) struct Translator<'a> {
    lowering: &'a Lowering<'a>,
    depth: usize,
    local: Option<&'a Sql>,
    /// If set, properties are taken for scalars, and this gets the tests that they are not.
    assumptions: Option<&'a RefCell<BTreeSet<String>>>,
}

/// A call of the overload with these argument types.
pub(super) fn function(name: &str, arguments: Vec<Expr>, kind: Type) -> Option<Expr> {
    let types = Vec::from_iter(arguments.iter().map(|it| it.kind.clone()));
    let overload = functions::named(name).into_iter().find(|it| it.parameters[..] == types)?;
    Some(Expr::call(callee(&overload)?, arguments, kind))
}

impl<'a> Translator<'a> {
    pub fn new(lowering: &'a Lowering<'a>) -> Self {
        Self { lowering, depth: 0, local: None, assumptions: None }
    }

    pub fn constant(self, expr: &Expr) -> Option<Value<'static>> {
        self.lowering.constant(expr)
    }

    pub fn exact(self, expr: &Expr) -> Option<Sql> {
        let inner = Self { depth: self.depth + 1, ..self };
        let kind = type_name(&expr.kind).filter(|_| self.depth < MAX_DEPTH)?;
        let sql = match (&expr.op, &expr.arguments[..]) {
            _ if expr.is_constant() => Sql::new(match self.lowering.constant(expr)? {
                Value::Null => format!("CAST(NULL, 'Nullable({kind})')"),
                value => literal(&value, Form::Plain)?,
            }),
            (Op::Column(_), _) => self.selectable(expr)?,
            (Op::Scalar(Operation::Local), _) => self.local?.clone(),
            (Op::Scalar(Operation::Let), [value, body]) => {
                Translator { local: Some(&inner.exact(value)?), ..inner }.exact(body)?
            }
            (Op::Scalar(Operation::Function(it)), _) => inner.call(it.name, expr)?,
            (Op::Scalar(Operation::Any(Callee { name: "=", .. })), [value, list]) => {
                Sql::new(inner.among(value, list)?)
            }
            (Op::Scalar(operation), all) => {
                let parts = all.iter().map(|it| Some(inner.exact(it)?.plain()));
                let parts = parts.collect::<Option<Vec<_>>>()?;
                Sql::new(match operation {
                    Operation::And => format!("({})", parts.join(" AND ")),
                    Operation::Or => format!("({})", parts.join(" OR ")),
                    Operation::Coalesce => format!("coalesce({})", parts.join(", ")),
                    Operation::Case if all.len() % 2 == 0 => {
                        format!("multiIf({}, NULL)", parts.join(", "))
                    }
                    Operation::Case => format!("multiIf({})", parts.join(", ")),
                    _ => return None,
                })
            }
            _ => return None,
        };
        (sql.text.len() <= MAX_BYTES && sql.text.matches('(').count() <= MAX_CALLS).then_some(sql)
    }

    /// Like [`Self::exact`], but a column may have any type.
    pub fn selectable(self, expr: &Expr) -> Option<Sql> {
        let Some(column) = expr.column() else { return self.exact(expr) };
        let (text, form) = match (&*column.name, &column.kind) {
            _ if self.key_of(column).is_some() => {
                (format!("nullIf({}, '')", name(column)), Form::Plain)
            }
            ("uuid" | "person_id", _) => (name(column), Form::Uuid),
            (_, Type::Timestamptz) => (name(column), Form::DateTime),
            (_, Type::Int8) => (format!("toInt64({})", name(column)), Form::Plain),
            _ => (name(column), Form::Plain),
        };
        let is_event_time =
            form == Form::DateTime && matches!(&*column.name, "timestamp" | "received_at");
        Some(Sql { text, form, calendar_calls: if is_event_time { MAX_CALENDAR_CALLS } else { 0 } })
    }

    /// A test that each row passes for which `condition` is true.
    pub fn necessary(self, condition: &Expr) -> Option<String> {
        let assumptions = RefCell::default();
        let test = Translator { assumptions: Some(&assumptions), ..self }.exact(condition)?.text;
        Some(assumptions.take().iter().fold(test, |test, it| format!("({test} OR {it})")))
    }

    fn call(self, function: &str, expr: &Expr) -> Option<Sql> {
        let plain = |it: &Expr| Some(self.exact(it)?.plain());
        Some(Sql::new(match (function, &expr.arguments[..]) {
            ("=" | "<>" | "<" | "<=" | ">" | ">=", [a, b]) => self.comparison(function, a, b)?,
            ("IS NOT DISTINCT FROM", [a, b]) => {
                format!(
                    "ifNull({}, isNull({}) AND isNull({}))",
                    self.comparison("=", a, b)?,
                    plain(a)?,
                    plain(b)?
                )
            }
            ("NOT", [only]) => format!("(NOT {})", plain(only)?),
            ("IS NULL", [only]) => match self.text_of_property(only) {
                Some(text) => format!("(ifNull({}, '') IN ('', 'null'))", text.json),
                // ClickHouse has no null array, so only a `CASE` around one can be null.
                None => format!("isNull({})", self.selectable(only)?.text),
            },
            ("#>>", _) => {
                let text = self.text_of_property(expr)?;
                self.assumptions?.borrow_mut().insert(text.is_nested);
                text.scalar
            }
            ("~~" | "!~~", [text, pattern]) => {
                let Value::Text(pattern) = self.lowering.constant(pattern)? else { return None };
                // The two differ in what a backslash escapes.
                if pattern.contains(['\\', '\0']) || pattern.len() > MAX_PATTERN_BYTES {
                    return None;
                }
                let test = if function == "~~" { "like" } else { "notLike" };
                format!("{test}({}, {})", plain(text)?, quoted(&pattern))
            }
            ("starts_with", [text, start]) => {
                format!("startsWith({}, {})", plain(text)?, plain(start)?)
            }
            ("||", [a, b]) => format!("concat({}, {})", plain(a)?, plain(b)?),
            ("length" | "char_length", [text]) => format!("toInt64(lengthUTF8({}))", plain(text)?),
            ("epoch_us", [time]) => plain(time)?,
            ("CAST", [only])
                if cast::is_relabeling(&only.kind, &expr.kind)
                    || only.kind.is_integer() && expr.kind == Type::Int8 =>
            {
                return self.exact(only);
            }
            _ => return self.calendar(function, expr),
        }))
    }

    fn calendar(self, function: &str, expr: &Expr) -> Option<Sql> {
        let text = |it: &Expr| match self.lowering.constant(it)? {
            Value::Text(text) => Some(text),
            _ => None,
        };
        let (at, zone) = match (function, &expr.arguments[..]) {
            ("CAST", [at]) | ("date_trunc", [_, at]) => (at, None),
            ("timezone", [zone, at]) | ("date_trunc", [_, at, zone]) => (at, Some(zone)),
            _ => return None,
        };
        let zone = match (zone, &at.kind) {
            (Some(name), Type::Timestamptz) => Zone::named(&text(name)?).ok()?,
            (None, Type::Timestamptz) => self.lowering.context.zone.clone(),
            (None, Type::Timestamp) => Zone::NONE,
            _ => return None,
        };
        let at = self.exact(at)?;
        let (calendar_calls, at) = (at.calendar_calls.checked_sub(1)?, at.plain());
        let sql = match (function, &expr.kind) {
            ("date_trunc", _) => time::truncated(&text(&expr.arguments[0])?, &at, &zone)?,
            (_, Type::Timestamp) => time::to_local(&at, &zone),
            (_, Type::Date) => time::to_date(&time::to_local(&at, &zone)),
            _ => return None,
        };
        Some(Sql { calendar_calls, ..Sql::new(sql) })
    }

    /// `value`, to be tested for equality with these constants. A nested property equals none of them
    /// unless one looks like it.
    fn for_equality(self, value: &Expr, constants: &[Value]) -> Option<Sql> {
        let is_nested = |it: &Value| matches!(it, Value::Text(it) if it.starts_with(['{', '[']));
        match self.text_of_property(value) {
            Some(text) if !constants.iter().any(is_nested) => Some(Sql::new(text.scalar)),
            _ => self.exact(value),
        }
    }

    fn comparison(self, operator: &str, a: &Expr, b: &Expr) -> Option<String> {
        let is_equality = matches!(operator, "=" | "<>");
        if type_name(&a.kind)? != type_name(&b.kind)?
            || a.kind.category() == 'D' && a.kind != b.kind
        {
            return None;
        }
        let side = |own: &Expr, other: &Expr| match self.lowering.constant(other) {
            Some(constant) if is_equality => self.for_equality(own, &[constant]),
            _ => self.exact(own),
        };
        let (left, right) = (side(a, b)?, side(b, a)?);
        let form = if left.form == Form::Plain { right.form } else { left.form };
        let in_form = |sql: &Sql, expr: &Expr| match sql.form == form {
            _ if form == Form::Uuid && !is_equality => None,
            true => Some(sql.text.clone()),
            false => literal(&self.lowering.constant(expr)?, form),
        };
        let (a, b) =
            in_form(&left, a).zip(in_form(&right, b)).unwrap_or((left.plain(), right.plain()));
        Some(format!("({a} {operator} {b})"))
    }

    fn among(self, value: &Expr, list: &Expr) -> Option<String> {
        if list.kind != Type::Array(value.kind.clone().into()) {
            return None;
        }
        if let (Some(list), Some(Value::Text(text))) =
            (list.column(), self.lowering.constant(value))
        {
            return Some(format!("has({}, {})", name(list), quoted(&text)));
        }
        let Value::List(items) =
            self.lowering.constant(list).filter(|it| *it != Value::list([""; 0]))?
        else {
            return None;
        };
        // Without their casts, ClickHouse parses the items as one literal.
        let item = |it: &Value| match it {
            Value::Int(number) => Some(number.to_string()),
            _ => literal(it, Form::Plain),
        };
        let list = items.iter().map(item).collect::<Option<Vec<_>>>()?.join(", ");
        let value = self.for_equality(value, &items)?;
        let are_uuids = value.form == Form::Uuid && items.iter().all(|it| uuid_of(it).is_some());
        Some(format!("({} IN ({list}))", if are_uuids { value.text } else { value.plain() }))
    }

    /// The ids to which `condition` restricts a column.
    pub fn ids_allowed(self, column: &Column, condition: &Expr) -> Option<Vec<Uuid>> {
        let (Op::Scalar(Operation::Function(test) | Operation::Any(test)), [a, b]) =
            (&condition.op, &condition.arguments[..])
        else {
            return None;
        };
        let (_, other) = [(a, b), (b, a)].into_iter().find(|it| it.0.column() == Some(column))?;
        Some(match self.lowering.constant(other).filter(|_| test.name == "=")? {
            Value::List(items) => items.iter().filter_map(uuid_of).collect(),
            only => Vec::from_iter(uuid_of(&only)),
        })
    }

    /// If a column has the JSON of one property, the key of that.
    pub fn key_of(self, column: &Column) -> Option<String> {
        match self.lowering.extras.find(column)?.extra {
            Extra::Path { mut keys, .. } => keys.pop(),
            Extra::PersonBytes => None,
        }
    }

    pub fn text_of_property(self, expr: &Expr) -> Option<PropertyText> {
        let (Some("#>>"), [json, steps]) = (expr.function(), &expr.arguments[..]) else {
            return None;
        };
        self.key_of(json.column()?)
            .filter(|_| self.lowering.constant(steps) == Some(Value::list([""; 0])))?;
        let json = name(json.column()?);
        let scalar = format!(
            "multiIf(startsWith({json}, '\"'), if(position({json}, '\\\\') = 0, substring({json}, 2, -1), \
             JSONExtractString({json})), {json} IN ('', 'null'), NULL, {json})"
        );
        Some(PropertyText { scalar, is_nested: format!("(left({json}, 1) IN ('{{', '['))"), json })
    }

    /// The value at a path of `properties`. ClickHouse gives the first key's, and Weir goes on from there.
    pub fn path(self, properties: &Column, keys: &[String], as_text: bool) -> Expr {
        let first = Extra::Path { keys: keys[..1].into(), as_text: false };
        let step = |json: Expr, key: &String| {
            let mut member =
                Expr::named("->", vec![json, Expr::constant(&**key, Type::Text)], Type::Jsonb);
            if let Op::Scalar(Operation::Function(it)) = &mut member.op {
                it.normalizes = false;
            }
            member
        };
        let json =
            keys[1..].iter().fold(self.lowering.extras.column(properties, first).expr(), step);
        let no_steps = Expr::constant(Value::list([""; 0]), Type::Array(Type::Text.into()));
        if as_text { Expr::named("#>>", vec![json, no_steps], Type::Text) } else { json }
    }

    /// Makes `expr` read single properties of `from` wherever it can.
    pub fn with_properties(self, expr: &Expr, from: &Rel) -> Expr {
        self.with_first_keys(&self.lowering.with_paths(expr, std::slice::from_ref(from)))
    }

    fn with_first_keys(self, expr: &Expr) -> Expr {
        match expr.column().and_then(|it| self.lowering.extras.find(it)) {
            Some(ExtraColumn { source, extra: Extra::Path { keys, as_text }, .. }) => {
                self.path(&source, &keys, as_text).placed(expr.at)
            }
            _ => expr.map_arguments(|it| self.with_first_keys(it)),
        }
    }

    /// The alias and the key of each of a table's properties among `ids`.
    pub fn properties_of(self, table: &Rel, ids: &Ids) -> Vec<(String, String)> {
        let all = self.lowering.extras.needed_from(table, ids).into_iter();
        all.filter_map(|it| Some((name(&it.column), self.key_of(&it.column)?))).collect()
    }

    pub fn reads_only(self, expr: &Expr, from: &Rel) -> bool {
        let (ids, mut own) = (expr.ids(), from.ids());
        own.extend(self.lowering.extras.needed_from(from, &ids).iter().map(|it| it.column.id));
        !ids.is_empty() && ids.is_subset(&own)
    }
}
