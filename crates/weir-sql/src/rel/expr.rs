//! An expression whose names and types are resolved.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::atomic::{AtomicUsize, Ordering};

use datafusion::logical_expr::WindowFrame;
use weir_sql_functions::order::{is_comparable, is_plain};
use weir_sql_functions::{
    Body, Callee, Error, Fold, Operation, Overload, Position, Result, RowOrder, Type, Value, cast,
    forms, functions,
};

use super::{Items, Subquery};

/// Functions that cannot fail, so they may be evaluated before the conditions that guard them.
const INFALLIBLE: [&str; 23] = [
    "=",
    "<>",
    "<",
    "<=",
    ">",
    ">=",
    "->",
    "->>",
    "#>",
    "#>>",
    "?",
    "?|",
    "?&",
    "@>",
    "NOT",
    "IS NULL",
    "IS NOT DISTINCT FROM",
    "KEY",
    "PERSON_BYTES",
    "ANY",
    "lower",
    "jsonb_typeof",
    "pg_input_is_valid",
];

/// A column. Its id is unique in the statement, so an expression means the same wherever it moves.
#[derive(Clone, Debug)]
pub(crate) struct Column {
    pub id: usize,
    pub name: Rc<str>,
    pub kind: Type,
}

pub(crate) type Ids = BTreeSet<usize>;

#[derive(Clone, Debug)]
pub(crate) struct Expr {
    pub op: Op,
    pub arguments: Vec<Expr>,
    pub kind: Type,
    pub at: Option<Position>,
}

/// What an expression node does. The variants after `Scalar` cannot be compiled: each must first be
/// replaced by a column of the operator that evaluates it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Op {
    Column(Column),
    Constant(Value<'static>),
    /// A parameter such as `$1` whose type is unknown. It becomes a constant once it has a type.
    Parameter(usize),
    Scalar(Operation),
    /// An aggregate call. The first argument is its `FILTER` condition.
    Aggregate(Aggregate),
    /// A window call. Its arguments are the function's, the partition keys, then the sort keys.
    Window(Box<Window>),
    /// A set-returning call, which gives a row for each element of its array argument.
    Rows,
    Grouping,
    Subquery(Rc<Subquery>),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Aggregate {
    pub name: &'static str,
    pub fold: Fold,
    pub takes_null: bool,
    pub order: RowOrder,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Window {
    pub name: &'static str,
    pub aggregate: Option<Aggregate>,
    pub partitions: usize,
    /// Whether each key ascends, and whether its nulls are first.
    pub order: Vec<(bool, bool)>,
    pub frame: WindowFrame,
    /// For a `RANGE` frame with an offset: whether its start and its end are bounded. The call's
    /// last three arguments are then the sort keys of the row, the frame's start and its end.
    pub range: Option<[bool; 2]>,
}

#[derive(Clone, Debug)]
pub(crate) struct Sort {
    pub expr: Expr,
    pub ascends: bool,
    pub nulls_first: bool,
}

impl Window {
    /// A window with no `PARTITION BY`, whose frame is all rows.
    pub fn ordered(name: &'static str, order: &[Sort]) -> Self {
        let order = order.iter().map(|it| (it.ascends, it.nulls_first)).collect();
        let frame = WindowFrame::new(None);
        Self { name, aggregate: None, partitions: 0, order, frame, range: None }
    }
}

impl PartialEq for Column {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl Aggregate {
    pub fn new(overload: &Overload, fold: Fold) -> Self {
        Self { name: overload.name, fold, takes_null: overload.is("lax"), order: RowOrder::Arrival }
    }
}

impl PartialEq for Aggregate {
    fn eq(&self, other: &Self) -> bool {
        (self.name, self.order) == (other.name, other.order)
    }
}

impl PartialEq for Expr {
    fn eq(&self, other: &Self) -> bool {
        (&self.op, &self.kind, &self.arguments) == (&other.op, &other.kind, &other.arguments)
    }
}

impl Sort {
    pub fn ascending(expr: Expr) -> Self {
        Self { expr, ascends: true, nulls_first: false }
    }
}

impl Column {
    pub fn new(name: &str, kind: Type) -> Self {
        static NEXT: AtomicUsize = AtomicUsize::new(1);
        Self { id: NEXT.fetch_add(1, Ordering::Relaxed), name: name.into(), kind }
    }

    pub fn copy(&self) -> Self {
        Self::new(&self.name, self.kind.clone())
    }

    pub fn expr(&self) -> Expr {
        Expr::new(Op::Column(self.clone()), Vec::new(), self.kind.clone())
    }
}

pub(crate) fn callee(overload: &Overload) -> Option<Callee> {
    let Body::Scalar(body) = overload.body else { return None };
    let (takes_null, is_volatile) = (overload.is("lax"), overload.is("volatile"));
    let normalizes = overload.returns == Type::Jsonb;
    Some(Callee { name: overload.name, body, takes_null, is_volatile, normalizes })
}

impl Expr {
    pub fn new(op: Op, arguments: Vec<Self>, kind: Type) -> Self {
        Self { op, arguments, kind, at: None }
    }

    pub fn constant(value: impl Into<Value<'static>>, kind: Type) -> Self {
        Self::new(Op::Constant(value.into()), Vec::new(), kind)
    }

    pub fn null(kind: Type) -> Self {
        Self::constant(Value::Null, kind)
    }

    pub fn truth(value: bool) -> Self {
        Self::constant(value, Type::Bool)
    }

    pub fn number(value: i64) -> Self {
        Self::constant(value, Type::Int8)
    }

    pub fn call(callee: Callee, arguments: Vec<Self>, kind: Type) -> Self {
        Self::new(Op::Scalar(Operation::Function(callee)), arguments, kind)
    }

    /// Builds a call of the first overload of `name`, which must work for all types, as `=` does.
    pub fn named(name: &str, arguments: Vec<Self>, kind: Type) -> Self {
        let overload = &functions::named(name)[0];
        if let Body::Aggregate(fold) = overload.body {
            let op = Op::Aggregate(Aggregate::new(overload, fold));
            return Self::new(op, [vec![Self::truth(true)], arguments].concat(), kind);
        }
        Self::call(
            callee(overload).expect("the planner names only functions in Rust"),
            arguments,
            kind,
        )
    }

    /// Makes an aggregate order its rows by the sort key that is its last argument.
    pub fn with_row_order(mut self, order: RowOrder) -> Self {
        if let Op::Aggregate(aggregate) = &mut self.op {
            aggregate.order = order;
        }
        self
    }

    /// A window function without arguments, such as `rank`, over all rows in this order.
    pub fn ranking(name: &'static str, order: &[Sort]) -> Self {
        let keys = order.iter().map(|it| it.expr.clone()).collect();
        Self::new(Op::Window(Box::new(Window::ordered(name, order))), keys, Type::Int8)
    }

    pub fn coalesce(arguments: Vec<Self>) -> Self {
        let kind = arguments[0].kind.clone();
        Self::new(Op::Scalar(Operation::Coalesce), arguments, kind)
    }

    pub fn compare(self, operator: &str, other: Self) -> Self {
        Self::named(operator, vec![self, other], Type::Bool)
    }

    pub fn connect(operation: Operation, all: impl IntoIterator<Item = Self>) -> Self {
        let (neutral, op) = (Self::truth(operation == Operation::And), Op::Scalar(operation));
        let flat = all.into_iter().flat_map(|it| if it.op == op { it.arguments } else { vec![it] });
        let mut flat = Vec::from_iter(flat.filter(|it| *it != neutral));
        if flat.len() > 1 { Self::new(op, flat, Type::Bool) } else { flat.pop().unwrap_or(neutral) }
    }

    pub fn all(conditions: impl IntoIterator<Item = Self>) -> Self {
        Self::connect(Operation::And, conditions)
    }

    pub fn conjuncts(self) -> Vec<Self> {
        if self.op == Op::Scalar(Operation::And) { self.arguments } else { vec![self] }
    }

    pub fn negated(self) -> Self {
        Self::call(forms::NOT, vec![self], Type::Bool)
    }

    pub fn null_test(self) -> Self {
        Self::call(forms::IS_NULL, vec![self], Type::Bool)
    }

    pub fn same(self, other: Self) -> Self {
        Self::call(forms::SAME, vec![self, other], Type::Bool)
    }

    /// `CASE`, from pairs of a condition and its result, and then any `ELSE` result.
    pub fn case(arguments: Vec<Self>) -> Self {
        let kind = arguments[1].kind.clone();
        Self::new(Op::Scalar(Operation::Case), arguments, kind)
    }

    /// Casts the expression to `to`. Its type must be known, and that cast must exist.
    pub fn cast(self, to: &Type) -> Self {
        let at = self.at;
        if self.kind == *to {
            return self;
        }
        Self::call(forms::CAST, vec![self], to.clone()).placed(at)
    }

    pub fn field(self, index: usize, kind: Type) -> Self {
        Self::call(forms::ITEM, vec![self, Self::number(index as i64 + 1)], kind)
    }

    /// The value that DataFusion sorts, groups and joins by in place of this expression.
    pub fn key(self) -> Result<Self> {
        if !is_comparable(&self.kind) {
            let message = format!("values of type {} cannot be compared", self.kind);
            return Err(Error::new("42883", message).hint("Cast to jsonb").at(self.at));
        }
        let kind = if self.kind.is_float() { self.kind.clone() } else { Type::Bytea };
        Ok(if is_plain(&self.kind) { self } else { Self::call(forms::KEY, vec![self], kind) })
    }

    pub fn sort_key(order: &[Sort]) -> Self {
        let arguments = order
            .iter()
            .flat_map(|it| [it.expr.clone(), Self::truth(it.ascends), Self::truth(it.nulls_first)]);
        Self::call(forms::SORT_KEY, arguments.collect(), Type::Bytea)
    }

    pub fn placed(self, at: Option<Position>) -> Self {
        Self { at: self.at.or(at), ..self }
    }

    pub fn function(&self) -> Option<&'static str> {
        if let Op::Scalar(Operation::Function(it)) = &self.op { Some(it.name) } else { None }
    }

    pub fn column(&self) -> Option<&Column> {
        if let Op::Column(it) = &self.op { Some(it) } else { None }
    }

    pub fn find(&self, is_it: &impl Fn(&Self) -> bool) -> Option<&Self> {
        if is_it(self) { Some(self) } else { self.arguments.iter().find_map(|it| it.find(is_it)) }
    }

    pub fn has(&self, is_it: impl Fn(&Op) -> bool) -> bool {
        self.find(&|it| is_it(&it.op)).is_some()
    }

    /// The columns that the expression reads, including through its subqueries.
    pub fn ids(&self) -> Ids {
        let mut ids = Ids::new();
        self.add_ids(&mut ids);
        ids
    }

    pub fn add_ids(&self, ids: &mut Ids) {
        match &self.op {
            Op::Column(it) => ids.extend([it.id]),
            Op::Subquery(it) => ids.extend(it.outer_ids()),
            _ => {}
        }
        self.arguments.iter().for_each(|it| it.add_ids(ids));
    }

    pub fn is_volatile(&self) -> bool {
        self.has(|op| matches!(op, Op::Scalar(Operation::Function(it)) if it.is_volatile))
    }

    pub fn can_fail(&self) -> bool {
        let is_risky = |it: &Self| match it.function() {
            Some("CAST") => !cast::is_relabeling(&it.arguments[0].kind, &it.kind),
            Some("~~" | "~~*" | "~" | "!~") => {
                it.arguments.get(1).is_some_and(|it| !it.is_constant())
            }
            name => name.is_some_and(|it| !INFALLIBLE.contains(&it)),
        };
        !self.is_constant() && (is_risky(self) || self.arguments.iter().any(Self::can_fail))
    }

    pub fn is_constant(&self) -> bool {
        let varies = |op: &Op| {
            !matches!(op, Op::Constant(_) | Op::Scalar(_)) || *op == Op::Scalar(Operation::Local)
        };
        !self.has(varies) && !self.is_volatile()
    }

    /// Replaces each outermost part that `is_it` accepts by a column, and adds the pair to `taken`.
    pub fn extract(&mut self, is_it: &impl Fn(&Self) -> bool, taken: &mut Items) {
        if !is_it(self) {
            return self.arguments.iter_mut().for_each(|it| it.extract(is_it, taken));
        }
        *self = self.intern(taken).expr().placed(self.at);
    }

    /// The column of `items` that computes this expression. One is added if there is none.
    pub fn intern(&self, items: &mut Items) -> Column {
        let known = items.iter().position(|it| it.1 == *self && !self.is_volatile());
        items.extend(
            known.is_none().then(|| (Column::new("value", self.kind.clone()), self.clone())),
        );
        items[known.unwrap_or(items.len() - 1)].0.clone()
    }
}
