//! The `train` and `evaluate` commands.

use std::sync::Arc;
use std::time::Instant;

use foretune::{
    Accuracy, Baseline, CodeModel, DType, DeviceChoice, EvaluationMode, Model, Split, TrainOptions, Validation,
};
use serde_json::json;

use super::learn_code;
use crate::args::{EvaluateArgs, TrainArgs};
use crate::error::Error;
use crate::json::merge;
use crate::output::{counted, note, print, print_json, table};
use crate::progress::{self, note_above};
use crate::setup;
use crate::signals::stop_on_signals;

/// With more groups than this, `evaluate` prints only the figures of them all.
const MAX_PRINTED_GROUPS: usize = 64;

pub fn train(
    TrainArgs { data, import_args, interference, output, from, code_args, code_only, device, rounds, seed, format }: TrainArgs,
) -> Result<(), Error> {
    let adapter = match device {
        // The network is too small to gain from a GPU, so `auto` means the CPU.
        DeviceChoice::Auto | DeviceChoice::Cpu => None,
        DeviceChoice::Wgpu(_) => crate::devices::open_device(device, DType::F32)?.adapter().cloned(),
        DeviceChoice::Cuda(_) | DeviceChoice::EveryCuda => return Err(Error::NoCudaTraining),
    };
    let device_name = adapter.as_ref().map_or("the CPU", |adapter| &adapter.name).to_owned();
    let from = from.as_deref().map(setup::load_model).transpose()?;
    let kernel = import_args.kernel.clone();
    let mut data = setup::read_sources(data, import_args, &interference)?;
    foretune::ensure_model_can_be_written(&output, &data.paths)?;
    let stop = Arc::default();
    stop_on_signals(&stop)?;
    let samples = kernel
        .as_deref()
        .map(|kernel| learn_code::samples(&mut data, kernel, &code_args, code_only, seed, &stop))
        .transpose()?;
    let code = samples
        .filter(|samples| !samples.is_empty())
        .map(|samples| CodeModel::train(samples, from.as_ref().and_then(Model::code), seed));
    let code = match code {
        Some(code) if code_only => return learn_code::write(code, from, &output, &stop, &format),
        other => other,
    };

    let options = TrainOptions {
        base_model: from.as_ref(),
        code: code.as_ref(),
        seed,
        adapter,
        max_rounds: rounds,
        ..TrainOptions::default()
    };
    let tuned = from.as_ref().filter(|model| code.is_none() || model.reads_any_column_of(&data.records));
    note(tuned.map_or(format!("Training on {device_name}."), |model| {
        format!("Fine-tuning {} on {device_name}.", model.name)
    }));
    let bar = progress::bar(Some(1), "networks");
    let started = Instant::now();
    let report = foretune::train(&data, &output, &options, &stop, |progress| {
        let number = progress.member + 1;
        let round = progress.round;
        let loss = progress.validation_loss;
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

    let seconds = started.elapsed().as_secs_f64();
    let output = &report.output;
    if report.interrupted {
        note(format!("Interrupted. The best checkpoint is in {}, and --from goes on from it.", output.display()));
    }
    if format.json {
        return Ok(print_json(&merge(
            json!(report),
            json!({"output": output.to_string_lossy(), "trained_on": device_name, "seconds": seconds, "code": code.as_ref().map(learn_code::summary_json)}),
        ))?);
    }
    let trials = data.records.trials.len();
    let tasks = counted(data.records.by_task().len(), "task");
    print(format!("Trained on {trials} trials of {tasks} in {seconds:.1} s, and wrote {}.", output.display()))?;
    code.iter().map(learn_code::summary).try_for_each(print)?;
    let held_out = match report.validated_on {
        Validation::Inputs => "held-out inputs",
        Validation::Rows => "held-out rows",
    };
    report
        .validation
        .as_ref()
        .map(|accuracy| print(accuracy_table([(held_out, accuracy)], &report.baselines)))
        .transpose()?;
    if report.validation.is_none() {
        note(
            "warning: no input has two measured configurations, so the model cannot tell how configurations compare. If the table has only each input's winner, the model predicts only winners' times",
        );
    } else if report.validated_on == Validation::Rows {
        note("With fewer than five inputs, these figures say nothing about new ones.");
    }
    Ok(())
}

pub fn evaluate(
    EvaluateArgs { data, import_args, interference, model, code, code_args, split, predictions, rounds, seed, format }: EvaluateArgs,
) -> Result<(), Error> {
    let model = model.as_deref().map(setup::load_model).transpose()?;
    let kernel = import_args.kernel.clone();
    let mut data = setup::read_sources(data, import_args, &interference)?;
    if let Some(kernel) = kernel.filter(|_| code) {
        let samples = learn_code::samples(&mut data, &kernel, &code_args, true, seed, &Arc::default())?;
        return learn_code::ablate(&model.unwrap_or_else(foretune::shipped_model), &samples, seed, &format);
    }
    let is_generated = data.records.trials.iter().all(|trial| trial.task.dtype.is_some());
    let model = match (model, split) {
        (None, None) if !is_generated => return Err(Error::NoModel),
        (None, None) => Some(foretune::shipped_model()),
        (named, _) => named,
    };
    let options = TrainOptions { seed, max_rounds: rounds, ..TrainOptions::default() };
    let progress = |fold: usize, folds: usize| note(format!("Training without part {} of {folds}.", fold + 1));
    let judged = match &model {
        Some(model) => EvaluationMode::Model(model, split),
        None => EvaluationMode::CrossValidation(split.unwrap_or(Split::Input), &options, &progress),
    };
    note(match judged {
        EvaluationMode::Model(model, _) => format!("Evaluating the model {}.", model.name),
        EvaluationMode::CrossValidation(split, ..) => {
            format!("Splitting the data by {split}, and training a model without each part.")
        }
    });
    let evaluation = foretune::evaluate(&data, judged, predictions.as_deref(), &Default::default())?;
    if let seen @ 1.. = evaluation.inputs_seen_in_training {
        note(format!(
            "warning: the model was trained on {seen} of these inputs, or on patterns of their families, so the figures flatter it"
        ));
    }
    if format.json {
        return Ok(print_json(&json!(evaluation))?);
    }
    let lists_groups = evaluation.groups.len() <= MAX_PRINTED_GROUPS;
    if !lists_groups {
        note(format!("--json has the figures of each of the {} groups.", evaluation.groups.len()));
    }
    let groups = evaluation.groups.iter().filter(|_| lists_groups).map(|(label, accuracy)| (label.as_str(), accuracy));
    let overall = (evaluation.groups.len() > 1).then_some(("all", &evaluation.overall));
    Ok(print(accuracy_table(groups.chain(overall), &evaluation.baselines))?)
}

fn accuracy_table<'a>(rows: impl IntoIterator<Item = (&'a str, &'a Accuracy)>, baselines: &[Baseline]) -> String {
    let figure = |figure: Option<f64>| figure.map_or_else(|| "-".to_owned(), |figure| format!("{figure:.3}"));
    let percent = |share: Option<f64>| share.map_or_else(|| "-".to_owned(), |share| format!("{:.1}%", 100.0 * share));
    let baselines = baselines.iter().map(|Baseline { name, top1, top5, relative_error }| {
        let blank = String::new;
        [
            format!("baseline: {name}"),
            blank(),
            blank(),
            figure(Some(*top1)),
            figure(*top5),
            blank(),
            blank(),
            percent(*relative_error),
            blank(),
        ]
    });
    let rows = rows.into_iter().map(|(label, accuracy)| {
        [
            label.to_owned(),
            accuracy.tasks.to_string(),
            accuracy.trials.to_string(),
            figure(Some(accuracy.top1)),
            figure(Some(accuracy.top5)),
            figure(accuracy.rank_correlation),
            figure(accuracy.rank_correlation_fastest_tenth),
            percent(Some(accuracy.relative_error)),
            percent(accuracy.interval_coverage),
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
        rows.chain(baselines),
    )
}
