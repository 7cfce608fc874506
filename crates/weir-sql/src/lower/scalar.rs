//! Converts expressions for DataFusion. Comparisons of simple types stay native, so that it can
//! skip files and use hash joins. All else becomes a [`Program`], which it calls as a function.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::error::Result;
use datafusion::logical_expr::{
    self as engine, ColumnarValue, Operator, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl,
    Signature, Volatility, binary_expr,
};
use datafusion::scalar::ScalarValue;
use parking_lot::Mutex;
use weir_sql_functions::columns::{arrow_type, to_array};
use weir_sql_functions::order::is_plain;
use weir_sql_functions::{Context, Memo, Operation, Program, Type, Value, cast};

use super::failure;
use crate::rel::{Column, Expr, Op};

pub(super) fn name(column: &Column) -> String {
    format!("{}#{}", column.name.replace(|it: char| !it.is_ascii_alphanumeric(), "_"), column.id)
}

pub(super) fn column(column: &Column) -> engine::Expr {
    engine::ident(name(column))
}

pub(super) fn scalar(value: Value, kind: &Type) -> Result<ScalarValue> {
    ScalarValue::try_from_array(&to_array(&[value], kind).map_err(failure)?, 0)
}

pub(super) fn lower(expr: &Expr, context: &Arc<Context>) -> Result<engine::Expr> {
    if let Some(it) = expr.column() {
        return Ok(column(it));
    }
    if !expr.is_constant()
        && let Some(native) = native(expr, context)?
    {
        return Ok(native);
    }
    let mut inputs = Vec::new();
    let program = match expr.compile(context, &mut inputs).map_err(failure)? {
        Program::Constant(value) => return Ok(engine::lit(scalar(value, &expr.kind)?)),
        program => program,
    };
    let volatility = if expr.is_volatile() { Volatility::Volatile } else { Volatility::Immutable };
    let types = inputs.iter().map(|it| arrow_type(&it.kind)).collect();
    let reads_one_text = matches!(&inputs[..], [only] if arrow_type(&only.kind) == DataType::Utf8);
    let function = Interpreted {
        memos: (reads_one_text && !expr.is_volatile()).then(Mutex::default),
        name: name(&Column::new(expr.function().unwrap_or("case"), Type::Unknown)),
        signature: Signature::exact(types, volatility),
        program,
        kind: expr.kind.clone(),
        can_fail: expr.can_fail(),
    };
    Ok(ScalarUDF::from(function).call(inputs.iter().map(column).collect()))
}

fn native(expr: &Expr, context: &Arc<Context>) -> Result<Option<engine::Expr>> {
    let lower = |it: &Expr| lower(it, context);
    let operator = match expr.function() {
        Some("=") => Operator::Eq,
        Some("<>") => Operator::NotEq,
        Some("<") => Operator::Lt,
        Some("<=") => Operator::LtEq,
        Some(">") => Operator::Gt,
        Some(">=") => Operator::GtEq,
        Some("IS NOT DISTINCT FROM") => Operator::IsNotDistinctFrom,
        _ if expr.op == Op::Scalar(Operation::And) => Operator::And,
        _ => Operator::Or,
    };
    let is_join = |a: &Expr, b: &Expr| !a.is_constant() && !b.is_constant();
    Ok(Some(match (&expr.op, expr.function(), &expr.arguments[..]) {
        (_, Some("NOT"), [only]) => engine::Expr::Not(lower(only)?.into()),
        (_, Some("IS NULL"), [only]) => lower(only)?.is_null(),
        (_, Some("CAST"), [only]) if cast::is_relabeling(&only.kind, &expr.kind) => lower(only)?,
        (_, Some("CAST"), [only]) if only.kind.is_integer() && expr.kind == Type::Int8 => {
            engine::cast(lower(only)?, DataType::Int64)
        }
        (Op::Scalar(Operation::And | Operation::Or), _, [first, rest @ ..])
            if !rest.iter().any(Expr::can_fail) =>
        {
            balanced([first].into_iter().chain(rest).map(lower).collect::<Result<_>>()?, operator)
        }
        (Op::Scalar(Operation::Any(test)), _, [value, array])
            if test.name == "=" && is_plain(&value.kind) =>
        {
            let Ok(Value::List(items)) = array.value("", context) else { return Ok(None) };
            if items.is_empty() || items.iter().any(Value::is_null) {
                return Ok(None);
            }
            let items = items.iter().map(|it| scalar(it.borrowed(), &value.kind).map(engine::lit));
            lower(value)?.in_list(items.collect::<Result<_>>()?, false)
        }
        (_, Some(_), [a, b])
            if operator != Operator::Or
                && (is_plain(&a.kind)
                    || operator == Operator::IsNotDistinctFrom && is_join(a, b)) =>
        {
            binary_expr(lower(a)?, operator, lower(b)?)
        }
        (_, Some("="), [a, b]) if is_join(a, b) => {
            let kind = if a.kind.is_float() { &Type::Float8 } else { &a.kind };
            let key = |it: &Expr| lower(&it.clone().cast(kind).key().map_err(failure)?);
            key(a)?.eq(key(b)?)
        }
        _ => return Ok(None),
    }))
}

/// Builds a balanced tree, since DataFusion recurses and a tool may chain thousands of conditions.
fn balanced(mut all: Vec<engine::Expr>, operator: Operator) -> engine::Expr {
    if all.len() == 1 {
        return all.remove(0);
    }
    let second = all.split_off(all.len() / 2);
    binary_expr(balanced(all, operator), operator, balanced(second, operator))
}

#[derive(Debug)]
pub(super) struct Interpreted {
    /// A unique name, since DataFusion tells functions apart by name.
    name: String,
    signature: Signature,
    program: Program,
    kind: Type,
    pub can_fail: bool,
    /// The memos that no thread is using. `None` if the function cannot use one.
    memos: Option<Mutex<Vec<Memo>>>,
}

identified_by_name!(Interpreted);

impl ScalarUDFImpl for Interpreted {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(arrow_type(&self.kind))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let inputs = call.args.into_iter().map(|it| it.into_array(call.number_rows));
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        let results = match &self.memos {
            Some(memos) => {
                let mut memo = memos.lock().pop().unwrap_or_default();
                memo.run(&self.program, &inputs[0], &self.kind).inspect(|_| memos.lock().push(memo))
            }
            None => self.program.run(&inputs, call.number_rows, &self.kind),
        };
        results.map(ColumnarValue::Array).map_err(failure)
    }
}
