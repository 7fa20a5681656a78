//! Where a nest reads or writes an operand, and whether that lies within it.

use super::{Index, Kind, Nest, lowered};
use crate::ir::{ArgumentKind, Buffer, Element, Expr, Program, Stmt};
use crate::language::Formula;
use crate::names::OPERAND_PREFIX;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Subscript {
    /// The indices that it moves with, and by how much.
    pub steps: Vec<(usize, i64)>,
    pub offset: Formula,
    pub size: Formula,
    /// The size on the input that is tuned for, but at least 1.
    pub length: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Read {
    pub buffer: String,
    pub subscripts: Vec<Subscript>,
}

/// How a read moves with an index.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Motion {
    Still,
    /// Only in the last mode that has several elements, by so many.
    Along {
        mode: usize,
        step: i64,
    },
    Across,
}

/// Conditions that must all hold.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Guard {
    conditions: Vec<Expr>,
    pub is_never: bool,
}

impl Guard {
    pub fn less(&mut self, left: Expr, right: Expr) {
        match (left, right) {
            (Expr::Int(left), Expr::Int(right)) => self.is_never |= left >= right,
            (left, right) => {
                let condition = left.less(right);
                if !self.conditions.contains(&condition) {
                    self.conditions.push(condition);
                }
            }
        }
    }

    /// `None` if it always holds. It says nothing of [`Self::is_never`].
    pub fn condition(&self) -> Option<Expr> {
        self.conditions.iter().cloned().reduce(Expr::and)
    }

    pub fn and(&self, other: &Self) -> Self {
        let new = other.conditions.iter().filter(|own| !self.conditions.contains(own));
        Self {
            conditions: self.conditions.iter().chain(new).cloned().collect(),
            is_never: self.is_never || other.is_never,
        }
    }

    pub fn around(&self, then: Vec<Stmt>) -> Vec<Stmt> {
        match self.condition() {
            _ if self.is_never => Vec::new(),
            Some(condition) => vec![Stmt::when(condition, then)],
            None => then,
        }
    }

    pub fn select(&self, then: Expr, otherwise: Expr) -> Expr {
        match self.condition() {
            _ if self.is_never => otherwise,
            Some(condition) => condition.select(then, otherwise),
            None => then,
        }
    }
}

impl Subscript {
    pub fn step(&self, index: usize) -> i64 {
        self.steps.iter().find(|(own, _)| *own == index).map_or(0, |(_, step)| *step)
    }

    pub fn at(&self, program: &mut Program, point: &[Expr]) -> Expr {
        let moved = self.steps.iter().fold(Expr::Int(0), |sum, (index, step)| match point[*index].clone() {
            own if *step < 0 => sum - own * Expr::Int(-step),
            own => sum + own * Expr::Int(*step),
        });
        moved + lowered(program, &self.offset)
    }

    /// Whether it can fall below zero, and whether it can reach its size, where loops pass their extents by `overhang`.
    pub fn leaves(&self, nest: &Nest, overhang: &[usize]) -> [bool; 2] {
        let beyond = |index: usize| overhang.get(index).copied().unwrap_or(0);
        if let ([(index, 1)], Formula::Number(0)) = (&self.steps[..], &self.offset)
            && (nest.indices[*index].extent == self.size || nest.indices[*index].kind == Kind::Given)
        {
            return [false, beyond(*index) > 0];
        }
        let reach = |sign: i64| {
            let mut steps = self.steps.iter().filter(|(_, step)| step.signum() == sign);
            steps.try_fold(self.offset.number()?, |reach, (index, step)| {
                Some(reach + step * (nest.indices[*index].constant()? + beyond(*index) - 1) as i64)
            })
        };
        [
            reach(-1).is_none_or(|least| least < 0),
            reach(1).zip(self.size.number()).is_none_or(|(most, size)| most >= size),
        ]
    }

    /// Whether it can leave its range on either side, where loops keep to their extents.
    pub fn may_leave(&self, nest: &Nest) -> bool {
        self.leaves(nest, &[]).contains(&true)
    }

    /// Adds what it takes for a value of it to lie in range, on the sides where it may leave.
    pub fn require(&self, program: &mut Program, guard: &mut Guard, value: &Expr, [below, above]: [bool; 2]) {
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
    /// With one of these indices for each mode, of that index's extent.
    pub fn plain(buffer: &str, indices: &[Index], own: &[usize]) -> Self {
        let subscript = |&index: &usize| {
            let Index { extent, length, .. } = &indices[index];
            Subscript { steps: vec![(index, 1)], offset: Formula::Number(0), size: extent.clone(), length: *length }
        };
        Self { buffer: buffer.to_owned(), subscripts: own.iter().map(subscript).collect() }
    }

    /// The operand's name in the expression.
    pub fn operand(&self) -> &str {
        self.buffer.strip_prefix(OPERAND_PREFIX).unwrap_or(&self.buffer)
    }

    pub fn uses(&self, index: usize) -> bool {
        self.subscripts.iter().any(|own| own.step(index) != 0)
    }

    pub fn length(&self) -> f64 {
        self.subscripts.iter().map(|own| own.length as f64).product()
    }

    /// In elements, on the input that is tuned for.
    pub fn stride(&self, index: usize) -> f64 {
        self.subscripts.iter().fold(0.0, |stride, own| stride * own.length as f64 + own.step(index) as f64)
    }

    /// In elements, what its offsets add, as far as they are numbers.
    pub fn shift(&self) -> f64 {
        self.subscripts
            .iter()
            .fold(0.0, |shift, own| shift * own.length as f64 + own.offset.number().unwrap_or(0) as f64)
    }

    /// Whether it differs from the other only by offsets.
    pub fn is_parallel_to(&self, other: &Self) -> bool {
        self.buffer == other.buffer && self.subscripts.iter().zip(&other.subscripts).all(|(a, b)| a.steps == b.steps)
    }

    /// The mode whose elements are neighbours in memory.
    fn last_mode(&self) -> Option<usize> {
        self.subscripts.iter().rposition(|own| own.size != Formula::Number(1))
    }

    pub fn motion(&self, index: usize) -> Motion {
        let moving = Vec::from_iter((0..self.subscripts.len()).filter(|mode| self.subscripts[*mode].step(index) != 0));
        match moving[..] {
            [] => Motion::Still,
            [mode] if Some(mode) == self.last_mode() => Motion::Along { mode, step: self.subscripts[mode].step(index) },
            _ => Motion::Across,
        }
    }

    pub fn is_consecutive(&self, index: usize) -> bool {
        matches!(self.motion(index), Motion::Along { step: 1, .. })
    }

    pub fn declare(&self, program: &mut Program) -> Buffer {
        program.buffer(&self.buffer, ArgumentKind::Input(Element::Real))
    }

    pub fn at(&self, program: &mut Program, point: &[Expr]) -> Vec<Expr> {
        self.subscripts.iter().map(|own| own.at(program, point)).collect()
    }

    /// Of the element with these values of the subscripts.
    pub fn offset(&self, program: &mut Program, values: &[Expr]) -> Expr {
        self.subscripts
            .iter()
            .zip(values)
            .fold(Expr::Int(0), |offset, (own, value)| offset * lowered(program, &own.size) + value.clone())
    }
}
