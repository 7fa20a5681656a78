//! From a plan and its schedules to loops.
//!
//! All targets and formats share the modules here. `emit` evaluates an expression tree, `access` loads and stores at a
//! vector of points, and `accumulators` reduces. `passes` adds the nests that a schedule needs around a nest, and
//! `memory` says where every array lies. `cpu` and `gpu` arrange the loops around those.

mod access;
mod accumulators;
mod address;
pub(crate) mod cpu;
mod emit;
pub(crate) mod gpu;
mod guard;
mod loops;
mod memory;
mod passes;
mod storage;
mod walk;

pub(crate) use self::cpu::Levels;
pub(crate) use self::gpu::{Stage, staged_offsets};
use crate::format::Storage;
use crate::ir::{Expr, Program};

/// The value of each of a nest's indices.
type Point = Vec<Expr>;
/// Some of a nest's indices, each with its value.
type Bindings = Vec<(usize, Expr)>;
/// An index's first value, and the one after its last.
type Range = [Expr; 2];

/// A plan's loops, and what they need from `prepare`.
pub(crate) struct Lowered {
    pub program: Program,
    pub storage: Storage,
}

/// The point with some of its indices changed.
fn moved(point: &[Expr], bindings: &[(usize, Expr)]) -> Point {
    let mut point = point.to_vec();
    bindings.iter().for_each(|(index, value)| point[*index] = value.clone());
    point
}
