//! The command lines of the compilers, and one run of a compiler under a deadline.

use std::ffi::OsString;
use std::io::{self, Read};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{ChildStderr, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::RecvTimeoutError;
use foretune_core::BuildOptions;
use rustix::io::retry_on_intr;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process_group, waitid};

use crate::concurrency::STOP_POLL_INTERVAL;
use crate::runtime::cuda;
use crate::toolchain::Toolchain;
use crate::{MeasureError, WORKER_COMMAND, schedstat};

/// The longest that one run of a compiler may take, not counting the time in which it waits for a core.
pub(super) const DEADLINE: Duration = Duration::from_secs(120);
/// A compiler's diagnostics beyond this length are discarded.
const MAX_STDERR_BYTES: u64 = 16 << 20;

/// A translation unit. Units with equal preludes may share a file, after a single copy of the prelude.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Unit<'a> {
    pub prelude: &'a str,
    pub source: &'a str,
    /// The flags and headers of a hand-written unit, which is compiled alone.
    pub recipe: Option<&'a BuildOptions>,
    /// The C++ name of the kernel that a hand-written CUDA unit is compiled for. It is empty for other units.
    pub entry: &'a str,
}

impl<'a> Unit<'a> {
    pub fn generated(prelude: &'a str, source: &'a str) -> Self {
        Self { prelude, source, recipe: None, entry: "" }
    }
}

pub(super) enum Compiler {
    C(Toolchain),
    /// NVRTC runs in a process of its own, so that it has a deadline, and many can run at once.
    Nvrtc {
        worker: PathBuf,
        architecture: String,
        id: String,
    },
}

/// How a compiler ended, and what it wrote to standard error.
pub(super) struct CompilerExit {
    pub status: ExitStatus,
    pub stderr: Vec<u8>,
}

impl Compiler {
    /// A hash of the compiler and its target, which names its folder in the cache.
    pub fn id(&self) -> &str {
        let (Self::C(Toolchain { id, .. }) | Self::Nvrtc { id, .. }) = self;
        id
    }

    pub fn source_extension(&self) -> &'static str {
        if matches!(self, Self::C(_)) { "c" } else { "cu" }
    }

    pub fn binary_extension(&self) -> &'static str {
        if matches!(self, Self::C(_)) { "so" } else { "cuda" }
    }

    /// A source that compiles after any prelude, provided that the installation works.
    pub fn probe_source(&self) -> &'static str {
        match self {
            Self::C(_) => "#include <omp.h>\nint probe(void) { return omp_get_max_threads(); }\n",
            Self::Nvrtc { .. } => "extern \"C\" __global__ void probe() {}\n",
        }
    }

    /// The command that compiles `inputs` to `output`. It runs in a process group of its own.
    pub fn command(&self, unit: &Unit<'_>, inputs: &[PathBuf], output: &Path) -> Command {
        let mut command;
        match self {
            Self::C(toolchain) => {
                command = toolchain.invocation();
                command.args(["-shared", "-fPIC", "-pipe", "-o"]);
            }
            Self::Nvrtc { worker, architecture, .. } => {
                command = Command::new(worker);
                command.args([WORKER_COMMAND, cuda::COMPILE, architecture]).stdin(Stdio::null()).process_group(0);
            }
        }
        command.arg(output).args(inputs);
        if let Some(BuildOptions { flags, include, .. }) = unit.recipe {
            let leading: &[&str] = match self {
                // A function that shares its name with one of the C library's must not resolve to that one.
                Self::C(_) => &["-fvisibility=hidden", "-Wl,--no-undefined"],
                Self::Nvrtc { .. } => &[unit.entry],
            };
            let folders = include.iter().map(|folder| OsString::from_iter(["-I".as_ref(), folder.as_os_str()]));
            command.args(leading).args(folders).args(flags);
        }
        if matches!(self, Self::C(_)) {
            command.arg("-lm");
        }
        command
    }

    /// Runs a [`Self::command`], and returns `None` if the deadline passes.
    pub fn run(&self, mut command: Command, stop: &AtomicBool) -> Result<Option<CompilerExit>, MeasureError> {
        let missing = |cause| self.not_found_error(cause);
        // The diagnostics come through a pipe, because a full disk would lose those in a file.
        let mut child = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().map_err(missing)?;
        let pid = Pid::from_child(&child);
        let pipe = child.stderr.take().expect("it is piped");
        let (sender, exited) = crossbeam_channel::bounded(1);
        thread::spawn(move || sender.send(read_until_exit(pipe, pid)));

        let started = Instant::now();
        let mut deadline = DEADLINE;
        loop {
            match exited.recv_timeout(STOP_POLL_INTERVAL) {
                Ok(stderr) => {
                    let status = child.wait().map_err(missing)?;
                    return Ok(Some(CompilerExit { status, stderr: stderr.map_err(missing)? }));
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => unreachable!("the thread sends before it ends"),
            }
            let is_stopped = stop.load(Ordering::Relaxed);
            if started.elapsed() > deadline {
                deadline = DEADLINE + schedstat::longest_wait_in_process_tree(child.id());
            }
            if is_stopped || started.elapsed() > deadline {
                // The compiler has not been reaped, so its id still names the process group that it leads.
                _ = kill_process_group(pid, Signal::KILL);
                child.wait().map_err(missing)?;
                return if is_stopped { Err(MeasureError::Interrupted) } else { Ok(None) };
            }
        }
    }

    fn not_found_error(&self, cause: io::Error) -> MeasureError {
        match self {
            Self::C(toolchain) => toolchain.not_found_error(cause),
            Self::Nvrtc { worker, .. } => MeasureError::NoWorker { path: worker.clone(), cause },
        }
    }

    pub fn broken_error(&self, message: String) -> MeasureError {
        match self {
            Self::C(toolchain) => toolchain.broken_error(message),
            Self::Nvrtc { architecture, .. } => {
                MeasureError::BrokenNvrtc { architecture: architecture.clone(), message }
            }
        }
    }
}

/// Reads a compiler's standard error to its end, and waits until the compiler has exited. It does not reap the process.
fn read_until_exit(mut pipe: ChildStderr, pid: Pid) -> io::Result<Vec<u8>> {
    let mut stderr = Vec::new();
    pipe.by_ref().take(MAX_STDERR_BYTES).read_to_end(&mut stderr)?;
    io::copy(&mut pipe, &mut io::sink())?;
    retry_on_intr(|| waitid(WaitId::Pid(pid), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT))?;
    Ok(stderr)
}
