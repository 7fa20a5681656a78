//! The cache of binaries, and compilers that fail for lack of resources.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::Output;
use std::time::{Duration, SystemTime};

use foretune_core::FailureKind;

use crate::support::gpu::with_cuda;
use crate::support::sandbox::*;

const TUNE: &str = "tune kernel.toml --threads 1";

/// Writes a kernel whose library takes 4 MB for `MODE` 1, and is tiny otherwise.
fn with_kernel() -> Sandbox {
    let sandbox = Sandbox::with_empty_cache();
    sandbox.write("k.c", "volatile char table[MODE == 1 ? 4 << 20 : 1] = {1};\nvoid k(int *y) { *y = table[0]; }");
    sandbox.write(
        "kernel.toml",
        "source = 'k.c'\nentry = 'k'\nparameters.MODE = [0, 1]
        arguments = [{ name = 'y', type = 'i32', length = 1, access = 'out' }]",
    );
    sandbox
}

/// Makes the compiler's wrapper run `commands` before it compiles `MODE` 1, and before nothing else.
fn before_compiling(sandbox: &mut Sandbox, commands: &str) {
    let is_chosen = "case $word in *.c) grep -q 'define MODE 1' \"$word\";; *) false;; esac";
    sandbox.write("cc.sh", format!("for word; do if {is_chosen}; then {commands}; fi; done\nexec cc \"$@\"\n"));
    sandbox.set("CC", format!("sh {}", sandbox.path("cc.sh").display()));
}

/// Tunes from a shell that has run `commands`. `launcher` is a program, with its arguments, that starts that shell.
fn tune_after(sandbox: &Sandbox, launcher: &[&str], commands: &str) -> Output {
    let script = format!("{commands} && exec '{}' {TUNE}", env!("CARGO_BIN_EXE_foretune"));
    sandbox.program("env".as_ref(), "").args(launcher).args(["sh", "-c", &script]).output().unwrap()
}

fn assert_ends_with_cause(sandbox: &Sandbox, output: Output, cause: &str) {
    let error = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(1) && error.contains(cause), "{cause}: {}\n{error}", output.status);
    if sandbox.path(DEFAULT_DATASET).exists() {
        assert!(sandbox.trials().iter().all(|trial| trial.outcome.timing().is_some()), "{cause}");
    }
}

fn cached_binaries(sandbox: &Sandbox) -> Vec<PathBuf> {
    let entries = |folder: &Path| fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let compilers = entries(&sandbox.path("cache/foretune/binaries")).filter(|folder| !folder.is_symlink());
    compilers.flat_map(|folder| entries(&folder)).collect()
}

#[test]
fn a_compiler_that_runs_out_of_resources_is_named_and_stores_no_failure() {
    let mut sandbox = with_kernel();
    for (commands, cause) in [
        ("ulimit -f 100", "the limit on file sizes"),
        ("yes 'k.c:1:1: warning: unused' | head -40 >&2; echo 'ld: Disk quota exceeded' >&2; exit 1", "disk quota"),
    ] {
        before_compiling(&mut sandbox, commands);
        assert_ends_with_cause(&sandbox, sandbox.command(TUNE).output().unwrap(), cause);
    }
    // One source that takes too much memory costs only that configuration.
    for (commands, cause) in [
        ("ulimit -v 20000", "the compiler ran out of memory"),
        ("kill -9 $$", "the compiler was killed"),
        ("echo 'cc: fatal error: Killed signal terminated program cc1' >&2; exit 1", "the compiler was killed"),
        ("echo 'k.c:1:1: warning: unused' >&2; exit 137", "the compiler was killed"),
    ] {
        before_compiling(&mut sandbox, commands);
        let printed = sandbox.run(TUNE);
        assert!(printed.contains("could not be timed, and are not stored") && printed.contains(cause), "{printed}");
        assert!(sandbox.trials().iter().all(|trial| trial.settings.is("MODE", 0) && trial.outcome.timing().is_some()));
    }
    before_compiling(&mut sandbox, "mkdir killed 2>/dev/null && kill -9 $$");
    sandbox.run(TUNE);
    let trials = sandbox.trials();
    assert!(sandbox.path("killed").exists() && trials.iter().all(|trial| trial.outcome.timing().is_some()));
    assert!(trials.iter().any(|trial| trial.settings.is("MODE", 1)));
}

#[test]
fn a_limit_on_file_sizes_is_named_whichever_file_meets_it() {
    for (blocks, cause) in [(0, "File too large"), (2000, "the limit on file sizes")] {
        let sandbox = with_kernel();
        assert_ends_with_cause(&sandbox, tune_after(&sandbox, &[], &format!("ulimit -f {blocks}")), cause);
    }
}

#[test]
fn a_full_or_noexec_cache_is_named_and_a_full_temporary_folder_does_no_harm() {
    const PRIVATE_MOUNTS: [&str; 3] = ["unshare", "--map-root-user", "--mount"];
    let mount = |options: &str, folder: &str| format!("mkdir -p {folder} && mount -t tmpfs -o {options} none {folder}");
    let sandbox = with_kernel();
    let mut probe = sandbox.program("env".as_ref(), "");
    if !probe.args(PRIVATE_MOUNTS).args(["sh", "-c", &mount("size=1m", "cache")]).status().unwrap().success() {
        return eprintln!("skipped: this system allows no private mounts");
    }
    let noexec = tune_after(&sandbox, &PRIVATE_MOUNTS, &mount("noexec", "cache"));
    assert_ends_with_cause(&sandbox, noexec, "mounted noexec, so no compiled kernel can be loaded from it. Set XDG_");
    let full = tune_after(&sandbox, &PRIVATE_MOUNTS, &mount("size=1m", "cache"));
    assert_ends_with_cause(&sandbox, full, "the disk is full");

    let commands = format!("{} && export TMPDIR=$PWD/small", mount("size=1m", "small"));
    assert!(tune_after(&sandbox, &PRIVATE_MOUNTS, &commands).status.success());
    assert!(sandbox.trials().iter().all(|trial| trial.outcome.timing().is_some()));
}

#[test]
fn the_false_compile_errors_of_earlier_releases_are_told_from_real_ones() {
    for message in [
        "it ended with exit status: 1",
        "it ended with signal: 9 (SIGKILL)",
        "it ended with signal: 25 (SIGXFSZ) (core dumped)",
        "/usr/bin/ld: final link failed: No space left on device\ncollect2: error: ld returned 1 exit status",
        "kernel.c:90:1: fatal error: error writing to /tmp/cc1.s: Disk quota exceeded\n   90 | }\n      | ^",
        "collect2: fatal error: ld terminated with signal 9 [Killed]",
        "\ncc1: out of memory allocating 65536 bytes after a total of 1 bytes",
        "cc: internal compiler error: Segmentation fault signal terminated program cc1",
        "clang: error: unable to execute command: Killed",
        "error: NVRTC_ERROR_OUT_OF_MEMORY",
    ] {
        assert!(FailureKind::CompileError.because(message).is_machine_fault(), "{message}");
        assert!(!FailureKind::WrongResult.because(message).is_machine_fault(), "{message}");
    }
    for message in [
        "k.c:3:2: error: #error out of memory",
        "k.c:3:1: error: static assertion failed: \"file too large\"",
        "k.c:3:9: error: expected ';'\n    3 | puts(\"out of memory\")\n      |         ^",
        "k.c:3:9: error: expected ';'\nputs(\"out of memory\")\n        ^",
        "k.cu(3): error: identifier \"killed\" is undefined",
        "interrupts.c:1:10: fatal error: killed.h: No such file or directory\ncompilation terminated.",
        "k.c:3:1: internal compiler error: Segmentation fault",
        "ptxas error   : Entry function 'k' uses too much shared data",
    ] {
        assert!(!FailureKind::CompileError.because(message).is_machine_fault(), "{message}");
    }
}

/// Measures, damages every cached binary, and expects the same command to measure again.
fn assert_rebuilt(sandbox: &Sandbox, line: &str, extension: &str) {
    let truncate: fn(&File, u64) = |file, length| file.set_len(length / 3).unwrap();
    let overwrite: fn(&File, u64) = |file, length| file.write_all_at(&vec![0; length as usize / 2], 100).unwrap();
    assert_eq!(sandbox.json(line)["outcome"], "measured");
    for damage in [truncate, overwrite] {
        let files = cached_binaries(sandbox);
        assert!(files.iter().any(|path| path.extension().is_some_and(|actual| actual == extension)), "{files:?}");
        for path in files {
            damage(&File::options().write(true).open(&path).unwrap(), path.metadata().unwrap().len());
        }
        assert_eq!(sandbox.json(line)["outcome"], "measured");
    }
}

#[test]
fn a_damaged_library_or_module_is_compiled_again() {
    assert_rebuilt(&with_kernel(), "measure kernel.toml --threads 1", "so");
    let sandbox = with_cuda(13);
    sandbox.write("k.cu", "__global__ void k(int *y) { *y = 1; }");
    let manifest = with_kernel().read("kernel.toml").replace("k.c", "k.cu");
    sandbox.write("kernel.toml", manifest + "\nlaunch = { block = [1], grid = [1] }");
    assert_rebuilt(&sandbox, "measure kernel.toml", "cuda");
}

/// Creates a cached file with this size and time of last use. It is sparse, and so takes no disk space.
fn create_cached_file(sandbox: &Sandbox, name: &str, mebibytes: u64, last_used: SystemTime) -> PathBuf {
    let name = format!("cache/foretune/binaries/another compiler/{name}");
    sandbox.write(&name, "");
    let file = File::options().write(true).open(sandbox.path(&name)).unwrap();
    file.set_len(mebibytes << 20).unwrap();
    file.set_modified(last_used).unwrap();
    sandbox.path(&name)
}

#[test]
fn a_full_cache_evicts_the_least_recently_used_binaries() {
    let sandbox = with_kernel();
    let days_ago = |days: u64| SystemTime::now() - Duration::from_secs(days * 24 * 3600);
    sandbox.run("measure kernel.toml --threads 1");
    let used_again = cached_binaries(&sandbox);
    used_again.iter().for_each(|path| File::open(path).unwrap().set_modified(days_ago(9)).unwrap());
    let older = create_cached_file(&sandbox, "older.so", 600, days_ago(3));
    let newer = create_cached_file(&sandbox, "newer.so", 600, days_ago(2));
    let [abandoned, running] =
        ["run-a/lock", "run-b/lock"].map(|name| create_cached_file(&sandbox, name, 0, days_ago(2)));
    for lock in [&abandoned, &running] {
        File::open(lock.parent().unwrap()).unwrap().set_modified(days_ago(2)).unwrap();
    }
    let lock = File::open(&running).unwrap();
    lock.lock().unwrap();
    // The running total is a byte short of the limit.
    sandbox.write("cache/foretune/binaries.size", ((1 << 30) - 1).to_string());

    sandbox.run(TUNE);
    assert!(!older.exists() && newer.exists() && used_again.iter().all(|path| path.exists()));
    assert!(!abandoned.exists() && running.exists());
}

#[test]
fn a_run_keeps_its_binaries_while_they_are_evicted() {
    let mut sandbox = with_kernel();
    // The crash makes a new worker load the control again, after the cache has lost it.
    sandbox.edit("k.c", "*y =", "if (MODE == 1) __builtin_trap(); *y =");
    sandbox.edit("kernel.toml", "[0, 1]", "[0, 1, 2, 3]");
    before_compiling(&mut sandbox, "rm cache/foretune/binaries/*/*.so");
    let report = sandbox.json(&format!("{TUNE} --strategy exhaustive"));
    assert_eq!(outcomes(&report), ["measured", "runtime_error", "measured", "measured"], "{report:#}");
    assert!(cached_binaries(&sandbox).iter().all(|path| path.is_file()), "the run leaves no folder behind");
}
