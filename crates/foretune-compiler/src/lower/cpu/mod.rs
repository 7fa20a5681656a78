//! A plan's loops on a CPU.
//!
//! A nest runs in one of three ways: `dense` has only counted loops, `fibres` walks COO or CSF, and `sections` goes
//! through one of the formats. Each gives the statements of one *part*, which `threads` makes a launch of. `fused`
//! puts several nests in one launch, `renumbered` puts two copies around one, and `pieces` merges the
//! pieces of long rows after one.

mod dense;
mod entrywise;
mod fibres;
mod fused;
mod group;
mod mirror;
mod pieces;
mod prefetch;
mod renumbered;
mod repair;
mod sections;
mod threads;
mod tile;

pub(crate) use self::fibres::Levels;
use self::threads::{THREADS, Threads};
use super::loops::whole_ranges;
use super::memory::Memory;
use super::passes::{Passes, Visits};
use super::{Lowered, Range};
use crate::compute::{Formula, Index, IndexKind, Nest, Plans};
use crate::format::Copies;
use crate::ir::{Expr, Program, Stmt, Type};
use crate::schedule::{CpuSchedule, Scheduled, Traversal};
use crate::target::Processor;

struct Lowering<'a> {
    program: Program,
    memory: Memory<'a>,
    processor: Processor,
}

/// The share of a nest that one iteration of a launch computes.
struct Part {
    /// Its number among the parts of the sparse operand.
    number: Expr,
    /// The number that chooses its scratch, and its copy of a split reduction's output.
    thread: Expr,
    /// The range of each dense index.
    ranges: Vec<Range>,
}

pub(crate) fn lower(plans: &Plans, scheduled: &Scheduled<'_, CpuSchedule>, processor: Processor) -> Lowered {
    let (Scheduled { plan, schedules, fused_rows }, mut program) = (scheduled, Program::default());
    let mut memory = Memory::new(&mut program, plans, plan);
    let steps = Vec::from_iter(plan.steps.iter().zip(schedules));
    let scratch =
        steps.iter().map(|(step, schedule)| schedule.copies(plans.nest(step)).iter().map(|copy| copy.room).sum());
    memory.storage.workspace.scratch = scratch.max().unwrap_or(0);
    memory.storage.workspace.part_multiple = threads::common_multiple(schedules.iter().map(CpuSchedule::ways));

    let mut lowering = Lowering { program, memory, processor };
    let group_of =
        |position: usize| plan.steps[position].row_group.filter(|_| *fused_rows > 0).map(|group| group.first_step);
    let positions = Vec::from_iter(0..steps.len());
    for run in positions.chunk_by(|left, right| group_of(*left).is_some() && group_of(*left) == group_of(*right)) {
        match *run {
            [position] => lowering.nest(plans.nest(&plan.steps[position]), &schedules[position]),
            _ => lowering.fused_group(plans, scheduled, run),
        }
    }
    lowering.memory.finish(lowering.program)
}

impl Lowering<'_> {
    /// Adds the launches of a nest that runs alone.
    fn nest(&mut self, nest: &Nest, schedule: &CpuSchedule) {
        match schedule.sections() {
            Some(sections) if sections.numbering.is_some() => return self.renumbered_nest(nest, schedule, sections),
            Some(sections) if sections.cuts_rows => return self.nest_in_pieces(nest, schedule, sections),
            _ => {}
        }
        let schedule = schedule.with_short_sums(nest);
        let Passes { opening, main, closing } =
            self.passes(nest, &schedule, schedule.splits_sum(nest), schedule.covers(nest));
        opening.iter().for_each(|nest| self.simple_launch(nest));
        self.launch(&main, &schedule);
        closing.iter().for_each(|nest| self.simple_launch(nest));
    }

    /// If `is_split`, each thread reduces into its own copy of the output.
    fn passes(&mut self, nest: &Nest, schedule: &CpuSchedule, is_split: bool, covers: bool) -> Passes {
        let revisits = match &schedule.traversal {
            Traversal::Dense => schedule.tiles.iter().any(|(index, _)| nest.indices[*index].kind == IndexKind::Reduced),
            Traversal::Fibres(_) => false,
            Traversal::Sections(sections) => {
                !nest.has_sparse_output() && (sections.panel > 0 || sections.has_remainder())
            }
        };
        let thread = Index::given(Formula::Symbol(THREADS.to_owned()), self.processor.threads);
        let visits = Visits { pieces: is_split.then_some((thread, Copies::PerPart)), covers, revisits };
        Passes::new(&mut self.program, &mut self.memory, nest, visits)
    }

    fn simple_launch(&mut self, nest: &Nest) {
        self.launch(nest, &CpuSchedule::simple(nest, self.processor));
    }

    fn launch(&mut self, nest: &Nest, schedule: &CpuSchedule) {
        let (number, mut body) = (self.program.var("part", Type::Index), Vec::new());
        let mut part =
            Part { number: number.into(), thread: number.into(), ranges: whole_ranges(&mut self.program, nest) };
        threads::narrow_to_part(&mut self.program, &mut body, schedule, &mut part);
        let (statements, threads) = self.part(nest, schedule, &part);
        body.extend(statements);
        body.extend(schedule.stream.then_some(Stmt::Fence));
        self.program.launches.push(threads.launch(number, body));
    }

    /// The statements of one part, and how threads would share the parts if the nest ran alone.
    fn part(&mut self, nest: &Nest, schedule: &CpuSchedule, part: &Part) -> (Vec<Stmt>, Threads) {
        let Self { program, memory, processor } = self;
        match &schedule.traversal {
            Traversal::Dense => {
                let scratch = memory.storage.workspace.scratch;
                (dense::part(program, nest, schedule, part, *processor, scratch), Threads::for_dense(program, schedule))
            }
            Traversal::Fibres(walk) => {
                let stored = memory.walk(program, walk);
                (fibres::part(program, nest, schedule, part, *processor, &stored), Threads::for_walk(program, walk))
            }
            Traversal::Sections(sections) => {
                let matrix = sections::Matrix::request(program, memory, nest, schedule, sections, *processor);
                (matrix.part(program, part), Threads::for_sections(program, sections, &matrix.prefix))
            }
        }
    }
}
