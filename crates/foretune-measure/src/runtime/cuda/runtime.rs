//! Runs and times candidates on a CUDA device.

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeMap;
use std::path::Path;
use std::rc::Rc;

use foretune_core::{Element, Failure, FailureKind, GpuArgument, GpuProgram, Passing, SparseCall, Timer, VendorFormat};

use super::compiled::Compiled;
use super::cublas::DenseProduct;
use super::cusparse::{MatrixShape, SparseProduct};
use super::driver::{DeviceHandle, DeviceMemory, Graph, Kernel, LaunchConfig, Module, Stream};
use super::guarded::GuardedMemory;
use super::monitor::{Monitor, open_monitored};
use crate::protocol::Runnable;
use crate::runtime::failure::{input_written, output_overrun, wrong_device};
use crate::runtime::{Buffer, Executable, Operands, POISON, Packed, Runtime, SLOW_CALL_MS};

/// A graph repeats the call for about this long, so that the cost of launching it hides nothing.
const GRAPH_MS: f64 = 0.3;
/// The most calls in a graph, and the most launches of that graph in a sample.
const MAX_REPEATS: usize = 100;
/// Any f32 or f64 that consists of this byte is finite.
const FINITE_BYTE: u8 = 0x3f;

pub(crate) struct CudaRuntime {
    shared: Rc<Shared>,
    monitor: Option<Monitor>,
}

/// The stream and the buffers that all of a task's candidates use.
struct Shared {
    stream: Stream,
    /// Each input is uploaded when a candidate first needs it.
    inputs: RefCell<BTreeMap<String, GuardedMemory>>,
    outputs: Vec<GuardedMemory>,
    in_place_operands: Vec<InPlaceOperand>,
    /// For a cold cache, this buffer is written before each call.
    eviction_buffer: Option<DeviceMemory>,
}

/// An operand that the kernel overwrites, and that is restored before each timed call.
struct InPlaceOperand {
    name: String,
    initial_contents: DeviceMemory,
    address: u64,
}

impl CudaRuntime {
    pub fn new(ordinal: usize, operands: &Operands, eviction_bytes: Option<usize>) -> Result<Self, Failure> {
        let (stream, monitor) = open_monitored(&DeviceHandle::open(ordinal)?)?;
        let outputs = operands
            .outputs
            .iter()
            .map(|output| GuardedMemory::new(output.bytes(), operands.misalignment))
            .collect::<Result<Vec<_>, _>>()?;
        let mut in_place_operands = Vec::new();
        for name in operands.in_place() {
            if let Some(index) = operands.output_position(name) {
                let initial_contents = stream.upload(operands.input(name)?)?;
                let address = outputs[index].address();
                in_place_operands.push(InPlaceOperand { name: name.clone(), initial_contents, address });
            }
        }
        let eviction_buffer = eviction_bytes.map(DeviceMemory::new).transpose()?;
        let shared = Shared { stream, inputs: RefCell::default(), outputs, in_place_operands, eviction_buffer };
        Ok(Self { shared: Rc::new(shared), monitor })
    }

    /// Returns an operand's address on the device, and uploads an input the first time.
    fn address(&self, name: &str, operands: &Operands) -> Result<u64, Failure> {
        if let Some(index) = operands.output_position(name) {
            return Ok(self.shared.outputs[index].address());
        }
        let mut inputs = self.shared.inputs.borrow_mut();
        if !inputs.contains_key(name) {
            let bytes = operands.input(name)?;
            let input = GuardedMemory::new(bytes.len(), operands.misalignment)?;
            input.reset(&self.shared.stream, POISON, Some(bytes))?;
            inputs.insert(name.to_owned(), input);
        }
        Ok(inputs[name].address())
    }

    /// Copies an operand to the `__constant__` variable of its name. One that is also passed as an argument needs no such variable.
    fn fill_constant(&self, module: &Module, name: &str, bytes: &[u8], is_passed: bool) -> Result<(), Failure> {
        let refuse = |why| Err(FailureKind::RuntimeError.because(format!("`__constant__ {name}` {why}")));
        match module.variable(name)? {
            Some(variable) if bytes.len() <= variable.bytes => self.shared.stream.write(variable.address, bytes),
            Some(variable) => refuse(format!("has {} bytes, and its argument has {}", variable.bytes, bytes.len())),
            None if is_passed => Ok(()),
            None => refuse("is not in the source, outside any namespace".to_owned()),
        }
    }

    /// Sets up cuSPARSE on the caller's matrix, or on one that `prepare` returned.
    fn sparse_product(&self, call: &SparseCall, operands: &Operands, packed: &Packed) -> Result<Work, Failure> {
        let [rows, cols, arrays @ ..] = &call.arguments;
        let scalars = operands.scalars(packed);
        let indices = packed.bytes(&arrays[1]).map_or_else(|| operands.input(&arrays[1]), Ok)?;
        let indices = (indices.len() / size_of::<i32>()) as i64;
        let entries =
            if let VendorFormat::Csr { .. } = call.format { indices } else { scalars.get("vendor_entries")? };
        let shape = MatrixShape { rows: scalars.get(rows)?, cols: scalars.get(cols)?, entries, indices };
        let mut buffers = Vec::new();
        let mut addresses = [0; 5];
        for (address, name) in addresses.iter_mut().zip(arrays) {
            *address = match packed.bytes(name) {
                Some(bytes) => buffers.push_mut(self.shared.stream.upload(bytes)?).address,
                None => self.address(name, operands)?,
            };
        }
        let product = SparseProduct::new(call, shape, addresses, &self.shared.stream)?;
        Ok(Work::Sparse { product, _buffers: buffers })
    }

    /// Loads a cubin, and binds the arguments of its launches.
    fn kernels(
        &self,
        program: &GpuProgram,
        file: &Path,
        operands: &Operands,
        packed: &Packed,
    ) -> Result<Work, Failure> {
        let compiled = Compiled::read(file)?;
        let module = Module::load(&compiled.cubin)?;
        let scalars = operands.scalars(packed);
        let mut arguments = Vec::new();
        let mut buffers = Vec::new();
        for GpuArgument { name, passing } in &program.arguments {
            arguments.push(match (passing, packed.bytes(name)) {
                (Passing::Constant, _) => {
                    let is_passed =
                        program.arguments.iter().any(|argument| argument.name == *name && argument.passing != *passing);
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
            let kernel = module.kernel(compiled.symbol_of(&launch.entry))?;
            if let Some(bytes) = launch.shared_bytes {
                kernel.allow_dynamic_shared(bytes)?;
            }
            let block = launch.block_extents();
            Ok((kernel, LaunchConfig { grid, block, shared_bytes: launch.shared_bytes.unwrap_or(0) }))
        });
        Ok(Work::Kernels {
            launches: launches.collect::<Result<_, Failure>>()?,
            arguments,
            _module: module,
            _buffers: buffers,
        })
    }
}

impl Runtime for CudaRuntime {
    fn load(&self, body: &Runnable, operands: &Operands, packed: Packed) -> Result<Box<dyn Executable>, Failure> {
        let work = match body {
            Runnable::Launches { program, module: Some(cubin) } => self.kernels(program, cubin, operands, &packed)?,
            Runnable::Sparse(call) => self.sparse_product(call, operands, &packed)?,
            Runnable::Blas(call) => {
                let [left, right, output] = call.arguments.each_ref().map(|name| self.address(name, operands));
                Work::Blas(DenseProduct::new(call, [left?, right?, output?], &self.shared.stream)?)
            }
            _ => return Err(wrong_device()),
        };
        Ok(Box::new(CudaPlan { timing_graph: OnceCell::new(), work, shared: self.shared.clone() }))
    }

    fn timer(&self) -> Timer {
        Timer::Device
    }

    fn interference(&self) -> Option<String> {
        self.monitor.as_ref()?.interference()
    }

    fn upload_again(&self, name: &str, operands: &Operands) -> Result<(), Failure> {
        if let Some(operand) = self.shared.in_place_operands.iter().find(|operand| operand.name == name) {
            return self.shared.stream.write(operand.initial_contents.address, operands.input(name)?);
        }
        let inputs = self.shared.inputs.borrow();
        inputs.get(name).map_or(Ok(()), |input| input.reset(&self.shared.stream, POISON, Some(operands.input(name)?)))
    }
}

/// What one call queues, with the resources that it must keep alive.
enum Work {
    Kernels { launches: Vec<(Kernel, LaunchConfig)>, arguments: Vec<u64>, _module: Module, _buffers: Vec<DeviceMemory> },
    Sparse { product: SparseProduct, _buffers: Vec<DeviceMemory> },
    Blas(DenseProduct),
}

struct CudaPlan {
    /// This field comes first, so that the graph is dropped before the kernels that it refers to.
    timing_graph: OnceCell<TimingGraph>,
    work: Work,
    shared: Rc<Shared>,
}

/// A graph that repeats the call.
struct TimingGraph {
    graph: Graph,
    calls: usize,
    /// The time of one launch of the graph.
    launch_ms: f64,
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

    fn timing_graph(&self) -> Result<&TimingGraph, Failure> {
        if let Some(timing_graph) = self.timing_graph.get() {
            return Ok(timing_graph);
        }
        let stream = &self.shared.stream;
        // The first run also loads the kernels, which the driver puts off until then.
        self.shared.before_call()?;
        self.enqueue()?;
        self.shared.before_call()?;
        let once_ms = stream.time(|| self.enqueue())?;
        let calls =
            if self.shared.times_single_calls() { 1 } else { ((GRAPH_MS / once_ms) as usize).clamp(1, MAX_REPEATS) };
        let graph = stream.capture(|| (0..calls).try_for_each(|_| self.enqueue()))?;
        self.shared.before_call()?;
        stream.launch_graph(&graph)?;
        self.shared.before_call()?;
        let launch_ms = stream.time(|| stream.launch_graph(&graph))?;
        Ok(self.timing_graph.get_or_init(|| TimingGraph { graph, calls, launch_ms }))
    }
}

impl Shared {
    fn times_single_calls(&self) -> bool {
        self.eviction_buffer.is_some() || !self.in_place_operands.is_empty()
    }

    /// Queues what must precede each timed call.
    fn before_call(&self) -> Result<(), Failure> {
        for operand in &self.in_place_operands {
            self.stream.copy(&operand.initial_contents, operand.address)?;
        }
        self.eviction_buffer.iter().try_for_each(|buffer| self.stream.fill(buffer, 0..buffer.bytes, 0))
    }
}

impl Executable for CudaPlan {
    fn run_into(&self, operands: &Operands, results: &mut [Buffer]) -> Result<(), Failure> {
        let Shared { stream, inputs, outputs, .. } = &*self.shared;
        for (operand, output) in operands.outputs.iter().zip(outputs) {
            output.reset(stream, operands.poison, operands.input(&operand.name).ok())?;
            if matches!(self.work, Work::Sparse { .. }) {
                // cuSPARSE may scale the old output by zero, which would keep a NaN. This fills it with a finite value.
                output.fill(stream, FINITE_BYTE)?;
            }
        }
        self.enqueue()?;
        stream.synchronize()?;
        for ((operand, output), result) in operands.outputs.iter().zip(outputs).zip(results) {
            if !output.download(stream, operands.poison, result.bytes_mut())? {
                return Err(output_overrun(&operand.name));
            }
        }
        if !operands.is_handwritten {
            return Ok(());
        }
        for (name, input) in inputs.borrow().iter() {
            let expected = operands.input(name)?;
            let mut found = vec![0; expected.len()];
            if !input.download(stream, POISON, &mut found)? || found != expected {
                return Err(input_written(name));
            }
        }
        Ok(())
    }

    fn sample(&self, span_ms: f64) -> Result<f64, Failure> {
        let stream = &self.shared.stream;
        let TimingGraph { graph, calls, launch_ms } = self.timing_graph()?;
        // Whatever is queued before the first event keeps the device busy while the host queues the rest.
        let mut launches = 1;
        if self.shared.times_single_calls() {
            self.shared.before_call()?;
        } else if *launch_ms < SLOW_CALL_MS {
            stream.launch_graph(graph)?;
            launches = ((span_ms / launch_ms) as usize).clamp(1, MAX_REPEATS);
        }
        Ok(stream.time(|| (0..launches).try_for_each(|_| stream.launch_graph(graph)))? / (launches * calls) as f64)
    }
}
