#!/usr/bin/env python3
"""Measures the search on recorded GPU spaces, with `tune --replay`. It runs no kernel, so it needs no idle machine.

Each FOLDER holds the Kernel Tuner caches of one kernel, one for each GPU. A cell is the time of the space's optimum
over the best time found within the budget, as the mean over the seeds.

With --transfer, each search is guided by a model that was trained on the other caches of its folder.
"""

import argparse
import gzip
import json
import math
import random
import tempfile
from collections.abc import Iterable
from pathlib import Path
from statistics import mean
from typing import Any

from common import Report, argument_parser, foretune_json, input_name, print_header, print_row


def read_cache(path: Path) -> Any:
    contents = path.read_bytes()
    return json.loads(gzip.decompress(contents) if path.suffix == ".gz" else contents)


def caches_in(folder: Path) -> list[Path]:
    return sorted(folder.glob("*.json*"))


def optimum_ms(records: Iterable[Report]) -> float:
    """Returns the shortest time among a cache's records. Kernel Tuner stores a failure as a string or a huge time."""
    times = (record.get("time") for record in records)
    return min(time for time in times if isinstance(time, float | int) and time > 0)


def best_ms(trials: list[Report]) -> float:
    """Returns the shortest time among a search's trials. A failed trial has none."""
    return float(min(trial.get("time_ms") or math.inf for trial in trials))


def write_subsample(cache_file: Path, fraction: float, folder: Path) -> Path:
    """Writes a copy of a cache that holds a random fraction of its records, and returns its path."""
    cache = read_cache(cache_file)
    records = list(cache["cache"].items())
    cache["cache"] = dict(random.Random(cache_file.name).sample(records, round(fraction * len(records))))
    copy = folder / f"{input_name(cache_file)}.json"
    copy.write_text(json.dumps(cache))
    return copy


def train_model(cache_files: list[Path], fraction: float, folder: Path) -> Path:
    if fraction < 1:
        cache_files = [write_subsample(cache_file, fraction, folder) for cache_file in cache_files]
    model = folder / "transfer.model"
    foretune_json("train", *cache_files, "--output", model)
    return model


def score_space(target: Path, other_gpus: list[Path], options: argparse.Namespace) -> list[float]:
    """Returns the score of one space at each budget. One search serves all the budgets, since it lists its trials."""
    with tempfile.TemporaryDirectory() as folder:
        model = train_model(other_gpus, options.fraction, Path(folder)) if options.transfer else "none"
        tune = ["tune", "--replay", target, "--model", model, "--strategy", options.strategy]
        searches = [
            foretune_json(*tune, "--budget", max(options.budgets), "--seed", seed)["trials"]
            for seed in range(options.seeds)
        ]
    optimum = optimum_ms(read_cache(target)["cache"].values())
    return [mean(optimum / best_ms(trials[:budget]) for trials in searches) for budget in options.budgets]


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("folders", nargs="+", type=Path, metavar="FOLDER")
    parser.add_argument("--strategy", default="dqn-sa")
    parser.add_argument("--seeds", type=int, default=5, help="the number of searches of each space")
    parser.add_argument("--budgets", type=int, nargs="+", default=[10, 25, 50, 100])
    parser.add_argument("--transfer", action="store_true")
    parser.add_argument("--fraction", type=float, default=1.0, help="train on this fraction of each cache")
    parser.add_argument("--training-gpus", type=int, help="train on this many of the other GPUs, not on all")
    options = parser.parse_args()

    print_header("Space", *map(str, options.budgets))
    scores = []
    for folder in options.folders:
        caches = caches_in(folder)
        for index, target in enumerate(caches):
            # The list is rotated, so that with --training-gpus every GPU supplies training data equally often.
            other_gpus = caches[index + 1 :] + caches[:index]
            scores.append(score_space(target, other_gpus[: options.training_gpus], options))
            print_row(f"{folder.name}, {input_name(target)}", *(f"{score:.3f}" for score in scores[-1]))
    for title, summarise in (("Mean", mean), ("Worst space", min)):
        print_row(f"**{title}**", *(f"**{summarise(column):.3f}**" for column in zip(*scores, strict=True)))


if __name__ == "__main__":
    main()
