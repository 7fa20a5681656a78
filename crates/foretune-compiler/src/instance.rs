//! A kernel with its type and sizes fixed. The sparse operand's two sizes stay symbols, so code serves any matrix.

use std::collections::BTreeMap;

use foretune_core::DType;

use crate::language::{Access, Kernel, Role, Size, Tensor};

const LARGEST_SIZE: u64 = i32::MAX as u64;

#[derive(Debug, thiserror::Error, PartialEq, Eq)]
pub enum SizeError {
    #[error("the kernel has no size `{name}`; its sizes are {known}")]
    Unknown { name: String, known: String },
    #[error("size `{0}` has no value: give `--size {0}=...`, or add a `size` line to the kernel")]
    Missing(String),
    #[error("size `{name}` is {size}, and must be between 1 and {LARGEST_SIZE}")]
    Range { name: String, size: u64 },
    #[error("size `{name}` is {first} by {first_origin}, but {second} by {second_origin}")]
    Conflict { name: String, first: u64, first_origin: String, second: u64, second_origin: String },
    #[error("`{tensor}` cannot take an input of {rows} x {cols}")]
    Shape { tensor: String, rows: u64, cols: u64 },
}

/// The length of a tensor along one mode.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Extent {
    Constant(usize),
    /// The rows of the caller's matrix.
    Rows,
    Cols,
}

#[derive(Clone, Debug)]
pub struct Instance {
    pub(crate) kernel: Kernel,
    pub(crate) dtype: DType,
    sizes: BTreeMap<String, u64>,
}

impl Instance {
    /// `shapes` has the rows and columns of the inputs, by operand. They must agree with each other and with `sizes`.
    pub fn new(
        kernel: &Kernel,
        dtype: DType,
        shapes: &BTreeMap<String, [u64; 2]>,
        sizes: &BTreeMap<String, u64>,
    ) -> Result<Self, SizeError> {
        let tensors = || [&kernel.sparse.tensor].into_iter().chain(&kernel.dense).chain([&kernel.output.tensor]);
        let mut names: Vec<&String> = Vec::new();
        for size in tensors().flat_map(|tensor| &tensor.sizes) {
            names.extend(if let Size::Named(name) = size { Some(name) } else { None }.filter(|n| !names.contains(n)));
        }

        let mut claims = Vec::new();
        for (tensor, &shape) in tensors().filter_map(|tensor| Some((tensor, shapes.get(&tensor.name)?))) {
            let origin = format!("the {} x {} input of `{tensor}`", shape[0], shape[1]);
            claims.extend(sizes_from(tensor, shape)?.into_iter().map(|(name, size)| (name, size, origin.clone())));
        }
        for (name, &size) in sizes {
            if !names.contains(&name) {
                let known = names.iter().map(|name| name.as_str()).collect::<Vec<_>>().join(", ");
                return Err(SizeError::Unknown { name: name.clone(), known });
            }
            claims.push((name, size, "--size".to_owned()));
        }

        let mut bound = BTreeMap::new();
        for name in names {
            let mut own = claims.iter().filter(|claim| claim.0 == name).cloned();
            let claimed = own.next();
            if let Some((_, first, first_origin)) = claimed.clone()
                && let Some((_, second, second_origin)) = own.find(|claim| claim.1 != first)
            {
                return Err(SizeError::Conflict { name: name.clone(), first, first_origin, second, second_origin });
            }
            if kernel.sparse_sizes().contains(name) {
                continue;
            }
            match claimed.map(|claim| claim.1).or(kernel.default_size(name)) {
                Some(size @ 1..=LARGEST_SIZE) => bound.insert(name.clone(), size),
                Some(size) => return Err(SizeError::Range { name: name.clone(), size }),
                None => return Err(SizeError::Missing(name.clone())),
            };
        }
        Ok(Self { kernel: kernel.clone(), dtype, sizes: bound })
    }

    pub fn kernel(&self) -> &Kernel {
        &self.kernel
    }

    /// The sizes that are compiled in.
    pub fn sizes(&self) -> &BTreeMap<String, u64> {
        &self.sizes
    }

    pub(crate) fn extent(&self, size: &Size) -> Extent {
        match size {
            _ if *size == self.kernel.sparse.tensor.sizes[0] => Extent::Rows,
            _ if *size == self.kernel.sparse.tensor.sizes[1] => Extent::Cols,
            Size::Named(name) => Extent::Constant(self.sizes[name] as usize),
            Size::Literal(size) => Extent::Constant(*size as usize),
        }
    }

    /// A dense factor that every row reads alike, so that a copy of some of its lanes serves them all.
    pub(crate) fn packable(&self) -> Option<&Access> {
        let uses = |factor, role| self.kernel.uses(factor, role);
        self.kernel
            .product
            .factors
            .iter()
            .find(|own| uses(own, Role::Column) && uses(own, Role::Lane) && !uses(own, Role::Row))
    }

    /// The number of outputs in each row: the extent of the lane index, or 1 without one.
    pub(crate) fn lanes(&self) -> usize {
        let output = &self.kernel.output;
        let lane = output.indices.iter().position(|index| self.kernel.role(index) == Role::Lane);
        match lane.map(|mode| self.extent(&output.tensor.sizes[mode])) {
            Some(Extent::Constant(lanes)) => lanes,
            _ => 1,
        }
    }

    /// An extent in C, where `rows` and `cols` are the caller's.
    pub(crate) fn extent_in_c(&self, size: &Size) -> String {
        match self.extent(size) {
            Extent::Constant(extent) => extent.to_string(),
            Extent::Rows => "rows".to_owned(),
            Extent::Cols => "cols".to_owned(),
        }
    }

    /// The elements of a dense tensor in C, computed in the type of `one`.
    pub(crate) fn length_in_c(&self, tensor: &Tensor, one: &str) -> String {
        tensor.sizes.iter().fold(one.to_owned(), |length, size| format!("{length} * {}", self.extent_in_c(size)))
    }

    /// The elements of a dense tensor, for a sparse operand of this shape.
    pub(crate) fn length(&self, tensor: &Tensor, rows: usize, cols: usize) -> usize {
        tensor.sizes.iter().fold(1, |length: usize, size| {
            length.saturating_mul(match self.extent(size) {
                Extent::Constant(extent) => extent,
                Extent::Rows => rows,
                Extent::Cols => cols,
            })
        })
    }
}

/// A vector may come as a matrix of one row or one column, and a scalar as 1 x 1.
fn sizes_from(tensor: &Tensor, [rows, cols]: [u64; 2]) -> Result<Vec<(&String, u64)>, SizeError> {
    let misfit = || SizeError::Shape { tensor: tensor.to_string(), rows, cols };
    let extents = match (tensor.sizes.len(), rows, cols) {
        (0, 1, 1) => vec![],
        (1, length, 1) | (1, 1, length) => vec![length],
        (2, ..) => vec![rows, cols],
        _ => return Err(misfit()),
    };
    let claims = tensor.sizes.iter().zip(extents).filter_map(|(size, extent)| match size {
        Size::Named(name) => Some(Ok((name, extent))),
        Size::Literal(literal) => (*literal != extent).then(|| Err(misfit())),
    });
    claims.collect()
}
