//! Trials as the network learns from them: encoded, cut into folds, and dealt into batches.

use std::collections::{BTreeMap, BTreeSet};

use foretune_core::{Records, SeededRng, Trial};
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;
use serde::Serialize;

use crate::encoding::{Encoder, Example, estimates};
use crate::loss::{Batch, Target, Time};
use crate::source::{Source, Witnesses};

pub(crate) const FOLDS: usize = 5;
const BATCH_ROWS: usize = 256;
/// Rows of one task that stay together in a batch, to be ranked against each other.
const RUN_ROWS: usize = 32;
/// A pass takes so many of a task's fastest trials, and of the rest ever fewer: the one of twice this rank half the time.
const ALWAYS_TAKEN: f64 = 300.0;

/// What the folds are made of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Validation {
    Inputs,
    /// There are too few inputs. The accuracy then says nothing about new ones.
    Rows,
}

pub(crate) struct Lessons {
    pub width: usize,
    pub validation: Validation,
    /// For each row, in the order of the tasks' trials.
    pub folds: Vec<usize>,
    rows: Vec<f32>,
    targets: Vec<Target>,
    /// The chance that a pass takes the row.
    chances: Vec<f64>,
    /// The rows of each task.
    tasks: Vec<std::ops::Range<usize>>,
    pattern_columns: Vec<usize>,
}

impl Lessons {
    /// Each group is the trials of one task.
    pub fn new(
        groups: &[Vec<&Trial>],
        records: &Records,
        encoder: &Encoder,
        sources: &[Source],
        rng: &mut SeededRng,
    ) -> Self {
        let trials = groups.concat();
        let (validation, folds) = assign_folds(&trials, rng);
        Self {
            width: encoder.width(),
            validation,
            folds,
            rows: encoder.encode(&Vec::from_iter(trials.iter().map(|trial| Example::of(trial, records)))),
            targets: groups.iter().flat_map(|group| targets(group, sources)).collect(),
            chances: groups.iter().flat_map(|group| chances(group)).collect(),
            tasks: groups.iter().scan(0, |end, group| Some(std::mem::replace(end, *end + group.len())..*end)).collect(),
            pattern_columns: encoder.pattern_columns().collect(),
        }
    }

    pub fn batches_in_a_pass(&self) -> usize {
        self.chances.iter().sum::<f64>() as usize / BATCH_ROWS
    }

    pub fn has_source(&self, source: usize) -> bool {
        self.tasks.iter().any(|rows| self.targets[rows.start].source == Some(source))
    }

    /// One shuffled pass over the rows of the chosen folds. `noise` is in standard deviations of the pattern's columns.
    pub fn pass(&self, chosen: impl Fn(usize) -> bool, noise: f32, seed: u64) -> impl Iterator<Item = Batch> {
        let mut rng = SeededRng::seed_from_u64(seed);
        let mut runs: Vec<Vec<usize>> = Vec::new();
        for task in &self.tasks {
            let mut rows: Vec<usize> =
                task.clone().filter(|&row| chosen(self.folds[row]) && rng.random_bool(self.chances[row])).collect();
            rows.shuffle(&mut rng);
            runs.extend(rows.chunks(RUN_ROWS).map(<[usize]>::to_vec));
        }
        runs.shuffle(&mut rng);
        std::iter::from_fn(move || {
            let mut batch = Batch::default();
            while batch.len() < BATCH_ROWS
                && let Some(run) = runs.pop()
            {
                // The whole run gets the same shift, as if it came from one slightly different matrix.
                let mut shift = vec![0.0; self.width];
                for &column in &self.pattern_columns {
                    shift[column] = noise * rng.sample::<f32, _>(StandardNormal);
                }
                let shifted =
                    |&row: &usize| self.rows[row * self.width..].iter().zip(&shift).map(|(value, shift)| value + shift);
                batch.extend(run.iter().flat_map(shifted), run.iter().map(|&row| self.targets[row]), &mut rng);
            }
            (batch.len() > 0).then_some(batch)
        })
    }
}

/// Every fold gets measured trials.
fn assign_folds(trials: &[&Trial], rng: &mut SeededRng) -> (Validation, Vec<usize>) {
    fn deal<Key: Ord>(mut keys: Vec<Key>, rng: &mut SeededRng) -> BTreeMap<Key, usize> {
        keys.shuffle(rng);
        keys.into_iter().zip((0..FOLDS).cycle()).collect()
    }
    let measured: Vec<usize> = (0..trials.len()).filter(|&row| trials[row].outcome.timing().is_some()).collect();
    let inputs: BTreeSet<&String> = measured.iter().map(|&row| &trials[row].task.input_id).collect();
    if inputs.len() >= FOLDS {
        let folds = deal(inputs.into_iter().collect(), rng);
        (Validation::Inputs, trials.iter().map(|trial| folds.get(&trial.task.input_id).copied().unwrap_or(0)).collect())
    } else {
        let folds = deal(measured, rng);
        (Validation::Rows, (0..trials.len()).map(|row| folds.get(&row).copied().unwrap_or(row % FOLDS)).collect())
    }
}

fn targets<'a>(task: &'a [&Trial], sources: &[Source]) -> impl Iterator<Item = Target> + 'a {
    let best = task.iter().filter_map(|trial| Some(trial.outcome.timing()?.ratio())).fold(f64::INFINITY, f64::min);
    let source = Witnesses::of(&task[0].task, sources).own;
    task.iter().map(move |trial| {
        let [estimate, control_estimate] = estimates(&trial.features);
        let time = trial.outcome.timing().map(|timing| Time {
            log_ratio: timing.ratio().ln() as f32,
            control_error: timing.control_ms.ln() as f32 - control_estimate,
            speed: (best / timing.ratio()) as f32,
        });
        Target { estimate, time, source }
    })
}

/// Most of a large task is slow, and of little interest. Failures keep their share of the rows.
fn chances(task: &[&Trial]) -> Vec<f64> {
    let ratios: Vec<Option<f64>> = task.iter().map(|trial| trial.outcome.timing().map(|own| own.ratio())).collect();
    let mut sorted: Vec<f64> = ratios.iter().flatten().copied().collect();
    sorted.sort_by(f64::total_cmp);
    let chance = |rank: usize| (ALWAYS_TAKEN / (rank + 1) as f64).min(1.0);
    let typical = (0..=sorted.len()).map(chance).sum::<f64>() / (sorted.len() + 1) as f64;
    ratios
        .into_iter()
        .map(|own| own.map_or(typical, |ratio| chance(sorted.partition_point(|other| *other < ratio))))
        .collect()
}
