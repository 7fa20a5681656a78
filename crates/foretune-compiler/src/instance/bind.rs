//! Creates an [`Instance`]: gives each of the kernel's sizes a value, from the inputs, the user or a `size` line.

use std::collections::{BTreeMap, BTreeSet};

use foretune_core::{DType, Selection};

use super::Instance;
use super::error::{MAX_SIZE, SizeError};
use crate::compute::{Access, Formula, Kernel, Symbols, TensorKind};

/// A value that an input's shape or the user gives to a size.
struct GivenSize {
    /// It is a lone name, or a formula in a tensor's declaration.
    size: Formula,
    value: u64,
    /// Where the value came from, for error messages.
    origin: String,
}

/// The name of one of the kernel's sizes, with the formula of its `size` line if it has one.
struct DeclaredSize<'a> {
    name: &'a String,
    line: Option<&'a Formula>,
}

impl Instance {
    /// `shapes` has the extents of the inputs, by operand name. They must agree with each other and with `sizes`.
    pub fn new(
        kernel: &Kernel,
        dtype: DType,
        shapes: &BTreeMap<String, Vec<usize>>,
        sizes: &BTreeMap<String, u64>,
    ) -> Result<Self, SizeError> {
        Self::with_ranges(kernel, dtype, shapes, sizes, &BTreeSet::new())
    }

    /// Like [`Self::new`], but the `ranged` sizes stay run-time arguments. Their values in `sizes` only guide
    /// scheduling.
    pub fn with_ranges(
        kernel: &Kernel,
        dtype: DType,
        shapes: &BTreeMap<String, Vec<usize>>,
        sizes: &BTreeMap<String, u64>,
        ranged: &BTreeSet<String>,
    ) -> Result<Self, SizeError> {
        let declared = declared_sizes(kernel);
        if let Some(name) = sizes.keys().find(|name| declared.iter().all(|size| size.name != *name)) {
            let known = Vec::from_iter(declared.iter().map(|size| size.name.as_str())).join(", ");
            return Err(SizeError::Unknown { name: name.clone(), known });
        }
        let given = given_sizes(kernel, shapes, sizes)?;

        let mut instance = Self { kernel: kernel.clone(), dtype, bindings: BTreeMap::new(), ranged: Symbols::new() };
        let mut symbols = Symbols::new();
        for DeclaredSize { name, line } in declared {
            let value = agreed_value(name, &given)?;
            let sparse_mode = kernel.sparse_sizes().iter().position(|size| size == name);
            let binding = match (sparse_mode, value, line) {
                (Some(mode), ..) => {
                    let symbol = instance.sparse_extent_symbols()[mode].to_owned();
                    symbols.extend(value.map(|value| (symbol.clone(), value as usize)));
                    Formula::Symbol(symbol)
                }
                (None, Some(value), _) if ranged.contains(name) => {
                    instance.ranged.insert(Selection::symbol(name), value.min(i64::MAX as u64) as usize);
                    Formula::Symbol(Selection::symbol(name))
                }
                (None, Some(value), _) => Formula::Number(value.try_into().unwrap_or(i64::MAX)),
                (None, None, Some(line)) => {
                    instance.try_bind(line).ok_or_else(|| SizeError::Undefined(format!("{name} = {line}")))?
                }
                (None, None, None) => return Err(SizeError::Missing(name.clone())),
            };
            instance.bindings.insert(name.clone(), binding);
        }
        symbols.extend(instance.ranged.clone());

        instance.check_size_limits(&symbols)?;
        for statement in &kernel.statements {
            let mut reads = Vec::new();
            statement.value.visit_reads(&statement.extents(), &mut |access, extents| {
                reads.push((access.clone(), extents.to_vec()))
            });
            reads
                .iter()
                .try_for_each(|(access, extents)| instance.check_subscript_limits(access, extents, &symbols))?;
        }
        for given_size in &given {
            if let Some(derived) = instance.bind(&given_size.size).value(&symbols)
                && derived as u64 != given_size.value
            {
                return Err(conflict(given_size, derived as u64, "the kernel"));
            }
        }
        Ok(instance)
    }

    /// Evaluates a formula with its indices at zero. It returns `None` if the formula needs a symbol that has no value
    /// yet, and the checks then let it pass.
    fn try_evaluate(&self, formula: &Formula, symbols: &Symbols) -> Result<Option<i64>, SizeError> {
        let undefined = || SizeError::Undefined(formula.to_string());
        let offset = self.try_bind(formula).and_then(|bound| bound.offset()).ok_or_else(undefined)?;
        let is_unknown = |part: &&Formula| matches!(part, Formula::Symbol(name) if !symbols.contains_key(name));
        if offset.subformulas().iter().any(is_unknown) {
            return Ok(None);
        }
        offset.value(symbols).map(Some).ok_or_else(undefined)
    }

    fn check_size_limits(&self, symbols: &Symbols) -> Result<(), SizeError> {
        let extents = self.kernel.tensors.iter().flat_map(|tensor| &tensor.sizes);
        let moduli = self
            .kernel
            .accesses()
            .flat_map(|access| &access.subscripts)
            .filter_map(|subscript| subscript.split_modulus().1);
        let extents = extents.chain(moduli).map(|size| (size.clone(), 1));
        let named_sizes = self.bindings.keys().map(|name| (Formula::Size(name.clone()), 0));
        for (size, min_if_constant) in extents.chain(named_sizes) {
            let Some(value) = self.try_evaluate(&size, symbols)? else { continue };
            // A run-time size may always be zero, because a sparse input may be empty.
            let min = if self.bind(&size).number().is_some() { min_if_constant } else { 0 };
            if !(min..=MAX_SIZE).contains(&value) {
                return Err(SizeError::Range { name: size.to_string(), size: value.into(), min });
            }
        }
        Ok(())
    }

    /// Checks that each subscript has constant strides, and that its magnitude stays within [`MAX_SIZE`].
    fn check_subscript_limits(
        &self,
        access: &Access,
        extents: &[(String, Formula)],
        symbols: &Symbols,
    ) -> Result<(), SizeError> {
        for (subscript, _) in access.subscripts.iter().map(Formula::split_modulus) {
            let mut max_magnitude = i128::from(self.try_evaluate(subscript, symbols)?.unwrap_or(0)).abs();
            for (index, extent) in extents {
                let stride = match self.bind(subscript).stride(index) {
                    None if !self.ranged.is_empty() => return Err(SizeError::RangedStride(access.to_string())),
                    stride => stride.unwrap_or(i64::MAX),
                };
                let extent = self.try_evaluate(extent, symbols)?.unwrap_or(1).max(1);
                max_magnitude += i128::from(stride).abs() * i128::from(extent);
            }
            if max_magnitude > MAX_SIZE.into() {
                return Err(SizeError::SubscriptOverflow(access.to_string()));
            }
        }
        Ok(())
    }
}

/// Lists the kernel's sizes so that each follows those that its `size` line depends on.
fn declared_sizes(kernel: &Kernel) -> Vec<DeclaredSize<'_>> {
    let in_tensors =
        BTreeSet::from_iter(kernel.tensors.iter().flat_map(|tensor| &tensor.sizes).flat_map(Formula::sizes));
    let without_line = in_tensors
        .into_iter()
        .filter(|name| kernel.size_lines.iter().all(|line| line.name != **name))
        .map(|name| DeclaredSize { name, line: None });
    let with_line = kernel.size_lines.iter().map(|line| DeclaredSize { name: &line.name, line: Some(&line.formula) });
    without_line.chain(with_line).collect()
}

/// Lists the values that the inputs' shapes give, and then those that the user gives.
fn given_sizes(
    kernel: &Kernel,
    shapes: &BTreeMap<String, Vec<usize>>,
    sizes: &BTreeMap<String, u64>,
) -> Result<Vec<GivenSize>, SizeError> {
    let mut given = Vec::new();
    for tensor in &kernel.tensors {
        let Some(shape) = shapes.get(&tensor.name) else { continue };
        let shape_text = Vec::from_iter(shape.iter().map(usize::to_string)).join(" x ");
        let is_dense = tensor.kind != TensorKind::Sparse;
        // A file may hold a vector as a matrix of one row or one column, and a scalar as a 1 x 1 matrix.
        let extents = match (tensor.sizes.len(), &shape[..]) {
            (rank, shape) if rank == shape.len() => shape,
            (0, [1, 1]) if is_dense => &[],
            (1, [length, 1] | [1, length]) if is_dense => std::slice::from_ref(length),
            _ => return Err(SizeError::Shape { tensor: tensor.to_string(), shape: shape_text }),
        };
        let origin = format!("the {shape_text} input of `{tensor}`");
        for (size, &extent) in tensor.sizes.iter().zip(extents) {
            given.push(GivenSize { size: size.clone(), value: extent as u64, origin: origin.clone() });
        }
    }
    for (name, &value) in sizes {
        given.push(GivenSize { size: Formula::Size(name.clone()), value, origin: "--size".to_owned() });
    }
    Ok(given)
}

/// The value that is given to the named size, if any. It is an error if two given values differ.
fn agreed_value(name: &String, given: &[GivenSize]) -> Result<Option<u64>, SizeError> {
    let mut matching = given.iter().filter(|given| matches!(&given.size, Formula::Size(size) if size == name));
    let Some(first) = matching.next() else { return Ok(None) };
    match matching.find(|other| other.value != first.value) {
        Some(second) => Err(conflict(first, second.value, &second.origin)),
        None => Ok(Some(first.value)),
    }
}

fn conflict(first: &GivenSize, second: u64, second_origin: &str) -> SizeError {
    let name = first.size.to_string();
    let first_origin = first.origin.clone();
    if first_origin == second_origin {
        return SizeError::Unequal { name, origin: first_origin };
    }
    SizeError::Conflict { name, first: first.value, first_origin, second, second_origin: second_origin.to_owned() }
}
