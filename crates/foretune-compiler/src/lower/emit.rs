//! The one emitter of expression trees. Its callers say only how a read is loaded.

use super::address::lowered;
use crate::compute::{Function, Input, Read, Scalar, Tree};
use crate::ir::{Expr, Operator, Program, Stmt, Type, Var};

/// A real vector with this number of lanes. A value with one lane stands for the same number in every lane.
#[derive(Clone)]
pub(super) struct Value {
    pub expr: Expr,
    pub lanes: usize,
}

/// Straight-line statements, in which each load and each call is evaluated once, just before its first use.
///
/// It must not load an element again after a store to it.
#[derive(Default)]
pub(super) struct Block {
    pub statements: Vec<Stmt>,
    known: Vec<(Expr, Var)>,
}

/// Gives the value of a read.
pub(super) type Load<'a> = &'a mut dyn FnMut(&mut Program, &mut Block, &Read) -> Value;

impl Value {
    pub fn scalar(expr: Expr) -> Self {
        Self { expr, lanes: 1 }
    }

    pub fn of(program: &Program, var: Var) -> Self {
        let Type::Real(lanes) = program.type_of(var) else { unreachable!("only a real variable has a value") };
        Self { expr: var.into(), lanes }
    }

    /// The same constant in every lane.
    pub fn constant(constant: f64, lanes: usize) -> Self {
        let expr = match lanes {
            _ if constant == 0.0 => Expr::Zero(lanes),
            1 => Expr::Real(constant),
            _ => Expr::Build(vec![Expr::Real(constant); lanes]),
        };
        Self { expr, lanes }
    }

    pub fn apply(self, operator: Operator, other: Self) -> Self {
        Self { lanes: self.lanes.max(other.lanes), expr: self.expr.binary(operator, other.expr) }
    }
}

impl Block {
    pub fn variable(&mut self, program: &mut Program, hint: &'static str, Value { expr, lanes }: Value) -> Var {
        if let Expr::Var(var) = expr {
            var
        } else {
            program.define(&mut self.statements, hint, Type::Real(lanes), expr)
        }
    }

    /// The variable that holds a value. It is declared unless the block has one for the same expression.
    pub fn once(&mut self, program: &mut Program, hint: &'static str, value: Value) -> Var {
        let known = self.known.iter().rev().find(|(expr, _)| *expr == value.expr).map(|(_, var)| *var);
        known.unwrap_or_else(|| {
            let var = self.variable(program, hint, value.clone());
            self.known.push((value.expr, var));
            var
        })
    }

    /// The value in exactly this number of lanes.
    pub fn broadcast(&mut self, program: &mut Program, value: Value, lanes: usize) -> Value {
        let scalar = match value.expr {
            _ if value.lanes == lanes => return value,
            Expr::Real(_) => value.expr,
            _ => self.once(program, "scalar", value).into(),
        };
        Value { expr: Expr::Build(vec![scalar; lanes]), lanes }
    }

    pub fn call(&mut self, program: &mut Program, function: &'static Function, arguments: Vec<Value>) -> Value {
        let lanes = arguments.iter().map(|argument| argument.lanes).max().unwrap_or(1);
        let arguments = arguments.into_iter().map(|argument| self.broadcast(program, argument, lanes).expr).collect();
        let call = Value { expr: Expr::Call { function, lanes, arguments }, lanes };
        Value { expr: self.once(program, "call", call).into(), lanes }
    }

    /// Evaluates a tree. `total` is the result of the reduction, which only an epilogue needs.
    pub fn evaluate(&mut self, program: &mut Program, tree: &Scalar, total: Option<&Value>, load: Load<'_>) -> Value {
        let mut evaluate_all =
            |trees: &[Scalar]| Vec::from_iter(trees.iter().map(|tree| self.evaluate(program, tree, total, load)));
        let chain = |operator, values: Vec<Value>| values.into_iter().reduce(|left, right| left.apply(operator, right));
        match tree {
            Tree::Constant(constant) => Value::scalar(Expr::Real(*constant)),
            Tree::Leaf(Input::Read(read)) => load(program, self, read),
            Tree::Leaf(Input::Size(size)) => Value::scalar(Expr::ToReal(lowered(program, size).into())),
            Tree::Leaf(Input::Total) => total.expect("an epilogue is given its total").clone(),
            Tree::Sum(terms) => chain(Operator::Add, evaluate_all(terms)).expect("a sum has terms"),
            Tree::Product(_) | Tree::Reciprocal(_) => {
                let mut so_far = None;
                for run in tree.factors().split_inclusive(Scalar::is_divisor) {
                    let (factors, divisor) = match run {
                        [factors @ .., Tree::Reciprocal(divisor)] => (factors, Some(&**divisor)),
                        factors => (factors, None),
                    };
                    let mut factors = Vec::from_iter(so_far.into_iter().chain(evaluate_all(factors)));
                    // Scalars are multiplied first, which leaves the fewest vector instructions.
                    factors.sort_by_key(|factor| factor.lanes);
                    let dividend = chain(Operator::Multiply, factors).unwrap_or(Value::constant(1.0, 1));
                    let divisor = evaluate_all(divisor.map_or(&[], std::slice::from_ref));
                    so_far = chain(Operator::Divide, [vec![dividend], divisor].concat());
                }
                so_far.expect("a product has factors")
            }
            Tree::Call(function, arguments) => {
                let arguments = evaluate_all(arguments);
                self.call(program, function, arguments)
            }
        }
    }
}
