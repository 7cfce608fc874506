//! Pushdown: gives ClickHouse the parts of a plan that mean the same there.
//!
//! Scans, filters and equijoins become one `SELECT`, with the aggregate or the `LIMIT` above them.
//! What has no exact translation is evaluated here, on what that `SELECT` returns.

mod aggregate;
mod flatten;
mod funnel;
mod select;
mod sink;
mod sql;
mod time;
mod translate;

use weir_sql_functions::Type;
use weir_sql_functions::forms::PERSON_BYTES;

use self::flatten::Flat;
use self::select::Select;
pub(super) use self::sink::with_sunk_conditions;
use self::translate::Translator;
use super::extras::ExtraColumn;
use super::operators::Lowering;
use crate::rel::{Expr, Ids, Items, Rel, Sort, Step};
use crate::{ClickHouse, Extra};

impl Lowering<'_> {
    /// The `needed` columns of `rel`, as expressions over a plan that starts with ClickHouse's rows.
    /// `None` if this operator runs in Weir.
    pub fn pushed_down(
        &self,
        clickhouse: &dyn ClickHouse,
        rel: &Rel,
        needed: &Ids,
    ) -> Option<(Rel, Items)> {
        let translator = Translator::new(self);
        let start = |input: &Rel| {
            Flat::of(input, translator).map(|flat| Select::new(flat, translator, clickhouse))
        };
        match &rel.step {
            Step::Aggregate(keys, all) if !rel.is_volatile => {
                let calls =
                    Items::from_iter(all.iter().filter(|it| needed.contains(&it.0.id)).cloned());
                aggregate::partial(start(&rel.inputs[0])?, keys, &calls)
            }
            &Step::Limit { ref order, skip, fetch: Some(count) } => {
                let mut select = start(&rel.inputs[0])?;
                let order = select.limit(order, skip.checked_add(count)?)?;
                let items = self.outputs(&mut select, rel, needed)?;
                let sort = |it: Sort| Sort { expr: select.split(&it.expr), ..it };
                let order = order.into_iter().map(sort).collect();
                Some((select.rows().then(Step::Limit { order, skip, fetch: Some(count) }), items))
            }
            _ => {
                let mut select = start(rel)?;
                let items = self.outputs(&mut select, rel, needed)?;
                Some((select.rows(), items))
            }
        }
    }

    fn outputs(&self, select: &mut Select, rel: &Rel, needed: &Ids) -> Option<Items> {
        let mut items = Items::new();
        for column in rel.columns.iter().filter(|it| needed.contains(&it.id)) {
            items.push((column.clone(), select.value(&column.expr())?));
        }
        for ExtraColumn { column, source, extra } in self.extras.needed_from(rel, needed) {
            let source = select.value(&source.expr())?;
            items.push((
                column,
                match extra {
                    Extra::Path { keys, as_text } => {
                        select.translator.path(source.column()?, &keys, as_text)
                    }
                    Extra::PersonBytes => Expr::call(PERSON_BYTES, vec![source], Type::Bytea),
                },
            ));
        }
        Some(items.into_iter().map(|(column, it)| (column, select.split(&it))).collect())
    }
}
