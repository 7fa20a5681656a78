"""From a function's keywords to the command's options."""

import numbers
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from . import _sparse
from ._command import StrPath, options_of, run

FLOATS: dict[str, np.dtype[Any]] = {"f32": np.dtype(np.float32), "f64": np.dtype(np.float64)}


def is_expression(kernel: StrPath) -> bool:
    return Path(kernel).suffix.lower() not in (".toml", ".json")


@dataclass
class Request:
    options: dict[str, Any]
    sparse: _sparse.Entries | None
    """If it was given as an array, or its values were needed."""
    roles: set[str]
    """Of the operands, if there were any to look up."""


def request(
    command: str, kernel: StrPath, named: Mapping[str, Any], folder: Path, needs_values: bool = False
) -> Request:
    """A sparse array's pattern is written to the folder. Of a dense one only the shape and the type are used."""
    options = {name: value for name, value in named.items() if name in options_of(command)}
    others = {name: value for name, value in named.items() if name not in options}
    sizes = dict(options.get("size") or {}) | {name: own for name, own in others.items() if _is_whole(own)}
    inputs = dict(options.get("input") or {}) | {name: own for name, own in others.items() if not _is_whole(own)}
    is_declared = is_expression(kernel) and (inputs or needs_values)
    declared = {own["name"]: own for own in run("operands", [kernel], {})["operands"]} if is_declared else {}
    if name := next((own for own in inputs if own not in declared), None):
        raise TypeError(f"{name}={inputs[name]!r:.40} is no option of {command}, no operand and no whole size")

    sparse = next((name for name, own in declared.items() if own["role"] == "sparse"), "")
    if needs_values and sparse and sparse not in inputs:
        raise TypeError(f"{os.fspath(kernel)} needs its sparse operand, as {sparse}=...")
    arrays = {name: own for name, own in inputs.items() if not isinstance(own, str | os.PathLike)}
    if sparse in arrays or (needs_values and sparse):
        arrays[sparse] = _sparse.read(sparse, inputs[sparse])
    for name in arrays.keys() - {sparse}:
        _add_sizes(sizes, name, declared[name]["sizes"], tuple(np.shape(inputs.pop(name))))

    dtype = _float_type(options.get("dtype"), [getattr(own, "dtype", "float64") for own in arrays.values()])
    entries = None
    if sparse in arrays:
        entries = _sparse.Entries.of(sparse, arrays[sparse], FLOATS[dtype])
        inputs[sparse] = entries.write_pattern(folder, sparse)
    roles = {own["role"] for own in declared.values()}
    return Request(options | {"size": sizes, "input": inputs, "dtype": dtype}, entries, roles)


def _is_whole(value: Any) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool)


def _add_sizes(sizes: dict[str, Any], name: str, declared: list[str], shape: tuple[int, ...]) -> None:
    if len(shape) != len(declared):
        raise ValueError(f"{name} is declared as {name}[{', '.join(declared)}], and has the shape {shape}")
    for size, extent in zip(declared, shape, strict=True):
        if size.isidentifier() and sizes.setdefault(size, extent) != extent:
            raise ValueError(f"{size} is {sizes[size]}, but {extent} by the shape of {name}")


def _float_type(given: Any, types: list[Any]) -> str:
    """The one given, or else f32 unless an operand needs more. Types go by name, as PyTorch's are not NumPy's."""
    if given is None:
        return "f32" if all(str(own).endswith(("float16", "float32", "f4")) for own in types) else "f64"
    if isinstance(given, str) and given in FLOATS:
        return given
    for name, dtype in FLOATS.items():
        if np.dtype(given) == dtype:
            return name
    raise TypeError(f"dtype must be float32 or float64, and is {given!r}")
