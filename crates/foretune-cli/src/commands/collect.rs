use std::collections::HashSet;
use std::sync::Arc;
use std::time::Instant;

use foretune::{CollectOptions, CollectReport, Dataset, Device, Environment, Event, Sampling, Task};
use indicatif::ProgressBar;
use serde_json::json;

use crate::args::Collect;
use crate::output::{drawing_on, headline, merge, passed_over, print, print_json, trial_json};
use crate::progress::{self, note_above};
use crate::{Error, setup};

/// A task that was worked on, with the names of its input and its device.
type Visited = (Arc<Task>, serde_json::Value);

/// On one class of device. The bar counts for all of them.
fn collect_on(
    device: &Device,
    environment: &Environment,
    args: &Collect,
    bar: &ProgressBar,
) -> Result<(CollectReport, Vec<Visited>), foretune::Error> {
    let Collect { work, samples, sampling, augment, shard, configs, guide, .. } = args;
    let model = guide.load(work, device, *sampling == Sampling::Uniform || configs.is_some())?;
    let options = CollectOptions {
        samples: *samples,
        sampling: *sampling,
        augment: *augment,
        configs: configs.as_deref(),
        model: model.as_ref(),
        seed: work.seed,
        shard: *shard,
    };
    let (mut inputs, mut done, mut planned) = (0usize, 0usize, 0);
    let mut visited = Vec::new();
    let report = foretune::collect(&work.request(), device, environment, &options, |event| match event {
        Event::Inputs(count) => inputs = count,
        Event::Started { workload, stored, wanted } => {
            let input = workload.input.as_ref().map(|input| &input.name);
            visited.push((workload.task.clone(), json!({"input": input, "device": device.info.name})));
            let wanted = wanted.unwrap_or(*samples);
            // The inputs to come are taken to want as many as this one.
            let total = wanted.saturating_mul(inputs) as u64;
            bar.dec_length(std::mem::replace(&mut planned, total));
            bar.inc_length(total);
            setup::remarks(workload).for_each(|remark| note_above(bar, remark));
            let drawn_on = drawing_on(model.as_ref(), &Default::default(), stored);
            note_above(bar, format!("[{}/{inputs}] {}. {drawn_on}", done + 1, headline(workload)));
            bar.inc(stored.min(wanted) as u64);
        }
        Event::Trial(_) => bar.inc(1),
        Event::Skipped(error) => {
            note_above(bar, format!("error: {error}"));
            done += 1;
        }
        Event::Disturbed(disturbance) => note_above(bar, passed_over(disturbance)),
        Event::Finished => done += 1,
        Event::Learned(_) | Event::Finals | Event::Contest { .. } => {}
    })?;
    Ok((report, visited))
}

/// Two files with one pattern are one task, whose trials are listed once.
fn listed(dataset: &Dataset, visited: Vec<Visited>) -> Result<Vec<serde_json::Value>, foretune::Error> {
    let (mut seen, mut all) = (HashSet::new(), Vec::new());
    for (task, names) in visited.into_iter().filter(|(task, _)| seen.insert(task.clone())) {
        all.extend(dataset.trials_of(&task)?.iter().map(|trial| merge(names.clone(), trial_json(trial))));
    }
    Ok(all)
}

pub fn collect(args: Collect) -> Result<(), Error> {
    let (work, (mut devices, environment)) = (&args.work, args.work.classes(&args.measuring, args.shard.is_none())?);
    setup::stop_on_signals(&environment.stop)?;
    let (bar, started) = (progress::bar(Some(0), "trials"), Instant::now());
    // Classes that differ only in their compilers fill the same tasks, and so take turns.
    devices.sort_by(|a, b| a.info.id.cmp(&b.info.id));
    let in_turn =
        |alike: &[Device]| Vec::from_iter(alike.iter().map(|device| collect_on(device, &environment, &args, &bar)));
    let reports = std::thread::scope(|scope| {
        let threads = Vec::from_iter(
            devices.chunk_by(|a, b| a.info.id == b.info.id).map(|alike| scope.spawn(move || in_turn(alike))),
        );
        Vec::from_iter(threads.into_iter().flat_map(|thread| thread.join().expect("collecting does not panic")))
    });
    drop(bar);
    let (reports, visited): (Vec<_>, Vec<_>) = reports.into_iter().collect::<Result<_, _>>()?;
    let report = reports.into_iter().fold(CollectReport::default(), CollectReport::and);

    let (seconds, dataset) = (started.elapsed().as_secs_f64(), environment.dataset.root());
    if work.format.json {
        let trials = args.list_trials.then(|| listed(&environment.dataset, visited.concat())).transpose()?;
        let fields = json!({
            "dataset": dataset.to_string_lossy(),
            "inputs": report.inputs,
            "new_trials": report.new_trials,
            "stored_trials": report.stored_trials,
            "failures": report.failures,
            "suspects": report.suspects,
            "skipped": report.skipped.iter().map(ToString::to_string).collect::<Vec<_>>(),
            "interrupted": report.interrupted,
            "seconds": seconds,
        });
        print_json(&merge(fields, json!(trials.map(|trials| json!({"trials": trials})))))?;
    } else {
        let (new, inputs, stored) = (report.new_trials, report.inputs, report.stored_trials);
        print(format!(
            "Stored {new} new trials of {inputs} inputs in {}, in {seconds:.1} s; {stored} were there already.",
            dataset.display()
        ))?;
        report.failures.iter().try_for_each(|count| print(format!("  {count}")))?;
        report.suspects.iter().try_for_each(print)?;
        if report.interrupted {
            print("Interrupted. The same command goes on from here.")?;
        }
    }
    let failed: usize = report.failures.iter().map(|failures| failures.count).sum();
    match report.skipped.len() {
        0 if failed > 0 && failed == report.new_trials && report.stored_trials == 0 => Err(Error::AllFailed),
        0 => Ok(()),
        skipped => Err(Error::InputsSkipped(skipped)),
    }
}
