//! One problem on one device, and the checks that every candidate goes through.

use std::ops::Range;
use std::thread;
use std::time::Instant;

use foretune_core::{DType, Element, Failure, FailureKind, Timing};

use super::buffer::Buffer;
use super::host::Host;
use super::loader::{Call, Lifetime, Packed};
use super::operands::Operands;
use super::stopwatch::{self, Control, milliseconds};
use super::{Executor, Plan};
use crate::device::Address;
use crate::protocol::{Candidate, Forfeit, Race, Setup, Side};
use crate::{cuda, webgpu};

/// Fewer outputs than this are not worth a thread of their own.
const LEAST_SHARE: usize = 1 << 18;

pub(super) struct Session {
    pub reference_ms: f64,
    control: Control,
    executor: Box<dyn Executor>,
    operands: Operands,
    output: Output,
}

struct Output {
    buffer: Buffer,
    expected: Vec<f64>,
    /// How far each element may lie from the expected one.
    allowed: Vec<f64>,
    /// That share a comparison. On the CPU it is one, since others would disturb the candidate's.
    threads: usize,
}

impl Session {
    pub fn open(setup: Setup, blobs: Vec<Vec<u8>>) -> Result<Self, Failure> {
        let Setup { problem, address, reference, control, evicted_bytes, evictor } = setup;
        let (operands, buffer) = Operands::new(&problem, blobs)?;
        let threads =
            if matches!(address, Address::Host) { 1 } else { thread::available_parallelism().map_or(1, usize::from) };
        let executor: Box<dyn Executor> = match address {
            Address::Host => Box::new(Host::new(evictor.zip(evicted_bytes))?),
            Address::Cuda(ordinal) => Box::new(cuda::CudaExecutor::new(ordinal, &operands, evicted_bytes)?),
            Address::Wgpu(adapter) => Box::new(webgpu::WgpuExecutor::new(&adapter, &operands, evicted_bytes)?),
            Address::Absent => return Err(FailureKind::RuntimeError.because("the device is only a description")),
        };

        let (mut expected, mut allowed) = (vec![0.0; operands.output.length], vec![0.0; operands.output.length]);
        let results = [expected.as_mut_ptr().cast(), allowed.as_mut_ptr().cast()];
        let reference = Call::new(&reference, &operands.bindings, &results, Lifetime::Brief)?;
        let started = Instant::now();
        reference.run()?;
        let reference_ms = milliseconds(started);
        allowed.iter_mut().for_each(|magnitude| *magnitude *= problem.check.tolerance);

        let control = Control::new(plan(&*executor, &operands, &control)?, problem.control.share)?;
        Ok(Self { reference_ms, control, executor, operands, output: Output { buffer, expected, allowed, threads } })
    }

    pub fn measure(
        &mut self,
        candidate: &Candidate,
        losing_ratio: Option<f64>,
        starts_batch: bool,
    ) -> Result<Timing, Failure> {
        let plan = plan(&*self.executor, &self.operands, candidate)?;
        self.verify(&*plan)?;
        let timing = stopwatch::time(&*plan, &mut self.control, losing_ratio, starts_batch)?;
        // A candidate that keeps state, or has a race, may be right only at first.
        self.verify(&*plan)?;
        Ok(Timing { timer: self.executor.timer(), ..timing })
    }

    pub fn race(&mut self, [first, second]: &[Candidate; 2]) -> Result<Race, Forfeit> {
        let first = plan(&*self.executor, &self.operands, first).map_err(Side::First.forfeits())?;
        let second = plan(&*self.executor, &self.operands, second).map_err(Side::Second.forfeits())?;
        let race = stopwatch::race(&*first, &*second).map_err(|failure| Forfeit { side: None, failure })?;
        self.verify(&*first).map_err(Side::First.forfeits())?;
        self.verify(&*second).map_err(Side::Second.forfeits())?;
        Ok(race)
    }

    fn verify(&mut self, plan: &dyn Plan) -> Result<(), Failure> {
        plan.run_into(&mut self.output.buffer)?;
        match self.operands.output.element {
            Element::I32 => self.output.compare::<i32>(),
            Element::Real(DType::F32) => self.output.compare::<f32>(),
            Element::Real(DType::F64) => self.output.compare::<f64>(),
        }
    }
}

fn plan(
    executor: &dyn Executor,
    operands: &Operands,
    Candidate { prepare, body }: &Candidate,
) -> Result<Box<dyn Plan>, Failure> {
    let packed = prepare.as_ref().map(|(symbol, options)| Packed::prepare(symbol, options, &operands.bindings));
    executor.plan(body, operands, packed.transpose()?.unwrap_or_default())
}

impl Output {
    fn compare<T: bytemuck::Pod + Sync + Into<f64>>(&self) -> Result<(), Failure> {
        let found: &[T] = bytemuck::cast_slice(self.buffer.bytes());
        // NaN, which an output that was never written holds, is not within any distance.
        let verdicts = |part: Range<usize>| {
            let values = found[part.clone()].iter().zip(&self.expected[part.clone()]).zip(&self.allowed[part]);
            values.map(|((&found, expected), allowed)| (found.into() - expected).abs() <= *allowed)
        };
        let share = found.len().div_ceil(self.threads).max(LEAST_SHARE);
        let count = |start: usize| verdicts(start..found.len().min(start + share)).filter(|right| !right).count();
        let wrong = thread::scope(|scope| {
            let others: Vec<_> =
                (share..found.len()).step_by(share).map(|start| scope.spawn(move || count(start))).collect();
            count(0) + others.into_iter().map(|other| other.join().expect("comparing does not panic")).sum::<usize>()
        });
        let Some(first) = (wrong > 0).then(|| verdicts(0..found.len()).position(|right| !right)).flatten() else {
            return Ok(());
        };
        Err(FailureKind::WrongResult.because(format!(
            "{wrong} of {} outputs are wrong; element {first} is {:e}, and should be within {:.1e} of {:e}",
            found.len(),
            found[first].into(),
            self.allowed[first],
            self.expected[first]
        )))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shared_comparison_misses_no_element() {
        let length = 3 * LEAST_SHARE + 5;
        let buffer = Buffer::poisoned(4 * length).unwrap();
        let mut output = Output { buffer, expected: vec![0.0; length], allowed: vec![0.0; length], threads: 16 };
        assert!(output.compare::<f32>().unwrap_err().message.starts_with(&format!("{length} of {length} outputs")));
        output.buffer.bytes_mut().fill(0);
        assert_eq!(output.compare::<f32>(), Ok(()));
        output.expected[length - 1] = 1.0;
        assert!(output.compare::<f32>().unwrap_err().message.contains(&format!("element {}", length - 1)));
    }
}
