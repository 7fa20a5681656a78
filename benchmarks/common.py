"""Helpers that the benchmarks share: running Foretune, building and timing C, and printing Markdown tables."""

import argparse
import ctypes
import importlib
import json
import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

BENCHMARKS = Path(__file__).resolve().parent
DATASETS = BENCHMARKS.parent / "datasets"
FORETUNE = Path(os.environ.get("FORETUNE", BENCHMARKS.parent / "target/release/foretune")).resolve()
THREADS = 2
# Each sparse product that the benchmarks tune, with its arguments on the command line.
SPARSE_PRODUCTS = {"spmv": ["spmv"], "spmm32": ["spmm", "--size", "N=32"], "spmm256": ["spmm", "--size", "N=256"]}
# An export's header asks for these flags.
COMPILER = ["cc", "-O3", "-march=native", "-fopenmp"]
# The GNU threading layer puts MKL on the same OpenMP runtime as the export.
OPENMP_VARIABLES = {"OMP_NUM_THREADS": str(THREADS), "OMP_PROC_BIND": "true", "MKL_THREADING_LAYER": "GNU"}
# Two kernels that are compared in this process alternate for this many rounds of this length.
ROUNDS = 15
ROUND_SECONDS = 0.03
MEMORY_POLL_SECONDS = 0.05

Environment = dict[str, str]
Report = dict[str, Any]


def argument_parser(description: str | None) -> argparse.ArgumentParser:
    """Returns a parser whose help keeps the line breaks of the description."""
    return argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)


@contextmanager
def empty_home() -> Iterator[Environment]:
    """Yields an environment with an empty dataset and an empty compile cache."""
    with tempfile.TemporaryDirectory() as folder:
        yield os.environ | {"XDG_DATA_HOME": f"{folder}/data", "XDG_CACHE_HOME": f"{folder}/cache"}


def run_subcommand(description: str | None, *subcommands: Callable[[], None]) -> None:
    """Calls the function that the command line names, in an empty working folder and with an empty home."""
    by_name = {subcommand.__name__: subcommand for subcommand in subcommands}
    parser = argument_parser(description)
    parser.add_argument("command", choices=by_name)
    chosen = by_name[parser.parse_args().command]
    with tempfile.TemporaryDirectory() as folder, empty_home() as environment:
        os.chdir(folder)
        os.environ.update(environment)
        chosen()


def foretune_json(*arguments: object) -> Report:
    """Runs a command of Foretune and returns its JSON. A failure ends the benchmark with the command's message."""
    command = [str(FORETUNE), *map(str, arguments), "--json"]
    process = subprocess.run(command, capture_output=True, text=True)
    if process.returncode:
        raise SystemExit(f"{' '.join(command)}: {process.stderr}")
    return dict(json.loads(process.stdout))


def process_tree(pid: int) -> Iterator[int]:
    """Yields the ids of a process and of all its descendants."""
    yield pid
    for children in Path(f"/proc/{pid}/task").glob("*/children"):
        for child in children.read_text().split():
            yield from process_tree(int(child))


def peak_resident_bytes(root_pid: int) -> int:
    """Returns the sum of the peaks of the live processes in a tree, which is an upper bound on their joint peak."""
    try:
        statuses = [Path(f"/proc/{pid}/status").read_text() for pid in process_tree(root_pid)]
    except (FileNotFoundError, ProcessLookupError):
        return 0
    peak_lines = [line for status in statuses for line in status.splitlines() if line.startswith("VmHWM")]
    return 1024 * sum(int(line.split()[1]) for line in peak_lines)


def run_on_cpu(
    arguments: list[str], environment: Environment, *, watch_memory: bool = False, allow_disturbance: bool = False
) -> Report:
    """Runs a command that measures on the CPU, and returns its JSON with `wall_s` and `peak_bytes` added."""
    command = [str(FORETUNE), *arguments, "--device", "cpu", "--json"]
    with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
        started = time.monotonic()
        peak_bytes = 0
        process = subprocess.Popen(command, env=environment, stdout=stdout, stderr=stderr)
        while watch_memory and process.poll() is None:
            peak_bytes = max(peak_bytes, peak_resident_bytes(process.pid))
            time.sleep(MEMORY_POLL_SECONDS)
        if process.wait():
            stderr.seek(0)
            raise SystemExit(stderr.read().decode())
        stdout.seek(0)
        report = {**json.load(stdout), "wall_s": time.monotonic() - started, "peak_bytes": peak_bytes}
    if report.get("disturbance") and not allow_disturbance:
        raise SystemExit(f"The machine is too busy for a benchmark: {report['disturbance']}")
    return report


def speedup_over(baseline: str, report: Report) -> float:
    """Returns the speed-up that `tune --compare` reported. It is an error if the command timed another baseline."""
    if not report["comparison"].get("algorithm", "").startswith(baseline):
        raise SystemExit(f"{baseline} was not timed: {report['comparison']}")
    return float(report["comparison"]["speedup"])


def compile_c(output: Path, *arguments: object) -> Path:
    subprocess.run([*COMPILER, *map(str, arguments), "-o", output, "-lm", "-ldl"], check=True)
    return output


def compile_library(output: Path, source: Path, *flags: str) -> Path:
    return compile_c(output, "-shared", "-fPIC", *flags, source)


def export_library(arguments: list[str], matrix: str, scratch: Path, *flags: str) -> Path:
    """Runs `tune` or `dispatch` on the CPU from an empty dataset, and builds its export with these further flags."""
    folder = Path(tempfile.mkdtemp(dir=scratch))
    task = [f"--input=A={matrix}", "--device=cpu", f"--threads={THREADS}"]
    foretune_json(*arguments, *task, f"--dataset={folder}/dataset", f"--export={folder}")
    (source,) = folder.glob("*.c")
    return compile_library(folder / "export.so", source, *flags)


def median_outputs(command: list[object], processes: int, stdin: bytes = b"", **variables: str) -> list[float]:
    """Runs a timing program several times, and returns the median of each number that it prints."""
    arguments = list(map(str, command))
    environment = os.environ | OPENMP_VARIABLES | variables
    outputs = [subprocess.check_output(arguments, input=stdin, env=environment).split() for _ in range(processes)]
    return [median(map(float, column)) for column in zip(*outputs, strict=True)]


def read_csr(matrix_file: str) -> Any:
    """Reads a Matrix Market or `.npz` file as a SciPy CSR matrix with sorted columns."""
    if matrix_file.endswith(".npz"):
        csr = importlib.import_module("scipy.sparse").load_npz(matrix_file).tocsr()
    else:
        csr = importlib.import_module("scipy.io").mmread(matrix_file).tocsr()
    csr.sum_duplicates()
    return csr


def csr_pattern_bytes(matrix_file: str) -> bytes:
    """Returns the pattern of a matrix file in the layout that `read_pattern` in timing.h reads."""
    numpy = importlib.import_module("numpy")
    csr = read_csr(matrix_file)
    return bytes(numpy.concatenate([[*csr.shape, csr.nnz], csr.indptr, csr.indices]).astype("i4").tobytes())


def load_dense_export(folder: Path, kernel: str, operands: list[ctypes.c_void_p]) -> Callable[[], object]:
    """Builds the export of a dense kernel, and returns a function that runs it on these operands."""
    library = ctypes.CDLL(str(compile_library(folder / f"{kernel}.so", folder / f"{kernel}.c")))
    prepare = library[f"{kernel}_prepare"]
    prepare.restype = ctypes.c_void_p
    return partial(library[f"{kernel}_run"], ctypes.c_void_p(prepare()), *operands)


def seconds_per_call(call: Callable[[], object]) -> float:
    """Returns the mean time of a call over one round, after one call that warms the caches."""
    call()
    calls = 0
    started = time.perf_counter()
    while time.perf_counter() - started < ROUND_SECONDS:
        call()
        calls += 1
    return (time.perf_counter() - started) / calls


def input_name(file: str | Path) -> str:
    """Returns a file's name without its folder and extensions."""
    return Path(Path(file).name.removesuffix(".gz")).stem


def print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def print_header(*titles: str) -> None:
    """Prints the header of a table whose first column holds labels, and whose other columns hold numbers."""
    print_row(*titles)
    print_row("---", *["--:"] * (len(titles) - 1))
