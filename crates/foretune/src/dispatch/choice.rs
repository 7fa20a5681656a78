//! Which candidates are kept, and the tree that picks among them.

use super::traits::Trait;
use super::tree::{Node, Row};

/// No more variants are added once they lose so little on average, and on the worst sample, each where it is fastest.
const MEAN_LOSS: f64 = 0.02;
const WORST_LOSS: f64 = 0.15;
/// Less than this, on average over the samples, is not worth a variant or a split.
const LEAST_GAIN: f64 = 0.003;
/// A sample that no variant fits, or that one takes far too long on, counts as this slow-down.
pub(super) const HOPELESS: f64 = 10.0;
/// A leaf loses this much by a variant that is packed in vain, before the next one runs.
const REFUSAL_LOSS: f64 = 0.05;
const FOLDS: usize = 10;

/// The results of a contest, for the candidates that never failed.
pub(super) struct Table {
    /// For each sample and candidate, the time over the sample's best. `None` where it does not fit.
    pub slowdowns: Vec<Vec<Option<f64>>>,
    pub traits: Vec<Vec<Trait>>,
    /// Samples with one number are never parted, since they come from one input.
    pub families: Vec<usize>,
    /// For each candidate, the samples that it was tuned on. A default has none.
    pub origins: Vec<Vec<usize>>,
    /// The candidates that may serve as the general one. There is at least one.
    pub generals: Vec<usize>,
}

#[derive(Clone, Debug)]
pub(super) struct Choice {
    /// The candidate that each variant is. The last is the general one.
    pub variants: Vec<usize>,
    /// For each but the last, the later variant that takes what it does not fit.
    pub next: Vec<usize>,
    pub tree: Node,
}

/// The time that is lost, as a logarithm: one odd input must not outweigh all the others.
fn loss(slowdown: Option<f64>) -> f64 {
    slowdown.map_or(HOPELESS, |own| own.min(HOPELESS)).ln()
}

fn cheapest(candidates: impl Iterator<Item = usize>, cost: impl Fn(usize) -> f64) -> Option<(f64, usize)> {
    candidates.map(|own| (cost(own), own)).min_by(|a, b| a.0.total_cmp(&b.0))
}

impl Choice {
    /// This variant, and then its successors up to the general one.
    fn attempts(&self, first: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(first), |own| self.next.get(*own).copied())
    }

    /// The variant that runs where the tree chose this one, if any fits. It is as `prepare` does it.
    fn running(&self, chosen: usize, slowdowns: &[Option<f64>]) -> Option<usize> {
        self.attempts(chosen).chain(0..self.variants.len()).find(|own| slowdowns[self.variants[*own]].is_some())
    }

    /// The variant that runs on a sample, and its slow-down.
    pub fn outcome(&self, table: &Table, sample: usize) -> (Option<usize>, f64) {
        self.outcome_of(self.tree.choose(&table.traits[sample]), &table.slowdowns[sample])
    }

    fn loss_of(&self, chosen: usize, slowdowns: &[Option<f64>]) -> f64 {
        let (running, slowdown) = self.outcome_of(chosen, slowdowns);
        loss(Some(slowdown)) + if running == Some(chosen) { 0.0 } else { REFUSAL_LOSS }
    }

    /// The variant that runs where the tree chose this one, and its slow-down.
    pub fn outcome_of(&self, chosen: usize, slowdowns: &[Option<f64>]) -> (Option<usize>, f64) {
        let running = self.running(chosen, slowdowns);
        (running, running.and_then(|own| slowdowns[self.variants[own]]).unwrap_or(HOPELESS))
    }
}

/// Fitting on some of a table's samples.
struct Fitting<'a> {
    table: &'a Table,
    samples: &'a [usize],
    /// Those that these samples entered.
    candidates: Vec<usize>,
}

impl Table {
    /// At most `most` variants and their tree, fitted on these samples and the candidates that they entered.
    pub fn choose(&self, samples: &[usize], most: usize) -> Choice {
        let is_known =
            |own: &usize| self.origins[*own].is_empty() || self.origins[*own].iter().any(|own| samples.contains(own));
        let mut candidates = Vec::from_iter((0..self.origins.len()).filter(is_known));
        candidates.extend(self.generals.first().filter(|_| !self.generals.iter().any(is_known)));
        let fitting = Fitting { table: self, samples, candidates };
        fitting.with_tree(fitting.cover(most))
    }

    /// Each sample's slow-down under a choice that was made without its family, and without the candidates that this entered.
    pub fn cross_validate(&self, most: usize) -> Option<Vec<f64>> {
        let mut families = self.families.clone();
        families.sort_unstable();
        families.dedup();
        let fold = |sample: usize| families.partition_point(|own| *own < self.families[sample]) % FOLDS;
        let choice =
            |own| self.choose(&Vec::from_iter((0..self.families.len()).filter(|sample| fold(*sample) != own)), most);
        let choices = (families.len() > 1).then(|| Vec::from_iter((0..families.len().min(FOLDS)).map(choice)))?;
        Some((0..self.families.len()).map(|sample| choices[fold(sample)].outcome(self, sample).1).collect())
    }

    /// The candidate that is fastest over all samples, with the general one behind it, and its slow-down on each.
    pub fn best_single(&self, general: usize) -> (usize, Vec<f64>) {
        let slowdowns =
            |own: usize| self.slowdowns.iter().map(move |row| row[own].or(row[general]).unwrap_or(HOPELESS));
        let best =
            cheapest(0..self.origins.len(), |own| slowdowns(own).map(f64::ln).sum()).map_or(general, |own| own.1);
        (best, slowdowns(best).collect())
    }
}

impl Fitting<'_> {
    /// Of each sample, under its fastest of these.
    fn losses(&self, kept: &[usize]) -> Vec<f64> {
        let least =
            |sample: &usize| kept.iter().map(|own| loss(self.table.slowdowns[*sample][*own])).fold(HOPELESS, f64::min);
        self.samples.iter().map(least).collect()
    }

    /// The candidate that does most for these others, and their mean loss with it.
    fn best_addition(&self, others: &[usize], is_general: bool) -> (f64, usize) {
        let before = self.losses(others);
        let allowed = self.candidates.iter().copied().filter(|own| !is_general || self.table.generals.contains(own));
        let after = |own: usize| {
            let losses = self
                .samples
                .iter()
                .zip(&before)
                .map(|(sample, before)| before.min(loss(self.table.slowdowns[*sample][own])));
            losses.sum::<f64>() / before.len() as f64
        };
        cheapest(allowed, after).expect("there is a general candidate")
    }

    /// The fewest candidates that bound the slow-down. The first is general.
    fn cover(&self, most: usize) -> Vec<usize> {
        let (mut mean, general) = self.best_addition(&[], true);
        let mut kept = vec![general];
        while kept.len() < most && (mean > MEAN_LOSS || self.losses(&kept).iter().any(|own| *own > WORST_LOSS)) {
            let (mut after, added) = self.best_addition(&kept, false);
            let mut grown = [&kept[..], &[added]].concat();
            // An earlier one was chosen to do this one's work too.
            for place in (0..grown.len()).cycle().take(2 * grown.len()) {
                (after, grown[place]) =
                    self.best_addition(&[&grown[..place], &grown[place + 1..]].concat(), place == 0);
            }
            if mean - after < LEAST_GAIN {
                break;
            }
            (mean, kept) = (after, grown);
        }
        kept
    }

    /// From the most special to the best all-rounder, and then the general one. Each has its best successor.
    fn chained(&self, kept: &[usize]) -> Choice {
        let rows = || self.samples.iter().map(|sample| &self.table.slowdowns[*sample]);
        let total = |own: usize| rows().map(|row| loss(row[own])).sum::<f64>();
        let (mut variants, others) = (kept.to_vec(), kept.len() - 1);
        variants.rotate_left(1);
        variants[..others].sort_by(|a, b| total(*b).total_cmp(&total(*a)));
        let mut choice = Choice { next: vec![others; others], variants, tree: Node::Leaf { variant: others } };
        for variant in (0..others).rev() {
            // All the samples together count as one more that it does not fit.
            let weight = |row: &[Option<f64>]| {
                f64::from(row[choice.variants[variant]].is_none()) + 1.0 / self.samples.len() as f64
            };
            let cost = |next| rows().map(|row| weight(row) * choice.loss_of(next, row)).sum();
            let next = cheapest((variant + 1..=others).rev(), cost)
                .filter(|_| !self.table.generals.contains(&choice.variants[variant]));
            choice.next[variant] = next.map_or(others, |own| own.1);
        }
        choice
    }

    /// A variant that the tree never leads to is dropped.
    fn with_tree(&self, kept: Vec<usize>) -> Choice {
        let choice = self.chained(&kept);
        let row = |&sample: &usize| {
            let losses = (0..kept.len()).map(|chosen| choice.loss_of(chosen, &self.table.slowdowns[sample]));
            Row { traits: &self.table.traits[sample], losses: losses.collect() }
        };
        let rows = Vec::from_iter(self.samples.iter().map(row));
        let tree = Node::fit(&rows, LEAST_GAIN * rows.len() as f64);
        let mut reached = Vec::from_iter(tree.leaves().into_iter().flat_map(|leaf| choice.attempts(leaf)));
        reached.sort_unstable();
        reached.dedup();
        let number = |variant: usize| reached.partition_point(|own| *own < variant);
        Choice {
            variants: reached.iter().map(|own| choice.variants[*own]).collect(),
            next: reached.iter().filter_map(|own| choice.next.get(*own)).map(|own| number(*own)).collect(),
            tree: tree.renumbered(&number),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Sample `n` has the size `2^n`, and a trait that is of no use. Candidate 0 is general, and has no origin.
    fn table(samples: usize, origins: &[usize], slowdown: impl Fn(usize, usize) -> Option<f64>) -> Table {
        let named = |name: &str, value| Trait { name: name.to_owned(), in_c: format!("size_{name}"), value };
        Table {
            slowdowns: (0..samples)
                .map(|sample| (0..=origins.len()).map(|own| slowdown(sample, own)).collect())
                .collect(),
            traits: (0..samples)
                .map(|own| vec![named("M", (own * 7 % 5) as f64), named("N", 2f64.powi(own as i32))])
                .collect(),
            families: (0..samples).collect(),
            origins: [vec![]].into_iter().chain(origins.iter().map(|own| vec![*own])).collect(),
            generals: vec![0],
        }
    }

    fn all(table: &Table) -> Vec<usize> {
        (0..table.families.len()).collect()
    }

    #[test]
    fn it_keeps_the_fewest_variants_and_cuts_between_their_samples() {
        // 1 and 2 are alike, and fast on small sizes. 3 is fast on large ones, and 4 is never quite the fastest.
        let table = table(12, &[0, 1, 11, 5], |sample, own| {
            Some([[3.0, 1.0, 1.01, 2.0, 1.3], [3.0, 2.0, 2.0, 1.0, 1.3]][usize::from(sample > 4)][own])
        });
        let choice = table.choose(&all(&table), 8);
        assert_eq!(choice.variants, [1, 3, 0]);
        let source = "if (size_N <= 23.0) {\n    return 0;\n} else {\n    return 1;\n}\n";
        assert_eq!(choice.tree.in_c(&table.traits[0], 0), source);
        assert_eq!([2, 1].map(|most| table.choose(&all(&table), most).variants), [vec![4, 0], vec![0]]);
        assert_eq!(table.best_single(0), (4, vec![1.3; 12]));
    }

    #[test]
    fn what_a_variant_does_not_fit_goes_to_the_best_of_the_others() {
        let table = table(12, &[0, 1], |sample, own| [Some(4.0), (sample % 3 > 0).then_some(1.0), Some(1.5)][own]);
        let choice = table.choose(&all(&table), 8);
        assert_eq!((&choice.variants[..], &choice.next[..]), (&[1, 2, 0][..], &[1, 2][..]));
        assert_eq!([3, 4].map(|sample| choice.outcome(&table, sample)), [(Some(1), 1.5), (Some(0), 1.0)]);
    }

    #[test]
    fn cross_validation_lends_no_sample_its_own_winner() {
        // Each candidate is fast on its own sample alone.
        let mut table = table(4, &[0, 1, 2, 3], |sample, own| Some(if own == sample + 1 { 1.0 } else { 2.0 }));
        let choice = table.choose(&all(&table), 8);
        assert!((0..4).all(|sample| choice.outcome(&table, sample).1 == 1.0));
        assert_eq!(table.cross_validate(8), Some(vec![2.0; 4]));
        table.families = vec![0; 4];
        assert_eq!(table.cross_validate(8), None);
    }
}
