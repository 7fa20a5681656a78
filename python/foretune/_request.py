"""Translates a function's keywords into the command's options."""

import numbers
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from . import _sparse
from ._command import StrPath, list_options
from ._kernel import Declarations, read_declarations

# This maps the command's names of the floating-point types to NumPy's types.
FLOAT_TYPES: dict[str, np.dtype[Any]] = {"f32": np.dtype(np.float32), "f64": np.dtype(np.float64)}


@dataclass
class Request:
    """The keywords of one call, parsed."""

    options: dict[str, Any]
    """The command's options, with the sizes, the inputs and the type among them."""
    verbose: bool
    """Whether the command's notes are printed."""
    sparse: _sparse.Entries | None
    """The sparse operand, if it was given as an array or its values were needed."""
    dtype_is_given: bool
    """Whether the caller chose the type. Otherwise it was inferred from the operands."""


def request(
    command: str, kernel: StrPath, keywords: Mapping[str, Any], folder: Path, needs_values: bool = False
) -> Request:
    """Parses the keywords of a command on a kernel.

    A sparse array's pattern is written to `folder`, for the command to read. A dense array gives only its shape and
    type. With `needs_values`, the sparse operand is required, and is loaded even if it is given as a file.
    """
    declarations = read_declarations(kernel)
    options, sizes, inputs = _classify_keywords(command, declarations, keywords)
    verbose = bool(options.pop("verbose", False))

    sparse_name = declarations.operand_with_role("sparse") or ""
    if needs_values and sparse_name and sparse_name not in inputs:
        raise TypeError(f"{os.fspath(kernel)} needs its sparse operand, as {sparse_name}=...")
    arrays = {name: operand for name, operand in inputs.items() if not _is_path(operand)}
    if sparse_name in arrays or (needs_values and sparse_name):
        arrays[sparse_name] = _sparse.read(sparse_name, inputs[sparse_name])
    for name in arrays.keys() - {sparse_name}:
        _infer_sizes(sizes, name, declarations.operands[name]["sizes"], tuple(np.shape(inputs.pop(name))))

    operand_types = [getattr(array, "dtype", "float64") for array in arrays.values()]
    dtype = _choose_float_type(options.get("dtype"), operand_types)
    entries = None
    if sparse_name in arrays:
        entries = _sparse.Entries.from_array(sparse_name, arrays[sparse_name], FLOAT_TYPES[dtype])
        inputs[sparse_name] = entries.write(folder, sparse_name)
    dtype_is_given = options.get("dtype") is not None
    return Request(options | {"size": sizes, "input": inputs, "dtype": dtype}, verbose, entries, dtype_is_given)


def _classify_keywords(
    command: str, declarations: Declarations, keywords: Mapping[str, Any]
) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
    """Splits the keywords into the options, the sizes and the operands.

    The kernel's names take precedence. Such a keyword is an option only if its value cannot be that size or operand, or
    if `size=` or `input=` gives that one already.
    """
    sizes = dict(keywords["size"]) if isinstance(keywords.get("size"), Mapping) else {}
    inputs = dict(keywords["input"]) if isinstance(keywords.get("input"), Mapping) else {}
    option_names = list_options(command) | {"verbose"}
    options = {}
    for name, value in keywords.items():
        is_size = name in declarations.sizes and _is_integer(value)
        is_operand = name in declarations.operands and _can_be_operand(declarations.operands[name], value)
        belongs_to_kernel = (is_size and name not in sizes) or (is_operand and name not in inputs)
        if name in option_names and not belongs_to_kernel:
            options[name] = value
        elif _is_integer(value) and not is_operand:
            sizes[name] = value
        else:
            inputs[name] = value
    for name in ("size", "input"):
        if not isinstance(options.get(name) or {}, Mapping):
            raise TypeError(f"{name} must be a dictionary by name, and is {options[name]!r:.40}")
    if unknown := next((name for name in inputs if name not in declarations.operands), None):
        raise TypeError(f"{unknown}={inputs[unknown]!r:.40} is no option of {command}, no operand and no whole size")
    return options, sizes, inputs


def _can_be_operand(operand: Mapping[str, Any], value: Any) -> bool:
    """Returns whether the value could be that operand, as opposed to the value of an option with the same name."""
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


def _is_integer(value: Any) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool)


def _infer_sizes(sizes: dict[str, Any], name: str, size_names: list[str], shape: tuple[int, ...]) -> None:
    """Adds to `sizes` those that the shape of the dense operand `name` determines."""
    if len(shape) != len(size_names):
        raise ValueError(f"{name} is declared as {name}[{', '.join(size_names)}], and has the shape {shape}")
    for size, extent in zip(size_names, shape, strict=True):
        if size.isidentifier() and sizes.setdefault(size, extent) != extent:
            raise ValueError(f"{size} is {sizes[size]}, but {extent} by the shape of {name}")


def _choose_float_type(requested: Any, operand_types: list[Any]) -> str:
    """Returns the command's name of the requested type. By default that is f32, unless an operand needs f64."""
    if requested is None:
        # The types are compared by name, because PyTorch's are not NumPy's.
        return "f32" if all(str(dtype).endswith(("float16", "float32", "f4")) for dtype in operand_types) else "f64"
    if isinstance(requested, str) and requested in FLOAT_TYPES:
        return requested
    for name, dtype in FLOAT_TYPES.items():
        if np.dtype(requested) == dtype:
            return name
    raise TypeError(f"dtype must be float32 or float64, and is {requested!r}")
