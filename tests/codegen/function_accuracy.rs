//! The functions of generated C against Rust's, over the whole range of each type.

use foretune_core::{DType, SeededRng};
use rand::RngExt;

use crate::support::driver::Case;
use crate::support::programs::cases::arrays;
use crate::support::programs::estimate::FUNCTION_EPSILONS;
use crate::support::programs::schedule::{OPTIMISED_C, Schedule};
use crate::support::programs::syntax::Program;
use crate::support::random_input::Input;
use crate::support::random_program::random_cpu;
use crate::support::seeds::check_each;

/// The length is odd, so that some elements are left over from whole vectors.
const LENGTH: usize = 30_011;

type Function = fn(f64, f64) -> f64;

const FUNCTIONS: [(&str, Function); 9] = [
    ("exp(x[i])", |x, _| x.exp()),
    ("log(x[i])", |x, _| x.ln()),
    ("tanh(x[i])", |x, _| x.tanh()),
    ("sqrt(x[i])", |x, _| x.sqrt()),
    ("abs(x[i])", |x, _| x.abs()),
    ("x[i] ** y[i]", f64::powf),
    ("x[i] ** 3", |x, _| x.powf(3.0)),
    ("x[i] ** -1", |x, _| x.recip()),
    ("2 ** x[i]", |x, _| x.exp2()),
];

/// The limits of an element type.
struct Limits {
    dtype: DType,
    max: f64,
    min_normal: f64,
}

const F32: Limits = Limits { dtype: DType::F32, max: f32::MAX as f64, min_normal: f32::MIN_POSITIVE as f64 };
const F64: Limits = Limits { dtype: DType::F64, max: f64::MAX, min_normal: f64::MIN_POSITIVE };

impl Limits {
    fn rounded(&self, value: f64) -> f64 {
        if self.dtype == DType::F32 { f64::from(value as f32) } else { value }
    }

    fn min_subnormal(&self) -> f64 {
        self.min_normal * self.dtype.epsilon()
    }

    /// Lists the values at which a function has a special case, with both signs.
    fn special_values(&self) -> Vec<f64> {
        let extremes = [self.min_subnormal(), self.min_normal, self.max];
        let ordinary = [0.0, 0.5, 1.0, 1.0 + self.dtype.epsilon(), 2.0, 3.0, f64::INFINITY, f64::NAN];
        let values = ordinary.into_iter().chain(extremes).chain(extremes.map(f64::ln));
        values.flat_map(|value| [value, -value]).map(|value| self.rounded(value)).collect()
    }

    /// Draws a value of any exponent, one within the range of `exp`, one near 1 or a moderate one.
    fn random_value(&self, rng: &mut SeededRng) -> f64 {
        let exp_range = -1.05 * self.min_subnormal().ln();
        let value = match rng.random_range(0..5) {
            0 | 1 if self.dtype == DType::F32 => f32::from_bits(rng.random()).into(),
            0 | 1 => f64::from_bits(rng.random()),
            2 => rng.random_range(-exp_range..exp_range),
            3 => 1.0 + rng.random_range(-1.0..1.0) * rng.random_range(-30.0..0.0f64).exp2(),
            _ => rng.random_range(-10.0..10.0),
        };
        // Random bits may be a signalling NaN, for which `pow` has other special cases.
        if value.is_nan() { f64::NAN } else { self.rounded(value) }
    }

    /// A result that is within the tolerance of the largest number may overflow.
    fn is_accurate(&self, actual: f64, exact: f64) -> bool {
        let tolerance = FUNCTION_EPSILONS * self.dtype.epsilon();
        if !exact.is_finite() {
            return actual == exact || (actual.is_nan() && exact.is_nan());
        }
        actual == self.rounded(exact * (1.0 + tolerance))
            || (actual - exact).abs() <= tolerance * exact.abs().max(self.min_normal)
    }
}

#[test]
fn each_function_is_accurate_over_the_whole_range_of_f32_and_f64() {
    let mut text = format!("dense x[N]\ndense y[N]\nsize N = {LENGTH}\n");
    text.extend((0..FUNCTIONS.len()).map(|number| format!("output out{number}[N]\n")));
    text.extend(FUNCTIONS.iter().enumerate().map(|(number, (spelling, _))| format!("out{number}[i] = {spelling}\n")));
    let program = Program::parse(&text);

    check_each(51, &[F32, F64, F32, F64], |limits, rng, report| {
        let special = limits.special_values();
        let mut arguments = Vec::from_iter(special.iter().flat_map(|x| special.iter().map(|y| [*x, *y])));
        arguments.resize_with(LENGTH, || [0; 2].map(|_| limits.random_value(rng)));
        let mut operands = (0..2).map(|position| arguments.iter().map(|pair| pair[position]).collect());
        let arrays = arrays(&program, &Input::default(), |_| operands.next().unwrap());
        let case = Case { input: Input::default(), sparse_values: Default::default(), arrays };

        let mut schedule = Schedule::with_default(program.clone(), limits.dtype, random_cpu(rng));
        if rng.random_bool(0.5) {
            schedule.config = schedule.task.space().sample_sequentially(rng).unwrap();
        }
        report.describe(&schedule);
        let run = schedule.export(OPTIMISED_C.build).run(&[case], 2);
        let mut faults = Vec::new();
        for ((spelling, function), results) in FUNCTIONS.iter().zip(run.values.chunks(LENGTH)) {
            let mut wrong = arguments
                .iter()
                .zip(results)
                .filter(|([x, y], actual)| !limits.is_accurate(**actual, function(*x, *y)));
            if let Some((&[x, y], actual)) = wrong.next() {
                let exact = function(x, y);
                let others = wrong.count();
                faults.push(format!(
                    "{spelling} at {x:e}, {y:e} is {actual:e}, and not {exact:e}; {others} more are wrong"
                ));
            }
        }
        assert!(faults.is_empty(), "{}", faults.join("\n"));
    });
}
