#!/usr/bin/env python3
"""Times the fused programs in programs/ against the fastest sequence of library calls, in f32.

It needs an idle machine, a Python with scipy, mkl, mkl-include and torch, and SuiteSparse:GraphBLAS 9 or later.
Use a build of GraphBLAS that has its JIT, such as conda-forge's. The one on PyPI lacks it.

Each program is tuned on each MATRIX from an empty dataset. Its export and the sequences of MKL, PyTorch and
GraphBLAS calls in library_programs.py are checked against NumPy, and timed in turn in one process on one OpenMP
runtime. A row comes from the process with the median speed-up. Conjugate gradients skips rectangular matrices.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

from common import (
    BENCHMARKS,
    OPENMP_VARIABLES,
    THREADS,
    Report,
    argument_parser,
    compile_c,
    compile_library,
    foretune_json,
    input_name,
    print_header,
    print_row,
    read_csr,
)


class Program(NamedTuple):
    sizes: dict[str, int]
    # For SpMV, MKL's newest code path is not always its fastest.
    mkl_code_paths: tuple[str, ...] = ("AVX512",)
    needs_square_matrix: bool = False


class Timing(NamedTuple):
    """The result that time_programs.py prints for one matrix."""

    library_seconds: float
    export_seconds: float | None
    sequence: str

    def speedup(self) -> float:
        """Returns the speed-up of the export. With no export, it returns the time, which orders timings alike."""
        return self.library_seconds / (self.export_seconds or 1)


PROGRAMS = {
    "graph_convolution": Program({"F": 64, "H": 64}),
    "attention": Program({"D": 64}),
    "min_plus_vector": Program({}),
    "min_plus": Program({"N": 32}),
    "conjugate_gradients": Program({}, ("AVX512", "AVX2", "SSE4_2"), needs_square_matrix=True),
}
TIMER_VARIABLES = OPENMP_VARIABLES | {
    # NumPy's own threads would compete with those that are timed.
    "OPENBLAS_NUM_THREADS": "1",
    # The allocator keeps freed memory, so a library that allocates its output pays for no page faults.
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(2**32),
    "PYTHONWARNINGS": "ignore:Sparse",
}


def build_wrappers(folder: Path) -> Path:
    prefix = Path(sys.prefix)
    mkl = next(prefix.glob("lib/libmkl_rt.so*"), None)
    if not mkl:
        raise SystemExit("MKL is missing from this Python: pip install mkl mkl-include")
    source = BENCHMARKS / "library_calls.c"
    flags = ["-shared", "-fPIC", f"-I{prefix}/include", f"-Wl,-rpath,{mkl.parent}"]
    return compile_c(folder / "library_calls.so", *flags, source, mkl)


def make_export(name: str, sizes: dict[str, int], matrix: str, options: argparse.Namespace, folder: Path) -> str:
    """Returns the path of the built export. One that the folder already holds is not tuned again."""
    export = folder / "-".join([name, *map(str, sizes.values()), input_name(matrix)])
    if not (export / "program.c").exists():
        print(f"Tuning {name} on {input_name(matrix)}", file=sys.stderr)
        task = [BENCHMARKS / f"programs/{name}.ft", f"--input=A={matrix}", "--device=cpu", f"--threads={THREADS}"]
        task += [f"--size={size}={value}" for size, value in sizes.items()]
        with tempfile.TemporaryDirectory() as dataset:
            search = [f"--budget={options.budget}", f"--dataset={dataset}"]
            foretune_json("tune", *task, *search, f"--export={export}", "--name=program")
    return str(compile_library(export / "program.so", export / "program.c"))


def run_timer(job: Report, mkl_code_path: str) -> list[Timing]:
    environment = os.environ | TIMER_VARIABLES | {"MKL_ENABLE_INSTRUCTIONS": mkl_code_path}
    environment["GRAPHBLAS_CACHE_PATH"] = str(Path(job["wrappers"]).with_name("graphblas"))
    command = [sys.executable, str(BENCHMARKS / "time_programs.py")]
    process = subprocess.run(command, input=json.dumps(job), stdout=subprocess.PIPE, text=True, env=environment)
    lines = process.stdout.splitlines()
    if process.returncode:
        matrix = [*job["exports"], "exit"][len(lines)]
        raise SystemExit(f"Timing {job['program']} failed at {matrix}, with status {process.returncode}")
    return [Timing(**json.loads(line)) for line in lines]


def median_timings(job: Report, mkl_code_path: str, processes: int) -> list[Timing]:
    runs = [run_timer(job, mkl_code_path) for _ in range(processes)]
    return [sorted(timings, key=Timing.speedup)[(processes - 1) // 2] for timings in zip(*runs, strict=True)]


def is_square(matrix: str) -> bool:
    rows, cols = read_csr(matrix).shape
    return bool(rows == cols)


def run_program(name: str, options: argparse.Namespace, wrappers: Path, folder: Path) -> list[Timing]:
    """Prints the table of one program, and returns its rows."""
    program = PROGRAMS[name]
    sizes = {size: getattr(options, size) or default for size, default in program.sizes.items()}
    matrices = [matrix for matrix in options.matrices if not program.needs_square_matrix or is_square(matrix)]
    exports = {
        matrix: None if options.baselines_only else make_export(name, sizes, matrix, options, folder)
        for matrix in matrices
    }
    job = {
        "program": name,
        "sizes": sizes,
        "wrappers": str(wrappers),
        "graphblas": options.graphblas,
        "exports": exports,
    }
    by_code_path = [median_timings(job, code_path, options.processes) for code_path in program.mkl_code_paths]
    timings = [min(column, key=Timing.speedup) for column in zip(*by_code_path, strict=True)]

    print_header(name, "Libraries, µs", "Export, µs", "Speed-up", "Fastest sequence")
    for matrix, timing in zip(exports, timings, strict=True):
        cells = (
            [f"{1e6 * timing.export_seconds:.1f}", f"{timing.speedup():.2f}"] if timing.export_seconds else ["-"] * 2
        )
        print_row(input_name(matrix), f"{1e6 * timing.library_seconds:.1f}", *cells, timing.sequence)
    print(flush=True)
    return timings


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("graphblas", metavar="LIBGRAPHBLAS")
    parser.add_argument("matrices", nargs="+", metavar="MATRIX")
    parser.add_argument("--program", action="append", choices=PROGRAMS, help="may be repeated; by default, all")
    parser.add_argument("--budget", type=int, default=32)
    parser.add_argument("--processes", type=int, default=3)
    parser.add_argument("--baselines-only", action="store_true", help="tune nothing, and time only the libraries")
    parser.add_argument("--exports", type=Path, metavar="FOLDER", help="keep the exports here, and reuse those it has")
    for name, program in PROGRAMS.items():
        for size, default in program.sizes.items():
            parser.add_argument(f"-{size}", type=int, help=f"a size of {name}; by default, {default}")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        wrappers = build_wrappers(Path(scratch))
        folder = (options.exports or Path(scratch)).resolve()
        results = {name: run_program(name, options, wrappers, folder) for name in options.program or PROGRAMS}
    if not options.baselines_only:
        print_header("Program", "Geometric mean of the speed-ups")
        for name, timings in results.items():
            print_row(name, f"**{geometric_mean(map(Timing.speedup, timings)):.2f}**" if timings else "-")


if __name__ == "__main__":
    main()
