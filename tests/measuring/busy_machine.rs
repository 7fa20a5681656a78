//! What the machine does to a trial is never stored, ranked or reported as a fact about the configuration.
//!
//! The candidates themselves cause the interference here, so that it happens at known moments.

use foretune::{Dataset, Failure, FailureKind, Outcome, Timing, Trial};
use serde_json::{Value, json};

use crate::support::sandbox::*;

/// A call spins for `COST` microseconds. While the file `busy` exists, it also loses its core to a child process.
const KERNEL: &str = r#"#define _GNU_SOURCE
#include <sched.h>
#include <time.h>
#include <unistd.h>
#include <sys/wait.h>
static void spin(long microseconds) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    long end = now.tv_sec * 1000000 + now.tv_nsec / 1000 + microseconds;
    while (clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now), now.tv_sec * 1000000 + now.tv_nsec / 1000 < end);
}
void work(float *y) {
    *y = 1;
    spin(COST);
    if (access("busy", F_OK)) return;
    cpu_set_t here;
    CPU_ZERO(&here);
    CPU_SET(sched_getcpu(), &here);
    sched_setaffinity(0, sizeof here, &here);
    pid_t child = fork();
    if (!child) {
        spin(20000);
        _exit(0);
    }
    while (!waitpid(child, 0, WNOHANG)) sched_yield();
}
"#;

fn with_costs(costs: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("work.c", KERNEL);
    let arguments = "[{ name = 'y', type = 'f32', length = 1, access = 'out' }]";
    let manifest = format!("source = 'work.c'\nentry = 'work'\nparameters.COST = [{costs}]\narguments = {arguments}");
    sandbox.write("kernel.toml", manifest);
    sandbox
}

/// Measures every configuration, and stores it in the dataset `rewritten` with the timing that is given for its cost.
fn store_with_timings(sandbox: &Sandbox, timing: impl Fn(f64) -> Timing) -> Dataset {
    sandbox.run("collect kernel.toml --threads 1 --samples 99");
    let mut records = Dataset::at(sandbox.path(DEFAULT_DATASET)).read().unwrap();
    for trial in &mut records.trials {
        trial.outcome = Outcome::Measured(timing(trial.settings.get("COST").unwrap().number().unwrap()));
    }
    let dataset = Dataset::at(sandbox.path("rewritten"));
    dataset.add(&records).unwrap();
    dataset
}

const STRICT_TUNE: &str = "tune kernel.toml --threads 1 --max-interference 0.1 --export out";

fn reports_interference_and_no_timing(report: &Value) -> bool {
    let figures = [&report["speedup"], &report["best"]["time_ms"], &report["default"]["time_ms"], &report["bound"]];
    figures.into_iter().all(Value::is_null) && report["disturbance"].as_str().unwrap().contains("other processes")
}

#[test]
fn a_tune_with_no_clean_sample_claims_nothing_stores_nothing_and_keeps_the_default() {
    let sandbox = with_costs("900, 100");
    sandbox.write("busy", "");
    let report = sandbox.json(STRICT_TUNE);
    assert!(
        reports_interference_and_no_timing(&report) && report["stop_reason"] == "disturbed" && report["disturbed"] == 3,
        "{report:#}"
    );
    assert!(outcomes(&report).is_empty() && sandbox.trials().is_empty());
    assert!(sandbox.read("out/work.c").contains("#define COST 900\n"));
}

#[test]
fn a_disturbed_final_round_ranks_by_the_stored_trials_and_leaves_them_unchanged() {
    let sandbox = with_costs("9000, 100");
    let stored =
        store_with_timings(&sandbox, |cost| Timing { interference: Some(0.0), ..Timing::single(cost, 9000.0) });
    let before = stored.read().unwrap().trials;
    sandbox.write("busy", "");
    let report = sandbox.json(&format!("{STRICT_TUNE} --dataset rewritten"));
    assert!(reports_interference_and_no_timing(&report) && report["best"]["config"]["COST"] == 100, "{report:#}");
    assert_eq!(stored.read().unwrap().trials, before);
}

#[test]
fn a_trial_that_was_accepted_in_spite_of_a_disturbance_serves_no_stricter_run() {
    let sandbox = with_costs("900, 100");
    let interference = |cost| if cost == 100.0 { 0.5 } else { 0.0 };
    store_with_timings(&sandbox, |cost| Timing {
        interference: Some(interference(cost)),
        ..Timing::single(cost, 900.0)
    });
    for (limit, stored) in [(1.0, 2), (0.1, 1)] {
        let line = format!("tune kernel.toml --threads 1 --dataset rewritten --budget 0 --max-interference {limit}");
        let copy = format!("copy-{limit}");
        succeeds(&mut sandbox.program("cp".as_ref(), &format!("-r rewritten {copy}")));
        assert_eq!(sandbox.json(&line.replace("rewritten", &copy))["stored_trials"], stored);
    }
}

#[test]
fn the_samples_of_the_final_round_replace_those_of_the_search_for_every_reader() {
    let sandbox = with_costs("2000, 100");
    // The stored timings make the true winner look by far the slowest.
    let dataset =
        store_with_timings(&sandbox, |cost| Timing { interference: Some(1.0), ..Timing::single(1e6 / cost, 500.0) });
    let report = sandbox.json("tune kernel.toml --threads 1 --dataset rewritten");
    assert_eq!(report["best"]["config"]["COST"], 100);
    for _ in ["as written", "compacted"] {
        let task = &sandbox.json("data show --dataset rewritten")["tasks"][0];
        assert!(task["trials"] == 2 && task["best_config"] == report["best"]["config"], "{task:#}");
        assert_eq!(task["best_time_ms"], report["best"]["time_ms"]);
        dataset.compact().unwrap();
    }
}

#[test]
fn every_top_candidate_of_a_slow_kernel_is_remeasured() {
    // The first round alone exceeds the one second of re-measurement that a search of stored trials is allowed.
    let sandbox = with_costs("40000, 40001, 40002, 40003, 40004");
    let dataset = store_with_timings(&sandbox, |_| Timing { interference: Some(1.0), ..Timing::single(40.0, 40.0) });
    sandbox.run("tune kernel.toml --threads 1 --dataset rewritten");
    let trials = dataset.read().unwrap().trials;
    assert!(trials.iter().all(|trial| trial.outcome.timing().unwrap().remeasured_at_ms.is_some()), "{trials:#?}");
}

#[test]
fn a_skipped_candidate_is_tried_again_before_the_space_counts_as_exhausted() {
    let mut sandbox = with_costs("100, 200");
    // The compiler is killed three times, which uses up the attempts of one build of the second configuration.
    let kill = "for word; do case $word in *.c) grep -q 'COST 200' $word && for n in 1 2 3; do mkdir kill$n 2>/dev/null && kill -9 $$; done;; esac; done";
    sandbox.write("cc.sh", format!("{kill}\nexec cc \"$@\"\n"));
    sandbox.set("CC", format!("sh {}", sandbox.path("cc.sh").display()));
    let report = sandbox.json("tune kernel.toml --threads 1");
    assert!(report["disturbed"] == 1 && report["stop_reason"] == "space_exhausted", "{report:#}");
    assert_eq!(outcomes(&report), ["measured"; 2]);
}

#[test]
fn a_clean_record_replaces_a_disturbed_one_of_the_same_id() {
    let sandbox = with_costs("100");
    let dataset = store_with_timings(&sandbox, |_| Timing { interference: Some(0.5), ..Timing::single(9.0, 1.0) });
    let mut records = dataset.read().unwrap();
    records.trials[0].outcome = Outcome::Measured(Timing { interference: Some(0.0), ..Timing::single(1.0, 1.0) });
    records.trials[0].recorded_at_ms += 1;
    assert_eq!([dataset.add(&records).unwrap(), dataset.add(&records).unwrap()], [1, 0]);
    dataset.compact().unwrap();
    assert_eq!(dataset.read().unwrap().trials, records.trials);
}

#[test]
fn a_bound_that_the_winner_beats_by_far_is_not_reported() {
    let mut sandbox = Sandbox::new();
    sandbox.inject_fault(
        r"/^const char \*ft_bounds_(threaded|serial)\(/ s/\{$/{ extern int usleep(unsigned); usleep(20000);/",
    );
    // Only a sample that is lost entirely is taken again, so that the test needs no idle machine.
    let report =
        sandbox.json(&format!("tune spmv --input {SMALL_MATRIX} --threads 1 --budget 1 --max-interference 0.999"));
    assert!(report["bound"].is_null(), "{report:#}");
    let accepted = sandbox.json(&format!("tune spmv --input {SMALL_MATRIX} --threads 1 --budget 0"));
    assert!(accepted["bound"]["share"].as_f64().unwrap() > 1.5, "{accepted:#}");
}

#[test]
fn a_packers_lack_of_memory_is_waited_out_and_never_stored() {
    let mut sandbox = Sandbox::new();
    // The control has no packer. A file named `short` causes one failure, and a folder of that name a lasting one.
    let shortage = r#"extern int access(const char *, int), unlink(const char *); if (!access("short", 0)) { unlink("short"); return "out of memory"; }"#;
    sandbox.inject_fault(&format!(r"/^const char \*ft_pack_[0-9a-f]+\(/ s/\{{$/{{ {shortage}/"));
    let measure = format!("measure spmv --input {SMALL_MATRIX}");

    std::fs::create_dir(sandbox.path("short")).unwrap();
    assert!(sandbox.error(&measure).contains("not enough free memory") && sandbox.trials().is_empty());
    std::fs::remove_dir(sandbox.path("short")).unwrap();
    sandbox.write("short", "");
    assert_eq!(sandbox.json(&measure)["outcome"], "measured");
    assert!(!sandbox.path("short").exists());
}

#[test]
fn an_input_beyond_the_address_space_limit_is_refused() {
    let sandbox = Sandbox::new();
    for workload in ["spmv --input A=uniform:rows=30000000,degree=8", "matmul --size M=20000 --size N=20000 --size K=4"]
    {
        let script = format!("ulimit -v 2000000; exec \"$0\" tune {workload} --budget 1");
        let output =
            sandbox.program("sh".as_ref(), "-c").args([&script, env!("CARGO_BIN_EXE_foretune")]).output().unwrap();
        let error = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(1) && error.contains("it is too large"), "{output:?}");
    }
}

#[test]
fn a_reference_that_cannot_end_in_time_is_refused_with_its_estimate() {
    let sandbox = Sandbox::new();
    for option in ["--time", "--timeout"] {
        let error =
            sandbox.error(&format!("tune {} --threads 2 {option} 5s", fixture("cases/unfactorable.ft").display()));
        assert!(error.contains("takes about") && error.contains(&format!("which {option} does not allow")), "{error}");
    }
}

#[test]
fn a_hang_of_more_threads_than_cores_is_a_timeout() {
    let sandbox = with_costs("1, 0");
    sandbox.edit(
        "work.c",
        "    spin(COST);",
        "#pragma omp parallel num_threads(COST ? 1 : 32)\n    while (!COST) spin(1000);",
    );
    assert_eq!(outcomes(&sandbox.json("tune kernel.toml --threads 1 --timeout 1s")), ["measured", "timeout"]);
}

#[test]
fn a_trial_in_flight_does_not_outlast_the_time_limit() {
    let sandbox = with_costs("100, 3000000000");
    let report = sandbox.json("tune kernel.toml --threads 1 --time 5s --timeout 1h");
    assert!(report["stop_reason"] == "time" && outcomes(&report) == ["measured"], "{report:#}");
}

#[test]
fn what_the_machine_did_to_stored_trials_is_not_trained_on() {
    let sandbox = with_costs("1");
    let trial = store_with_timings(&sandbox, |_| Timing::single(1.0, 1.0)).read().unwrap().trials.remove(0);
    let disturbed = [
        Outcome::Measured(Timing { interference: Some(0.5), ..Timing::single(1.0, 1.0) }),
        Outcome::Measured(Timing::single(1.0, 80.0)),
        Outcome::Failed(Failure::refusal("out of memory")),
        Outcome::Failed(
            FailureKind::CompileError.because("cc1: fatal error: error writing to -: No space left on device"),
        ),
    ];
    let clean = (1..=40).map(|time| Outcome::Measured(Timing::single(time.into(), 1.0)));
    let mut records = Dataset::at(sandbox.path("rewritten")).read().unwrap();
    let numbered = |(number, outcome): (i64, Outcome)| {
        let settings = serde_json::from_value(json!({"COST": number})).unwrap();
        Trial { id: format!("{number}"), settings, outcome, ..trial.clone() }
    };
    records.trials = (0..).zip(clean.chain(disturbed)).map(numbered).collect();
    let misjudged = Outcome::Failed(FailureKind::WrongResult.because("an earlier tolerance was too tight"));
    records.trials.push(Trial {
        id: "earlier".into(),
        outcome: misjudged,
        recorded_at_ms: 1,
        ..records.trials[0].clone()
    });
    Dataset::at(sandbox.path("mixed")).add(&records).unwrap();
    assert_eq!(sandbox.json("train mixed --output model --rounds 1 --max-interference 0.1")["trials"], 40);
}
