//! Where a nest reads or writes an array, and whether that lies within it.

use super::formula::Formula;
use super::nest::{Index, IndexKind, Nest};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Subscript {
    /// The indices that it moves with, and by how much.
    pub steps: Vec<(usize, i64)>,
    pub offset: Formula,
    /// If it is set, the subscript is the non-negative remainder by this.
    pub modulus: Option<Formula>,
    pub size: Formula,
    /// The size on the input that is tuned for, but at least 1.
    pub length: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Read {
    /// The array's name in generated code. A tensor's is its own with a prefix.
    pub buffer: String,
    pub subscripts: Vec<Subscript>,
}

/// How a read moves with an index.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Motion {
    Still,
    /// It moves only in the last mode that has several elements, by `step`. That mode may wrap.
    Along {
        mode: usize,
        step: i64,
    },
    Across,
}

impl Subscript {
    pub fn step(&self, index: usize) -> i64 {
        self.steps.iter().find(|(moved_by, _)| *moved_by == index).map_or(0, |(_, step)| *step)
    }

    /// Whether it can fall below zero, and whether it can reach its size, where loops pass their extents by `overhang`.
    pub fn leaves(&self, nest: &Nest, overhang: &[usize]) -> [bool; 2] {
        if let Some(modulus) = &self.modulus {
            // A run-time size may be zero, and then no element is in range.
            let is_index_in_range = self.steps.iter().any(|(index, _)| nest.indices[*index].extent == self.size);
            return [false, *modulus != self.size || (self.size.number().is_none() && !is_index_in_range)];
        }
        let beyond = |index: usize| overhang.get(index).copied().unwrap_or(0);
        if let ([(index, 1)], Formula::Number(0)) = (&self.steps[..], &self.offset)
            && (nest.indices[*index].extent == self.size || nest.indices[*index].kind == IndexKind::Given)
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

    /// Whether it is exactly this index.
    pub fn is_index(&self, index: usize) -> bool {
        self.steps == [(index, 1)] && self.offset == Formula::Number(0) && self.modulus.is_none()
    }
}

impl Read {
    /// The read that has one of the `chosen` indices for each mode, with that index's extent.
    pub fn plain(buffer: &str, indices: &[Index], chosen: &[usize]) -> Self {
        let subscript = |&index: &usize| Subscript {
            steps: vec![(index, 1)],
            offset: Formula::Number(0),
            modulus: None,
            size: indices[index].extent.clone(),
            length: indices[index].length,
        };
        Self { buffer: buffer.to_owned(), subscripts: chosen.iter().map(subscript).collect() }
    }

    /// The tensor's name in the program.
    pub fn operand(&self) -> &str {
        self.buffer.split_once('_').map_or(&self.buffer, |(_, name)| name)
    }

    pub fn uses(&self, index: usize) -> bool {
        self.subscripts.iter().any(|subscript| subscript.step(index) != 0)
    }

    pub fn wraps(&self) -> bool {
        self.subscripts.iter().any(|subscript| subscript.modulus.is_some())
    }

    /// Whether every subscript is affine and in range, so that no load of it needs a test.
    pub fn is_unconditional(&self, nest: &Nest) -> bool {
        !self.wraps() && self.subscripts.iter().all(|subscript| !subscript.may_leave(nest))
    }

    pub fn length(&self) -> f64 {
        self.subscripts.iter().map(|subscript| subscript.length as f64).product()
    }

    /// The elements from one value of an index to the next, on the input that is tuned for.
    pub fn stride(&self, index: usize) -> f64 {
        let descend = |stride, subscript: &Subscript| stride * subscript.length as f64 + subscript.step(index) as f64;
        self.subscripts.iter().fold(0.0, descend)
    }

    /// The elements that its offsets add, as far as they are numbers.
    pub fn shift(&self) -> f64 {
        let descend = |shift, subscript: &Subscript| {
            shift * subscript.length as f64 + subscript.offset.number().unwrap_or(0) as f64
        };
        self.subscripts.iter().fold(0.0, descend)
    }

    /// Whether it differs from the other only by offsets.
    pub fn is_parallel_to(&self, other: &Self) -> bool {
        let mut modes = self.subscripts.iter().zip(&other.subscripts);
        self.buffer == other.buffer && modes.all(|(left, right)| left.steps == right.steps)
    }

    /// The mode whose elements are neighbours in memory.
    fn last_mode(&self) -> Option<usize> {
        self.subscripts.iter().rposition(|subscript| subscript.size != Formula::Number(1))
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

    /// Whether a vector along this index must be built lane by lane.
    pub fn is_strided(&self, index: usize) -> bool {
        !matches!(self.motion(index), Motion::Still | Motion::Along { step: 1 | 2, .. })
    }
}
