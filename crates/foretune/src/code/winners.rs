//! What bounds the fastest trial of a CUDA task, for a report.
//!
//! A tuning run leaves that in the cache, since a report has neither the input's file nor a user's kernel. For any other
//! trial it is worked out, if the kernel and the input can be found.

use std::fs;
use std::io::Write;
use std::path::PathBuf;

use foretune_analysis::{Analysis, Profile};
use foretune_core::{Records, Settings, Task, Trial, digest};
use foretune_data::write_atomically;

use super::estimator::CodeEstimator;
use super::source::CodeSource;
use crate::{Environment, Request, kernel_name};

/// `program` is the hash of a configuration's code, as its trials have it.
fn path_of(task: &Task, program: &str, environment: &Environment) -> PathBuf {
    environment.cache_folder.join("bounds").join(digest([&task.id(), program, &Analysis::REVISION.to_string()]))
}

/// Returns a configuration's profile, and keeps its summary. A cache that cannot be written only leaves that out of a
/// report.
pub(crate) fn explain(
    estimator: &mut CodeEstimator<'_>,
    settings: &Settings,
    environment: &Environment,
) -> Option<Profile> {
    let workload = estimator.workload;
    let program = workload.job(&estimator.config_of(settings).ok()?).ok()?.program_hash();
    let profile = estimator.profile(settings)?;
    _ = write_atomically(&path_of(&workload.task, &program, environment), |file| write!(file, "{profile}"));
    Some(profile)
}

/// The summary of a trial's profile. The kernel is the named one, or else the built-in one of the task's name.
pub(crate) fn bound_of(
    trial: &Trial,
    records: &Records,
    kernel: Option<&str>,
    environment: &Environment,
) -> Option<String> {
    fs::read_to_string(path_of(&trial.task, &trial.program, environment)).ok().or_else(|| {
        let is_of_trial = |kernel: &&str| kernel_name(kernel).is_ok_and(|found| found.id == trial.task.kernel_id);
        let kernel =
            kernel.into_iter().chain(trial.task.dtype.map(|_| trial.task.kernel.as_str())).find(is_of_trial)?;
        let source = CodeSource { kernel: kernel.to_owned(), gpu: None, environment: environment.clone() };
        let workload =
            Request::new(kernel).compiles_as_cuda().ok()?.then(|| source.workload(&[trial], records))?.ok()?;
        let mut estimator = CodeEstimator::open(&workload, environment, None).ok()?;
        Some(explain(&mut estimator, &trial.settings, environment)?.to_string())
    })
}
