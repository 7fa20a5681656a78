"""Converts a sparse operand to the arrays that an export's `prepare` takes."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io
import scipy.sparse
from numpy.typing import NDArray

# An export's indices have 32 bits.
MAX_INDEX = np.iinfo(np.int32).max


def read(name: str, operand: Any) -> Any:
    """Returns the operand `name` as a SciPy array. It may be one already, a NumPy array, or a file's path."""
    if isinstance(operand, str | os.PathLike):
        path = os.fspath(operand)
        if path.lower().endswith(".npz"):
            return scipy.sparse.load_npz(path)
        if not path.lower().endswith((".mtx", ".mtx.gz")):
            raise ValueError(f"an operator needs the values of {name}: give an array, or a .mtx or .npz file")
        operand = scipy.io.mmread(path)
    if scipy.sparse.issparse(operand):
        return operand
    dense = np.asarray(operand)
    if dense.dtype.kind not in "biufc":
        raise TypeError(f"{name} must be a SciPy sparse array or a NumPy array, and is a {type(operand).__name__}")
    # SciPy has no half precision.
    return scipy.sparse.coo_array(dense.astype(np.float32) if dense.dtype == np.float16 else dense)


@dataclass(frozen=True)
class Entries:
    """The entries of a sparse operand, with none repeated. Pickles refer to this class and its fields by name.

    The arrays are copies, so later changes to the caller's matrix have no effect.
    """

    shape: tuple[int, ...]
    indices: tuple[NDArray[np.int32], ...]
    """The row offsets and the columns of a matrix, or the three coordinates of a tensor."""
    values: NDArray[Any]

    @classmethod
    def from_array(cls, name: str, array: Any, dtype: np.dtype[Any]) -> "Entries":
        """Copies the entries of a SciPy array, and adds up repeated ones.

        Stored zeros are kept, and so is the order of a CSR matrix or a tensor that repeats no entry. The values are of
        `dtype` if that holds them exactly, and otherwise float64, which a float64 product needs.
        """
        if array.dtype.kind == "c":
            raise TypeError(f"{name} must be real, and is {array.dtype}")
        ensure_within_float64(name, array.dtype)
        if array.ndim not in (2, 3):
            raise ValueError(f"{name} must have two modes or three, and has the shape {array.shape}")
        if max(*array.shape, array.nnz) > MAX_INDEX:
            raise ValueError(f"{name} is too large: its extents and its number of entries must be below 2**31")
        array = _sum_duplicates(array)
        indices = (array.indptr, array.indices) if array.ndim == 2 else array.coords
        with np.errstate(over="ignore"):
            values = array.data.astype(dtype, copy=False)
        if not np.array_equal(values, array.data, equal_nan=True):
            values = array.data
        return cls(array.shape, tuple(np.array(index, np.int32) for index in indices), values)

    def with_values(self, values: NDArray[Any], copies_pattern: bool = False) -> Any:
        """Returns a SciPy array with this pattern and these values."""
        indices: Any = [index.copy() if copies_pattern else index for index in self.indices]
        if len(self.shape) == 2:
            return scipy.sparse.csr_array((values, indices[1], indices[0]), shape=(self.shape[0], self.shape[1]))
        return scipy.sparse.coo_array((values, tuple(indices)), shape=self.shape)

    def write(self, folder: Path, name: str) -> Path:
        """Writes the entries to a `.npz` file, and returns its path. The name is descriptive, as reports show it."""
        # This is the format of `save_npz`, which in older versions of SciPy cannot write three modes.
        path = folder / f"{name}-{'x'.join(map(str, self.shape))}-{len(self.values)}.npz"
        fields: dict[str, Any] = {"format": b"coo", "coords": self.indices}
        if len(self.shape) == 2:
            fields = {"format": b"csr", "indptr": self.indices[0], "indices": self.indices[1]}
        np.savez(path, shape=self.shape, data=self.values, **fields)
        return path

    def with_values_of(self, other: "Entries") -> "Entries | None":
        """Returns these entries with the values of `other`, or None if that has another pattern."""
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
    """Raises an error for a type such as `longdouble`, whose values every kernel would round."""
    if not np.can_cast(dtype, np.complex128):
        raise TypeError(f"{name} is {dtype}, which is more precise than any kernel; convert it first")


def _sum_duplicates(array: Any) -> Any:
    """Returns a float64 copy with repeated entries added up. A matrix is converted to CSR.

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
