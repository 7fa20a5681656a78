//! Runs the binary in a temporary folder, with a private default dataset, and reads its reports.

use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use foretune::{Dataset, Toolchain, Trial};
use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::Value;
use tempfile::TempDir;

/// An argument of `--input` that generates a matrix of 128 rows.
pub const SMALL_MATRIX: &str = "A=rmat:scale=7,degree=6";
/// The default dataset's folder within a sandbox.
pub const DEFAULT_DATASET: &str = "data/foretune/dataset";
/// This limit only keeps a broken test from hanging.
const MAX_WAIT: Duration = Duration::from_secs(300);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

static TOOLCHAIN_ID: LazyLock<String> = LazyLock::new(|| Toolchain::detect().unwrap().id);

/// Returns a cache folder that outlasts the test run. Tests can share it, because each compiler keys its files by
/// source.
pub fn persistent_cache(name: &str) -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(&*TOOLCHAIN_ID).join(name);
    fs::create_dir_all(&folder).unwrap();
    folder
}

/// A temporary working folder, and the environment of the commands that run in it.
pub struct Sandbox {
    folder: TempDir,
    variables: Vec<(&'static str, OsString)>,
}

impl Sandbox {
    /// Creates a sandbox that shares its cache of compiled binaries with the other tests.
    pub fn new() -> Self {
        let sandbox = Self::with_empty_cache();
        let binaries = sandbox.path("cache/foretune/binaries");
        fs::create_dir_all(&binaries).unwrap();
        std::os::unix::fs::symlink(persistent_cache("binaries"), binaries.join(&*TOOLCHAIN_ID)).unwrap();
        sandbox
    }

    pub fn with_empty_cache() -> Self {
        let variables = vec![
            // GPUs are hidden, so that the tests behave the same on every machine.
            ("CUDA_VISIBLE_DEVICES", "".into()),
            ("VK_DRIVER_FILES", "/dev/null".into()),
            // Every sample is accepted, because tests run in parallel and must not depend on an idle machine.
            ("FORETUNE_MAX_INTERFERENCE", "1".into()),
        ];
        let mut folder = TempDir::new().unwrap();
        if selected_seed().is_some() {
            folder.disable_cleanup(true);
            eprintln!("keeping {}", folder.path().display());
        }
        Self { folder, variables }
    }

    /// Sets an environment variable for every later command.
    pub fn set(&mut self, variable: &'static str, value: impl Into<OsString>) {
        self.variables.push((variable, value.into()));
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
    }

    /// Writes an executable shell script, and returns its path.
    pub fn write_script(&self, name: &str, commands: &str) -> PathBuf {
        // `cp` creates the executable. If this process did, a concurrent fork could hold it open, and exec would fail.
        let draft = format!("{name}.draft");
        self.write(&draft, format!("#!/bin/sh\n{commands}\n"));
        succeeds(Command::new("cp").arg(self.path(&draft)).arg(self.path(name)));
        fs::set_permissions(self.path(name), fs::Permissions::from_mode(0o755)).unwrap();
        self.path(name)
    }

    /// Replaces every occurrence of `old` in a file, which must have at least one.
    pub fn edit(&self, name: &str, old: &str, new: &str) {
        assert!(self.read(name).contains(old), "{name} lacks {old}");
        self.write(name, self.read(name).replace(old, new));
    }

    /// Copies a folder of `kernels/` into the sandbox.
    pub fn copy_example(&self, name: &str) {
        self.copy_fixture(&format!("../kernels/{name}"));
    }

    /// Copies a file or folder of `tests/` into the sandbox, under the last part of its path.
    pub fn copy_fixture(&self, name: &str) {
        succeeds(Command::new("cp").arg("-r").arg(fixture(name)).arg(self.path(".")));
    }

    /// Makes every later C source pass through a `sed` script on its way to the compiler.
    pub fn inject_fault(&mut self, sed_script: &str) {
        self.write("fault.sed", sed_script);
        let edit = format!("case $word in *.c) sed -E -i -f '{}' \"$word\";; esac", self.path("fault.sed").display());
        let compiler = self.write_script("faulty-cc", &format!("for word; do {edit}; done\nexec cc \"$@\""));
        self.set("CC", compiler);
    }

    /// Builds a `foretune` command. Its arguments are `line`, split at spaces.
    pub fn command(&self, line: &str) -> Command {
        self.program(env!("CARGO_BIN_EXE_foretune").as_ref(), line)
    }

    /// Builds a command of any program, with the sandbox's folder and environment.
    pub fn program(&self, program: &Path, line: &str) -> Command {
        let mut command = Command::new(program);
        command.args(line.split_whitespace()).current_dir(self.folder.path()).env_remove("CC");
        command.env("XDG_DATA_HOME", self.path("data")).env("XDG_CACHE_HOME", self.path("cache"));
        command.envs(self.variables.iter().cloned());
        command
    }

    /// Starts `foretune` in a new process group, as a shell would.
    pub fn spawn(&self, line: &str) -> Child {
        self.command(line).process_group(0).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    }

    /// Runs `foretune`, which must succeed, and returns its standard output.
    pub fn run(&self, line: &str) -> String {
        succeeds(&mut self.command(line))
    }

    /// Runs `foretune` with `--json`, and returns its report.
    pub fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.run(&format!("{line} --json"))).unwrap()
    }

    /// Runs `foretune`, which must exit with status 1 and not panic, and returns its standard error.
    pub fn error(&self, line: &str) -> String {
        let Output { status, stderr, .. } = self.command(line).output().unwrap();
        let stderr = String::from_utf8_lossy(&stderr).into_owned();
        assert!(status.code() == Some(1) && !stderr.contains("panicked"), "{line}: {status}\n{stderr}");
        stderr
    }

    /// Runs `foretune`, and returns its standard error whatever its status.
    pub fn stderr(&self, line: &str) -> String {
        String::from_utf8(self.command(line).output().unwrap().stderr).unwrap()
    }

    /// Reads the trials of the default dataset.
    pub fn trials(&self) -> Vec<Trial> {
        Dataset::at(self.path(DEFAULT_DATASET)).read().unwrap().trials
    }

    /// Lists the files below a folder of the default dataset, except the hidden ones.
    pub fn dataset_files(&self, folder: &str) -> Vec<PathBuf> {
        fn visible_files(path: PathBuf) -> Vec<PathBuf> {
            let Ok(entries) = fs::read_dir(&path) else { return vec![path] };
            let visible = entries.flatten().filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
            visible.flat_map(|entry| visible_files(entry.path())).collect()
        }
        visible_files(self.path(DEFAULT_DATASET).join(folder))
    }
}

/// Runs a command, which must succeed, and returns its standard output.
pub fn succeeds(command: &mut Command) -> String {
    let Output { status, stdout, stderr } = command.output().unwrap();
    assert!(status.success(), "{command:?}: {status}\n{}", String::from_utf8_lossy(&stderr));
    String::from_utf8(stdout).unwrap()
}

/// Resolves a path that is relative to `tests/`.
pub fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests").join(name)
}

/// The factor by which the property tests multiply their random programs: `FORETUNE_TEST_ROUNDS`, or 1.
pub fn rounds() -> u64 {
    std::env::var("FORETUNE_TEST_ROUNDS").map_or(1, |rounds| rounds.parse().unwrap())
}

/// The one seed that the property tests of programs run, if `FORETUNE_TEST_SEED` names one.
pub fn selected_seed() -> Option<u64> {
    std::env::var("FORETUNE_TEST_SEED").ok().map(|seed| seed.parse().unwrap())
}

pub fn wait_until(description: &str, mut has_happened: impl FnMut() -> bool) {
    let started = Instant::now();
    while !has_happened() {
        assert!(started.elapsed() < MAX_WAIT, "gave up waiting until {description}");
        std::thread::sleep(POLL_INTERVAL);
    }
}

/// Signals the process group that `child` leads. The child must not have been waited for, or its id may be reused.
pub fn signal_group(child: &Child, signal: libc::c_int) {
    kill_process_group(Pid::from_child(child), Signal::from_named_raw(signal).unwrap()).unwrap();
}

/// Returns the process ids of the live workers that `parent` started.
pub fn workers_of(parent: &Child) -> Vec<u32> {
    let command_line = format!("/proc/{}/exe\0{}\0", parent.id(), foretune::WORKER_COMMAND);
    let is_worker = |process: &fs::DirEntry| {
        fs::read(process.path().join("cmdline")).is_ok_and(|arguments| arguments == command_line.as_bytes())
    };
    let workers = fs::read_dir("/proc").unwrap().flatten().filter(is_worker);
    workers.filter_map(|process| process.file_name().to_str()?.parse().ok()).collect()
}

/// Returns the outcome of each trial in a JSON report.
pub fn outcomes(report: &Value) -> Vec<&str> {
    report["trials"].as_array().unwrap().iter().map(|trial| trial["outcome"].as_str().unwrap()).collect()
}

/// Returns the configuration of each trial in a JSON report.
pub fn configs(report: &Value) -> Vec<&Value> {
    report["trials"].as_array().unwrap().iter().map(|trial| &trial["config"]).collect()
}
