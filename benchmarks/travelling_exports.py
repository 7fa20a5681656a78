#!/usr/bin/env python3
"""Times exports where they were not tuned, against a tune in that place. It needs SciPy, AVX-512 and an idle machine.

One export is tuned with 16-bit indices on a grid of 62,500 points, and runs on one of 67,600. For each MATRIX, others
are tuned for AVX-512 and built for AVX2. A cell is the share of the speed of tuning there.
"""

import importlib
import tempfile
from pathlib import Path

from common import (
    BENCHMARKS,
    SPARSE_PRODUCTS,
    argument_parser,
    compile_c,
    csr_pattern_bytes,
    export_library,
    input_name,
    median_outputs,
    print_header,
    print_row,
)

PROCESSES = 3
WIDTHS = {"spmv": 1, "spmm32": 32}
NARROW_SIDE = 250
WIDE_SIDE = 260


def write_grid(side: int, scratch: Path) -> str:
    """Writes the nine-point stencil on a square grid, and returns the file's name."""
    sparse = importlib.import_module("scipy.sparse")
    line = sparse.diags_array([1.0, 1.0, 1.0], offsets=[-1, 0, 1], shape=(side, side))
    path = scratch / f"grid{side}.npz"
    sparse.save_npz(path, sparse.kron(line, line, "csr"))
    return str(path)


def build_export(product: str, matrix: str, options: list[str], flags: list[str], scratch: Path) -> Path:
    return export_library(["tune", *SPARSE_PRODUCTS[product], *options], matrix, scratch, *flags)


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("matrices", nargs="+", metavar="MATRIX")
    parser.add_argument("--budget", type=int, default=16)
    options = parser.parse_args()
    budget = f"--budget={options.budget}"
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        timer = compile_c(scratch / "timer", BENCHMARKS / "time_exports.c")

        def share(product: str, matrix: str, travelled: Path, tuned_there: Path) -> str:
            command: list[object] = [timer, WIDTHS[product], travelled, tuned_there]
            travelled_time, tuned_time = median_outputs(command, PROCESSES, csr_pattern_bytes(matrix))
            return f"{tuned_time / travelled_time:.0%}"

        def on_wider_grid(product: str) -> str:
            narrow, wide = (write_grid(side, scratch) for side in (NARROW_SIDE, WIDE_SIDE))
            travelled = build_export(product, narrow, [budget, "--fix=index_bits=16"], [], scratch)
            return share(product, wide, travelled, build_export(product, wide, [budget], [], scratch))

        def for_avx2(product: str, matrix: str) -> str:
            travelled = build_export(product, matrix, [budget], ["-march=haswell"], scratch)
            tuned_there = build_export(product, matrix, [budget, "--isa=avx2"], ["-march=haswell"], scratch)
            return share(product, matrix, travelled, tuned_there)

        print_header("Export", *WIDTHS)
        print_row("On a wider grid", *map(on_wider_grid, WIDTHS))
        for matrix in options.matrices:
            print_row(f"Built for AVX2, on {input_name(matrix)}", *(for_avx2(product, matrix) for product in WIDTHS))


if __name__ == "__main__":
    main()
