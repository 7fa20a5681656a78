#!/usr/bin/env python3
"""Times one dispatched SpMM for N from 8 to 256 against tunes for a fixed N. It needs SciPy and an idle machine.

Each MATRIX gets one `dispatch` and one `tune` for each width, all from empty datasets. The two exports are checked,
and timed in turn in one process. A cell is the time of the dispatched export over that of the fixed one.
"""

import tempfile
from pathlib import Path
from statistics import geometric_mean

from common import (
    BENCHMARKS,
    argument_parser,
    compile_c,
    csr_pattern_bytes,
    export_library,
    input_name,
    median_outputs,
    print_header,
    print_row,
)

RANGE = "8..256"
WIDTHS = [16, 50, 256]
PROCESSES = 5


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("matrices", nargs="+", metavar="MATRIX")
    parser.add_argument("--budget", type=int, default=32, help="of each tune, and of each sample of the dispatch")
    parser.add_argument("--samples", type=int, default=8, help="the number of widths that the dispatch first tunes")
    options = parser.parse_args()
    budget = f"--budget={options.budget}"
    ratios: dict[int, list[float]] = {width: [] for width in WIDTHS}
    print_header("Matrix", *(f"N={width}" for width in WIDTHS))
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        timer = compile_c(scratch / "timer", BENCHMARKS / "time_exports.c")
        for matrix in options.matrices:
            pattern = csr_pattern_bytes(matrix)
            sampling = [f"--size=N={RANGE}", f"--samples={options.samples}", budget]
            ranged = export_library(["dispatch", "spmm", *sampling], matrix, scratch)
            cells = []
            for width in WIDTHS:
                fixed = export_library(["tune", "spmm", f"--size=N={width}", budget], matrix, scratch)
                ranged_time, fixed_time = median_outputs([timer, width, ranged, fixed], PROCESSES, pattern)
                ratios[width].append(ranged_time / fixed_time)
                cells.append(f"{ranged_time / fixed_time:.2f} ({ranged_time:.0f} / {fixed_time:.0f} µs)")
            print_row(input_name(matrix), *cells)
    print_row("**Geometric mean**", *(f"**{geometric_mean(column):.2f}**" for column in ratios.values()))


if __name__ == "__main__":
    main()
