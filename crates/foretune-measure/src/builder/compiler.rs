//! The command lines of the compilers, and one run of a compiler under a deadline.

use std::ffi::OsString;
use std::io::{self, Read};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use foretune_core::Recipe;

use super::Unit;
use crate::toolchain::Toolchain;
use crate::{MeasureError, WORKER_COMMAND, cuda, scheduler};

pub(super) const DEADLINE: Duration = Duration::from_secs(120);
const POLL: Duration = Duration::from_millis(2);
const LONGEST_OUTPUT_BYTES: u64 = 16 << 20;

pub(crate) enum Compiler {
    C(Toolchain),
    /// NVRTC runs in a process of its own, so that it has a deadline, and many can run at once.
    Nvrtc {
        worker: PathBuf,
        architecture: String,
        id: String,
    },
}

/// How a compiler ended, and what it wrote to standard error.
pub(super) struct Ending {
    pub status: ExitStatus,
    pub stderr: Vec<u8>,
}

impl Compiler {
    pub(super) fn id(&self) -> &str {
        let (Self::C(Toolchain { id, .. }) | Self::Nvrtc { id, .. }) = self;
        id
    }

    pub(super) fn source_extension(&self) -> &'static str {
        if matches!(self, Self::C(_)) { "c" } else { "cu" }
    }

    pub(super) fn binary_extension(&self) -> &'static str {
        if matches!(self, Self::C(_)) { "so" } else { "module" }
    }

    /// After a prelude, this needs a working installation, and nothing of a candidate's.
    pub(super) fn probe(&self) -> &'static str {
        match self {
            Self::C(_) => "#include <omp.h>\nint probe(void) { return omp_get_max_threads(); }\n",
            Self::Nvrtc { .. } => "extern \"C\" __global__ void probe() {}\n",
        }
    }

    pub(super) fn command(&self, unit: &Unit<'_>, inputs: &[PathBuf], output: &Path) -> Command {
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
        if let Some(Recipe { flags, include, .. }) = unit.recipe {
            let (before, after): (&[&str], &[&str]) = match self {
                // A function that shares its name with one of the C library's must not resolve to that one.
                Self::C(_) => (&["-fvisibility=hidden", "-Wl,--no-undefined"], &["-lm"]),
                Self::Nvrtc { .. } => (&[unit.entry], &[]),
            };
            let folders = include.iter().map(|folder| OsString::from_iter(["-I".as_ref(), folder.as_os_str()]));
            command.args(before).args(folders).args(flags).args(after);
        }
        command
    }

    /// Returns `None` if the deadline passes. The compiler's output comes through a pipe, which no full disk can lose.
    pub(super) fn run(&self, mut command: Command, stop: &AtomicBool) -> Result<Option<Ending>, MeasureError> {
        let missing = |cause| self.missing(cause);
        let mut child = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().map_err(missing)?;
        let mut pipe = child.stderr.take().expect("it is piped");
        let reader = thread::spawn(move || -> io::Result<Vec<u8>> {
            let mut stderr = Vec::new();
            pipe.by_ref().take(LONGEST_OUTPUT_BYTES).read_to_end(&mut stderr)?;
            io::copy(&mut pipe, &mut io::sink())?;
            Ok(stderr)
        });
        let started = Instant::now();
        let mut deadline = DEADLINE;
        loop {
            if reader.is_finished()
                && let Some(status) = child.try_wait().map_err(missing)?
            {
                let stderr = reader.join().expect("reading does not panic").map_err(missing)?;
                return Ok(Some(Ending { status, stderr }));
            }
            let is_stopped = stop.load(Ordering::Relaxed);
            if started.elapsed() > deadline {
                // Time in which it waited for a core is not the source's.
                deadline = DEADLINE + scheduler::longest_wait_in_family(child.id());
            }
            if is_stopped || started.elapsed() > deadline {
                // SAFETY: the compiler has not been waited for, so its id still names the process group that it leads.
                unsafe { libc::killpg(child.id() as libc::pid_t, libc::SIGKILL) };
                child.wait().map_err(missing)?;
                return if is_stopped { Err(MeasureError::Interrupted) } else { Ok(None) };
            }
            thread::sleep(POLL);
        }
    }

    fn missing(&self, cause: io::Error) -> MeasureError {
        match self {
            Self::C(toolchain) => toolchain.missing(cause),
            Self::Nvrtc { worker, .. } => MeasureError::NoWorker { path: worker.clone(), cause },
        }
    }

    pub(super) fn broken(&self, message: String) -> MeasureError {
        match self {
            Self::C(toolchain) => toolchain.broken(message),
            Self::Nvrtc { architecture, .. } => {
                MeasureError::BrokenNvrtc { architecture: architecture.clone(), message }
            }
        }
    }
}
