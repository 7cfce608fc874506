use std::sync::Arc;

use weir_sql_functions::{Call, Context, Error, Operation, Program, Result, Value, sql_error};

use super::{Column, Expr, Op, index_or_push};

impl Expr {
    /// Evaluates a constant at planning time. `what` names it in the error if it is not constant.
    pub fn value(&self, what: &str, context: &Arc<Context>) -> Result<Value<'static>> {
        if !self.is_constant() {
            return Err(Error::unsupported(format!("{what} that is not a constant")).at(self.at));
        }
        self.compile(context, &mut Vec::new())?.value()
    }

    /// Compiles the expression, and adds the columns it reads to `inputs` in the order it expects.
    pub fn compile(&self, context: &Arc<Context>, inputs: &mut Vec<Column>) -> Result<Program> {
        let misplaced =
            |what: &str| Err(sql_error!("42803", "{what} not allowed here").at(self.at));
        let operation = match &self.op {
            Op::Constant(value) => return Ok(Program::Constant(value.clone())),
            Op::Column(it) => return Ok(Program::Input(index_or_push(inputs, it.clone()))),
            Op::Scalar(operation) => operation.clone(),
            Op::Aggregate(_) | Op::Grouping => {
                return misplaced("an aggregate, which HAVING can filter by, is");
            }
            Op::Window(_) => {
                return misplaced("a window function, which an outer query can use, is");
            }
            Op::Rows => {
                return misplaced("a set-returning function, which can be joined in FROM, is");
            }
            Op::Subquery(_) | Op::Parameter(_) => {
                return Err(Error::unsupported("a subquery in this place").at(self.at));
            }
        };
        let arguments = self.arguments.iter().map(|it| it.compile(context, inputs));
        let mut arguments = arguments.collect::<Result<Vec<_>>>()?;
        // In `a->'x'->>'y'`, do not normalize the result of `a->'x'` to `jsonb` form. It is never
        // printed, and normalizing would change how the final value is written.
        if let Some("->" | "->>" | "#>" | "#>>") = self.function()
            && let [Program::Apply { operation: Operation::Function(step), .. }, ..] =
                &mut arguments[..]
        {
            step.normalizes &= !matches!(step.name, "->" | "#>");
        }
        let name = match &operation {
            Operation::Function(it) | Operation::Any(it) | Operation::All(it) => it.name,
            _ => "",
        };
        let types = self.arguments.iter().map(|it| it.kind.clone()).collect();
        let call = Call { name, types, returns: self.kind.clone(), context: context.clone() };
        let is_foldable =
            arguments.iter().all(|it| matches!(it, Program::Constant(_))) && self.is_constant();
        let program = Program::Apply { operation, call, arguments, at: self.at };
        // A constant expression that fails is left unevaluated, so it fails only if a row uses it.
        let folded = is_foldable.then(|| program.value().ok()).flatten();
        Ok(folded.map_or(program, Program::Constant))
    }
}
