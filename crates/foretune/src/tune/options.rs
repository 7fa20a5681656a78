//! The options of a tuning run.

use std::num::NonZeroU64;
use std::time::Duration;

use foretune_model::Model;
use foretune_search::StrategyKind;

use super::prior::Prior;

/// The number of runs that one preparation is taken to serve.
pub const DEFAULT_CALLS: NonZeroU64 = NonZeroU64::new(5000).unwrap();

/// How [`tune`](crate::tune()) searches.
#[derive(Clone, Copy, Debug, Default)]
pub struct TuneOptions<'a> {
    /// The number of new trials. Stored ones are free. Without a budget, the search ends when further gain is unlikely.
    pub budget: Option<usize>,
    /// The time limit of the search. Learning comes before the search, and the re-measurement after it.
    pub time: Option<Duration>,
    /// The search minimises the time of one preparation plus this many runs. The default is [`DEFAULT_CALLS`].
    pub calls: Option<NonZeroU64>,
    pub strategy: StrategyKind,
    /// On CUDA, the most configurations that are compiled and analysed to choose what to measure. By default that
    /// follows from the budget, or from what compiling and measuring cost. With 0, no code is analysed.
    pub compiles: Option<usize>,
    /// The cost model. Without one, the search starts from the analytical estimate and learns during the run.
    pub model: Option<&'a Model>,
    /// Records to train a model on first, or to fine-tune the given one on.
    pub priors: &'a [Prior],
    /// Do not learn first from the dataset's trials of the kernel on other devices and inputs.
    pub learns_only_during_run: bool,
    /// Draw on no stored trial.
    pub isolated: bool,
    pub seed: u64,
    /// Also time the vendor's library beside the winner, or on a CPU that has none, the plain loop.
    pub compare: bool,
}
