//! Links an export with `c/driver.c`, and runs it on test cases.

use std::fs;
use std::process::Command;

use foretune_core::DType;

use crate::support::random_input::Input;
use crate::support::sandbox::*;

const ARM_FLAGS: &str = "-O3 -fopenmp -Wall -Wextra -Werror";
/// Outputs start with this value. Zero and NaN would not do, because either may be a correct result.
const POISON: f64 = 1e30;

/// Wraps a compiler in ccache. The seeds are fixed, so a second test run compiles only the programs that have changed.
pub fn ccache(compiler: &str) -> Command {
    let mut command = Command::new("ccache");
    command.arg(compiler).env("CCACHE_DIR", persistent_cache("objects")).env("CCACHE_NOHASHDIR", "1");
    command.env("CCACHE_SLOPPINESS", "include_file_mtime,include_file_ctime");
    command
}

/// How an export is built and run.
#[derive(Clone, Copy, Debug)]
pub enum Build<'a> {
    /// The host's compiler builds it with these flags.
    Host(&'a str),
    /// A cross compiler builds it, and QEMU runs it.
    Arm,
}

/// What the functions of an export take.
pub struct Interface {
    pub dtype: DType,
    /// The number of the sparse operand's modes, or 0 if there is no sparse operand.
    pub modes: usize,
    /// The keys of the sizes that `prepare` takes, in its order.
    pub ranged: Vec<char>,
    /// The number of arrays that `run` takes.
    pub arrays: usize,
}

/// An argument of `run`, which has these values before each run.
pub struct Array {
    pub values: Vec<f64>,
    pub is_written: bool,
}

impl Array {
    pub fn output(length: usize) -> Self {
        Self { values: vec![POISON; length], is_written: true }
    }
}

/// The operands of one call of `prepare`, and of the runs before and after an `update`.
pub struct Case {
    pub input: Input,
    /// The sparse operand's values for `prepare`, and then those for `update`.
    pub sparse_values: [Vec<f64>; 2],
    pub arrays: Vec<Array>,
}

pub struct Run {
    /// For each case, the written arrays after the first run, and then those after the second.
    pub values: Vec<f64>,
    /// The name of the variant that each case ran.
    pub variants: Vec<String>,
}

/// An export that has been linked with the driver.
pub struct Driver {
    sandbox: Sandbox,
    interface: Interface,
    needs_qemu: bool,
    /// The export's opening comment and the flags, for the message of a failed assertion.
    pub description: String,
}

impl Driver {
    /// Builds the export that is in the sandbox under the name `op`.
    pub fn new(sandbox: Sandbox, interface: Interface, build: Build<'_>) -> Self {
        let folder = sandbox.path(".");
        let is_cuda = sandbox.path("op.cu").exists();
        let include_emulator = format!("-I{}", fixture("cuda").display());
        let (c_compiler, flags) = match build {
            Build::Host(flags) => (std::env::var("CC").unwrap_or_else(|_| "cc".to_owned()), flags),
            Build::Arm => ("aarch64-linux-gnu-gcc".to_owned(), ARM_FLAGS),
        };

        // The driver is compiled separately, because the flags under test may include -ffast-math.
        let arrays: String = (0..interface.arrays).map(|number| format!(",arrays[{number}].values")).collect();
        let real = if interface.dtype == DType::F32 { "float" } else { "double" };
        succeeds(
            ccache(&c_compiler)
                .args(is_cuda.then_some("-DSTREAM=,0"))
                .args(flags.contains("FT_MAX_WHOLE_ENTRIES").then_some("-DWIDE"))
                .args(["-c", "-I.", &include_emulator, &format!("-DREAL={real}"), &format!("-DARRAYS={arrays}")])
                .arg(format!("-DMODES={}", interface.modes))
                .arg(format!("-DRANGED={}", interface.ranged.len()))
                .arg(fixture("c/driver.c"))
                .current_dir(&folder),
        );

        let (compiler, source_arguments): (&str, &[&str]) = if is_cuda {
            sandbox.write("op.cpp", sandbox.read("op.cu"));
            ("c++", &["-std=c++17", &include_emulator, "op.cpp"])
        } else {
            (&c_compiler, &["op.c"])
        };
        // The tuned variant must run on any host, unless the flags say otherwise.
        let widest = (!flags.contains("FT_VECTOR_BYTES")).then_some("-DFT_VECTOR_BYTES=64");
        succeeds(
            ccache(compiler).args(flags.split(' ')).args(widest).arg("-c").args(source_arguments).current_dir(&folder),
        );
        let mut linker = Command::new(compiler);
        succeeds(linker.args(flags.split(' ')).args(["op.o", "driver.o", "-lm", "-o", "driver"]).current_dir(&folder));

        let description = format!("{}\nwith {flags}", sandbox.read("op.h").split("*/").next().unwrap());
        Self { sandbox, interface, needs_qemu: matches!(build, Build::Arm), description }
    }

    /// Runs the cases. C code is run twice, and must give the same bits.
    pub fn run(&self, cases: &[Case], threads: usize) -> Run {
        let numbers = cases.iter().flat_map(|case| self.encode(case));
        self.sandbox.write("input", Vec::from_iter(numbers.flat_map(f64::to_ne_bytes)));
        let mut driver = self.command(threads);
        let run = driver.output().unwrap();
        assert!(run.status.success(), "{}\n{}\n{}", run.status, String::from_utf8_lossy(&run.stderr), self.description);

        let read_output = || fs::read(self.sandbox.path("output")).unwrap();
        let output = read_output();
        if !self.sandbox.path("op.cu").exists() {
            succeeds(&mut driver);
            assert!(read_output() == output, "two runs differ\n{}", self.description);
        }
        let values = Vec::from_iter(output.as_chunks().0.iter().map(|bytes| f64::from_ne_bytes(*bytes)));
        let variants = Vec::from_iter(String::from_utf8(run.stdout).unwrap().lines().map(str::to_owned));
        let written = cases.iter().flat_map(|case| &case.arrays).filter(|array| array.is_written);
        assert_eq!(values.len(), 2 * written.map(|array| array.values.len()).sum::<usize>());
        assert_eq!(variants.len(), cases.len());
        Run { values, variants }
    }

    /// Returns a case's numbers in the order that the driver reads them.
    fn encode(&self, Case { input, sparse_values, arrays }: &Case) -> Vec<f64> {
        let mut integers = vec![input.entries.len(), arrays.len()];
        integers.extend(self.interface.ranged.iter().map(|size| input.sizes[size]));
        for (mode, &extent) in input.extents.iter().enumerate() {
            integers.push(extent);
            integers.extend(input.entries.iter().map(|coordinates| coordinates[mode]));
        }
        let mut numbers = Vec::from_iter(integers.into_iter().map(|integer| integer as f64));
        numbers.extend(sparse_values.concat());
        for array in arrays {
            numbers.extend([array.is_written.into(), array.values.len() as f64]);
            numbers.extend(&array.values);
        }
        numbers
    }

    fn command(&self, threads: usize) -> Command {
        let mut command = Command::new(self.sandbox.path("driver"));
        if self.needs_qemu {
            command = Command::new("qemu-aarch64");
            command.args(["-L", "/usr/aarch64-linux-gnu", "./driver"]);
        }
        command.current_dir(self.sandbox.path("."));
        command.env("OMP_NUM_THREADS", threads.to_string()).env("OMP_WAIT_POLICY", "passive");
        command
    }
}
