#!/usr/bin/env python3
"""Tunes SpMV on matrices that no cache holds, and compares the winner with MKL at its best.

It needs an idle machine, and an MKL that `tune --compare` finds. Each MATRIX is tuned twice from an empty dataset:
once with an export, for the time and the memory, and once with the comparison.
"""

import tempfile
from statistics import geometric_mean

from common import argument_parser, empty_home, input_name, print_header, print_row, read_csr, run_on_cpu, speedup_over

VALUE_BYTES = {"f32": 4, "f64": 8}
INDEX_BYTES = 4


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("matrices", nargs="+", metavar="MATRIX")
    parser.add_argument("--budget", type=int, default=24)
    parser.add_argument("--dtype", choices=VALUE_BYTES, default="f64")
    options = parser.parse_args()

    print_header("Matrix", "Over MKL", "Seconds", "Memory over CSR")
    speedups = []
    for matrix in options.matrices:
        csr = read_csr(matrix)
        csr_bytes = csr.nnz * (VALUE_BYTES[options.dtype] + INDEX_BYTES) + csr.shape[0] * INDEX_BYTES
        del csr
        tune = ["tune", "spmv", "--input", f"A={matrix}", "--dtype", options.dtype, "--budget", str(options.budget)]
        with empty_home() as environment, tempfile.TemporaryDirectory() as folder:
            exported = run_on_cpu([*tune, "--export", folder], environment, watch_memory=True)
        with empty_home() as environment:
            speedups.append(speedup_over("MKL", run_on_cpu([*tune, "--compare"], environment)))
        memory = exported["peak_bytes"] / csr_bytes
        print_row(input_name(matrix), f"{speedups[-1]:.2f}", f"{exported['wall_s']:.0f}", f"{memory:.1f}")
    print_row("Geometric mean", f"{geometric_mean(speedups):.2f}", "", "")


if __name__ == "__main__":
    main()
