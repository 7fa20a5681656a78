//! Draws the recorded trials whose compiled code a model is trained on or scored by.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use foretune_core::{Records, Trial, Verification, digest};
use foretune_model::CodeSample;

use super::audit::{IgnoredParameter, fastest_below_floor, ignored_parameters, log_time_ms};
use super::estimator::{CodeEstimator, CodeOutcome};
use super::source::CodeSource;
use crate::measure::database::current_program;
use crate::{Error, kernel_name};

/// The trials of each GPU that are compiled by default.
pub const DEFAULT_CODE_SAMPLES: usize = 250;
/// A task gets at least this many of them, since a model learns from the differences within a task.
const MIN_TASK_SAMPLES: usize = 32;
/// The samples are compiled in batches of this size, between which progress is reported.
const BATCH: usize = 32;

/// What [`sample_code`] found.
#[derive(Clone, Debug, Default)]
pub struct CodeSamples {
    pub samples: Vec<CodeSample>,
    /// The ids of the trials that cannot be of the kernel's source on their GPU. Nothing should be trained on them.
    pub unsound: HashSet<String>,
    /// What was left out, and why.
    pub notes: Vec<String>,
}

/// Compiles and analyses up to `count` uniformly drawn trials of the source's kernel on each GPU. `progress` is told the
/// number of samples so far.
///
/// GPUs that have recorded the same configurations get the same sample, so that those of one architecture share it.
pub fn sample_code(
    records: &Records,
    source: &CodeSource,
    count: usize,
    seed: u64,
    mut progress: impl FnMut(usize),
) -> Result<CodeSamples, Error> {
    let kernel_id = kernel_name(&source.kernel)?.id;
    let shuffled = |text: &str| digest([&seed.to_string(), text]);
    let mut by_device: BTreeMap<&str, Vec<Vec<&Trial>>> = BTreeMap::new();
    for (task, mut trials) in records.by_task() {
        trials.retain(|trial| trial.outcome.timing().is_some());
        if task.kernel_id == kernel_id && task.cpu_threads().is_none() && !trials.is_empty() {
            trials.sort_by_cached_key(|trial| shuffled(&trial.settings.key()));
            by_device.entry(records.device_name(task)).or_default().push(trials);
        }
    }

    if source.gpu.is_some() && by_device.len() > 1 {
        return Err(Error::SeveralGpus(by_device.into_keys().map(str::to_owned).collect()));
    }

    let mut found = CodeSamples::default();
    for (device, mut tasks) in by_device {
        tasks.sort_by_cached_key(|trials| shuffled(&trials[0].task.id()));
        let samples_before = found.samples.len();
        let mut unusable = Vec::new();
        for (position, trials) in tasks.iter().enumerate() {
            let wanted = count.saturating_sub(found.samples.len() - samples_before);
            let share = wanted.div_ceil(tasks.len() - position).max(MIN_TASK_SAMPLES).min(wanted);
            match (share > 0).then(|| found.add_task(trials, records, source, share, &mut progress)) {
                Some(Err(error)) if error.is_interruption() => return Err(error),
                Some(Err(error)) => unusable.push(error),
                Some(Ok(())) | None => {}
            }
        }
        found.notes.extend(unusable.first().map(|error| match tasks.len() {
            1 => format!("{device}: the code is not analysed: {error}"),
            total => format!(
                "{device}: the code of {} of {total} tasks is not analysed. For the first, {error}",
                unusable.len()
            ),
        }));
    }
    Ok(found)
}

impl CodeSamples {
    /// Adds up to `count` samples of one task, whose measured trials are in a random order.
    fn add_task(
        &mut self,
        trials: &[&Trial],
        records: &Records,
        source: &CodeSource,
        count: usize,
        progress: &mut impl FnMut(usize),
    ) -> Result<(), Error> {
        let workload = source.workload(trials, records)?;
        let mut estimator = CodeEstimator::open(&workload, &source.environment, None)?;
        let device = records.device_name(&trials[0].task);
        let (mut usable, outside): (Vec<&Trial>, Vec<_>) =
            trials.iter().partition(|trial| estimator.config_of(&trial.settings).is_ok());
        if let Some(cause) = outside.first().and_then(|trial| estimator.config_of(&trial.settings).err()) {
            self.notes.push(format!("{device}: {} trials are outside the kernel's space, and their code is not analysed. For the first, {cause}", outside.len()));
        }
        // Generated code keeps its schedule from version to version, but an edited source may do anything.
        if workload.expression().is_none() {
            let is_outdated = |trial: &mut &Trial| {
                trial.verification != Verification::Imported
                    && current_program(&workload, trial).is_some_and(|program| program != trial.program)
            };
            let outdated = usable.extract_if(.., is_outdated).count();
            self.notes.extend((outdated > 0).then(|| format!("{device}: {outdated} trials were measured before the source changed, and their code is not analysed")));
        }
        for IgnoredParameter { name, kept, factor } in ignored_parameters(&usable, &mut estimator)? {
            let foreign = Vec::from_iter(usable.extract_if(.., |trial| trial.settings.get(&name) != Some(&kept)));
            let reason = format!(
                "`{name}` does not change the compiled code, and yet changes the recorded times by a factor of {factor:.1}. Only those with {name}={kept} belong to this source"
            );
            self.reject(device, &foreign, &reason);
        }
        let unsampled = usable.split_off(count.min(usable.len()));

        let subject = Arc::new(estimator.subject.clone());
        let samples_before = self.samples.len();
        let mut failing = Vec::new();
        let mut too_fast = Vec::new();
        let mut unfollowed = Vec::new();
        for batch in usable.chunks(BATCH) {
            for (trial, outcome) in batch.iter().zip(estimator.estimate(batch.iter().map(|trial| &trial.settings))?) {
                let log_time_ms = log_time_ms(trial);
                match outcome {
                    CodeOutcome::Fails(failure) => failing.push((*trial, failure)),
                    CodeOutcome::NoEstimate(reason) => unfollowed.push(reason),
                    CodeOutcome::Estimated(estimate) if log_time_ms < estimate.floor_ms.ln() => {
                        too_fast.push((*trial, estimate.floor_ms))
                    }
                    CodeOutcome::Estimated(estimate) if estimate.profile.is_none() => {}
                    CodeOutcome::Estimated(estimate) => self.samples.push(CodeSample {
                        subject: subject.clone(),
                        features: estimate.features,
                        log_time_ms,
                    }),
                }
            }
            progress(self.samples.len());
        }

        self.notes.extend(unfollowed.first().map(|reason| {
            format!("{device}: {} sampled trials have no estimate. For the first, {reason}", unfollowed.len())
        }));
        // Another compiler may give a kernel fewer registers, so such a trial can still be sound.
        self.notes.extend(failing.first().map(|(trial, failure)| {
            format!("{device}: {} sampled trials have times, but their code fails here, and is not trained on. {} fails with {failure}", failing.len(), trial.settings)
        }));
        let is_wholly_unsound = 2 * too_fast.len() > usable.len();
        if !is_wholly_unsound {
            too_fast.extend(fastest_below_floor(unsampled, &mut estimator)?);
        }
        if let Some((trial, floor_ms)) = too_fast.first() {
            let example = format!(
                "{} took {:.3} ms, and cannot take less than {floor_ms:.3} ms",
                trial.settings,
                log_time_ms(trial).exp()
            );
            if is_wholly_unsound {
                self.samples.truncate(samples_before);
                self.reject(
                    device,
                    trials,
                    &format!(
                        "{} of {} sampled trials break the hardware's bounds: {example}",
                        too_fast.len(),
                        usable.len()
                    ),
                );
            } else {
                let unsound = Vec::from_iter(too_fast.iter().map(|(trial, _)| *trial));
                self.reject(device, &unsound, &format!("they break the hardware's bounds: {example}"));
            }
        }
        Ok(())
    }

    fn reject(&mut self, device: &str, trials: &[&Trial], reason: &str) {
        self.notes.push(format!("{device}: {} trials are left out, because {reason}", trials.len()));
        self.unsound.extend(trials.iter().map(|trial| trial.id.clone()));
    }
}
