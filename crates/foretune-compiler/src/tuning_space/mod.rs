//! The space of a task's plans on its device: what a configuration in it means, costs and compiles to.

mod adapt;

use std::cell::OnceCell;

use foretune_core::{Gpu, Settings, Space};
use foretune_tensor::Sparse;

pub(crate) use self::adapt::NARROWER_VECTOR_BYTES;
use crate::compute::{Nest, Plan, Plans};
use crate::error::CompileError;
use crate::features::{self, Coarsening, Inputs, Named};
use crate::format::{Packing, most_cells};
use crate::instance::ENTRIES;
use crate::ir::Validated;
use crate::lower::{self, Lowered};
use crate::schedule::{GpuSchedule, StorageFamily, Traversal};
use crate::space::{CpuSpace, GpuSpace};
use crate::target::{Processor, Target};
use crate::variant::Variant;

/// A worker holds the packed data of the default, of the control and of one candidate.
const LIVE_VARIANTS: u128 = 3;
/// The bytes of indices that a format stores for each cell, and for each row.
const INDEX_BYTES: u128 = 4;
const ROW_BYTES: u128 = 16;
/// The most bytes of indices that a walk stores for each entry.
const WALK_INDEX_BYTES: u128 = 20;

pub(crate) struct TuningSpace {
    pub plans: Plans,
    inputs: Inputs,
    device: Device,
    /// The same CPU with each of the [`NARROWER_VECTOR_BYTES`].
    narrower: [OnceCell<Device>; 2],
}

enum Device {
    Cpu(Processor, CpuSpace),
    Gpu(Gpu, GpuSpace),
}

impl Device {
    fn new(plans: &Plans, target: Target, inputs: &Inputs) -> Result<Self, CompileError> {
        Ok(match target {
            Target::Cpu { processor, threads } => {
                let processor = Processor::new(processor, threads, plans.instance.dtype);
                Self::Cpu(processor, CpuSpace::new(plans, processor, target.capabilities(), inputs)?)
            }
            Target::Gpu(gpu) => Self::Gpu(gpu, GpuSpace::new(plans, gpu, target.capabilities(), inputs)?),
        })
    }
}

impl TuningSpace {
    pub fn new(plans: Plans, target: Target, sparse: Option<&Sparse>) -> Result<Self, CompileError> {
        let threads = if let Target::Cpu { threads, .. } = target { threads } else { 1 };
        let inputs = Inputs::new(sparse, threads);
        let device = Device::new(&plans, target, &inputs)?;
        Ok(Self { plans, inputs, device, narrower: Default::default() })
    }

    pub fn space(&self) -> Space {
        match &self.device {
            Device::Cpu(_, space) => space.space(),
            Device::Gpu(_, space) => space.space(),
        }
    }

    /// On a GPU, the fixed configuration that is timed beside the candidates.
    pub fn control(&self) -> Option<&Settings> {
        match &self.device {
            Device::Cpu(..) => None,
            Device::Gpu(_, space) => Some(space.control()),
        }
    }

    /// The features that depend on the configuration.
    pub fn features(&self, settings: &Settings) -> Named {
        let Self { plans, inputs, .. } = self;
        match &self.device {
            Device::Cpu(processor, space) => features::cpu(plans, *processor, inputs, &space.read(plans, settings)),
            Device::Gpu(gpu, space) => {
                let [scheduled, control] = [settings, space.control()].map(|settings| space.read(plans, settings));
                features::gpu(plans, gpu, inputs, &scheduled, &control, space.needs_wide_offsets())
            }
        }
    }

    /// Lowers a configuration. If `widened`, it has 64-bit offsets even where this input does not need them.
    pub fn variant(&self, settings: &Settings, widened: bool) -> Result<Variant, CompileError> {
        self.variant_on(&self.device, settings, widened)
    }

    fn variant_on(&self, device: &Device, settings: &Settings, widened: bool) -> Result<Variant, CompileError> {
        let plans = &self.plans;
        let (Lowered { program, storage }, wide_offsets, alignment) = match device {
            Device::Cpu(processor, space) => {
                (lower::cpu::lower(plans, &space.read(plans, settings), *processor), true, 1)
            }
            Device::Gpu(gpu, space) => {
                let (scheduled, wide_offsets) = (space.read(plans, settings), widened || space.needs_wide_offsets());
                let alignments = scheduled.schedules.iter().map(|schedule| match schedule {
                    GpuSchedule::Items(items) => items.tiling.width,
                    GpuSchedule::Groups(groups) => groups.tiling.width,
                    GpuSchedule::Grid(grid) => grid.vector,
                });
                let lowered = lower::gpu::lower(plans, &scheduled, Target::Gpu(*gpu).capabilities(), wide_offsets);
                (lowered, wide_offsets, alignments.max().unwrap_or(1))
            }
        };
        let (program, packing) = (Validated::new(program)?, Packing::new(&plans.instance, storage));
        Ok(Variant {
            settings: settings.clone(),
            program,
            packing,
            wide_offsets,
            alignment,
            vector_bytes: None,
            is_adapted: false,
        })
    }

    pub fn storage_family(&self, settings: &Settings) -> StorageFamily {
        let Device::Cpu(_, space) = &self.device else { return StorageFamily::default() };
        let schedules = space.read(&self.plans, settings).schedules;
        StorageFamily::of(schedules.iter().filter_map(|schedule| schedule.sections()))
    }

    pub fn release_copies(&self) {
        self.inputs.release_copies();
    }

    /// Whether some nest reduces each row of a matrix to one output, as SpMV does.
    pub fn has_one_output_per_row(&self) -> bool {
        let mut nests = self.plans.nests.iter().map(|named| &named.nest);
        nests.any(|nest| nest.as_row_reduction().is_some_and(|roles| !roles.has_wide_rows(nest)))
    }

    /// Whether the packers accept every input under these settings.
    pub fn is_general(&self, settings: &Settings) -> bool {
        self.is_general_on(&self.device, settings)
    }

    fn is_general_on(&self, device: &Device, settings: &Settings) -> bool {
        match device {
            Device::Cpu(_, space) => {
                space.read(&self.plans, settings).schedules.iter().all(|schedule| match &schedule.traversal {
                    Traversal::Dense => true,
                    Traversal::Fibres(walk) => !walk.is_short,
                    Traversal::Sections(sections) => sections.is_general(),
                })
            }
            // A CUDA export can give any schedule 64-bit offsets.
            Device::Gpu(_, space) => {
                space.read(&self.plans, settings).schedules.iter().all(|schedule| match schedule {
                    GpuSchedule::Items(items) => items.index_bits == 32 && items.value_table == 0,
                    GpuSchedule::Groups(_) => false,
                    GpuSchedule::Grid(_) => true,
                })
            }
        }
    }

    /// On a GPU, chooses the default's thread-coarsening factor, among those that need no other parameter to change.
    pub fn coarsening(&self, space: &Space) -> Option<Coarsening> {
        let Device::Gpu(gpu, knobs) = &self.device else { return None };
        let (default, name) = (space.settings(&space.starting_point()?), knobs.coarsening_parameter());
        let factors = &space.parameters().iter().find(|parameter| parameter.name == name)?.values;
        let estimates = factors.iter().filter_map(|factor| {
            let with_factor =
                default.iter().map(|(other, value)| (other, if other == name { factor } else { value }.clone()));
            let settings = Settings::from_iter(with_factor);
            space.find(&settings)?;
            let scheduled = knobs.read(&self.plans, &settings);
            let throughput =
                features::throughput(&self.plans, gpu, &self.inputs, &scheduled, knobs.needs_wide_offsets());
            Some((settings.count(name)?, throughput))
        });
        Some(Coarsening::new(name, estimates))
    }

    /// An upper bound on the bytes that `prepare` holds at once, for the default, the control and a candidate.
    pub fn packed_bytes(&self) -> u128 {
        let Self { plans, .. } = self;
        let (element_bytes, entries) =
            (plans.instance.dtype.bytes() as u128, plans.symbols.get(ENTRIES).copied().unwrap_or(0));
        let of_nest = |nest: &Nest| match nest.as_row_reduction() {
            _ if nest.sparse.is_none() => 0,
            Some(roles) => {
                (entries + most_cells(entries)) as u128 * (element_bytes + INDEX_BYTES)
                    + ROW_BYTES * nest.indices[roles.row].length as u128
            }
            None => LIVE_VARIANTS * entries as u128 * (element_bytes + WALK_INDEX_BYTES),
        };
        let of_plan = |plan: &Plan| {
            let temporaries = LIVE_VARIANTS * plans.temporary_elements(plan) as u128 * element_bytes;
            temporaries + plan.steps.iter().map(|step| of_nest(plans.nest(step))).sum::<u128>()
        };
        plans.plans.iter().map(of_plan).max().unwrap_or(0)
    }
}
