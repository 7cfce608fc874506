//! The names that an expression can see.

use std::cell::RefCell;
use std::rc::Rc;

use sqlparser::ast::{Ident, NamedWindowDefinition};
use weir_sql_functions::{Error, Result, Type, forms};

use super::{Binder, Output};
use crate::expr::{Expr, Ids, Sort};
use crate::rel::{Items, Shared};
use crate::syntax::{name, position};

#[derive(Clone)]
pub(super) struct Scope<'a> {
    pub binder: &'a Binder<'a>,
    pub outer: Option<&'a Scope<'a>>,
    pub names: Names,
    pub ctes: Vec<Rc<Cte>>,
    pub windows: &'a [NamedWindowDefinition],
    /// The order that the rows of `FROM` have.
    pub order: Vec<Sort>,
    /// What `$1` is in the body of a function.
    pub arguments: Option<&'a [Expr]>,
    /// In a subquery: the columns of the query around it, and the paths that it takes from them.
    pub paths: Option<&'a (Ids, RefCell<Items>)>,
    /// In Weir's own views, which read tables that users cannot.
    pub is_own: bool,
}

/// Those that a `FROM` brings.
#[derive(Clone, Default)]
pub(super) struct Names {
    pub ranges: Vec<Range>,
    /// What `*` stands for. A join's `USING` makes one of two.
    pub columns: Vec<(String, Expr)>,
}

/// A table, a subquery or a function, under its name.
#[derive(Clone)]
pub(super) struct Range {
    pub name: String,
    pub columns: Vec<(String, Expr)>,
    /// Whether its name alone is its only column, and not a record.
    pub is_scalar: bool,
    /// On the nullable side of a join, true only where it has a row.
    pub marker: Option<Expr>,
}

pub(super) struct Cte {
    pub name: String,
    pub output: Output,
    pub shared: Rc<Shared>,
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
        let range = name.map(|name| Range {
            name,
            columns: columns.clone(),
            is_scalar: false,
            marker: None,
        });
        Self { ranges: range.into_iter().collect(), columns }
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
        let (names, ctes, order) = Default::default();
        Self {
            binder,
            outer: None,
            names,
            ctes,
            windows: &[],
            order,
            arguments: None,
            paths: None,
            is_own: false,
        }
    }

    /// One level further in.
    pub fn with(&'a self, names: Names) -> Self {
        let (binder, arguments, paths, is_own) =
            (self.binder, self.arguments, self.paths, self.is_own);
        Self { outer: Some(self), names, arguments, paths, is_own, ..Self::new(binder) }
    }

    fn levels(&self) -> impl Iterator<Item = &Scope<'a>> {
        std::iter::successors(Some(self), |it| it.outer)
    }

    pub fn cte(&self, name: &str) -> Option<&Rc<Cte>> {
        self.levels().find_map(|it| it.ctes.iter().rfind(|it| it.name == name))
    }

    pub fn range(&self, ident: &Ident) -> Result<&Range> {
        let name = name(ident);
        let missing = || {
            Error::new(
                "42P01",
                format!("missing FROM-clause entry for table {}", Error::quoted(&name)),
            )
        };
        let level = self.levels().find(|it| it.names.ranges.iter().any(|it| it.name == name));
        match Vec::from_iter(
            level.iter().flat_map(|it| &it.names.ranges).filter(|it| it.name == name),
        )[..]
        {
            [range] => Ok(range),
            [] if self.names.columns.iter().any(|it| it.0 == name && it.1.kind == Type::Jsonb) => {
                Err(missing()
                    .hint(format!("A property is {name}->>'key'"))
                    .at(position(ident.span)))
            }
            [] => Err(missing().at(position(ident.span))),
            _ => Err(Error::new(
                "42712",
                format!("table name {} specified more than once", Error::quoted(&name)),
            )),
        }
    }

    /// Its name may follow those of its table, its schema and its database.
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
        found
            .map(|it| Expr { at, ..it })
            .ok_or_else(|| self.missing_column(path[path.len() - 1]).at(at))
    }

    fn missing_column(&self, ident: &Ident) -> Error {
        let (name, columns) = (name(ident), &self.names.columns);
        let error = Error::new("42703", format!("column {} does not exist", Error::quoted(&name)));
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
