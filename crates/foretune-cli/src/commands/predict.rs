//! The `predict` command, for a kernel or for the rows of a table.

use std::path::Path;
use std::sync::Arc;

use foretune::{
    Coarsening, ConfigSelection, Factor, Frame, Model, PredictOptions, Predicted, PredictedRows, Predictions,
    RowPrediction, Workload,
};
use serde_json::json;

use crate::args::{ModelArgs, PredictArgs};
use crate::error::Error;
use crate::json::{merge, workload_json};
use crate::messages::{
    describe_code_view, describe_knowledge, describe_screening, first_lines, headline, model_caveat,
    outside_data_warning,
};
use crate::output::{counted, format_time, note, print, print_json, table};
use crate::setup;
use crate::signals::stop_on_signals;

pub fn predict(args: PredictArgs) -> Result<(), Error> {
    match (&args.workload_args.kernel, &args.model_args.model, &args.configs) {
        (None, Some(model), Some(rows)) => predict_rows(model, rows, &args),
        _ => predict_kernel(args),
    }
}

fn interval_heading() -> String {
    format!("{:.0}% interval", 100.0 * foretune::COVERAGE)
}

fn format_interval(interval_ms: Option<[f64; 2]>) -> String {
    interval_ms.map_or_else(|| "-".to_owned(), |ends| ends.map(format_time).join(" to "))
}

fn wrote(count: usize, output: &Path) -> String {
    format!("Wrote {} to {}.", counted(count, "prediction"), output.display())
}

fn predict_rows(model: &Path, rows: &Path, args: &PredictArgs) -> Result<(), Error> {
    let model = setup::load_model(model)?;
    let predicted = foretune::predict_rows(&model, rows, args.device_name.as_deref())?;
    outside_data_warning(&predicted.predictions).into_iter().for_each(|warning| note(format!("warning: {warning}")));
    if !predicted.unused_columns.is_empty() {
        note(format!("The model does not use these columns: {}", predicted.unused_columns.join(", ")));
    }
    let is_json = args.workload_args.format.json;
    if args.output.is_none() && !is_json {
        return Ok(print(rows_table(&predicted))?);
    }
    let frame = predicted.into_frame();
    args.output.as_ref().map(|output| foretune::write_predictions(&frame, output, rows)).transpose()?;
    Ok(match &args.output {
        Some(output) if !is_json => print(wrote(frame.row_count(), output)),
        _ => print_json(&json!({"model": model.name, "predictions": frame})),
    }?)
}

fn rows_table(PredictedRows { rows, predictions, .. }: &PredictedRows) -> String {
    let line = |(row, prediction): (usize, &RowPrediction)| {
        [
            format_time(prediction.time_ms),
            format_interval(prediction.interval_ms),
            format!("{:.0}%", 100.0 * prediction.failure_probability),
            describe_row(rows, row),
            prediction.outside_data.as_deref().unwrap_or_default().to_owned(),
        ]
    };
    table(
        ["predicted", &interval_heading(), "fails", "row", "outside the data"],
        predictions.iter().enumerate().map(line),
    )
}

/// Lists a row's cells. An input's or a device's name stands for the columns that describe it.
fn describe_row(rows: &Frame, row: usize) -> String {
    let is_named = |column: &str| {
        column.split_once('.').and_then(|(subject, _)| rows.column(subject)).is_some_and(|names| names[row].is_some())
    };
    let cells = rows.columns().filter(|(name, _)| !is_named(name));
    Vec::from_iter(cells.filter_map(|(name, cells)| Some(format!("{name}={}", cells[row].as_ref()?)))).join(" ")
}

fn predict_kernel(
    PredictArgs { workload_args, top, configs, device_name, gpu, compiles, output, model_args, isolated }: PredictArgs,
) -> Result<(), Error> {
    let device = match &gpu {
        Some(gpu) => workload_args.named_gpu(gpu)?,
        None => workload_args.described_device()?,
    };
    // On this machine's GPU, a model that the user names comes first, and so does the shipped one for a list.
    let has_model = model_args.model.is_some() && !model_args.is_disabled();
    let is_listed_expression = configs.is_some() && !workload_args.request().is_handwritten();
    let reads_local_code =
        device_name.is_none() && compiles > 0 && device.is_calibrated_cuda_gpu() && !has_model && !is_listed_expression;
    let reads_code = gpu.is_some() || reads_local_code;
    let load_model = if reads_code { ModelArgs::load_for_code } else { ModelArgs::load };
    let model = load_model(&model_args, &workload_args, &device, isolated)?;
    let workload = workload_args.workload(&device)?;
    let dataset = (!isolated).then(|| workload_args.dataset_args.dataset()).transpose()?;
    let wanted = configs.as_deref().map_or(ConfigSelection::Fastest(top), ConfigSelection::Listed);
    let options = PredictOptions {
        model: model.as_ref(),
        dataset: dataset.as_ref(),
        wanted,
        device_name: device_name.as_deref(),
        seed: workload_args.seed,
    };
    let report = match reads_code.then(|| predict_from_code(&workload, &options, compiles)) {
        Some(Err(Error::Library(cause @ foretune::Error::NoEstimate { .. }))) if gpu.is_none() => {
            note(format!("warning: {cause}"));
            None
        }
        from_code => from_code.transpose()?,
    };
    let report = match report {
        Some(report) => report,
        None => {
            let network = model.as_ref().filter(|model| !(reads_code && model.reads_only_code_of(workload.subject())));
            let report = foretune::predict(&workload, &PredictOptions { model: network, ..options })?;
            note_knowledge(&report, &workload, network, model_args.defaults_to_shipped(isolated));
            report
        }
    };
    output.as_ref().map(|output| report.write(output, wanted)).transpose()?;
    if workload_args.format.json {
        let device = json!(
            report
                .other_device
                .as_ref()
                .map(|name| json!({"device": name, "device_kind": foretune::DeviceKind::Imported}))
        );
        let fields = merge(merge(json!(report), json!({"model": model.map(|model| model.name)})), device);
        return Ok(print_json(&workload_json(&workload, fields))?);
    }
    if let Some(output) = output {
        return Ok(print(wrote(report.predictions.len(), &output))?);
    }
    print(predictions_table(&report.predictions))?;
    Ok(report.coarsening.as_ref().map_or(Ok(()), |coarsening| print(coarsening_table(coarsening)))?)
}

/// Predicts from compiled code, and says what that rests on.
fn predict_from_code(workload: &Workload, options: &PredictOptions<'_>, compiles: usize) -> Result<Predictions, Error> {
    note(format!("Predicting {}\n{}", headline(workload), describe_code_view(options.model)));
    let stop = Arc::default();
    stop_on_signals(&stop)?;
    let report = foretune::predict_from_code(workload, &setup::compiling_environment(&stop)?, options, compiles)?;
    if let Some(device) = &report.other_device {
        note(format!("The model has this kernel's timings on {device}, so the times are its own."));
    }
    report.screening.iter().flat_map(describe_screening).for_each(note);
    if report.stored_trials > 0 {
        note(format!("The estimates are corrected by {}.", counted(report.stored_trials, "stored trial")));
    }
    Ok(report)
}

/// Says what the predictions of a trained model, or of the quick estimate, rest on.
fn note_knowledge(report: &Predictions, workload: &Workload, model: Option<&Model>, defaults_to_shipped: bool) {
    let subject = report
        .other_device
        .as_ref()
        .map_or_else(|| headline(workload), |device| format!("{}; {device}", workload.task.label()));
    let caveat = match &report.outside_model[..] {
        _ if workload.expression().is_some() => model_caveat(model, defaults_to_shipped, workload),
        [] => String::new(),
        gaps => format!("\nwarning: this lies outside the model's data, which lack {}", gaps.join(", and ")),
    };
    note(format!(
        "Predicting {subject}\n{}{caveat}",
        describe_knowledge(model, &Default::default(), report.stored_trials)
    ));
    if model.is_none() && report.stored_trials == 0 {
        match workload.expression() {
            Some(_) => note("These times are only the analytical estimate. Give --model for better ones."),
            None => note(
                "warning: nothing is known of this kernel, so all times are equal and mean nothing. Give --model, or for a CUDA kernel --gpu, or collect trials.",
            ),
        }
    }
}

/// Where code was analysed, each row is followed by a line that says what bounds it.
fn predictions_table(predictions: &[Predicted]) -> String {
    let rows = predictions.iter().map(|prediction| {
        let speedup = prediction.speedup_over_default;
        let bound = prediction.profile.as_ref().map(|profile| format!("\n  bound by {profile}"));
        let remark = bound.or_else(|| Some(format!("\n  {}", first_lines(prediction.no_estimate.as_ref()?))));
        [
            if prediction.no_estimate.is_some() { "no estimate".to_owned() } else { format_time(prediction.time_ms) },
            format_interval(prediction.interval_ms),
            if speedup.is_nan() { "-".to_owned() } else { format!("{speedup:.2}x") },
            format!("{}{}", prediction.config, remark.unwrap_or_default()),
        ]
    });
    table(["predicted", &interval_heading(), "over default", "configuration"], rows)
}

fn coarsening_table(Coarsening { parameter, chosen, factors }: &Coarsening) -> String {
    let rows = factors.iter().map(|Factor { factor, throughput }| {
        [
            factor.to_string(),
            format!("{:.0}{}", throughput.registers, if throughput.spills { " (spills)" } else { "" }),
            format!("{:.1}", throughput.resident_warps),
            format!("{:.0} kB", throughput.bytes_in_flight / 1e3),
            format!("{:.0} GB/s", throughput.gigabytes_per_second),
        ]
    });
    let table = table([parameter, "registers", "warps on a multiprocessor", "in flight", "estimated throughput"], rows);
    format!("\nThread coarsening, from the memory model alone. The default is {parameter}={chosen}.\n{table}")
}
