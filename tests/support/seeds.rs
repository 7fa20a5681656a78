//! Runs a property test on many seeds, and reports every seed that fails.
//!
//! With `FORETUNE_TEST_SEED=N`, only that seed runs, in whichever test has it. Its sandboxes are then kept.

use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};

use foretune_core::SeededRng;
use rand::SeedableRng;

use crate::support::sandbox::{rounds, selected_seed};

/// Each test has a block of this many seeds, so a seed names its test.
const BLOCK_SEEDS: u64 = 1_000_000;
/// A failure's message is cut to this many lines.
const MAX_MESSAGE_LINES: usize = 14;
/// In the mean over a test's outputs, at least this share of the elements must be finite and tightly checked.
const MIN_CHECKED_SHARE: f64 = 0.6;

/// What a test says about its seeds while it runs them.
#[derive(Default)]
pub struct Report {
    description: String,
    /// For each output, the share of its elements that were finite and tightly checked.
    checked_shares: Vec<f64>,
}

impl Report {
    /// Sets the text that is shown if the current seed fails from here on.
    pub fn describe(&mut self, description: impl Display) {
        self.description = description.to_string();
    }

    /// Records whether each element of an output was finite and tightly checked.
    pub fn count_checked(&mut self, elements: impl ExactSizeIterator<Item = bool>) {
        let length = elements.len();
        let checked = elements.filter(|is_checked| *is_checked).count();
        self.checked_shares.extend((length > 0).then(|| checked as f64 / length as f64));
    }
}

/// Calls `check` with each of `count` seeds for each round, and with a generator of that seed.
pub fn check_seeds(block: u64, count: u64, mut check: impl FnMut(u64, &mut SeededRng, &mut Report)) {
    let seeds = match selected_seed() {
        Some(seed) => seed..seed + u64::from(seed / BLOCK_SEEDS == block),
        None => block * BLOCK_SEEDS..block * BLOCK_SEEDS + count * rounds(),
    };
    let mut report = Report::default();
    let mut failures = Vec::new();
    for seed in seeds {
        report.describe("");
        let rng = &mut SeededRng::seed_from_u64(seed);
        if let Err(panic) = catch_unwind(AssertUnwindSafe(|| check(seed, rng, &mut report))) {
            let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
            let lines = Vec::from_iter(message.unwrap_or_default().lines().take(MAX_MESSAGE_LINES));
            failures.push(format!("FORETUNE_TEST_SEED={seed}\n{}\n=> {}", report.description, lines.join("\n")));
        }
    }
    assert!(failures.is_empty(), "{} seeds failed:\n\n{}", failures.len(), failures.join("\n\n"));

    if selected_seed().is_none() && !report.checked_shares.is_empty() {
        let share = report.checked_shares.iter().sum::<f64>() / report.checked_shares.len() as f64;
        assert!(share >= MIN_CHECKED_SHARE, "only {share:.2} of the elements were finite and tightly checked");
    }
}

/// Like [`check_seeds`], with one seed for each item in each round.
pub fn check_each<T>(block: u64, items: &[T], mut check: impl FnMut(&T, &mut SeededRng, &mut Report)) {
    check_seeds(block, items.len() as u64, |seed, rng, report| {
        check(&items[(seed % BLOCK_SEEDS) as usize % items.len()], rng, report);
    });
}
