//! `date_trunc` without a time zone's rules for times in UTC, which all stored ones are.
//! DataFusion's looks those rules up for each row.

use std::sync::Arc;

use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::{DataType, FieldRef, TimeUnit, TimestampMicrosecondType};
use datafusion::error::Result;
use datafusion::functions::datetime::date_trunc;
use datafusion::logical_expr::sort_properties::{ExprProperties, SortProperties};
use datafusion::logical_expr::{
    ColumnarValue, Documentation, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl,
    Signature,
};

const HOUR_MICROS: i64 = 3_600_000_000;

#[derive(Debug, PartialEq, Eq, Hash)]
struct InUtc(Arc<ScalarUDF>);

pub(crate) fn function() -> ScalarUDF {
    InUtc(date_trunc()).into()
}

fn truncate(arguments: &[ColumnarValue]) -> Option<ColumnarValue> {
    let [ColumnarValue::Scalar(unit), ColumnarValue::Array(times)] = arguments else { return None };
    if *times.data_type() != DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())) {
        return None;
    }
    let times = times.as_primitive::<TimestampMicrosecondType>();
    let truncated = match &*unit.try_as_str()??.to_lowercase() {
        "hour" => times.unary::<_, TimestampMicrosecondType>(floor::<HOUR_MICROS>),
        "day" => times.unary(floor::<{ 24 * HOUR_MICROS }>),
        _ => return None,
    };
    Some(ColumnarValue::Array(Arc::new(truncated.with_timezone("UTC"))))
}

fn floor<const UNIT: i64>(micros: i64) -> i64 {
    micros.saturating_sub(micros.rem_euclid(UNIT))
}

impl ScalarUDFImpl for InUtc {
    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        truncate(&call.args).map_or_else(|| self.0.invoke_with_args(call), Ok)
    }

    fn name(&self) -> &str {
        self.0.name()
    }

    fn aliases(&self) -> &[String] {
        self.0.aliases()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.0.return_type(types)
    }

    fn return_field_from_args(&self, arguments: ReturnFieldArgs) -> Result<FieldRef> {
        self.0.return_field_from_args(arguments)
    }

    fn output_ordering(&self, inputs: &[ExprProperties]) -> Result<SortProperties> {
        self.0.output_ordering(inputs)
    }

    fn documentation(&self) -> Option<&Documentation> {
        self.0.documentation()
    }
}
