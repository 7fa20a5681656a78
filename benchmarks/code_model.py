#!/usr/bin/env python3
"""Scores the estimate from compiled code on recorded GPU spaces. It needs NVRTC, and no GPU or idle machine.

Each FOLDER holds the Kernel Tuner caches of one CUDA kernel, one for each GPU, and the kernel's `kernel.toml`. Each
kernel is scored by a model that was trained without it. The compile cache is the user's, so a second run is quick.

  accuracy  the rank correlation and the median error of each part of the model, on 250 uniform samples of each GPU
  replay    the time of the optimum over the best time found within each budget, as the mean over the seeds
"""

import argparse
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import mean

from common import argument_parser, foretune_json, input_name, print_header, print_row
from replay_search import best_ms, caches_in, optimum_ms, read_cache

METHODS = ["estimate", "network", "both", "new_gpu", "new_trials"]
BUDGETS = [10, 25]


def print_means(rows: list[list[float]]) -> None:
    print_row("**Mean**", *(f"**{mean(column):.3f}**" for column in zip(*rows, strict=True)))


def accuracy(options: argparse.Namespace) -> None:
    """`evaluate --code` trains the shipped model's view again, without the kernel that it scores."""
    print_header("Kernel", *(f"{method}, {figure}" for method in METHODS for figure in ("rank", "error")))
    rows = []
    for folder in options.folders:
        by_method = defaultdict(list)
        for row in foretune_json("evaluate", *caches_in(folder), "--kernel", folder / "kernel.toml", "--code")["code"]:
            by_method[row["method"]].append(row)
        figures = ("rank_correlation", "relative_error")
        rows.append([mean(row[figure] for row in by_method[method]) for method in METHODS for figure in figures])
        print_row(folder.name, *(f"{figure:.3f}" for figure in rows[-1]))
    print_means(rows)


def train_on_code(folders: list[Path], model: Path) -> None:
    for position, folder in enumerate(folders):
        base = ["--from", model] if position else []
        kernel = ["--kernel", folder / "kernel.toml"]
        foretune_json("train", *caches_in(folder), *kernel, "--code-only", *base, "--output", model)


def score_space(cache_file: Path, tune_options: list[object], options: argparse.Namespace) -> list[float]:
    """Returns the score of one space at each budget. Each has its own searches, since it spreads the compiles."""
    cache = read_cache(cache_file)
    fixed = [setting.split("=") for setting in options.fix if setting.split("=")[0] in cache["tune_params_keys"]]
    records = [record for record in cache["cache"].values() if all(str(record[name]) == value for name, value in fixed)]
    optimum = optimum_ms(records)
    tune = ["tune", "--replay", cache_file, *tune_options, *(f"--fix={name}={value}" for name, value in fixed)]

    def score(budget: int, seed: int) -> float:
        return optimum / best_ms(foretune_json(*tune, "--budget", budget, "--seed", seed)["trials"])

    return [mean(score(budget, seed) for seed in range(options.seeds)) for budget in options.budgets]


def replay(options: argparse.Namespace) -> None:
    print_header(
        "Space", *(f"{title}, {budget}" for title in ("With the source", "Without") for budget in options.budgets)
    )
    rows = []
    for folder in options.folders:
        with tempfile.TemporaryDirectory() as temporary:
            model = Path(temporary) / "others.model"
            train_on_code([other for other in options.folders if other != folder], model)
            scores = []
            for target in caches_in(folder):
                other_gpus = [cache for cache in caches_in(folder) if cache != target]
                prior: list[object] = ["--prior", *other_gpus] if options.prior else []
                with_source = ["--kernel", folder / "kernel.toml", "--model", model, *prior]
                scores.append(score_space(target, with_source, options) + score_space(target, prior, options))
                print_row(f"{folder.name}, {input_name(target)}", *(f"{score:.3f}" for score in scores[-1]))
        rows.append([mean(column) for column in zip(*scores, strict=True)])
    print_means(rows)


def main() -> None:
    commands = {"accuracy": accuracy, "replay": replay}
    parser = argument_parser(__doc__)
    parser.add_argument("command", choices=commands)
    parser.add_argument("folders", nargs="+", type=Path, metavar="FOLDER", help="two or more")
    parser.add_argument("--seeds", type=int, default=3, help="the number of searches of each space")
    parser.add_argument("--budgets", type=int, nargs="+", default=BUDGETS)
    parser.add_argument("--fix", action="append", default=[], metavar="NAME=VALUE", help="in each space that has NAME")
    parser.add_argument("--prior", action="store_true", help="also give each search the kernel's other GPUs")
    options = parser.parse_args()
    commands[options.command](options)


if __name__ == "__main__":
    main()
