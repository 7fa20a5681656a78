use foretune::{Outcome, stats};

use crate::Error;
use crate::args::Measure;
use crate::output::{headline, note, print, print_json, time, trial_json, workload_json};

pub fn measure(Measure { work, choice, deadline }: Measure) -> Result<(), Error> {
    let environment = work.environment(&deadline)?;
    let workload = work.workload()?;
    note(format!("Measuring {}", headline(&workload)));
    let trial = foretune::measure(&workload, &environment, &choice.config, work.seed)?;
    if work.format.json {
        print_json(&workload_json(&workload, trial_json(&trial)))?;
    } else if let Outcome::Measured(timing) = &trial.outcome {
        let (median, spread) = (time(timing.time_ms()), time(stats::deviation(&timing.samples_ms)));
        let (samples, gain) = (timing.samples_ms.len(), 1.0 / timing.ratio());
        print(format!(
            "{}\nVerified. {median} ± {spread} over {samples} samples, {gain:.2} times as fast as the plain loop.",
            trial.settings
        ))?;
    }
    match trial.outcome {
        Outcome::Measured(_) => Ok(()),
        Outcome::Failed(failure) => Err(Error::TrialFailed(failure)),
    }
}
