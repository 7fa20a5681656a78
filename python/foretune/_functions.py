"""The public functions, each of which runs one of Foretune's commands."""

import os
import re
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal, overload

from ._build import ensure_buildable
from ._command import Error, StrPath, run
from ._frames import Frame, is_frame, write_csv
from ._kernel import is_expression, kernel_argument, read_kernel_text
from ._operator import MatrixOperator, Operator, operator_of
from ._plan import Code
from ._request import request
from ._results import TRIAL_FIELDS, Row, Tuning, to_rows


@overload
def tune(  # type: ignore[overload-overlap, unused-ignore]
    kernel: Literal["spmv"],
    /,
    *,
    budget: int | None = None,
    device: str = "cpu",
    verbose: bool = False,
    **keywords: Any,
) -> MatrixOperator: ...


@overload
def tune(
    kernel: StrPath, /, *, budget: int | None = None, device: str = "cpu", verbose: bool = False, **keywords: Any
) -> Operator: ...


def tune(
    kernel: StrPath, /, *, budget: int | None = None, device: str = "cpu", verbose: bool = False, **keywords: Any
) -> Operator:
    """Tunes a built-in kernel, a `.ft` file or the text of a program, and returns the winner, ready to be called.

    Name the sparse operand and the sizes, as in `tune("spmm", A=matrix, N=64)`. A dense array in the place of a size
    gives its shape. `device` is "cpu" or "cuda[:I]". Without a `budget` of new measurements, the search ends when
    further gain is unlikely. The type is float32 where every operand's fits that, and else float64, or `dtype`.
    A keyword that names one of the kernel's sizes or operands is that, even if an option has the same name.
    """
    keywords |= {"budget": budget, "device": device, "verbose": verbose}
    with kernel_argument(kernel) as argument, tempfile.TemporaryDirectory() as folder:
        if not is_expression(argument):
            raise ValueError(
                f"{os.fspath(kernel)} is no expression, and so gives no operator; use foretune.tune_kernel"
            )
        parsed = request("tune", argument, keywords, Path(folder), needs_values=True)
        text = read_kernel_text(argument)
        device = str(parsed.options.get("device", "cpu"))
        ensure_buildable(device)
        export_folder = parsed.options.get("export")
        options = parsed.options | {"device": device, "export": export_folder or folder}
        tuning = run("tune", [argument], options, parsed.verbose)
        code = Code.read(Path(tuning["exported"][0]))
    if not export_folder:
        # The files were in the temporary folder, which is gone.
        tuning["exported"] = []
    metadata = {
        "tuning": tuning,
        "text": text,
        "is_linear": kernel == "spmv",
        "dtype_is_given": parsed.dtype_is_given,
    }
    return operator_of(metadata, code, parsed.sparse, device)


def _run_on_kernel(command: str, kernel: StrPath, keywords: dict[str, Any], **fixed_options: Any) -> Any:
    """Runs a command on a kernel, with the options, sizes and operands that the keywords give."""
    with kernel_argument(kernel) as argument, tempfile.TemporaryDirectory() as folder:
        parsed = request(command, argument, keywords, Path(folder))
        return run(command, [argument], parsed.options | fixed_options, parsed.verbose)


def tune_kernel(
    kernel: StrPath | None = None, /, *, budget: int | None = None, verbose: bool = False, **keywords: Any
) -> Tuning:
    """Tunes a `kernel.toml`, a T1 file or any other kernel, on any device, and returns what the search found.

    `export=` writes the winner's source to a folder. `replay=` searches a file of timings, and takes no kernel.
    """
    keywords["budget"] = budget
    if kernel is None:
        return Tuning(run("tune", [], keywords, verbose))
    return Tuning(_run_on_kernel("tune", kernel, keywords | {"verbose": verbose}))


def collect(kernel: StrPath, /, *, samples: int | None = None, verbose: bool = False, **keywords: Any) -> list[Row]:
    """Measures until each input has `samples` trials, and returns all their trials, stored ones too."""
    result = _run_on_kernel("collect", kernel, keywords | {"samples": samples, "verbose": verbose}, list_trials=True)
    return to_rows(result["trials"], {"input": None, "device": None} | TRIAL_FIELDS)


def predict(kernel: StrPath, /, *, top: int | None = None, verbose: bool = False, **keywords: Any) -> list[Row]:
    """Returns the configurations that should be fastest, with their times and intervals. It measures nothing."""
    result = _run_on_kernel("predict", kernel, keywords | {"top": top, "verbose": verbose})
    for prediction in result["predictions"]:
        prediction["low_time_ms"], prediction["high_time_ms"] = prediction["interval_ms"] or (None, None)
    return to_rows(
        result["predictions"],
        dict.fromkeys(["time_ms", "low_time_ms", "high_time_ms", "failure_chance", "speedup_over_default"]),
    )


def _run_on_data(command: str, data: Iterable[StrPath | Frame], options: dict[str, Any], verbose: bool = False) -> Any:
    """Runs a command on datasets, files and data frames. Each frame is read as a table named `table` would be."""
    with kernel_argument(options.get("kernel")) as kernel, tempfile.TemporaryDirectory() as folder:
        paths = []
        for number, source in enumerate(data):
            if is_frame(source):
                path = Path(folder, str(number), "table.csv")
                path.parent.mkdir()
                write_csv(source, path)
                source = path
            paths.append(source)
        try:
            return run(command, paths, options | {"kernel": kernel}, verbose)
        except Error as error:
            raise Error(re.sub(rf"{re.escape(folder)}/\d+/table\.csv", "the data frame", str(error))) from None


def train(
    *data: StrPath | Frame, output: StrPath, base: StrPath | None = None, verbose: bool = False, **options: Any
) -> dict[str, Any]:
    """Trains a model on datasets, files of results and data frames, by default your dataset.

    It returns the command's JSON. `base` is a model to fine-tune, or "shipped".
    """
    return dict(_run_on_data("train", data, {"output": output, "from": base} | options, verbose))


def evaluate(*data: StrPath | Frame, model: StrPath | None = None, verbose: bool = False, **options: Any) -> list[Row]:
    """Returns a model's accuracy, with a row for each kernel, or for each part of a `split`."""
    groups = _run_on_data("evaluate", data, options | {"model": model}, verbose)["groups"]
    return [{"group": name} | accuracy for name, accuracy in groups.items()]


def report(*data: StrPath | Frame, output: StrPath, **options: Any) -> Path:
    """Writes an HTML page about stored trials, by default those of your dataset, and returns its path."""
    _run_on_data("report", data, options | {"output": output})
    return Path(output)
