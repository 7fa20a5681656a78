//! The commands that make, test and ask a model.

use std::time::Instant;

use foretune::{Accuracy, Coarsening, DType, DeviceChoice, Factor, Judged, Split, TrainOptions, Validation, Wanted};
use serde_json::json;

use crate::args::{Evaluate, Predict, Train};
use crate::output::{caveat, drawing_on, gaps, headline, merge, note, print, print_json, table, time, workload_json};
use crate::progress::{self, note_above};
use crate::{Error, setup};

pub fn train(
    Train { data, origin, interference, output, from, device, rounds, seed, format }: Train,
) -> Result<(), Error> {
    let adapter = match device {
        // The network is too small for a GPU to be the better choice unasked.
        DeviceChoice::Auto | DeviceChoice::Cpu => None,
        DeviceChoice::Wgpu(_) => crate::devices::open_device(device, DType::F32)?.adapter().cloned(),
        DeviceChoice::Cuda(_) | DeviceChoice::EveryCuda => return Err(Error::NoCudaTraining),
    };
    let place = adapter.as_ref().map_or("the CPU", |adapter| &adapter.name).to_owned();
    let from = from.as_deref().map(setup::load_model).transpose()?;
    let options = TrainOptions { from: from.as_ref(), seed, adapter, most_rounds: rounds, most_steps: None };
    note(
        from.as_ref()
            .map_or(format!("Training on {place}."), |model| format!("Fine-tuning {} on {place}.", model.name)),
    );
    let (data, stop) = (setup::read_sources(data, origin, &interference)?, Default::default());
    setup::stop_on_signals(&stop)?;
    let (bar, started) = (progress::bar(Some(1), "networks"), Instant::now());
    let report = foretune::train(&data, &output, &options, &stop, |progress| {
        let (number, round, loss) = (progress.member + 1, progress.round, progress.validation_loss);
        bar.set_length(progress.members as u64);
        bar.set_message(format!("network {number}, round {round}, validation loss {loss:.4}"));
        if progress.finished {
            note_above(
                &bar,
                format!(
                    "Network {number} of {} stopped after round {round}, at a validation loss of {loss:.4}.",
                    progress.members
                ),
            );
            bar.inc(1);
        }
    })?;
    drop(bar);

    let (seconds, output) = (started.elapsed().as_secs_f64(), &report.output);
    if report.interrupted {
        note(format!("Interrupted. The best checkpoint is in {}, and --from goes on from it.", output.display()));
    }
    if format.json {
        return Ok(print_json(&merge(
            json!(report),
            json!({"output": output.to_string_lossy(), "trained_on": place, "seconds": seconds}),
        ))?);
    }
    let trials = data.records.trials.len();
    let tasks = data.records.by_task().len();
    print(format!("Trained on {trials} trials of {tasks} tasks in {seconds:.1} s, and wrote {}.", output.display()))?;
    let held_out = match report.validated_on {
        Validation::Inputs => "held-out inputs",
        Validation::Rows => "held-out rows",
    };
    report.validation.map(|accuracy| print(accuracy_table([(held_out, &accuracy)]))).transpose()?;
    if report.validated_on == Validation::Rows {
        note("With fewer than five inputs, these figures say nothing about new ones.");
    }
    Ok(())
}

pub fn evaluate(
    Evaluate { data, origin, interference, model, split, predictions, seed, format }: Evaluate,
) -> Result<(), Error> {
    let (model, stop) = (model.as_deref().map(setup::load_model).transpose()?, Default::default());
    let data = setup::read_sources(data, origin, &interference)?;
    let is_generated = data.records.trials.iter().all(|trial| trial.task.dtype.is_some());
    let model = match (model, split) {
        (None, None) if !is_generated => return Err(Error::NoModel),
        (None, None) => Some(foretune::shipped_model()),
        (named, _) => named,
    };
    let options = TrainOptions { seed, ..TrainOptions::default() };
    let judged = match &model {
        Some(model) => Judged::Model(model, split),
        None => Judged::HeldOut(split.unwrap_or(Split::Input), &options),
    };
    note(match judged {
        Judged::Model(model, _) => format!("Evaluating the model {}.", model.name),
        Judged::HeldOut(split, _) => format!("Splitting the data by {split}, and training a model without each part."),
    });
    let evaluation = foretune::evaluate(&data, judged, predictions.as_deref(), &stop)?;
    if let seen @ 1.. = evaluation.inputs_seen_in_training {
        note(format!(
            "warning: the model was trained on {seen} of these inputs, or on patterns of their families, so the figures flatter it"
        ));
    }
    if format.json {
        return Ok(print_json(&json!(evaluation))?);
    }
    let kernels = evaluation.groups.iter().map(|(label, accuracy)| (label.as_str(), accuracy));
    let overall = (evaluation.groups.len() > 1).then_some(("all", &evaluation.overall));
    Ok(print(accuracy_table(kernels.chain(overall)))?)
}

fn accuracy_table<'a>(rows: impl IntoIterator<Item = (&'a str, &'a Accuracy)>) -> String {
    let figure = |figure: Option<f64>| figure.map_or_else(|| "-".to_owned(), |figure| format!("{figure:.3}"));
    let rows = rows.into_iter().map(|(label, accuracy)| {
        [
            label.to_owned(),
            accuracy.tasks.to_string(),
            accuracy.trials.to_string(),
            figure(Some(accuracy.top1)),
            figure(Some(accuracy.top5)),
            figure(accuracy.rank_correlation),
            figure(accuracy.rank_correlation_fastest_tenth),
            format!("{:.1}%", 100.0 * accuracy.relative_error),
            accuracy.interval_coverage.map_or_else(|| "-".to_owned(), |share| format!("{:.1}%", 100.0 * share)),
        ]
    });
    table(
        [
            "",
            "tasks",
            "trials",
            "top-1",
            "top-5",
            "rank correlation",
            "among fastest tenth",
            "relative error",
            "in interval",
        ],
        rows,
    )
}

pub fn predict(Predict { work, top, configs, output, guide, isolated }: Predict) -> Result<(), Error> {
    let device = work.described_device()?;
    let (model, workload) = (guide.load(&work, &device, isolated)?, work.workload(&device)?);
    let dataset = (!isolated).then(|| work.location.dataset()).transpose()?;
    let wanted = configs.as_deref().map_or(Wanted::Fastest(top), Wanted::Listed);
    let found = foretune::predict(&workload, model.as_ref(), dataset.as_ref(), wanted, work.seed)?;
    note(format!(
        "Predicting {}\n{}{}",
        headline(&workload),
        drawing_on(model.as_ref(), &Default::default(), found.stored_trials),
        caveat(model.as_ref(), guide.is_open(isolated), &workload)
    ));
    if model.is_none() && found.stored_trials == 0 {
        match workload.expression() {
            Some(_) => note("These times are only the analytical estimate. Give --model for better ones."),
            None => note(
                "warning: nothing is known of this kernel, so all times are equal and mean nothing. Give --model, or collect trials.",
            ),
        }
    }
    output.as_ref().map(|output| found.write(output, wanted)).transpose()?;
    if work.format.json {
        let model = json!({"outside_model": gaps(model.as_ref(), &workload), "model": model.map(|model| model.name)});
        return Ok(print_json(&workload_json(&workload, merge(json!(found), model)))?);
    }
    if let Some(output) = output {
        return Ok(print(format!("Wrote {} predictions to {}.", found.predictions.len(), output.display()))?);
    }
    let rows = found.predictions.iter().map(|own| {
        let interval = own.interval_ms.map_or_else(|| "-".to_owned(), |ends| ends.map(time).join(" to "));
        [time(own.time_ms), interval, format!("{:.2}x", own.speedup_over_default), own.config.to_string()]
    });
    print(table(
        ["predicted", &format!("{:.0}% interval", 100.0 * foretune::COVERAGE), "over default", "configuration"],
        rows,
    ))?;
    Ok(found.coarsening.as_ref().map_or(Ok(()), |own| print(coarsening(own)))?)
}

fn coarsening(Coarsening { knob, chosen, factors }: &Coarsening) -> String {
    let rows = factors.iter().map(|Factor { factor, throughput: own }| {
        [
            factor.to_string(),
            format!("{:.0}{}", own.registers, if own.spills { " (spills)" } else { "" }),
            format!("{:.1}", own.resident_warps),
            format!("{:.0} kB", own.bytes_in_flight / 1e3),
            format!("{:.0} GB/s", own.gigabytes_per_second),
        ]
    });
    let table = table([knob, "registers", "warps on a multiprocessor", "in flight", "estimated throughput"], rows);
    format!("\nThread coarsening, from the memory model alone. The default is {knob}={chosen}.\n{table}")
}
