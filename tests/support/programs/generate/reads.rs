//! Draws reads of tensors, and declares the dense operands that they need.

use rand::RngExt;
use rand::seq::SliceRandom;

use super::text::{Text, subscripted};
use super::{Declared, Generator, Scope};
use crate::support::programs::syntax::Role;

/// The chance that a subscript is shifted, strided or wrapped although an index fits its mode.
const AFFINE: f64 = 0.15;

impl Generator<'_> {
    /// Draws any read that the scope allows.
    pub(super) fn read(&mut self, scope: &Scope) -> Text {
        if let Some(pattern) = &scope.pattern
            && self.chance(0.25)
        {
            return self.pattern_read(pattern);
        }
        if self.sparse_sizes == "NN"
            && self.chance(0.15)
            && let Some(row) = self.indices_for("N", |index| scope.indices.contains(index))
        {
            return Text::atom(subscripted("A", [&row, &row]));
        }
        let is_in_scope = |size| scope.indices.chars().any(|index| self.size_of(index) == size);
        let fitting = self.tensors.iter().filter(|tensor| !tensor.has_pattern && tensor.sizes.chars().all(is_in_scope));
        let fitting = Vec::from_iter(fitting.cloned());
        // Tensors are reused more as they grow in number, since a GPU binds only so many.
        let tensor = if self.rng.random_range(0..=2 * fitting.len()) > 0 {
            self.pick(&fitting)
        } else {
            let mut indices = Vec::from_iter(scope.indices.chars());
            indices.shuffle(self.rng);
            indices.truncate(self.pick(&[0, 1, 1, 1, 2, 2, 2, 3]));
            self.new_operand(&String::from_iter(indices))
        };
        self.read_of(&tensor, scope, AFFINE).unwrap()
    }

    /// Reads the sparse operand, or a tensor that is like it.
    pub(super) fn pattern_read(&mut self, indices: &str) -> Text {
        let choices = Vec::from_iter(self.tensors.iter().filter(|tensor| tensor.has_pattern).cloned());
        let tensor = self.pick(&choices);
        self.plain_read_of(&tensor, indices)
    }

    /// Reads a dense tensor with these indices as its whole subscripts, which gives each of them an extent.
    pub(super) fn plain_read(&mut self, indices: &str) -> Text {
        let sizes = String::from_iter(indices.chars().map(|index| self.size_of(index)));
        let fitting = self.tensors.iter().filter(|tensor| !tensor.has_pattern && tensor.sizes == sizes);
        let fitting = Vec::from_iter(fitting.cloned());
        let tensor =
            if fitting.is_empty() || self.chance(0.1) { self.new_operand(indices) } else { self.pick(&fitting) };
        self.plain_read_of(&tensor, indices)
    }

    pub(super) fn plain_read_of(&mut self, tensor: &Declared, indices: &str) -> Text {
        self.mark_read(tensor);
        Text::atom(subscripted(&tensor.name, indices.chars()))
    }

    /// Reads a dense tensor. It returns `None` if the scope has no index for one of its modes.
    pub(super) fn read_of(&mut self, tensor: &Declared, scope: &Scope, affine_chance: f64) -> Option<Text> {
        let mut subscripts = Vec::new();
        for size in tensor.sizes.chars() {
            let index = self.indices_for(&size.to_string(), |index| scope.indices.contains(index))?;
            subscripts.push(if self.chance(affine_chance) { self.affine(&index, size, scope) } else { index });
        }
        self.mark_read(tensor);
        Some(Text::atom(subscripted(&tensor.name, subscripts)))
    }

    /// Draws a subscript that is not a plain index. It may leave the mode's range at either end.
    fn affine(&mut self, index: &str, size: char, scope: &Scope) -> String {
        let others = Vec::from_iter(scope.indices.chars().filter(|other| !index.contains(*other)));
        let offset = self.pick(&["- 2", "- 1", "- 1", "+ 1", "+ 1", "+ 5"]);
        let affine = match self.rng.random_range(0..8) {
            0 => format!("{size} - 1 - {index}"),
            1 => format!("{} * {index} {offset}", self.pick(&[2, 3])),
            2 | 3 if !others.is_empty() => {
                format!("{index} {} {} {offset}", self.pick(&["+", "-"]), self.pick(&others))
            }
            _ => format!("{index} {offset}"),
        };
        match self.rng.random_range(0..10) {
            0..4 => format!("({affine}) % {size}"),
            4 => format!("({affine}) % ({size} + 2)"),
            5 => format!("{index} % 3"),
            _ => affine,
        }
    }

    fn new_operand(&mut self, indices: &str) -> Declared {
        let sizes = String::from_iter(indices.chars().map(|index| self.size_of(index)));
        let operand = self.new_tensor(Role::Dense, &sizes, false);
        self.tensors.push(operand.clone());
        operand
    }

    fn mark_read(&mut self, read: &Declared) {
        self.tensors.iter_mut().filter(|tensor| tensor.name == read.name).for_each(|tensor| tensor.awaits_read = false);
    }
}
