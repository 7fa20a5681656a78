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
from ._host import HostCaller
from ._request import FLOATS
from ._results import Tuning

# Of a saved operator.
FORMAT = 1


class Operator:
    """A kernel with its sparse operand and its sizes fixed. `foretune.tune` and `foretune.load` make one."""

    tuning: Tuning
    """The winning configuration, its time, and the trials that led to it."""
    device: str
    shapes: dict[str, tuple[int, ...]]
    """Of the dense operands, in their order."""

    def __init__(self, about: dict[str, Any], code: _plan.Code, sparse: _sparse.Entries | None, device: str) -> None:
        self._about, self._code, self._sparse = about, code, sparse
        self.tuning, self.device = Tuning(about["tuning"]), device
        report = self.tuning.report
        parameters = [(own["name"], tuple(own["shape"])) for own in report["arrays"]]
        self.dtype, self.shapes = FLOATS[report["dtype"]], dict(parameters[:-1])
        self._caller: HostCaller | CudaCaller
        if device == "cpu":
            plan = _plan.HostPlan(code, sparse, len(parameters), report["threads"])
            self._caller = HostCaller(plan, parameters, self.dtype)
        else:
            number = int(device.partition(":")[2] or 0)
            self._caller = CudaCaller(_plan.CudaPlan(code, sparse, len(parameters), number), parameters, self.dtype)
        self._wraps_output = about["has_sparse_output"] and device == "cpu"

    def __call__(self, /, *operands: Any, out: Any = None, stream: Any = None, **named: Any) -> Any:
        """Takes the dense operands in the order declared, or by name, and returns the result, which `out` may hold.

        An output that is `like` the sparse operand is a SciPy array. In `out`, and on CUDA, it is only the values.
        """
        if named or len(operands) != len(self.shapes):
            rest = list(self.shapes)[len(operands) :]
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
        return self._caller.plan.variant()

    def update(self, array: Any) -> None:
        """Takes the values of a sparse array with the same entries, in the same order. Nothing is tuned again."""
        new = _sparse.Entries.of("the array", _sparse.read("the array", array), self.dtype)
        if self._sparse is None or not self._sparse.has_pattern_of(new):
            raise ValueError("update needs the pattern that the operator was tuned with, in the same order")
        self._caller.plan.update(new.values)
        self._sparse = new

    def save(self, path: StrPath) -> None:
        """Writes one file, with the kernel's source and the sparse operand. It is whole or not there."""
        fields = {"format": FORMAT, "device": self.device, "about": self._about, "code": dataclasses.asdict(self._code)}
        arrays: dict[str, Any] = {"operator": np.frombuffer(json.dumps(fields).encode(), np.uint8)}
        if self._sparse is not None:
            arrays |= {"shape": self._sparse.shape, "values": self._sparse.values}
            arrays |= {f"indices{mode}": own for mode, own in enumerate(self._sparse.indices)}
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
        return self._caller((np.asarray(x).reshape(-1),), None, None)

    def _rmatvec(self, x: Any) -> Any:
        assert self._sparse is not None
        return self._sparse.with_values(self._sparse.values).T @ x


def operator_of(about: dict[str, Any], code: _plan.Code, sparse: _sparse.Entries | None, device: str) -> Operator:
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
