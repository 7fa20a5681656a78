//! Draws inputs and operands for a program, of sizes that the evaluator handles quickly.

use foretune_core::SeededRng;
use rand::RngExt;

use super::evaluate::Names;
use super::syntax::{Expr, Program, Role};
use crate::support::driver::{Array, Case};
use crate::support::random_expression::pick;
use crate::support::random_input::Input;

/// These lie on and beside the multiples of 96, by which blocks of rows are fused.
pub const MANY_ROWS: [usize; 6] = [97, 192, 193, 287, 300, 401];
const RUN_TIME_SIZES: [usize; 11] = [0, 1, 2, 3, 7, 8, 16, 17, 33, 50, 200];
/// A program that is too costly on this many large inputs takes a small one.
const LARGE_ATTEMPTS: usize = 8;
const NON_FINITE: [f64; 3] = [f64::INFINITY, f64::NEG_INFINITY, f64::NAN];
/// These values recur, so that comparisons meet ties.
const ROUND_VALUES: [f64; 4] = [0.0, 0.5, 1.0, -1.0];

/// The kind of matrix that is drawn. A tensor is always small.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pattern {
    /// It has hundreds of rows, and a band that every format can store.
    Banded,
    /// It has hundreds of short rows, whose columns lie anywhere.
    Scattered,
    /// It has edge-case extents, and may have unsorted or repeated entries.
    Small,
}

/// Estimates how many nodes the evaluator visits.
pub fn work(program: &Program, input: &Input) -> f64 {
    let names = Names::of_sizes(program, input);
    let statements = program.statements.iter().map(|statement| {
        names.length(&program.tensors[statement.target], input) as f64 * element_work(&statement.value, &names, input)
    });
    statements.sum::<f64>() + program.tensors.iter().map(|tensor| names.length(tensor, input) as f64).sum::<f64>()
}

fn element_work(expr: &Expr, names: &Names, input: &Input) -> f64 {
    1.0 + match expr {
        Expr::Apply(_, arguments) => arguments.iter().map(|argument| element_work(argument, names, input)).sum(),
        Expr::Reduce(reducer) => {
            let entries = reducer.pattern.as_ref().map_or(1.0, |pattern| {
                let fixed = pattern.chars().zip(&input.extents).filter(|(index, _)| !reducer.indices.contains(*index));
                fixed.fold(input.entries.len() as f64, |entries, (_, extent)| entries / (*extent).max(1) as f64)
            });
            let iterations: f64 = reducer.dense_loops.iter().map(|(_, size)| names.integer(size) as f64).product();
            entries * iterations * element_work(&reducer.body, names, input)
        }
        _ => 0.0,
    }
}

/// Draws a sparse operand and values of the ranged sizes, on which the program takes at most `max_work`.
pub fn random_input(program: &Program, pattern: Pattern, max_work: f64, rng: &mut SeededRng) -> Input {
    let modes = program.sparse_shape().len();
    let attempts = (0..10_000).map(|attempt| {
        let is_large = modes == 2 && pattern != Pattern::Small && attempt < LARGE_ATTEMPTS;
        let mut input = if is_large { large_matrix(program, pattern, rng) } else { Input::random(modes, rng) };
        if program.is_square() {
            make_square(&mut input, rng);
        }
        let choices = &RUN_TIME_SIZES[usize::from(pattern != Pattern::Small)..];
        input.sizes = program.ranged.iter().map(|size| (*size, pick(rng, choices))).collect();
        input
    });
    attempts.into_iter().find(|input| work(program, input) <= max_work).expect("some input is small enough")
}

/// A tenth of the rows are empty.
fn large_matrix(program: &Program, pattern: Pattern, rng: &mut SeededRng) -> Input {
    let rows = pick(rng, &MANY_ROWS);
    let cols = if program.is_square() { rows } else { pick(rng, &[17, 40, rows + 20]) };
    let draw_row = |row: usize| match pattern {
        _ if rng.random_bool(0.1) => Vec::new(),
        Pattern::Banded => {
            let band = (row * cols / rows..cols).take(12);
            band.filter(|_| rng.random_bool(0.8)).collect()
        }
        _ => {
            let length = rng.random_range(1..8);
            rand::seq::index::sample(rng, cols, length).into_vec()
        }
    };
    Input::matrix(cols, (0..rows).map(draw_row))
}

/// Crops a matrix, and gives most of the rows that are not empty a diagonal entry.
fn make_square(input: &mut Input, rng: &mut SeededRng) {
    let side = input.extents[0].min(input.extents[1]);
    input.extents = vec![side; 2];
    input.entries.retain(|coordinates| coordinates.iter().all(|coordinate| *coordinate < side));
    let rows = input.entries.chunk_by(|entry, next| entry[0] == next[0]);
    let with_diagonal = rows.flat_map(|row| {
        let diagonal = vec![row[0][0]; 2];
        let is_added = !row.contains(&diagonal) && rng.random_bool(0.8);
        row.iter().cloned().chain(is_added.then_some(diagonal))
    });
    input.entries = with_diagonal.collect();
}

/// Draws values for an input. `prepare` gets some stored zeros, and a quarter of the cases have non-finite operands.
pub fn random_case(program: &Program, input: Input, rng: &mut SeededRng) -> Case {
    let non_finite_share = pick(rng, &[0.0, 0.0, 0.0, 0.02]);
    let mut draw = |length: usize, special_values: &[f64], special_share: f64| -> Vec<f64> {
        let draw_value = |_| match rng.random::<f64>() {
            chance if chance < special_share => pick(rng, special_values),
            chance if chance > 0.92 => pick(rng, &ROUND_VALUES),
            _ => f64::from(rng.random_range(0.25..1.5f32) * pick(rng, &[1.0, -1.0])),
        };
        (0..length).map(draw_value).collect()
    };
    let sparse_values = [0.1, 0.0].map(|zero_share| draw(input.entries.len(), &[0.0], zero_share));
    let arrays = arrays(program, &input, |length| draw(length, &NON_FINITE, non_finite_share));
    Case { input, sparse_values, arrays }
}

/// Builds the arrays of `run`. `values` gives each dense operand and each inout in turn, from its length.
pub fn arrays(program: &Program, input: &Input, mut values: impl FnMut(usize) -> Vec<f64>) -> Vec<Array> {
    let names = Names::of_sizes(program, input);
    let arrays = program.arguments().map(|(_, tensor)| match (tensor.role, names.length(tensor, input)) {
        (Role::Output, length) => Array::output(length),
        (role, length) => Array { values: values(length), is_written: role == Role::InOut },
    });
    arrays.collect()
}
