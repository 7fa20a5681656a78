//! Running a user's kernel, or its reference, on inputs other than the given ones.

use foretune_core::{Access, Body, Element, Expectation, Failure, Operand, Passing, Problem};

use crate::worker::runner::Runner;
use crate::worker::{POISON, Plan};

const F16_EPSILON: f64 = 1.0 / 1024.0;
const BF16_EPSILON: f64 = 1.0 / 128.0;

/// Contents for each of a probe's inputs.
pub(super) type Inputs = Vec<Vec<u8>>;
/// The elements of all of a probe's outputs, one output after the other.
pub(super) type Results = Vec<f64>;

/// The arguments that sums can run over, and those that can hold them.
pub(super) struct Probe {
    /// The arrays of reals that the kernel reads from ordinary memory.
    pub inputs: Vec<Operand>,
    /// The outputs of reals that have no tolerance of the user's.
    pub outputs: Vec<SummedOutput>,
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
    /// Of the type that its sums are taken in. Narrower types than f32 are summed in f32.
    pub fn epsilon(&self) -> f64 {
        if self.operand.element == Element::F64 { f64::EPSILON } else { f32::EPSILON.into() }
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
    pub fn of(problem: &Problem, expectations: &[Expectation]) -> Option<Self> {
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
            (expectation.is_default && is_real(operand)).then_some(output)
        });
        let outputs = Vec::from_iter(summed);
        (!outputs.is_empty()).then_some(Self { inputs, outputs })
    }

    /// The most terms that an element has, if the outputs are sums over an input of this length.
    pub fn terms(&self, length: usize) -> f64 {
        self.outputs.iter().map(|output| length as f64 / output.operand.length as f64).fold(1.0, f64::max)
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

    /// A copy of the inputs with each value changed. `change` gets the input's position, the index and the value.
    pub fn changed(&self, contents: &[Vec<u8>], change: impl Fn(usize, usize, f64) -> f64) -> Inputs {
        let mut copies = contents.to_vec();
        for (position, (input, bytes)) in self.inputs.iter().zip(&mut copies).enumerate() {
            for (index, value) in bytes.chunks_exact_mut(input.element.bytes()).enumerate() {
                input.element.write(change(position, index, input.element.read(value)), value);
            }
        }
        copies
    }
}
