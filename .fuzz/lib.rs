//! Each function gives some bytes to one parser, as a user's file or option would. None may panic, hang or fill the memory.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::LazyLock;

use foretune_analysis::{Architecture, Argument, Buffer, GpuModel, Launch, Resources, analyse};
use foretune_compiler::{Instance, Kernel};
use foretune_core::{Binding, Constants, DType, Expression, Parameter, Value};
use foretune_kernel::HandWrittenKernel;
use foretune_tensor::{Generator, Source};

static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| tempfile::tempdir().expect("there is a temporary folder").keep());

fn write_file(name: &str, bytes: &[u8]) -> PathBuf {
    let path = FOLDER.join(name);
    std::fs::write(&path, bytes).expect("the temporary folder takes files");
    path
}

/// Whether the text has a number that would be a valid size, but so large that loading only wastes time and memory.
/// Still larger sizes are refused, and so are worth trying.
fn has_large_valid_number(bytes: &[u8]) -> bool {
    let text = String::from_utf8_lossy(bytes);
    let words = text.split(|character: char| !character.is_ascii_digit() && !"eE.+".contains(character));
    words.filter_map(|word| word.parse().ok()).any(|number: f64| (1e6..1e10).contains(&number))
}

fn load_sparse(name: &str, bytes: &[u8]) {
    if !has_large_valid_number(bytes) {
        _ = Source::Path(write_file(name, bytes)).load().map_err(|error| error.to_string());
    }
}

pub fn matrix_market(bytes: &[u8]) {
    load_sparse("input.mtx", bytes);
}

pub fn frostt(bytes: &[u8]) {
    load_sparse("input.tns", bytes);
}

pub fn smtx(bytes: &[u8]) {
    load_sparse("input.smtx", bytes);
}

pub fn npz(bytes: &[u8]) {
    _ = Source::Path(write_file("input.npz", bytes)).load().map_err(|error| error.to_string());
}

/// Parses a kernel's `.ft` text.
pub fn language(bytes: &[u8]) {
    match Kernel::parse("input.ft", &String::from_utf8_lossy(bytes)) {
        Ok(kernel) => {
            _ = Instance::new(&kernel, DType::F32, &BTreeMap::new(), &BTreeMap::new())
                .map_err(|error| error.to_string())
        }
        Err(error) => _ = error.to_string(),
    }
}

/// Parses what a user types on a command line: a condition, a list of values, or a generator.
pub fn expression(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let constants = Constants::new();
    _ = text.parse::<Generator>().map_err(|error| error.to_string());
    _ = Expression::list(&text, &constants).map_err(|error| error.to_string());
    let parameters = [Parameter::new("N", "", [8usize]), Parameter::new("W", "", ["word"])];
    if let Ok(expression) = Expression::parse(&text, &parameters, &constants) {
        _ = expression.holds(&|index| parameters[index].default_value());
        _ = expression.in_c(&[Binding::Variable("n".to_owned()), Binding::Known(Value::from("word"))]);
    }
}

/// Loads a T1 file if the text begins with a brace, and otherwise a `kernel.toml`.
pub fn hand_written_kernel(bytes: &[u8]) {
    // A path would lead out of the fuzzer's own folder.
    if !bytes.contains(&b'\\') && !bytes.windows(2).any(|pair| matches!(pair, b"\"/" | b"'/" | b"I/" | b" /" | b"..")) {
        write_file("kernel.c", b"");
        let path = write_file(if bytes.starts_with(b"{") { "input.json" } else { "input.toml" }, bytes);
        _ = HandWrittenKernel::load(&path, &BTreeMap::new()).map_err(|error| error.to_string());
    }
}

/// Imports Kernel Tuner's caches, T4 results, tables, Foretune's own rows, and lists of configurations.
pub fn results(bytes: &[u8]) {
    // Polars parses Parquet, so it is not fuzzed here.
    if !bytes.starts_with(b"PAR1") {
        let path = write_file("results.txt", bytes);
        _ = foretune_data::import(&path, &Default::default()).map_err(|error| error.to_string());
        _ = foretune_data::QueryTable::read(&path).map_err(|error| error.to_string());
        _ = foretune_data::read_configs(&path, &["tile"]).map_err(|error| error.to_string());
    }
}

/// Parses PTX, and analyses and times its kernel `kernel`, if it has one.
pub fn ptx(bytes: &[u8]) {
    let array = Argument::Pointer(Buffer { name: "array", bytes: 1 << 20, contents: bytes });
    let arguments = [array, array, Argument::Scalar(100), Argument::Scalar(u64::MAX)];
    let launch = Launch {
        entry: "kernel",
        grid: [9, 2, 1],
        block: [20, 2, 1],
        dynamic_shared_bytes: 64,
        arguments: &arguments,
        constants: &[],
    };
    let text = String::from_utf8_lossy(bytes);
    let resources =
        Resources::from_log(&text, launch.entry).unwrap_or(Resources { registers: 32, ..Resources::default() });
    let architecture = Architecture::of_capability(90).expect("it is Hopper's");
    let gpu = GpuModel {
        architecture,
        multiprocessors: 4.0,
        clock_mhz: 1e3,
        bandwidth_gbs: 1e3,
        l2_bytes: 1e6,
        cache: Default::default(),
    };
    match analyse(&text, &launch, resources, &architecture).map(|analysis| gpu.estimate(&[analysis])) {
        Ok(Ok(estimate)) => assert!(estimate.time_ms.is_finite(), "{estimate:?}"),
        Ok(Err(refusal)) => _ = refusal.to_string(),
        Err(reason) => _ = reason.to_string(),
    }
}
