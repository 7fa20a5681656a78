//! What features and spaces know of the sparse operand. Each part costs a pass over it, and so is made on first use.

use std::cell::OnceCell;
use std::sync::Arc;

use foretune_tensor::{Pattern, Sparse};

use super::{Census, ItemProfiles, SectionProfiles};

pub(crate) struct Inputs {
    sparse: Option<Sparse>,
    threads: usize,
    census: OnceCell<Census>,
    transposed: OnceCell<Arc<Pattern>>,
    /// These are of the matrix, and of its transpose.
    sections: [OnceCell<SectionProfiles>; 2],
    items: [OnceCell<ItemProfiles>; 2],
}

impl Inputs {
    pub fn new(sparse: Option<&Sparse>, threads: usize) -> Self {
        Self {
            sparse: sparse.cloned(),
            threads,
            census: OnceCell::new(),
            transposed: OnceCell::new(),
            sections: Default::default(),
            items: Default::default(),
        }
    }

    /// The task must have a sparse operand.
    pub fn census(&self) -> &Census {
        self.census.get_or_init(|| Census::new(self.sparse.as_ref().expect("a sparse nest has a sparse operand")))
    }

    /// The task's sparse operand must be a matrix.
    pub fn sections(&self, is_transposed: bool) -> &SectionProfiles {
        self.sections[usize::from(is_transposed)]
            .get_or_init(|| SectionProfiles::new(self.pattern(is_transposed).clone(), self.threads))
    }

    /// The task's sparse operand must be a matrix.
    pub fn items(&self, is_transposed: bool) -> &ItemProfiles {
        self.items[usize::from(is_transposed)].get_or_init(|| ItemProfiles::new(self.pattern(is_transposed)))
    }

    /// See [`SectionProfiles::release_copies`].
    pub fn release_copies(&self) {
        self.sections.iter().filter_map(OnceCell::get).for_each(SectionProfiles::release_copies);
    }

    fn pattern(&self, is_transposed: bool) -> &Arc<Pattern> {
        let matrix = self.sparse.as_ref().and_then(Sparse::matrix).expect("a nest with two sparse modes has a matrix");
        if is_transposed { self.transposed.get_or_init(|| matrix.transposed().into()) } else { matrix }
    }
}
