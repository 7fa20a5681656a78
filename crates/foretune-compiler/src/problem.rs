//! What all the candidates of one input share: the operands, and what results are compared with.

use foretune_core::{Access, Check, Content, Control, Element, Operand, Problem, digest};
use foretune_tensor::Sparse;

use crate::accuracy::Accuracy;
use crate::instance::Instance;
use crate::names::argument_name;
use crate::plain;

/// The sparse operand's pattern as a caller has it. A tensor has row offsets too, for the plain loops.
pub(crate) struct Arrays {
    sparse: Sparse,
    tensor_rows: Vec<u32>,
}

impl Arrays {
    pub fn new(sparse: &Sparse) -> Self {
        let tensor_rows = match sparse {
            Sparse::Matrix(_) => Vec::new(),
            Sparse::Tensor(tensor) => {
                let first = |row| tensor.mode(0).partition_point(|own| (*own as usize) < row) as u32;
                (0..=tensor.extents()[0]).map(first).collect()
            }
        };
        Self { sparse: sparse.clone(), tensor_rows }
    }

    pub fn sparse(&self) -> &Sparse {
        &self.sparse
    }

    pub fn named(&self) -> Vec<(&'static str, &[u32])> {
        match &self.sparse {
            Sparse::Matrix(pattern) => vec![("row_ptr", pattern.row_ptr()), ("col_idx", pattern.col_idx())],
            Sparse::Tensor(own) => {
                vec![
                    ("row_ptr", &self.tensor_rows),
                    ("coord0", own.mode(0)),
                    ("coord1", own.mode(1)),
                    ("coord2", own.mode(2)),
                ]
            }
        }
    }
}

/// `input_id` is the sparse operand's hash.
pub(crate) fn problem(
    instance: &Instance,
    arrays: Option<&Arrays>,
    input_id: &str,
    control: Control,
    control_rows: usize,
) -> Problem {
    let (kernel, real) = (&instance.kernel, Element::from(instance.dtype));
    let (sparse, access) = (arrays.map(Arrays::sparse), Access::In);
    let symbols = instance.symbols(sparse);
    let blob = |(name, array): (&str, &[u32])| Operand {
        content: Content::Blob(digest([input_id, name])),
        name: name.to_owned(),
        element: Element::I32,
        length: array.len(),
        access,
    };
    let mut operands: Vec<Operand> = arrays.into_iter().flat_map(Arrays::named).map(blob).collect();
    let accuracy = Accuracy::new(instance, sparse);
    operands.extend(sparse.map(|own| Operand {
        name: "values".into(),
        element: real,
        length: own.nonzeros(),
        content: accuracy.content(0),
        access,
    }));
    let inputs = kernel.dense.iter().zip(1..).map(|(tensor, seed)| (tensor, accuracy.content(seed), access));
    operands.extend(inputs.chain([(&kernel.output, Content::Poison, Access::Out)]).map(|(tensor, content, access)| {
        Operand {
            name: argument_name(tensor),
            element: real,
            length: instance.length(tensor, &symbols),
            access,
            content,
        }
    }));

    let Accuracy { tolerance, exact, .. } = accuracy;
    let check =
        Check::Bounded { reference: plain::reference(instance, &symbols), tolerance, exact: exact.map(Box::new) };
    let scalars = symbols.iter().map(|(name, value)| (&**name, *value));
    let scalars = scalars.chain([("control_rows", control_rows), ("all_rows", i32::MAX as usize)]);
    Problem {
        operands,
        scalars: scalars.map(|(name, value)| (name.to_owned(), value as i64)).collect(),
        check,
        control,
        is_misaligned: false,
    }
}
