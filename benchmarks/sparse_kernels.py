#!/usr/bin/env python3
"""Measures SpMV and SpMM on the CPU, with no trained model. It needs an idle machine.

bound MATRIX...       each tuned kernel beside its bound, and beside MKL, which must be installed
"""

from statistics import geometric_mean

from common import (
    SPARSE_PRODUCTS,
    argument_parser,
    empty_home,
    input_name,
    print_header,
    print_row,
    run_on_cpu,
    speedup_over,
)


def bound(matrices: list[str], budget: int) -> None:
    print_header("Matrix", *(title for product in SPARSE_PRODUCTS for title in (f"{product}, µs", "bound", "MKL")))
    bound_shares: dict[str, list[float]] = {product: [] for product in SPARSE_PRODUCTS}
    speedups: dict[str, list[float]] = {product: [] for product in SPARSE_PRODUCTS}
    with empty_home() as home:
        for matrix in matrices:
            cells = []
            for product, kernel in SPARSE_PRODUCTS.items():
                tune = ["tune", *kernel, "--input", f"A={matrix}", "--budget", str(budget), "--isolated", "--compare"]
                report = run_on_cpu(tune, home)
                speedup = speedup_over("MKL", report)
                bound_share = report["bound"]["share"]
                speedups[product].append(speedup)
                bound_shares[product].append(bound_share)
                cells += [f"{1e3 * report['best']['time_ms']:.1f}", f"{bound_share:.0%}", f"{speedup:.2f}"]
            print_row(input_name(matrix), *cells)
    means = []
    for product in SPARSE_PRODUCTS:
        means += ["", f"{geometric_mean(bound_shares[product]):.0%}", f"**{geometric_mean(speedups[product]):.2f}**"]
    print_row("**Geometric mean**", *means)


def main() -> None:
    commands = {"bound": bound}
    parser = argument_parser(__doc__)
    parser.add_argument("command", choices=commands)
    parser.add_argument("matrices", nargs="+")
    parser.add_argument("--budget", type=int, default=200)
    options = parser.parse_args()
    commands[options.command](options.matrices, options.budget)


if __name__ == "__main__":
    main()
