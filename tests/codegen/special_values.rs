//! Worked examples of empty rows, divisions by zero, infinities and NaN. The expected values are NumPy's.

use foretune_core::{DType, SeededRng};

use crate::support::driver::Case;
use crate::support::programs::cases::arrays;
use crate::support::programs::evaluate::evaluate;
use crate::support::programs::schedule::*;
use crate::support::programs::syntax::Program;
use crate::support::random_input::Input;
use crate::support::search_tasks::cuda_target;
use crate::support::seeds::check_each;

const INF: f64 = f64::INFINITY;
const NAN: f64 = f64::NAN;

struct Example<'a> {
    program: Program,
    input: Input,
    sparse_values: &'a [f64],
    /// The dense operands and the inouts, in the order declared.
    operands: &'a [&'a [f64]],
    /// The inouts and then the outputs.
    expected: &'a [&'a [f64]],
}

impl Example<'_> {
    /// Checks the tests' evaluator against the example too, and returns the name of the variant that ran.
    fn assert_holds(&self, schedule: &Schedule, platform: Platform) -> String {
        let mut operands = self.operands.iter();
        let arrays = arrays(&self.program, &self.input, |_| operands.next().unwrap().to_vec());
        let case =
            Case { input: self.input.clone(), sparse_values: [0; 2].map(|_| self.sparse_values.to_vec()), arrays };
        let outputs = evaluate(&self.program, schedule.dtype, &case, self.sparse_values);
        assert_eq!(outputs.len(), self.expected.len());
        for ((name, estimates), expected) in outputs.iter().zip(self.expected) {
            let agrees = estimates.iter().zip(*expected).all(|(estimate, value)| estimate.accepts(*value));
            assert!(agrees && estimates.len() == expected.len(), "the evaluator gives {estimates:?} for `{name}`");
        }

        let mut run = schedule.export(platform.build).run(&[case], 2);
        let mut values = run.values.into_iter();
        for ((name, _), expected) in outputs.iter().zip(self.expected).cycle().take(2 * outputs.len()) {
            let actual = Vec::from_iter(values.by_ref().take(expected.len()));
            let is_same =
                |(actual, expected): (&f64, &f64)| actual == expected || (actual.is_nan() && expected.is_nan());
            assert!(actual.iter().zip(*expected).all(is_same), "`{name}` is {actual:?}\nand not {expected:?}");
        }
        run.variants.remove(0)
    }

    fn assert_holds_in_c_and_cuda(&self, block: u64) {
        check_each(block, &[OPTIMISED_C, EMULATED_CUDA], |platform, rng, report| {
            self.assert_holds(&Schedule::random(self.program.clone(), platform.target, rng, report), *platform);
        });
    }

    fn assert_holds_at_every_value(&self, block: u64, knob: &str, values: &[&str], platform: Platform) {
        check_each(block, values, |wanted, rng, report| {
            let draw = |_: &mut SeededRng| self.program.clone();
            let schedule = Schedule::with_knob((knob, |value| value == *wanted), draw, platform.target, rng, report);
            assert!(self.assert_holds(&schedule, platform).starts_with("tuned"), "the general variant ran");
        });
    }
}

#[test]
fn an_empty_row_gives_each_reducers_identity_and_an_unstored_element_is_no_candidate() {
    let program = Program::parse(
        "sparse A[N, N]
        dense x[N]
        output high[N]
        output low[N]
        output mean[N]
        output top
        output least
        output Y[N, N]
        high[i] = max[k](A[i, k] * x[k])
        low[i] = min[k](-A[i, k] * x[k])
        mean[i] = sum[k](A[i, k] * x[k]) / sum[k](A[i, k] != 0)
        top = max[i](sum[k](A[i, k] * x[k]))
        least = max[i](A[i, i])
        Y[i, k] = A[i, k] * x[k]",
    );
    // The middle row and the middle column are empty, so the infinity is never read.
    Example {
        program,
        input: Input::matrix(3, [vec![0, 2], vec![], vec![0]]),
        sparse_values: &[-1.0, -2.0, -3.0],
        operands: &[&[2.0, INF, 4.0]],
        expected: &[
            &[-2.0, -INF, -6.0],
            &[2.0, INF, 6.0],
            &[-5.0, NAN, -6.0],
            &[0.0],
            &[-1.0],
            &[-2.0, 0.0, -8.0, 0.0, 0.0, 0.0, -6.0, 0.0, 0.0],
        ],
    }
    .assert_holds_in_c_and_cuda(41);
}

#[test]
fn a_division_by_zero_gives_a_signed_infinity_or_nan() {
    let program = Program::parse(
        "sparse A[N, N]
        dense x[N]
        dense z[N]
        inout u[N]
        output quotient[N]
        output scaled[N]
        output sums[N]
        u[i] /= z[i]
        quotient[i] = x[i] / z[i]
        scaled[i] = x[i] / A[i, i]
        sums[i] = A[i, k] / z[i]",
    );
    // The first diagonal element is a stored zero, and only the last is not zero. An empty row divides nothing.
    Example {
        program,
        input: Input::matrix(5, [vec![0], vec![0], vec![], vec![1], vec![4]]),
        sparse_values: &[0.0, 3.0, 1.0, 2.0],
        operands: &[&[1.0, -1.0, 0.0, 1.0, INF], &[0.0, 0.0, 0.0, -0.0, INF], &[-2.0, 0.0, INF, 2.0, 2.0]],
        expected: &[
            &[-INF, NAN, INF, -INF, 0.0],
            &[INF, -INF, NAN, -INF, NAN],
            &[INF, -INF, NAN, INF, INF],
            &[NAN, INF, 0.0, -INF, 0.0],
        ],
    }
    .assert_holds_in_c_and_cuda(42);
}

/// The powers of two would overflow in f32, or in f64, if the products came before the divisions.
#[test]
fn quotients_overflow_no_sooner_than_as_written() {
    let program = Program::parse(
        "dense x[2]
        dense m
        output powers[2]
        output products[2]
        powers[i] = (x[i] / m) ** 8 * (x[i] / m) ** 4
        products[i] = x[i] * (x[i] / m)",
    );
    let large = 2f64.powi(100);
    Example {
        program,
        input: Input::default(),
        sparse_values: &[],
        operands: &[&[large, -2.0 * large], &[large]],
        expected: &[&[1.0, 4096.0], &[large, 4.0 * large]],
    }
    .assert_holds_in_c_and_cuda(48);
}

#[test]
fn nan_passes_through_min_max_and_relu_and_is_true_in_where() {
    let program = Program::parse(
        "dense x[N]
        dense y[N]
        output low[N]
        output high[N]
        output rectified[N]
        output chosen[N]
        output unchosen[N]
        output compared[N]
        output least
        output greatest
        size N = 35
        low[i] = min(x[i], y[i])
        high[i] = max(x[i], y[i], 0)
        rectified[i] = relu(x[i])
        chosen[i] = where(x[i], 1, 2)
        unchosen[i] = where(x[i] == x[i], x[i], y[i])
        compared[i] = (x[i] < y[i]) + 2 * (x[i] >= y[i]) + 4 * (x[i] != y[i])
        least = min[i](x[i])
        greatest = max[i](y[i])",
    );
    // The values repeat, so that they fall in whole vectors and in the remainder.
    let repeated = |values: [f64; 5]| values.repeat(7);
    Example {
        program,
        input: Input::default(),
        sparse_values: &[],
        operands: &[&repeated([0.0, NAN, -1.0, -INF, 3.0]), &repeated([0.0, 1.0, NAN, INF, 2.0])],
        expected: &[
            &repeated([0.0, NAN, NAN, -INF, 2.0]),
            &repeated([0.0, NAN, NAN, INF, 3.0]),
            &repeated([0.0, NAN, 0.0, 0.0, 3.0]),
            &repeated([2.0, 1.0, 1.0, 1.0, 1.0]),
            &repeated([0.0, 1.0, -1.0, -INF, 3.0]),
            &repeated([2.0, 4.0, 4.0, 5.0, 6.0]),
            &[NAN],
            &[NAN],
        ],
    }
    .assert_holds_in_c_and_cuda(43);
}

/// Padding of 0 would win each minimum, and padding of infinity would give NaN beside minus infinity or NaN.
#[test]
fn padding_never_shows_in_a_min_plus_product() {
    const COLS: usize = 16;
    // Padding tends to point at the first column, or at a neighbour of an entry.
    let mut x = [1.0; COLS];
    for (col, value) in [(0, -INF), (5, NAN), (9, -INF), (15, NAN)] {
        x[col] = value;
    }
    let ordinary = Vec::from_iter((0..COLS).filter(|col| x[*col] == 1.0));
    let with = |col| [&ordinary[..], &[col]].concat();
    let rows = [ordinary.clone(), vec![], with(9), vec![4, 6], with(5), ordinary.clone(), vec![1]];
    let input = Input::matrix(COLS, rows.into_iter().cycle().take(35));
    let sparse_values = &vec![2.0; input.entries.len()];
    let y = [3.0, INF, -INF, 3.0, NAN, 3.0, 3.0].repeat(5);

    let program = Program::parse("sparse A[M, K]\ndense x[K]\noutput y[M]\ny[i] = min[k](A[i, k] + x[k])");
    let vector = Example { program, input: input.clone(), sparse_values, operands: &[&x], expected: &[&y] };
    vector.assert_holds_at_every_value(44, "format", &["sell", "block", "window"], OPTIMISED_C);

    let widened = |column: &[f64]| Vec::from_iter(column.iter().flat_map(|value| [*value; 19]));
    let program =
        Program::parse("sparse A[M, K]\ndense B[K, 19]\noutput C[M, 19]\nC[i, j] = min[k](A[i, k] + B[k, j])");
    let matrix = Example { program, input, sparse_values, operands: &[&widened(&x)], expected: &[&widened(&y)] };
    matrix.assert_holds_at_every_value(45, "format", &["sell", "block"], OPTIMISED_C);
}

#[test]
fn an_empty_row_is_zero_beside_an_infinite_factor_in_every_order_of_a_chain() {
    let program = Program::parse(
        "sparse A[M, K]
        dense X[K, 8]
        dense W[8, 8]
        output Y[M, 8]
        Y[i, h] = A[i, k] * X[k, f] * W[f, h]",
    );
    // Every value is positive, so each order gives the same infinities.
    let mut weights = [1.0; 64];
    weights[8] = INF;
    let row = |sum: f64| [INF, sum, sum, sum, sum, sum, sum, sum];
    let example = Example {
        program,
        input: Input::matrix(2, [vec![], vec![0, 1], vec![], vec![1], vec![]]),
        sparse_values: &[1.0, 2.0, 4.0],
        operands: &[&[0.5; 16], &weights],
        expected: &[&[[0.0; 8], row(12.0), [0.0; 8], row(16.0), [0.0; 8]].concat()],
    };
    for (block, platform) in [(46, OPTIMISED_C), (47, EMULATED_CUDA)] {
        let orders = offered_values("chain", |_| example.program.clone(), platform.target);
        let orders = Vec::from_iter(orders.iter().map(String::as_str));
        example.assert_holds_at_every_value(block, "chain", &orders, platform);
    }
}

#[test]
fn an_empty_row_adds_nothing_to_a_chain_that_is_summed_over_the_rows() {
    let program = Program::parse(
        "sparse A[M, K]
        dense X[K, 8]
        dense W[8, 8]
        dense V[M, 8]
        output y[8]
        y[h] = A[i, k] * X[k, f] * W[f, h] * V[i, h]",
    );
    let mut weights = [1.0; 64];
    weights[0] = INF;
    let example = Example {
        program,
        input: Input::matrix(2, [vec![0], vec![]]),
        sparse_values: &[2.0],
        operands: &[&[1.0; 16], &weights, &[1.0; 16]],
        expected: &[&[INF, 16.0, 16.0, 16.0, 16.0, 16.0, 16.0, 16.0]],
    };
    let orders = offered_values("chain", |_| example.program.clone(), OPTIMISED_C.target);
    example.assert_holds_at_every_value(49, "chain", &Vec::from_iter(orders.iter().map(String::as_str)), OPTIMISED_C);
}

#[test]
fn a_temporary_is_not_fused_if_the_product_of_the_constants_would_underflow() {
    let offers_fusion = |constant: f64| {
        let text = format!("dense x[8]\ntemp t[8]\noutput y[8]\nt[i] = {constant} * x[i]\ny[i] = {constant} * t[i]");
        let task = program_task(&Program::parse(&text), DType::F32, cuda_target());
        task.unwrap().space().parameters().iter().any(|parameter| parameter.name == "fuse")
    };
    assert!(offers_fusion(1e-10) && !offers_fusion(1e-25));
}
