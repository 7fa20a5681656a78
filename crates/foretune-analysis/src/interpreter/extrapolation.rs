//! Extrapolates long loops.
//!
//! A warp runs a loop's first iterations in full. If the counters, and the comparisons that end the loop, then advance
//! in equal steps, it is known how many iterations remain before any thread leaves. The warp runs a few of those, gives
//! them the weight of the rest, and moves its counters over the gaps.

use std::array::from_fn;
use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use super::lanes::{Lanes, Mask, Registers, lanes_in};
use super::plan::Needs;
use crate::NoEstimate;
use crate::counts::WARP_THREADS;
use crate::program::{Arithmetic, Instruction, Loop, Operation, Program, Register, Type};
use crate::ptx::StateSpace;

/// Equal steps are judged from this many consecutive iterations.
const PROBED_ITERATIONS: usize = 3;
/// Fewer remaining iterations than this are run in full.
const MIN_EXTRAPOLATED_ITERATIONS: u64 = 5;
/// A loop that stores what later addresses or branches read is run in full up to this length. A longer one has written
/// all of a block's shared memory by then.
const MAX_STAGING_ITERATIONS: u64 = 2048;
/// A window of iterations has about this many instructions, so that a short body shows how its loads use whole sectors.
const WINDOW_INSTRUCTIONS: usize = 128;
const MAX_WINDOW_ITERATIONS: usize = 8;

/// The left side of a comparison less its right side, for each thread.
pub(super) type Margins = [i64; WARP_THREADS];

/// A register whose value passes from one iteration to the next.
struct Carried {
    register: Register,
    value_type: Type,
    /// Whether the length of this loop or of a later one depends on it.
    decides_exit: bool,
}

/// What is known of a loop before it runs.
pub(super) struct LoopPlan {
    /// The indices of the comparisons that its exits depend on. There are none if it cannot be extrapolated.
    pub comparisons: Vec<usize>,
    carried: Vec<Carried>,
    /// The number of consecutive iterations that are weighted together.
    window: u64,
    /// Fewer remaining iterations than this are run in full.
    min_extrapolated: u64,
}

impl LoopPlan {
    pub fn new(program: &Program<'_>, body: &Loop, needs: &Needs<'_>) -> Result<Self, NoEstimate> {
        let flow = &program.flow;
        let is_inside = |index: usize| body.blocks.contains(&program.block_of[index]);
        let slice = program.backward_slice(exit_predicates(program, body), is_inside);
        let later_loops = flow.loops.iter().filter(|other| other.blocks.start() > body.blocks.end());
        let mut deciding =
            program.backward_slice(later_loops.flat_map(|later| exit_predicates(program, later)), |_| true);
        deciding.retain(|index| is_inside(*index));
        deciding.extend(&slice);
        let sliced = || slice.iter().map(|index| &program.instructions[*index]);
        let is_counter_update = |instruction: &Instruction<'_>| matches!(instruction.operation, Operation::Atomic(access, Some(Arithmetic::Add)) if access.space != Some(StateSpace::Shared));
        if sliced().any(is_counter_update) {
            return Err(NoEstimate::WorkQueue(body.label.clone()));
        }

        let varies = |register: Register| program.definitions[register].iter().copied().any(is_inside);
        let runs_always = unconditional_blocks(program, body);
        let is_regular = |index: &usize| {
            let instruction = &program.instructions[*index];
            let reads_changing_data =
                instruction.reads_memory() && (instruction.writes_memory() || instruction.inputs().any(varies));
            !reads_changing_data
                && instruction.guard.is_none()
                && runs_always[program.block_of[*index] - body.blocks.start()]
        };
        let is_comparison = |index: &usize| matches!(program.instructions[*index].operation, Operation::Compare(..));
        let can_extrapolate = deciding.iter().all(is_regular);

        let mut carried: Vec<Carried> = Vec::new();
        for index in flow.instructions_in(body.blocks.clone()).filter(|_| can_extrapolate) {
            let instruction = &program.instructions[index];
            for register in instruction.destinations.iter().copied().filter(|register| needs.registers[*register]) {
                let is_set_before = program.definitions[register]
                    .iter()
                    .any(|earlier| program.block_of[*earlier] < *body.blocks.start());
                if is_set_before && carried.iter().all(|known| known.register != register) {
                    carried.push(Carried {
                        register,
                        value_type: instruction.result_type(),
                        decides_exit: deciding.contains(&index),
                    });
                }
            }
        }
        let length = flow.instructions_in(body.blocks.clone()).count().max(1);
        let window = if body.is_innermost {
            (WINDOW_INSTRUCTIONS / length).next_power_of_two().min(MAX_WINDOW_ITERATIONS)
        } else {
            1
        };
        let comparisons = slice.iter().copied().filter(|index| can_extrapolate && is_comparison(index)).collect();
        let is_staging = stores_for_later_loads(program, needs, is_inside);
        let min_extrapolated = if is_staging { MAX_STAGING_ITERATIONS } else { MIN_EXTRAPOLATED_ITERATIONS };
        Ok(Self { comparisons, carried, window: window as u64, min_extrapolated })
    }
}

/// The predicates of the branches by which a thread may leave a loop.
fn exit_predicates(program: &Program<'_>, body: &Loop) -> Vec<Register> {
    let leaves = |block: &usize| {
        let ends_thread = program.terminator(*block).is_some_and(|last| last.operation == Operation::Exit);
        ends_thread || program.flow.blocks[*block].successors().any(|successor| !body.blocks.contains(&successor))
    };
    body.blocks.clone().filter(leaves).filter_map(|block| Some(program.terminator(block)?.guard?.predicate)).collect()
}

/// Whether a loop stores to shared or local memory, and a needed load outside it may read that.
fn stores_for_later_loads(program: &Program<'_>, needs: &Needs<'_>, is_inside: impl Fn(usize) -> bool) -> bool {
    [StateSpace::Shared, StateSpace::Local].into_iter().any(|space| {
        let needed =
            || program.reachable().filter(|(index, access)| needs.instructions[*index] && access.may_access(space));
        needed().any(|(index, access)| is_inside(index) && access.writes_memory())
            && needed().any(|(index, access)| !is_inside(index) && access.reads_memory())
    })
}

/// For each of a loop's blocks, whether every complete iteration passes through it.
fn unconditional_blocks(program: &Program<'_>, body: &Loop) -> Vec<bool> {
    let mut furthest_target = 0;
    let runs_always = |block: usize| {
        let is_bypassed = furthest_target > block;
        let targets = program.flow.blocks[block].successors().filter(|successor| body.blocks.contains(successor));
        furthest_target = targets.fold(furthest_target, usize::max);
        !is_bypassed
    };
    body.blocks.clone().map(runs_always).collect()
}

/// Works out a comparison's margins. Those of floating-point numbers are only good for telling that nothing changes.
pub(super) fn margins(value_type: Type, left: &Lanes, right: &Lanes) -> Margins {
    from_fn(|lane| value_type.extend(left[lane]).wrapping_sub(value_type.extend(right[lane])) as i64)
}

/// The state at the end of an iteration.
struct Snapshot {
    carried: Vec<Lanes>,
    margins: Vec<Margins>,
}

/// One iteration that is run in the midst of an extrapolation.
struct Iteration {
    skipped_before: u64,
    weight: f64,
}

/// One warp's pass through a loop.
pub(super) struct LoopRun {
    pub index: usize,
    /// The iterations that have been run.
    pub iterations: u64,
    /// The weight of the code around the loop, and that of the current iteration.
    pub outer_weight: f64,
    pub weight: f64,
    mask: Mask,
    snapshots: VecDeque<Snapshot>,
    /// The carried registers that advance in equal steps, with those steps.
    strides: Vec<(Register, Lanes)>,
    schedule: VecDeque<Iteration>,
}

impl LoopRun {
    pub fn new(index: usize, outer_weight: f64) -> Self {
        Self {
            index,
            iterations: 0,
            outer_weight,
            weight: outer_weight,
            mask: 0,
            snapshots: VecDeque::new(),
            strides: Vec::new(),
            schedule: VecDeque::new(),
        }
    }

    /// Prepares the next iteration of the threads in `mask`. `margins` has the last ones of each comparison. It returns
    /// whether any iterations were skipped.
    pub fn advance(
        &mut self,
        program: &Program<'_>,
        plan: &LoopPlan,
        mask: Mask,
        registers: &mut Registers<'_>,
        margins: &FxHashMap<usize, Margins>,
    ) -> bool {
        self.iterations += 1;
        if plan.comparisons.is_empty() {
            return false;
        }
        if std::mem::replace(&mut self.mask, mask) != mask {
            self.snapshots.clear();
            self.schedule.clear();
        }
        if self.schedule.is_empty() {
            self.snapshots.push_back(Snapshot {
                carried: plan.carried.iter().map(|carried| *registers.get(carried.register)).collect(),
                margins: plan.comparisons.iter().map(|index| margins.get(index).copied().unwrap_or_default()).collect(),
            });
        }
        if self.snapshots.len() == PROBED_ITERATIONS {
            let remaining = self.remaining_iterations(program, plan).filter(|count| *count >= plan.min_extrapolated);
            match remaining.zip(remaining.and_then(|_| self.find_strides(plan))) {
                Some((remaining, strides)) => {
                    self.schedule = schedule(remaining, plan.window);
                    self.strides = strides;
                    self.snapshots.clear();
                }
                None => _ = self.snapshots.pop_front(),
            }
        }
        let Iteration { skipped_before, weight } =
            self.schedule.pop_front().unwrap_or(Iteration { skipped_before: 0, weight: 1.0 });
        self.weight = self.outer_weight * weight;
        for (register, strides) in self.strides.iter().filter(|_| skipped_before > 0) {
            let values = registers.get(*register);
            let advanced = from_fn(|lane| values[lane].wrapping_add(strides[lane].wrapping_mul(skipped_before)));
            registers.write(*register, &advanced, mask);
        }
        skipped_before > 0
    }

    /// The number of further iterations in which no comparison changes its result for any thread, if that is finite.
    fn remaining_iterations(&self, program: &Program<'_>, plan: &LoopPlan) -> Option<u64> {
        let mut remaining = None;
        for (position, index) in plan.comparisons.iter().enumerate() {
            let is_float = program.instructions[*index].value_type.is_float();
            for lane in lanes_in(self.mask) {
                let [first, second, last] = [0, 1, 2].map(|age| self.snapshots[age].margins[position][lane]);
                let slope = last.wrapping_sub(second);
                if slope != second.wrapping_sub(first) || (is_float && slope != 0) {
                    return None;
                }
                if slope != 0 && last.signum() != slope.signum() {
                    let safe = last.unsigned_abs().saturating_sub(1) / slope.unsigned_abs();
                    remaining = Some(remaining.map_or(safe, |fewest: u64| fewest.min(safe)));
                }
            }
        }
        remaining
    }

    /// The steps of the carried registers that advance evenly, provided that all those that decide an exit do.
    fn find_strides(&self, plan: &LoopPlan) -> Option<Vec<(Register, Lanes)>> {
        let mut strides = Vec::new();
        for (position, carried) in plan.carried.iter().enumerate() {
            let [first, second, last] = [0, 1, 2].map(|age| &self.snapshots[age].carried[position]);
            let step: Lanes = from_fn(|lane| last[lane].wrapping_sub(second[lane]) & carried.value_type.mask());
            let is_even = lanes_in(self.mask).all(|lane| {
                let earlier_step = second[lane].wrapping_sub(first[lane]) & carried.value_type.mask();
                earlier_step == step[lane] && (step[lane] == 0 || !carried.value_type.is_float())
            });
            if is_even {
                strides.push((carried.register, step));
            } else if carried.decides_exit {
                return None;
            }
        }
        Some(strides)
    }
}

/// Spreads one or two windows evenly over the remaining iterations. Each follows one iteration that warms the cache.
fn schedule(remaining: u64, window: u64) -> VecDeque<Iteration> {
    let window = window.min(1 << (remaining / 4).ilog2());
    let windows = if remaining >= 8 * (1 + window) { 2 } else { 1 };
    let skipped = remaining - windows * (1 + window);
    let weight = 1.0 + skipped as f64 / (windows * window) as f64;
    let half_gap = skipped / (2 * windows);
    let mut iterations = VecDeque::new();
    for position in 0..windows {
        iterations
            .push_back(Iteration { skipped_before: if position == 0 { half_gap } else { 2 * half_gap }, weight: 1.0 });
        iterations.extend((0..window).map(|_| Iteration { skipped_before: 0, weight }));
    }
    iterations.push_back(Iteration { skipped_before: skipped - (2 * windows - 1) * half_gap, weight: 1.0 });
    iterations
}
