"""Choosing the type of a product on the CPU, as SciPy does: no operand is ever narrowed.

A float32 operator gets a second, float64 kernel when a product first needs one. A complex product is made of real ones.
"""

import dataclasses
import functools
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._command import run
from ._host import HostCaller, Parameter
from ._kernel import declarations_of, linear_operands
from ._plan import Code, HostPlan, usable_threads
from ._request import FLOATS
from ._sparse import Entries, ensure_within_float64

# The most measurements in the search for a float64 kernel. With the shipped model, more gain very little.
MOST_FLOAT64_TRIALS = 10
# As in NumPy, a Python number has no precision of its own, and so widens nothing.
PYTHON_NUMBERS: dict[type, Any] = {bool: np.float32, int: np.float32, float: np.float32, complex: np.complex64}


class PromotingCaller:
    """It notes its `dtype` and its float64 kernel in `about`, so that they are saved with the operator."""

    def __init__(
        self, about: dict[str, Any], code: Code, sparse: Entries | None, parameters: Sequence[Parameter]
    ) -> None:
        self.about, self.code, self.sparse = about, code, sparse
        self.inputs, self.shape = parameters[:-1], parameters[-1][1]
        tuned_type = FLOATS[about["tuning"]["dtype"]]
        self.callers = {tuned_type: self.compile(code, tuned_type)}
        self.plan = self.callers[tuned_type].plan
        self.dtype = np.dtype(about.get("dtype", tuned_type))

    def __call__(self, operands: Sequence[Any], out: Any, stream: Any) -> Any:
        if stream is not None:
            raise TypeError('a stream is for an operator that was tuned with device="cuda"')
        dtype = self.dtype
        arrays = []
        for given, (name, shape) in zip(operands, self.inputs, strict=True):
            if type(given) is np.ndarray and given.dtype == dtype and given.shape == shape:
                arrays.append(given)
            else:
                arrays.append(_as_array(name, given, shape))
                dtype = np.promote_types(dtype, PYTHON_NUMBERS.get(type(given)) or arrays[-1].dtype)
        if out is not None:
            self.ensure_output(out, dtype)
        if dtype.kind == "c":
            self.ensure_linear(arrays)
            result = _by_parts(self.caller_for(np.finfo(dtype).dtype), arrays)
        else:
            result = self.caller_for(dtype)(arrays, out)
        if out is None:
            return result if self.shape else result[()]
        if result is not out:
            out[...] = result
        return out

    def update(self, entries: Entries, given_type: np.dtype[Any]) -> None:
        for caller in self.callers.values():
            caller.plan.update(entries.values)
        self.sparse = entries
        if not self.about["dtype_is_given"]:
            self.dtype = np.promote_types(self.plan.dtype, given_type)
            self.about["dtype"] = self.dtype.name

    def variant(self) -> str:
        """Names that of the kernel for `dtype`, or the tuned one's until a product has needed the other."""
        return (self.callers[self.dtype].plan if self.dtype in self.callers else self.plan).variant()

    def caller_for(self, dtype: np.dtype[Any]) -> HostCaller:
        if dtype not in self.callers:
            with self.plan.lock:
                if "float64_code" not in self.about:
                    self.about["float64_code"] = dataclasses.asdict(self.tune_in_float64())
                if dtype not in self.callers:
                    self.callers[dtype] = self.compile(Code(**self.about["float64_code"]), dtype)
        return self.callers[dtype]

    def compile(self, code: Code, dtype: np.dtype[Any]) -> HostCaller:
        plan = HostPlan(code, self.sparse, dtype, len(self.inputs) + 1, self.about["tuning"]["threads"])
        return HostCaller(plan, self.shape)

    def tune_in_float64(self) -> Code:
        """A float32 schedule may be invalid or slow with half as many values in a vector, so this is a new search."""
        report = self.about["tuning"]
        options = {name: report[name] for name in ("cache", "calls", "seed")} | {
            "dtype": "f64",
            "device": "cpu",
            "threads": usable_threads(report["threads"]),
            "budget": min(len(report["trials"]) + report["stored_trials"] or MOST_FLOAT64_TRIALS, MOST_FLOAT64_TRIALS),
        }
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            kernel = report["kernel"]
            if self.about["text"] is not None:
                kernel = folder / f"{kernel}.ft"
                kernel.write_text(self.about["text"], encoding="utf-8")
            declared = declarations_of(kernel)
            # A text that was rebuilt from an export lacks the sizes that served only to define others.
            is_built_in = self.about["text"] is None
            options["size"] = {
                size: extent for size, extent in report["sizes"].items() if is_built_in or size in declared.sizes
            }
            if self.sparse is not None:
                operand = declared.with_role("sparse") or ""
                options["input"] = {operand: self.sparse.write_pattern(folder, operand)}
            # A product must not write to the user's dataset, which may not even be this machine's.
            found = run("tune", [kernel], options | {"dataset": folder / "dataset", "export": folder})
            return Code.read(Path(found["exported"][0]))

    def ensure_output(self, out: Any, dtype: np.dtype[Any]) -> None:
        if not isinstance(out, np.ndarray) or out.dtype.kind not in ("c" if dtype.kind == "c" else "fc"):
            raise TypeError(f"out must be a NumPy array of {dtype}")
        if out.shape != self.shape:
            raise ValueError(f"out must have the shape {self.shape}, and has {out.shape}")

    def ensure_linear(self, arrays: Sequence[NDArray[Any]]) -> None:
        for array, (name, _) in zip(arrays, self.inputs, strict=True):
            if array.dtype.kind == "c" and name not in self.linear_operands:
                raise TypeError(f"{name} must hold real numbers, since the expression is not linear in it")

    @functools.cached_property
    def linear_operands(self) -> set[str]:
        return linear_operands(self.code.source)


def _as_array(name: str, given: Any, shape: tuple[int, ...]) -> NDArray[Any]:
    if type(given) is not np.ndarray:
        if getattr(given, "is_cuda", False) or hasattr(given, "__cuda_array_interface__"):
            raise TypeError(f'{name} is on a GPU, and this operator was tuned for the CPU; tune it with device="cuda"')
        if np.ma.is_masked(given):
            raise ValueError(f"{name} has masked elements; fill them first")
    array = np.asarray(given)
    if array.dtype.kind not in "biufc":
        raise TypeError(f"{name} must be a dense array of numbers, and is a {type(given).__name__} of {array.dtype}")
    ensure_within_float64(name, array.dtype)
    if array.shape != shape:
        raise ValueError(f"{name} must have the shape {shape}, and has {array.shape}")
    return array


def _by_parts(caller: HostCaller, arrays: list[NDArray[Any]]) -> Any:
    """The expression is linear in each complex operand, so f(a + bi) = f(a) + f(b)i."""
    position = next((position for position, array in enumerate(arrays) if array.dtype.kind == "c"), None)
    if position is None:
        return caller(arrays)
    of_real, of_imaginary = (
        _by_parts(caller, [*arrays[:position], part, *arrays[position + 1 :]])
        for part in (arrays[position].real, arrays[position].imag)
    )
    # Multiplying by 1j would turn an infinite part into a NaN in the other.
    result = of_real.astype(np.promote_types(caller.dtype, np.complex64), copy=False)
    result.imag += of_imaginary.real
    if of_imaginary.dtype.kind == "c":
        result.real -= of_imaginary.imag
    return result
