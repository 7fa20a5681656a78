//! An expression on one pattern and one device: its space, and for each point its features, job and export.

use std::collections::BTreeMap;
use std::sync::Arc;

use foretune_core::{
    self as core, Check, Config, Content, Control, DType, Element, Features, Featurizer, Gpu, GpuLanguage, Job,
    Operand, Problem, Processor, Settings, Space, SpaceError, Stages, digest,
};
use foretune_tensor::Pattern;

use crate::body::argument_name;
use crate::cpu::{self, CpuBackend};
use crate::export::{Export, ExportLabel};
use crate::gpu::GpuBackend;
use crate::instance::Instance;
use crate::ir::IrError;

use crate::plain;
use crate::support::CSR_ARGUMENTS;

/// With more multiply-adds than this, a plain control runs on only the first rows.
const CONTROL_WORK: usize = 1 << 27;

#[derive(Debug, thiserror::Error)]
pub enum CompileError {
    #[error("WGSL has no portable f64; use --dtype f32, or --device cuda or cpu")]
    NoDoubles,
    #[error("the kernel needs {needed} buffers, and the device binds at most {limit}; use fewer dense operands")]
    TooManyBuffers { needed: usize, limit: usize },
    #[error("a row of {0} outputs is too long for the device's grid; use a smaller size")]
    RowTooLong(usize),
    /// This and the next are faults of the compiler, and not of its input.
    #[error("the derived space is malformed: {0}")]
    Space(#[from] SpaceError),
    #[error("the generated loops are malformed: {0}")]
    Ir(#[from] IrError),
}

/// What code is scheduled for.
#[derive(Clone, Copy, Debug)]
pub enum Target {
    Cpu { processor: Processor, threads: usize },
    Gpu(Gpu),
}

/// What differs between CPUs and GPUs. Settings always come from the back end's own space.
pub(crate) trait Backend {
    fn space(&self) -> Result<Space, CompileError>;

    /// The same names, in the same order, for all settings.
    fn features(&self, settings: &Settings) -> Vec<(&'static str, f64)>;

    fn stages(&self, settings: &Settings) -> Result<Stages, CompileError>;

    /// `plain_share` is the share of the entries that lie in the first `control_rows` rows.
    fn control(&self, plain_share: f64) -> Result<Control, CompileError>;

    fn is_general(&self, settings: &Settings) -> bool;

    /// The most values that a packer stores for so many entries.
    fn most_cells(&self, entries: usize) -> usize;

    /// The tuned variant, and then any general one.
    fn export(&self, variants: &[Settings], label: ExportLabel<'_>) -> Result<Export, CompileError>;
}

pub struct Design {
    instance: Instance,
    pattern: Arc<Pattern>,
    backend: Box<dyn Backend>,
    space: Space,
    feature_names: Arc<[String]>,
    problem: Arc<Problem>,
}

impl Design {
    /// `pattern_id` is the pattern's [`Pattern::id`].
    pub fn new(
        instance: Instance,
        target: Target,
        pattern: Arc<Pattern>,
        pattern_id: &str,
    ) -> Result<Self, CompileError> {
        let walked = if instance.kernel.is_transposed() { Arc::new(pattern.transposed()) } else { pattern.clone() };
        let backend: Box<dyn Backend> = match target {
            Target::Cpu { processor, threads } => {
                Box::new(CpuBackend::new(instance.clone(), cpu::Target { processor, threads }, walked))
            }
            Target::Gpu(gpu) if (gpu.language, instance.dtype) == (GpuLanguage::Wgsl, DType::F64) => {
                return Err(CompileError::NoDoubles);
            }
            Target::Gpu(gpu) => Box::new(GpuBackend::new(instance.clone(), gpu, &pattern, &walked)),
        };
        let (space, problem) = (backend.space()?, problem(&instance, &pattern, pattern_id, &*backend)?.into());
        let mut design = Self { instance, pattern, backend, space, feature_names: Arc::default(), problem };
        design.feature_names =
            design.named_features(&design.default_config()).map(|(name, _)| name.to_owned()).collect();
        Ok(design)
    }

    pub fn instance(&self) -> &Instance {
        &self.instance
    }

    pub fn pattern(&self) -> &Pattern {
        &self.pattern
    }

    pub fn space(&self) -> &Space {
        &self.space
    }

    pub fn problem(&self) -> &Arc<Problem> {
        &self.problem
    }

    /// The bytes of the problem's [`Content::Blob`] operands, in their order.
    pub fn blobs(&self) -> [&[u8]; 2] {
        [self.pattern.row_ptr(), self.pattern.col_idx()].map(bytemuck::cast_slice)
    }

    /// The most memory that the operands and the packed matrices take: the default's, the control's and a candidate's.
    pub fn kernel_bytes(&self) -> u128 {
        let entries = self.pattern.nonzeros();
        let cells = (entries + self.backend.most_cells(entries)) as u128;
        let packed = cells * (self.instance.dtype.bytes() as u128 + 4) + 16 * self.pattern.rows() as u128;
        self.problem.operands.iter().map(|operand| operand.bytes() as u128).sum::<u128>() + packed
    }

    /// The most host memory that a worker needs: the kernel's, and the reference's results.
    pub fn worker_bytes(&self) -> u128 {
        let outputs = self.problem.operands.iter().filter(|operand| operand.access != core::Access::In);
        self.kernel_bytes() + outputs.map(|output| 4 * output.bytes() as u128).sum::<u128>()
    }

    pub fn job(&self, config: &Config) -> Result<Job, CompileError> {
        Ok(Job { problem: self.problem.clone(), stages: self.backend.stages(&self.space.settings(config))? })
    }

    /// Where the configuration does not fit every matrix, `general` stands behind it.
    pub fn export(
        &self,
        config: &Config,
        general: Option<&Config>,
        label: ExportLabel<'_>,
    ) -> Result<Export, CompileError> {
        let configs = [config].into_iter().chain(general.filter(|_| !self.is_general(config)));
        self.backend.export(&configs.map(|config| self.space.settings(config)).collect::<Vec<_>>(), label)
    }

    /// Whether the configuration fits every matrix.
    pub fn is_general(&self, config: &Config) -> bool {
        self.backend.is_general(&self.space.settings(config))
    }

    /// Plain CSR, which every matrix fits.
    pub fn default_config(&self) -> Config {
        self.space.starting_point().expect("no rule of a derived space excludes its default")
    }

    fn named_features(&self, config: &Config) -> impl Iterator<Item = (&'static str, f64)> + use<> {
        let (kernel, lanes) = (&self.instance.kernel, self.instance.lanes() as f64);
        let task = [
            ("task_log_work", (self.pattern.nonzeros().max(1) as f64 * lanes).ln()),
            ("task_log_lanes", lanes.ln()),
            ("task_element_bytes", self.instance.dtype.bytes() as f64),
            ("task_transposed", f64::from(kernel.is_transposed())),
            ("task_dense_factors", kernel.product.factors.len() as f64),
            ("task_addends", kernel.addends.len() as f64),
        ];
        self.backend.features(&self.space.settings(config)).into_iter().chain(task)
    }
}

impl Featurizer for Design {
    fn features(&self, config: &Config) -> Features {
        Features::new(self.feature_names.clone(), self.named_features(config).map(|(_, value)| value as f32).collect())
    }
}

fn problem(
    instance: &Instance,
    pattern: &Pattern,
    pattern_id: &str,
    backend: &dyn Backend,
) -> Result<Problem, CompileError> {
    let (kernel, real) = (&instance.kernel, Element::from(instance.dtype));
    let (rows, cols, entries) = (pattern.rows(), pattern.cols(), pattern.nonzeros());
    let [rows_name, cols_name, row_ptr, col_idx, values] = CSR_ARGUMENTS.map(String::from);
    let blob = |name: String, length| Operand {
        content: Content::Blob(digest([pattern_id, &name])),
        name,
        element: Element::I32,
        length,
        access: core::Access::In,
    };
    let mut operands = vec![blob(row_ptr, rows + 1), blob(col_idx, entries)];
    operands.push(Operand {
        name: values,
        element: real,
        length: entries,
        content: Content::Random { seed: 0 },
        access: core::Access::In,
    });
    let inputs = kernel.dense.iter().zip(1..).map(|(tensor, seed)| (tensor, Content::Random { seed }));
    operands.extend(inputs.chain([(&kernel.output.tensor, Content::Poison)]).map(|(tensor, content)| Operand {
        name: argument_name(tensor),
        element: real,
        length: instance.length(tensor, rows, cols),
        access: if content == Content::Poison { core::Access::Out } else { core::Access::In },
        content,
    }));

    let control_entries = (CONTROL_WORK / instance.lanes()).max(1);
    let control_rows = pattern.row_ptr().partition_point(|&offset| (offset as usize) < control_entries).min(rows);
    let share = if control_rows == rows { 1.0 } else { f64::from(pattern.row_ptr()[control_rows]) / entries as f64 };
    let scalars = [(rows_name, rows), (cols_name, cols), ("control_rows".to_owned(), control_rows)];

    // Each factor and each term rounds once. The sum adds a few roundings in all, because its terms have random signs.
    let roundings =
        [&kernel.product].into_iter().chain(&kernel.addends).map(|term| term.factors.len() + 2).sum::<usize>();
    let tolerance = (roundings + 5) as f64 * instance.dtype.epsilon();
    Ok(Problem {
        operands,
        scalars: BTreeMap::from(scalars.map(|(name, value)| (name, value as i64))),
        check: Check::Bounded { reference: plain::reference(instance), tolerance },
        control: backend.control(share)?,
    })
}
