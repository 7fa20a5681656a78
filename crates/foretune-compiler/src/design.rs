//! An expression on one pattern and one processor: its space, and for each point its features, job and export.

use std::collections::BTreeMap;
use std::sync::Arc;

use foretune_core::{
    Body, Check, Config, Content, Control, Element, Features, Featurizer, Job, Operand, Prepare, Problem, Processor,
    Space, SpaceError, digest,
};
use foretune_tensor::Pattern;

use crate::c::{self, Export, ExportLabel, Variant};
use crate::features::{Profiles, features};
use crate::formats::most_cells;
use crate::instance::Instance;
use crate::ir::IrError;
use crate::lower::{argument_name, lower};
use crate::schedule::Schedule;
use crate::space;

/// With more multiply-adds than this, the control runs on only the first rows.
const CONTROL_WORK: usize = 1 << 27;

/// Either is a fault of the compiler, and not of its input.
#[derive(Debug, thiserror::Error)]
pub enum CompileError {
    #[error("the derived space is malformed: {0}")]
    Space(#[from] SpaceError),
    #[error("the generated loops are malformed: {0}")]
    Ir(#[from] IrError),
}

/// The processor that code is scheduled for, and how many of its cores.
#[derive(Clone, Copy, Debug)]
pub struct Target {
    pub processor: Processor,
    pub threads: usize,
}

pub struct Design {
    instance: Instance,
    target: Target,
    pattern: Arc<Pattern>,
    profiles: Profiles,
    space: Space,
    feature_names: Arc<[String]>,
    prelude: Arc<str>,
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
        let profiles = Profiles::new(walked, target.threads);
        let space = space::derive(&instance, &target, &profiles)?;
        let any = Schedule::new(&Default::default());
        let feature_names = features(&instance, &target, &profiles, &any).map(|(name, _)| name.to_owned()).collect();
        let prelude = c::kernel_prelude(instance.dtype);
        let problem = Arc::new(problem(&instance, &pattern, pattern_id));
        Ok(Self { instance, target, pattern, profiles, space, feature_names, prelude, problem })
    }

    pub fn instance(&self) -> &Instance {
        &self.instance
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

    /// The most memory that a worker needs: the operands, the reference's results, the default and one candidate.
    pub fn worker_bytes(&self) -> u128 {
        let element = self.instance.dtype.bytes() as u128;
        let operand_bytes = |operand: &Operand| {
            let reference = if operand.content == Content::Output { 4 * element } else { 0 };
            operand.length as u128 * (reference + if operand.element == Element::I32 { 4 } else { element })
        };
        let entries = self.pattern.nonzeros();
        let packed = (entries + most_cells(entries)) as u128 * (element + 4) + 16 * self.pattern.rows() as u128;
        self.problem.operands.iter().map(operand_bytes).sum::<u128>() + packed
    }

    pub fn job(&self, config: &Config) -> Result<Job, CompileError> {
        let Variant { schedule, program, .. } = self.variant(config)?;
        let function = c::packer(schedule.format, self.instance.dtype);
        Ok(Job {
            problem: self.problem.clone(),
            prepare: Some(Prepare { function, options: schedule.packer_options(self.instance.kernel.is_transposed()) }),
            body: Body::C(c::candidate(&program, self.instance.dtype, self.prelude.clone())),
        })
    }

    /// Where the configuration does not fit every matrix, `general` stands behind it.
    pub fn export(
        &self,
        config: &Config,
        general: Option<&Config>,
        label: ExportLabel<'_>,
    ) -> Result<Export, CompileError> {
        let configs = [config].into_iter().chain(general.filter(|_| !self.is_general(config)));
        let variants = configs.map(|config| self.variant(config)).collect::<Result<Vec<_>, _>>()?;
        Ok(c::export(&self.instance, &variants, label, self.target.threads))
    }

    /// Whether the configuration fits every matrix.
    pub fn is_general(&self, config: &Config) -> bool {
        Schedule::new(&self.space.settings(config)).is_general()
    }

    /// CSR with 32-bit indices, which every matrix fits.
    pub fn default_config(&self) -> Config {
        self.space.default_config().expect("no rule of a derived space excludes its default")
    }

    fn variant(&self, config: &Config) -> Result<Variant, CompileError> {
        let settings = self.space.settings(config);
        let schedule = Schedule::new(&settings);
        let program = lower(&self.instance, &schedule, space::accumulators(&self.target))?;
        Ok(Variant { settings, schedule, program })
    }
}

impl Featurizer for Design {
    fn features(&self, config: &Config) -> Features {
        let schedule = Schedule::new(&self.space.settings(config));
        let values = features(&self.instance, &self.target, &self.profiles, &schedule).map(|(_, value)| value);
        Features::new(self.feature_names.clone(), values.collect())
    }
}

fn problem(instance: &Instance, pattern: &Pattern, pattern_id: &str) -> Problem {
    let (kernel, real) = (&instance.kernel, Element::Real(instance.dtype));
    let (rows, cols, entries) = (pattern.rows(), pattern.cols(), pattern.nonzeros());
    let [rows_name, cols_name, row_ptr, col_idx, values] = c::CSR_ARGUMENTS.map(String::from);
    let blob = |name: String, length| Operand {
        content: Content::Blob(digest([pattern_id, &name])),
        name,
        element: Element::I32,
        length,
    };
    let mut operands = vec![blob(row_ptr, rows + 1), blob(col_idx, entries)];
    operands.push(Operand { name: values, element: real, length: entries, content: Content::Random { seed: 0 } });
    let inputs = kernel.dense.iter().zip(1..).map(|(tensor, seed)| (tensor, Content::Random { seed }));
    operands.extend(inputs.chain([(&kernel.output.tensor, Content::Output)]).map(|(tensor, content)| Operand {
        name: argument_name(tensor),
        element: real,
        length: instance.length(tensor, rows, cols),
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
    Problem {
        operands,
        scalars: BTreeMap::from(scalars.map(|(name, value)| (name, value as i64))),
        check: Check { reference: c::reference(instance), tolerance },
        control: Control { function: c::control(instance), share },
    }
}
