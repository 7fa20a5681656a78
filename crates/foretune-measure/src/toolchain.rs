//! The host's C compiler.

use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Command, ExitStatus, Stdio};
use std::{fs, io};

use foretune_core::{Isa, MachineFault, Recipe, digest};
use object::{Object, ObjectSymbol};

use crate::MeasureError;

/// Exactly what an export's header tells its users to build with.
fn flags(isa: Isa) -> [&'static str; 3] {
    ["-O3", isa.flag(), "-fopenmp"]
}

/// Only so much of a compiler's complaint is kept.
const MESSAGE_LINES: usize = 12;
/// So many lines before an error say which function and header it is in.
const CONTEXT_LINES: usize = 2;
/// A compiler that cannot allocate memory may only crash, in these words.
const CRASHES: [&str; 4] = ["Segmentation fault", "Aborted", "(SIGSEGV)", "(SIGABRT)"];
/// A shell exits with this plus the number of the signal that ended its command.
const SHELL_SIGNAL_BASE: i32 = 128;

#[derive(Clone, Debug)]
pub struct Toolchain {
    /// The program and any arguments, as in `CC="ccache gcc"`.
    pub command: String,
    pub version: String,
    /// A hash of the compiler, its flags and the instruction set that `-march=native` resolves to.
    pub id: String,
    isa: Isa,
}

impl Toolchain {
    /// Takes the compiler in the `CC` variable, or else `cc`.
    pub fn detect() -> Result<Self, MeasureError> {
        let command = std::env::var("CC").ok().filter(|cc| !cc.trim().is_empty()).unwrap_or_else(|| "cc".to_owned());
        let mut toolchain = Self { command, version: String::new(), id: String::new(), isa: Isa::Native };
        let ask = |arguments: &[&str]| {
            let output = toolchain.invocation().args(arguments).output().map_err(|cause| toolchain.missing(cause))?;
            if output.status.success() {
                Ok(String::from_utf8_lossy(&output.stdout).into_owned())
            } else {
                Err(toolchain.broken(complaint(&output.stderr, output.status)))
            }
        };
        // The predefined macros name the processor and each of its extensions.
        let (macros, version) = (ask(&["-dM", "-E", "-x", "c", "/dev/null"])?, ask(&["--version"])?);
        let mut macros: Vec<&str> = macros.lines().collect();
        macros.sort_unstable();
        toolchain.id =
            digest([toolchain.command.as_str(), &version].into_iter().chain(flags(Isa::Native)).chain(macros));
        toolchain.version = version.lines().next().unwrap_or_default().to_owned();
        Ok(toolchain)
    }

    /// The names that a user's source and its further sources give the linker. Two copies of them clash in these.
    pub fn global_symbols(&self, isa: Isa, source: &str, recipe: &Recipe) -> Result<Vec<String>, MeasureError> {
        let mut symbols = Vec::new();
        for source in [source].into_iter().chain(recipe.further_sources.iter().map(String::as_str)) {
            symbols.extend(self.targeting(isa).symbols_of(source, recipe)?);
        }
        symbols.sort();
        symbols.dedup();
        Ok(symbols)
    }

    fn symbols_of(&self, source: &str, recipe: &Recipe) -> Result<Vec<String>, MeasureError> {
        let temporary = std::env::temp_dir();
        let unwritable = |cause| MeasureError::Unable(format!("cannot write in {}: {cause}", temporary.display()));
        let unreadable =
            |cause: &dyn std::fmt::Display| self.broken(format!("cannot list a variant's symbols: {cause}"));
        let folder = tempfile::tempdir().map_err(unwritable)?;
        let [input, output] = ["ft_variant.c", "ft_variant.o"].map(|name| folder.path().join(name));
        fs::write(&input, source).map_err(unwritable)?;
        let mut command = self.invocation();
        command.args(recipe.include.iter().flat_map(|folder| ["-I".as_ref(), folder.as_os_str()]));
        // Objects and archives are only linked with it.
        command.args(recipe.flags.iter().filter(|flag| !Path::new(flag).is_file()));
        let ended = command.args(["-fno-lto", "-c", "-o"]).args([&output, &input]).env("LC_ALL", "C").output();
        let ended = ended.map_err(|cause| self.missing(cause))?;
        if !ended.status.success() {
            ensure_no_machine_fault(&ended.stderr, ended.status, &temporary)?;
            return Err(unreadable(&complaint(&ended.stderr, ended.status)));
        }
        let bytes = fs::read(&output).map_err(|cause| unreadable(&cause))?;
        let file = object::File::parse(&*bytes).map_err(|cause| unreadable(&cause))?;
        let defined = file.symbols().filter(|symbol| symbol.is_global() && !symbol.is_undefined());
        Ok(defined.filter_map(|symbol| Some(symbol.name().ok()?.to_owned())).collect())
    }

    pub(crate) fn targeting(&self, isa: Isa) -> Self {
        let id = if isa == self.isa { self.id.clone() } else { digest([&self.id, isa.flag()]) };
        Self { id, isa, ..self.clone() }
    }

    /// In a process group of its own, so that Ctrl-C cannot pass for a candidate's compile error.
    pub(crate) fn invocation(&self) -> Command {
        let mut words = self.command.split_whitespace();
        let mut command = Command::new(words.next().unwrap_or_default());
        command.args(words).args(flags(self.isa)).stdin(Stdio::null()).process_group(0);
        command
    }

    pub(crate) fn missing(&self, cause: io::Error) -> MeasureError {
        MeasureError::NoCompiler { command: self.command.clone(), cause }
    }

    pub(crate) fn broken(&self, message: String) -> MeasureError {
        MeasureError::BrokenCompiler { command: self.command.clone(), message }
    }
}

/// The part of a failed program's output that says why. Warnings before the first error do not crowd it out.
pub(crate) fn complaint(stderr: &[u8], status: ExitStatus) -> String {
    let text = String::from_utf8_lossy(stderr);
    let first_error = text.lines().position(|line| line.contains(" error:")).unwrap_or(0);
    let skipped = if first_error + CONTEXT_LINES < MESSAGE_LINES { 0 } else { first_error - CONTEXT_LINES };
    let lines: Vec<&str> = text.lines().skip(skipped).take(MESSAGE_LINES).collect();
    if lines.is_empty() { ending(status) } else { lines.join("\n") }
}

fn ending(status: ExitStatus) -> String {
    format!("it ended with {status}")
}

/// Fails if it was the machine that stopped a compiler, which was writing to `folder` and ran in the C locale.
pub(crate) fn ensure_no_machine_fault(stderr: &[u8], status: ExitStatus, folder: &Path) -> Result<(), MeasureError> {
    let mut output = String::from_utf8_lossy(stderr).into_owned();
    // A shell that wraps the compiler reports a signal in its exit code.
    let wrapped_signal = status.code().map(|code| code - SHELL_SIGNAL_BASE).filter(|signal| (1..32).contains(signal));
    if output.is_empty() || status.signal().or(wrapped_signal).is_some() {
        output += &format!("\n{}", ending(wrapped_signal.map_or(status, ExitStatus::from_raw)));
    }
    let crash = || output.lines().find(|line| CRASHES.iter().any(|words| line.contains(words)));
    let starved = || crash().filter(|_| has_memory_limit()).map(|line| (MachineFault::OutOfMemory, line));
    match MachineFault::find(&output).or_else(starved) {
        Some((fault, line)) => {
            Err(MeasureError::MachineFault { fault, folder: folder.to_owned(), message: line.to_owned() })
        }
        None => Ok(()),
    }
}

fn has_memory_limit() -> bool {
    [libc::RLIMIT_AS, libc::RLIMIT_DATA].into_iter().any(|resource| {
        let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
        // SAFETY: the pointer is to a live value of the type that the call fills.
        unsafe { libc::getrlimit(resource, &mut limit) == 0 && limit.rlim_cur != libc::RLIM_INFINITY }
    })
}
