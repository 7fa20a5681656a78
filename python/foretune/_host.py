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
    def __init__(self, plan: HostPlan, parameters: Sequence[Parameter], dtype: np.dtype[Any]) -> None:
        self.plan, self.dtype = plan, dtype
        self.inputs, self.shape = parameters[:-1], parameters[-1][1]
        self.length = math.prod(self.shape)

    def __call__(self, operands: Sequence[Any], out: Any, stream: Any) -> Any:
        if stream is not None:
            raise TypeError('a stream is for an operator that was tuned with device="cuda"')
        arrays = [
            given if self.fits(given, shape) else self.converted(name, given, shape)
            for given, (name, shape) in zip(operands, self.inputs, strict=True)
        ]
        if out is not None:
            self.ensure_output(out)
        is_direct = self.fits(out, self.shape) and not any(np.may_share_memory(out, own) for own in arrays)
        result = out if is_direct else self.empty()
        plan = self.plan
        plan.call(plan.run, plan.handle, *[own.ctypes.data for own in arrays], result.ctypes.data)
        if out is None:
            return result if self.shape else result[()]
        if not is_direct:
            out[...] = result
        return out

    def fits(self, given: Any, shape: tuple[int, ...]) -> bool:
        return type(given) is np.ndarray and given.shape == shape and given.dtype == self.dtype and given.flags.carray

    def converted(self, name: str, given: Any, shape: tuple[int, ...]) -> NDArray[Any]:
        if getattr(given, "is_cuda", False) or hasattr(given, "__cuda_array_interface__"):
            raise TypeError(f'{name} is on a GPU, and this operator was tuned for the CPU; tune it with device="cuda"')
        if np.ma.is_masked(given):
            raise ValueError(f"{name} has masked elements; fill them first")
        array = np.asarray(given)
        if not np.can_cast(array.dtype, self.dtype, "same_kind"):
            raise TypeError(
                f"{name} must be a dense array of real numbers, and is a {type(given).__name__} of {array.dtype}"
            )
        if array.shape != shape:
            raise ValueError(f"{name} must have the shape {shape}, and has {array.shape}")
        return np.require(array, self.dtype, ["C", "A"])

    def ensure_output(self, out: Any) -> None:
        if not isinstance(out, np.ndarray) or out.dtype.kind != "f":
            raise TypeError(f"out must be a NumPy array of {self.dtype}")
        if out.shape != self.shape:
            raise ValueError(f"out must have the shape {self.shape}, and has {out.shape}")

    def empty(self) -> NDArray[Any]:
        if self.length < FEWEST_ALIGNED:
            return np.empty(self.shape, self.dtype)
        room = np.empty(self.length + CACHE_LINE // self.dtype.itemsize, self.dtype)
        start = -room.ctypes.data % CACHE_LINE // self.dtype.itemsize
        return room[start : start + self.length].reshape(self.shape)
