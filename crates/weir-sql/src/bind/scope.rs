//! The names that an expression can see.

use std::cell::RefCell;
use std::rc::Rc;

use sqlparser::ast::{Ident, NamedWindowDefinition};
use weir_sql_functions::{Error, Result, Type, bail, forms, sql_error};

use super::{Binder, Output};
use crate::rel::{Column, Expr, Ids, Items, Shared, Sort};
use crate::syntax::{name, position};

#[derive(Clone)]
pub(super) struct Scope<'a> {
    pub binder: &'a Binder<'a>,
    pub outer: Option<&'a Scope<'a>>,
    pub names: Names,
    pub ctes: Vec<Rc<Cte>>,
    pub windows: &'a [NamedWindowDefinition],
    /// The sort keys by which the rows of `FROM` are already ordered.
    pub order: Vec<Sort>,
    /// The values of `$1`, `$2` and so on, while binding the body of a function defined in SQL.
    pub arguments: Option<&'a [Expr]>,
    /// Set inside a subquery: the outer query's columns, and the JSON paths read from them so far.
    pub paths: Option<&'a (Ids, RefCell<Items>)>,
    /// True inside Weir's own views, which may read tables that users cannot.
    pub is_internal: bool,
}

/// The names that a `FROM` clause brings into scope.
#[derive(Clone, Default)]
pub(super) struct Names {
    pub ranges: Vec<Range>,
    /// The columns that `*` stands for. A join's `USING` merges two columns into one.
    pub columns: Vec<(String, Expr)>,
}

/// One item of `FROM` (a table, a subquery or a function), with its name or alias.
#[derive(Clone)]
pub(super) struct Range {
    pub name: String,
    pub columns: Vec<(String, Expr)>,
    /// Whether the bare name means the only column, rather than a record of the row.
    pub is_scalar: bool,
    /// Set on an outer join's nullable side: an expression that is true where this side has a row.
    pub marker: Option<Expr>,
}

pub(super) struct Cte {
    pub name: String,
    pub output: Output,
    pub shared: Rc<Shared>,
}

pub(super) fn named(columns: &[Column]) -> Vec<(String, Expr)> {
    columns.iter().map(|it| (it.name.to_string(), it.expr())).collect()
}

pub(super) fn record(fields: Vec<(String, Expr)>) -> Expr {
    let kind =
        Type::Record(fields.iter().map(|(name, it)| (name.clone(), it.kind.clone())).collect());
    Expr::call(forms::LIST, fields.into_iter().map(|it| it.1).collect(), kind)
}

pub(super) fn only(columns: &[(String, Expr)], name: &str) -> Result<Option<Expr>> {
    let mut found = columns.iter().filter(|it| it.0 == name).map(|it| &it.1);
    match (found.next(), found.next()) {
        (_, Some(_)) => {
            let message = format!("column reference {} is ambiguous", Error::quoted(name));
            Err(Error::new("42702", message).hint("Put its table's name before it"))
        }
        (first, _) => Ok(first.cloned()),
    }
}

impl Range {
    pub fn whole(&self) -> Expr {
        match &self.marker {
            _ if self.is_scalar => self.columns[0].1.clone(),
            Some(marker) => Expr::case(vec![marker.clone(), record(self.columns.clone())]),
            None => record(self.columns.clone()),
        }
    }
}

impl Names {
    pub fn of(name: Option<String>, columns: Vec<(String, Expr)>) -> Self {
        let range = |name| Range { name, columns: columns.clone(), is_scalar: false, marker: None };
        Self { ranges: Vec::from_iter(name.map(range)), columns }
    }

    pub fn and(&self, other: &Self) -> Self {
        Self {
            ranges: [&self.ranges[..], &other.ranges].concat(),
            columns: [&self.columns[..], &other.columns].concat(),
        }
    }

    pub fn ids(&self) -> Ids {
        let all = self.ranges.iter().flat_map(|it| &it.columns).chain(&self.columns);
        all.filter_map(|it| Some(it.1.column()?.id)).collect()
    }
}

impl<'a> Scope<'a> {
    pub fn new(binder: &'a Binder<'a>) -> Self {
        let (outer, names, ctes, order, arguments, paths) = Default::default();
        Self {
            binder,
            outer,
            names,
            ctes,
            windows: &[],
            order,
            arguments,
            paths,
            is_internal: false,
        }
    }

    pub fn with(&'a self, names: Names) -> Self {
        let (binder, arguments, paths, is_internal) =
            (self.binder, self.arguments, self.paths, self.is_internal);
        Self { outer: Some(self), names, arguments, paths, is_internal, ..Self::new(binder) }
    }

    fn levels(&self) -> impl Iterator<Item = &Scope<'a>> {
        std::iter::successors(Some(self), |it| it.outer)
    }

    pub fn cte(&self, name: &str) -> Option<&Rc<Cte>> {
        self.levels().find_map(|it| it.ctes.iter().rfind(|it| it.name == name))
    }

    pub fn range(&self, ident: &Ident) -> Result<&Range> {
        let name = name(ident);
        let level = self.levels().find(|it| it.names.ranges.iter().any(|it| it.name == name));
        let mut found =
            level.into_iter().flat_map(|it| &it.names.ranges).filter(|it| it.name == name);
        let quoted = Error::quoted(&name);
        let error = match (found.next(), found.next()) {
            (Some(range), None) => return Ok(range),
            (Some(_), _) => bail!("42712", "table name {quoted} specified more than once"),
            _ => sql_error!("42P01", "missing FROM-clause entry for table {quoted}")
                .at(position(ident.span)),
        };
        let is_json = self.names.columns.iter().any(|it| it.0 == name && it.1.kind == Type::Jsonb);
        Err(if is_json { error.hint(format!("A property is {name}->>'key'")) } else { error })
    }

    /// Resolves a column, whose name may be qualified by table, schema and database.
    pub fn column(&self, path: &[&Ident]) -> Result<Expr> {
        let (last, at) = (name(path[path.len() - 1]), position(path[0].span));
        let found = match path {
            [.., table, _] => only(&self.range(table)?.columns, &last),
            _ => {
                self.levels().find_map(|it| only(&it.names.columns, &last).transpose()).transpose()
            }
        };
        let whole = || self.range(path[0]).ok().filter(|_| path.len() == 1).map(Range::whole);
        let found = found.map_err(|error| error.at(at))?.or_else(whole);
        let missing = || self.missing_column(path[path.len() - 1]).at(at);
        found.map(|it| Expr { at, ..it }).ok_or_else(missing)
    }

    fn missing_column(&self, ident: &Ident) -> Error {
        let (name, columns) = (name(ident), &self.names.columns);
        let error = sql_error!("42703", "column {} does not exist", Error::quoted(&name));
        let plain = |it: &str| it.to_lowercase().replace('_', "").trim_end_matches('s').to_owned();
        match columns.iter().find(|it| plain(&it.0) == plain(&name)) {
            Some((other, _)) => error.hint(format!("Perhaps you meant {}", Error::quoted(other))),
            None if ["hour", "day", "week", "month", "quarter", "year"].contains(&&*name) => {
                error.hint(format!("As a unit it is written '{name}'"))
            }
            None if columns.iter().all(|it| it.0 != "properties") => error,
            None => {
                let quoted = Error::quoted(&ident.value.replace('\'', "''"));
                let literal = format!("'{}'", &quoted[1..quoted.len() - 1]);
                let text = if ident.quote_style.is_some() {
                    format!("Text is written {literal}, and a")
                } else {
                    "A".into()
                };
                error.hint(format!("{text} property is properties->>{literal}"))
            }
        }
    }
}
