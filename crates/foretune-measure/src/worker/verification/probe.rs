//! Running a user's kernel, or its reference, on inputs other than the given ones.

use foretune_core::{Access, Body, Element, Expectation, Failure, Operand, Passing, Problem};

use crate::worker::runner::Runner;
use crate::worker::{POISON, Plan};

const F16_EPSILON: f64 = 1.0 / 1024.0;
const BF16_EPSILON: f64 = 1.0 / 128.0;
/// Primes, so that no row's length shares a factor with them, each about so many times the last.
const FAN_IN_PERIODS: [usize; 5] = [61, 1021, 16_381, 262_139, 4_194_301];
const FAN_IN_STEP: usize = 16;
/// The share that is taken off an element to see what depends on it.
const FAN_IN_CHANGE: f64 = 0.25;

/// Contents for each of a probe's inputs.
pub(super) type Inputs = Vec<Vec<u8>>;
/// The elements of all of a probe's outputs, one output after the other.
pub(super) type Results = Vec<f64>;

/// The arguments that sums can run over, and those that can hold them.
pub(super) struct Probe {
    /// The arrays of reals that the kernel reads from ordinary memory.
    pub inputs: Vec<Operand>,
    /// For each of those, whether it is random. A kernel may rely on the structure of any other, such as its symmetry.
    pub are_random: Vec<bool>,
    /// The outputs that have no tolerance of the user's.
    pub outputs: Vec<SummedOutput>,
    /// About how many elements of the longest inputs each result depends on, as far as [`Self::measure_fan_in`] found.
    fan_in: f64,
}

pub(super) struct SummedOutput {
    /// Its position among all the outputs.
    pub place: usize,
    pub operand: Operand,
    /// Its default relative tolerance.
    pub relative: f64,
    /// The terms in each element, if the output is a sum over the longest argument.
    pub terms: f64,
}

impl SummedOutput {
    /// Of the type that its sums are taken in. Narrower types than f32 are summed in f32, and integers are exact.
    pub fn epsilon(&self) -> f64 {
        match self.operand.element {
            Element::F64 => f64::EPSILON,
            Element::F32 | Element::F16 | Element::Bf16 => f32::EPSILON.into(),
            _ => 0.0,
        }
    }

    /// The distance from 1 to the next value of its own type.
    pub fn resolution(&self) -> f64 {
        match self.operand.element {
            Element::F16 => F16_EPSILON,
            Element::Bf16 => BF16_EPSILON,
            _ => self.epsilon(),
        }
    }
}

impl Probe {
    /// `None` for a kernel that has no such inputs or outputs.
    pub fn of(problem: &Problem, expectations: &[Expectation], random: &[String]) -> Option<Self> {
        let is_real = |operand: &Operand| operand.element.whole_range().is_none();
        let is_answer = |name: &String| expectations.iter().any(|output| output.operand.as_ref() == Some(name));
        // Constant memory is filled once, when the kernel is loaded.
        let is_constant = |name: &String| match &problem.control.stages.body {
            Body::Launches(program) => {
                program.arguments.iter().any(|argument| argument.name == *name && argument.passing == Passing::Constant)
            }
            _ => false,
        };
        let is_input = |operand: &&Operand| {
            let is_array = operand.access != Access::Out && operand.length > 1;
            is_array && is_real(operand) && !is_answer(&operand.name) && !is_constant(&operand.name)
        };
        let inputs = Vec::from_iter(problem.operands.iter().filter(is_input).cloned());
        let longest = inputs.iter().map(|input| input.length).max()?;

        let all_outputs = problem.operands.iter().filter(|operand| operand.access != Access::In);
        let summed = all_outputs.zip(expectations).enumerate().filter_map(|(place, (operand, expectation))| {
            let terms = (longest as f64 / operand.length as f64).max(1.0);
            let output = SummedOutput { place, operand: operand.clone(), relative: expectation.relative, terms };
            expectation.is_default.then_some(output)
        });
        let outputs = Vec::from_iter(summed);
        let are_random = inputs.iter().map(|input| random.contains(&input.name)).collect();
        (!outputs.is_empty()).then_some(Self { inputs, are_random, outputs, fan_in: 1.0 })
    }

    /// The positions of the longest inputs.
    pub fn longest(&self) -> Vec<usize> {
        let longest = self.inputs.iter().map(|input| input.length).max();
        (0..self.inputs.len()).filter(|input| Some(self.inputs[*input].length) == longest).collect()
    }

    /// The terms that an element of this output has, if it is a sum over an input of this length.
    pub fn terms_of(&self, output: &SummedOutput, length: usize) -> f64 {
        let is_longest = self.inputs.iter().all(|input| input.length <= length);
        (length as f64 / output.operand.length as f64).max(if is_longest { self.fan_in } else { 1.0 })
    }

    /// The most of [`Self::terms_of`].
    pub fn terms(&self, length: usize) -> f64 {
        self.outputs.iter().map(|output| self.terms_of(output, length)).fold(1.0, f64::max)
    }

    /// Finds the long sums that the arrays' lengths do not show, as in a scan or a softmax. Where changing one element in
    /// every so many changes most results, each of those depends on about that many or more.
    pub fn measure_fan_in(&mut self, runner: &mut Runner, reference: &dyn Plan) -> Result<(), Failure> {
        let longest = self.longest();
        let length = self.inputs[longest[0]].length;
        let unchanged = self.run(runner, reference)?;
        self.fan_in = self.session(runner, |runner, given| {
            let mut fan_in = 1;
            for period in FAN_IN_PERIODS.into_iter().filter(|period| *period <= length) {
                for &changed in &longest {
                    let Operand { element, name, .. } = &self.inputs[changed];
                    runner.rewrite(name, |bytes| {
                        for value in bytes.chunks_exact_mut(element.bytes()).step_by(period) {
                            element.write(element.read(value) * (1.0 - FAN_IN_CHANGE), value);
                        }
                    })?;
                    let results = self.run(runner, reference)?;
                    runner.rewrite(name, |bytes| bytes.copy_from_slice(&given[changed]))?;
                    let moved = results.iter().zip(&unchanged).filter(|(result, before)| result != before).count();
                    if 4 * moved < 3 * results.len() {
                        return Ok(fan_in as f64);
                    }
                }
                fan_in = (FAN_IN_STEP * period).min(length);
            }
            Ok(fan_in as f64)
        })?;
        self.outputs.iter_mut().for_each(|output| output.terms = output.terms.max(self.fan_in));
        Ok(())
    }

    /// The output that each of the [`Results`] belongs to, and its index there.
    pub fn elements(&self) -> impl Iterator<Item = (&SummedOutput, usize)> {
        self.outputs.iter().flat_map(|output| (0..output.operand.length).map(move |index| (output, index)))
    }

    /// Gives `work` the given inputs, and puts them back afterwards.
    pub fn session<T>(
        &self,
        runner: &mut Runner,
        work: impl FnOnce(&mut Runner, &[Vec<u8>]) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        runner.with_inputs_restored(&Vec::from_iter(self.inputs.iter().map(|input| input.name.as_str())), work)
    }

    /// Only within a [`Self::session`].
    pub fn load(&self, runner: &mut Runner, contents: &[Vec<u8>]) -> Result<(), Failure> {
        let mut inputs = self.inputs.iter().zip(contents);
        inputs.try_for_each(|(input, bytes)| runner.rewrite(&input.name, |into| into.copy_from_slice(bytes)))
    }

    /// Runs on the inputs that were last loaded.
    pub fn run(&self, runner: &mut Runner, plan: &dyn Plan) -> Result<Results, Failure> {
        runner.run(plan, POISON).map(|()| self.results(runner))
    }

    /// Those of the last run.
    pub fn results(&self, runner: &Runner) -> Results {
        let read = |(output, index): (&SummedOutput, usize)| {
            let element = output.operand.element;
            element.read(&runner.outputs[output.place].bytes()[index * element.bytes()..][..element.bytes()])
        };
        self.elements().map(read).collect()
    }

    /// The lowest and the highest finite value of an input.
    pub fn range(&self, contents: &[Vec<u8>], input: usize) -> [f64; 2] {
        let element = self.inputs[input].element;
        let widen = |[lowest, highest]: [f64; 2], value: f64| {
            if value.is_finite() { [lowest.min(value), highest.max(value)] } else { [lowest, highest] }
        };
        let empty = [f64::INFINITY, f64::NEG_INFINITY];
        match element {
            Element::F32 => {
                contents[input].as_chunks().0.iter().map(|value| f32::from_le_bytes(*value).into()).fold(empty, widen)
            }
            _ => contents[input].chunks_exact(element.bytes()).map(|value| element.read(value)).fold(empty, widen),
        }
    }

    /// A copy of the inputs with each value changed. `change` gets the input's position, the index and the value.
    pub fn changed(&self, contents: &[Vec<u8>], change: impl Fn(usize, usize, f64) -> f64) -> Inputs {
        let mut copies = contents.to_vec();
        for (position, (input, bytes)) in self.inputs.iter().zip(&mut copies).enumerate() {
            if input.element == Element::F32 {
                // The commonest type is spared the general conversion.
                for (index, value) in bytes.as_chunks_mut().0.iter_mut().enumerate() {
                    *value = (change(position, index, f32::from_le_bytes(*value).into()) as f32).to_le_bytes();
                }
                continue;
            }
            for (index, value) in bytes.chunks_exact_mut(input.element.bytes()).enumerate() {
                input.element.write(change(position, index, input.element.read(value)), value);
            }
        }
        copies
    }
}
