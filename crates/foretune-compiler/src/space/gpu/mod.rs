//! The space on a GPU. Whatever would pass one of the device's limits is ruled out here, before any compiling.
//!
//! A matrix's row reduction has the knobs of `rows` and of its `formats`. Any other nest has those of `grid`: a `block`,
//! its `shared_memory` and its `warps`.

mod block;
mod formats;
mod grid;
mod rows;
mod shared_memory;
mod warps;

use foretune_core::{Gpu, Settings, Space};

use self::grid::GridKnobs;
use self::rows::RowKnobs;
use super::knob::Knobs;
use super::program::PlanKnobs;
use crate::CompileError;
use crate::compute::{Nest, Plan, Plans, RowReduction, TensorKind};
use crate::features::Inputs;
use crate::schedule::{GpuSchedule, Scheduled};
use crate::target::Capabilities;
use crate::target::gpu::NARROW_ELEMENTS;

/// The walks of a plan share the buffers `index` and `value`.
const WALK_BUFFERS: usize = 2;
/// Items need `item_ptr`, `item_info`, `index` and `value`. Some schedules need `runs` too.
const ITEM_BUFFERS: usize = 4;
/// No format binds more than this.
const MAX_MATRIX_BUFFERS: usize = 12;
/// A walk stores at most this many numbers for each entry or slice.
const WALK_NUMBERS: usize = 6;

pub(crate) struct GpuSpace {
    space: Space,
    knobs: Knobs,
    plan: PlanKnobs,
    /// There is one for each of [`Plans::nests`].
    nests: Vec<NestKnobs>,
    control: Settings,
    wide_offsets: bool,
    coarsening_parameter: &'static str,
}

enum NestKnobs {
    Rows(Box<RowKnobs>),
    Grid(Box<GridKnobs>),
}

/// What one nest's knobs are derived from.
#[derive(Clone, Copy)]
struct Context<'a> {
    nest: &'a Nest,
    gpu: &'a Gpu,
    capabilities: Capabilities,
    inputs: &'a Inputs,
    element_bytes: usize,
    /// The elements in the widest load.
    vector_lanes: usize,
}

impl GpuSpace {
    pub fn new(plans: &Plans, gpu: Gpu, capabilities: Capabilities, inputs: &Inputs) -> Result<Self, CompileError> {
        let roles = item_roles(plans, &gpu, capabilities);
        let needed = max_buffers(plans, &roles, ITEM_BUFFERS);
        if needed > gpu.max_buffers {
            return Err(CompileError::TooManyBuffers { needed, limit: gpu.max_buffers });
        }
        let fits = |buffers: &usize| max_buffers(plans, &roles, *buffers) <= gpu.max_buffers;
        let matrix_buffers = (ITEM_BUFFERS..=MAX_MATRIX_BUFFERS).take_while(fits).last().unwrap_or(ITEM_BUFFERS);
        let dtype = plans.instance.dtype;
        let (element_bytes, vector_lanes) = (dtype.bytes(), capabilities.vector_lanes(dtype));

        let mut knobs = Knobs::default();
        let plan = PlanKnobs::declare(&mut knobs, plans);
        let nests = plan.for_each_nest(&mut knobs, plans, |knobs, position| {
            let nest = &plans.nests[position].nest;
            let context = Context { nest, gpu: &gpu, capabilities, inputs, element_bytes, vector_lanes };
            Ok(match roles[position] {
                Some(roles) => NestKnobs::Rows(RowKnobs::declare(knobs, context, roles, matrix_buffers)?.into()),
                None => NestKnobs::Grid(GridKnobs::declare(knobs, context).into()),
            })
        });
        let nests = nests.into_iter().collect::<Result<Vec<_>, CompileError>>()?;
        let space = knobs.space()?;
        let default = &plans.plans[0];
        Ok(Self {
            control: control(&space, &knobs, default.nests().map(|position| &nests[position])),
            wide_offsets: capabilities.has_64_bit_offsets && max_offset(plans, &roles) > NARROW_ELEMENTS,
            coarsening_parameter: if roles[default.steps[default.lead].nest].is_some() { "unroll" } else { "coarsen" },
            space,
            knobs,
            plan,
            nests,
        })
    }

    pub fn space(&self) -> Space {
        self.space.clone()
    }

    pub fn read<'a>(&self, plans: &'a Plans, settings: &Settings) -> Scheduled<'a, GpuSchedule> {
        let values = self.knobs.read(settings);
        let plan = self.plan.read(plans, &values);
        let schedules = plan.steps.iter().map(|step| match &self.nests[step.nest] {
            NestKnobs::Rows(handles) => handles.read(&values, self.wide_offsets),
            NestKnobs::Grid(handles) => GpuSchedule::Grid(handles.read(plans.nest(step), &values)),
        });
        Scheduled { plan, schedules: schedules.collect(), fused_rows: 0 }
    }

    /// The fixed configuration that is timed beside the candidates. It may be outside the space, but it can be read.
    pub fn control(&self) -> &Settings {
        &self.control
    }

    /// Whether the input that is tuned for needs 64-bit offsets.
    pub fn needs_wide_offsets(&self) -> bool {
        self.wide_offsets
    }

    /// The name of the knob that coarsens the threads of the default plan's lead nest.
    pub fn coarsening_parameter(&self) -> &'static str {
        self.coarsening_parameter
    }
}

/// For each nest, the roles of its indices if it runs as items.
fn item_roles(plans: &Plans, gpu: &Gpu, capabilities: Capabilities) -> Vec<Option<RowReduction>> {
    let may_have_items = !capabilities.has_few_bindings || plans.plans.iter().all(|plan| plan.steps.len() == 1);
    let mut roles = Vec::from_iter(plans.nests.iter().map(|named| rows::roles(&named.nest).filter(|_| may_have_items)));
    if max_buffers(plans, &roles, ITEM_BUFFERS) > gpu.max_buffers {
        roles.fill(None);
    }
    roles
}

/// The most buffers that any plan binds, if each nest of items has `item_buffers` of its own.
fn max_buffers(plans: &Plans, roles: &[Option<RowReduction>], item_buffers: usize) -> usize {
    let is_operand = |kind| matches!(kind, TensorKind::Dense | TensorKind::InOut | TensorKind::Output);
    let operands = plans.instance.kernel.tensors.iter().filter(|tensor| is_operand(tensor.kind)).count();
    let buffers = |plan: &Plan| {
        let item_nests = plan.nests().filter(|nest| roles[*nest].is_some()).count();
        let has_walk = plan.nests().any(|nest| roles[nest].is_none() && plans.nests[nest].nest.sparse.is_some());
        // Any schedule may split a reduction, and so the workspace always counts.
        let workspace_and_summaries = 1 + usize::from(!plan.summaries.is_empty());
        operands + workspace_and_summaries + item_buffers * item_nests + WALK_BUFFERS * usize::from(has_walk)
    };
    plans.plans.iter().map(buffers).max().unwrap_or(0)
}

/// An upper bound on the elements of any buffer.
fn max_offset(plans: &Plans, roles: &[Option<RowReduction>]) -> usize {
    let steps = plans.plans.iter().map(|plan| plan.steps.len()).max().unwrap_or(1);
    let of_nests = plans.nests.iter().zip(roles).flat_map(|(named, roles)| {
        let nest = &named.nest;
        let packed = match roles {
            Some(roles) => rows::max_packed_elements(nest, *roles),
            None => WALK_NUMBERS * steps * plans.symbols.values().max().unwrap_or(&0),
        };
        nest.all_reads().into_iter().chain([&nest.output]).map(|read| read.length() as usize).chain([packed])
    });
    of_nests.chain(plans.plans.iter().map(|plan| plans.temporary_elements(plan) as usize)).max().unwrap_or(0)
}

/// The default before any coarsening, in which each nest of items has its frozen control instead.
fn control<'a>(space: &Space, knobs: &Knobs, nests: impl Iterator<Item = &'a NestKnobs>) -> Settings {
    let items = Vec::from_iter(nests.filter_map(|nest| match nest {
        NestKnobs::Rows(handles) => Some(handles),
        NestKnobs::Grid(_) => None,
    }));
    let default = space.settings(&space.starting_point().expect("no rule of a derived space excludes its default"));
    let is_of_items =
        |name: &str| knobs.slot(name).is_some_and(|slot| items.iter().any(|nest| nest.slots.contains(&slot)));
    let kept = default.iter().filter(|(name, _)| !is_of_items(name));
    kept.chain(items.iter().flat_map(|nest| nest.control.iter())).map(|(name, value)| (name, value.clone())).collect()
}
