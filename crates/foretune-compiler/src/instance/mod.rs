//! A kernel with its element type and sizes fixed.
//!
//! Most sizes become constants. The sparse operand's extents, and the sizes that are given as ranges, become *symbols*:
//! scalar arguments of the generated code, which therefore serves any input.

mod bind;
mod error;
mod preconditions;

use std::collections::BTreeMap;

use foretune_core::{DType, Selection};
use foretune_tensor::Sparse;

pub use self::error::SizeError;
use crate::compute::{Formula, Kernel, Symbols, Tensor};
use crate::target::names::argument_name;

/// The symbol for the sparse operand's number of entries.
pub(crate) const ENTRIES: &str = "entries";
/// The limit on the nodes of a bound formula. Substituting `size` lines into each other can grow one exponentially.
const MAX_FORMULA_NODES: usize = 256;

/// A [`Kernel`] with an element type, and with a constant or a run-time value for each of its sizes.
#[derive(Clone, Debug)]
pub struct Instance {
    pub(crate) kernel: Kernel,
    pub(crate) dtype: DType,
    /// For each size's name, a number or a formula in the symbols.
    bindings: BTreeMap<String, Formula>,
    /// The symbols of the ranged sizes, which `prepare` takes, with the values that are tuned for.
    pub(crate) ranged: Symbols,
}

impl Instance {
    pub fn kernel(&self) -> &Kernel {
        &self.kernel
    }

    /// The sizes that are compile-time constants.
    pub fn sizes(&self) -> BTreeMap<String, u64> {
        self.bindings.iter().filter_map(|(name, size)| Some((name.clone(), size.number()? as u64))).collect()
    }

    /// The ranged sizes, at the values that are tuned for.
    pub fn ranged_sizes(&self) -> BTreeMap<String, u64> {
        let with_value = |name: &String| Some((name.clone(), *self.ranged.get(&Selection::symbol(name))? as u64));
        self.bindings.keys().filter_map(with_value).collect()
    }

    /// The sizes that are known only at run time, each with its formula in the symbols.
    pub(crate) fn run_time_sizes(&self) -> impl Iterator<Item = (&String, &Formula)> {
        self.bindings.iter().filter(|(_, size)| size.number().is_none())
    }

    /// The symbol for the extent of each of the sparse operand's modes. A dense kernel has none.
    pub(crate) fn sparse_extent_symbols(&self) -> &'static [&'static str] {
        match self.kernel.sparse().map(|tensor| tensor.sizes.len()) {
            None => &[],
            Some(2) => &["rows", "cols"],
            Some(_) => &["extent0", "extent1", "extent2"],
        }
    }

    /// The value of every symbol, for this sparse operand.
    pub(crate) fn symbols(&self, sparse: Option<&Sparse>) -> Symbols {
        let names = self.sparse_extent_symbols().iter().copied().chain([ENTRIES]).map(str::to_owned);
        let values = sparse.into_iter().flat_map(|sparse| sparse.extents().into_iter().chain([sparse.nonzeros()]));
        names.zip(values).chain(self.ranged.clone()).collect()
    }

    fn try_bind(&self, formula: &Formula) -> Option<Formula> {
        let bound = formula.substitute(&|leaf| match leaf {
            Formula::Size(name) => Some(self.bindings[name].clone()),
            _ => Some(leaf.clone()),
        });
        bound.filter(|bound| bound.subformulas().len() <= MAX_FORMULA_NODES)
    }

    /// Replaces the sizes in one of the kernel's formulas with numbers and symbols.
    pub(crate) fn bind(&self, formula: &Formula) -> Formula {
        self.try_bind(formula).expect("every formula of the kernel was bound when the instance was made")
    }

    /// The value of one of the kernel's sizes or extents. It is zero if the size is undefined for these symbols.
    pub(crate) fn evaluate(&self, size: &Formula, symbols: &Symbols) -> i64 {
        self.bind(size).value(symbols).unwrap_or(0)
    }

    /// The extents of a tensor as it is stored. The modes of a pattern become one, which runs over its entries.
    pub(crate) fn shape(&self, tensor: &Tensor) -> Vec<Formula> {
        let entries = tensor.pattern.as_ref().map(|_| Formula::Symbol(ENTRIES.to_owned()));
        let dense_sizes = &tensor.sizes[tensor.pattern.as_ref().map_or(0, |pattern| pattern.modes)..];
        entries.into_iter().chain(dense_sizes.iter().map(|size| self.bind(size))).collect()
    }

    /// The values of [`Self::shape`] for these symbols.
    pub(crate) fn extents(&self, tensor: &Tensor, symbols: &Symbols) -> impl Iterator<Item = usize> {
        self.shape(tensor).into_iter().map(|size| size.value(symbols).unwrap_or(0) as usize)
    }

    /// The number of an operand's elements.
    pub(crate) fn length(&self, tensor: &Tensor, symbols: &Symbols) -> usize {
        self.extents(tensor, symbols).fold(1, usize::saturating_mul)
    }

    /// A C expression for `unit` times the number of an operand's elements. It is computed in the type of `unit`.
    pub(crate) fn length_in_c(&self, tensor: &Tensor, unit: &str) -> String {
        self.shape(tensor).iter().fold(unit.to_owned(), |length, size| format!("{length} * {}", size.in_c()))
    }

    /// Whether an argument of the generated code is an input or an output, which the caller passes to each run.
    pub(crate) fn is_operand(&self, argument: &str) -> bool {
        self.kernel.operands().any(|tensor| argument_name(tensor) == argument)
    }
}
