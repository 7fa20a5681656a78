//! What a family of schedules provides on one kind of device.

use foretune_core::{CFunction, Parameter, Settings, Space, SpaceError};

use crate::gpu::Throughput;
use crate::ir::{IrError, Validated};
use crate::packing::Packing;

#[derive(Debug, thiserror::Error)]
pub enum CompileError {
    #[error("WGSL has no portable f64; use --dtype f32, or --device cuda or cpu")]
    NoDoubles,
    #[error(
        "the kernel needs {needed} buffers, and at most {limit} can be bound; use fewer dense operands, or see whether --adapter-limits allows more"
    )]
    TooManyBuffers { needed: usize, limit: usize },
    #[error("a row of {0} outputs is too long for the device's grid; use a smaller size")]
    RowTooLong(usize),
    #[error(
        "the expression takes about {0:.1e} multiplications, and at most {MOST_WORK:.0e} can be verified; use smaller sizes"
    )]
    TooMuchWork(f64),
    /// This and the next are faults of the compiler, and not of its input.
    #[error("the derived space is malformed: {0}")]
    Space(#[from] SpaceError),
    #[error("the generated loops are malformed: {0}")]
    Ir(#[from] IrError),
}

/// Multiplications in an expression. The reference takes many minutes for so many.
pub(crate) const MOST_WORK: f64 = 1e13;

/// One configuration's loops, and what must be prepared for them. They serve every input that its packer takes.
#[derive(Clone)]
pub struct Variant {
    pub(crate) settings: Settings,
    pub(crate) program: Validated,
    pub(crate) packing: Packing,
    /// On CUDA: whether offsets have 64 bits, and the elements that the caller's arrays must be aligned to.
    pub(crate) wide_offsets: bool,
    pub(crate) alignment: usize,
}

impl Variant {
    /// On CUDA, the same loops for arrays that are not aligned for this variant's wide loads, if it has any.
    pub(crate) fn misaligned_twin(&self) -> Option<Self> {
        (self.alignment > 1).then(|| Self { alignment: 1, ..self.clone() })
    }
}

/// The frozen kernel that is timed beside the candidates.
pub(crate) enum Control {
    /// It covers the first `rows` of its outermost loop, which hold this share of the work.
    Plain {
        function: CFunction,
        rows: usize,
        share: f64,
    },
    Scheduled(Settings),
}

/// Settings always come from the back end's own space.
pub(crate) trait Backend {
    fn space(&self) -> Result<Space, CompileError>;

    /// The same names, in the same order, for all settings.
    fn features(&self, settings: &Settings) -> Vec<(&'static str, f64)>;

    /// A variant that is `widened` takes operands of any length, and not only this input's.
    fn variant(&self, settings: &Settings, widened: bool) -> Result<Variant, CompileError>;

    fn control(&self) -> Control;

    /// Whether the packer takes every input under these settings.
    fn is_general(&self, _settings: &Settings) -> bool {
        true
    }

    /// The most that the packed copies take at once: the default's, the control's and a candidate's.
    fn packed_bytes(&self) -> u128;

    /// On a GPU, the knob that gives a thread several iterations to interleave, and what memory then delivers.
    fn throughput(&self, _settings: &Settings) -> Option<(&'static str, Throughput)> {
        None
    }
}

/// The usual values of a knob.
pub(crate) fn powers_of_two(up_to: usize) -> impl Iterator<Item = usize> + Clone {
    (0..usize::BITS).map(|power| 1 << power).take_while(move |value| *value <= up_to)
}

/// A knob that is off by default.
pub(crate) fn flag(name: &str, about: &str) -> Parameter {
    Parameter::new(name, about, [false, true])
}

/// For a feature: the natural logarithm, kept finite at zero.
pub(crate) fn log(value: f64) -> f64 {
    value.max(1e-9).ln()
}
