"""From a function's keywords to the command's options."""

import numbers
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from . import _sparse
from ._command import StrPath, options_of
from ._kernel import Declarations, declarations_of

FLOATS: dict[str, np.dtype[Any]] = {"f32": np.dtype(np.float32), "f64": np.dtype(np.float64)}


@dataclass
class Request:
    options: dict[str, Any]
    verbose: bool
    sparse: _sparse.Entries | None
    """It is there if the operand was given as an array, or its values were needed."""
    has_sparse_output: bool
    dtype_is_given: bool


def request(
    command: str, kernel: StrPath, named: Mapping[str, Any], folder: Path, needs_values: bool = False
) -> Request:
    """A sparse array's pattern is written to the folder. Of a dense one only the shape and the type are used."""
    declared = declarations_of(kernel)
    options, sizes, inputs = _sort_keywords(command, declared, named)
    verbose = bool(options.pop("verbose", False))

    sparse = declared.with_role("sparse") or ""
    if needs_values and sparse and sparse not in inputs:
        raise TypeError(f"{os.fspath(kernel)} needs its sparse operand, as {sparse}=...")
    arrays = {name: given for name, given in inputs.items() if not _is_path(given)}
    if sparse in arrays or (needs_values and sparse):
        arrays[sparse] = _sparse.read(sparse, inputs[sparse])
    for name in arrays.keys() - {sparse}:
        _add_sizes(sizes, name, declared.operands[name]["sizes"], tuple(np.shape(inputs.pop(name))))

    dtype = _float_type(options.get("dtype"), [getattr(array, "dtype", "float64") for array in arrays.values()])
    entries = None
    if sparse in arrays:
        entries = _sparse.Entries.of(sparse, arrays[sparse], FLOATS[dtype])
        inputs[sparse] = entries.write_pattern(folder, sparse)
    return Request(
        options | {"size": sizes, "input": inputs, "dtype": dtype},
        verbose,
        entries,
        has_sparse_output=declared.with_role("sparse_output") is not None,
        dtype_is_given=options.get("dtype") is not None,
    )


def _sort_keywords(
    command: str, declared: Declarations, named: Mapping[str, Any]
) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
    """Returns the options, the sizes and the operands.

    The kernel's own names come first. Such a keyword is an option only if its value cannot be that size or operand, or
    if `size=` or `input=` gives that one already.
    """
    sizes = dict(named["size"]) if isinstance(named.get("size"), Mapping) else {}
    inputs = dict(named["input"]) if isinstance(named.get("input"), Mapping) else {}
    option_names = options_of(command) | {"verbose"}
    options = {}
    for name, value in named.items():
        is_size = name in declared.sizes and _is_whole(value)
        is_operand = name in declared.operands and _can_be(declared.operands[name], value)
        if name in option_names and not (is_size and name not in sizes) and not (is_operand and name not in inputs):
            options[name] = value
        elif _is_whole(value) and not is_operand:
            sizes[name] = value
        else:
            inputs[name] = value
    for name in ("size", "input"):
        if not isinstance(options.get(name) or {}, Mapping):
            raise TypeError(f"{name} must be a dictionary by name, and is {options[name]!r:.40}")
    if unknown := next((name for name in inputs if name not in declared.operands), None):
        raise TypeError(f"{unknown}={inputs[unknown]!r:.40} is no option of {command}, no operand and no whole size")
    return options, sizes, inputs


def _can_be(operand: Mapping[str, Any], value: Any) -> bool:
    """Whether the value could stand for that operand, and is not merely of an option with the same name."""
    if _is_path(value):
        return bool(operand["role"] == "sparse")
    if isinstance(value, bool | type | np.dtype):
        return False
    if isinstance(value, numbers.Number):
        return not operand["sizes"]
    if isinstance(value, list | tuple):
        return not all(map(_is_path, value))
    return hasattr(value, "shape")


def _is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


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
        return "f32" if all(str(dtype).endswith(("float16", "float32", "f4")) for dtype in types) else "f64"
    if isinstance(given, str) and given in FLOATS:
        return given
    for name, dtype in FLOATS.items():
        if np.dtype(given) == dtype:
            return name
    raise TypeError(f"dtype must be float32 or float64, and is {given!r}")
