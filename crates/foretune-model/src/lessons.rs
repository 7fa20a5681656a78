//! Trials as the network learns from them: encoded, cut into folds, and dealt into batches.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use foretune_core::{Images, Records, SeededRng, Trial};
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;
use serde::Serialize;

use crate::encoding::{Context, Encoder, Example, View, estimates, pack, unpack};
use crate::loss::{Batch, Run, Target, Time};
use crate::memory::{ROWS_OF_A_TASK, Recollection};
use crate::source::{Source, Witnesses};

pub(crate) const FOLDS: usize = 5;
const BATCH_ROWS: usize = 256;
/// Rows of one task that stay together in a batch, to be ranked against each other.
const RUN_ROWS: usize = 32;
/// A pass takes so many of a task's fastest trials, and of the rest ever fewer: the one of twice this rank half the time.
const ALWAYS_TAKEN: f64 = 300.0;

/// What training held out to validate on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Validation {
    /// Whole inputs, so that the accuracy speaks for new ones.
    Inputs,
    /// Single trials, because there are too few inputs. The accuracy then says nothing about new inputs.
    Rows,
}

/// What keeps a network from telling the few tasks apart by their fixed views, and memorising each.
#[derive(Clone, Copy, Default)]
pub(crate) struct Blur {
    /// Noise, in standard deviations of a view's columns, and in the images' embedding.
    pub pattern: f32,
    pub expression: f32,
    pub embedding: f32,
    /// The chances that a run goes without its images, and, if it has features, without its source's head.
    pub blind: f64,
    pub anonymous: f64,
}

struct Lesson {
    task_id: String,
    rows: Range<usize>,
    images: Option<Images>,
    is_described: bool,
}

pub(crate) struct Lessons {
    pub width: usize,
    pub validation: Validation,
    /// For each row, in the order of the tasks' trials.
    pub folds: Vec<usize>,
    cells: Vec<i16>,
    targets: Vec<Target>,
    /// The chance that a pass takes the row.
    chances: Vec<f64>,
    tasks: Vec<Lesson>,
    /// Those of the pattern, and those of the expression.
    blurred_columns: [Vec<usize>; 2],
}

impl Lessons {
    pub fn new(
        tasks: &[(Context<'_>, Vec<&Trial>)],
        records: &Records,
        encoder: &Encoder,
        sources: &[Source],
        rng: &mut SeededRng,
    ) -> Self {
        let groups = || tasks.iter().map(|(_, trials)| &trials[..]);
        let (validation, folds) = assign_folds(&Vec::from_iter(groups()), records, rng);
        let (mut cells, mut lessons) = (Vec::with_capacity(folds.len() * encoder.width()), Vec::new());
        for (context, trials) in tasks {
            let (first, shared) = (cells.len() / encoder.width(), encoder.row_of(context));
            for trial in trials {
                let mut row = shared.clone();
                encoder.encode(Example::of(trial), &mut row);
                cells.extend(row.into_iter().map(pack));
            }
            lessons.push(Lesson {
                task_id: trials[0].task.id(),
                rows: first..first + trials.len(),
                images: context.images().cloned(),
                is_described: trials[0].features.iter().next().is_some(),
            });
        }
        Self {
            width: encoder.width(),
            validation,
            folds,
            cells,
            targets: groups().flat_map(|group| targets(group, sources)).collect(),
            chances: groups().flat_map(chances).collect(),
            tasks: lessons,
            blurred_columns: [View::Pattern, View::Expression]
                .map(|wanted| encoder.positions(|view, _| view == wanted)),
        }
    }

    pub fn batches_in_a_pass(&self) -> usize {
        self.chances.iter().sum::<f64>() as usize / BATCH_ROWS
    }

    pub fn has_source(&self, source: usize) -> bool {
        self.tasks.iter().any(|task| self.targets[task.rows.start].source == Some(source))
    }

    pub fn has_task(&self, id: &str) -> bool {
        self.tasks.iter().any(|task| task.task_id == id)
    }

    pub fn has_images(&self) -> bool {
        self.tasks.iter().any(|task| task.images.is_some())
    }

    fn row(&self, row: usize) -> &[i16] {
        &self.cells[row * self.width..][..self.width]
    }

    /// Of each task a few rows, the faster the likelier.
    pub fn recollections(&self, rng: &mut SeededRng) -> Vec<Recollection> {
        let recall = |Lesson { task_id, rows, images, .. }: &Lesson| {
            let all = Vec::from_iter(rows.clone());
            let weight = |row: &usize| self.targets[*row].time.map_or(0.0, |own| own.speed) + 0.1;
            let chosen = all.sample_weighted(rng, ROWS_OF_A_TASK, weight).expect("the weights are positive");
            let cells = chosen.flat_map(|row| self.row(*row)).copied().collect();
            let source = self.targets[rows.start].source;
            Recollection { task_id: task_id.clone(), source, images: images.clone(), width: self.width, cells }
        };
        self.tasks.iter().map(recall).collect()
    }

    /// One shuffled pass over the rows of the chosen folds.
    pub fn pass(&self, chosen: impl Fn(usize) -> bool, blur: Blur, seed: u64) -> impl Iterator<Item = Batch> {
        let mut rng = SeededRng::seed_from_u64(seed);
        let mut runs: Vec<(&Lesson, Vec<usize>)> = Vec::new();
        for task in &self.tasks {
            let mut rows: Vec<usize> = task
                .rows
                .clone()
                .filter(|&row| chosen(self.folds[row]) && rng.random_bool(self.chances[row]))
                .collect();
            rows.shuffle(&mut rng);
            // The fewest runs that hold them, of nearly equal lengths.
            let length = rows.len().div_ceil(rows.len().div_ceil(RUN_ROWS).max(1)).max(1);
            runs.extend(rows.chunks(length).map(|own| (task, own.to_vec())));
        }
        runs.shuffle(&mut rng);
        std::iter::from_fn(move || {
            let mut batch = Batch::default();
            while batch.len() < BATCH_ROWS
                && let Some((task, rows)) = runs.pop()
            {
                batch.add(self.run(task, &rows, blur, &mut rng), blur.embedding, &mut rng);
            }
            (batch.len() > 0).then_some(batch)
        })
    }

    /// The whole run gets the same noise, as if it came from one slightly different task.
    fn run(&self, task: &Lesson, rows: &[usize], blur: Blur, rng: &mut SeededRng) -> Run {
        let mut shift = vec![0.0; self.width];
        if task.is_described {
            for (columns, noise) in self.blurred_columns.iter().zip([blur.pattern, blur.expression]) {
                columns.iter().for_each(|column| shift[*column] = noise * rng.sample::<f32, _>(StandardNormal));
            }
        }
        let shifted = |row: &usize| self.row(*row).iter().zip(&shift).map(|(cell, shift)| unpack(*cell) + shift);
        let is_named = !(task.is_described && rng.random_bool(blur.anonymous));
        let target =
            |row: &usize| Target { source: self.targets[*row].source.filter(|_| is_named), ..self.targets[*row] };
        Run {
            rows: rows.iter().flat_map(shifted).collect(),
            targets: rows.iter().map(target).collect(),
            images: task.images.clone().filter(|_| !rng.random_bool(blur.blind)),
        }
    }
}

/// Every fold gets measured trials.
fn assign_folds(tasks: &[&[&Trial]], records: &Records, rng: &mut SeededRng) -> (Validation, Vec<usize>) {
    fn deal<Key: Ord>(mut keys: Vec<Key>, rng: &mut SeededRng) -> BTreeMap<Key, usize> {
        keys.shuffle(rng);
        keys.into_iter().zip((0..FOLDS).cycle()).collect()
    }
    let is_measured = |trial: &&Trial| trial.outcome.timing().is_some();
    let family = |trials: &&[&Trial]| records.family(&trials[0].task);
    let families: BTreeSet<String> = tasks.iter().filter(|own| own.iter().any(is_measured)).map(family).collect();
    if families.len() >= FOLDS {
        let folds = deal(families.into_iter().collect(), rng);
        let of_rows = |trials: &&[&Trial]| vec![folds.get(&family(trials)).copied().unwrap_or(0); trials.len()];
        (Validation::Inputs, tasks.iter().flat_map(of_rows).collect())
    } else {
        let trials = tasks.concat();
        let folds = deal((0..trials.len()).filter(|&row| is_measured(&trials[row])).collect(), rng);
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
            is_measured: true,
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
