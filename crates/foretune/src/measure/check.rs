//! Checks of a device and of exports. They store nothing.

use std::fs;
use std::path::Path;

use foretune_compiler::{CheckOperands, ExportCheck, WgslFiles};
use foretune_core::{
    Body, CFunction, Control, Failure, FailureKind, GpuLanguage, GpuProgram, Launch, Outcome, Stages, Timing,
};
use foretune_measure::DeviceRunner;

use crate::{Environment, Error, Workload};

/// A check is tried at most this many times, if a farm's worker is lost or the machine is short of memory.
const MAX_ATTEMPTS: usize = 4;

/// What [`check_faults`] saw: a fault cost one trial, and the device still worked after it.
#[derive(Clone, Debug)]
pub struct FaultCheck {
    /// How the faulty kernel was reported.
    pub fault: Failure,
    /// The default configuration, verified after it.
    pub afterwards: Timing,
}

/// The timing in an outcome. `what` names the kernel in the error, if there is none.
fn expect_timing(outcome: Outcome, what: &str) -> Result<Timing, Error> {
    match outcome {
        Outcome::Measured(timing) => Ok(timing),
        Outcome::Failed(failure) => Err(Error::Check(format!("{what} ended with {failure}"))),
    }
}

/// Checks that the workload's device recovers from a fault: runs a kernel that faults, and then verifies the default
/// configuration. Any other course of events is an [`Error::Check`].
pub fn check_faults(workload: &Workload, environment: &Environment) -> Result<FaultCheck, Error> {
    let runner = environment.open_runner(workload)?;
    let default = workload.stages(&workload.default_config())?;
    let fault = match runner.verify(&Stages::new(None, faulty_body(&default.body)), &environment.stop)? {
        Err(failure) if failure.kind == FailureKind::RuntimeError => failure,
        other => return Err(Error::Check(format!("the faulty kernel should be a runtime_error, and was {other:?}"))),
    };
    let afterwards = expect_timing(runner.measure(&default, &environment.stop)?, "the kernel after the fault")?;
    Ok(FaultCheck { fault, afterwards })
}

/// A kernel that faults, in the language of the given one.
fn faulty_body(like: &Body) -> Body {
    let entry = "ft_fault".to_owned();
    let Body::Launches(GpuProgram { language, .. }) = like else {
        let source = "const char *ft_fault(void *const *arguments) { return *(const char *volatile *)8; }\n".into();
        return Body::C(CFunction { prelude: "".into(), source, entry, arguments: Vec::new(), recipe: None });
    };
    let source = match language {
        GpuLanguage::Cuda => "extern \"C\" __global__ void ft_fault() { *(volatile int *)8 = 1; }\n",
        // WGSL cannot fault, but it can ask for more than any device has.
        GpuLanguage::Wgsl => "@compute @workgroup_size(16384) fn ft_fault() {}\n",
    };
    Body::Launches(GpuProgram {
        language: *language,
        prelude: "".into(),
        source: source.into(),
        arguments: Vec::new(),
        launches: vec![Launch { entry, block: vec![1], grid: vec!["1".into(); 2], shared_bytes: None }],
        recipe: None,
    })
}

/// Runs each check on the workload's input, and fails at the first that does not give the right result.
pub(crate) fn verify_export(
    workload: &Workload,
    environment: &Environment,
    checks: &[ExportCheck],
) -> Result<(), Error> {
    for operands in [CheckOperands::Usual, CheckOperands::Misaligned, CheckOperands::Unstructured] {
        let checks = Vec::from_iter(checks.iter().filter(|check| check.operands == operands));
        let Some(first) = checks.first() else { continue };
        let mut problem = workload.task_data()?.problem.clone();
        match operands {
            CheckOperands::Usual => {}
            CheckOperands::Misaligned => {
                // The usual control may need aligned arrays. Nothing is timed, so the first check can take its place.
                problem.control = Control { stages: first.stages.clone(), share: 1.0 };
                problem.is_misaligned = true;
            }
            CheckOperands::Unstructured => {
                problem.operands.iter_mut().for_each(|operand| operand.content = operand.content.unkeyed().clone());
            }
        }
        run_checks(&*environment.open_runner_for(workload, &problem)?, environment, &checks)?;
    }
    Ok(())
}

fn run_checks(runner: &dyn DeviceRunner, environment: &Environment, checks: &[&ExportCheck]) -> Result<(), Error> {
    runner.precompile(checks.iter().map(|check| &check.stages).collect(), &environment.stop)?;
    for ExportCheck { subject, stages, .. } in checks {
        let verify = || match runner.verify(stages, &environment.stop)? {
            Ok(()) => Ok(()),
            Err(failure) if failure.is_disturbance() => Err(Error::Disturbed(failure.message)),
            Err(failure) => Err(Error::ExportFailed { subject: subject.clone(), failure }),
        };
        let mut result = verify();
        for _ in 1..MAX_ATTEMPTS {
            if result.as_ref().is_err_and(|error| error.is_worker_lost() || matches!(error, Error::Disturbed(_))) {
                result = verify();
            }
        }
        result?;
    }
    Ok(())
}

/// Builds a WGSL export from its files alone, and verifies and times it on this workload. `description` is the path of
/// the export's `.json`, beside which lie its `.wgsl` and `.c`.
pub fn check_wgsl_export(workload: &Workload, environment: &Environment, description: &Path) -> Result<Timing, Error> {
    let read = |extension| {
        let path = description.with_extension(extension);
        fs::read_to_string(&path).map_err(|cause| Error::Read { path, cause })
    };
    let json = read("json")?;
    let name = description.file_stem().unwrap_or_default().to_string_lossy();
    let Some(search_task) =
        workload.search_task().filter(|_| workload.device.adapter().is_some() && foretune_compiler::is_c_name(&name))
    else {
        return Err(Error::Check("it needs an expression, --device wgpu, and the .json of a WGSL export".to_owned()));
    };
    let files = WgslFiles { description: &json, module: &read("wgsl")?, packer: &read("c")? };
    let stages = files
        .stages(search_task.instance(), &name)
        .map_err(|cause| Error::Read { path: description.to_owned(), cause: cause.into() })?;
    expect_timing(environment.open_runner(workload)?.measure(&stages, &environment.stop)?, "the export")
}
