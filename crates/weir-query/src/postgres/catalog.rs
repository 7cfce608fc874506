//! `pg_catalog`, and the functions with which tools ask about a database.

use std::sync::Arc;

use datafusion::arrow::array::{AsArray, Int32Array, StringArray};
use datafusion::arrow::datatypes::DataType;
use datafusion::error::Result;
use datafusion::logical_expr::{ColumnarValue, Volatility, create_udf};
use datafusion::prelude::SessionContext;
use datafusion::scalar::ScalarValue;
use datafusion_pg_catalog::pg_catalog::context::EmptyContextProvider;
use datafusion_pg_catalog::setup_pg_catalog;
use pgwire::api::Type;

use super::SERVER_VERSION;
use super::statement::SETTINGS;
use crate::names::CATALOG;
use crate::screen::Screen;

/// Of the types that PostgreSQL is born with.
const MAX_TYPE_ID: u32 = 10_000;

pub(super) async fn register(context: &SessionContext, tables: &[String]) -> Result<()> {
    // Tools list only tables by default, and no views.
    for name in tables {
        context.register_table(name, Screen::before(context.table(name).await?))?;
    }
    setup_pg_catalog(context, CATALOG, EmptyContextProvider).map_err(|it| *it)?;
    // Object ids are given out as these are first read, and a tool's next query must find the same.
    for table in ["pg_database", "pg_namespace", "pg_class"] {
        context.table(format!("pg_catalog.{table}")).await?.collect().await?;
    }

    let (id, text) = (DataType::Int64, DataType::Utf8);
    let is_visible = |_: &[ColumnarValue]| Ok(ScalarValue::from(true).into());
    for name in ["pg_collation_is_visible", "pg_function_is_visible", "pg_type_is_visible"] {
        context.register_udf(create_udf(
            name,
            vec![id.clone()],
            DataType::Boolean,
            Volatility::Stable,
            Arc::new(is_visible),
        ));
    }
    let version = format!("PostgreSQL {SERVER_VERSION} (Weir {})", env!("CARGO_PKG_VERSION"));
    for (name, arguments, value) in [
        ("version", vec![], Some(version)),
        ("obj_description", vec![id.clone(), text.clone()], None),
        ("col_description", vec![id.clone(), id], None),
        ("pg_advisory_unlock_all", vec![], None),
        ("set_config", vec![text.clone(), text.clone(), DataType::Boolean], None),
    ] {
        let constant = move |_: &[ColumnarValue]| Ok(ScalarValue::Utf8(value.clone()).into());
        context.register_udf(create_udf(
            name,
            arguments,
            text.clone(),
            Volatility::Stable,
            Arc::new(constant),
        ));
    }
    context.register_udf(create_udf(
        "current_setting",
        vec![text.clone()],
        text.clone(),
        Volatility::Stable,
        Arc::new(current_setting),
    ));
    context.register_udf(create_udf(
        "to_regtype",
        vec![text],
        DataType::Int32,
        Volatility::Stable,
        Arc::new(to_regtype),
    ));
    Ok(())
}

fn to_regtype(arguments: &[ColumnarValue]) -> Result<ColumnarValue> {
    let id_of =
        |name| (0..MAX_TYPE_ID).find(|id| Type::from_oid(*id).is_some_and(|it| it.name() == name));
    let names = ColumnarValue::values_to_arrays(arguments)?;
    let ids = names[0].as_string::<i32>().iter().map(|name| Some(id_of(name?)? as i32));
    Ok(ColumnarValue::Array(Arc::new(Int32Array::from_iter(ids))))
}

fn current_setting(arguments: &[ColumnarValue]) -> Result<ColumnarValue> {
    let names = ColumnarValue::values_to_arrays(arguments)?;
    let value_of =
        |name: &str| SETTINGS.iter().find(|it| it.0.eq_ignore_ascii_case(name)).map(|it| it.1);
    Ok(ColumnarValue::Array(Arc::new(StringArray::from_iter(
        names[0].as_string::<i32>().iter().map(|it| value_of(it?)),
    ))))
}
