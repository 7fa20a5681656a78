//! Describes a kernel's operands to the callers of its export.

use foretune_tensor::Sparse;

use crate::compute::{Kernel, Tensor, TensorKind};
use crate::instance::Instance;

/// What an export does with an operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum Role {
    /// `prepare` takes it.
    Sparse,
    /// `run` reads it.
    Dense,
    /// `run` reads it, and then overwrites it.
    #[strum(serialize = "inout")]
    InOut,
    /// `run` overwrites it.
    Output,
    /// `run` overwrites it, and it has one element for each entry of the sparse operand.
    SparseOutput,
}

/// An operand as its kernel declares it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Declaration {
    pub name: String,
    pub role: Role,
    /// The size of each mode, as a name or a formula.
    pub sizes: Vec<String>,
    /// Whether it is an input in which all the results are linear.
    pub is_linear: bool,
}

impl Role {
    fn of(operand: &Tensor) -> Self {
        match operand.kind {
            TensorKind::Sparse => Self::Sparse,
            TensorKind::Dense => Self::Dense,
            TensorKind::InOut => Self::InOut,
            TensorKind::Output if operand.pattern.is_some() => Self::SparseOutput,
            TensorKind::Output => Self::Output,
            TensorKind::Temporary | TensorKind::Summary(_) => unreachable!("`{operand}` is not an operand"),
        }
    }
}

impl Kernel {
    /// The sparse operand, and then the others in the order that `run` takes them.
    pub fn declarations(&self) -> Vec<Declaration> {
        let declare = |operand: &Tensor| Declaration {
            name: operand.name.clone(),
            role: Role::of(operand),
            sizes: operand.sizes.iter().map(ToString::to_string).collect(),
            is_linear: operand.kind != TensorKind::Output && self.is_linear_in(&operand.name),
        };
        self.sparse().into_iter().chain(self.operands()).map(declare).collect()
    }
}

impl Instance {
    /// The name, the role and the extents of each array that `run` takes, in order, for this sparse operand.
    pub fn array_shapes(&self, sparse: Option<&Sparse>) -> Vec<(String, Role, Vec<usize>)> {
        let symbols = self.symbols(sparse);
        let describe =
            |operand: &Tensor| (operand.name.clone(), Role::of(operand), self.extents(operand, &symbols).collect());
        self.kernel.operands().map(describe).collect()
    }
}
