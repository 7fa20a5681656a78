"""A function for each command."""

import os
import tempfile
from pathlib import Path
from typing import Any, Literal, overload

from . import _plan
from ._command import StrPath, run
from ._kernel import is_expression, text_of
from ._operator import MatrixOperator, Operator, operator_of
from ._request import request
from ._results import TRIAL_FIELDS, Row, Tuning, rows


@overload
def tune(  # type: ignore[overload-overlap, unused-ignore]
    kernel: Literal["spmv"], /, *, budget: int | None = None, device: str = "cpu", verbose: bool = False, **named: Any
) -> MatrixOperator: ...


@overload
def tune(
    kernel: StrPath, /, *, budget: int | None = None, device: str = "cpu", verbose: bool = False, **named: Any
) -> Operator: ...


def tune(
    kernel: StrPath, /, *, budget: int | None = None, device: str = "cpu", verbose: bool = False, **named: Any
) -> Operator:
    """Tunes a built-in kernel or a `.ft` file, and returns the winner, ready to be called.

    Name the sparse operand and the sizes, as in `tune("spmm", A=matrix, N=64)`. A dense array in the place of a size
    gives its shape. `device` is "cpu" or "cuda[:I]". Without a `budget` of new measurements, the search ends when
    further gain is unlikely. The type is float32 where every operand's fits that, and else float64, or `dtype`.
    A keyword that names one of the kernel's sizes or operands is that, even if an option has the same name.
    """
    if not is_expression(kernel):
        raise ValueError(f"{os.fspath(kernel)} is no expression, and so gives no operator; use foretune.tune_kernel")
    named |= {"budget": budget, "device": device, "verbose": verbose}
    with tempfile.TemporaryDirectory() as folder:
        asked = request("tune", kernel, named, Path(folder), needs_values=True)
        text = text_of(kernel)
        device = str(asked.options.get("device", "cpu"))
        _plan.ensure_buildable(device)
        export = asked.options.get("export")
        found = run("tune", [kernel], asked.options | {"device": device, "export": export or folder}, asked.verbose)
        code = _plan.Code.read(Path(found["exported"][0]))
    found["exported"] = found["exported"] if export else []
    about = {
        "tuning": found,
        "text": text,
        "is_linear": kernel == "spmv",
        "has_sparse_output": asked.has_sparse_output,
        "dtype_is_given": asked.dtype_is_given,
    }
    return operator_of(about, code, asked.sparse, device)


def _run_on_kernel(command: str, kernel: StrPath, named: dict[str, Any], **fixed_options: Any) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        asked = request(command, kernel, named, Path(folder))
        return run(command, [kernel], asked.options | fixed_options, asked.verbose)


def tune_kernel(
    kernel: StrPath | None = None, /, *, budget: int | None = None, verbose: bool = False, **named: Any
) -> Tuning:
    """Tunes a `kernel.toml`, a T1 file or any other kernel, on any device, and returns what the search found.

    `export=` writes the winner's source to a folder. `replay=` searches a file of timings, and takes no kernel.
    """
    named["budget"] = budget
    if kernel is None:
        return Tuning(run("tune", [], named, verbose))
    return Tuning(_run_on_kernel("tune", kernel, named | {"verbose": verbose}))


def collect(kernel: StrPath, /, *, samples: int | None = None, verbose: bool = False, **named: Any) -> list[Row]:
    """Measures until each input has so many trials, and returns all their trials, stored ones too."""
    found = _run_on_kernel("collect", kernel, named | {"samples": samples, "verbose": verbose}, list_trials=True)
    return rows(found["trials"], {"input": None, "device": None} | TRIAL_FIELDS)


def predict(kernel: StrPath, /, *, top: int | None = None, verbose: bool = False, **named: Any) -> list[Row]:
    """The configurations that are expected to be fastest, with their times and intervals. It measures nothing."""
    found = _run_on_kernel("predict", kernel, named | {"top": top, "verbose": verbose})
    for prediction in found["predictions"]:
        prediction["low_time_ms"], prediction["high_time_ms"] = prediction["interval_ms"] or (None, None)
    return rows(found["predictions"], dict.fromkeys(["time_ms", "low_time_ms", "high_time_ms", "speedup_over_default"]))


def train(
    *data: StrPath, output: StrPath, base: StrPath | None = None, verbose: bool = False, **options: Any
) -> dict[str, Any]:
    """Trains a model on datasets and files of results, by default your dataset, and returns what `train --json` does.

    `base` is a model to fine-tune, or "shipped".
    """
    return dict(run("train", data, {"output": output, "from": base} | options, verbose))


def evaluate(*data: StrPath, model: StrPath | None = None, verbose: bool = False, **options: Any) -> list[Row]:
    """A model's accuracy, with a row for each kernel, or for each part of a `split`."""
    groups = run("evaluate", data, options | {"model": model}, verbose)["groups"]
    return [{"group": name} | accuracy for name, accuracy in groups.items()]


def report(*data: StrPath, output: StrPath, **options: Any) -> Path:
    """Writes an HTML page about stored trials, by default those of your dataset, and returns its path."""
    run("report", data, options | {"output": output})
    return Path(output)
