//! From an expression to the program that evaluates it.

use std::sync::Arc;

use weir_sql_functions::{Call, Context, Error, Operation, Program, Result, Value};

use crate::expr::{Column, Expr, Op};

impl Expr {
    /// Of one that the plan needs before it runs.
    pub fn value(&self, what: &str, context: &Arc<Context>) -> Result<Value<'static>> {
        if !self.is_constant() {
            return Err(Error::unsupported(format!("{what} that is not a constant")).at(self.at));
        }
        self.compile(context, &mut Vec::new())?.value()
    }

    /// The program's inputs are the columns that are added to `inputs`.
    pub fn compile(&self, context: &Arc<Context>, inputs: &mut Vec<Column>) -> Result<Program> {
        let misplaced =
            |what: &str| Err(Error::new("42803", format!("{what} not allowed here")).at(self.at));
        let operation = match &self.op {
            Op::Constant(value) => return Ok(Program::Constant(value.clone())),
            Op::Column(column) => {
                let known = inputs.iter().position(|it| it == column);
                inputs.extend(known.is_none().then(|| column.clone()));
                return Ok(Program::Input(known.unwrap_or(inputs.len() - 1)));
            }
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
        let mut arguments = self
            .arguments
            .iter()
            .map(|it| it.compile(context, inputs))
            .collect::<Result<Vec<_>>>()?;
        // A step on the way to a value is not printed, and that value keeps its spelling.
        if let (
            Some("->" | "->>" | "#>" | "#>>"),
            [Program::Apply { operation: Operation::Function(step), .. }, ..],
        ) = (self.function(), &mut arguments[..])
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
        // One that fails does so when a row reaches it.
        Ok(if is_foldable && let Ok(value) = program.value() {
            Program::Constant(value)
        } else {
            program
        })
    }
}
