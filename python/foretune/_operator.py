"""A tuned kernel that can be called, saved and loaded."""

import dataclasses
import json
import os
import tempfile
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from scipy.sparse.linalg import LinearOperator

from . import _plan, _sparse
from ._command import Error, StrPath
from ._cuda import CudaCaller
from ._cuda_plan import CudaPlan
from ._kernel import text_of_export
from ._promotion import PromotingCaller
from ._request import FLOATS
from ._results import Tuning

# The version of a saved operator. From 2 on, its values may be wider than its kernel's type.
FORMAT = 2


class Operator:
    """A kernel with its sparse operand and its sizes fixed. `foretune.tune` and `foretune.load` make one."""

    tuning: Tuning
    """The winning configuration, its time, and the trials that led to it."""
    device: str
    dtype: np.dtype[Any]
    """The narrowest type of a result. On the CPU a wider operand gives a wider result, as in SciPy."""
    shapes: dict[str, tuple[int, ...]]
    """The shapes of the dense operands, in their order."""

    def __init__(self, about: dict[str, Any], code: _plan.Code, sparse: _sparse.Entries | None, device: str) -> None:
        self._about, self._code, self._sparse = about, code, sparse
        self.tuning, self.device = Tuning(about["tuning"]), device
        report = self.tuning.report
        parameters = [(array["name"], tuple(array["shape"])) for array in report["arrays"]]
        self.shapes = dict(parameters[:-1])
        self._caller: PromotingCaller | CudaCaller
        if device == "cpu":
            self._caller = PromotingCaller(about, code, sparse, parameters)
        else:
            number = int(device.partition(":")[2] or 0)
            plan = CudaPlan(code, sparse, FLOATS[report["dtype"]], len(parameters), number)
            self._caller = CudaCaller(plan, parameters)
        self.dtype = self._caller.dtype
        self._wraps_output = about["has_sparse_output"] and device == "cpu"

    def __call__(self, /, *operands: Any, out: Any = None, stream: Any = None, **named: Any) -> Any:
        """Takes the dense operands in the order declared, or by name, and returns the result, which `out` may hold.

        An output that is `like` the sparse operand is a SciPy array. In `out`, and on CUDA, it is only the values.
        An operand that is called `out` or `stream` takes that keyword, unless it is given by position.
        """
        if named or len(operands) != len(self.shapes):
            rest = list(self.shapes)[len(operands) :]
            if "out" in rest and out is not None:
                named["out"], out = out, None
            if "stream" in rest and stream is not None:
                named["stream"], stream = stream, None
            if len(operands) > len(self.shapes) or set(rest) != named.keys():
                raise TypeError(f"this operator takes {', '.join(self.shapes) or 'no operand'}")
            operands += tuple(named[name] for name in rest)
        result = self._caller(operands, out, stream)
        if self._wraps_output and out is None and self._sparse is not None:
            return self._sparse.with_values(result, copies_pattern=True)
        return result

    def __matmul__(self, operand: Any) -> Any:
        return self(operand)

    @property
    def variant(self) -> str:
        """It begins with "tuned", or with "general" where the tuned format did not fit."""
        return self._caller.variant()

    def update(self, array: Any) -> None:
        """Takes the values of a sparse array that has the same entries, in any format and order.

        On the CPU, values that need float64 make that the operator's `dtype`, unless `tune` was given one.
        """
        if self._sparse is None:
            raise ValueError("update needs the pattern of a sparse operand, and this kernel has none")
        array = _sparse.read("the array", array)
        entries = self._sparse.with_values_of(_sparse.Entries.of("the array", array, self._caller.plan.dtype))
        if entries is None:
            raise ValueError("update needs the pattern that the operator was tuned with, stored zeros included")
        with self._caller.plan.lock:
            self._caller.update(entries, array.dtype)
            self._sparse, self.dtype = entries, self._caller.dtype

    def save(self, path: StrPath) -> None:
        """Writes one file, with the kernel's source and the sparse operand. It is whole or not there."""
        fields = {"format": FORMAT, "device": self.device, "about": self._about, "code": dataclasses.asdict(self._code)}
        arrays: dict[str, Any] = {"operator": np.frombuffer(json.dumps(fields).encode(), np.uint8)}
        if self._sparse is not None:
            arrays |= {"shape": self._sparse.shape, "values": self._sparse.values}
            arrays |= {f"indices{mode}": index for mode, index in enumerate(self._sparse.indices)}
        target = Path(path).resolve()
        if target.exists() and not target.is_file():
            raise Error(f"cannot write {os.fspath(path)}: it is not a regular file")
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".") as folder:
            with open(Path(folder, "draft"), "wb") as draft:
                np.savez(draft, **arrays)
                draft.flush()
                os.fsync(draft.fileno())
            os.replace(draft.name, target)

    def __reduce__(self) -> tuple[Any, ...]:
        return operator_of, (self._about, self._code, self._sparse, self.device)

    def __repr__(self) -> str:
        operands = ", ".join(f"{name}{list(shape)}" for name, shape in self.shapes.items())
        return f"<foretune {self.tuning.report['kernel']}({operands}), {self.dtype} on {self.device}, {self.variant}>"


class MatrixOperator(Operator, LinearOperator):  # type: ignore[misc, type-arg, unused-ignore]
    """SpMV on the CPU, which SciPy's solvers take. A product with its transpose is SciPy's own, and is not tuned."""

    def __init__(self, about: dict[str, Any], code: _plan.Code, sparse: _sparse.Entries, device: str) -> None:
        Operator.__init__(self, about, code, sparse, device)
        LinearOperator.__init__(self, self.dtype, sparse.shape)  # type: ignore[call-arg, unused-ignore]

    def __call__(self, /, *operands: Any, out: Any = None, stream: Any = None, **named: Any) -> Any:
        if len(operands) == 1 and out is None and stream is None and not named:
            return self @ operands[0]
        return Operator.__call__(self, *operands, out=out, stream=stream, **named)

    def __matmul__(self, operand: Any) -> Any:
        if type(operand) is np.ndarray and operand.ndim == 1:
            return self._caller((operand,), None, None)
        if isinstance(operand, LinearOperator) or (np.ndim(operand) == 2 and not np.ma.is_masked(operand)):
            return LinearOperator.__matmul__(self, operand)
        return self._caller((operand,), None, None)

    def _matvec(self, x: Any) -> Any:
        return self._caller((np.ravel(x),), None, None)

    def _rmatvec(self, x: Any) -> Any:
        assert self._sparse is not None
        values = self._sparse.values.astype(np.finfo(np.promote_types(self.dtype, x.dtype)).dtype, copy=False)
        return self._sparse.with_values(values).T @ x


def operator_of(about: dict[str, Any], code: _plan.Code, sparse: _sparse.Entries | None, device: str) -> Operator:
    """Pickles refer to this function by name."""
    about = dict(about)
    if "text" not in about:
        # Format 1 lacks these fields, and its sparse operand may repeat entries.
        about |= {"text": None if about["is_linear"] else text_of_export(code.source), "dtype_is_given": False}
        if sparse is not None:
            sparse = _sparse.Entries.of("the saved operand", sparse.with_values(sparse.values), sparse.values.dtype)
    if about["is_linear"] and device == "cpu" and sparse is not None:
        return MatrixOperator(about, code, sparse, device)
    return Operator(about, code, sparse, device)


def load(path: StrPath, *, device: str | None = None) -> Operator:
    """Opens what `save` wrote, and compiles it for this machine. `device` puts a CUDA operator on another GPU.

    The file holds code that will be run, so load only one that you trust.
    """
    try:
        with np.load(path) as saved:
            fields = json.loads(saved["operator"].tobytes())
            if fields["format"] > FORMAT:
                raise Error(f"{os.fspath(path)} was saved by a later version of Foretune")
            indices = tuple(saved[name] for name in sorted(saved) if name.startswith("indices"))
            sparse = _sparse.Entries(tuple(saved["shape"].tolist()), indices, saved["values"]) if indices else None
            about, code, device = fields["about"], _plan.Code(**fields["code"]), device or fields["device"]
    except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise Error(f"{os.fspath(path)} is not a saved operator, or is damaged") from error
    _plan.ensure_buildable(device)
    if (device == "cpu") != (fields["device"] == "cpu"):
        raise ValueError(f"{os.fspath(path)} was tuned for {fields['device']}, and cannot run on {device}")
    return operator_of(about, code, sparse, device)
