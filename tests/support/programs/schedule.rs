//! Draws configurations of a program, and checks their exports against the evaluator.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::LazyLock;

use foretune_compiler::{CompileError, Instance, Kernel, SearchTask, Target};
use foretune_core::{Config, DType, Parameter, SeededRng, Space};
use foretune_tensor::Sparse;
use rand::{RngExt, SeedableRng};

use super::cases::{Pattern, random_case, random_input};
use super::evaluate::evaluate;
use super::generate::random_program;
use super::syntax::Program;
use super::templates::Template;
use crate::support::driver::{Build, Case, Driver, Interface, Run};
use crate::support::exported_program::{DOCUMENTED_FLAGS, EMULATOR_FLAGS, write_export};
use crate::support::random_expression::pick;
use crate::support::random_program::{MAX_DRAWS, TUNING_TENSOR, TargetGenerator, baseline_cuda, random_cpu};
use crate::support::sandbox::Sandbox;
use crate::support::search_tasks::generate_sparse;
use crate::support::seeds::{Report, check_each, check_seeds};

/// How the programs of a test are compiled and run.
#[derive(Clone, Copy)]
pub struct Platform {
    pub target: TargetGenerator,
    pub build: Build<'static>,
    /// The limit on the nodes that the evaluator visits in one case.
    pub max_work: f64,
}

pub const SANITIZED_C: Platform = Platform {
    target: random_cpu,
    build: Build::Host(
        "-O1 -g1 -march=native -fopenmp -fsanitize=address,undefined -fno-sanitize-recover=all -Wall -Wextra -Werror",
    ),
    max_work: 3e6,
};
pub const OPTIMISED_C: Platform = Platform { build: Build::Host(DOCUMENTED_FLAGS), ..SANITIZED_C };
pub const EMULATED_CUDA: Platform =
    Platform { target: baseline_cuda, build: Build::Host(EMULATOR_FLAGS), max_work: 2e5 };

/// The matrix is square, has several blocks of rows, and suits every format.
pub fn program_task(program: &Program, dtype: DType, target: Target) -> Result<SearchTask, CompileError> {
    static MATRIX: LazyLock<Sparse> = LazyLock::new(|| generate_sparse("block:rows=960,block=16,degree=32"));
    static TENSOR: LazyLock<Sparse> = LazyLock::new(|| generate_sparse(TUNING_TENSOR));
    let input = match program.sparse_shape().len() {
        0 => None,
        2 => Some(&*MATRIX),
        _ => Some(&*TENSOR),
    };
    let kernel = Kernel::parse("test.ft", &program.text).unwrap_or_else(|error| panic!("{error}"));
    let sizes = BTreeMap::from_iter(program.ranged.iter().map(|size| (size.to_string(), program.sizes[size] as u64)));
    let ranged = sizes.keys().cloned().collect();
    let instance = Instance::with_ranges(&kernel, dtype, &BTreeMap::new(), &sizes, &ranged).unwrap();
    SearchTask::new(instance, target, input.map(|sparse| (sparse, "pattern")))
}

/// Lists the parameters that have this name, with or without the prefix of a nest.
fn knobs<'a>(space: &'a Space, name: &str) -> impl Iterator<Item = &'a Parameter> {
    let is_prefix = |prefix: &str| !prefix.ends_with(char::is_alphanumeric);
    space.parameters().iter().filter(move |parameter| parameter.name.strip_suffix(name).is_some_and(is_prefix))
}

/// Returns a narrowed space for each nest whose knob of this name can have this value.
fn spaces_with(space: &Space, name: &str, value: &str) -> Vec<Space> {
    knobs(space, name).filter_map(|knob| space.narrowed(&[(knob.name.clone(), value.to_owned())], &[]).ok()).collect()
}

/// Lists the values that some nest's knob of this name can have.
fn knob_values(space: &Space, name: &str) -> Vec<String> {
    let mut values = Vec::from_iter(knobs(space, name).flat_map(|knob| &knob.values).map(ToString::to_string));
    values.sort();
    values.dedup();
    values.retain(|value| !spaces_with(space, name, value).is_empty());
    values
}

/// One configuration of a program.
pub struct Schedule {
    pub program: Program,
    pub dtype: DType,
    pub task: SearchTask,
    pub config: Config,
}

impl Schedule {
    pub fn with_default(program: Program, dtype: DType, target: Target) -> Self {
        let task = program_task(&program, dtype, target).unwrap();
        Self { program, dtype, config: task.default_config(), task }
    }

    pub fn random(program: Program, target: TargetGenerator, rng: &mut SeededRng, report: &mut Report) -> Self {
        report.describe(&program.text);
        let dtype = pick(rng, &[DType::F32, DType::F32, DType::F64]);
        let mut schedule = Self::with_default(program, dtype, target(rng));
        schedule.config = schedule.task.space().sample_sequentially(rng).unwrap();
        report.describe(&schedule);
        schedule
    }

    /// Draws programs and targets until a space's knob has a value that `is_wanted`, and then draws the other knobs.
    pub fn with_knob(
        (name, is_wanted): (&str, impl Fn(&str) -> bool),
        mut draw_program: impl FnMut(&mut SeededRng) -> Program,
        target: TargetGenerator,
        rng: &mut SeededRng,
        report: &mut Report,
    ) -> Self {
        for _ in 0..MAX_DRAWS {
            let mut schedule = Self::random(draw_program(rng), target, rng, report);
            let mut values = knob_values(schedule.task.space(), name);
            values.retain(|value| is_wanted(value));
            if !values.is_empty() {
                let spaces = spaces_with(schedule.task.space(), name, &pick(rng, &values));
                schedule.config = pick(rng, &spaces).sample_sequentially(rng).unwrap();
                report.describe(&schedule);
                return schedule;
            }
        }
        panic!("none of {MAX_DRAWS} spaces has the wanted value of `{name}`");
    }

    pub fn export(&self, build: Build<'_>) -> Driver {
        let sandbox = Sandbox::new();
        write_export(&sandbox, &self.task, &self.config);
        Driver::new(sandbox, self.program.interface(self.dtype), build)
    }

    /// Checks the export on large and small inputs, and returns the name of the variant that each of them ran.
    pub fn verify(&self, platform: Platform, rng: &mut SeededRng, report: &mut Report) -> Vec<String> {
        let patterns = [Pattern::Banded, Pattern::Scattered, Pattern::Small, Pattern::Small, Pattern::Small];
        let is_fixed = self.program.sparse_shape().is_empty() && self.program.ranged.is_empty();
        let cases = patterns[..if is_fixed { 2 } else { patterns.len() }].iter().map(|pattern| {
            let input = random_input(&self.program, *pattern, platform.max_work, rng);
            random_case(&self.program, input, rng)
        });
        let cases = Vec::from_iter(cases);
        let threads = rng.random_range(1..=4);
        report.describe(format!("{self}\non {threads} threads"));
        let run = self.export(platform.build).run(&cases, threads);
        self.program.assert_correct(self.dtype, &cases, &run, report);
        run.variants
    }
}

impl fmt::Display for Schedule {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            formatter,
            "{}\nin {:?} with {}",
            self.program.text,
            self.dtype,
            self.task.space().settings(&self.config)
        )
    }
}

impl Program {
    pub fn interface(&self, dtype: DType) -> Interface {
        Interface {
            dtype,
            modes: self.sparse_shape().len(),
            ranged: self.ranged.clone(),
            arrays: self.arguments().count(),
        }
    }

    /// Compares every written element of every case with the evaluator's, before and after the update.
    pub fn assert_correct(&self, dtype: DType, cases: &[Case], run: &Run, report: &mut Report) {
        let mut actual_values = run.values.iter().copied();
        for (case, variant) in cases.iter().zip(&run.variants) {
            for (call, sparse_values) in ["prepare", "update"].into_iter().zip(&case.sparse_values) {
                for (name, estimates) in evaluate(self, dtype, case, sparse_values) {
                    for (element, (estimate, actual)) in estimates.iter().zip(&mut actual_values).enumerate() {
                        assert!(
                            estimate.accepts(actual),
                            "element {element} of `{name}` is {actual:?}, and not {estimate:?}\n\
                             after `{call}`, in the variant `{}`, on {}",
                            variant.split(':').next().unwrap(),
                            case.input.summary()
                        );
                    }
                    report.count_checked(estimates.iter().map(|estimate| estimate.is_finite_and_tight()));
                }
            }
        }
    }
}

/// Verifies one random configuration of each of `count` random programs.
pub fn assert_random_programs_are_correct(block: u64, count: u64, platform: Platform) {
    check_seeds(block, count, |seed, rng, report| {
        let program = random_program(seed, platform.max_work, rng);
        Schedule::random(program, platform.target, rng, report).verify(platform, rng, report);
    });
}

/// Lists the values that a knob has in a few of a program's spaces. There must be more than one.
pub fn offered_values(
    knob: &str,
    mut draw_program: impl FnMut(&mut SeededRng) -> Program,
    target: TargetGenerator,
) -> BTreeSet<String> {
    let rng = &mut SeededRng::seed_from_u64(0);
    let tasks = (0..8).map(|_| program_task(&draw_program(rng), DType::F32, target(rng)).unwrap());
    let values = BTreeSet::from_iter(tasks.flat_map(|task| knob_values(task.space(), knob)));
    assert!(values.len() > 1, "`{knob}` has the values {values:?} in\n{}", draw_program(rng).text);
    values
}

/// Verifies each template at every value that its spaces give a knob. They must give it the values beside the template.
pub fn assert_every_value_is_correct(block: u64, knob: &str, templates: &[(Template, &[&str])], platform: Platform) {
    let mut items = Vec::new();
    for &(template, required) in templates {
        let mut values = offered_values(knob, |rng| template.at_random_sizes(rng), platform.target);
        values.extend(required.iter().map(ToString::to_string));
        items.extend(values.into_iter().map(|value| (template, value)));
    }
    check_each(block, &items, |(template, wanted), rng, report| {
        let draw = |rng: &mut SeededRng| template.at_random_sizes(rng);
        let schedule = Schedule::with_knob((knob, |value| value == wanted), draw, platform.target, rng, report);
        let variants = schedule.verify(platform, rng, report);
        assert!(variants.iter().any(|variant| variant.starts_with("tuned")), "only the general variant ran");
    });
}
