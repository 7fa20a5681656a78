//! The values of a warp's threads, and the registers that hold them.

use super::plan::Plan;
use crate::counts::WARP_THREADS;
use crate::program::{Guard, Register, Source};

/// One value for each thread of a warp.
pub(super) type Lanes = [u64; WARP_THREADS];

/// A set of a warp's threads, with one bit for each.
pub(super) type Mask = u32;

/// The indices of the lanes in a mask.
pub(super) fn lanes_in(mut mask: Mask) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (mask != 0).then(|| mask.trailing_zeros() as usize);
        mask &= mask.wrapping_sub(1);
        lane
    })
}

/// The lanes in which a predicate is true.
pub(super) fn mask_of(predicate: &Lanes) -> Mask {
    predicate.iter().enumerate().fold(0, |mask, (lane, value)| mask | (*value as Mask & 1) << lane)
}

/// One warp's registers. Only those that the plan needs have storage of their own.
pub(super) struct Registers<'p> {
    slots: &'p [usize],
    values: Vec<Lanes>,
}

impl<'p> Registers<'p> {
    pub fn new(plan: &'p Plan) -> Self {
        Self { slots: &plan.slots, values: vec![[0; WARP_THREADS]; plan.slot_count] }
    }

    #[inline]
    pub fn get(&self, register: Register) -> &Lanes {
        &self.values[self.slots[register]]
    }

    #[inline]
    pub fn read(&self, source: Source) -> Lanes {
        match source {
            Source::Register(register) => *self.get(register),
            Source::Constant(value) => [value; WARP_THREADS],
        }
    }

    #[inline]
    pub fn write(&mut self, register: Register, values: &Lanes, mask: Mask) {
        let stored = &mut self.values[self.slots[register]];
        if mask == Mask::MAX {
            *stored = *values;
        } else {
            lanes_in(mask).for_each(|lane| stored[lane] = values[lane]);
        }
    }

    /// The lanes of `mask` that pass a guard.
    pub fn passing(&self, guard: Option<Guard>, mask: Mask) -> Mask {
        guard.map_or(mask, |Guard { predicate, runs_if }| {
            let set = mask_of(self.get(predicate));
            mask & if runs_if { set } else { !set }
        })
    }
}
