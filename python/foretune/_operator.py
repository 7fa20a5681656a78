"""Defines operators: tuned kernels that can be called, saved and loaded."""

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
from ._build import ensure_buildable
from ._command import Error, StrPath
from ._cuda import CudaCaller
from ._cuda_plan import CudaPlan
from ._kernel import rebuild_kernel_text
from ._promotion import ProgramCaller, SingleOutputCaller
from ._request import FLOAT_TYPES
from ._results import Tuning
from ._signature import Signature

# This is the version of the files that `save` writes. From 2 on, their values may be wider than the kernel's type.
# From 3 on, each array has a role, and the last need not be the only one that is written.
FORMAT_VERSION = 3


class Operator:
    """A kernel with its sparse operand and its sizes fixed. `foretune.tune` and `foretune.load` make one."""

    tuning: Tuning
    """The winning configuration, its time, and the trials that led to it."""
    device: str
    """The device that runs the kernel: "cpu" or "cuda[:I]"."""
    dtype: np.dtype[Any]
    """The narrowest type of a result. On the CPU a wider operand gives a wider result, as in SciPy."""
    shapes: dict[str, tuple[int, ...]]
    """The shapes of the dense and `inout` operands, in their order."""

    def __init__(self, metadata: dict[str, Any], code: _plan.Code, sparse: _sparse.Entries | None, device: str) -> None:
        self._metadata = metadata
        self._code = code
        self._sparse = sparse
        self.tuning = Tuning(metadata["tuning"])
        self.device = device
        self._signature = signature = Signature.of(metadata, code.source)
        self.shapes = dict(signature.operands)
        self._caller: SingleOutputCaller | ProgramCaller | CudaCaller
        if device != "cpu":
            device_number = int(device.partition(":")[2] or 0)
            dtype = FLOAT_TYPES[self.tuning.report["dtype"]]
            self._caller = CudaCaller(
                CudaPlan(code, sparse, dtype, len(signature.parameters), device_number), signature
            )
        elif signature.inouts or len(signature.outputs) != 1:
            self._caller = ProgramCaller(metadata, code, sparse, signature)
        else:
            self._caller = SingleOutputCaller(metadata, code, sparse, signature)
        self.dtype = self._caller.dtype
        self._returns_sparse_array = bool(signature.sparse_outputs) and device == "cpu"

    def __call__(self, /, *operands: Any, out: Any = None, stream: Any = None, **keywords: Any) -> Any:
        """Takes the dense and `inout` operands in the order declared, or by name, and updates the latter in place.

        It returns the output, which `out` may hold. Several outputs are a tuple in the order declared, and so is `out`,
        which may have None for some. With no output it returns None.

        An output that is `like` the sparse operand is a SciPy array. In `out`, and on CUDA, it is only the values.
        An operand that is called `out` or `stream` takes that keyword, unless it is given by position.
        """
        if keywords or len(operands) != len(self.shapes):
            missing_names = list(self.shapes)[len(operands) :]
            if "out" in missing_names and out is not None:
                keywords["out"] = out
                out = None
            if "stream" in missing_names and stream is not None:
                keywords["stream"] = stream
                stream = None
            if len(operands) > len(self.shapes) or set(missing_names) != keywords.keys():
                raise TypeError(f"this operator takes {', '.join(self.shapes) or 'no operand'}")
            operands += tuple(keywords[name] for name in missing_names)
        result = self._caller(operands, out, stream)
        if not self._returns_sparse_array or self._sparse is None:
            return result
        if type(result) is not tuple:
            return self._sparse.with_values(result, copies_pattern=True) if out is None else result
        results = list(result)
        for position in self._signature.sparse_outputs:
            if out is None or out[position] is None:
                results[position] = self._sparse.with_values(results[position], copies_pattern=True)
        return tuple(results)

    def __matmul__(self, operand: Any) -> Any:
        """Runs a kernel that has one dense operand."""
        return self(operand)

    @property
    def variant(self) -> str:
        """The name of the variant in use. It begins with "tuned", "adapted" or "general", as an export's does."""
        return self._caller.variant()

    def update(self, array: Any) -> None:
        """Takes the values of a sparse array that has the same entries, in any format and order.

        On the CPU, values that need float64 make that the operator's `dtype`, unless `tune` was given one.
        """
        if self._sparse is None:
            raise ValueError("update needs the pattern of a sparse operand, and this kernel has none")
        array = _sparse.read("the array", array)
        entries = self._sparse.with_values_of(_sparse.Entries.from_array("the array", array, self._caller.plan.dtype))
        if entries is None:
            raise ValueError("update needs the pattern that the operator was tuned with, stored zeros included")
        with self._caller.plan.lock:
            self._caller.update(entries, array.dtype)
            self._sparse = entries
            self.dtype = self._caller.dtype

    def save(self, path: StrPath) -> None:
        """Writes one file, with the kernel's source and the sparse operand. The file appears atomically."""
        fields = {
            "format": FORMAT_VERSION,
            "device": self.device,
            "about": self._metadata,
            "code": dataclasses.asdict(self._code),
        }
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
        return operator_of, (self._metadata, self._code, self._sparse, self.device)

    def __repr__(self) -> str:
        operands = ", ".join(f"{name}{list(shape)}" for name, shape in self.shapes.items())
        return f"<foretune {self.tuning.report['kernel']}({operands}), {self.dtype} on {self.device}, {self.variant}>"


class MatrixOperator(Operator, LinearOperator):  # type: ignore[misc, type-arg, unused-ignore]
    """An SpMV operator on the CPU, which SciPy's solvers accept.

    A product with its transpose is left to SciPy, and is not tuned.
    """

    def __init__(self, metadata: dict[str, Any], code: _plan.Code, sparse: _sparse.Entries, device: str) -> None:
        Operator.__init__(self, metadata, code, sparse, device)
        LinearOperator.__init__(self, self.dtype, sparse.shape)  # type: ignore[call-arg, unused-ignore]

    def __call__(self, /, *operands: Any, out: Any = None, stream: Any = None, **keywords: Any) -> Any:
        """Runs the product. With a single positional operand, it does what `@` does."""
        if len(operands) == 1 and out is None and stream is None and not keywords:
            return self @ operands[0]
        return Operator.__call__(self, *operands, out=out, stream=stream, **keywords)

    def __matmul__(self, operand: Any) -> Any:
        """Multiplies by a vector directly, and leaves matrices and other operators to `LinearOperator`."""
        if type(operand) is np.ndarray and operand.ndim == 1:
            return self._caller((operand,), None, None)
        if isinstance(operand, LinearOperator) or (np.ndim(operand) == 2 and not np.ma.is_masked(operand)):
            return LinearOperator.__matmul__(self, operand)
        return self._caller((operand,), None, None)

    def _matvec(self, x: Any) -> Any:
        return self._caller((np.ravel(x),), None, None)

    def _rmatvec(self, x: Any) -> Any:
        assert self._sparse is not None
        real_dtype = np.finfo(np.promote_types(self.dtype, x.dtype)).dtype
        values = self._sparse.values.astype(real_dtype, copy=False)
        return self._sparse.with_values(values).T @ x


def operator_of(metadata: dict[str, Any], code: _plan.Code, sparse: _sparse.Entries | None, device: str) -> Operator:
    """Compiles an export into an operator. Pickles refer to this function by name.

    `metadata` is saved with the operator, so its keys are fixed. It holds the command's JSON as `tuning`, the program's
    `text` or None for a built-in kernel, the flags `is_linear` and `dtype_is_given`, and what `PromotingCaller` adds.
    Before format 3 it also has the flag `has_sparse_output`.
    """
    metadata = dict(metadata)
    if "text" not in metadata:
        # Format 1 lacks these fields, and its sparse operand may repeat entries.
        metadata |= {
            "text": None if metadata["is_linear"] else rebuild_kernel_text(code.source),
            "dtype_is_given": False,
        }
        if sparse is not None:
            sparse = _sparse.Entries.from_array(
                "the saved operand", sparse.with_values(sparse.values), sparse.values.dtype
            )
    if metadata["is_linear"] and device == "cpu" and sparse is not None:
        return MatrixOperator(metadata, code, sparse, device)
    return Operator(metadata, code, sparse, device)


def load(path: StrPath, *, device: str | None = None) -> Operator:
    """Opens what `save` wrote, and compiles it for this machine. `device` puts a CUDA operator on another GPU.

    The file holds code that will be run, so load only one that you trust.
    """
    try:
        with np.load(path) as saved:
            fields = json.loads(saved["operator"].tobytes())
            if fields["format"] > FORMAT_VERSION:
                raise Error(f"{os.fspath(path)} was saved by a later version of Foretune")
            indices = tuple(saved[name] for name in sorted(saved) if name.startswith("indices"))
            sparse = _sparse.Entries(tuple(saved["shape"].tolist()), indices, saved["values"]) if indices else None
            metadata = fields["about"]
            code = _plan.Code(**fields["code"])
            device = device or fields["device"]
    except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise Error(f"{os.fspath(path)} is not a saved operator, or is damaged") from error
    ensure_buildable(device)
    if (device == "cpu") != (fields["device"] == "cpu"):
        raise ValueError(f"{os.fspath(path)} was tuned for {fields['device']}, and cannot run on {device}")
    return operator_of(metadata, code, sparse, device)
