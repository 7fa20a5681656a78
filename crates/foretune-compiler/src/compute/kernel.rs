//! A checked program: its tensors, and its statements with every reduction made explicit.

use std::collections::{BTreeMap, BTreeSet};

use super::formula::Formula;
use super::tree::{Reducer, Tree};

/// A program whose names, ranks and sizes have been checked.
#[derive(Clone, Debug, PartialEq)]
pub struct Kernel {
    /// The tensors are in the order declared.
    pub(crate) tensors: Vec<Tensor>,
    pub(crate) statements: Vec<Statement>,
    /// Each line comes after the lines of the sizes that it depends on.
    pub(crate) size_lines: Vec<SizeLine>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TensorKind {
    Sparse,
    Dense,
    InOut,
    Output,
    Temporary,
    /// A dense vector that `prepare` derives from the sparse operand. Only the compiler declares one.
    Summary(Summary),
}

/// A vector with one element for each coordinate of one mode of the sparse operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Summary {
    /// The sum of the stored entries on the diagonal.
    Diagonal,
    /// This is 1 where the diagonal has a stored entry, and 0 elsewhere.
    HasDiagonal,
    /// This is 1 where the coordinate of the given mode has a stored entry, and 0 elsewhere.
    HasEntries(usize),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Tensor {
    pub name: String,
    pub kind: TensorKind,
    pub sizes: Vec<Formula>,
    /// The pattern of the leading modes, if only its entries are stored. Any further modes are dense.
    pub pattern: Option<Pattern>,
}

/// The pattern of a sparse operand, which the tensors that are `like` it share.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Pattern {
    pub operand: String,
    pub modes: usize,
}

/// A line `size NAME = FORMULA`. It gives a size that neither an input nor the user gives.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct SizeLine {
    pub name: String,
    pub formula: Formula,
}

/// An assignment. A compound one, such as `+=`, reads its target in `value`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Statement {
    pub target: Tensor,
    /// One index for each mode. If the target has a pattern, the statement is evaluated only at its entries.
    pub indices: Vec<String>,
    pub value: Expression,
}

/// Indices, each with its extent.
type Extents = [(String, Formula)];

pub(crate) type Expression = Tree<Operand>;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Operand {
    Read(Access),
    /// A size, as a real number.
    Size(Formula),
    Reduce(Box<Reduction>),
}

/// A read of one element. A subscript is affine in the indices, or the remainder of such a formula by a size.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Access {
    pub tensor: Tensor,
    pub subscripts: Vec<Formula>,
}

/// The stored entries of a pattern, with the index that takes each mode's coordinate.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Entries {
    pub pattern: Pattern,
    pub indices: Vec<String>,
}

/// A reduction. An implicit sum's constant factor stands outside it, in a product.
///
/// Every read of a tensor with a pattern is at the entries of an enclosing reduction, or of the statement's target.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Reduction {
    pub reducer: Reducer,
    /// The indices that it binds, with their extents. There are none where it only scatters entries to a dense result.
    pub indices: Vec<(String, Formula)>,
    /// If it is set, only these entries are visited. Their indices may be bound here, or further out.
    pub entries: Option<Entries>,
    /// The bound indices that skip the values at which the sparse operand has no diagonal entry.
    pub diagonal_indices: Vec<String>,
    pub body: Expression,
}

impl Kernel {
    pub(crate) fn tensors_of(&self, kind: TensorKind) -> impl Iterator<Item = &Tensor> {
        self.tensors.iter().filter(move |tensor| tensor.kind == kind)
    }

    pub(crate) fn sparse(&self) -> Option<&Tensor> {
        self.tensors_of(TensorKind::Sparse).next()
    }

    /// The dense and the in-out operands, in the order declared.
    pub(crate) fn inputs(&self) -> impl Iterator<Item = &Tensor> {
        self.tensors.iter().filter(|tensor| matches!(tensor.kind, TensorKind::Dense | TensorKind::InOut))
    }

    /// The arrays that `run` takes, in its order: the inputs, and then the outputs.
    pub(crate) fn operands(&self) -> impl Iterator<Item = &Tensor> {
        self.inputs().chain(self.tensors_of(TensorKind::Output))
    }

    /// The operands that `run` writes, in its order.
    pub(crate) fn results(&self) -> impl Iterator<Item = &Tensor> {
        self.operands().filter(|tensor| tensor.kind != TensorKind::Dense)
    }

    pub fn sparse_name(&self) -> Option<&str> {
        self.sparse().map(|tensor| tensor.name.as_str())
    }

    /// The names of the operands that can be given as inputs, apart from the sparse one.
    pub fn dense_names(&self) -> impl Iterator<Item = &str> {
        self.inputs().map(|tensor| tensor.name.as_str())
    }

    /// The name of the size of each of the sparse operand's modes.
    pub fn sparse_sizes(&self) -> Vec<String> {
        self.sparse().into_iter().flat_map(|tensor| &tensor.sizes).map(Formula::to_string).collect()
    }

    /// The `given` sizes, together with those that `size` lines derive from them before any input is read.
    pub fn planned_sizes(&self, given: &BTreeMap<String, u64>) -> BTreeMap<String, u64> {
        let mut sizes = given.clone();
        for line in self.size_lines.iter().filter(|line| !given.contains_key(&line.name)) {
            let folded = line.formula.substitute(&|leaf| match leaf {
                Formula::Size(name) => Some(Formula::Number((*sizes.get(name)?).try_into().ok()?)),
                _ => Some(leaf.clone()),
            });
            if let Some(value) = folded.and_then(|formula| formula.number()?.try_into().ok()) {
                sizes.insert(line.name.clone(), value);
            }
        }
        sizes
    }

    /// Every read in every statement.
    pub(crate) fn accesses(&self) -> impl Iterator<Item = &Access> {
        self.statements.iter().flat_map(|statement| statement.value.accesses())
    }
}

/// The names of the sparse operand's sizes, and of the sizes that `lines` derive from them.
pub(crate) fn input_dependent_sizes(sparse: Option<&Tensor>, lines: &[SizeLine]) -> BTreeSet<String> {
    let mut names = BTreeSet::from_iter(sparse.iter().flat_map(|tensor| &tensor.sizes).map(Formula::to_string));
    for line in lines {
        if line.formula.sizes().any(|size| names.contains(size)) {
            names.insert(line.name.clone());
        }
    }
    names
}

impl Summary {
    /// The read of this summary of a sparse operand at an index.
    pub fn read(self, sparse: &Tensor, index: &str) -> Access {
        let mode = if let Self::HasEntries(mode) = self { mode } else { 0 };
        let sizes = vec![sparse.sizes[mode].clone()];
        let tensor = Tensor { name: self.name(), kind: TensorKind::Summary(self), sizes, pattern: None };
        Access::at(&tensor, &[index.to_owned()])
    }

    pub fn name(self) -> String {
        match self {
            Self::Diagonal => "diagonal".to_owned(),
            Self::HasDiagonal => "has_diagonal".to_owned(),
            Self::HasEntries(mode) => format!("has_entries{mode}"),
        }
    }
}

impl Statement {
    /// The target's indices, each with its extent.
    pub fn extents(&self) -> Vec<(String, Formula)> {
        self.indices.iter().cloned().zip(self.target.sizes.iter().cloned()).collect()
    }

    /// The element that is written.
    pub fn written(&self) -> Access {
        Access::at(&self.target, &self.indices)
    }
}

impl Access {
    /// The read whose subscripts are these indices.
    pub fn at(tensor: &Tensor, indices: &[String]) -> Self {
        Self { tensor: tensor.clone(), subscripts: indices.iter().cloned().map(Formula::Index).collect() }
    }

    /// Whether this is a read such as `A[i, i]`, which is that of a dense vector.
    pub fn is_diagonal(&self) -> bool {
        self.tensor.kind == TensorKind::Sparse && matches!(&self.subscripts[..], [row, column] if row == column)
    }

    /// The entries that it reads at, if its tensor has a pattern and this is not the diagonal.
    pub fn entries(&self) -> Option<Entries> {
        let pattern = self.tensor.pattern.clone().filter(|_| !self.is_diagonal())?;
        Some(Entries { indices: self.subscripts[..pattern.modes].iter().map(Formula::to_string).collect(), pattern })
    }

    pub fn indices(&self) -> impl Iterator<Item = &String> {
        self.subscripts.iter().flat_map(Formula::indices)
    }
}

impl Reduction {
    pub fn binds(&self, index: &str) -> bool {
        self.indices.iter().any(|(bound, _)| bound == index)
    }

    /// The indices that its value depends on.
    pub fn free_indices(&self) -> BTreeSet<&String> {
        let mut indices = self.body.free_indices();
        indices.extend(self.entries.iter().flat_map(|entries| &entries.indices));
        indices.retain(|index| !self.binds(index));
        indices
    }
}

impl From<Access> for Expression {
    fn from(access: Access) -> Self {
        Self::Leaf(Operand::Read(access))
    }
}

impl From<Reduction> for Expression {
    fn from(reduction: Reduction) -> Self {
        Self::Leaf(Operand::Reduce(reduction.into()))
    }
}

impl Expression {
    /// Every read, those inside reductions included.
    pub fn accesses(&self) -> Vec<&Access> {
        let mut accesses = Vec::new();
        for operand in self.leaves() {
            match operand {
                Operand::Read(access) => accesses.push(access),
                Operand::Size(_) => {}
                Operand::Reduce(reduction) => accesses.extend(reduction.body.accesses()),
            }
        }
        accesses
    }

    /// The reductions that no other encloses.
    pub fn reductions(&self) -> Vec<&Reduction> {
        let leaves = self.leaves().into_iter();
        leaves
            .filter_map(|leaf| if let Operand::Reduce(reduction) = leaf { Some(&**reduction) } else { None })
            .collect()
    }

    /// The indices that its value depends on.
    pub fn free_indices(&self) -> BTreeSet<&String> {
        let mut indices = BTreeSet::new();
        for operand in self.leaves() {
            match operand {
                Operand::Read(access) => indices.extend(access.indices()),
                Operand::Size(_) => {}
                Operand::Reduce(reduction) => indices.extend(reduction.free_indices()),
            }
        }
        indices
    }

    /// The entries of each read with a pattern that no reduction inside this expression visits.
    pub fn open_entries(&self) -> Vec<Entries> {
        let mut open = Vec::new();
        for operand in self.leaves() {
            match operand {
                Operand::Read(access) => open.extend(access.entries()),
                Operand::Reduce(reduction) if reduction.entries.is_none() => open.extend(reduction.body.open_entries()),
                Operand::Reduce(_) | Operand::Size(_) => {}
            }
        }
        open
    }

    /// Calls `visit` on each read, with the indices of the reductions around it appended to `extents`.
    pub fn visit_reads(&self, extents: &Extents, visit: &mut dyn FnMut(&Access, &Extents)) {
        for operand in self.leaves() {
            match operand {
                Operand::Read(access) => visit(access, extents),
                Operand::Size(_) => {}
                Operand::Reduce(reduction) => {
                    reduction.body.visit_reads(&[extents, &reduction.indices].concat(), visit)
                }
            }
        }
    }
}
