//! A thread's loads and stores, a batch at a time. Neighbouring elements that are aligned move together.

use crate::ir::{Buffer, Expr, Program, Stmt, Type};
use crate::lower::guard::Guard;

/// One element.
#[derive(Clone)]
pub(super) struct Place {
    pub buffer: Buffer,
    pub subscripts: Vec<Expr>,
    pub offset: Expr,
    /// Where it does not hold, a load gives zero.
    pub guard: Guard,
    /// Rows, and the part of the last subscript that varies, are multiples of the vector. So a vector is in range as a whole.
    pub is_aligned: bool,
}

impl Place {
    /// Whether the other lies so many elements further along the same row.
    fn precedes(&self, other: &Self, distance: i64) -> bool {
        let ((base, first), (other_base, second)) = (self.offset.split(), other.offset.split());
        let rows = self.subscripts.len().saturating_sub(1);
        first + distance == second
            && self.buffer == other.buffer
            && base == other_base
            && self.subscripts[..rows] == other.subscripts[..rows]
    }
}

/// The places' positions, in groups that one instruction moves. They are distinct.
fn grouped(places: &[&Place], vector: usize) -> Vec<Vec<usize>> {
    let (mut groups, mut is_taken) = (Vec::new(), vec![false; places.len()]);
    let starts =
        places.iter().filter(|own| vector > 1 && own.is_aligned && own.offset.split().1.rem_euclid(vector as i64) == 0);
    for first in starts {
        let group: Option<Vec<usize>> =
            (0..vector).map(|lane| places.iter().position(|own| first.precedes(own, lane as i64))).collect();
        group.iter().flatten().for_each(|member| is_taken[*member] = true);
        groups.extend(group);
    }
    groups.extend((0..places.len()).filter(|own| !is_taken[*own]).map(|own| vec![own]));
    groups.sort();
    groups
}

/// Issues all the loads, each once, and gives each place's value.
pub(super) fn load(program: &mut Program, block: &mut Vec<Stmt>, places: &[Place], vector: usize) -> Vec<Expr> {
    let mut distinct: Vec<&Place> = Vec::new();
    let mut position = |place| {
        distinct.iter().position(|known| known.precedes(place, 0)).unwrap_or_else(|| {
            distinct.push(place);
            distinct.len() - 1
        })
    };
    let positions = Vec::from_iter(places.iter().map(&mut position));
    let mut values = vec![Expr::Zero(1); distinct.len()];
    for group in grouped(&distinct, vector) {
        let (Place { buffer, offset, guard, .. }, lanes) = (distinct[group[0]], group.len());
        let loaded =
            guard.select(Expr::Load { buffer: *buffer, offset: offset.clone().into(), lanes }, Expr::Zero(lanes));
        let vector = program.define(block, "read", Type::Real(lanes), loaded);
        for (lane, member) in group.into_iter().enumerate() {
            values[member] = if lanes == 1 { vector.into() } else { vector.lane(lane) };
        }
    }
    positions.into_iter().map(|position| values[position].clone()).collect()
}

/// The places are distinct.
pub(super) fn store(program: &mut Program, places: &[Place], values: &[Expr], vector: usize) -> Vec<Stmt> {
    let store = |group: Vec<usize>| {
        let (Place { buffer, offset, guard, .. }, mut block) = (&places[group[0]], Vec::new());
        let value = match group[..] {
            [only] => values[only].clone(),
            _ => {
                let built = Expr::Build(group.iter().map(|own| values[*own].clone()).collect());
                program.define(&mut block, "result", Type::Real(group.len()), built).into()
            }
        };
        block.push(Stmt::store(*buffer, offset.clone(), value));
        guard.around(block)
    };
    grouped(&Vec::from_iter(places), vector).into_iter().flat_map(store).collect()
}
