//! Interprets one block of a launch, with all its warps.
//!
//! The `plan` says which instructions matter. Each `warp` follows the control flow, and `execute`s those on its `lanes`,
//! with `arithmetic`, `collective` and `memory` for their results. `requests` counts the accesses, with `banks` and
//! `cache`, and `extrapolation` shortens long loops.

mod arithmetic;
mod banks;
mod cache;
mod collective;
mod execute;
mod extrapolation;
mod lanes;
mod memory;
mod plan;
mod requests;
mod warp;

use self::cache::Cache;
use self::memory::Memory;
pub(crate) use self::plan::Plan;
pub(crate) use self::requests::Requests;
use self::warp::Warp;
use crate::NoEstimate;
use crate::counts::WARP_THREADS;
use crate::program::Program;
use crate::ptxas::MachineCode;

/// All that the blocks of a launch share.
pub(crate) struct Kernel<'k> {
    pub program: &'k Program<'k>,
    pub code: &'k MachineCode,
    pub plan: &'k Plan,
    /// The threads of a block along each axis.
    block: [u32; 3],
    /// A block's share of the L1 cache.
    cache_lines: f64,
    /// The machine instructions that one execution of each basic block issues.
    pub block_lengths: Vec<f64>,
}

/// What a block's warps share while they run.
struct BlockState<'k> {
    memory: Memory<'k>,
    cache: Cache,
    requests: Requests,
    steps: u64,
    max_steps: u64,
}

/// What one block did.
pub(crate) struct BlockTrace {
    pub requests: Requests,
    /// For each warp, how often it ran each basic block.
    pub executions: Vec<Vec<f64>>,
    /// The instructions that were interpreted.
    pub steps: u64,
}

impl<'k> Kernel<'k> {
    pub fn new(
        program: &'k Program<'k>,
        code: &'k MachineCode,
        plan: &'k Plan,
        block: [u32; 3],
        cache_lines: f64,
    ) -> Self {
        Self {
            program,
            code,
            plan,
            block,
            cache_lines,
            block_lengths: code.issued.iter().map(|counts| counts.instructions()).collect(),
        }
    }

    fn block_threads(&self) -> u64 {
        self.block.iter().map(|extent| u64::from(*extent)).product()
    }

    /// Runs the block of this index. Its warps take turns, one iteration at a time, so that they use the cache as they
    /// would side by side.
    pub fn run_block(&self, block_index: [u32; 3], max_steps: u64) -> Result<BlockTrace, NoEstimate> {
        let layout = &self.program.layout;
        let mut state = BlockState {
            memory: Memory::new(layout),
            cache: Cache::new(self.cache_lines),
            requests: Requests::new(layout.regions.len()),
            steps: 0,
            max_steps,
        };
        let warp_count = (self.block_threads() as usize).div_ceil(WARP_THREADS);
        let mut warps = Vec::from_iter((0..warp_count).map(|index| Warp::new(self, block_index, index)));
        while !warps.iter().all(Warp::has_ended) {
            if warps.iter().all(|warp| warp.is_at_barrier || warp.has_ended()) {
                warps.iter_mut().for_each(|warp| warp.is_at_barrier = false);
            }
            warps.iter_mut().filter(|warp| !warp.is_at_barrier).try_for_each(|warp| warp.run(&mut state))?;
        }
        let executions = warps.into_iter().map(|warp| warp.executions).collect();
        Ok(BlockTrace { requests: state.requests, executions, steps: state.steps })
    }
}
