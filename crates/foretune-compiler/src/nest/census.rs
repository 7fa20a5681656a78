//! Counts of a sparse operand's entries and coordinates.

use std::cell::RefCell;
use std::collections::HashMap;

use foretune_tensor::Sparse;

pub(super) struct Census {
    sparse: Sparse,
    pub entries: usize,
    /// By set of modes: the distinct coordinates in them, and the most entries that share them.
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
                    .for_each(|(key, own)| *key = *key << 32 | u64::from(*own));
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
}

/// For each mode, how many of its coordinates occur.
pub(crate) fn used_coordinates(sparse: &Sparse) -> Vec<usize> {
    let used = |(mode, extent): (usize, usize)| {
        let mut is_used = vec![false; extent];
        sparse.coordinates(mode).iter().for_each(|own| is_used[*own as usize] = true);
        is_used.into_iter().filter(|is_used| *is_used).count()
    };
    sparse.extents().into_iter().enumerate().map(used).collect()
}
