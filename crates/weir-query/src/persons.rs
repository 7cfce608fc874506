//! The tables `persons` and `groups`.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::error::Result;
use datafusion::prelude::SessionContext;
use weir_identity::follower::Table;

use crate::Served;
use crate::pages::{Server, list, served, text, time};

pub(crate) fn register(context: &SessionContext, server: &Arc<Server>) -> Result<()> {
    let persons = vec![
        text("project"),
        text("person_id"),
        list(text("distinct_ids")),
        text("properties"),
        Field::new("is_identified", DataType::Boolean, false),
        time("created_at"),
    ];
    let groups = ["project", "group_type", "group_key", "properties"].map(text);
    let groups = groups.into_iter().chain([time("created_at")]).collect();
    for (name, table, fields) in
        [("persons", Table::Persons, persons), ("groups", Table::Groups, groups)]
    {
        context.register_table(name, served(server, Served::Persons(table), fields)?)?;
    }
    Ok(())
}
