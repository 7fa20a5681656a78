//! Running and timing candidates on a CUDA device.

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::rc::Rc;

use foretune_core::{Element, Failure, FailureKind, GpuArgument, GpuProgram, Passing, SparseCall, Timer};

use super::cublas::DenseProduct;
use super::cusparse::Product;
use super::driver::{Graph, Handle, Kernel, Memory, Module, Shape, Stream};
use super::fenced::Fenced;
use super::monitor::{Monitor, open_monitored};
use super::nvrtc::Compiled;
use crate::protocol::Runnable;
use crate::worker::{
    Buffer, Executor, Operands, POISON, Packed, Plan, SLOW_CALL_MS, input_written, misplaced, overrun,
};

/// A graph repeats the call for about this long, so that the cost of launching it hides nothing.
const GRAPH_MS: f64 = 0.3;
const MOST_GRAPH_CALLS: usize = 100;

pub(crate) struct CudaExecutor {
    shared: Rc<Shared>,
    monitor: Option<Monitor>,
}

struct Shared {
    stream: Stream,
    /// Each goes to the device when a candidate first needs it.
    inputs: RefCell<BTreeMap<String, Fenced>>,
    outputs: Vec<Fenced>,
    /// The first contents of each in-place operand, and where they go.
    restored: Vec<(Memory, u64)>,
    /// For a cold cache, this is written before each call.
    evicted: Option<Memory>,
}

impl CudaExecutor {
    pub fn new(ordinal: usize, operands: &Operands, evicted_bytes: Option<usize>) -> Result<Self, Failure> {
        let (stream, monitor) = open_monitored(&Handle::open(ordinal)?)?;
        let outputs = operands
            .outputs
            .iter()
            .map(|output| Fenced::new(output.bytes(), operands.misalignment))
            .collect::<Result<Vec<_>, _>>()?;
        let places = operands.in_place().filter_map(|name| Some((name, outputs[operands.output(name)?].address())));
        let restored = places.map(|(name, address)| Ok((stream.upload(operands.input(name)?)?, address)));
        let restored = restored.collect::<Result<_, Failure>>()?;
        let evicted = evicted_bytes.map(Memory::new).transpose()?;
        Ok(Self { shared: Rc::new(Shared { stream, inputs: RefCell::default(), outputs, restored, evicted }), monitor })
    }

    fn address(&self, name: &str, operands: &Operands) -> Result<u64, Failure> {
        if let Some(place) = operands.output(name) {
            return Ok(self.shared.outputs[place].address());
        }
        let mut inputs = self.shared.inputs.borrow_mut();
        if !inputs.contains_key(name) {
            let bytes = operands.input(name)?;
            let input = Fenced::new(bytes.len(), operands.misalignment)?;
            input.reset(&self.shared.stream, POISON, Some(bytes))?;
            inputs.insert(name.to_owned(), input);
        }
        Ok(inputs[name].address())
    }

    /// An operand that is passed as well needs no symbol.
    fn fill_constant(&self, module: &Module, name: &str, bytes: &[u8], is_passed: bool) -> Result<(), Failure> {
        let refuse = |why| Err(FailureKind::RuntimeError.because(format!("`__constant__ {name}` {why}")));
        match module.variable(name)? {
            Some((address, room)) if bytes.len() <= room => self.shared.stream.write(address, bytes),
            Some((_, room)) => refuse(format!("has {room} bytes, and its argument has {}", bytes.len())),
            None if is_passed => Ok(()),
            None => refuse("is not in the source, outside any namespace".to_owned()),
        }
    }

    /// The matrix is the caller's, or one that `prepare` returned.
    fn sparse_product(&self, call: &SparseCall, operands: &Operands, packed: &Packed) -> Result<Work, Failure> {
        let [rows, cols, arrays @ ..] = &call.arguments;
        let scalars = operands.scalars(packed);
        let indices = packed.bytes(&arrays[1]).map_or_else(|| operands.input(&arrays[1]), Ok)?;
        let shape = [scalars.get(rows)?, scalars.get(cols)?, (indices.len() / size_of::<i32>()) as i64];
        let mut buffers = Vec::new();
        let addresses = arrays.iter().map(|name| match packed.bytes(name) {
            Some(bytes) => Ok(buffers.push_mut(self.shared.stream.upload(bytes)?).address),
            None => self.address(name, operands),
        });
        let addresses = addresses.collect::<Result<Vec<_>, _>>()?;
        Ok(Work::Sparse { product: Product::new(call, shape, &addresses, &self.shared.stream)?, _buffers: buffers })
    }

    fn kernels(
        &self,
        program: &GpuProgram,
        file: &Path,
        operands: &Operands,
        packed: &Packed,
    ) -> Result<Work, Failure> {
        let unreadable = |cause| FailureKind::RuntimeError.because(format!("cannot read {}: {cause}", file.display()));
        let Compiled { symbol, cubin } = Compiled::from_bytes(&fs::read(file).map_err(unreadable)?);
        let (module, scalars) = (Module::load(&cubin)?, operands.scalars(packed));
        let (mut arguments, mut buffers) = (Vec::new(), Vec::new());
        for GpuArgument { name, passing } in &program.arguments {
            arguments.push(match (passing, packed.bytes(name)) {
                (Passing::Constant, _) => {
                    let is_passed = program.arguments.iter().any(|own| own.name == *name && own.passing != *passing);
                    self.fill_constant(&module, name, operands.input(name)?, is_passed)?;
                    continue;
                }
                (Passing::Scalar, _) => scalars.get(name)? as u64,
                (Passing::Value, _) => Element::bits(operands.input(name)?),
                (_, Some(bytes)) => buffers.push_mut(self.shared.stream.upload(bytes)?).address,
                (_, None) => self.address(name, operands)?,
            });
        }
        let launches = scalars.launches(program)?.into_iter().map(|(launch, grid)| {
            let kernel = module.kernel(if symbol.is_empty() { &launch.entry } else { &symbol })?;
            if let Some(bytes) = launch.shared_bytes {
                kernel.allow_shared(bytes)?;
            }
            let block = [0, 1, 2].map(|axis| launch.block.get(axis).copied().unwrap_or(1));
            Ok((kernel, Shape { grid, block, shared_bytes: launch.shared_bytes.unwrap_or(0) }))
        });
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
            Runnable::Sparse(call) => self.sparse_product(call, operands, &packed)?,
            Runnable::Blas(call) => {
                let [left, right, output] = call.arguments.each_ref().map(|name| self.address(name, operands));
                Work::Blas(DenseProduct::new(call, [left?, right?, output?], &self.shared.stream)?)
            }
            _ => return Err(misplaced()),
        };
        Ok(Box::new(CudaPlan { repeated: OnceCell::new(), work, shared: self.shared.clone() }))
    }

    fn timer(&self) -> Timer {
        Timer::Device
    }

    fn interference(&self) -> Option<String> {
        self.monitor.as_ref()?.interference()
    }

    fn upload_again(&self, name: &str, operands: &Operands) -> Result<(), Failure> {
        let inputs = self.shared.inputs.borrow();
        inputs.get(name).map_or(Ok(()), |input| input.reset(&self.shared.stream, POISON, Some(operands.input(name)?)))
    }
}

enum Work {
    Kernels { launches: Vec<(Kernel, Shape)>, arguments: Vec<u64>, _module: Module, _buffers: Vec<Memory> },
    Sparse { product: Product, _buffers: Vec<Memory> },
    Blas(DenseProduct),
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
            Work::Kernels { launches, arguments, .. } => {
                launches.iter().try_for_each(|(kernel, shape)| self.shared.stream.launch(kernel, *shape, arguments))
            }
            Work::Sparse { product, .. } => product.enqueue(),
            Work::Blas(product) => product.enqueue(),
        }
    }

    fn repeated(&self) -> Result<&Repeated, Failure> {
        if let Some(repeated) = self.repeated.get() {
            return Ok(repeated);
        }
        let stream = &self.shared.stream;
        // The first run also loads the kernels, which the driver puts off until then.
        self.shared.before_call()?;
        self.enqueue()?;
        self.shared.before_call()?;
        let once_ms = stream.time(|| self.enqueue())?;
        let calls = if self.shared.takes_single_calls() {
            1
        } else {
            ((GRAPH_MS / once_ms) as usize).clamp(1, MOST_GRAPH_CALLS)
        };
        let graph = stream.capture(|| (0..calls).try_for_each(|_| self.enqueue()))?;
        self.shared.before_call()?;
        stream.replay(&graph)?;
        self.shared.before_call()?;
        let milliseconds = stream.time(|| stream.replay(&graph))?;
        Ok(self.repeated.get_or_init(|| Repeated { graph, calls, milliseconds }))
    }
}

impl Shared {
    fn takes_single_calls(&self) -> bool {
        self.evicted.is_some() || !self.restored.is_empty()
    }

    /// Queues what must precede each timed call.
    fn before_call(&self) -> Result<(), Failure> {
        self.restored.iter().try_for_each(|(first, output)| self.stream.copy(first, *output))?;
        self.evicted.iter().try_for_each(|evicted| self.stream.fill(evicted, 0..evicted.bytes, 0))
    }
}

impl Plan for CudaPlan {
    fn run_into(&self, operands: &Operands, results: &mut [Buffer]) -> Result<(), Failure> {
        let Shared { stream, inputs, outputs, .. } = &*self.shared;
        for (operand, output) in operands.outputs.iter().zip(outputs) {
            output.reset(stream, operands.poison, operands.input(&operand.name).ok())?;
            if matches!(self.work, Work::Sparse { .. }) {
                // cuSPARSE may scale the old output by zero, which would keep a NaN. This fills it with a finite value.
                output.fill(stream, 0x3f)?;
            }
        }
        self.enqueue()?;
        stream.finish()?;
        for ((operand, output), result) in operands.outputs.iter().zip(outputs).zip(results) {
            if !output.download(stream, operands.poison, result.bytes_mut())? {
                return Err(overrun(&operand.name));
            }
        }
        if !operands.are_users {
            return Ok(());
        }
        for (name, input) in inputs.borrow().iter() {
            let given = operands.input(name)?;
            let mut found = vec![0; given.len()];
            if !input.download(stream, POISON, &mut found)? || found != given {
                return Err(input_written(name));
            }
        }
        Ok(())
    }

    fn sample(&self, span_ms: f64) -> Result<f64, Failure> {
        let (stream, Repeated { graph, calls, milliseconds }) = (&self.shared.stream, self.repeated()?);
        // Whatever is queued before the first event keeps the device busy while the host queues the rest.
        let mut replays = 1;
        if self.shared.takes_single_calls() {
            self.shared.before_call()?;
        } else if *milliseconds < SLOW_CALL_MS {
            stream.replay(graph)?;
            replays = ((span_ms / milliseconds) as usize).clamp(1, MOST_GRAPH_CALLS);
        }
        Ok(stream.time(|| (0..replays).try_for_each(|_| stream.replay(graph)))? / (replays * calls) as f64)
    }
}
