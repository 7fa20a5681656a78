//! The runtime for a wgpu device. wgpu bounds-checks every access, so its buffers need no guards.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::num::NonZeroU64;
use std::rc::Rc;

use foretune_core::{AdapterAddress, Failure, FailureKind, GpuArgument, GpuProgram, Passing, Timer};
use wgpu::{BufferBindingType, BufferUsages};

use super::context::Context;
use super::shader::declared_bindings;
use crate::protocol::Runnable;
use crate::runtime::failure::{input_written, wrong_device};
use crate::runtime::{Buffer, Executable, Operands, Packed, Runtime, Scalars};

/// One timed pass has at most this many calls.
const MAX_CALLS_PER_PASS: usize = 200;

/// The usage of every operand. A hand-written kernel may declare one as storage or as uniform, and any may be read
/// back.
const OPERAND_USAGE: BufferUsages =
    BufferUsages::STORAGE.union(BufferUsages::UNIFORM).union(BufferUsages::COPY_SRC).union(BufferUsages::COPY_DST);

pub(crate) struct WgpuRuntime {
    shared: Rc<Shared>,
    /// The inputs on the device, by name. Each is uploaded when a candidate first needs it.
    inputs: RefCell<BTreeMap<String, wgpu::Buffer>>,
}

/// The device state that the runtime shares with its executables.
struct Shared {
    context: Context,
    outputs: Vec<wgpu::Buffer>,
    in_place: Vec<InPlaceOperand>,
    /// For cold-cache timing, this buffer is cleared before each call.
    eviction_buffer: Option<wgpu::Buffer>,
}

/// An operand that a kernel both reads and writes, and that is restored before each timed call.
struct InPlaceOperand {
    name: String,
    initial: wgpu::Buffer,
    output: wgpu::Buffer,
}

/// One entry of bind group 0.
struct Binding {
    kind: BufferBindingType,
    buffer: wgpu::Buffer,
    /// The bytes that are bound, or `None` for the whole buffer.
    size: Option<NonZeroU64>,
}

/// A program's arguments on the device.
#[derive(Default)]
struct Arguments {
    /// The arrays in the order of the arguments, and then one uniform buffer of all the scalars, if there are any.
    bindings: Vec<Binding>,
    /// The inputs that a hand-written kernel declares as `read_write`, by name.
    writable_inputs: Vec<(String, wgpu::Buffer)>,
}

struct Dispatch {
    pipeline: wgpu::ComputePipeline,
    workgroups: [u32; 3],
}

impl WgpuRuntime {
    /// Opens the adapter. With `evicted_bytes`, each sample is a single call after that many bytes have been written.
    pub fn new(adapter: &AdapterAddress, operands: &Operands, evicted_bytes: Option<usize>) -> Result<Self, Failure> {
        let context = Context::open(adapter)?;
        let (outputs, in_place, eviction_buffer) = context.catching_errors(|| {
            let outputs =
                Vec::from_iter(operands.outputs.iter().map(|output| context.buffer(output.bytes(), OPERAND_USAGE)));
            let mut in_place = Vec::new();
            for name in operands.in_place() {
                let Some(position) = operands.output_position(name) else { continue };
                let initial = context.upload(operands.input(name)?, OPERAND_USAGE);
                in_place.push(InPlaceOperand { name: name.clone(), initial, output: outputs[position].clone() });
            }
            Ok((outputs, in_place, evicted_bytes.map(|bytes| context.buffer(bytes, OPERAND_USAGE))))
        })?;
        Ok(Self { shared: Rc::new(Shared { context, outputs, in_place, eviction_buffer }), inputs: RefCell::default() })
    }

    /// Returns an operand's buffer and its size in bytes, which may be less than the buffer's.
    fn operand(&self, name: &str, operands: &Operands) -> Result<(wgpu::Buffer, usize), Failure> {
        if let Some(position) = operands.output_position(name) {
            return Ok((self.shared.outputs[position].clone(), operands.outputs[position].bytes()));
        }
        let bytes = operands.input(name)?;
        let mut inputs = self.inputs.borrow_mut();
        let buffer = inputs.entry(name.to_owned()).or_insert_with(|| self.shared.context.upload(bytes, OPERAND_USAGE));
        Ok((buffer.clone(), bytes.len()))
    }

    fn upload_arguments(
        &self,
        program: &GpuProgram,
        operands: &Operands,
        packed: &Packed,
        scalars: &Scalars,
    ) -> Result<Arguments, Failure> {
        let context = &self.shared.context;
        // Only a hand-written kernel, which has a recipe, may declare a binding otherwise than its argument implies.
        let declared_kinds = program.recipe.as_ref().map(|_| declared_bindings(&program.source)).unwrap_or_default();
        let mut arguments = Arguments::default();
        let mut scalar_values = Vec::new();
        for GpuArgument { name, passing } in &program.arguments {
            let is_input = *passing != Passing::ReadWrite;
            let implied_kind = BufferBindingType::Storage { read_only: is_input };
            let kind = declared_kinds.get(&(arguments.bindings.len() as u32)).copied().unwrap_or(implied_kind);
            match (passing, packed.bytes(name)) {
                (Passing::Scalar, _) => scalar_values.push(
                    i32::try_from(scalars.get(name)?)
                        .map_err(|_| FailureKind::RuntimeError.because(format!("`{name}` does not fit an i32")))?,
                ),
                (_, Some(bytes)) => {
                    let buffer = context.upload(bytes, BufferUsages::STORAGE);
                    arguments.bindings.push(Binding { kind, buffer, size: None });
                }
                (_, None) => {
                    let (buffer, bytes) = self.operand(name, operands)?;
                    if is_input && kind == (BufferBindingType::Storage { read_only: false }) {
                        arguments.writable_inputs.push((name.clone(), buffer.clone()));
                    }
                    // `arrayLength` must give the operand's length, and not that of its padded buffer.
                    let size = NonZeroU64::new(bytes as u64).filter(|_| kind != BufferBindingType::Uniform);
                    arguments.bindings.push(Binding { kind, buffer, size });
                }
            }
        }
        if !scalar_values.is_empty() {
            let buffer = context.upload(bytemuck::cast_slice(&scalar_values), BufferUsages::UNIFORM);
            arguments.bindings.push(Binding { kind: BufferBindingType::Uniform, buffer, size: None });
        }
        Ok(arguments)
    }

    fn build(&self, program: &GpuProgram, operands: &Operands, packed: &Packed) -> Result<WgpuExecutable, Failure> {
        let device = &self.shared.context.device;
        let scalars = operands.scalars(packed);
        let Arguments { bindings, writable_inputs } = self.upload_arguments(program, operands, packed, &scalars)?;
        let (bind_group, layout) = create_bind_group(device, &bindings);
        let module = device.create_shader_module(wgpu::ShaderModuleDescriptor {
            label: None,
            source: wgpu::ShaderSource::Wgsl(program.text().into()),
        });

        let max_workgroups = device.limits().max_compute_workgroups_per_dimension;
        let dispatches = scalars.launches(program)?.into_iter().map(|(launch, [x, y, z])| {
            let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
                label: None,
                layout: Some(&layout),
                module: &module,
                entry_point: Some(&launch.entry),
                compilation_options: Default::default(),
                cache: None,
            });
            // An x dimension beyond the device's limit is folded into z, if the launch does not use z.
            let folds = if launch.grid.len() < 3 { x.div_ceil(max_workgroups) } else { 1 };
            Dispatch { pipeline, workgroups: [x.div_ceil(folds), y, z * folds] }
        });
        Ok(WgpuExecutable {
            shared: self.shared.clone(),
            dispatches: dispatches.collect(),
            bind_group,
            writable_inputs,
            call_ms: Cell::new(f64::INFINITY),
        })
    }
}

/// Returns bind group 0 and a pipeline layout for it. The layout is explicit, because a derived one would omit the
/// bindings that an entry point does not use.
fn create_bind_group(device: &wgpu::Device, bindings: &[Binding]) -> (wgpu::BindGroup, wgpu::PipelineLayout) {
    let numbered = || (0..).zip(bindings);
    let layout_entries = Vec::from_iter(numbered().map(|(number, binding)| wgpu::BindGroupLayoutEntry {
        binding: number,
        visibility: wgpu::ShaderStages::COMPUTE,
        ty: wgpu::BindingType::Buffer { ty: binding.kind, has_dynamic_offset: false, min_binding_size: None },
        count: None,
    }));
    let layout =
        device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label: None, entries: &layout_entries });
    let entries = Vec::from_iter(numbered().map(|(number, Binding { buffer, size, .. })| wgpu::BindGroupEntry {
        binding: number,
        resource: wgpu::BindingResource::Buffer(wgpu::BufferBinding { buffer, offset: 0, size: *size }),
    }));
    let group =
        device.create_bind_group(&wgpu::BindGroupDescriptor { label: None, layout: &layout, entries: &entries });
    let pipeline_layout = device.create_pipeline_layout(&wgpu::PipelineLayoutDescriptor {
        label: None,
        bind_group_layouts: &[Some(&layout)],
        immediate_size: 0,
    });
    (group, pipeline_layout)
}

impl Runtime for WgpuRuntime {
    fn load(&self, body: &Runnable, operands: &Operands, packed: Packed) -> Result<Box<dyn Executable>, Failure> {
        let Runnable::Launches { program, module: None } = body else { return Err(wrong_device()) };
        Ok(Box::new(self.shared.context.catching_errors(|| self.build(program, operands, &packed))?))
    }

    fn timer(&self) -> Timer {
        self.shared.context.timer()
    }

    fn upload_again(&self, name: &str, operands: &Operands) -> Result<(), Failure> {
        let in_place = self.shared.in_place.iter().find(|operand| operand.name == name);
        if let Some(buffer) = self.inputs.borrow().get(name).or(in_place.map(|operand| &operand.initial)) {
            self.shared.context.queue.write_buffer(buffer, 0, operands.input(name)?);
        }
        Ok(())
    }
}

struct WgpuExecutable {
    shared: Rc<Shared>,
    dispatches: Vec<Dispatch>,
    bind_group: wgpu::BindGroup,
    /// The inputs that the kernel is able to write, by name. They are read back to check that it did not.
    writable_inputs: Vec<(String, wgpu::Buffer)>,
    /// The time per call in the latest sample, which sets the number of calls in the next.
    call_ms: Cell<f64>,
}

impl WgpuExecutable {
    /// Records this number of calls. wgpu puts a barrier between dispatches that write one buffer, so they run in
    /// sequence.
    fn record(&self, pass: &mut wgpu::ComputePass<'_>, calls: usize) {
        pass.set_bind_group(0, &self.bind_group, &[]);
        for Dispatch { pipeline, workgroups: [x, y, z] } in (0..calls).flat_map(|_| &self.dispatches) {
            pass.set_pipeline(pipeline);
            pass.dispatch_workgroups(*x, *y, *z);
        }
    }
}

impl Executable for WgpuExecutable {
    fn run_into(&self, operands: &Operands, results: &mut [Buffer]) -> Result<(), Failure> {
        let Shared { context, outputs, .. } = &*self.shared;
        operands.reset(results);
        context.catching_errors(|| {
            for (output, initial) in outputs.iter().zip(&*results) {
                context.queue.write_buffer(output, 0, initial.bytes());
            }
            context.submit(|encoder| self.record(&mut encoder.begin_compute_pass(&Default::default()), 1))?;
            for (name, input) in &self.writable_inputs {
                let original = operands.input(name)?;
                let mut found = vec![0; original.len()];
                context.download(input, &mut found)?;
                if found != original {
                    return Err(input_written(name));
                }
            }
            outputs.iter().zip(results).try_for_each(|(output, result)| context.download(output, result.bytes_mut()))
        })
    }

    fn sample(&self, span_ms: f64) -> Result<f64, Failure> {
        let Shared { context, in_place, eviction_buffer, .. } = &*self.shared;
        let is_single_call = eviction_buffer.is_some() || !in_place.is_empty();
        let calls =
            if is_single_call { 1 } else { ((span_ms / self.call_ms.get()) as usize).clamp(1, MAX_CALLS_PER_PASS) };
        let before = |encoder: &mut wgpu::CommandEncoder| {
            for InPlaceOperand { initial, output, .. } in in_place {
                encoder.copy_buffer_to_buffer(initial, 0, output, 0, output.size());
            }
            if let Some(buffer) = eviction_buffer {
                encoder.clear_buffer(buffer, 0, None);
            }
        };
        let pass_ms = context.catching_errors(|| context.time(before, |pass| self.record(pass, calls)))?;
        let call_ms = pass_ms / calls as f64;
        self.call_ms.set(call_ms);
        Ok(call_ms)
    }
}
