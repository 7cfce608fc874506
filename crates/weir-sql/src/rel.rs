//! A tree of relational operators. Part of it may read columns of an outer query.

use std::cell::{Cell, OnceCell};
use std::ops::Deref;
use std::rc::Rc;
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use weir_sql_functions::order::is_plain;
use weir_sql_functions::{Result, Type, Value};

use crate::expr::{Column, Expr, Ids, Op, Sort};

/// A larger plan is not run again for a second reader, or it could double with each subquery.
pub(crate) const MAX_REPEATED_STEPS: usize = 16;

pub(crate) type Items = Vec<(Column, Expr)>;

#[derive(Clone, Debug)]
pub(crate) struct Rel(Rc<Node>);

#[derive(Debug)]
pub(crate) struct Node {
    pub step: Step,
    pub inputs: Vec<Rel>,
    pub columns: Vec<Column>,
    /// The columns of outer queries that it reads.
    pub outer: Ids,
    /// Whether running it twice gives the same rows.
    pub is_repeatable: bool,
    /// Whether it may have as many rows as there are events.
    pub is_large: bool,
    /// Whether it reads the last round of a recursive query.
    pub is_recursive: bool,
    pub is_volatile: bool,
    pub can_fail: bool,
    /// How many steps, projections aside, it adds to the engine's plan each time that it is read.
    pub size: usize,
}

#[derive(Clone, Debug)]
pub(crate) enum Step {
    Table {
        name: &'static str,
        is_large: bool,
    },
    Values(Vec<Vec<Value<'static>>>),
    /// From, to, and the step.
    Series([i64; 3]),
    /// Its rows have only these columns.
    Project(Items),
    Filter(Expr),
    Join(JoinKind, Expr),
    /// The keys, which are compared as they are stored, and the aggregates.
    Aggregate(Items, Items),
    Window(Items),
    /// The arrays side by side. A row without elements may be kept, with nulls.
    Unnest {
        arrays: Items,
        keeps_empty: bool,
    },
    Limit {
        order: Vec<Sort>,
        skip: usize,
        fetch: Option<usize>,
    },
    /// Its inputs have the same columns.
    Union,
    Shared(Rc<Shared>),
    /// The first round, and the next from [`Step::LastRound`] of the same name.
    Recursive {
        name: String,
        is_distinct: bool,
    },
    LastRound(String),
}

/// Rows that several parts of a plan read. They are held if they could differ from run to run.
#[derive(Debug, Default)]
pub(crate) struct Shared {
    pub readers: Cell<usize>,
    pub is_materialized: bool,
    pub held: OnceCell<Arc<dyn TableProvider>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum JoinKind {
    Inner,
    Left,
    Full,
    Semi,
    Anti,
}

impl Deref for Rel {
    type Target = Node;

    fn deref(&self) -> &Node {
        &self.0
    }
}

pub(crate) fn unchanged(columns: &[Column]) -> Items {
    columns.iter().map(|it| (it.clone(), it.expr())).collect()
}

impl Step {
    pub fn expressions(&self) -> Vec<&Expr> {
        match self {
            Self::Project(items) | Self::Window(items) | Self::Unnest { arrays: items, .. } => {
                items.iter().map(|it| &it.1).collect()
            }
            Self::Aggregate(keys, aggregates) => {
                keys.iter().chain(aggregates).map(|it| &it.1).collect()
            }
            Self::Filter(condition) | Self::Join(_, condition) => vec![condition],
            Self::Limit { order, .. } => order.iter().map(|it| &it.expr).collect(),
            _ => Vec::new(),
        }
    }

    fn is_repeatable(&self) -> bool {
        let is_exact = |(_, it): &(Column, Expr)| {
            matches!(&it.op, Op::Aggregate(it) if matches!(it.name, "count" | "min" | "max" | "sum" | "avg"))
                && !it.kind.is_float()
        };
        match self {
            Self::Limit { .. } | Self::Window(_) => false,
            Self::Aggregate(_, aggregates) if !aggregates.iter().all(is_exact) => false,
            _ => !self.expressions().iter().any(|it| it.is_volatile()),
        }
    }
}

impl Rel {
    pub fn leaf(step: Step, columns: Vec<Column>) -> Self {
        let is_large = matches!(
            step,
            Step::Table { is_large: true, .. } | Step::Series([_, (1_000_000..), _])
        );
        let is_recursive = matches!(step, Step::LastRound(_));
        Self(Rc::new(Node {
            step,
            inputs: Vec::new(),
            columns,
            outer: Ids::new(),
            is_repeatable: true,
            is_large,
            is_recursive,
            is_volatile: false,
            can_fail: false,
            size: 1,
        }))
    }

    pub fn one_row() -> Self {
        Self::leaf(Step::Values(vec![Vec::new()]), Vec::new())
    }

    pub fn new(step: Step, inputs: Vec<Self>) -> Self {
        let firsts = |items: &Items| Vec::from_iter(items.iter().map(|it| it.0.clone()));
        let columns = match &step {
            Step::Project(items) => firsts(items),
            Step::Aggregate(keys, aggregates) => [firsts(keys), firsts(aggregates)].concat(),
            Step::Window(items) | Step::Unnest { arrays: items, .. } => {
                [inputs[0].columns.clone(), firsts(items)].concat()
            }
            Step::Join(JoinKind::Inner | JoinKind::Left | JoinKind::Full, _) => {
                [&inputs[0].columns[..], &inputs[1].columns].concat()
            }
            _ => inputs[0].columns.clone(),
        };
        // Most of the catalog is empty, and tools join a dozen of its tables.
        let is_empty = match &step {
            Step::Aggregate(keys, _) if keys.is_empty() => false,
            Step::Union | Step::Join(JoinKind::Full, _) => inputs.iter().all(Self::is_empty),
            Step::Join(JoinKind::Inner | JoinKind::Semi, _) => inputs.iter().any(Self::is_empty),
            _ => inputs[0].is_empty(),
        };
        if is_empty {
            return Self::leaf(Step::Values(Vec::new()), columns);
        }
        let mut outer = Ids::new();
        step.expressions().iter().for_each(|it| it.add_ids(&mut outer));
        inputs.iter().flat_map(|it| &it.columns).for_each(|it| _ = outer.remove(&it.id));
        outer.extend(inputs.iter().flat_map(|it| &it.outer));
        let is_shared = matches!(&step, Step::Shared(it) if it.is_materialized);
        let is_reduced = matches!(step, Step::Aggregate(..) | Step::Limit { fetch: Some(_), .. });
        let is_finished = matches!(step, Step::Recursive { .. });
        Self(Rc::new(Node {
            is_repeatable: is_shared
                || step.is_repeatable() && inputs.iter().all(|it| it.is_repeatable),
            is_large: !is_reduced && inputs.iter().any(|it| it.is_large),
            is_volatile: step.expressions().iter().any(|it| it.is_volatile())
                || inputs.iter().any(|it| it.is_volatile),
            can_fail: step.expressions().iter().any(|it| it.can_fail())
                || inputs.iter().any(|it| it.can_fail),
            size: if is_shared {
                1
            } else {
                inputs.iter().fold(usize::from(!matches!(step, Step::Project(_))), |sum, it| {
                    sum.saturating_add(it.size)
                })
            },
            is_recursive: !is_finished && inputs.iter().any(|it| it.is_recursive),
            step,
            inputs,
            columns,
            outer,
        }))
    }

    pub fn address(&self) -> *const Node {
        Rc::as_ptr(&self.0)
    }

    fn is_empty(&self) -> bool {
        matches!(&self.step, Step::Values(rows) if rows.is_empty())
    }

    pub fn is_one_row(&self) -> bool {
        match &self.step {
            Step::Values(rows) => rows.len() == 1,
            Step::Aggregate(keys, _) => keys.is_empty(),
            Step::Project(_) => self.inputs[0].is_one_row(),
            _ => false,
        }
    }

    pub fn ids(&self) -> Ids {
        self.columns.iter().map(|it| it.id).collect()
    }

    pub fn then(self, step: Step) -> Self {
        Self::new(step, vec![self])
    }

    pub fn project(self, items: Items) -> Self {
        self.then(Step::Project(items))
    }

    /// Its own columns stay.
    pub fn extend(self, items: Items) -> Self {
        if items.is_empty() {
            return self;
        }
        let (ids, kept) = (self.ids(), unchanged(&self.columns));
        self.project(
            kept.into_iter()
                .chain(items.into_iter().filter(|it| !ids.contains(&it.0.id)))
                .collect(),
        )
    }

    pub fn filter(self, condition: Expr) -> Self {
        if condition.is_volatile() {
            // As a column, `random() < 0.1` cannot be moved below a join or an aggregate.
            let (volatile, others): (Vec<_>, Vec<_>) =
                condition.conjuncts().into_iter().partition(Expr::is_volatile);
            let is_kept = Column::new("kept", Type::Bool);
            return self
                .filter(Expr::all(others))
                .extend(vec![(is_kept.clone(), Expr::all(volatile))])
                .filter(is_kept.expr());
        }
        if condition == Expr::truth(true) { self } else { self.then(Step::Filter(condition)) }
    }

    /// What a column was computed as, before it was passed on.
    pub fn definition(&self, column: &Column) -> Option<&Expr> {
        let input = self
            .inputs
            .iter()
            .filter(|_| !matches!(self.step, Step::Union | Step::Recursive { .. }));
        let below = |column: &Column| {
            input.clone().find(|it| it.columns.contains(column))?.definition(column)
        };
        let Step::Project(items) = &self.step else { return below(column) };
        let expr = &items.iter().find(|it| it.0 == *column)?.1;
        expr.column().map_or(Some(expr), below)
    }

    pub fn join(self, kind: JoinKind, other: Self, condition: Expr) -> Self {
        if kind == JoinKind::Left && other.is_empty() {
            return self.extend(
                other.columns.iter().map(|it| (it.clone(), Expr::null(it.kind.clone()))).collect(),
            );
        }
        Self::new(Step::Join(kind, condition), vec![self, other])
    }

    /// For several readers.
    pub fn shared(self) -> Self {
        if self.is_repeatable && self.size <= MAX_REPEATED_STEPS { self } else { self.held() }
    }

    /// Computed once, however many read it.
    pub fn held(self) -> Self {
        self.then(Step::Shared(Rc::new(Shared { is_materialized: true, ..Shared::default() })))
    }

    /// By columns of its own, as SQL tells values apart. Of equal values that are written
    /// differently, any stands for the group.
    pub fn group(self, by: &[Column], mut aggregates: Items) -> Result<Self> {
        let mut keys = Items::new();
        for column in by {
            if is_plain(&column.kind) {
                keys.push((column.clone(), column.expr()));
                continue;
            }
            let key = column.expr().key()?;
            keys.push((Column::new("key", key.kind.clone()), key));
            aggregates.push((
                column.clone(),
                Expr::named("any_value", vec![column.expr()], column.kind.clone()),
            ));
        }
        Ok(self.then(Step::Aggregate(keys, aggregates)))
    }

    /// One row, with these aggregates.
    pub fn summarize<const N: usize>(self, aggregates: [Expr; N]) -> (Self, [Expr; N]) {
        let items = aggregates.map(|it| (Column::new("value", it.kind.clone()), it));
        let results = items.each_ref().map(|it| it.0.expr());
        (self.then(Step::Aggregate(Items::new(), items.into())), results)
    }
}

pub(crate) fn count(arguments: Vec<Expr>) -> Expr {
    Expr::named("count", arguments, Type::Int8)
}
