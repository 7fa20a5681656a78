//! The CPU back end: vectorised, threaded C over several sparse formats.

mod export;
mod features;
mod formats;
mod knobs;
mod lower;
mod schedule;
mod space;

use std::sync::Arc;

use foretune_core::{Body, CFunction, Control, Prepare, Processor, Settings, Space, Stages, digest};
use foretune_tensor::Pattern;

use self::features::Profiles;
use self::schedule::Schedule;
use crate::design::{Backend, CompileError};
use crate::export::{Export, ExportLabel, Interface};
use crate::instance::Instance;
use crate::ir::{ArgumentKind, Validated};
use crate::{plain, print, support};

const KERNEL_SUPPORT: &str = concat!(kernels_file!("support/vectors.h"), "\n", kernels_file!("support/gather.h"));
const PACK: &str = concat!(
    kernels_file!("formats/order.c"),
    "\n",
    kernels_file!("formats/section.c"),
    "\n",
    kernels_file!("formats/sell.c"),
    "\n",
    kernels_file!("formats/pack.c")
);

/// The processor that code is scheduled for, and how many of its cores.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Target {
    pub processor: Processor,
    pub threads: usize,
}

pub(crate) struct CpuBackend {
    instance: Instance,
    target: Target,
    profiles: Profiles,
    prelude: Arc<str>,
}

struct Variant {
    settings: Settings,
    schedule: Schedule,
    program: Validated,
}

impl CpuBackend {
    /// `walked` is the matrix, transposed if the expression uses it so.
    pub fn new(instance: Instance, target: Target, walked: Arc<Pattern>) -> Self {
        let prelude = format!("{}\n{KERNEL_SUPPORT}", support::opening(instance.dtype)).into();
        Self { instance, target, profiles: Profiles::new(walked, target.threads), prelude }
    }

    fn variant(&self, settings: &Settings) -> Result<Variant, CompileError> {
        let schedule = Schedule::new(settings);
        let program = lower::lower(&self.instance, &schedule, space::accumulators(&self.target))?;
        Ok(Variant { settings: settings.clone(), schedule, program })
    }

    /// Its name comes from its text, so that any set of candidates can share a file.
    fn candidate(&self, program: &Validated) -> CFunction {
        let text = print::c_function(program, self.instance.dtype, print::PLACEHOLDER);
        let name = format!("ft_{}", digest([&text]));
        let passed = program.arguments().enumerate().map(|(position, argument)| match argument.kind {
            ArgumentKind::Scalar => format!("*(const int64_t *)arguments[{position}]"),
            _ => format!("arguments[{position}]"),
        });
        let (passed, entry) = (passed.collect::<Vec<_>>().join(", "), format!("{name}_entry"));
        let source = text.replace(print::PLACEHOLDER, &name)
            + &format!("\nconst char *{entry}(void *const *arguments) {{\n    {name}({passed});\n    return 0;\n}}\n");
        let arguments = program.arguments().map(|argument| argument.name.clone()).collect();
        CFunction { prelude: self.prelude.clone(), source, entry, arguments, recipe: None }
    }
}

impl Backend for CpuBackend {
    fn space(&self) -> Result<Space, CompileError> {
        Ok(space::derive(&self.instance, &self.target, &self.profiles)?)
    }

    fn features(&self, settings: &Settings) -> Vec<(&'static str, f64)> {
        features::features(&self.instance, &self.target, &self.profiles, &Schedule::new(settings))
    }

    fn stages(&self, settings: &Settings) -> Result<Stages, CompileError> {
        let Variant { schedule, program, .. } = self.variant(settings)?;
        let name = schedule.format.name();
        let function =
            support::packer(self.instance.dtype, name, PACK, schedule.format.packer(), &format!("&ft_{name}, "));
        let options = schedule.packer_options(self.instance.kernel.is_transposed(), self.instance.lanes());
        Ok(Stages { prepare: Some(Prepare { function, options }), body: Body::C(self.candidate(&program)) })
    }

    fn control(&self, plain_share: f64) -> Result<Control, CompileError> {
        Ok(Control {
            stages: Stages { prepare: None, body: Body::C(plain::control(&self.instance)) },
            share: plain_share,
        })
    }

    fn is_general(&self, settings: &Settings) -> bool {
        Schedule::new(settings).is_general()
    }

    fn most_cells(&self, entries: usize) -> usize {
        formats::most_cells(entries)
    }

    fn export(&self, variants: &[Settings], label: ExportLabel<'_>) -> Result<Export, CompileError> {
        let variants = variants.iter().map(|settings| self.variant(settings)).collect::<Result<Vec<_>, _>>()?;
        Ok(export::export(&Interface { instance: &self.instance, label }, &variants, self.target.threads))
    }
}
