use foretune::{Outcome, stats};
use serde_json::json;

use crate::Error;
use crate::args::{Check, Measure};
use crate::output::{headline, note, print, print_json, time, trial_json, workload_json};

pub fn measure(Measure { work, choice, measuring }: Measure) -> Result<(), Error> {
    let (device, environment) = work.environment(&measuring)?;
    let workload = work.workload(&device)?;
    note(format!("Measuring {}", headline(&workload)));
    let trial = foretune::measure(&workload, &environment, &choice.config, work.seed)?;
    if work.format.json {
        print_json(&workload_json(&workload, trial_json(&trial)))?;
    } else if let Outcome::Measured(timing) = &trial.outcome {
        let (median, spread) = (time(timing.time_ms()), time(stats::deviation(&timing.samples_ms)));
        let (samples, gain) = (timing.samples_ms.len(), 1.0 / timing.ratio());
        print(format!(
            "{}\nVerified. {median} ± {spread} over {samples} samples, {gain:.2} times as fast as the control.",
            trial.settings
        ))?;
    }
    match trial.outcome {
        Outcome::Measured(_) => Ok(()),
        Outcome::Failed(failure) => Err(Error::TrialFailed(failure)),
    }
}

pub fn check(Check { work, exported, measuring }: Check) -> Result<(), Error> {
    let (device, environment) = work.environment(&measuring)?;
    let workload = work.workload(&device)?;
    note(format!("Checking {}", headline(&workload)));
    let (fault, timing) = match &exported {
        Some(description) => (None, foretune::check_wgsl_export(&workload, &environment, description)?),
        None => foretune::check_faults(&workload, &environment).map(|check| (Some(check.fault), check.afterwards))?,
    };
    if work.format.json {
        return Ok(print_json(&workload_json(&workload, json!({"fault": fault, "time_ms": timing.time_ms()})))?);
    }
    let what = fault.map_or_else(
        || "The export".to_owned(),
        |fault| format!("The faulty kernel ended with {fault}\nThe next kernel"),
    );
    Ok(print(format!("{what} was verified, and takes {}.", time(timing.time_ms())))?)
}
