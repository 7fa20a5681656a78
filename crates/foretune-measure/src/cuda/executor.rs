//! Running and timing candidates on a CUDA device.

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::rc::Rc;

use foretune_core::{Failure, FailureKind, GpuProgram, Passing, Timer};

use super::cusparse::Product;
use super::driver::{Graph, Kernel, Memory, Module, Stream};
use crate::protocol::Runnable;
use crate::worker::{Buffer, Executor, OVERRUN, Operands, POISON, Packed, Plan, SLOW_CALL_MS, misplaced};

/// Poisoned bytes on either side of the output. A multiple of the allocator's alignment, which the output so keeps.
const GUARD: usize = 1024;
/// A graph repeats the call for about this long, so that the cost of launching it hides nothing.
const GRAPH_MS: f64 = 0.3;
const MOST_GRAPH_CALLS: usize = 100;

pub(crate) struct CudaExecutor {
    shared: Rc<Shared>,
    /// Each goes to the device when a candidate first needs it.
    inputs: RefCell<BTreeMap<String, Memory>>,
}

struct Shared {
    stream: Stream,
    output: Memory,
    /// For a cold cache, this is written before each call.
    evicted: Option<Memory>,
}

impl CudaExecutor {
    pub fn new(ordinal: usize, operands: &Operands, evicted_bytes: Option<usize>) -> Result<Self, Failure> {
        let stream = Stream::open(ordinal)?;
        let (output, evicted) =
            (Memory::new(operands.output.bytes() + 2 * GUARD)?, evicted_bytes.map(Memory::new).transpose()?);
        Ok(Self { shared: Rc::new(Shared { stream, output, evicted }), inputs: RefCell::default() })
    }

    fn address(&self, name: &str, operands: &Operands) -> Result<u64, Failure> {
        if name == operands.output.name {
            return Ok(self.shared.output.address + GUARD as u64);
        }
        let mut inputs = self.inputs.borrow_mut();
        if !inputs.contains_key(name) {
            inputs.insert(name.to_owned(), self.shared.stream.upload(operands.input(name)?)?);
        }
        Ok(inputs[name].address)
    }

    fn kernels(
        &self,
        program: &GpuProgram,
        cubin: &Path,
        operands: &Operands,
        packed: &Packed,
    ) -> Result<Work, Failure> {
        let unreadable = |cause| FailureKind::RuntimeError.because(format!("cannot read {}: {cause}", cubin.display()));
        let (module, scalars) = (Module::load(&fs::read(cubin).map_err(unreadable)?)?, operands.scalars(packed));
        let (mut arguments, mut buffers) = (Vec::new(), Vec::new());
        for argument in &program.arguments {
            arguments.push(match (argument.passing, packed.bytes(&argument.name)) {
                (Passing::Scalar, _) => scalars.get(&argument.name)? as u64,
                (_, Some(bytes)) => buffers.push_mut(self.shared.stream.upload(bytes)?).address,
                (_, None) => self.address(&argument.name, operands)?,
            });
        }
        let launches = scalars
            .launches(program)?
            .into_iter()
            .map(|(launch, grid)| Ok((module.kernel(&launch.entry)?, grid, launch.block)));
        Ok(Work::Kernels {
            launches: launches.collect::<Result<_, Failure>>()?,
            arguments,
            _module: module,
            _buffers: buffers,
        })
    }
}

impl Executor for CudaExecutor {
    fn plan(&self, body: &Runnable, operands: &Operands, packed: Packed) -> Result<Box<dyn Plan>, Failure> {
        let work = match body {
            Runnable::Launches { program, module: Some(cubin) } => self.kernels(program, cubin, operands, &packed)?,
            Runnable::Vendor(call) => {
                let ([rows, cols, buffers @ ..], scalars) = (&call.arguments, operands.scalars(&packed));
                let shape = [scalars.get(rows)?, scalars.get(cols)?, operands.input(&buffers[1])?.len() as i64 / 4];
                let addresses =
                    buffers.iter().map(|name| self.address(name, operands)).collect::<Result<Vec<_>, _>>()?;
                Work::Vendor(Product::new(call, shape, &addresses, &self.shared.stream)?)
            }
            _ => return Err(misplaced()),
        };
        Ok(Box::new(CudaPlan { repeated: OnceCell::new(), work, shared: self.shared.clone() }))
    }

    fn timer(&self) -> Timer {
        Timer::Device
    }
}

enum Work {
    Kernels { launches: Vec<(Kernel, [u32; 2], u32)>, arguments: Vec<u64>, _module: Module, _buffers: Vec<Memory> },
    Vendor(Product),
}

struct CudaPlan {
    /// First, so that it is dropped before the kernels that it holds.
    repeated: OnceCell<Repeated>,
    work: Work,
    shared: Rc<Shared>,
}

struct Repeated {
    graph: Graph,
    calls: usize,
    /// Of one replay.
    milliseconds: f64,
}

impl CudaPlan {
    fn enqueue(&self) -> Result<(), Failure> {
        match &self.work {
            Work::Kernels { launches, arguments, .. } => launches
                .iter()
                .try_for_each(|(kernel, grid, threads)| self.shared.stream.launch(kernel, *grid, *threads, arguments)),
            Work::Vendor(product) => product.enqueue(),
        }
    }

    fn repeated(&self) -> Result<&Repeated, Failure> {
        if let Some(repeated) = self.repeated.get() {
            return Ok(repeated);
        }
        let stream = &self.shared.stream;
        // The first run also loads the kernels, which the driver puts off until then.
        self.enqueue()?;
        let once_ms = stream.time(|| self.enqueue())?;
        let calls =
            if self.shared.evicted.is_some() { 1 } else { ((GRAPH_MS / once_ms) as usize).clamp(1, MOST_GRAPH_CALLS) };
        let graph = stream.capture(|| (0..calls).try_for_each(|_| self.enqueue()))?;
        stream.replay(&graph)?;
        let milliseconds = stream.time(|| stream.replay(&graph))?;
        Ok(self.repeated.get_or_init(|| Repeated { graph, calls, milliseconds }))
    }
}

impl Plan for CudaPlan {
    fn run_into(&self, output: &mut Buffer) -> Result<(), Failure> {
        let Shared { stream, output: memory, .. } = &*self.shared;
        let (data, mut guards) = (GUARD..memory.bytes - GUARD, [[0; GUARD]; 2]);
        stream.fill(memory, 0..memory.bytes, POISON)?;
        if matches!(self.work, Work::Vendor(_)) {
            // cuSPARSE may scale the old output by zero, which would keep a NaN. This fills it with a finite value.
            stream.fill(memory, data.clone(), 0x3f)?;
        }
        self.enqueue()?;
        stream.finish()?;
        stream.download(memory, data.start, output.bytes_mut())?;
        guards.iter_mut().zip([0, data.end]).try_for_each(|(guard, offset)| stream.download(memory, offset, guard))?;
        if guards == [[POISON; GUARD]; 2] { Ok(()) } else { Err(FailureKind::WrongResult.because(OVERRUN)) }
    }

    fn sample(&self, span_ms: f64) -> Result<f64, Failure> {
        let (Shared { stream, evicted, .. }, Repeated { graph, calls, milliseconds }) =
            (&*self.shared, self.repeated()?);
        // Whatever is queued before the first event keeps the device busy while the host queues the rest.
        let mut replays = 1;
        if let Some(evicted) = evicted {
            stream.fill(evicted, 0..evicted.bytes, 0)?;
        } else if *milliseconds < SLOW_CALL_MS {
            stream.replay(graph)?;
            replays = ((span_ms / milliseconds) as usize).clamp(1, MOST_GRAPH_CALLS);
        }
        Ok(stream.time(|| (0..replays).try_for_each(|_| stream.replay(graph)))? / (replays * calls) as f64)
    }
}
