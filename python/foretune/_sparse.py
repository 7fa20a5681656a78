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
    """No entry is repeated. The arrays are copies, so what the caller does to a matrix afterwards changes nothing."""

    shape: tuple[int, ...]
    indices: tuple[NDArray[np.int32], ...]
    """The row offsets and the columns of a matrix, or the three coordinates of a tensor."""
    values: NDArray[Any]

    @classmethod
    def of(cls, name: str, array: Any, dtype: np.dtype[Any]) -> "Entries":
        """Keeps stored zeros, and the order of a CSR matrix or a tensor that repeats no entry.

        The values are of `dtype` if that holds them exactly, and otherwise float64, which a float64 product needs.
        """
        if array.dtype.kind == "c":
            raise TypeError(f"{name} must be real, and is {array.dtype}")
        ensure_within_float64(name, array.dtype)
        if array.ndim not in (2, 3):
            raise ValueError(f"{name} must have two modes or three, and has the shape {array.shape}")
        if max(*array.shape, array.nnz) > LARGEST_INDEX:
            raise ValueError(f"{name} is too large: its extents and its number of entries must be below 2**31")
        array = _without_repeats(array)
        indices = (array.indptr, array.indices) if array.ndim == 2 else array.coords
        with np.errstate(over="ignore"):
            values = array.data.astype(dtype, copy=False)
        if not np.array_equal(values, array.data, equal_nan=True):
            values = array.data
        return cls(array.shape, tuple(np.array(index, np.int32) for index in indices), values)

    def with_values(self, values: NDArray[Any], copies_pattern: bool = False) -> Any:
        """A SciPy array."""
        indices: Any = [index.copy() if copies_pattern else index for index in self.indices]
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

    def with_values_of(self, other: "Entries") -> "Entries | None":
        """Returns the other's values in this order, or None if it has another pattern."""
        if self.shape != other.shape or len(self.values) != len(other.values):
            return None
        if all(map(np.array_equal, self.indices, other.indices)):
            return other
        order, coordinates = self._sorted_coordinates()
        other_order, other_coordinates = other._sorted_coordinates()
        if not np.array_equal(coordinates, other_coordinates):
            return None
        values = np.empty_like(other.values)
        values[order] = other.values[other_order]
        return Entries(self.shape, self.indices, values)

    def _sorted_coordinates(self) -> tuple[NDArray[np.intp], NDArray[np.int32]]:
        """Returns the order that sorts the entries, and their coordinates in that order, with a row for each mode."""
        indices = list(self.indices)
        if len(self.shape) == 2:
            indices[0] = np.repeat(np.arange(self.shape[0], dtype=np.int32), np.diff(indices[0]))
        order = np.lexsort(indices[::-1])
        return order, np.stack(indices)[:, order]


def ensure_within_float64(name: str, dtype: np.dtype[Any]) -> None:
    if not np.can_cast(dtype, np.complex128):
        raise TypeError(f"{name} is {dtype}, which is more precise than any kernel; convert it first")


def _without_repeats(array: Any) -> Any:
    """Returns a float64 copy, in CSR if it is a matrix.

    SciPy adds repeated entries in the array's own type, where integers wrap, so the values are widened first. That is
    not left to `astype`, which in some versions adds them before it converts, and in the caller's array.
    """
    array = array.copy() if array.format == "coo" else array.tocsr(copy=True)
    array.data = array.data.astype(np.float64, copy=False)
    if array.ndim == 2:
        array = array.tocsr()
        array.check_format(full_check=True)
    summed = array.copy()
    summed.sum_duplicates()
    return array if summed.nnz == array.nnz else summed
