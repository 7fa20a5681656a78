"""Calling a plan on NumPy arrays. A call that needs no conversion must cost only a few microseconds."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._plan import HostPlan

Parameter = tuple[str, tuple[int, ...]]
"""The name and the shape of an array that `run` takes."""

CACHE_LINE = 64
# Below this many elements, aligning an output to cache lines takes longer than it saves.
FEWEST_ALIGNED = 8192


class HostCaller:
    """It computes in the plan's type, which must hold the operands' values."""

    def __init__(self, plan: HostPlan, shape: tuple[int, ...]) -> None:
        self.plan, self.dtype, self.shape = plan, plan.dtype, shape
        self.length = math.prod(shape)

    def __call__(self, operands: Sequence[NDArray[Any]], out: Any = None) -> Any:
        """Returns `out` if the kernel can write the result straight into it, and otherwise a new array."""
        arrays = [array if self.fits(array) else np.require(array, self.dtype, ["C", "A"]) for array in operands]
        is_direct = self.fits(out) and not any(np.may_share_memory(out, array) for array in arrays)
        result = out if is_direct else self.empty()
        plan = self.plan
        plan.call(plan.run, plan.handle, *[array.ctypes.data for array in arrays], result.ctypes.data)
        return result

    def fits(self, given: Any) -> bool:
        return type(given) is np.ndarray and given.dtype == self.dtype and given.flags.carray

    def empty(self) -> NDArray[Any]:
        if self.length < FEWEST_ALIGNED:
            return np.empty(self.shape, self.dtype)
        buffer = np.empty(self.length + CACHE_LINE // self.dtype.itemsize, self.dtype)
        start = -buffer.ctypes.data % CACHE_LINE // self.dtype.itemsize
        return buffer[start : start + self.length].reshape(self.shape)
