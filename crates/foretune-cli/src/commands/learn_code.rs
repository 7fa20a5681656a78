//! The part of `train` and `evaluate` that compiles a CUDA kernel's recorded trials.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use foretune::{CodeModel, CodeSample, CodeSamples, Model, Sources};
use serde_json::{Value, json};

use crate::args::{CodeArgs, FormatArgs};
use crate::error::Error;
use crate::output::{counted, note, print, print_json, table};
use crate::{progress, setup};

/// Compiles a sample of the kernel's trials, and removes from the data those that turn out to be unsound.
///
/// Unless they are `required`, there may be no samples: the kernel may be a mere name, or the GPUs another maker's.
pub fn samples(
    data: &mut Sources,
    kernel: &str,
    args: &CodeArgs,
    required: bool,
    seed: u64,
    stop: &Arc<AtomicBool>,
) -> Result<Vec<CodeSample>, Error> {
    let source =
        (args.compiles > 0).then(|| setup::code_source(kernel, args.gpu.as_deref(), stop)).transpose()?.flatten();
    let Some(source) = source else {
        let is_asked_for = required || args.gpu.is_some();
        return if is_asked_for { Err(Error::NoCudaCode(kernel.to_owned())) } else { Ok(Vec::new()) };
    };
    let bar = progress::bar(None, "trials compiled");
    let CodeSamples { samples, unsound, notes } =
        foretune::sample_code(&data.records, &source, args.compiles, seed, |count| bar.set_position(count as u64))?;
    drop(bar);
    notes.iter().for_each(|text| note(format!("warning: {text}")));
    data.records.trials.retain(|trial| !unsound.contains(&trial.id));
    if !unsound.is_empty() {
        data.records.derive_controls();
    }
    if samples.is_empty() && required { Err(Error::NoCodeSamples(kernel.to_owned())) } else { Ok(samples) }
}

pub fn summary(code: &CodeModel) -> String {
    let kernels = Vec::from_iter(code.kernels()).join(", ");
    format!("Its view of compiled code has {} of {kernels}.", counted(code.sample_count(), "timing"))
}

pub fn summary_json(code: &CodeModel) -> Value {
    json!({"timings": code.sample_count(), "kernels": code.kernels(), "transfer_weight": code.transfer_weight()})
}

/// Ends `train --code-only`. After an interruption, nothing is written.
pub fn write(
    code: CodeModel,
    base: Option<Model>,
    output: &Path,
    stop: &AtomicBool,
    format: &FormatArgs,
) -> Result<(), Error> {
    if stop.load(Ordering::Relaxed) {
        return Err(foretune::Error::interruption().into());
    }
    let (text, json) = (summary(&code), summary_json(&code));
    foretune::write_code_model(code, base, output)?;
    Ok(match format.json {
        true => print_json(&json!({"output": output.to_string_lossy(), "code": json})),
        false => print(format!("Wrote {}. {text}", output.display())),
    }?)
}

/// Ends `evaluate --code`.
pub fn ablate(model: &Model, samples: &[CodeSample], seed: u64, format: &FormatArgs) -> Result<(), Error> {
    note(format!(
        "Evaluating the view of compiled code, trained again on the timings of the model {} without this kernel's.",
        model.name
    ));
    let accuracies = CodeModel::ablate(model.code(), samples, seed);
    if format.json {
        return Ok(print_json(&json!({"model": model.name, "code": accuracies}))?);
    }
    let rows = accuracies.iter().map(|accuracy| {
        [
            accuracy.gpu.clone(),
            accuracy.method.to_string(),
            accuracy.samples.to_string(),
            format!("{:.3}", accuracy.rank_correlation),
            format!("{:.1}%", 100.0 * accuracy.relative_error),
        ]
    });
    Ok(print(table(["GPU", "", "trials", "rank correlation", "median error"], rows))?)
}
