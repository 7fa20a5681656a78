//! Random expressions, with an evaluator that shares no code with the product.
//!
//! An index is a letter. `i`, `k` and `l` run over the sparse operand's modes, and the others have fixed or ranged
//! extents.

use std::collections::{BTreeMap, BTreeSet};

use foretune_core::SeededRng;
use rand::RngExt;
use rand::seq::{IndexedRandom, SliceRandom};

use crate::support::random_input::Input;

const SPARSE_INDICES: &str = "ikl";

/// The value of each index at one point of the iteration space, by the index's ASCII code.
type IndexValues = [usize; 128];

/// The size of a dense operand's mode: the extent of an index, if it has one, plus a constant.
#[derive(Clone, Copy, Debug)]
pub struct Size {
    index: Option<char>,
    constant: usize,
}

/// An affine function of the indices.
#[derive(Clone, Debug)]
struct Subscript {
    /// Each index with its coefficient.
    strides: Vec<(char, i64)>,
    offset: i64,
}

/// A read of a dense operand.
#[derive(Clone, Debug)]
struct Factor {
    operand: usize,
    subscripts: Vec<Subscript>,
}

#[derive(Clone, Debug, Default)]
struct Term {
    coefficient: f64,
    has_sparse_factor: bool,
    factors: Vec<Factor>,
}

/// A sum of products, assigned to one output.
#[derive(Clone, Debug, Default)]
pub struct Expression {
    /// The number of the sparse operand's modes, or 0 if there is no sparse operand.
    pub modes: usize,
    extents: BTreeMap<char, usize>,
    /// The indices whose extents `prepare` takes, in its order.
    pub ranged: Vec<char>,
    output_indices: String,
    /// The output is declared `like` the sparse operand, and so has one value for each entry.
    has_sparse_output: bool,
    /// The shape of each dense operand.
    pub operands: Vec<Vec<Size>>,
    terms: Vec<Term>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct ExpectedOutput {
    pub value: f64,
    /// The sum of the absolute values of its terms, which bounds its rounding error.
    pub magnitude: f64,
}

pub fn pick<T: Clone>(rng: &mut SeededRng, choices: &[T]) -> T {
    choices.choose(rng).unwrap().clone()
}

/// Draws up to `max_count` of the indices, in random order.
fn pick_indices(rng: &mut SeededRng, indices: &str, max_count: usize) -> String {
    let mut indices = Vec::from_iter(indices.chars());
    indices.shuffle(rng);
    indices.into_iter().take(rng.random_range(0..=max_count)).collect()
}

fn is_sparse_index(index: char) -> bool {
    SPARSE_INDICES.contains(index)
}

/// Prints `[a, b]`, or nothing for a scalar.
fn bracketed(items: impl Iterator<Item = String>) -> String {
    let items = Vec::from_iter(items);
    if items.is_empty() { String::new() } else { format!("[{}]", items.join(", ")) }
}

impl Size {
    fn of(index: char) -> Self {
        Self { index: Some(index), constant: 0 }
    }
}

impl Subscript {
    fn of(index: char) -> Self {
        Self { strides: vec![(index, 1)], offset: 0 }
    }

    fn text(&self) -> String {
        let terms = self.strides.iter().map(|&(index, stride)| match stride {
            1 => index.to_string(),
            _ => format!("{stride}*{index}"),
        });
        Vec::from_iter(terms.chain((self.offset != 0).then(|| self.offset.to_string()))).join(" + ")
    }

    fn evaluate(&self, point: &IndexValues) -> i64 {
        self.strides.iter().map(|&(index, stride)| stride * point[index as usize] as i64).sum::<i64>() + self.offset
    }
}

/// The constructors.
impl Expression {
    fn new(modes: usize, output_indices: &str, extents: impl IntoIterator<Item = (char, usize)>) -> Self {
        let extents = extents.into_iter().collect();
        Self { modes, output_indices: output_indices.to_owned(), extents, ..Self::default() }
    }

    /// Declares a dense operand with these indices, and returns a read of it that some term must use.
    fn add_operand(&mut self, indices: &str) -> Factor {
        self.operands.push(indices.chars().map(Size::of).collect());
        Factor { operand: self.operands.len() - 1, subscripts: indices.chars().map(Subscript::of).collect() }
    }

    /// Adds a product of new dense operands, each of which is given by its indices.
    fn plus_dense_term(mut self, coefficient: f64, operands: &[&str]) -> Self {
        let factors = operands.iter().map(|indices| self.add_operand(indices)).collect();
        self.terms.push(Term { coefficient, has_sparse_factor: false, factors });
        self
    }

    /// Adds a product of the sparse operand and new dense operands.
    fn plus_sparse_term(self, coefficient: f64, operands: &[&str]) -> Self {
        let mut expression = self.plus_dense_term(coefficient, operands);
        expression.terms.last_mut().unwrap().has_sparse_factor = true;
        expression
    }

    pub fn spmv() -> Self {
        Self::new(2, "i", []).plus_sparse_term(1.0, &["k"])
    }

    pub fn spmm(dense_columns: usize) -> Self {
        Self::new(2, "ij", [('j', dense_columns)]).plus_sparse_term(1.0, &["kj"])
    }

    pub fn ranged_spmm() -> Self {
        Self { ranged: vec!['j'], ..Self::spmm(1) }
    }

    pub fn ranged_gemv() -> Self {
        let gemv = Self::new(0, "a", [('a', 1), ('p', 1)]).plus_dense_term(1.0, &["ap", "p"]);
        Self { ranged: vec!['p', 'a'], ..gemv }
    }

    pub fn matmul([m, n, k]: [usize; 3]) -> Self {
        Self::new(0, "ab", [('a', m), ('b', n), ('p', k)]).plus_dense_term(1.0, &["ap", "pb"])
    }

    fn sddmm(rank: usize) -> Self {
        Self { has_sparse_output: true, ..Self::new(2, "ik", [('p', rank)]) }.plus_sparse_term(1.0, &["ip", "kp"])
    }

    fn mttkrp(rank: usize) -> Self {
        Self::new(3, "ia", [('a', rank)]).plus_sparse_term(1.0, &["ka", "la"])
    }

    pub fn convolution([filters, channels, side]: [usize; 3], window: usize, stride: i64) -> Self {
        const IMAGE: usize = 1;
        let extents = [('a', filters), ('b', side), ('c', side), ('p', channels), ('q', window), ('r', window)];
        let mut convolution = Self::new(0, "abc", extents).plus_dense_term(1.0, &["apqr", "pbc"]);
        for (mode, output_index, window_index) in [(1, 'b', 'q'), (2, 'c', 'r')] {
            convolution.operands[IMAGE][mode] = Size { index: None, constant: side * stride as usize };
            convolution.terms[0].factors[IMAGE].subscripts[mode] =
                Subscript { strides: vec![(output_index, stride), (window_index, 1)], offset: -(window as i64 / 2) };
        }
        convolution
    }

    fn stencil([a, b, c]: [usize; 3]) -> Self {
        let mut stencil = Self::new(0, "abc", [('a', a), ('b', b), ('c', c)]).plus_dense_term(0.4, &["abc"]);
        for (mode, offset) in (0..3).flat_map(|mode| [(mode, -1), (mode, 1)]) {
            let mut neighbour = Term { coefficient: 0.1, ..stencil.terms[0].clone() };
            neighbour.factors[0].subscripts[mode].offset = offset;
            stencil.terms.push(neighbour);
        }
        stencil
    }

    pub fn random_spmm(rng: &mut SeededRng) -> Self {
        Self::spmm(pick(rng, &[1, 2, 3, 5, 8, 13, 16, 31, 32, 48, 67, 128, 200]))
    }

    /// Draws a sparse matrix times dense operands, plus element-wise terms.
    pub fn random_product(rng: &mut SeededRng) -> Self {
        let output = pick(rng, &["i", "i", "k", "ij", "kj", "ji"]);
        let mut pick_operands = |allowed_indices: &str| -> Vec<&'static str> {
            let mut choices = vec!["", "i", "k", "j", "ik", "ki", "kj", "jk", "ij", "ji"];
            choices.retain(|indices| indices.chars().all(|index| allowed_indices.contains(index)));
            (0..rng.random_range(0..3)).map(|_| pick(rng, &choices)).collect()
        };
        let mut factors = pick_operands(&format!("ik{output}"));
        let addends = pick_operands(output);
        factors.push(if output.contains('i') { ["k", "kj"] } else { ["i", "ij"] }[output.len() - 1]);
        let columns = (output.len() == 2).then(|| ('j', Self::random_spmm(rng).dense_columns()));
        let product = Self::new(2, output, columns).plus_sparse_term(pick(rng, &[1.0, -1.0, 0.3]), &factors);
        addends.into_iter().fold(product, |sum, addend| sum.plus_dense_term(-1.0, &[addend]))
    }

    /// Draws SpMV, SpMM or any other matrix product, in rotation as `number` grows.
    pub fn random_matrix_kernel(number: u64, rng: &mut SeededRng) -> Self {
        match number % 3 {
            0 => Self::spmv(),
            1 => Self::random_spmm(rng),
            _ => Self::random_product(rng),
        }
    }

    /// Draws a built-in kernel at edge-case sizes, any dense expression or any sparse one, in rotation as `number`
    /// grows.
    pub fn random_nest(number: u64, rng: &mut SeededRng) -> Self {
        let mut pick_sizes = |choices: &[usize]| [0; 3].map(|_| pick(rng, choices));
        let [a, b, c] = pick_sizes(&[3, 7, 16, 20, 33, 64]);
        let [p, q, r] = pick_sizes(&[5, 16, 24, 67, 130]);
        match (number % 3, number / 3 % 8) {
            (0, 0) => Self::matmul([p, q, r]),
            (0, 1) => Self::convolution([a, c.min(20), b.min(20)], pick(rng, &[1, 3]), pick(rng, &[1, 2])),
            (0, 2) => Self::stencil([a.min(7), q.min(24), p]),
            (0, 3) => Self::sddmm(b),
            (0, 4) => Self::mttkrp(a),
            (0, 5) => {
                Self::new(0, "a", [('a', a), ('p', 8 * p)]).plus_dense_term(1.0, &[pick(rng, &["ap", "pa"]), "p"])
            }
            (0, 6) => Self::new(0, "", [('p', pick(rng, &[1000, 4099, 70_000]))]).plus_dense_term(1.0, &["p"]),
            (0, _) => Self::matmul([pick(rng, &[16, 520]), 512, 20]),
            (1, _) => Self::random_sum(0, rng),
            _ => Self::random_sum(rng.random_range(2..=3), rng),
        }
    }

    fn random_sum(modes: usize, rng: &mut SeededRng) -> Self {
        let sparse_indices = &SPARSE_INDICES[..modes];
        let has_sparse_output = modes > 0 && rng.random_bool(0.3);
        let dense_indices = if modes > 0 { pick_indices(rng, "ab", 2) } else { pick_indices(rng, "abc", 4) };
        let mut output = Vec::from_iter(pick_indices(rng, sparse_indices, modes).chars().chain(dense_indices.chars()));
        output.shuffle(rng);
        let output = if has_sparse_output { sparse_indices.to_owned() } else { String::from_iter(output) };

        // The product of the dense extents is bounded, so that the evaluator stays fast.
        let mut max_extent = if modes > 0 { 150 } else { 40_000 };
        let extents = output.chars().filter(|index| !is_sparse_index(*index)).chain("pq".chars()).map(|index| {
            let extent = pick(rng, &[1, 2, 3, 4, 8, 16, 17, 32, 35, 70]).min(max_extent);
            max_extent /= extent;
            (index, extent)
        });
        let mut sum = Self { has_sparse_output, ..Self::new(modes, &output, Vec::from_iter(extents)) };
        for number in 0..rng.random_range(1..=3) {
            let must_use_output = number == 0 && !has_sparse_output;
            let has_sparse_factor = modes > 0 && rng.random_bool(if must_use_output { 1.0 } else { 0.4 });
            let summed = if modes == 0 || has_sparse_factor || has_sparse_output {
                pick_indices(rng, "pq", 2)
            } else {
                // A dense term may sum over one of the sparse operand's extents.
                pick_indices(rng, "pk", 1)
            };
            let required = format!("{summed}{}", if must_use_output { &output } else { "" });
            let allowed = format!("{output}{summed}{}", if has_sparse_factor { sparse_indices } else { "" });
            sum.add_random_term(rng, has_sparse_factor, &allowed, &required);
        }
        sum
    }

    /// Adds a term over the `allowed` indices, in which each `required` index is a whole subscript at least once.
    fn add_random_term(&mut self, rng: &mut SeededRng, has_sparse_factor: bool, allowed: &str, required: &str) {
        let mut factors = Vec::new();
        for _ in 0..rng.random_range(0..3) {
            let factor = self.add_random_operand(rng, allowed);
            let mut shifted = factor.clone();
            shifted.subscripts.iter_mut().for_each(|subscript| subscript.offset *= 2);
            factors.push(factor);
            factors.extend(rng.random_bool(0.2).then_some(shifted));
        }
        let is_whole_subscript = |index: char| {
            let mut subscripts = factors.iter().flat_map(|factor| &factor.subscripts);
            (has_sparse_factor && is_sparse_index(index))
                || subscripts.any(|subscript| subscript.strides == [(index, 1)] && subscript.offset == 0)
        };
        let missing = Vec::from_iter(BTreeSet::from_iter(required.chars().filter(|index| !is_whole_subscript(*index))));
        factors.extend(missing.chunks(3).map(|indices| self.add_operand(&String::from_iter(indices))));
        self.terms.push(Term { coefficient: pick(rng, &[1.0, 1.0, -1.0, 0.3]), has_sparse_factor, factors });
    }

    /// Declares an operand, and returns a read of it in which some subscripts are strided and shifted.
    fn add_random_operand(&mut self, rng: &mut SeededRng, allowed: &str) -> Factor {
        let mut factor = self.add_operand(&pick_indices(rng, allowed, 3));
        let affine_modes = Vec::from_iter((0..factor.subscripts.len()).filter(|_| rng.random_bool(0.3)));
        for mode in affine_modes {
            let (index, _) = factor.subscripts[mode].strides[0];
            let second = pick_indices(rng, allowed, 1).chars().map(|other| (other, pick(rng, &[1, 1, -1]))).next();
            let strides = [(index, pick(rng, &[1, 1, 2, 3, -1]))].into_iter().chain(second).collect();
            factor.subscripts[mode] = Subscript { strides, offset: pick(rng, &[-2, -1, 1, 4]) };
            self.operands[factor.operand][mode].constant += rng.random_range(0..5);
        }
        factor
    }

    /// Makes up to three of the dense indices ranged.
    pub fn with_random_ranges(self, rng: &mut SeededRng) -> Self {
        let indices = self.operands.iter().flatten().filter_map(|size| size.index).chain(self.output_indices.chars());
        let dense_indices = String::from_iter(BTreeSet::from_iter(indices.filter(|index| !is_sparse_index(*index))));
        Self { ranged: pick_indices(rng, &dense_indices, 3).chars().collect(), ..self }
    }

    /// Draws other values of the ranged sizes to tune for.
    pub fn with_random_tuning_sizes(&self, rng: &mut SeededRng) -> Self {
        let mut resized = self.clone();
        resized.extents.extend(self.ranged.iter().map(|index| (*index, pick(rng, &[1, 2, 5, 16, 24, 64, 300]))));
        resized
    }
}

/// The sizes and the `.ft` text.
impl Expression {
    /// Returns SpMM's N, or 1 for a product with a vector.
    pub fn dense_columns(&self) -> usize {
        self.extents.get(&'j').copied().unwrap_or(1)
    }

    /// Draws edge-case values of the ranged sizes to run with.
    pub fn random_runtime_sizes(&self, rng: &mut SeededRng) -> BTreeMap<char, usize> {
        self.ranged.iter().map(|index| (*index, pick(rng, &[0, 1, 2, 3, 7, 8, 16, 17, 33]))).collect()
    }

    /// Returns the name that the `.ft` text gives to an index's extent.
    pub fn size_name(index: char) -> String {
        if is_sparse_index(index) { index.to_uppercase().to_string() } else { format!("N{index}") }
    }

    pub fn ranged_sizes(&self) -> BTreeMap<String, u64> {
        self.ranged.iter().map(|index| (Self::size_name(*index), self.extents[index] as u64)).collect()
    }

    fn extent(&self, size: Size, input: &Input) -> usize {
        let index_extent = |index| match SPARSE_INDICES.find(index) {
            Some(mode) => input.extents[mode],
            None => *input.sizes.get(&index).unwrap_or(&self.extents[&index]),
        };
        size.index.map_or(0, index_extent) + size.constant
    }

    /// Returns the number of elements in a dense operand of this shape.
    pub fn length(&self, shape: &[Size], input: &Input) -> usize {
        shape.iter().map(|size| self.extent(*size, input)).product()
    }

    fn output_shape(&self) -> Vec<Size> {
        self.output_indices.chars().map(Size::of).collect()
    }

    pub fn output_length(&self, input: &Input) -> usize {
        if self.has_sparse_output { input.entries.len() } else { self.length(&self.output_shape(), input) }
    }

    fn shape_text(&self, shape: &[Size]) -> String {
        bracketed(shape.iter().map(|size| {
            let symbolic = size.index.filter(|index| is_sparse_index(*index) || self.ranged.contains(index));
            match symbolic.map(Self::size_name) {
                Some(name) if size.constant > 0 => format!("{name} + {}", size.constant),
                Some(name) => name,
                None => self.extent(*size, &Input::default()).to_string(),
            }
        }))
    }

    pub fn text(&self) -> String {
        let sparse_subscripts = bracketed(SPARSE_INDICES[..self.modes].chars().map(String::from));
        let mut text = String::new();
        if self.modes > 0 {
            text += &format!("sparse A{}\n", sparse_subscripts.to_uppercase());
        }
        let like = if self.has_sparse_output { " like A" } else { "" };
        text += &format!("output out{}{like}\n", self.shape_text(&self.output_shape()));
        for (number, shape) in self.operands.iter().enumerate() {
            text += &format!("dense d{number}{}\n", self.shape_text(shape));
        }
        text += &format!("out{} =", bracketed(self.output_indices.chars().map(String::from)));
        for term in &self.terms {
            text += &format!(" {} {}", if term.coefficient < 0.0 { '-' } else { '+' }, term.coefficient.abs());
            if term.has_sparse_factor {
                text += &format!(" * A{sparse_subscripts}");
            }
            for Factor { operand, subscripts } in &term.factors {
                text += &format!(" * d{operand}{}", bracketed(subscripts.iter().map(Subscript::text)));
            }
        }
        text
    }
}

/// The evaluator.
impl Expression {
    pub fn evaluate(&self, input: &Input, sparse_values: &[f64], dense_operands: &[Vec<f64>]) -> Vec<ExpectedOutput> {
        let mut outputs = vec![ExpectedOutput::default(); self.output_length(input)];
        let mut point: IndexValues = [0; _];
        for term in &self.terms {
            let loops = self.dense_loops(term, input);
            // A term that does not iterate over the entries is evaluated once.
            let entry_values = if self.iterates_over_entries(term) { sparse_values } else { &[1.0] };
            for (entry, &entry_value) in entry_values.iter().enumerate() {
                for (index, coordinate) in SPARSE_INDICES.chars().zip(input.entries.get(entry).into_iter().flatten()) {
                    point[index as usize] = *coordinate;
                }
                let scale = term.coefficient * if term.has_sparse_factor { entry_value } else { 1.0 };
                for mut iteration in 0..loops.iter().map(|(_, extent)| extent).product() {
                    for &(index, extent) in &loops {
                        point[index as usize] = iteration % extent;
                        iteration /= extent;
                    }
                    // A read that is out of range gives zero.
                    let read = |factor: &Factor| {
                        self.element_offset(factor, &point, input)
                            .map_or(0.0, |offset| dense_operands[factor.operand][offset])
                    };
                    let value = scale * term.factors.iter().map(read).product::<f64>();
                    let offset = if self.has_sparse_output { entry } else { self.output_offset(&point, input) };
                    outputs[offset].value += value;
                    outputs[offset].magnitude += value.abs();
                }
            }
        }
        outputs
    }

    fn iterates_over_entries(&self, term: &Term) -> bool {
        term.has_sparse_factor || self.has_sparse_output
    }

    /// Returns each index that a term loops over densely, with its extent.
    fn dense_loops(&self, term: &Term, input: &Input) -> Vec<(char, usize)> {
        let strides =
            term.factors.iter().flat_map(|factor| &factor.subscripts).flat_map(|subscript| &subscript.strides);
        let mut indices = BTreeSet::from_iter(strides.map(|(index, _)| *index).chain(self.output_indices.chars()));
        if self.iterates_over_entries(term) {
            indices.retain(|index| !is_sparse_index(*index));
        }
        indices.into_iter().map(|index| (index, self.extent(Size::of(index), input))).collect()
    }

    /// Returns the row-major offset of the element that a factor reads, or `None` if it is out of range.
    fn element_offset(&self, factor: &Factor, point: &IndexValues, input: &Input) -> Option<usize> {
        factor.subscripts.iter().zip(&self.operands[factor.operand]).try_fold(0, |offset, (subscript, size)| {
            let extent = self.extent(*size, input);
            let coordinate = usize::try_from(subscript.evaluate(point)).ok()?;
            (coordinate < extent).then_some(offset * extent + coordinate)
        })
    }

    fn output_offset(&self, point: &IndexValues, input: &Input) -> usize {
        let descend = |offset, index| offset * self.extent(Size::of(index), input) + point[index as usize];
        self.output_indices.chars().fold(0, descend)
    }
}
