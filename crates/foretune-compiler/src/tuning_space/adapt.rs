//! Configurations that are derived from a tuned one on a CPU, for other inputs and for narrower vectors.

use foretune_core::{Features, Settings, Value};

use super::{Device, TuningSpace};
use crate::error::CompileError;
use crate::features;
use crate::space::{CpuSpace, Reliance};
use crate::target::{Processor, Target};
use crate::variant::Variant;

/// The vectors of AVX2, and those of SSE2 and NEON.
pub(crate) const NARROWER_VECTOR_BYTES: [usize; 2] = [32, 16];
/// AVX2 and SSE2 have this many vector registers.
const NARROWER_REGISTERS: usize = 16;

impl Device {
    fn cpu(&self) -> (Processor, &CpuSpace) {
        let Self::Cpu(processor, knobs) = self else { unreachable!("only a CPU's configurations are adapted") };
        (*processor, knobs)
    }
}

impl TuningSpace {
    /// These settings without the knobs that rely on something.
    pub fn without(&self, settings: &Settings, reliance: Reliance) -> Settings {
        let (_, knobs) = self.device.cpu();
        let kept = settings.iter().filter(|(name, _)| knobs.reliance(name) != Some(reliance));
        kept.map(|(name, value)| (name, value.clone())).collect()
    }

    /// Lowers a configuration that is like these settings, on the same CPU with one of the [`NARROWER_VECTOR_BYTES`].
    /// It also returns whether that is general. Empty settings give the default.
    pub fn narrower_variant(&self, settings: &Settings, vector_bytes: usize) -> Result<(Variant, bool), CompileError> {
        let device = self.narrower_device(vector_bytes)?;
        let (processor, knobs) = device.cpu();
        let space = knobs.space();
        let nearest_to = |wanted: &Settings| {
            let nearest = space.nearest_to(wanted).or_else(|| space.starting_point());
            space.settings(&nearest.expect("no rule of a derived space excludes its default"))
        };
        let estimate = |wanted: &Settings| {
            let named =
                features::cpu(&self.plans, processor, &self.inputs, &knobs.read(&self.plans, &nearest_to(wanted)));
            named.into_iter().find(|(name, _)| *name == Features::ESTIMATE).map_or(f64::INFINITY, |(_, value)| value)
        };

        let narrowing = self.device.cpu().0.hardware.vector_bytes / vector_bytes;
        let mut wanted = settings.clone();
        let counts_of = |reliance| {
            let names =
                settings.iter().map(|(name, _)| name).filter(move |name| knobs.reliance(name) == Some(reliance));
            names.filter_map(|name| Some((name, settings.count(name)?)))
        };
        for (name, vectors) in counts_of(Reliance::VectorWidth) {
            wanted = with_count(&wanted, name, vectors * narrowing);
        }
        // Rows that share a register tile compete with its width, so the estimate chooses how many to keep.
        for (name, rows) in counts_of(Reliance::Registers) {
            let candidates = (1..=rows).rev().map(|fewer| with_count(&wanted, name, fewer));
            let estimated = candidates.map(|candidate| (estimate(&candidate), candidate));
            wanted = estimated.min_by(|left, right| left.0.total_cmp(&right.0)).expect("a group has a row").1;
        }
        let nearest = nearest_to(&wanted);
        Ok((self.variant_on(device, &nearest, false)?, self.is_general_on(device, &nearest)))
    }

    fn narrower_device(&self, vector_bytes: usize) -> Result<&Device, CompileError> {
        let cell = &self.narrower[usize::from(vector_bytes != NARROWER_VECTOR_BYTES[0])];
        if let Some(device) = cell.get() {
            return Ok(device);
        }
        let (Processor { hardware, threads, .. }, _) = self.device.cpu();
        let hardware = foretune_core::Processor { vector_bytes, vector_registers: NARROWER_REGISTERS, ..hardware };
        let device = Device::new(&self.plans, Target::Cpu { processor: hardware, threads }, &self.inputs)?;
        Ok(cell.get_or_init(|| device))
    }
}

fn with_count(settings: &Settings, name: &str, count: usize) -> Settings {
    settings
        .iter()
        .map(|(other, value)| (other, if other == name { Value::from(count) } else { value.clone() }))
        .collect()
}
