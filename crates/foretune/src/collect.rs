//! Filling the dataset with trials to train on.

use std::collections::HashSet;
use std::sync::atomic::Ordering;

use foretune_core::{Failure, Trial, digest};
use foretune_measure::Device;
use foretune_model::Model;
use foretune_search::{Mixed, Strategy, StrategyKind};

use crate::run::{Limits, Run, in_space};
use crate::{Environment, Error, Event, FailureCount, Request, Workload, count_failures};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::Display, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "lowercase")]
pub enum Sampling {
    /// The default configuration, and then uniform and promising ones in equal numbers.
    #[default]
    Mixed,
    Uniform,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct CollectOptions<'a> {
    /// Distinct configurations for each input, counting failed and stored ones.
    pub samples: usize,
    pub sampling: Sampling,
    /// Says which configurations are promising.
    pub model: Option<&'a Model>,
    pub seed: u64,
}

#[derive(Debug, Default)]
pub struct CollectReport {
    pub inputs: usize,
    pub stored_trials: usize,
    pub new_trials: usize,
    /// Among the new trials.
    pub failures: Vec<FailureCount>,
    /// Why some inputs of a folder were passed over.
    pub skipped: Vec<Error>,
    pub interrupted: bool,
}

/// Measures until each input has enough trials. The sparse input may be a folder.
pub fn collect(
    request: &Request,
    device: &Device,
    environment: &Environment,
    options: &CollectOptions<'_>,
    mut observe: impl FnMut(Event<'_>),
) -> Result<CollectReport, Error> {
    let resolved = request.resolve()?;
    let sources = resolved.source.expand()?;
    observe(Event::Inputs(sources.len()));
    let (mut report, mut failures) = (CollectReport::default(), Vec::<Failure>::new());
    let stopped = || environment.stop.load(Ordering::Relaxed);
    for source in sources.iter().take_while(|_| !stopped()) {
        match resolved.load(source, device).and_then(|workload| fill(&workload, environment, options, &mut observe)) {
            Ok((stored, trials)) => {
                report.inputs += 1;
                report.stored_trials += stored;
                report.new_trials += trials.len();
                failures.extend(trials.iter().filter_map(|trial| trial.outcome.failure().cloned()));
                observe(Event::Finished);
            }
            Err(error) if error.is_interruption() => {}
            Err(error) if error.concerns_one_input() && *source != resolved.source => {
                observe(Event::Skipped(&error));
                report.skipped.push(error);
            }
            Err(error) => return Err(error),
        }
    }
    Ok(CollectReport { failures: count_failures(&failures), interrupted: stopped(), ..report })
}

/// Returns how many configurations were stored already, and the new trials.
fn fill(
    workload: &Workload,
    environment: &Environment,
    options: &CollectOptions<'_>,
    observe: &mut dyn FnMut(Event<'_>),
) -> Result<(usize, Vec<Trial>), Error> {
    let earlier = environment.dataset.trials_of(&workload.task)?;
    let stored = earlier.iter().map(|trial| trial.settings.key()).collect::<HashSet<_>>().len();
    observe(Event::Started { workload, stored });
    if stored >= options.samples {
        return Ok((stored, Vec::new()));
    }
    let mut run = Run::open(workload, environment, options.seed, true)?;
    in_space(workload, earlier).into_iter().for_each(|(config, trial)| run.adopt(config, trial.outcome));

    // Each input gets other configurations, so that together they cover the space.
    let mixed = digest([&options.seed.to_string(), &workload.input.id, &workload.task.label()]);
    let (space, seed) = (workload.space(), u64::from_str_radix(&mixed[..16], 16).expect("a digest is hexadecimal"));
    let (first, mut strategy): (_, Box<dyn Strategy>) = match options.sampling {
        Sampling::Mixed => (Some(workload.design.default_config()), Box::new(Mixed::new(space, seed))),
        Sampling::Uniform => (None, StrategyKind::Random.start(space, seed)),
    };
    let limits = Limits { trials: options.samples - stored, until: None };
    run.search(first, &mut *strategy, &mut workload.surrogate(options.model), limits, observe)?;
    Ok((stored, run.close()?))
}
