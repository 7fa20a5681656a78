//! The estimate of a call, which may be several launches.

use foretune_core::Features;
use strum::VariantArray;

use super::demand::{LaunchContext, Unit};
use super::memory::DramShares;
use super::waves::Timeline;
use super::{GpuModel, LaunchRefusal, Profile, features};
use crate::Analysis;

/// What each launch adds to a call, when launches follow one another closely.
pub(super) const LAUNCH_MS: f64 = 0.001;
/// No clock, and no compiler that is better than the model of ptxas, makes a kernel faster than its arithmetic or its
/// memory allows by this factor.
const FLOOR_MARGIN: f64 = 3.0;

#[derive(Clone, Debug)]
pub struct Estimate {
    pub time_ms: f64,
    /// A recorded time below this cannot be of this code on this GPU.
    pub floor_ms: f64,
    /// The profile of the longest launch. A call that launches nothing has none.
    pub profile: Option<Profile>,
    /// The counts and the GPU, as the cost model reads them.
    pub features: Features,
}

impl GpuModel {
    /// Estimates the time of these launches, one after the other.
    pub fn estimate(&self, launches: &[Analysis]) -> Result<Estimate, LaunchRefusal> {
        let timed = launches.iter().map(|analysis| {
            let occupancy = self.architecture.occupancy(analysis)?;
            let concurrent_blocks = analysis.blocks().min(occupancy.blocks as f64 * self.multiprocessors);
            let context = LaunchContext {
                analysis,
                gpu: self,
                occupancy,
                dram: DramShares::new(analysis, self, concurrent_blocks),
            };
            let timeline = context.timeline();
            Ok((context, timeline))
        });
        let timed = timed.collect::<Result<Vec<_>, _>>()?;
        let time_ms = LAUNCH_MS * launches.len().max(1) as f64
            + self.milliseconds(timed.iter().map(|(_, timeline)| timeline.cycles).sum());
        let floor_cycles: f64 = timed.iter().map(|(context, timeline)| floor_cycles(context, timeline)).sum();
        let longest = timed.iter().max_by(|(_, left), (_, right)| left.cycles.total_cmp(&right.cycles));
        let profile = longest.map(|(context, timeline)| Profile::new(context, timeline));
        let features = longest
            .zip(profile.as_ref())
            .map(|((context, timeline), profile)| features::of(context, timeline, profile, time_ms));
        Ok(Estimate {
            time_ms,
            floor_ms: self.milliseconds(floor_cycles) / FLOOR_MARGIN,
            profile,
            features: features.unwrap_or_default(),
        })
    }
}

/// The cycles that the arithmetic, or else the unavoidable traffic to DRAM, takes by itself.
fn floor_cycles(context: &LaunchContext<'_>, timeline: &Timeline) -> f64 {
    let arithmetic = Unit::VARIANTS.iter().zip(&timeline.busy).filter(|(unit, _)| unit.is_per_scheduler());
    arithmetic
        .map(|(_, cycles)| *cycles)
        .fold(context.dram.unavoidable_bytes / context.gpu.dram_bytes_per_cycle(), f64::max)
}
