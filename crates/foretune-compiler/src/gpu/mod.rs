//! The GPU back end: one family of schedules, printed as CUDA or as WGSL.
//!
//! The packer cuts rows into *items*, and deals a *run* of them to each thread block. There a *team* of threads takes an
//! item: its *lanes* share the entries, and its *columns* share the outputs. An item that is only part of a row leaves a
//! partial sum, and a second launch adds those up. So there are no atomics, and results do not vary from run to run.

mod export_cuda;
mod export_wgsl;
mod features;
mod lower;
mod profile;
mod schedule;
mod space;

use foretune_core::{
    Body, Control, Gpu, GpuArgument, GpuLanguage, GpuProgram, Launch, Passing, Prepare, Settings, Space, Stages, digest,
};
use foretune_tensor::Pattern;

use self::profile::Profiles;
use self::schedule::Schedule;
use crate::design::{Backend, CompileError};
use crate::export::{Export, ExportLabel, Interface};
use crate::instance::Instance;
use crate::ir::{ArgumentKind, Distribution, Expr, Validated};
use crate::print::{self, CudaOptions};
use crate::support;

const ITEMS: &str = kernels_file!("formats/items.c");
const DEVICE_SUPPORT: &str = kernels_file!("support/device.cuh");
/// With fewer elements than this in every array, offsets fit 32 bits with room to spare. The packer has the same limit.
const NARROW_ELEMENTS: usize = i32::MAX as usize - (1 << 20);

pub(crate) struct GpuBackend {
    instance: Instance,
    gpu: Gpu,
    profiles: Profiles,
    /// Whether this input needs 64-bit offsets.
    wide_offsets: bool,
}

struct Variant {
    settings: Settings,
    schedule: Schedule,
    program: Validated,
}

impl GpuBackend {
    /// `walked` is the matrix, transposed if the expression uses it so.
    pub fn new(instance: Instance, gpu: Gpu, pattern: &Pattern, walked: &Pattern) -> Self {
        let lengths =
            instance.kernel.operands().map(|tensor| instance.length(tensor, pattern.rows(), pattern.cols())).max();
        // Every piece of a split row but its last is full, so there are at most two for each shortest piece's worth.
        let most_slots = 2 * pattern.nonzeros() / space::SHORTEST_PIECE;
        let own = [pattern.nonzeros(), 4 * (walked.rows() + most_slots), most_slots.saturating_mul(instance.lanes())];
        let wide_offsets =
            gpu.language == GpuLanguage::Cuda && own.into_iter().chain(lengths).any(|length| length > NARROW_ELEMENTS);
        Self { profiles: Profiles::new(walked), instance, gpu, wide_offsets }
    }

    fn variant(&self, settings: &Settings, wide_offsets: bool) -> Result<Variant, CompileError> {
        let schedule = Schedule::new(settings, &self.instance, wide_offsets);
        Ok(Variant { settings: settings.clone(), program: lower::lower(&self.instance, &schedule)?, schedule })
    }

    /// The kernels are named after `name`, or else after their text, so that any set of candidates can share a module.
    fn program(&self, Variant { schedule, program, .. }: &Variant, name: Option<&str>) -> GpuProgram {
        let (language, dtype) = (self.gpu.language, self.instance.dtype);
        let (prelude, text) = match language {
            GpuLanguage::Cuda => {
                let options = CudaOptions { wide_offsets: schedule.wide_offsets, aligned: true };
                let prelude = format!("typedef {} ft_real;\n\n{DEVICE_SUPPORT}", support::real(dtype));
                (prelude, print::cuda_kernels(program, dtype, options, "extern \"C\"", print::PLACEHOLDER))
            }
            GpuLanguage::Wgsl => (String::new(), print::wgsl_module(program, print::PLACEHOLDER)),
        };
        let name = name.map_or_else(|| format!("ft_{}", digest([&text])), str::to_owned);
        let arguments = program.arguments().map(|argument| GpuArgument {
            name: argument.name.clone(),
            passing: match argument.kind {
                ArgumentKind::Scalar => Passing::Scalar,
                ArgumentKind::Input(_) => Passing::Read,
                _ => Passing::ReadWrite,
            },
        });
        let source = text.replace(print::PLACEHOLDER, &name);
        GpuProgram {
            language,
            prelude: prelude.into(),
            source,
            arguments: arguments.collect(),
            launches: launches(program, &name),
            recipe: None,
        }
    }
}

fn launches(program: &Validated, name: &str) -> Vec<Launch> {
    let program = program.program();
    let describe = |(number, launch): (usize, &crate::ir::Launch)| {
        let (Distribution::Grid { threads, tiles }, Expr::Scalar(blocks)) = (launch.distribution, &launch.parts) else {
            unreachable!("the packer counts the blocks of each grid")
        };
        let grid = vec![program.arguments[*blocks].name.clone(), tiles.to_string()];
        Launch { entry: print::entry_name(name, number), block: vec![threads as u32], grid, shared_bytes: None }
    };
    program.launches.iter().enumerate().map(describe).collect()
}

impl Backend for GpuBackend {
    fn space(&self) -> Result<Space, CompileError> {
        space::derive(&self.instance, &self.gpu, &self.profiles)
    }

    fn features(&self, settings: &Settings) -> Vec<(&'static str, f64)> {
        let schedule = |settings| Schedule::new(settings, &self.instance, self.wide_offsets);
        let control = space::control(&self.instance);
        features::features(&self.instance, &self.gpu, &self.profiles, &schedule(settings), &schedule(&control))
    }

    fn stages(&self, settings: &Settings) -> Result<Stages, CompileError> {
        let variant = self.variant(settings, self.wide_offsets)?;
        let function = support::packer(self.instance.dtype, "items", "", ITEMS, "");
        let prepare = Prepare { function, options: variant.schedule.packer_options(&self.instance) };
        Ok(Stages { prepare: Some(prepare), body: Body::Launches(self.program(&variant, None)) })
    }

    fn control(&self, _: f64) -> Result<Control, CompileError> {
        Ok(Control { stages: self.stages(&space::control(&self.instance))?, share: 1.0 })
    }

    /// A CUDA export can give any such schedule 64-bit offsets. No WGSL buffer is large enough to need them.
    fn is_general(&self, settings: &Settings) -> bool {
        Schedule::new(settings, &self.instance, false).index_bits == 32
    }

    /// The control is packed too.
    fn most_cells(&self, entries: usize) -> usize {
        2 * entries
    }

    fn export(&self, settings: &[Settings], label: ExportLabel<'_>) -> Result<Export, CompileError> {
        let interface = Interface { instance: &self.instance, label };
        let mut variants = vec![self.variant(&settings[0], self.wide_offsets)?];
        if self.gpu.language == GpuLanguage::Wgsl {
            return Ok(export_wgsl::export(&interface, &variants[0], &self.program(&variants[0], Some(label.name))));
        }
        let widened = (!self.wide_offsets && self.is_general(&settings[0])).then_some(&settings[0]);
        variants.extend(settings.get(1).or(widened).map(|general| self.variant(general, true)).transpose()?);
        Ok(export_cuda::export(&interface, &variants))
    }
}

/// A C condition on `rows` and `cols`: that every dense operand can be indexed in 32 bits.
fn operands_are_narrow(instance: &Instance) -> String {
    let fits = |tensor| format!("{} <= {NARROW_ELEMENTS}.0", instance.length_in_c(tensor, "1.0"));
    instance.kernel.operands().map(fits).collect::<Vec<_>>().join(" && ")
}
