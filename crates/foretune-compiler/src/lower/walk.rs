//! The levels of a walk as the loops see them. The names are those of `kernels/formats/fibres.c`.

use super::{Bindings, Range};
use crate::compute::Nest;
use crate::instance::ENTRIES;
use crate::ir::{ArgumentKind, Element, Expr, Program, Stmt};
use crate::schedule::Walk;

pub(super) struct StoredWalk<'a> {
    pub walk: &'a Walk,
    /// Its place among the walks of its request.
    pub number: usize,
    pub prefix: String,
}

impl StoredWalk<'_> {
    pub fn scalar(&self, program: &mut Program, name: &str) -> Expr {
        program.scalar(&format!("{}{name}{}", self.prefix, self.number))
    }

    /// An element of the array whose start has this name.
    fn element(&self, program: &mut Program, array: &str, element: Element, place: Expr) -> Expr {
        let name = if element == Element::U16 { "short_index" } else { "index" };
        let buffer = program.buffer(&format!("{}{name}", self.prefix), ArgumentKind::Input(element));
        buffer.at(self.scalar(program, array) + place)
    }

    /// The range of the nodes below a part, a slice or a fibre.
    pub fn children(&self, program: &mut Program, block: &mut Vec<Stmt>, array: &str, node: &Expr) -> Range {
        [("start", 0), ("end", 1)].map(|(hint, edge)| {
            let edge = self.element(program, array, Element::I32, node.clone() + edge);
            program.named(block, hint, edge)
        })
    }

    /// The indices at these depths of the order, with their coordinates at a node of the level that stores them.
    pub fn coordinates(
        &self,
        program: &mut Program,
        nest: &Nest,
        depths: std::ops::Range<usize>,
        node: &Expr,
    ) -> Bindings {
        let coordinate = |depth: usize| {
            let array = ["first_at", "second_at", "third_at"][depth];
            let element =
                if self.walk.is_short && depth >= self.walk.entry_depth() { Element::U16 } else { Element::I32 };
            (nest.modes()[self.walk.order[depth]], self.element(program, array, element, node.clone()))
        };
        depths.map(coordinate).collect()
    }

    /// All that an entry tells: its own coordinates, where its value is, and its position in the caller's order.
    pub fn entry(&self, program: &mut Program, nest: &Nest, entry: &Expr) -> Bindings {
        let sparse = nest.sparse.as_ref().expect("only a sparse nest has a walk");
        let mut bindings = self.coordinates(program, nest, self.walk.entry_depth()..self.walk.order.len(), entry);
        bindings.push((sparse.cell, program.scalar(ENTRIES) * self.number + entry.clone()));
        if let Some(position) = sparse.position {
            let stored =
                self.walk.has_positions.then(|| self.element(program, "places_at", Element::I32, entry.clone()));
            bindings.push((position, stored.unwrap_or(entry.clone())));
        }
        bindings
    }
}

/// Gives each value that is loaded from memory a variable in `block`.
pub(super) fn loaded(program: &mut Program, block: &mut Vec<Stmt>, mut bindings: Bindings) -> Bindings {
    for (_, value) in bindings.iter_mut().filter(|(_, value)| matches!(value, Expr::Load { .. })) {
        *value = program.named(block, "at", value.clone());
    }
    bindings
}
