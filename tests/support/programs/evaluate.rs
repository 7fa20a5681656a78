//! Runs a program one element at a time, exactly as it is written.

use std::collections::HashMap;

use foretune_core::DType;

use super::estimate::{Arithmetic, Estimate};
use super::syntax::{Expr, Operation, Program, Reducer, Role, Statement, Tensor};
use crate::support::driver::Case;
use crate::support::random_input::Input;

/// The value of each size and each index, by its ASCII code.
pub struct Names([i64; 128]);

impl Names {
    pub fn of_sizes(program: &Program, input: &Input) -> Self {
        let mut names = Self([0; _]);
        for (&size, &value) in program.sizes.iter().chain(&input.sizes) {
            names.set(size, value);
        }
        for (size, &extent) in program.sparse_shape().iter().zip(&input.extents) {
            let Expr::Name(size) = size else { panic!("the sparse operand's sizes are names") };
            names.set(*size, extent);
        }
        names
    }

    fn set(&mut self, name: char, value: usize) {
        self.0[name as usize] = value as i64;
    }

    fn get(&self, name: char) -> usize {
        self.0[name as usize] as usize
    }

    /// Gives the indices of some loops their values at an iteration. The last loop is the innermost.
    fn set_iteration(&mut self, loops: &[(char, usize)], mut iteration: usize) {
        for &(index, extent) in loops.iter().rev() {
            self.set(index, iteration % extent);
            iteration /= extent;
        }
    }

    /// Evaluates a subscript or a size.
    pub fn integer(&self, formula: &Expr) -> i64 {
        match formula {
            Expr::Number(number) => *number as i64,
            Expr::Name(name) => self.0[*name as usize],
            Expr::Apply(operation, arguments) => {
                let argument = |position: usize| self.integer(&arguments[position]);
                match operation {
                    Operation::Bracket => argument(0),
                    Operation::Negate => -argument(0),
                    Operation::Add => argument(0) + argument(1),
                    Operation::Subtract => argument(0) - argument(1),
                    Operation::Multiply => argument(0) * argument(1),
                    Operation::Remainder => argument(0).rem_euclid(argument(1)),
                    _ => panic!("{operation:?} is not an operation on integers"),
                }
            }
            _ => panic!("{formula:?} is not an integer"),
        }
    }

    /// Returns the number of elements in a tensor.
    pub fn length(&self, tensor: &Tensor, input: &Input) -> usize {
        let extents = tensor.shape.iter().map(|size| self.integer(size) as usize);
        if tensor.has_pattern { input.entries.len() } else { extents.product() }
    }
}

/// Returns the name and the final contents of each tensor that `run` writes, in its order.
pub fn evaluate<'a>(
    program: &'a Program,
    dtype: DType,
    case: &Case,
    sparse_values: &[f64],
) -> Vec<(&'a str, Vec<Estimate>)> {
    let exact = |values: &[f64]| Vec::from_iter(values.iter().copied().map(Estimate::exact));
    let mut contents = vec![Vec::new(); program.tensors.len()];
    for ((position, _), array) in program.arguments().zip(&case.arrays) {
        contents[position] = exact(&array.values);
    }
    let sparse = program.tensors.iter().position(|tensor| tensor.role == Role::Sparse);
    if let Some(sparse) = sparse {
        contents[sparse] = exact(sparse_values);
    }
    let mut evaluator = Evaluator {
        tensors: &program.tensors,
        sparse,
        input: &case.input,
        entries_by_slice: index_entries(&case.input),
        arithmetic: Arithmetic { epsilon: dtype.epsilon() },
        names: Names::of_sizes(program, &case.input),
        visited: Vec::new(),
        contents,
    };
    program.statements.iter().for_each(|statement| evaluator.assign(statement));
    let written = program.arguments().filter(|(_, tensor)| tensor.role != Role::Dense);
    written.map(|(position, tensor)| (tensor.name.as_str(), evaluator.contents[position].clone())).collect()
}

/// The coordinates of a set of entries. A mode that has `None` may have any coordinate.
type Slice = [Option<usize>; 3];

fn index_entries(input: &Input) -> HashMap<Slice, Vec<usize>> {
    let mut slices = HashMap::<Slice, Vec<usize>>::new();
    for (entry, coordinates) in input.entries.iter().enumerate() {
        for fixed_modes in 0..1 << coordinates.len() {
            let slice = [0, 1, 2].map(|mode| (fixed_modes >> mode & 1 == 1).then(|| coordinates[mode]));
            slices.entry(slice).or_default().push(entry);
        }
    }
    slices
}

struct Evaluator<'a> {
    tensors: &'a [Tensor],
    /// The position of the sparse operand among the tensors.
    sparse: Option<usize>,
    input: &'a Input,
    entries_by_slice: HashMap<Slice, Vec<usize>>,
    arithmetic: Arithmetic,
    names: Names,
    /// The entry that each enclosing loop over entries is at, with the indices that it reads the entry by.
    visited: Vec<(&'a str, usize)>,
    contents: Vec<Vec<Estimate>>,
}

impl<'a> Evaluator<'a> {
    fn assign(&mut self, Statement { target, indices, value }: &'a Statement) {
        let tensor = &self.tensors[*target];
        let extents = tensor.shape.iter().map(|size| self.names.integer(size) as usize);
        let loops = Vec::from_iter(indices.chars().zip(extents));
        let mut elements = Vec::new();
        for element in 0..self.names.length(tensor, self.input) {
            if tensor.has_pattern {
                self.visit(indices, element);
            } else {
                self.names.set_iteration(&loops, element);
            }
            elements.push(self.value(value).stored());
            self.visited.clear();
        }
        self.contents[*target] = elements;
    }

    fn visit(&mut self, indices: &'a str, entry: usize) {
        for (index, &coordinate) in indices.chars().zip(&self.input.entries[entry]) {
            self.names.set(index, coordinate);
        }
        self.visited.push((indices, entry));
    }

    /// Lists the entries that agree with the current value of each index that is not `free`.
    fn entries(&self, indices: impl IntoIterator<Item = char>, free: &str) -> &[usize] {
        let mut slice = Slice::default();
        for (coordinate, index) in slice.iter_mut().zip(indices) {
            *coordinate = (!free.contains(index)).then(|| self.names.get(index));
        }
        self.entries_by_slice.get(&slice).map_or(&[], Vec::as_slice)
    }

    /// Adds up the repeats of one element. It returns `None` if the element is not stored.
    fn stored_element(&self, tensor: usize, indices: impl IntoIterator<Item = char>) -> Option<Estimate> {
        let repeats = self.entries(indices, "").iter().map(|entry| self.contents[tensor][*entry]);
        repeats.reduce(|sum, repeat| self.arithmetic.apply(Operation::Add, &[sum, repeat]))
    }

    fn value(&mut self, expr: &'a Expr) -> Estimate {
        match expr {
            Expr::Number(number) if f64::from(*number as f32) == *number => Estimate::exact(*number),
            Expr::Number(number) => Estimate::within(*number, self.arithmetic.epsilon * number),
            Expr::Name(size) => Estimate::exact(self.names.get(*size) as f64),
            Expr::Read { tensor, subscripts } => {
                self.offset(*tensor, subscripts).map_or(Estimate::exact(0.0), |offset| self.contents[*tensor][offset])
            }
            Expr::PatternRead { tensor, indices } => match self.visited.iter().find(|(owned, _)| owned == indices) {
                Some((_, entry)) => self.contents[*tensor][*entry],
                None => self.stored_element(*tensor, indices.chars()).unwrap_or(Estimate::Unstored),
            },
            Expr::Diagonal(row) => self.stored_element(self.sparse.unwrap(), [*row; 2]).unwrap_or(Estimate::exact(0.0)),
            Expr::Apply(operation, arguments) => {
                let mut values = [Estimate::Unknown; 4];
                for (position, argument) in arguments.iter().enumerate() {
                    values[position] = self.value(argument);
                }
                self.arithmetic.apply(*operation, &values[..arguments.len()])
            }
            Expr::Reduce(reducer) => self.reduce(reducer),
        }
    }

    /// Returns the row-major offset of an element, or `None` if it is out of range.
    fn offset(&self, tensor: usize, subscripts: &[Expr]) -> Option<usize> {
        subscripts.iter().zip(&self.tensors[tensor].shape).try_fold(0, |offset, (subscript, size)| {
            let extent = self.names.integer(size);
            let coordinate = self.names.integer(subscript);
            (0..extent).contains(&coordinate).then(|| offset * extent as usize + coordinate as usize)
        })
    }

    fn reduce(&mut self, reducer: &'a Reducer) -> Estimate {
        let mut terms = Vec::new();
        match &reducer.pattern {
            None => self.push_terms(reducer, &mut terms),
            Some(pattern) => {
                for entry in self.entries(pattern.chars(), &reducer.indices).to_vec() {
                    self.visit(pattern, entry);
                    self.push_terms(reducer, &mut terms);
                    self.visited.pop();
                }
            }
        }
        let result = self.arithmetic.reduce(reducer.operation, &terms);
        // A packer may add repeated entries together, which factors a sum too.
        let merges_repeats = self.input.has_duplicates && reducer.operation == Operation::Add;
        if result.is_non_finite() && (reducer.may_be_factored || merges_repeats) { Estimate::NonFinite } else { result }
    }

    /// Evaluates the body at each iteration of the reducer's dense loops.
    fn push_terms(&mut self, reducer: &'a Reducer, terms: &mut Vec<Estimate>) {
        let loops = reducer.dense_loops.iter().map(|(index, size)| (*index, self.names.integer(size) as usize));
        let loops = Vec::from_iter(loops);
        for iteration in 0..loops.iter().map(|(_, extent)| extent).product() {
            self.names.set_iteration(&loops, iteration);
            if reducer.diagonals.iter().all(|row| !self.entries([*row; 2], "").is_empty()) {
                terms.push(self.value(&reducer.body));
            }
        }
    }
}
