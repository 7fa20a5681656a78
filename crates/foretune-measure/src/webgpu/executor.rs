//! Running and timing candidates on a wgpu device. wgpu bounds every access, so none can reach outside its buffer.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use foretune_core::{AdapterAddress, Failure, FailureKind, GpuProgram, Passing, Timer};
use wgpu::{BufferBindingType, BufferUsages};

use super::context::Context;
use crate::protocol::Runnable;
use crate::worker::{Buffer, Executor, Operands, Packed, Plan, misplaced};

/// The most calls in one timed pass.
const MOST_CALLS: usize = 200;

pub(crate) struct WgpuExecutor {
    shared: Rc<Shared>,
    /// Each goes to the device when a candidate first needs it.
    inputs: RefCell<BTreeMap<String, wgpu::Buffer>>,
}

struct Shared {
    context: Context,
    output: wgpu::Buffer,
    /// For a cold cache, this is written before each call.
    evicted: Option<wgpu::Buffer>,
}

impl WgpuExecutor {
    pub fn new(adapter: &AdapterAddress, operands: &Operands, evicted_bytes: Option<usize>) -> Result<Self, Failure> {
        let context = Context::open(adapter)?;
        let usage = BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST;
        let (output, evicted) = context.scoped(|| {
            Ok((
                context.buffer(operands.output.bytes(), usage),
                evicted_bytes.map(|bytes| context.buffer(bytes, usage)),
            ))
        })?;
        Ok(Self { shared: Rc::new(Shared { context, output, evicted }), inputs: RefCell::default() })
    }

    fn operand(&self, name: &str, operands: &Operands) -> Result<wgpu::Buffer, Failure> {
        if name == operands.output.name {
            return Ok(self.shared.output.clone());
        }
        let (mut inputs, bytes) = (self.inputs.borrow_mut(), operands.input(name)?);
        Ok(inputs
            .entry(name.to_owned())
            .or_insert_with(|| self.shared.context.upload(bytes, BufferUsages::STORAGE))
            .clone())
    }

    fn build(&self, program: &GpuProgram, operands: &Operands, packed: &Packed) -> Result<WgpuPlan, Failure> {
        let (context, scalars) = (&self.shared.context, operands.scalars(packed));
        let (mut buffers, mut uniform) = (Vec::new(), Vec::new());
        for argument in &program.arguments {
            let (name, kind) =
                (&argument.name, BufferBindingType::Storage { read_only: argument.passing == Passing::Read });
            match (argument.passing, packed.bytes(name)) {
                (Passing::Scalar, _) => uniform.push(
                    i32::try_from(scalars.get(name)?)
                        .map_err(|_| FailureKind::RuntimeError.because(format!("`{name}` does not fit an i32")))?,
                ),
                (_, Some(bytes)) => buffers.push((kind, context.upload(bytes, BufferUsages::STORAGE))),
                (_, None) => buffers.push((kind, self.operand(name, operands)?)),
            }
        }
        buffers
            .push((BufferBindingType::Uniform, context.upload(bytemuck::cast_slice(&uniform), BufferUsages::UNIFORM)));

        // The layout is spelt out, because a derived one leaves out what each entry point does not use.
        let device = &context.device;
        let describe = |(binding, (ty, _)): (u32, &(BufferBindingType, _))| wgpu::BindGroupLayoutEntry {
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
            .map(|(binding, (_, own))| wgpu::BindGroupEntry { binding, resource: own.as_entire_binding() })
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
        let launches = scalars.launches(program)?.into_iter().map(|(launch, [x, y])| {
            let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
                label: None,
                layout: Some(&layout),
                module: &module,
                entry_point: Some(&launch.entry),
                compilation_options: Default::default(),
                cache: None,
            });
            let folds = x.div_ceil(most);
            (pipeline, [x.div_ceil(folds), y, folds])
        });
        Ok(WgpuPlan {
            shared: self.shared.clone(),
            launches: launches.collect(),
            bindings,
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
}

struct WgpuPlan {
    shared: Rc<Shared>,
    launches: Vec<(wgpu::ComputePipeline, [u32; 3])>,
    bindings: wgpu::BindGroup,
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
    fn run_into(&self, output: &mut Buffer) -> Result<(), Failure> {
        let Shared { context, output: buffer, .. } = &*self.shared;
        output.poison();
        context.scoped(|| {
            context.queue.write_buffer(buffer, 0, output.bytes());
            context.submit(|encoder| self.record(&mut encoder.begin_compute_pass(&Default::default()), 1))?;
            context.download(buffer, output.bytes_mut())
        })
    }

    fn sample(&self, span_ms: f64) -> Result<f64, Failure> {
        let Shared { context, evicted, .. } = &*self.shared;
        let calls = if evicted.is_some() { 1 } else { ((span_ms / self.call_ms.get()) as usize).clamp(1, MOST_CALLS) };
        let evict = |encoder: &mut wgpu::CommandEncoder| {
            evicted.iter().for_each(|buffer| encoder.clear_buffer(buffer, 0, None))
        };
        self.call_ms.set(context.scoped(|| context.time(evict, |pass| self.record(pass, calls)))? / calls as f64);
        Ok(self.call_ms.get())
    }
}
