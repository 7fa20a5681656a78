//! Builds the [`Problem`] that all candidates of one input share: the operands, the reference and the control.

use foretune_core::{AccessMode, Content, Control, Element, Operand, Problem, digest};
use foretune_tensor::{Sparse, ValueStructure};

use crate::compute::TensorKind;
use crate::instance::Instance;
use crate::reference::{ALL_ROWS, CONTROL_ROWS, Verification};
use crate::target::names::argument_name;

/// The index arrays of the sparse operand, as a caller passes them: CSR for a matrix, and coordinates for a tensor.
pub(crate) struct PatternArrays {
    sparse: Sparse,
    /// The offsets of a tensor's slices along its first mode, which the plain loops need. It is empty for a matrix.
    tensor_row_ptr: Vec<u32>,
    /// Whether the values that candidates run on must have the equalities of the matrix's own.
    has_keyed_values: bool,
}

/// The operand that says which of the sparse operand's values are equal.
const VALUE_KEYS: &str = "value_keys";

impl PatternArrays {
    pub fn new(sparse: &Sparse, has_keyed_values: bool) -> Self {
        let tensor_row_ptr = match sparse {
            Sparse::Matrix(_) => Vec::new(),
            Sparse::Tensor(tensor) => {
                let row_start = |row| tensor.mode(0).partition_point(|coordinate| (*coordinate as usize) < row) as u32;
                (0..=tensor.extents()[0]).map(row_start).collect()
            }
        };
        Self { sparse: sparse.clone(), tensor_row_ptr, has_keyed_values }
    }

    pub fn sparse(&self) -> &Sparse {
        &self.sparse
    }

    /// For each coordinate of the first mode, the offset of its first entry, and then the number of entries.
    pub fn row_ptr(&self) -> &[u32] {
        match &self.sparse {
            Sparse::Matrix(pattern) => pattern.row_ptr(),
            Sparse::Tensor(_) => &self.tensor_row_ptr,
        }
    }

    /// The equalities that the values of the problem have, if any.
    pub fn value_structure(&self) -> Option<&ValueStructure> {
        self.sparse.matrix()?.values().filter(|_| self.has_keyed_values)
    }

    /// Each array with its name in C.
    pub fn named(&self) -> Vec<(&'static str, &[u32])> {
        let mut arrays = vec![("row_ptr", self.row_ptr())];
        match &self.sparse {
            Sparse::Matrix(pattern) => arrays.push(("col_idx", pattern.col_idx())),
            Sparse::Tensor(tensor) => {
                arrays.extend([("coord0", tensor.mode(0)), ("coord1", tensor.mode(1)), ("coord2", tensor.mode(2))]);
            }
        }
        arrays.extend(self.value_structure().map(|structure| (VALUE_KEYS, structure.keys())));
        arrays
    }
}

/// `input_id` is the sparse operand's hash. `control_rows` is how many iterations of its outermost loop a plain control
/// runs.
pub(crate) fn problem(
    instance: &Instance,
    arrays: Option<&PatternArrays>,
    input_id: &str,
    control: Control,
    control_rows: usize,
) -> Problem {
    let sparse = arrays.map(PatternArrays::sparse);
    let symbols = instance.symbols(sparse);
    let is_keyed = arrays.and_then(PatternArrays::value_structure).is_some();
    let verification = Verification::new(instance, sparse, is_keyed);

    let index_array = |(name, array): (&str, &[u32])| Operand {
        name: name.to_owned(),
        element: Element::I32,
        length: array.len(),
        // The input's id covers the pattern, but of the keys only some counts.
        content: Content::Blob(match name {
            VALUE_KEYS => digest([bytemuck::cast_slice::<_, u8>(array)]),
            _ => digest([input_id, name]),
        }),
        access: AccessMode::In,
    };
    let element = Element::from(instance.dtype);
    let dense_operand = |tensor, content, access| Operand {
        name: argument_name(tensor),
        element,
        length: instance.length(tensor, &symbols),
        content,
        access,
    };
    let mut operands: Vec<Operand> = arrays.into_iter().flat_map(PatternArrays::named).map(index_array).collect();
    if let Some(sparse) = sparse {
        let draws = verification.content(0);
        let content = if is_keyed { Content::Keyed { keys: VALUE_KEYS.into(), draws: draws.into() } } else { draws };
        operands.push(Operand {
            name: "values".into(),
            element,
            length: sparse.nonzeros(),
            content,
            access: AccessMode::In,
        });
    }
    for (tensor, seed) in instance.kernel.inputs().zip(1..) {
        let access = if tensor.kind == TensorKind::InOut { AccessMode::InOut } else { AccessMode::In };
        operands.push(dense_operand(tensor, verification.content(seed), access));
    }
    let outputs = instance.kernel.tensors_of(TensorKind::Output);
    operands.extend(outputs.map(|tensor| dense_operand(tensor, Content::Poison, AccessMode::Out)));

    let row_counts = [(CONTROL_ROWS, control_rows), (ALL_ROWS, i32::MAX as usize)];
    let scalars = symbols.iter().map(|(name, value)| (&**name, *value)).chain(row_counts);
    Problem {
        operands,
        scalars: scalars.map(|(name, value)| (name.to_owned(), value as i64)).collect(),
        check: verification.check,
        control,
        is_misaligned: false,
    }
}
