//! Running and timing C on the worker's own processor.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Instant;

use foretune_core::{Failure, Timer, stats};

use super::buffer::Buffer;
use super::loader::{Bindings, Call, Lifetime, Packed};
use super::operands::Operands;
use super::stopwatch::{SLOW_CALL_MS, milliseconds};
use super::{Executor, Plan, misplaced, overrun};
use crate::protocol::{Runnable, Symbol};

/// The clock is read no more often than this, so that it adds nothing to a short kernel.
const CLOCK_INTERVAL_MS: f64 = 0.02;

pub(super) struct Host {
    evictor: Option<Rc<Evictor>>,
}

struct Evictor {
    call: Call,
    _buffer: Vec<u8>,
    _bytes: Box<i64>,
}

impl Host {
    /// With an evictor and the bytes for it to sweep, each sample is a single call on cold caches.
    pub fn new(evictor: Option<(Symbol, usize)>) -> Result<Self, Failure> {
        let evictor = evictor.map(|(symbol, bytes)| {
            let (mut buffer, mut bytes) = (vec![0u8; bytes], Box::new(bytes as i64));
            let arguments = [buffer.as_mut_ptr().cast(), (&raw mut *bytes).cast()];
            let call = Call::new(&symbol, &Bindings::new(), &arguments, Lifetime::Resident)?;
            Ok(Rc::new(Evictor { call, _buffer: buffer, _bytes: bytes }))
        });
        Ok(Self { evictor: evictor.transpose()? })
    }
}

impl Executor for Host {
    fn plan(&self, body: &Runnable, operands: &Operands, mut packed: Packed) -> Result<Box<dyn Plan>, Failure> {
        let Runnable::C(symbol) = body else { return Err(misplaced()) };
        packed.retain(&symbol.arguments);
        let mut bindings = operands.bindings.clone();
        bindings.extend(packed.bindings());
        let call = Call::new(symbol, &bindings, &[], Lifetime::Brief)?;
        let restored = operands
            .in_place()
            .map(|name| Ok((std::ptr::from_ref(operands.input(name)?), operands.bindings[name].cast())));
        Ok(Box::new(HostPlan {
            call,
            restored: restored.collect::<Result<_, Failure>>()?,
            evictor: self.evictor.clone(),
            last_run_ms: Cell::default(),
            _packed: packed,
        }))
    }

    fn timer(&self) -> Timer {
        Timer::Host
    }

    /// More threads would disturb the candidate's own.
    fn spare_threads(&self) -> usize {
        1
    }
}

struct HostPlan {
    call: Call,
    /// The first contents of each in-place operand, and where they go.
    restored: Vec<(*const [u8], *mut u8)>,
    evictor: Option<Rc<Evictor>>,
    last_run_ms: Cell<Option<f64>>,
    _packed: Packed,
}

impl HostPlan {
    fn time_one_call(&self) -> Result<f64, Failure> {
        for &(first, output) in &self.restored {
            // SAFETY: they are two buffers of one length, which the session keeps for longer than any plan.
            unsafe { output.copy_from_nonoverlapping(first.cast(), first.len()) };
        }
        if let Some(evictor) = &self.evictor {
            evictor.call.run()?;
        }
        let started = Instant::now();
        self.call.run().map(|()| milliseconds(started))
    }

    fn time_calls(&self, span_ms: f64) -> Result<f64, Failure> {
        let (began, first_ms) = (Instant::now(), self.time_one_call()?);
        if self.evictor.is_some() || first_ms > SLOW_CALL_MS {
            return Ok(first_ms);
        }
        if !self.restored.is_empty() {
            let mut times = vec![self.time_one_call()?];
            while milliseconds(began) < span_ms {
                times.push(self.time_one_call()?);
            }
            return Ok(stats::mean(&times));
        }
        let burst = (CLOCK_INTERVAL_MS / first_ms.max(1e-6)).ceil() as u64;
        let (started, mut calls) = (Instant::now(), 0);
        loop {
            (0..burst).try_for_each(|_| self.call.run())?;
            calls += burst;
            let elapsed = milliseconds(started);
            if elapsed + first_ms >= span_ms {
                return Ok(elapsed / calls as f64);
            }
        }
    }
}

impl Plan for HostPlan {
    fn run_into(&self, operands: &Operands, outputs: &mut [Buffer]) -> Result<(), Failure> {
        operands.reset(outputs);
        let started = Instant::now();
        self.call.keeping_openmp_settings(|| self.call.run())?;
        self.last_run_ms.set(Some(milliseconds(started)));
        outputs.iter().position(Buffer::was_overrun).map_or(Ok(()), |place| Err(overrun(&operands.outputs[place].name)))
    }

    fn sample(&self, span_ms: f64) -> Result<f64, Failure> {
        self.call.keeping_openmp_settings(|| self.time_calls(span_ms))
    }

    fn last_run_ms(&self) -> Option<f64> {
        self.last_run_ms.get()
    }
}
