#!/usr/bin/env python3
"""Times a transformation of SpMV or SpMM against its absence, in one process. It needs an idle machine.

A case is TRANSFORMATION:N:MATRIX, such as pack:256:weights.mtx. N is the number of dense columns, and 1 means SpMV.
The script tunes once with the transformation forced and once with it excluded. Where the transformation is not a
format, it also toggles only that parameter in each winner. It then races all these exports. The gain is the best time
without the transformation over the best time with it.
"""

import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

from common import (
    BENCHMARKS,
    FORETUNE,
    THREADS,
    argument_parser,
    compile_c,
    compile_library,
    csr_pattern_bytes,
    input_name,
    median_outputs,
    print_header,
    print_row,
)

Config = dict[str, Any]
PROCESSES = 3


class Transformation(NamedTuple):
    parameter: str
    # The parameter has this value in a kernel from which the transformation was removed.
    neutral: object
    # This `--where` condition holds for the configurations that use the transformation.
    condition: str


class Export(NamedTuple):
    config: Config
    library: Path


def flag(parameter: str) -> Transformation:
    return Transformation(parameter, False, parameter)


def numeric(parameter: str, neutral: int = 0) -> Transformation:
    return Transformation(parameter, neutral, f"{parameter} > {neutral}")


TRANSFORMATIONS = {
    **{
        name: Transformation("format", "csr", f"format == '{name}'")
        for name in ("sell", "block", "window", "diagonal", "shared")
    },
    **{name: flag(name) for name in ("reorder", "pack", "gather", "stream", "delta")},
    **{name: numeric(name) for name in ("min_fill", "split_rows", "panel", "prefetch")},
    "prefetch_every": numeric("prefetch_every", 1),
    "index_bits": Transformation("index_bits", 32, "index_bits == 16"),
}


def tune(task: list[str], options: list[str], scratch: Path) -> Export | None:
    """Returns the built export of the winner, or None if the options leave no valid configuration."""
    folder = Path(tempfile.mkdtemp(dir=scratch))
    command = [str(FORETUNE), "tune", *task, *options, "--export", str(folder), "--json"]
    process = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    if process.returncode:
        return None
    library = compile_library(folder / "kernel.so", folder / f"{task[0]}.c")
    return Export(json.loads(process.stdout)["best"]["config"], library)


def toggled(task: list[str], winner: Export, changes: Config, scratch: Path) -> Export | None:
    """Returns the export of a winner with some parameters changed, or None if that configuration is invalid."""
    config = winner.config | changes
    fixes = [f"--fix={name}={str(value).lower()}" for name, value in config.items()]
    return tune(task, [*fixes, "--budget=1", "--model=none"], scratch)


def run_case(case: str, budget: int, timer: Path, scratch: Path) -> None:
    name, columns, matrix = case.split(":", 2)
    parameter, neutral, condition = TRANSFORMATIONS[name]
    kernel = ["spmv"] if columns == "1" else ["spmm", f"--size=N={columns}"]
    task = [*kernel, f"--input=A={matrix}", "--device=cpu", f"--threads={THREADS}", f"--dataset={scratch}/dataset"]
    # The number of calls is so large that the time of preparing has no part in the choice.
    task.append("--calls=1000000000")
    labels = [name, columns, input_name(matrix)]
    forced = tune(task, [f"--budget={budget}", f"--where={condition}"], scratch)
    excluded = forced and tune(task, [f"--budget={budget}", f"--where=not ({condition})"], scratch)
    if not forced or not excluded:
        print_row(*labels, *["-"] * 5)
        return
    exports: list[Export | None] = [forced, None, excluded, None]
    if parameter != "format":
        exports[1] = toggled(task, excluded, {parameter: forced.config[parameter]}, scratch)
        exports[3] = toggled(task, forced, {parameter: neutral}, scratch)
    libraries = [export.library for export in exports if export]
    measured = median_outputs([timer, columns, *libraries], PROCESSES, csr_pattern_bytes(matrix))
    by_library = dict(zip(libraries, measured, strict=True))
    times = [by_library[export.library] if export else None for export in exports]
    gain = min(filter(None, times[2:])) / min(filter(None, times[:2]))
    print_row(*labels, *(f"{time:.2f}" if time else "-" for time in times), f"**{gain:.2f}**")


def main() -> None:
    parser = argument_parser(f"{__doc__}\nThe transformations are {', '.join(TRANSFORMATIONS)}.")
    parser.add_argument("cases", nargs="+")
    parser.add_argument("--budget", type=int, default=12)
    options = parser.parse_args()
    titles = ["Forced, µs", "Excluded, then added", "Excluded", "Forced, then removed"]
    print_header("Transformation", "N", "Matrix", *titles, "Gain")
    with tempfile.TemporaryDirectory() as folder:
        timer = compile_c(Path(folder) / "timer", BENCHMARKS / "time_exports.c")
        for case in options.cases:
            run_case(case, options.budget, timer, Path(folder))


if __name__ == "__main__":
    main()
