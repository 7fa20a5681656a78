//! The parts of `--json` output that several commands share.

use foretune::{Declaration, Outcome, Trial, Workload};
use serde_json::{Value, json};

/// Puts a workload's description before a command's own fields.
pub fn workload_json(workload: &Workload, fields: Value) -> Value {
    let Workload { task, input, device, .. } = workload;
    let common = json!({
        "kernel": task.kernel,
        "sizes": task.sizes,
        "dtype": task.dtype,
        "threads": task.threads,
        "cache": task.cache,
        "device": device.info.name,
        "device_kind": device.info.kind,
        "input": input.as_ref().map(|input| json!({"name": input.name, "rows": input.rows, "cols": input.cols, "nonzeros": input.nonzeros})),
    });
    merge(common, fields)
}

pub fn operand_json(operand: &Declaration) -> Value {
    json!({"name": operand.name, "role": operand.role.to_string(), "is_linear": operand.is_linear})
}

/// Describes the arrays that an expression's `run` takes. It is null for a hand-written kernel.
pub fn arrays_json(workload: &Workload) -> Value {
    let Some(arrays) = workload.arrays() else { return Value::Null };
    arrays.iter().map(|(operand, shape)| merge(operand_json(operand), json!({"shape": shape}))).collect()
}

pub fn trial_json(trial: &Trial) -> Value {
    let fields = match &trial.outcome {
        Outcome::Measured(timing) => json!({
            "time_ms": timing.time_ms(),
            "control_ms": timing.control_ms,
            "samples_ms": timing.samples_ms,
            "cut_short": timing.cut_short,
            "timer": timing.timer,
            "prepare_ms": timing.prepare_ms,
        }),
        Outcome::Failed(failure) => json!({"message": failure.message}),
    };
    merge(json!({"config": trial.settings, "input_id": trial.task.input_id, "outcome": trial.outcome.name()}), fields)
}

/// Joins the fields of two objects. Anything else, such as null, adds no field.
pub fn merge(first: Value, second: Value) -> Value {
    [first, second]
        .into_iter()
        .filter_map(|part| if let Value::Object(fields) = part { Some(fields) } else { None })
        .flatten()
        .collect()
}
