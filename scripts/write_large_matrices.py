#!/usr/bin/env python3
"""Writes the matrices of the shipped large trials to a folder. It needs SciPy.

Each has 6 to 8 million entries, and the kind of values that its problem gives.
"""

import argparse
import importlib
import itertools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

sparse = importlib.import_module("scipy.sparse")


def stencil(sides: tuple[int, ...], reach: int) -> Any:
    """Returns the pattern of a grid whose points touch those that differ by one step along at most `reach` axes."""
    pattern = sparse.csr_array((np.prod(sides), np.prod(sides)))
    for moves in itertools.product((False, True), repeat=len(sides)):
        if sum(moves) <= reach:
            term = sparse.eye_array(1)
            for side, is_moved in zip(sides, moves, strict=True):
                offsets = [-1, 1] if is_moved else [0]
                term = sparse.kron(term, sparse.diags_array([1.0] * len(offsets), offsets=offsets, shape=(side, side)))
            pattern += term.tocsr()
    return pattern


def constant(pattern: Any) -> Any:
    """Gives the pattern the values of a Laplacian with constant coefficients."""
    return sparse.diags_array(pattern.sum(axis=1) + 1) - pattern


def varying(pattern: Any, rng: np.random.Generator, is_symmetric: bool = True) -> Any:
    matrix = sparse.csr_array(pattern)
    matrix.data = rng.uniform(1, 2, matrix.nnz)
    return matrix + matrix.T if is_symmetric else matrix


def shuffled(pattern: Any, window: int, rng: np.random.Generator) -> Any:
    """Numbers the points at random within windows."""
    size = pattern.shape[0]
    order = np.argsort(np.arange(size) // window + rng.random(size))
    return sparse.csr_array(pattern)[order][:, order]


def thinned(pattern: Any, rng: np.random.Generator) -> Any:
    """Drops about half of the edges, so that the rows have irregular lengths."""
    upper = sparse.triu(pattern, 1, "csr")
    upper.data = 1.0 * (rng.random(upper.nnz) < 0.55)
    upper.eliminate_zeros()
    return upper + upper.T + sparse.eye_array(pattern.shape[0])


def in_blocks(pattern: Any, unknowns: int) -> Any:
    return sparse.kron(pattern, np.ones((unknowns, unknowns)), "csr")


def power_law(size: int, edges: int, exponent: float, rng: np.random.Generator) -> Any:
    """Returns a directed Chung-Lu graph whose vertices are numbered at random."""
    weights = rng.permutation(np.arange(10, size + 10) ** -exponent)
    ends = rng.choice(size, (2, edges), p=weights / weights.sum())
    return sparse.coo_array((np.ones(edges), ends), (size, size)).tocsr().sign()


def undirected(graph: Any) -> Any:
    return (graph + graph.T).sign()


MAKERS: dict[str, Callable[[np.random.Generator], Any]] = {
    "plate": lambda _: constant(stencil((900, 950), 2)),
    "cavity": lambda _: constant(stencil((40, 170, 140), 1)),
    "heat": lambda rng: varying(stencil((50, 84, 90), 2), rng),
    "advection": lambda rng: varying(stencil((1200, 1100), 1), rng, is_symmetric=False),
    "solid": lambda rng: varying(in_blocks(shuffled(thinned(stencil((36, 36, 38), 3), rng), 200, rng), 3), rng),
    "shell": lambda rng: varying(in_blocks(shuffled(thinned(stencil((270, 280), 2), rng), 50, rng), 4), rng),
    "cloud": lambda rng: varying(shuffled(thinned(stencil((72, 76, 80), 3), rng), 30_000, rng), rng),
    "scrambled": lambda rng: varying(shuffled(thinned(stencil((1050, 1100), 2), rng), 2_000_000, rng), rng),
    "social": lambda rng: undirected(power_law(900_000, 3_500_000, 0.9, rng)),
    "links": lambda rng: varying(power_law(700_000, 6_500_000, 0.75, rng), rng, is_symmetric=False),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    for name, make in MAKERS.items():
        sparse.save_npz(folder / f"{name}.npz", sparse.csr_array(make(np.random.default_rng(1))), compressed=False)


if __name__ == "__main__":
    main()
