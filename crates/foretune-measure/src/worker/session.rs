//! One problem's operands and expected results, and the checks that every candidate goes through.

use std::time::Instant;

use foretune_core::{Content, DType, Element, Failure, FailureKind, Operand, SeededRng, Timing};
use rand::{RngExt, SeedableRng};

use super::buffer::Buffer;
use super::loader::{Bindings, Call, Lifetime, Packed};
use super::timing::{Control, Stopwatch, milliseconds};
use crate::protocol::{Candidate, Forfeit, Race, Setup, Side};

pub(super) struct Session {
    pub reference_ms: f64,
    bindings: Bindings,
    output: Output,
    stopwatch: Stopwatch,
    control: Control,
    /// What the bindings point to, beside the output.
    _inputs: Vec<Buffer>,
}

struct Output {
    buffer: Buffer,
    element: Element,
    expected: Vec<f64>,
    /// How far each element may lie from the expected one.
    allowed: Vec<f64>,
}

/// A candidate that is ready to run.
struct Plan {
    call: Call,
    _packed: Packed,
}

impl Session {
    pub fn open(Setup { problem, reference, control, evictor }: Setup, blobs: Vec<Vec<u8>>) -> Result<Self, Failure> {
        let no_memory = |cause| FailureKind::RuntimeError.because(format!("cannot allocate an operand: {cause}"));
        let (mut bindings, mut inputs, mut output, mut blobs) = (Bindings::new(), Vec::new(), None, blobs.into_iter());
        for operand in &problem.operands {
            let mut buffer = match operand.content {
                Content::Blob(_) => {
                    Buffer::read_only(operand.bytes(), |bytes| bytes.copy_from_slice(&blobs.next().unwrap_or_default()))
                }
                Content::Random { seed } => Buffer::read_only(operand.bytes(), |bytes| randomize(bytes, operand, seed)),
                Content::Output => Buffer::poisoned(operand.bytes()),
            }
            .map_err(no_memory)?;
            bindings.insert(operand.name.clone(), buffer.address());
            match operand.content {
                Content::Output => output = Some((buffer, operand)),
                _ => inputs.push(buffer),
            }
        }
        for (name, value) in &problem.scalars {
            let mut buffer =
                Buffer::read_only(8, |bytes| bytes.copy_from_slice(&value.to_ne_bytes())).map_err(no_memory)?;
            bindings.insert(name.clone(), buffer.address());
            inputs.push(buffer);
        }
        let (buffer, operand) = output.ok_or_else(|| FailureKind::RuntimeError.because("the problem has no output"))?;

        let (mut expected, mut allowed) = (vec![0.0; operand.length], vec![0.0; operand.length]);
        let results = [expected.as_mut_ptr().cast(), allowed.as_mut_ptr().cast()];
        let reference = Call::new(&reference, &bindings, &results, Lifetime::Brief)?;
        let started = Instant::now();
        reference.run()?;
        let reference_ms = milliseconds(started);
        allowed.iter_mut().for_each(|magnitude| *magnitude *= problem.check.tolerance);

        let stopwatch = Stopwatch::new(evictor)?;
        let control = Call::new(&control, &bindings, &[], Lifetime::Resident)?;
        let control = Control::new(control, problem.control.share, &stopwatch)?;
        let output = Output { buffer, element: operand.element, expected, allowed };
        Ok(Self { reference_ms, bindings, output, stopwatch, control, _inputs: inputs })
    }

    pub fn measure(
        &mut self,
        candidate: &Candidate,
        losing_ratio: Option<f64>,
        starts_batch: bool,
    ) -> Result<Timing, Failure> {
        let plan = self.plan(candidate)?;
        self.verify(&plan)?;
        let timing = self.stopwatch.time(&plan.call, &mut self.control, losing_ratio, starts_batch)?;
        // A candidate that keeps state, or has a race, may be right only at first.
        self.verify(&plan)?;
        Ok(timing)
    }

    pub fn race(&mut self, [first, second]: &[Candidate; 2]) -> Result<Race, Forfeit> {
        let first = self.plan(first).map_err(Side::First.forfeits())?;
        let second = self.plan(second).map_err(Side::Second.forfeits())?;
        let race = self.stopwatch.race(&first.call, &second.call).map_err(|failure| Forfeit { side: None, failure })?;
        self.verify(&first).map_err(Side::First.forfeits())?;
        self.verify(&second).map_err(Side::Second.forfeits())?;
        Ok(race)
    }

    fn plan(&self, Candidate { prepare, body }: &Candidate) -> Result<Plan, Failure> {
        let packed = match prepare {
            Some((symbol, options)) => Packed::prepare(symbol, options, &self.bindings, &body.arguments)?,
            None => Packed::default(),
        };
        let mut bindings = self.bindings.clone();
        bindings.extend(packed.bindings().clone());
        Ok(Plan { call: Call::new(body, &bindings, &[], Lifetime::Brief)?, _packed: packed })
    }

    fn verify(&mut self, plan: &Plan) -> Result<(), Failure> {
        self.output.buffer.poison();
        plan.call.run()?;
        if self.output.buffer.was_overrun() {
            return Err(FailureKind::WrongResult.because("it wrote outside its output"));
        }
        match self.output.element {
            Element::I32 => self.output.compare::<i32>(),
            Element::Real(DType::F32) => self.output.compare::<f32>(),
            Element::Real(DType::F64) => self.output.compare::<f64>(),
        }
    }
}

impl Output {
    fn compare<T: bytemuck::Pod + Into<f64>>(&self) -> Result<(), Failure> {
        let found: &[T] = bytemuck::cast_slice(self.buffer.bytes());
        // NaN, which an output that was never written holds, is not within any distance.
        let verdicts = found.iter().zip(&self.expected).zip(&self.allowed);
        let mut verdicts = verdicts.map(|((&found, expected), allowed)| (found.into() - expected).abs() <= *allowed);
        let wrong = verdicts.clone().filter(|right| !right).count();
        let Some(first) = (wrong > 0).then(|| verdicts.position(|right| !right)).flatten() else { return Ok(()) };
        Err(FailureKind::WrongResult.because(format!(
            "{wrong} of {} outputs are wrong; element {first} is {:e}, and should be within {:.1e} of {:e}",
            found.len(),
            found[first].into(),
            self.allowed[first],
            self.expected[first]
        )))
    }
}

fn randomize(bytes: &mut [u8], operand: &Operand, seed: u64) {
    let mut rng = SeededRng::seed_from_u64(seed);
    let mut draw = || {
        let centred = 2.0 * rng.random::<f64>() - 1.0;
        centred + 0.5f64.copysign(centred)
    };
    match operand.element {
        Element::I32 => bytemuck::cast_slice_mut(bytes).fill_with(|| draw().round() as i32),
        Element::Real(DType::F32) => bytemuck::cast_slice_mut(bytes).fill_with(|| draw() as f32),
        Element::Real(DType::F64) => bytemuck::cast_slice_mut(bytes).fill_with(draw),
    }
}
