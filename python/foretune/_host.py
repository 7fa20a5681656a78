"""Calls a plan on NumPy arrays. A call that needs no conversion must cost only a few microseconds."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._plan import HostPlan
from ._signature import Signature

CACHE_LINE_BYTES = 64
# Below this many elements, aligning an output to cache lines takes longer than it saves.
MIN_ALIGNED_ELEMENTS = 8192


class HostCaller:
    """Runs one plan in that plan's type, which must be able to hold the operands' values."""

    def __init__(self, plan: HostPlan, signature: Signature) -> None:
        self.plan = plan
        self.dtype = plan.dtype
        self.names = [name for name, _ in signature.parameters]
        self.written = signature.written
        self.array_bytes = [math.prod(shape) * self.dtype.itemsize for _, shape in signature.parameters]
        self.output_sizes = [(shape, math.prod(shape)) for _, shape in signature.outputs]

    def __call__(self, operands: Sequence[NDArray[Any]], out: Any = None) -> Any:
        """Runs a kernel that has one output and no `inout`.

        It returns `out` if the kernel can write the result straight into it, and otherwise a new array.
        """
        arrays = [array if self.is_native(array) else np.require(array, self.dtype, ["C", "A"]) for array in operands]
        writes_to_out = self.is_native(out) and not any(np.may_share_memory(out, array) for array in arrays)
        result = out if writes_to_out else self.allocate_output(0)
        plan = self.plan
        plan.call(plan.run, plan.handle, *[array.ctypes.data for array in arrays], result.ctypes.data)
        return result

    def run_program(self, operands: Sequence[NDArray[Any]], outs: Sequence[Any]) -> list[NDArray[Any]]:
        """Runs any kernel, and returns its outputs. `outs` has a writable array or None for each.

        An array to write that has another layout is replaced by a copy, which is then written back.
        """
        given = [*operands, *outs]
        arrays = [array if self.is_native(array) else np.require(array, self.dtype, ["C", "A"]) for array in operands]
        arrays += [out if self.is_native(out) else self.allocate_output(number) for number, out in enumerate(outs)]
        replaced = [
            position
            for position in self.written
            if arrays[position] is not given[position] and given[position] is not None
        ]
        addresses = [array.ctypes.data for array in arrays]
        if replaced or self.may_overlap(addresses):
            self.ensure_written_apart(given)
            self.copy_overwritten_inputs(arrays)
            addresses = [array.ctypes.data for array in arrays]
        plan = self.plan
        plan.call(plan.run, plan.handle, *addresses)
        for position in replaced:
            given[position][...] = arrays[position]
            arrays[position] = given[position]
        return arrays[len(operands) :]

    def may_overlap(self, addresses: Sequence[int]) -> bool:
        """Returns False if no two of the contiguous arrays at these addresses share memory."""
        previous_end = 0
        for address, size in sorted(zip(addresses, self.array_bytes, strict=True)):
            if address < previous_end:
                return True
            previous_end = address + size
        return False

    def ensure_written_apart(self, given: Sequence[Any]) -> None:
        """Raises an error if two of the caller's arrays that are written share an element."""
        written = [position for position in self.written if given[position] is not None]
        for first, second in itertools.combinations(written, 2):
            if np.shares_memory(given[first], given[second]):
                raise ValueError(f"{self.names[first]} and {self.names[second]} are both written, and must not overlap")

    def copy_overwritten_inputs(self, arrays: list[NDArray[Any]]) -> None:
        """Replaces each input that shares memory with a written array, so that the kernel reads its initial values."""
        written = [arrays[position] for position in self.written]
        for position, array in enumerate(arrays):
            if position not in self.written and any(np.may_share_memory(array, target) for target in written):
                arrays[position] = array.copy()

    def is_native(self, array: Any) -> bool:
        """Returns whether this is a contiguous, aligned and writable NumPy array of the plan's type."""
        return type(array) is np.ndarray and array.dtype == self.dtype and array.flags.carray

    def allocate_output(self, number: int) -> NDArray[Any]:
        """Returns an uninitialised array for the output of this number. A large one begins on a cache line."""
        shape, length = self.output_sizes[number]
        if length < MIN_ALIGNED_ELEMENTS:
            return np.empty(shape, self.dtype)
        buffer = np.empty(length + CACHE_LINE_BYTES // self.dtype.itemsize, self.dtype)
        start = -buffer.ctypes.data % CACHE_LINE_BYTES // self.dtype.itemsize
        return buffer[start : start + length].reshape(shape)
