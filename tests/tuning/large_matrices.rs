//! The search on a part of a matrix. The processor is described with a tiny cache, so that a small matrix has one.

use std::collections::HashSet;
use std::sync::atomic::Ordering;

use foretune::{Dataset, Device, Environment, Event, Request, StopReason, TuneOptions, TuneReport, Workload};
use foretune_core::{Hardware, Trial};

use crate::support::sandbox::*;

const BUDGET: usize = 12;
const ON_PART: usize = 8;

/// Tunes SpMV, and returns the report with the number of its trials on the whole matrix.
fn tune(is_interrupted: bool) -> (TuneReport, usize) {
    let sandbox = Sandbox::new();
    let mut device = Device::cpu();
    let Hardware::Cpu(processor) = &mut device.info.hardware else { panic!("a CPU has a processor") };
    processor.l3_bytes = 1 << 16;
    let workload = Workload::load(&Request::new("spmv").input("A", "banded:rows=20000,band=3"), &device).unwrap();
    let environment = Environment {
        worker: env!("CARGO_BIN_EXE_foretune").into(),
        cache_folder: sandbox.path("cache"),
        max_interference: 1.0,
        ..Environment::new(Dataset::at(sandbox.path("trials"))).unwrap()
    };
    let mut trials = 0;
    let options = TuneOptions { budget: Some(BUDGET), ..TuneOptions::default() };
    let report = foretune::tune(&workload, &environment, &options, |event| {
        trials += usize::from(matches!(event, Event::Trial(_)));
        environment.stop.fetch_or(is_interrupted && trials == 3, Ordering::Relaxed);
    });
    let report = report.unwrap();
    let on_whole = report.trials.iter().filter(|trial| trial.task.input_id == workload.task.input_id).count();
    (report, on_whole)
}

#[test]
fn most_of_the_budget_goes_to_a_part_and_the_winner_is_timed_on_the_whole() {
    let (report, on_whole) = tune(false);
    assert_eq!((report.trials.len() - on_whole, report.stop_reason), (ON_PART, StopReason::Budget));
    assert!((2..=BUDGET - ON_PART).contains(&on_whole), "{on_whole} trials were on the whole matrix");
    let family = |trial: &Trial| {
        let is_cut = trial.settings.count("panel").is_some_and(|columns| columns > 0);
        (["format", "renumber"].map(|name| trial.settings.get(name).cloned()), is_cut)
    };
    let families = HashSet::<_>::from_iter(report.trials[..4].iter().map(family));
    assert_eq!(families.len(), 4, "the default and the survey's three trials store the matrix in different ways");
    assert!(report.trials[ON_PART..].iter().any(|trial| trial.settings == report.best.config));
}

#[test]
fn an_interrupted_search_on_a_part_still_has_a_winner() {
    let (report, on_whole) = tune(true);
    assert_eq!((report.trials.len(), on_whole, report.stop_reason), (5, 2, StopReason::Interrupted));
}
