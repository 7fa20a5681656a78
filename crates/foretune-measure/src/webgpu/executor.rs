//! Running and timing candidates on a wgpu device. wgpu bounds every access, so none can reach outside its buffer.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::num::NonZeroU64;
use std::rc::Rc;

use foretune_core::{AdapterAddress, Failure, FailureKind, GpuArgument, GpuProgram, Passing, Timer};
use wgpu::{BufferBindingType, BufferUsages};

use super::context::Context;
use crate::protocol::Runnable;
use crate::worker::{Buffer, Executor, Operands, Packed, Plan, input_written, misplaced};

/// The most calls in one timed pass.
const MOST_CALLS: usize = 200;

/// A user's kernel may declare an operand either way, and any of them is read back.
const USAGE: BufferUsages =
    BufferUsages::STORAGE.union(BufferUsages::UNIFORM).union(BufferUsages::COPY_SRC).union(BufferUsages::COPY_DST);

pub(crate) struct WgpuExecutor {
    shared: Rc<Shared>,
    /// Each goes to the device when a candidate first needs it.
    inputs: RefCell<BTreeMap<String, wgpu::Buffer>>,
}

struct Shared {
    context: Context,
    outputs: Vec<wgpu::Buffer>,
    /// The first contents of each in-place operand, and where they go.
    restored: Vec<(wgpu::Buffer, wgpu::Buffer)>,
    /// For a cold cache, this is written before each call.
    evicted: Option<wgpu::Buffer>,
}

impl WgpuExecutor {
    pub fn new(adapter: &AdapterAddress, operands: &Operands, evicted_bytes: Option<usize>) -> Result<Self, Failure> {
        let context = Context::open(adapter)?;
        let (outputs, restored, evicted) = context.scoped(|| {
            let outputs: Vec<_> = operands.outputs.iter().map(|output| context.buffer(output.bytes(), USAGE)).collect();
            let places = operands.in_place().filter_map(|name| Some((name, outputs[operands.output(name)?].clone())));
            let restored = places.map(|(name, output)| Ok((context.upload(operands.input(name)?, USAGE), output)));
            let restored = restored.collect::<Result<_, Failure>>()?;
            Ok((outputs, restored, evicted_bytes.map(|bytes| context.buffer(bytes, USAGE))))
        })?;
        Ok(Self { shared: Rc::new(Shared { context, outputs, restored, evicted }), inputs: RefCell::default() })
    }

    /// With its length, which the buffer's own may exceed.
    fn operand(&self, name: &str, operands: &Operands) -> Result<(wgpu::Buffer, usize), Failure> {
        if let Some(place) = operands.output(name) {
            return Ok((self.shared.outputs[place].clone(), operands.outputs[place].bytes()));
        }
        let (mut inputs, bytes) = (self.inputs.borrow_mut(), operands.input(name)?);
        let buffer = inputs.entry(name.to_owned()).or_insert_with(|| self.shared.context.upload(bytes, USAGE));
        Ok((buffer.clone(), bytes.len()))
    }

    fn build(&self, program: &GpuProgram, operands: &Operands, packed: &Packed) -> Result<WgpuPlan, Failure> {
        let (context, scalars) = (&self.shared.context, operands.scalars(packed));
        let declared = program.recipe.as_ref().map(|_| super::declared_bindings(&program.source)).unwrap_or_default();
        let (mut buffers, mut uniform, mut writable_inputs) = (Vec::new(), Vec::new(), Vec::new());
        for GpuArgument { name, passing } in &program.arguments {
            let listed = BufferBindingType::Storage { read_only: *passing != Passing::ReadWrite };
            let kind = declared.get(&(buffers.len() as u32)).copied().unwrap_or(listed);
            match (passing, packed.bytes(name)) {
                (Passing::Scalar, _) => uniform.push(
                    i32::try_from(scalars.get(name)?)
                        .map_err(|_| FailureKind::RuntimeError.because(format!("`{name}` does not fit an i32")))?,
                ),
                (_, Some(bytes)) => buffers.push((kind, context.upload(bytes, BufferUsages::STORAGE), None)),
                (_, None) => {
                    let (buffer, bytes) = self.operand(name, operands)?;
                    if kind == (BufferBindingType::Storage { read_only: false }) && *passing != Passing::ReadWrite {
                        writable_inputs.push((name.clone(), buffer.clone()));
                    }
                    // `arrayLength` must give an operand's own.
                    let size = NonZeroU64::new(bytes as u64).filter(|_| kind != BufferBindingType::Uniform);
                    buffers.push((kind, buffer, size));
                }
            }
        }
        if !uniform.is_empty() {
            let buffer = context.upload(bytemuck::cast_slice(&uniform), BufferUsages::UNIFORM);
            buffers.push((BufferBindingType::Uniform, buffer, None));
        }

        // The layout is spelt out, because a derived one leaves out what each entry point does not use.
        let device = &context.device;
        let describe = |(binding, (ty, ..)): (u32, &(BufferBindingType, _, _))| wgpu::BindGroupLayoutEntry {
            binding,
            visibility: wgpu::ShaderStages::COMPUTE,
            ty: wgpu::BindingType::Buffer { ty: *ty, has_dynamic_offset: false, min_binding_size: None },
            count: None,
        };
        let entries: Vec<_> = (0..).zip(&buffers).map(describe).collect();
        let layout =
            device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label: None, entries: &entries });
        let entries: Vec<_> = (0..)
            .zip(&buffers)
            .map(|(binding, (_, buffer, size))| wgpu::BindGroupEntry {
                binding,
                resource: wgpu::BindingResource::Buffer(wgpu::BufferBinding { buffer, offset: 0, size: *size }),
            })
            .collect();
        let bindings =
            device.create_bind_group(&wgpu::BindGroupDescriptor { label: None, layout: &layout, entries: &entries });
        let layout = device.create_pipeline_layout(&wgpu::PipelineLayoutDescriptor {
            label: None,
            bind_group_layouts: &[Some(&layout)],
            immediate_size: 0,
        });
        let module = device.create_shader_module(wgpu::ShaderModuleDescriptor {
            label: None,
            source: wgpu::ShaderSource::Wgsl(program.text().into()),
        });

        let most = device.limits().max_compute_workgroups_per_dimension;
        let launches = scalars.launches(program)?.into_iter().map(|(launch, [x, y, z])| {
            let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
                label: None,
                layout: Some(&layout),
                module: &module,
                entry_point: Some(&launch.entry),
                compilation_options: Default::default(),
                cache: None,
            });
            let folds = if launch.grid.len() < 3 { x.div_ceil(most) } else { 1 };
            (pipeline, [x.div_ceil(folds), y, z * folds])
        });
        Ok(WgpuPlan {
            shared: self.shared.clone(),
            launches: launches.collect(),
            bindings,
            writable_inputs,
            call_ms: Cell::new(f64::INFINITY),
        })
    }
}

impl Executor for WgpuExecutor {
    fn plan(&self, body: &Runnable, operands: &Operands, packed: Packed) -> Result<Box<dyn Plan>, Failure> {
        let Runnable::Launches { program, module: None } = body else { return Err(misplaced()) };
        Ok(Box::new(self.shared.context.scoped(|| self.build(program, operands, &packed))?))
    }

    fn timer(&self) -> Timer {
        self.shared.context.timer()
    }

    fn upload_again(&self, name: &str, operands: &Operands) -> Result<(), Failure> {
        if let Some(buffer) = self.inputs.borrow().get(name) {
            self.shared.context.queue.write_buffer(buffer, 0, operands.input(name)?);
        }
        Ok(())
    }
}

struct WgpuPlan {
    shared: Rc<Shared>,
    launches: Vec<(wgpu::ComputePipeline, [u32; 3])>,
    bindings: wgpu::BindGroup,
    /// Inputs that a user's kernel declares as `read_write`.
    writable_inputs: Vec<(String, wgpu::Buffer)>,
    /// The latest sample, which sizes the next.
    call_ms: Cell<f64>,
}

impl WgpuPlan {
    /// wgpu puts a barrier between dispatches that write one buffer, so they run one after the other.
    fn record(&self, pass: &mut wgpu::ComputePass<'_>, calls: usize) {
        pass.set_bind_group(0, &self.bindings, &[]);
        for (pipeline, [x, y, z]) in (0..calls).flat_map(|_| &self.launches) {
            pass.set_pipeline(pipeline);
            pass.dispatch_workgroups(*x, *y, *z);
        }
    }
}

impl Plan for WgpuPlan {
    fn run_into(&self, operands: &Operands, results: &mut [Buffer]) -> Result<(), Failure> {
        let Shared { context, outputs, .. } = &*self.shared;
        operands.reset(results);
        context.scoped(|| {
            outputs
                .iter()
                .zip(&*results)
                .for_each(|(output, first)| context.queue.write_buffer(output, 0, first.bytes()));
            context.submit(|encoder| self.record(&mut encoder.begin_compute_pass(&Default::default()), 1))?;
            for (name, input) in &self.writable_inputs {
                let given = operands.input(name)?;
                let mut found = vec![0; given.len()];
                context.download(input, &mut found)?;
                if found != given {
                    return Err(input_written(name));
                }
            }
            outputs.iter().zip(results).try_for_each(|(output, result)| context.download(output, result.bytes_mut()))
        })
    }

    fn sample(&self, span_ms: f64) -> Result<f64, Failure> {
        let Shared { context, restored, evicted, .. } = &*self.shared;
        let is_single = evicted.is_some() || !restored.is_empty();
        let calls = if is_single { 1 } else { ((span_ms / self.call_ms.get()) as usize).clamp(1, MOST_CALLS) };
        let before = |encoder: &mut wgpu::CommandEncoder| {
            restored
                .iter()
                .for_each(|(first, output)| encoder.copy_buffer_to_buffer(first, 0, output, 0, output.size()));
            evicted.iter().for_each(|buffer| encoder.clear_buffer(buffer, 0, None))
        };
        self.call_ms.set(context.scoped(|| context.time(before, |pass| self.record(pass, calls)))? / calls as f64);
        Ok(self.call_ms.get())
    }
}
