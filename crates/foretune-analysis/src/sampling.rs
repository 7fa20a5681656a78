//! Chooses the blocks to interpret, and how many of the grid's blocks each stands for.
//!
//! The grid is cut into strata: along each axis, the last block and the others. Where branches depend on the data, the
//! first blocks get strata of their own too, since the longest rows of a sparse matrix often come first.

use std::ops::Range;

use crate::NoEstimate;
use crate::hot_spots::suspected_blocks;
use crate::interpreter::{BlockTrace, Kernel};

/// The analysis gives up after interpreting this many instructions, which takes about a second.
const MAX_STEPS: u64 = 20_000_000;
/// After one block of each stratum, fewer than `samples` further ones are taken, and none beyond `steps` in all.
const REGULAR_EFFORT: Effort = Effort { samples: 3, steps: 100_000 };
const IRREGULAR_EFFORT: Effort = Effort { samples: 96, steps: 400_000 };
/// Where the work follows a shape in the grid, such as a mask or a fractal, many blocks may have none of it.
const SHAPED_EFFORT: Effort = Effort { samples: 192, steps: 5_000_000 };
/// Two blocks of one stratum show such a shape if their lengths differ by more than this factor.
const SHAPE_FACTOR: f64 = 1.25;
/// Each of the first strata is this many times as long as the one before, and together they stay within this share.
const HEAD_GROWTH: u32 = 4;
const HEAD_DIVISOR: u32 = 8;
/// The fractional parts of the multiples of these irrational numbers spread evenly over a cube, however many are taken.
const SPREADING_STEPS: [f64; 3] = [0.618_034, 0.754_878, 0.569_840];

struct Effort {
    samples: usize,
    steps: u64,
}

/// An interpreted block.
pub(crate) struct Sample {
    pub trace: BlockTrace,
    /// The number of blocks that it stands for.
    pub blocks: f64,
    /// Samples with equal groups come from the same rows of the grid, and so run at about the same time.
    pub group: usize,
}

struct Stratum {
    ranges: [Range<u32>; 3],
    group: usize,
}

impl Stratum {
    fn blocks(&self) -> u128 {
        self.ranges.iter().map(|range| range.len() as u128).product()
    }

    /// The block of the stratum's sample of this number. The first is at its centre.
    fn block(&self, number: usize) -> [u32; 3] {
        [0, 1, 2].map(|axis| {
            let share = (0.5 + number as f64 * SPREADING_STEPS[axis]).fract();
            self.ranges[axis].start + (share * self.ranges[axis].len() as f64) as u32
        })
    }
}

/// Cuts an axis of this many blocks into ranges.
fn cut(blocks: u32, separates_head: bool) -> Vec<Range<u32>> {
    let head = std::iter::successors(Some(1), |end: &u32| end.checked_mul(HEAD_GROWTH));
    let head = head.take_while(|end| separates_head && *end <= (blocks / HEAD_DIVISOR).max(1) && *end < blocks);
    let bounds = Vec::from_iter([0].into_iter().chain(head).chain([blocks - 1, blocks]));
    bounds.windows(2).map(|pair| pair[0]..pair[1]).filter(|range| !range.is_empty()).collect()
}

pub(crate) fn sample_blocks(kernel: &Kernel<'_>, grid: [u32; 3]) -> Result<Vec<Sample>, NoEstimate> {
    let is_irregular = kernel.plan.has_data_dependent_branches;
    let layers =
        cut(grid[2], false).into_iter().flat_map(|z| cut(grid[1], false).into_iter().map(move |y| (y, z.clone())));
    let mut strata = Vec::new();
    for (group, (y, z)) in layers.enumerate() {
        strata.extend(
            cut(grid[0], is_irregular).into_iter().map(|x| Stratum { ranges: [x, y.clone(), z.clone()], group }),
        );
    }
    strata.sort_by_key(|stratum| std::cmp::Reverse(stratum.blocks()));

    let mut steps = 0;
    let mut traces = Vec::new();
    for stratum in &strata {
        let trace = kernel.run_block(stratum.block(0), MAX_STEPS - steps)?;
        steps += trace.steps;
        traces.push(vec![trace]);
    }
    let mut effort = match (is_irregular, kernel.plan.has_floating_point_branches) {
        (true, _) => IRREGULAR_EFFORT,
        (false, true) => SHAPED_EFFORT,
        (false, false) => REGULAR_EFFORT,
    };
    // Each further sample goes to the stratum whose samples each stand for the most instructions.
    for count in 1.. {
        if count >= effort.samples {
            break;
        }
        let work = |index: &usize| {
            strata[*index].blocks() * u128::from(traces[*index][0].steps) / traces[*index].len() as u128
        };
        let open = (0..strata.len()).filter(|index| (traces[*index].len() as u128) < strata[*index].blocks());
        let Some(index) = open.max_by_key(work).filter(|index| steps + traces[*index][0].steps <= effort.steps) else {
            break;
        };
        let trace = kernel.run_block(strata[index].block(traces[index].len()), MAX_STEPS - steps)?;
        steps += trace.steps;
        if !is_irregular && (trace.steps as f64 / traces[index][0].steps as f64).ln().abs() > SHAPE_FACTOR.ln() {
            effort = SHAPED_EFFORT;
        }
        traces[index].push(trace);
    }
    let suspects = if is_irregular { suspected_blocks(kernel.program, &traces[0][0], grid[0]) } else { Vec::new() };
    let mut samples = Vec::new();
    for x in suspects {
        let trace = kernel.run_block([x, 0, 0], MAX_STEPS - steps)?;
        steps += trace.steps;
        // It was not drawn at random, so it counts only as a candidate for the longest block.
        samples.push(Sample { trace, blocks: 0.0, group: 0 });
    }
    let drawn = strata.iter().zip(traces).flat_map(|(stratum, traces)| {
        let blocks = stratum.blocks() as f64 / traces.len() as f64;
        traces.into_iter().map(move |trace| Sample { trace, blocks, group: stratum.group })
    });
    samples.extend(drawn);
    Ok(samples)
}
