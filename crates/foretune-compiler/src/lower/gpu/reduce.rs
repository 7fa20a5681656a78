//! How the threads of a block that share a reduction merge their results.

use super::THREAD;
use crate::compute::Reducer;
use crate::ir::{ArgumentKind, Element, Expr, Program, Stmt, Var};
use crate::lower::emit::Value;
use crate::lower::guard::Guard;

/// The threads that share some outputs. Each is one *lane* of their reduction.
pub(super) struct Lanes {
    /// This thread's number among them.
    pub own: Expr,
    /// Their number, which is a power of two and the same throughout a block.
    pub count: Expr,
    pub max_count: usize,
    /// The distance between the thread numbers of neighbouring lanes.
    pub apart: usize,
    /// Up to this many neighbouring lanes are merged by shuffles. Shared memory does the rest.
    pub shuffled: usize,
    pub block_threads: usize,
}

impl Lanes {
    /// Leaves the totals in the first lane. Every thread of the block must run these statements.
    pub fn reduce(&self, program: &mut Program, reducer: Reducer, partials: &[Var]) -> Vec<Stmt> {
        let mut block = Vec::new();
        for distance in (0..self.shuffled.ilog2()).map(|power| 1usize << power) {
            let merge = |&var: &Var| {
                let other =
                    Value { expr: Expr::Shuffle { var, bits: self.apart * distance }, ..Value::of(program, var) };
                reducer.accumulation(program, var, other)
            };
            block.extend(self.reaches(distance).around(partials.iter().flat_map(merge).collect()));
        }
        let Some(first) = partials.first().filter(|_| self.max_count > self.shuffled) else { return block };

        let lanes = Value::of(program, *first).lanes;
        let room = ArgumentKind::Shared(Element::Real, self.block_threads * partials.len() * lanes);
        let buffer = program.buffer(&format!("lane_results{}", program.launches.len()), room);
        let places = Vec::from_iter(
            partials.iter().enumerate().map(|(number, &var)| (var, (THREAD + number * self.block_threads) * lanes)),
        );
        let stores = || places.iter().map(|(var, place)| Stmt::store(buffer, place.clone(), (*var).into()));
        block.extend(stores());
        for half in (self.shuffled.ilog2()..self.max_count.ilog2()).rev().map(|power| 1usize << power) {
            let merge = |(var, place): &(Var, Expr)| {
                let other = Value { expr: buffer.load(place.clone() + half * self.apart * lanes, lanes), lanes };
                reducer.accumulation(program, *var, other)
            };
            let merged = places.iter().flat_map(merge).chain(stores().filter(|_| half > self.shuffled)).collect();
            let mut takes_part = self.reaches(half);
            takes_part.less(self.own.clone(), half.into());
            block.push(Stmt::Barrier);
            block.extend(takes_part.around(merged));
        }
        block
    }

    /// The condition that there are lanes at this distance from each other.
    fn reaches(&self, distance: usize) -> Guard {
        let mut guard = Guard::default();
        guard.less(distance.into(), self.count.clone());
        guard
    }

    /// Runs statements in the first lane only.
    pub fn in_first(&self, statements: Vec<Stmt>) -> Vec<Stmt> {
        let mut is_first = Guard::default();
        is_first.less(self.own.clone(), 1.into());
        is_first.around(statements)
    }
}
