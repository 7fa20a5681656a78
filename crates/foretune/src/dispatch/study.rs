//! The steps of a dispatch: tuning each sample, cross-evaluating the winners, and reporting what was chosen.

use foretune_core::Selection;
use foretune_measure::MeasureError;
use foretune_model::Model;

use super::borders::borders;
use super::cross_evaluation::{Candidate, CrossEvaluation, Evaluation, StoredOutcomes};
use super::export::Exporter;
use super::features::{SelectorFeature, selector_features};
use super::samples::{Sample, Sampler};
use super::selection::{MAX_SLOWDOWN, SlowdownTable, VariantSelection};
use super::{DispatchOptions, DispatchReport, Rejected, SampleReport, Slowdown, VariantReport};
use crate::event::Observer;
use crate::measure::context::{MeasureContext, on_one_worker};
use crate::measure::database::{TrialIds, reusable_trials};
use crate::tune::limits::UNATTENDED_DISTURBANCES;
use crate::tune::{learn_before_search, search_from};
use crate::{Environment, Error, Event, Exported, StopReason, TuneOptions, Workload, count_failures};

/// The model is trained before the first search, and again only once there have been this many.
const SEARCHES_BEFORE_RETRAINING: usize = 4;

/// The samples so far, and all that is known of them.
pub(super) struct Study<'a> {
    sampler: Sampler<'a>,
    environment: &'a Environment,
    options: &'a DispatchOptions<'a>,
    /// The ranged sizes that `prepare` takes.
    size_names: Vec<String>,
    generality: Generality,
    samples: Vec<Sample>,
    /// For each sample, its name.
    names: Vec<String>,
    /// For each sample that has been cross-evaluated, the features that a selector may test.
    features: Vec<Vec<SelectorFeature>>,
    cross_evaluation: CrossEvaluation,
    /// The model that was last trained on the earlier samples.
    trained: Option<Model>,
    /// The number of searches that had any budget left.
    searches: usize,
    new_trials: usize,
    stored_trials: usize,
}

/// How the candidates are found that may take every input.
enum Generality {
    /// The kernel knows which of its configurations fit every input.
    Known,
    /// They are those that fit the most of the samples, and of these workloads at irregular sizes.
    Tested(Vec<Workload>),
}

/// The slowdowns of the candidates that may be exported.
struct Eligible<'a> {
    table: SlowdownTable,
    /// The candidate of each of the table's columns.
    candidates: Vec<&'a Candidate>,
}

impl<'a> Study<'a> {
    /// `example` is the workload of one of the `initial` samples, none of which is added yet.
    pub fn new(
        sampler: Sampler<'a>,
        environment: &'a Environment,
        options: &'a DispatchOptions<'a>,
        initial: &[Sample],
        example: &Workload,
    ) -> Result<Self, Error> {
        // The sparse operand's sizes are arguments of `prepare` already.
        let ranged = options.ranges.iter().map(|(name, _)| name);
        let size_names = ranged.filter(|name| example.task.sizes.contains_key(*name)).cloned().collect();
        let mut cross_evaluation = CrossEvaluation::default();
        let generality = if example.kernel.fallback_config().is_some() {
            Generality::Known
        } else {
            let irregular = sampler.odd_sized_workloads(initial);
            irregular.iter().try_for_each(|workload| cross_evaluation.add_default(workload))?;
            Generality::Tested(irregular)
        };
        cross_evaluation.add_default(example)?;
        Ok(Self {
            sampler,
            environment,
            options,
            size_names,
            generality,
            samples: Vec::new(),
            names: Vec::new(),
            features: Vec::new(),
            cross_evaluation,
            trained: None,
            searches: 0,
            new_trials: 0,
            stored_trials: 0,
        })
    }

    /// Tunes on new samples, and then evaluates every candidate on every sample that it has not met.
    pub fn add_samples(&mut self, samples: Vec<Sample>, observe: &mut Observer<'_>) -> Result<(), Error> {
        observe(Event::Inputs(self.samples.len() + samples.len()));
        for sample in samples {
            let workload = self.sampler.load(&sample)?;
            if sample.derived.is_none() {
                self.tune(&workload, observe)?;
            }
            self.names.push(self.sampler.name(&sample, &workload));
            self.samples.push(sample);
        }
        for sample in 0..self.samples.len() {
            if self.cross_evaluation.is_incomplete(sample) {
                self.cross_evaluate(sample, observe)?;
            }
        }
        Ok(())
    }

    /// Searches on the workload of the sample that is about to be added, and makes its winners candidates.
    fn tune(&mut self, workload: &Workload, observe: &mut Observer<'_>) -> Result<(), Error> {
        let DispatchOptions { budget, calls, model, learns_only_during_run, isolated, seed, .. } = *self.options;
        let stored = if isolated { Vec::new() } else { reusable_trials(workload, self.environment)? };
        let budget = budget.get().saturating_sub(stored.len());
        let options = TuneOptions {
            budget: Some(budget),
            calls: Some(calls),
            model,
            learns_only_during_run,
            isolated,
            seed,
            ..TuneOptions::default()
        };
        if budget > 0 {
            // Learning takes seconds, so it is done again only when there is twice as much to learn from.
            if self.searches == 0 || (self.searches >= SEARCHES_BEFORE_RETRAINING && self.searches.is_power_of_two()) {
                let (trained, learned) = learn_before_search(workload, self.environment, &options, &stored)?;
                self.trained = trained;
                observe(Event::Learned(&learned));
            }
            self.searches += 1;
        }
        self.stored_trials += stored.len();

        let options = TuneOptions { model: self.trained.as_ref().or(model), ..options };
        let context = MeasureContext::open(workload, self.environment, seed, TrialIds::PerRun)?;
        let strategy = options.strategy.start(workload.space(), options.seed);
        let (history, stop_reason) =
            search_from(&context, &options, strategy, stored, UNATTENDED_DISTURBANCES, observe)?;
        context.close()?;
        self.new_trials += history.trials.len();
        if stop_reason == StopReason::Interrupted {
            return Err(MeasureError::Interrupted.into());
        }
        if stop_reason == StopReason::Disturbed
            && (history.has_too_many_disturbances(UNATTENDED_DISTURBANCES) || history.outcomes.is_empty())
            && let Some(error) = history.disturbance_error()
        {
            return Err(error);
        }
        if history.best_ratio.is_none() {
            return Err(history.no_winner_error());
        }
        self.cross_evaluation.add_winners(self.samples.len(), workload, &history)
    }

    /// Evaluates the new candidates on a sample. The first time, it also works out the sample's features.
    fn cross_evaluate(&mut self, sample: usize, observe: &mut Observer<'_>) -> Result<(), Error> {
        let DispatchOptions { calls, isolated, seed, .. } = *self.options;
        let environment = CrossEvaluation::environment(self.environment);
        let workload = self.sampler.load(&self.samples[sample])?;
        let stored = if isolated { StoredOutcomes::default() } else { StoredOutcomes::read(&workload, &environment)? };
        let mut context = MeasureContext::open(&workload, &environment, seed, TrialIds::PerRun)?;
        if sample == self.features.len() {
            let statistics = match workload.search_task().and_then(|search_task| search_task.statistics()) {
                Some(function) => {
                    on_one_worker(|| Ok(context.runner.compute_scalars(&function, &environment.stop)?))?
                }
                None => Default::default(),
            };
            self.features.push(selector_features(&workload, &self.size_names, statistics));
        }
        let evaluated = self.cross_evaluation.evaluate(sample, &mut context, &stored, calls, observe);
        context.close().and(evaluated)
    }

    /// The candidates that ran on some sample and failed on none, with their slowdowns.
    fn eligible(&self) -> Result<Eligible<'_>, Error> {
        let CrossEvaluation { candidates, evaluations, .. } = &self.cross_evaluation;
        let is_eligible = |&index: &usize| {
            evaluations.iter().any(|row| row[index].ratio().is_some()) && self.cross_evaluation.failure(index).is_none()
        };
        let indices = Vec::from_iter((0..candidates.len()).filter(is_eligible));
        let slowdowns = |row: &Vec<Evaluation>| {
            let best = indices.iter().filter_map(|&index| row[index].ratio()).fold(f64::INFINITY, f64::min);
            let slowdown = |&index: &usize| match &row[index] {
                Evaluation::TimedOut => Some(MAX_SLOWDOWN),
                evaluation => evaluation.ratio().map(|ratio| ratio / best),
            };
            indices.iter().map(slowdown).collect()
        };
        let coverages = Vec::from_iter(indices.iter().map(|&index| self.coverage(index)));
        let Some(widest) = coverages.iter().copied().max().filter(|widest| *widest > 0) else {
            let failures = (0..candidates.len()).filter_map(|index| self.cross_evaluation.failure(index));
            return Err(Error::NoGeneralVariant(count_failures(failures.map(|(_, failure)| failure))));
        };
        let candidates = Vec::from_iter(indices.iter().map(|&index| &candidates[index]));
        let table = SlowdownTable {
            slowdowns: evaluations.iter().map(slowdowns).collect(),
            features: self.features.clone(),
            families: self.samples.iter().enumerate().map(|(index, sample)| sample.source.unwrap_or(index)).collect(),
            origins: candidates.iter().map(|candidate| candidate.origins.clone()).collect(),
            generals: (0..candidates.len()).filter(|&column| coverages[column] == widest).collect(),
        };
        Ok(Eligible { table, candidates })
    }

    /// A score of how many inputs the candidate of this index fits. Those with the highest score are the general ones.
    fn coverage(&self, index: usize) -> usize {
        let CrossEvaluation { candidates, evaluations, .. } = &self.cross_evaluation;
        let candidate = &candidates[index];
        match &self.generality {
            Generality::Known => usize::from(candidate.is_general),
            Generality::Tested(irregular) => {
                let fits = |workload: &&Workload| workload.kernel.space().find(&candidate.variant.settings).is_some();
                let fitted_samples = evaluations.iter().filter(|row| !matches!(row[index], Evaluation::Unfit));
                irregular.iter().filter(fits).count() + fitted_samples.count()
            }
        }
    }

    /// Up to `count` further samples, where the variant that is chosen changes.
    pub fn samples_near_borders(&mut self, count: usize) -> Result<Vec<Sample>, Error> {
        let table = self.eligible()?.table;
        let mut samples = self.samples.clone();
        for pair in borders(&table, &self.choose(&table)) {
            if samples.len() >= self.samples.len() + count {
                break;
            }
            samples.extend(self.sampler.between(pair.map(|index| &self.samples[index]), &samples));
        }
        Ok(samples.split_off(self.samples.len()))
    }

    fn choose(&self, table: &SlowdownTable) -> VariantSelection {
        table.choose(&Vec::from_iter(0..self.samples.len()), self.options.max_variants.get())
    }

    /// Chooses the variants on all the samples, and exports them.
    pub fn export(&self, exporter: &Exporter<'_>) -> Result<DispatchReport, Error> {
        let eligible = self.eligible()?;
        let table = &eligible.table;
        let selection = self.choose(table);
        let variants = selection.variants.iter().map(|&column| &eligible.candidates[column].variant).collect();
        let tree = Some(selection.tree.in_c(&table.features[0], 1));
        let selector = Selection { sizes: self.size_names.clone(), tree, next: selection.next.clone() };
        // Each variant is verified on the sample that suits it best.
        let sample_of = |number: usize| {
            let slowdowns = table.slowdowns.iter().map(|row| row[selection.variants[number]].unwrap_or(f64::INFINITY));
            let best = self.samples.iter().zip(slowdowns).min_by(|(_, a), (_, b)| a.total_cmp(b));
            self.sampler.load(best.expect("a study has samples").0)
        };
        let exported = exporter.write(variants, &selector, &self.describe_inputs(), &sample_of, self.environment)?;
        Ok(self.report(&eligible, selection, exported))
    }

    /// The samples in a few words, for the export's opening comment.
    fn describe_inputs(&self) -> String {
        let ranges =
            self.options.ranges.iter().map(|(name, range)| format!(", {name}={}..{}", range.start(), range.end()));
        format!("{} samples{}", self.samples.len(), ranges.collect::<String>())
    }

    fn report(
        &self,
        Eligible { table, candidates }: &Eligible<'_>,
        selection: VariantSelection,
        exported: Exported,
    ) -> DispatchReport {
        let over_tuned_samples = |slowdowns: Vec<f64>| {
            let tuned = slowdowns.into_iter().zip(&self.samples).filter(|(_, sample)| sample.derived.is_none());
            Slowdown::of(tuned.map(|(slowdown, _)| slowdown))
        };
        let variant_report = |(number, &column): (usize, &usize)| VariantReport {
            config: candidates[column].variant.settings.clone(),
            tuned_on: candidates[column].origins.first().map(|&sample| self.names[sample].clone()),
            next: selection.next.get(number).copied(),
        };
        let sample_report = |sample: usize| {
            let (variant, slowdown) = selection.outcome(table, sample);
            SampleReport {
                name: self.names[sample].clone(),
                features: table.features[sample]
                    .iter()
                    .map(|feature| (feature.name.clone(), feature.value.into()))
                    .collect(),
                variant,
                slowdown,
                slowdowns: selection.variants.iter().map(|&column| table.slowdowns[sample][column]).collect(),
                is_tuned: self.samples[sample].derived.is_none(),
            }
        };
        let rejection = |(index, candidate): (usize, &Candidate)| {
            let (sample, failure) = self.cross_evaluation.failure(index)?;
            let config = candidate.variant.settings.clone();
            Some(Rejected { config, sample: self.names[sample].clone(), failure: failure.clone() })
        };
        let samples = Vec::from_iter((0..self.samples.len()).map(sample_report));
        let general_column = selection.variants[selection.next.len()];
        let (best_single_column, best_single_slowdowns) = table.best_single(general_column);
        DispatchReport {
            variants: selection.variants.iter().enumerate().map(variant_report).collect(),
            fitted: over_tuned_samples(samples.iter().map(|sample| sample.slowdown).collect()),
            cross_validated: table.cross_validate(self.options.max_variants.get()).map(over_tuned_samples),
            best_single: over_tuned_samples(best_single_slowdowns),
            best_single_config: candidates[best_single_column].variant.settings.clone(),
            samples,
            tree: selection.tree,
            candidates: self.cross_evaluation.candidates.len(),
            rejected: self.cross_evaluation.candidates.iter().enumerate().filter_map(rejection).collect(),
            new_trials: self.new_trials,
            stored_trials: self.stored_trials,
            new_timings: self.cross_evaluation.new_timings,
            files: exported.files,
            backups: exported.backups,
        }
    }
}
