//! Loop nests on a GPU, printed as CUDA or as WGSL.
//!
//! A block takes a tile of the outputs, and each thread a few of those. Where there are few outputs, *lanes* of a block
//! share each sum, and so do *pieces* in different blocks, which a second launch adds up. There are no atomics.

mod cost;
mod loads;
mod lower;
mod schedule;
mod space;
mod staging;

use foretune_core::{Features, Gpu, GpuLanguage, Settings, Space};

use self::cost::Cost;
use self::schedule::Schedule;
use super::knobs::Knobs;
use super::{Index, Nest, Nests, Room};
use crate::backend::{Backend, CompileError, Control};
use crate::features::log;
use crate::gpu::{Machine, NARROW_ELEMENTS, Throughput};
use crate::ir::{ArgumentKind, Validated};
use crate::language::Formula;
use crate::variant::Variant;

pub(super) struct GpuBackend {
    nests: Nests,
    gpu: Gpu,
    /// Whether this input needs 64-bit offsets.
    wide_offsets: bool,
    /// The default, with no coarsening.
    control: std::cell::OnceCell<Settings>,
}

impl GpuBackend {
    pub fn new(nests: Nests, gpu: Gpu) -> Self {
        let longest =
            nests.instance.kernel.operands().map(|tensor| nests.instance.length(tensor, &nests.symbols)).max();
        // A walk has at most so many numbers for each entry or slice.
        let walked = 6 * nests.nests.len() * nests.symbols.values().max().unwrap_or(&0);
        let wide_offsets = gpu.language == GpuLanguage::Cuda && longest.unwrap_or(0).max(walked) > NARROW_ELEMENTS;
        Self { nests, gpu, wide_offsets, control: Default::default() }
    }

    fn schedules(&self, settings: &Settings) -> Vec<(&Nest, Schedule)> {
        self.nests.schedules(settings, |nest, own, walk| Schedule::new(nest, own, walk, &self.gpu))
    }

    fn costs(&self, settings: &Settings) -> Vec<Cost> {
        let machine = Machine::new(&self.gpu);
        let cost =
            |(nest, schedule): &(&Nest, Schedule)| Cost::of(&self.nests, nest, schedule, &machine, self.wide_offsets);
        self.schedules(settings).iter().map(cost).collect()
    }

    fn derive(&self) -> Result<Space, CompileError> {
        Ok(Knobs::space(&self.nests.nests, |nest, knobs| space::derive(&self.nests, nest, &self.gpu, knobs))?)
    }

    fn control_settings(&self) -> &Settings {
        self.control.get_or_init(|| {
            let default = self.derive().ok().and_then(|space| Some(space.settings(&space.starting_point()?)));
            default.expect("the space was derived before, and no rule of it excludes its default")
        })
    }
}

impl Backend for GpuBackend {
    fn space(&self) -> Result<Space, CompileError> {
        let space = self.derive()?;
        let program = self.variant(self.control_settings(), false)?.program;
        let is_buffer = |own: &&crate::ir::Argument| own.kind != ArgumentKind::Scalar && own.name != super::PARTIAL;
        // Any schedule may split its sum.
        let needed = program.arguments().filter(is_buffer).count() + 1;
        if needed > self.gpu.max_buffers {
            Err(CompileError::TooManyBuffers { needed, limit: self.gpu.max_buffers })
        } else {
            Ok(space)
        }
    }

    /// The estimate is of all the nests, and the rest of the first.
    fn features(&self, settings: &Settings) -> Vec<(&'static str, f64)> {
        let (machine, costs) = (Machine::new(&self.gpu), self.costs(settings));
        let microseconds =
            |costs: &[Cost]| costs.iter().map(|own| Machine::microseconds(own.bounds_us, own.launches)).sum::<f64>();
        let control_us = microseconds(&self.costs(self.control_settings()));
        let cost = &costs[0];
        let own = [
            (Features::ESTIMATE, log(microseconds(&costs) / control_us)),
            ("log_memory_share", log(cost.bounds_us[0] / control_us)),
            ("log_instruction_share", log(cost.bounds_us[1] / control_us)),
            ("log_waiting_share", log(cost.bounds_us[2] / control_us)),
            Throughput::new(&machine, &cost.usage, cost.requests).feature(&machine),
            // The share of the threads' outputs that exist.
            ("output_use", cost.output_use),
            ("launches", cost.launches),
            (Features::CONTROL_ESTIMATE, log(control_us / 1e3)),
        ];
        [&own[..], &machine.features(&cost.usage)].concat()
    }

    fn variant(&self, settings: &Settings, widened: bool) -> Result<Variant, CompileError> {
        let mut program = self.nests.program();
        let schedules = self.schedules(settings);
        let wide_offsets = widened || self.wide_offsets;
        let mut room = Room { is_narrow: !wide_offsets, ..Room::default() };
        for (nest, schedule) in &schedules {
            let count = schedule.pieces;
            let pieces = (count > 1).then(|| Index::given(Formula::Number(count as i64), count));
            if pieces.is_some() {
                room.pieces = room.pieces.max(count as i64);
            }
            let (opening, main, closing) = nest.staged(pieces, schedule.covers(nest));
            let simple = |nest: Nest| (Schedule::simple(&nest, &self.gpu), nest);
            let stages = [opening.map(simple), Some((schedule.clone(), main)), closing.map(simple)];
            for (schedule, nest) in stages.into_iter().flatten() {
                let launch = lower::launch(&mut program, &nest, &schedule);
                program.launches.push(launch);
            }
        }
        program.prune();
        let packing =
            self.nests.packing(room, &Vec::from_iter(schedules.iter().filter_map(|(_, own)| own.walk.as_ref())));
        let alignment = schedules.iter().map(|(_, own)| own.vector).max().unwrap_or(1);
        Ok(Variant { settings: settings.clone(), program: Validated::new(program)?, packing, wide_offsets, alignment })
    }

    fn control(&self) -> Control {
        Control::Scheduled(self.control_settings().clone())
    }

    fn packed_bytes(&self) -> u128 {
        self.nests.packed_bytes()
    }

    fn throughput(&self, settings: &Settings) -> Option<(&'static str, Throughput)> {
        let cost = self.costs(settings).swap_remove(0);
        Some(("coarsen", Throughput::new(&Machine::new(&self.gpu), &cost.usage, cost.requests)))
    }
}
