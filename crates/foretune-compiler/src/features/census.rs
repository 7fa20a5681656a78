//! Counts of a sparse operand's entries and coordinates.

use std::cell::RefCell;
use std::collections::HashMap;

use foretune_tensor::Sparse;

use crate::compute::Nest;
use crate::schedule::Walk;

pub(crate) struct Census {
    sparse: Sparse,
    pub entries: usize,
    /// For each set of modes, this has the distinct coordinates in them, and the most entries that share them.
    known: RefCell<HashMap<Vec<usize>, [usize; 2]>>,
}

impl Census {
    pub fn new(sparse: &Sparse) -> Self {
        Self { sparse: sparse.clone(), entries: sparse.nonzeros(), known: RefCell::default() }
    }

    fn count(&self, modes: &[usize]) -> [usize; 2] {
        if modes.len() == self.sparse.extents().len() {
            return [self.entries, 1];
        }
        let mut modes = modes.to_vec();
        modes.sort_unstable();
        *self.known.borrow_mut().entry(modes).or_insert_with_key(|modes| {
            let mut keys = vec![0u64; self.entries];
            for mode in modes {
                keys.iter_mut()
                    .zip(self.sparse.coordinates(*mode).iter())
                    .for_each(|(key, coordinate)| *key = *key << 32 | u64::from(*coordinate));
            }
            keys.sort_unstable();
            let groups = || keys.chunk_by(u64::eq);
            [groups().count(), groups().map(<[u64]>::len).max().unwrap_or(0)]
        })
    }

    pub fn distinct(&self, modes: &[usize]) -> usize {
        self.count(modes)[0]
    }

    pub fn longest(&self, modes: &[usize]) -> usize {
        self.count(modes)[1]
    }

    /// How many slices and fibres a walk has. A level that is left out has none.
    pub fn nodes(&self, nest: &Nest, walk: &Walk) -> [f64; 2] {
        let count = |modes: usize| if modes == 0 { 0.0 } else { self.distinct(&walk.order[..modes]) as f64 };
        let every_slice = walk.has_every_slice.then(|| nest.indices[nest.modes()[walk.order[0]]].length as f64);
        [every_slice.unwrap_or_else(|| count(walk.slice_modes)), count(walk.fibre_modes)]
    }
}

/// For each mode, how many of its coordinates occur.
pub(crate) fn used_coordinates(sparse: &Sparse) -> Vec<usize> {
    let used = |(mode, extent): (usize, usize)| {
        let mut is_used = vec![false; extent];
        sparse.coordinates(mode).iter().for_each(|coordinate| is_used[*coordinate as usize] = true);
        is_used.into_iter().filter(|is_used| *is_used).count()
    };
    sparse.extents().into_iter().enumerate().map(used).collect()
}
