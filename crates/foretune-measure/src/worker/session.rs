//! One problem on one device, and the checks that every candidate goes through.

use std::collections::BTreeMap;
use std::os::fd::RawFd;
use std::thread;
use std::time::Instant;

use foretune_core::{Check, Expectation, Failure, FailureKind, Operand, Reference, Timing};

use super::buffer::{Buffer, OTHER_POISON, POISON};
use super::comparison::{Expected, objection};
use super::host::Host;
use super::loader::{Call, Lifetime, Packed};
use super::operands::Operands;
use super::stopwatch::{self, Control, milliseconds};
use super::{Executor, Plan, fence, misplaced};
use crate::device::Address;
use crate::protocol::{Candidate, Forfeit, Race, Reply, Runnable, Setup, Side, Symbol, failed};
use crate::{cuda, webgpu};

/// A short `prepare` is repeated and its fastest time counts, since the first also wakes threads and loads code.
const MOST_PREPARES: usize = 3;
const PREPARING_MS: f64 = 4.0;

pub(super) struct Session {
    pub reference_ms: f64,
    control: Option<Control>,
    control_share: f64,
    executor: Box<dyn Executor>,
    operands: Operands,
    /// Both follow the order of the operands' outputs.
    outputs: Vec<Buffer>,
    expected: Vec<Expected>,
    /// The threads that compare an output. On the CPU there is one, since more would disturb the candidate's own.
    threads: usize,
}

impl Session {
    pub fn open(setup: Setup, blobs: Vec<Vec<u8>>, replies: RawFd) -> Result<Self, Reply> {
        let Setup { problem, address, reference, evicted_bytes, evictor } = setup;
        let (operands, outputs) = Operands::new(&problem, blobs).map_err(Reply::Failed)?;
        let threads = if address == Address::Host { 1 } else { thread::available_parallelism().map_or(1, usize::from) };
        let open = || -> Result<Box<dyn Executor>, Failure> {
            Ok(match address {
                Address::Host => Box::new(Host::new(evictor.zip(evicted_bytes))?),
                Address::Cuda(ordinal) => Box::new(cuda::CudaExecutor::new(ordinal, &operands, evicted_bytes)?),
                Address::Wgpu(adapter) => Box::new(webgpu::WgpuExecutor::new(&adapter, &operands, evicted_bytes)?),
                Address::Absent => return Err(FailureKind::RuntimeError.because("the device is only a description")),
            })
        };
        let executor = open().map_err(Reply::Failed)?;
        let mut session = Self {
            reference_ms: 0.0,
            control: None,
            control_share: problem.control.share,
            executor,
            operands,
            outputs,
            expected: Vec::new(),
            threads,
        };
        match &problem.check {
            Check::Bounded { tolerance, .. } => session.expect_bounded(reference, *tolerance).map_err(Reply::Failed)?,
            Check::Alike { reference: kind, outputs } => {
                let named = session.operands.outputs.iter().map(|output| &output.name).zip(&session.outputs);
                fence::watch(session.operands.buffers().chain(named), replies);
                session
                    .expect_alike(reference, *kind == Reference::Control, outputs)
                    .map_err(Reply::UnusableReference)?;
                session.ensure_change_shows().map_err(Reply::Unverifiable)?;
                fence::candidates_follow();
            }
        }
        Ok(session)
    }

    fn expect_bounded(&mut self, reference: Option<Candidate>, tolerance: f64) -> Result<(), Failure> {
        let Some(Candidate { body: Runnable::C(reference), .. }) = reference else { return Err(misplaced()) };
        let length = self.operands.outputs[0].length;
        let (mut values, mut allowed) = (vec![0.0; length], vec![0.0; length]);
        let results = [values.as_mut_ptr().cast(), allowed.as_mut_ptr().cast()];
        let reference = Call::new(&reference, &self.operands.bindings, &results, Lifetime::Brief)?;
        let started = Instant::now();
        reference.run()?;
        self.reference_ms = milliseconds(started);
        allowed.iter_mut().for_each(|magnitude| *magnitude *= tolerance);
        self.expected = vec![Expected::Bounded { values, allowed }];
        Ok(())
    }

    fn expect_alike(
        &mut self,
        reference: Option<Candidate>,
        is_default: bool,
        expectations: &[Expectation],
    ) -> Result<(), String> {
        if let Some(reference) = reference {
            self.run_reference(&reference, OTHER_POISON).map_err(|failure| failed(&failure))?;
            let earlier: Vec<Vec<u8>> = self.outputs.iter().map(|output| output.bytes().to_vec()).collect();
            self.run_reference(&reference, POISON).map_err(|failure| failed(&failure))?;
            let runs = earlier.iter().zip(&self.outputs).map(|(earlier, output)| [&earlier[..], output.bytes()]);
            let computed =
                self.operands.outputs.iter().zip(runs).zip(expectations).filter(|(_, own)| own.operand.is_none());
            objection(computed.map(|(result, _)| result), is_default).map_or(Ok(()), Err)?;
        }
        for ((output, buffer), expectation) in self.operands.outputs.iter().zip(&self.outputs).zip(expectations) {
            let bytes = expectation.operand.as_ref().map_or(Ok(buffer.bytes()), |name| self.operands.input(name));
            self.expected.push(Expected::alike(
                output.element,
                bytes.map_err(|failure| failure.message)?.to_vec(),
                expectation,
            ));
        }
        Ok(())
    }

    /// Otherwise a kernel that does nothing would be right, and win.
    fn ensure_change_shows(&self) -> Result<(), String> {
        let passes = |(output, expected): (&Operand, &Expected)| {
            self.operands.input(&output.name).is_ok_and(|first| expected.compare(output, first, self.threads).is_ok())
        };
        let advice = "the outputs pass as they are before the kernel runs, so a kernel that does nothing would too. Give them a smaller `tolerance`, or other data";
        if self.operands.outputs.iter().zip(&self.expected).all(passes) { Err(advice.to_owned()) } else { Ok(()) }
    }

    fn run_reference(&mut self, reference: &Candidate, poison: u8) -> Result<(), Failure> {
        self.operands.poison = poison;
        let host = Host::new(None)?;
        let executor = if matches!(reference.body, Runnable::C(_)) { &host } else { &*self.executor };
        let (plan, _) = plan(executor, &self.operands, reference)?;
        let started = Instant::now();
        plan.run_into(&self.operands, &mut self.outputs)?;
        self.reference_ms = milliseconds(started);
        Ok(())
    }

    /// Returns the time of a call.
    pub fn adopt_control(&mut self, control: &Candidate) -> Result<f64, Failure> {
        let (plan, _) = plan(&*self.executor, &self.operands, control)?;
        if self.operands.are_users {
            self.verify(&*plan, POISON)?;
        }
        self.control.insert(Control::new(plan, self.control_share)?).sample()
    }

    pub fn measure(
        &mut self,
        candidate: &Candidate,
        losing_ratio: Option<f64>,
        starts_batch: bool,
    ) -> Result<Timing, Failure> {
        let (plan, prepare_ms) = plan(&*self.executor, &self.operands, candidate)?;
        self.verify(&*plan, POISON)?;
        if let Some(timing) = stopwatch::hopeless(&*plan, self.control.as_ref(), losing_ratio) {
            return Ok(Timing { prepare_ms, ..timing });
        }
        let timing = stopwatch::time(&*plan, self.control.as_mut(), losing_ratio, starts_batch)?;
        // A candidate that keeps state, or has a race, may be right only at first.
        self.verify(&*plan, OTHER_POISON)?;
        Ok(Timing { timer: self.executor.timer(), prepare_ms, ..timing })
    }

    pub fn race(&mut self, [first, second]: &[Candidate; 2], first_is_probe: bool) -> Result<Race, Forfeit> {
        let (first, first_ms) = plan(&*self.executor, &self.operands, first).map_err(Side::First.forfeits())?;
        let (second, second_ms) = plan(&*self.executor, &self.operands, second).map_err(Side::Second.forfeits())?;
        let race = stopwatch::race(&*first, &*second).map_err(|failure| Forfeit { side: None, failure })?;
        if !first_is_probe {
            self.verify(&*first, POISON).map_err(Side::First.forfeits())?;
        }
        self.verify(&*second, POISON).map_err(Side::Second.forfeits())?;
        Ok(Race { prepares_ms: [first_ms, second_ms].map(Vec::from_iter), ..race })
    }

    pub fn survey(&self, symbol: &Symbol) -> Result<BTreeMap<String, i64>, Failure> {
        Ok(Packed::prepare(symbol, &[], &self.operands.bindings)?.0.scalars().collect())
    }

    fn verify(&mut self, plan: &dyn Plan, poison: u8) -> Result<(), Failure> {
        self.operands.poison = poison;
        plan.run_into(&self.operands, &mut self.outputs)?;
        let mut results = self.operands.outputs.iter().zip(&self.outputs).zip(&self.expected);
        results.try_for_each(|((output, found), expected)| expected.compare(output, found.bytes(), self.threads))
    }
}

/// With the time that `prepare` took, if there is one.
fn plan(
    executor: &dyn Executor,
    operands: &Operands,
    Candidate { prepare, body }: &Candidate,
) -> Result<(Box<dyn Plan>, Option<f64>), Failure> {
    let Some((symbol, options)) = prepare else {
        return Ok((executor.plan(body, operands, Packed::default())?, None));
    };
    let mut times_ms = Vec::new();
    let packed = loop {
        let (packed, prepare_ms) = Packed::prepare(symbol, options, &operands.bindings)?;
        times_ms.push(prepare_ms);
        if times_ms.len() == MOST_PREPARES || times_ms.iter().sum::<f64>() >= PREPARING_MS {
            break packed;
        }
    };
    Ok((executor.plan(body, operands, packed)?, times_ms.into_iter().reduce(f64::min)))
}
