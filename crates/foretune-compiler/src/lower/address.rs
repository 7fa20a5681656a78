//! The index arithmetic of a read: its subscripts at a point, whether they are in range, and the element's address.

use super::guard::Guard;
use crate::compute::{Formula, Operation, Read, Subscript};
use crate::ir::{Buffer, Expr, Program};

/// A formula in numbers and symbols, as an expression in the program's scalars.
pub(super) fn lowered(program: &mut Program, formula: &Formula) -> Expr {
    match formula {
        Formula::Number(number) => Expr::Int(*number),
        Formula::Symbol(name) => program.scalar(name),
        Formula::Binary(operation, left, right) => {
            let (left, right) = (lowered(program, left), lowered(program, right));
            match operation {
                Operation::Add => left + right,
                Operation::Subtract => left - right,
                Operation::Multiply => left * right,
                Operation::Divide => left / right,
                Operation::Remainder => left.wrap(right),
            }
        }
        Formula::Size(_) | Formula::Index(_) => unreachable!("{formula} was bound"),
    }
}

impl Subscript {
    pub(super) fn at(&self, program: &mut Program, point: &[Expr]) -> Expr {
        let moved = self.steps.iter().fold(Expr::Int(0), |sum, (index, step)| match point[*index].clone() {
            value if *step < 0 => sum - value * Expr::Int(-step),
            value => sum + value * Expr::Int(*step),
        });
        let affine = moved + lowered(program, &self.offset);
        match &self.modulus {
            Some(modulus) => affine.wrap(lowered(program, modulus)),
            None => affine,
        }
    }

    /// Adds the conditions under which a value of it lies in range, on the sides where it may leave.
    pub(super) fn require(&self, program: &mut Program, guard: &mut Guard, value: &Expr, [below, above]: [bool; 2]) {
        // No coordinate is negative.
        let only_rises = self.offset.number().is_some() && self.steps.iter().all(|(_, step)| *step > 0);
        if below && !(only_rises && value.split().1 >= 0) {
            guard.less(Expr::Int(-1), value.clone());
        }
        if above {
            guard.less(value.clone(), lowered(program, &self.size));
        }
    }
}

impl Read {
    /// The values of its subscripts.
    pub(super) fn at(&self, program: &mut Program, point: &[Expr]) -> Vec<Expr> {
        self.subscripts.iter().map(|subscript| subscript.at(program, point)).collect()
    }

    /// The offset from the array's start of the element with these subscripts.
    pub(super) fn offset(&self, program: &mut Program, subscripts: &[Expr]) -> Expr {
        let modes = self.subscripts.iter().zip(subscripts);
        modes.fold(Expr::Int(0), |offset, (mode, value)| offset * lowered(program, &mode.size) + value.clone())
    }

    /// The buffer that holds the element with these subscripts, and its offset there.
    pub(super) fn address(&self, program: &mut Program, subscripts: &[Expr]) -> (Buffer, Expr) {
        let array = program.arrays[&self.buffer].clone();
        (array.buffer, array.start + self.offset(program, subscripts))
    }
}
