//! One `SELECT`, in the order in which its clauses take effect.

use datafusion::logical_expr::WindowFrameUnits;
use sqlparser::ast::{
    self, Distinct, Expr as Syntax, OrderByExpr, OrderBySort, SelectItem,
    SelectItemQualifiedWildcardKind as Qualifier,
};
use weir_sql_functions::{Error, Result, RowOrder, Type};

use super::expression::{bind, condition};
use super::labels::{label, start, unparenthesized};
use super::scope::{Names, Scope, record};
use super::types::known;
use super::{Output, from, grouping, refuse, refuse_any};
use crate::READ_ONLY;
use crate::expr::{Column, Expr, Op, Sort};
use crate::rel::{Items, Rel, Step};
use crate::subquery::{self, hoist};
use crate::syntax::{name, parts, position};

/// The select list, followed by what only `ORDER BY` and `DISTINCT ON` need.
pub(super) struct Targets {
    pub names: Vec<String>,
    pub exprs: Vec<Expr>,
}

pub(super) fn select(
    outer: &Scope,
    syntax: &ast::Select,
    order_by: &[OrderByExpr],
) -> Result<Output> {
    if syntax.into.is_some() {
        return Err(Error::new("25006", READ_ONLY));
    }
    refuse_any([(
        syntax.flavor != ast::SelectFlavor::Standard || syntax.value_table_mode.is_some(),
        "that form of SELECT",
    )])?;
    let source = from::all(outer, &syntax.from)?;
    let scope = &Scope {
        windows: &syntax.named_window,
        order: source.order.clone(),
        ..outer.with(source.names)
    };
    let mut targets = targets(scope, &syntax.projection)?;
    let filter = |syntax: &Option<Syntax>, clause| {
        syntax.as_ref().map(|it| condition(scope, it, clause)).transpose().map_err(|error| {
            let missing = |name: &String| format!("column {} does not exist", Error::quoted(name));
            let alias =
                targets.names.iter().map(missing).find(|it| error.message().starts_with(it));
            let fix = format!(
                "{clause} cannot use a name from the select list, so repeat its expression"
            );
            alias.map_or(error.clone(), |it| {
                Error::new(error.code(), it).hint(fix).at(error.position())
            })
        })
    };
    let mut rel = subquery::filter(
        source.rel,
        filter(&syntax.selection, "WHERE")?.unwrap_or(Expr::truth(true)),
    )?;
    let having = filter(&syntax.having, "HAVING")?;
    let mut order = targets.order(scope, order_by)?;
    let distinct = match &syntax.distinct {
        Some(Distinct::On(keys)) => {
            Some(keys.iter().map(|it| targets.place(scope, it)).collect::<Result<Vec<_>>>()?)
        }
        Some(Distinct::Distinct) if targets.exprs.len() > targets.names.len() => {
            return Err(Error::new(
                "42P10",
                "for SELECT DISTINCT, ORDER BY expressions must appear in select list",
            ));
        }
        Some(Distinct::Distinct) => Some(
            (0..targets.names.len()).map(|at| targets.decide(scope, at)).collect::<Result<_>>()?,
        ),
        _ => None,
    };
    let is_grouped;
    (rel, is_grouped) = grouping::group(scope, rel, &syntax.group_by, &mut targets, having)?;
    let inherited = if is_grouped { &[][..] } else { &source.order };
    rel = windows(rel, &mut targets.exprs, inherited)?;
    let is_on = matches!(syntax.distinct, Some(Distinct::On(_)));
    let has_set = |at: &usize| targets.exprs[*at].has(|op| *op == Op::Rows);
    if is_on
        && (0..targets.exprs.len()).any(|it| has_set(&it))
        && !distinct.iter().flatten().chain(order.iter().map(|it| &it.0)).any(has_set)
    {
        return Err(Error::unsupported("DISTINCT ON beside a set-returning function")
            .hint("Put one of them in a subquery"));
    }
    rel = sets(rel, &mut targets.exprs)?;
    if order.is_empty() && !matches!(syntax.distinct, Some(Distinct::Distinct)) {
        for it in inherited {
            order.push((targets.exprs.len(), it.clone()));
            targets.exprs.push(it.expr.clone());
        }
    }
    rel = hoist(rel, &mut targets.exprs)?;
    finish(rel, targets, order, distinct.map(|it| (it, is_on)))
}

/// `ORDER BY` after a set operation, `VALUES`, or a query in parentheses.
pub(super) fn ordered(scope: &Scope, output: Output, order_by: &[OrderByExpr]) -> Result<Output> {
    let Output { rel, columns, .. } = output.renewed(scope)?;
    let (names, exprs) = columns.iter().cloned().unzip();
    let mut targets = Targets { names, exprs };
    let order = targets.order(&scope.with(Names::of(None, columns)), order_by)?;
    finish(hoist(rel, &mut targets.exprs)?, targets, order, None)
}

pub(super) fn sort(scope: &Scope, expr: Expr, syntax: &OrderByExpr) -> Result<Sort> {
    let ascends = match &syntax.options.sort {
        None | Some(OrderBySort::Asc) => true,
        Some(OrderBySort::Desc) => false,
        Some(OrderBySort::Using(operator)) if let symbol @ ("<" | ">") = &*operator.to_string() => {
            symbol == "<"
        }
        Some(OrderBySort::Using(operator)) => return refuse(format!("USING {operator}")),
    };
    Ok(Sort {
        expr: known(scope, expr)?,
        ascends,
        nulls_first: syntax.options.nulls_first.unwrap_or(!ascends),
    })
}

fn targets(scope: &Scope, items: &[SelectItem]) -> Result<Targets> {
    let mut all = Vec::new();
    for item in items {
        let (SelectItem::Wildcard(options) | SelectItem::QualifiedWildcard(_, options)) = item
        else {
            all.push(match item {
                SelectItem::ExprWithAlias { expr, alias } => (name(alias), bind(scope, expr)?),
                SelectItem::UnnamedExpr(syntax) => {
                    bind(scope, syntax).map(|it| (label(scope.binder, syntax), it))?
                }
                _ => return refuse("several names for one column"),
            });
            continue;
        };
        let columns = match item {
            SelectItem::QualifiedWildcard(Qualifier::ObjectName(table), _) => {
                &scope.range(parts(table)[table.0.len() - 1])?.columns
            }
            SelectItem::Wildcard(_) => &scope.names.columns,
            _ => return refuse("(…).*"),
        };
        all.extend(columns.iter().map(|(name, it)| {
            (name.clone(), it.clone().placed(position(options.wildcard_token.0.span)))
        }));
    }
    let (names, exprs) = all.into_iter().unzip();
    Ok(Targets { names, exprs })
}

impl Targets {
    /// The column of the select list that a name or a number stands for.
    pub fn find(&self, syntax: &Syntax) -> Result<Option<usize>> {
        let wrong = |code, message: String| Err(Error::new(code, message).at(start(syntax)));
        match unparenthesized(syntax) {
            Syntax::Identifier(ident) => {
                let mut found = (0..self.names.len()).filter(|at| self.names[*at] == name(ident));
                let first = found.next();
                match found.any(|at| first.is_some_and(|it| self.exprs[it] != self.exprs[at])) {
                    true => wrong(
                        "42702",
                        format!("{} is the name of several columns", Error::quoted(&name(ident))),
                    ),
                    false => Ok(first),
                }
            }
            Syntax::Value(value) if !matches!(value.value, ast::Value::Placeholder(_)) => {
                match value.to_string().parse::<usize>() {
                    Ok(number) if (1..=self.names.len()).contains(&number) => Ok(Some(number - 1)),
                    _ => wrong(
                        "42P10",
                        format!(
                            "{} is no position in the select list",
                            Error::quoted(&value.to_string())
                        ),
                    ),
                }
            }
            _ => Ok(None),
        }
    }

    /// What is sorted or grouped by needs a type.
    pub fn decide(&mut self, scope: &Scope, at: usize) -> Result<usize> {
        self.exprs[at] = known(scope, self.exprs[at].clone())?;
        Ok(at)
    }

    fn place(&mut self, scope: &Scope, syntax: &Syntax) -> Result<usize> {
        if let Some(at) = self.find(syntax)? {
            return self.decide(scope, at);
        }
        let expr = known(scope, bind(scope, syntax)?)?;
        Ok(self.exprs.iter().position(|it| *it == expr).unwrap_or_else(|| {
            self.exprs.push(expr);
            self.exprs.len() - 1
        }))
    }

    fn order(&mut self, scope: &Scope, keys: &[OrderByExpr]) -> Result<Vec<(usize, Sort)>> {
        keys.iter()
            .map(|key| {
                self.place(scope, &key.expr)
                    .and_then(|at| Ok((at, sort(scope, self.exprs[at].clone(), key)?)))
            })
            .collect()
    }
}

fn windows(rel: Rel, exprs: &mut [Expr], inherited: &[Sort]) -> Result<Rel> {
    let mut items = Items::new();
    exprs.iter_mut().for_each(|it| it.extract(&|it| matches!(it.op, Op::Window(_)), &mut items));
    for (_, Expr { op, arguments, .. }) in &mut items {
        // Ranks would count rows as peers no more.
        if let Op::Window(window) = op
            && window.order.is_empty()
            && window.frame.units == WindowFrameUnits::Rows
            && !window.name.ends_with("rank")
            && window.name != "cume_dist"
        {
            window.order.extend(inherited.iter().map(|it| (it.ascends, it.nulls_first)));
            arguments.extend(inherited.iter().map(|it| it.expr.clone()));
        }
    }
    let rel = hoist(rel, items.iter_mut().map(|it| &mut it.1))?;
    Ok(if items.is_empty() { rel } else { rel.then(Step::Window(items)) })
}

/// Set-returning functions run side by side, and those inside others run first.
pub(super) fn sets(mut rel: Rel, exprs: &mut [Expr]) -> Result<Rel> {
    let is_innermost = |it: &Expr| it.op == Op::Rows && !it.arguments[0].has(|op| *op == Op::Rows);
    loop {
        let mut items = Items::new();
        exprs.iter_mut().for_each(|it| it.extract(&is_innermost, &mut items));
        if items.is_empty() {
            return Ok(rel);
        }
        let mut arrays = Items::from_iter(
            items
                .into_iter()
                .map(|(column, mut it)| (column, it.arguments.remove(0).placed(it.at))),
        );
        rel = hoist(rel, arrays.iter_mut().map(|it| &mut it.1))?
            .then(Step::Unnest { arrays, keeps_empty: false });
    }
}

/// `distinct` has the places of the keys, and whether it is `DISTINCT ON`.
fn finish(
    rel: Rel,
    Targets { names, exprs }: Targets,
    order: Vec<(usize, Sort)>,
    distinct: Option<(Vec<usize>, bool)>,
) -> Result<Output> {
    let label = |at: usize| names.get(at).map_or("order", String::as_str);
    let columns = Vec::from_iter(
        exprs.iter().enumerate().map(|(at, it)| Column::new(label(at), it.kind.clone())),
    );
    let items = Items::from_iter(
        columns.iter().cloned().zip(exprs.clone()).filter(|it| it.0.kind != Type::Unknown),
    );
    let mut order = Vec::from_iter(
        order
            .into_iter()
            .map(|(at, it)| Sort { expr: columns[at].expr().placed(it.expr.at), ..it }),
    );
    let mut rel = rel.project(items);
    match distinct {
        Some((_, false)) => rel = rel.clone().group(&rel.columns, Items::new())?,
        Some((keys, true)) => {
            let fields =
                Vec::from_iter(rel.columns.iter().map(|it| (it.name.to_string(), it.expr())));
            let row = record(fields);
            let (chosen, kind) = (Column::new("row", row.kind.clone()), row.kind.clone());
            let mut first = Expr::named("any_value", vec![row, Expr::sort_key(&order)], kind);
            if let Op::Aggregate(aggregate) = &mut first.op {
                aggregate.order = RowOrder::First;
            }
            let keys = keys.into_iter().map(|at| {
                columns[at].expr().key().map(|it| (Column::new("key", it.kind.clone()), it))
            });
            let items = rel
                .columns
                .iter()
                .enumerate()
                .map(|(at, it)| (it.clone(), chosen.expr().field(at, it.kind.clone())))
                .collect();
            rel = rel
                .then(Step::Aggregate(keys.collect::<Result<_>>()?, vec![(chosen, first)]))
                .project(items);
        }
        None => {}
    }
    let mut keys = Items::new();
    for sort in &mut order {
        sort.expr = sort.expr.clone().key()?;
        sort.expr.extract(&|it| it.column().is_none(), &mut keys);
    }
    let visible = columns.iter().zip(exprs).map(|(column, it)| {
        if it.kind == Type::Unknown { it } else { column.expr().placed(it.at) }
    });
    Ok(Output {
        rel: rel.extend(keys),
        columns: names.iter().cloned().zip(visible).collect(),
        order,
    })
}
