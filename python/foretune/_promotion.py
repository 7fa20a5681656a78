"""Chooses the type of a product on the CPU, as SciPy does: no operand is ever narrowed.

A float32 operator gets a second, float64 kernel when a product first needs one. A complex product is made of real ones.
"""

import dataclasses
import numbers
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._command import run
from ._host import HostCaller
from ._kernel import IDENTIFIER, read_declarations, without_comments
from ._plan import Code, HostPlan, usable_threads
from ._request import FLOAT_TYPES
from ._signature import Parameter, Signature, pack_results
from ._sparse import Entries, ensure_within_float64

# This is the largest budget of the search for a float64 kernel. With the shipped model, more trials gain very little.
MAX_FLOAT64_TRIALS = 10
# As in NumPy, a Python number has no precision of its own, and so widens nothing.
PYTHON_NUMBER_TYPES: dict[type, Any] = {bool: np.float32, int: np.float32, float: np.float32, complex: np.complex64}
STREAM_ON_CPU = 'a stream is for an operator that was tuned with device="cuda"'


class PromotingCaller:
    """Runs each call on the kernel of the promoted type. A subclass defines the call.

    It records its `dtype` and its float64 kernel in `metadata`, so that they are saved with the operator.
    """

    def __init__(self, metadata: dict[str, Any], code: Code, sparse: Entries | None, signature: Signature) -> None:
        self.metadata = metadata
        self.sparse = sparse
        self.signature = signature
        tuned_dtype = FLOAT_TYPES[metadata["tuning"]["dtype"]]
        self.callers = {tuned_dtype: self.compile(code, tuned_dtype)}
        self.plan = self.callers[tuned_dtype].plan
        self.dtype = np.dtype(metadata.get("dtype", tuned_dtype))

    def update(self, entries: Entries, array_dtype: np.dtype[Any]) -> None:
        """Sets new values in every kernel. `array_dtype` is the type of the array that they came from."""
        for caller in self.callers.values():
            caller.plan.update(entries.values)
        self.sparse = entries
        if not self.metadata["dtype_is_given"]:
            self.dtype = np.promote_types(self.plan.dtype, array_dtype)
            self.metadata["dtype"] = self.dtype.name

    def variant(self) -> str:
        """Returns the variant of the kernel for `dtype`, or that of the tuned kernel until the other is built."""
        return (self.callers[self.dtype].plan if self.dtype in self.callers else self.plan).variant()

    def caller_for(self, dtype: np.dtype[Any]) -> HostCaller:
        """Returns the caller for a real type. The first request for float64 tunes and compiles its kernel."""
        if dtype not in self.callers:
            with self.plan.lock:
                if "float64_code" not in self.metadata:
                    self.metadata["float64_code"] = dataclasses.asdict(self.tune_in_float64())
                if dtype not in self.callers:
                    self.callers[dtype] = self.compile(Code(**self.metadata["float64_code"]), dtype)
        return self.callers[dtype]

    def compile(self, code: Code, dtype: np.dtype[Any]) -> HostCaller:
        """Compiles an export, and prepares it with the current sparse operand."""
        plan = HostPlan(code, self.sparse, dtype, len(self.signature.parameters), self.metadata["tuning"]["threads"])
        return HostCaller(plan, self.signature)

    def tune_in_float64(self) -> Code:
        """Searches anew for a float64 kernel. A float32 schedule may be invalid or slow with half the SIMD width."""
        report = self.metadata["tuning"]
        first_search_trials = len(report["trials"]) + report["stored_trials"]
        options = {name: report[name] for name in ("cache", "calls", "seed")} | {
            "dtype": "f64",
            "device": "cpu",
            "threads": usable_threads(report["threads"]),
            "budget": min(first_search_trials or MAX_FLOAT64_TRIALS, MAX_FLOAT64_TRIALS),
        }
        with tempfile.TemporaryDirectory() as folder_name:
            folder = Path(folder_name)
            kernel = report["kernel"]
            if self.metadata["text"] is not None:
                kernel = folder / f"{kernel}.ft"
                kernel.write_text(self.metadata["text"], encoding="utf-8")
            options["size"] = report["sizes"]
            if self.metadata["text"] is not None:
                # A text that was rebuilt from an export lacks the sizes that served only to define others.
                names = IDENTIFIER.findall(without_comments(self.metadata["text"]))
                options["size"] = {size: extent for size, extent in report["sizes"].items() if size in names}
            if self.sparse is not None:
                operand = read_declarations(kernel).operand_with_role("sparse") or ""
                options["input"] = {operand: self.sparse.write(folder, operand)}
            # A product must not write to the user's dataset, which may not even be this machine's.
            tuning = run("tune", [kernel], options | {"dataset": folder / "dataset", "export": folder})
            return Code.read(Path(tuning["exported"][0]))

    def ensure_linear(self, arrays: Sequence[NDArray[Any]]) -> None:
        """Raises an error if the expression is not linear in some complex operand."""
        for array, (name, _) in zip(arrays, self.signature.operands, strict=True):
            if array.dtype.kind == "c" and name not in self.signature.linear_operands:
                raise TypeError(f"{name} must hold real numbers, since the expression is not linear in it")


class SingleOutputCaller(PromotingCaller):
    """Calls a kernel that has one output and no `inout`. Only such a kernel may have complex operands."""

    def __init__(self, metadata: dict[str, Any], code: Code, sparse: Entries | None, signature: Signature) -> None:
        super().__init__(metadata, code, sparse, signature)
        self.inputs = signature.operands
        self.output = signature.outputs[0]
        _, self.output_shape = self.output

    def __call__(self, operands: Sequence[Any], out: Any, stream: Any) -> Any:
        """Returns the result, which is `out` if that is given, and a NumPy scalar if the output has no modes."""
        if stream is not None:
            raise TypeError(STREAM_ON_CPU)
        dtype = self.dtype
        arrays = []
        for operand, (name, shape) in zip(operands, self.inputs, strict=True):
            if type(operand) is np.ndarray and operand.dtype == dtype and operand.shape == shape:
                arrays.append(operand)
            else:
                arrays.append(_as_array(name, operand, shape))
                dtype = np.promote_types(dtype, PYTHON_NUMBER_TYPES.get(type(operand)) or arrays[-1].dtype)
        if out is not None:
            _ensure_output(self.output, out, dtype)
        if dtype.kind == "c":
            self.ensure_linear(arrays)
            result = _complex_product(self.caller_for(np.finfo(dtype).dtype), arrays)
        else:
            result = self.caller_for(dtype)(arrays, out)
        if out is None:
            return result if self.output_shape else result[()]
        if result is not out:
            out[...] = result
        return out


class ProgramCaller(PromotingCaller):
    """Calls a kernel that has an `inout` or several outputs. A call that is refused changes no array."""

    def __call__(self, operands: Sequence[Any], out: Any, stream: Any) -> Any:
        """Updates the `inout` operands, and returns the outputs. One that has no modes is a NumPy scalar."""
        if stream is not None:
            raise TypeError(STREAM_ON_CPU)
        signature = self.signature
        dtype = self.dtype
        arrays = []
        for position, (operand, (name, shape)) in enumerate(zip(operands, signature.operands, strict=True)):
            if type(operand) is np.ndarray and operand.dtype == dtype and operand.shape == shape:
                arrays.append(operand)
                continue
            if position in signature.inouts and not isinstance(operand, np.ndarray):
                raise _not_an_array_error(name, operand, dtype)
            arrays.append(_as_array(name, operand, shape))
            dtype = np.promote_types(dtype, PYTHON_NUMBER_TYPES.get(type(operand)) or arrays[-1].dtype)
            if dtype.kind == "c":
                raise TypeError(f"{name} must hold real numbers, since the program has an inout or several outputs")
        for position in signature.inouts:
            _ensure_updatable(signature.operands[position][0], operands[position], dtype)
        outs = signature.unpack_out(out)
        if out is not None:
            for parameter, array in zip(signature.outputs, outs, strict=True):
                if array is not None:
                    _ensure_output(parameter, array, dtype)
                    if not array.flags.writeable:
                        raise ValueError(f"{parameter[0]} must be writable")
        results = self.caller_for(dtype).run_program(arrays, outs)
        pairs = zip(results, outs, strict=True)
        return pack_results([result if result.ndim or result is given else result[()] for result, given in pairs])


def _ensure_output(parameter: Parameter, out: Any, dtype: np.dtype[Any]) -> None:
    """Raises an error unless `out` can hold that output in this type."""
    name, shape = parameter
    if not isinstance(out, np.ndarray) or out.dtype.kind not in ("c" if dtype.kind == "c" else "fc"):
        raise TypeError(f"{name} must be a NumPy array of {dtype}")
    if out.shape != shape:
        raise ValueError(f"{name} must have the shape {shape}, and has {out.shape}")


def _not_an_array_error(name: str, operand: Any, dtype: np.dtype[Any]) -> TypeError:
    """Returns the error for an `inout` operand that would have to be copied into an array."""
    advice = f"; np.array({operand}, np.{dtype}) holds one number" if isinstance(operand, numbers.Real) else ""
    kind = type(operand).__name__
    return TypeError(f"{name} is updated in place, so it must be a NumPy array, and is a {kind}{advice}")


def _ensure_updatable(name: str, operand: NDArray[Any], dtype: np.dtype[Any]) -> None:
    """Raises an error unless an `inout` operand can take its new values, which are of this type, without rounding."""
    if operand.dtype != dtype:
        raise TypeError(
            f"{name} is updated in place, so it must be {dtype}, which is the common type of the operator and its "
            f"operands, and is {operand.dtype}"
        )
    if not operand.flags.writeable:
        raise ValueError(f"{name} is updated in place, so it must be writable")


def _as_array(name: str, operand: Any, shape: tuple[int, ...]) -> NDArray[Any]:
    """Converts an operand to a NumPy array, and checks its type and shape."""
    if type(operand) is not np.ndarray:
        if getattr(operand, "is_cuda", False) or hasattr(operand, "__cuda_array_interface__"):
            raise TypeError(f'{name} is on a GPU, and this operator was tuned for the CPU; tune it with device="cuda"')
        if np.ma.is_masked(operand):
            raise ValueError(f"{name} has masked elements; fill them first")
    array = np.asarray(operand)
    if array.dtype.kind not in "biufc":
        raise TypeError(f"{name} must be a dense array of numbers, and is a {type(operand).__name__} of {array.dtype}")
    ensure_within_float64(name, array.dtype)
    if array.shape != shape:
        raise ValueError(f"{name} must have the shape {shape}, and has {array.shape}")
    return array


def _complex_product(caller: HostCaller, arrays: list[NDArray[Any]]) -> Any:
    """Computes a complex product from real ones, by f(a + bi) = f(a) + f(b)i for each complex operand in turn."""
    position = next((position for position, array in enumerate(arrays) if array.dtype.kind == "c"), None)
    if position is None:
        return caller(arrays)
    real_product, imaginary_product = (
        _complex_product(caller, [*arrays[:position], part, *arrays[position + 1 :]])
        for part in (arrays[position].real, arrays[position].imag)
    )
    # Multiplying by 1j would turn an infinite part into a NaN in the other.
    result = real_product.astype(np.promote_types(caller.dtype, np.complex64), copy=False)
    result.imag += imaginary_product.real
    if imaginary_product.dtype.kind == "c":
        result.real -= imaginary_product.imag
    return result
