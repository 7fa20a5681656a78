"""A sparse operand, as an export's `prepare` takes it."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io
import scipy.sparse
from numpy.typing import NDArray

LARGEST_INDEX = np.iinfo(np.int32).max


def read(name: str, given: Any) -> Any:
    """A SciPy array of a SciPy or NumPy one, or of a file that SciPy reads."""
    if isinstance(given, str | os.PathLike):
        path = os.fspath(given)
        if path.lower().endswith(".npz"):
            return scipy.sparse.load_npz(path)
        if not path.lower().endswith((".mtx", ".mtx.gz")):
            raise ValueError(f"an operator needs the values of {name}: give an array, or a .mtx or .npz file")
        given = scipy.io.mmread(path)
    if scipy.sparse.issparse(given):
        return given
    dense = np.asarray(given)
    if dense.dtype.kind not in "biufc":
        raise TypeError(f"{name} must be a SciPy sparse array or a NumPy array, and is a {type(given).__name__}")
    # SciPy has no half precision.
    return scipy.sparse.coo_array(dense.astype(np.float32) if dense.dtype == np.float16 else dense)


@dataclass(frozen=True)
class Entries:
    """Arrays of its own, so that what the caller does to a matrix afterwards changes nothing."""

    shape: tuple[int, ...]
    indices: tuple[NDArray[np.int32], ...]
    """The row offsets and the columns of a matrix, or the three coordinates of a tensor."""
    values: NDArray[Any]

    @classmethod
    def of(cls, name: str, array: Any, dtype: np.dtype[Any]) -> "Entries":
        """Keeps the order of a CSR matrix's entries, and its stored zeros."""
        if not np.can_cast(array.dtype, dtype, "same_kind"):
            raise TypeError(f"{name} must be real, and is {array.dtype}")
        if array.ndim not in (2, 3):
            raise ValueError(f"{name} must have two modes or three, and has the shape {array.shape}")
        if max(*array.shape, array.nnz) > LARGEST_INDEX:
            raise ValueError(f"{name} is too large: its extents and its number of entries must be below 2**31")
        if array.ndim == 2:
            array = array.tocsr(copy=True)
            array.check_format(full_check=True)
        indices = (array.indptr, array.indices) if array.ndim == 2 else array.coords
        return cls(array.shape, tuple(np.array(own, np.int32) for own in indices), np.array(array.data, dtype))

    def with_values(self, values: NDArray[Any], copies_pattern: bool = False) -> Any:
        """A SciPy array."""
        indices: Any = [own.copy() if copies_pattern else own for own in self.indices]
        if len(self.shape) == 2:
            return scipy.sparse.csr_array((values, indices[1], indices[0]), shape=(self.shape[0], self.shape[1]))
        return scipy.sparse.coo_array((values, tuple(indices)), shape=self.shape)

    def write_pattern(self, folder: Path, name: str) -> Path:
        """In the form of `save_npz`, which in older SciPy cannot write three modes. Reports show the file's name."""
        path = folder / f"{name}-{'x'.join(map(str, self.shape))}-{len(self.values)}.npz"
        fields: dict[str, Any] = {"format": b"coo", "coords": self.indices}
        if len(self.shape) == 2:
            fields = {"format": b"csr", "indptr": self.indices[0], "indices": self.indices[1]}
        np.savez(path, shape=self.shape, data=np.ones(len(self.values), bool), **fields)
        return path

    def has_pattern_of(self, other: "Entries") -> bool:
        return self.shape == other.shape and all(map(np.array_equal, self.indices, other.indices))
