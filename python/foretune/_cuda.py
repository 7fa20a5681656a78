"""Calls a plan on other libraries' CUDA arrays."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ._command import Error
from ._cuda_arrays import (
    DLPACK_CUDA,
    DeviceView,
    allocate_like,
    dlpack_device,
    records_gradient,
    resolve_stream,
    view_array,
)
from ._cuda_plan import ArrayRetainer, CudaPlan
from ._signature import Parameter, Signature, pack_results
from ._sparse import Entries


class CudaCaller:
    """Checks the arrays of each call, orders their streams, and queues the plan's kernels."""

    def __init__(self, plan: CudaPlan, signature: Signature) -> None:
        self.plan = plan
        self.dtype = plan.dtype
        self.signature = signature
        self.parameters = signature.parameters
        self.written = signature.written
        self.array_bytes = [math.prod(shape) * self.dtype.itemsize for _, shape in self.parameters]
        self.retainer = ArrayRetainer(plan, sum(self.array_bytes))

    def __call__(self, operands: Sequence[Any], out: Any, stream: Any) -> Any:
        """Queues a run, and returns its outputs without waiting for it."""
        arrays = [*operands, *self.signature.unpack_out(out)]
        for array, (name, _) in zip(arrays, self.parameters, strict=True):
            if records_gradient(array):
                raise Error(
                    f"{name} requires a gradient, which an operator cannot record; give {name}.detach(), "
                    "or call it in torch.no_grad() or in the forward of a torch.autograd.Function"
                )
            device_type, device_number = dlpack_device(array)
            if device_type == DLPACK_CUDA and device_number != self.plan.device:
                raise self.wrong_device_error(name)
        # The arrays' libraries export and allocate on the current GPU, so the whole launch runs with the plan's.
        return self.plan.call(self.launch, arrays, stream)

    def launch(self, arrays: list[Any], stream: Any) -> Any:
        """Does the part of a call that needs the plan's GPU to be current. An output that is None is allocated."""
        plan = self.plan
        operand_count = len(self.signature.operands)
        first_array = arrays[0] if operand_count else next((array for array in arrays if array is not None), None)
        stream = resolve_stream(stream, first_array)
        views = []
        for position, parameter in enumerate(self.parameters):
            if position >= operand_count and arrays[position] is None:
                arrays[position] = allocate_like(first_array, parameter[1], self.dtype)
            views.append(self.checked_view(arrays[position], parameter, stream))
        self.ensure_writable(views)

        other_streams = {view.stream for view in views if view.stream and view.stream != stream}
        for other_stream in other_streams:
            plan.check(plan.library.ft_wait_for_stream(stream, other_stream))
        plan.check(plan.library.ft_begin_run(stream))
        try:
            plan.check(plan.run(plan.handle, *[view.address for view in views], stream))
        finally:
            # A run that fails may have queued its first launches.
            self.retainer.retain_until(plan.end_run(stream), views)
        # Later work on an array's stream must see the result, and must not overwrite an input that is being read.
        for other_stream in other_streams:
            plan.check(plan.library.ft_wait_for_stream(other_stream, stream))
        return pack_results(arrays[operand_count:])

    def update(self, entries: Entries, array_dtype: np.dtype[Any]) -> None:
        """Sets new values. `array_dtype` is ignored, since every operand and result on a GPU has the plan's type."""
        self.plan.update(entries.values)

    def variant(self) -> str:
        """Returns the name of the variant in use."""
        return self.plan.variant()

    def checked_view(self, array: Any, parameter: Parameter, stream: int) -> DeviceView:
        """Returns a view of the array, or raises an error if the kernel cannot use it in place as that parameter."""
        name, shape = parameter
        view = view_array(name, array, stream)
        if view.shape != shape:
            raise ValueError(f"{name} must have the shape {shape}, and has {view.shape}")
        if view.type_name != self.dtype.name:
            raise TypeError(f"{name} must be {self.dtype}, and is {view.type_name}; a CUDA array is never copied")
        if not view.is_row_major() or view.address % self.dtype.itemsize:
            raise ValueError(f"{name} must be contiguous and row-major; a CUDA array is never copied")
        if 0 not in shape and self.plan.library.ft_device_of(view.address) != self.plan.device:
            raise self.wrong_device_error(name)
        return view

    def wrong_device_error(self, name: str) -> ValueError:
        return ValueError(f"{name} is not on cuda:{self.plan.device}, where the operator is")

    def ensure_writable(self, views: Sequence[DeviceView]) -> None:
        """Raises an error if an array that the kernel writes is read-only, or shares memory with any other."""
        for position in self.written:
            name, _ = self.parameters[position]
            if views[position].is_read_only:
                raise ValueError(f"{name} must be writable")
            start = views[position].address
            end = start + self.array_bytes[position]
            for other, view in enumerate(views):
                if other != position and max(start, view.address) < min(end, view.address + self.array_bytes[other]):
                    raise ValueError(f"{name} is written, and must not overlap {self.parameters[other][0]}")
