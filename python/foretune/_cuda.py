"""Calling a plan on other libraries' CUDA arrays, through DLPack or the CUDA array interface. Nothing is copied."""

import contextlib
import ctypes
import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ._host import Parameter
from ._plan import CudaPlan

# DLPack's kDLCUDA and kDLCUDAManaged, and its kinds of number.
CUDA_DEVICES = (2, 13)
DLPACK_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex", 6: "bool"}
# Both protocols write the legacy default stream as 1, which the runtime takes too.
DEFAULT_STREAM = 1


class DLTensor(ctypes.Structure):
    """What a DLManagedTensor begins with."""

    _fields_ = [
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    ]


_tensor_in = ctypes.PYFUNCTYPE(ctypes.POINTER(DLTensor), ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


@dataclass
class View:
    address: int
    shape: tuple[int, ...]
    strides: Sequence[float] | None
    """In elements. None stands for row-major."""
    type: str
    owner: Any
    """It keeps the memory alive."""
    is_read_only: bool = False
    stream: int | None = None
    """The one that its library works on it in."""

    def is_row_major(self) -> bool:
        steps = [math.prod(self.shape[mode + 1 :]) for mode in range(len(self.shape))]
        modes = zip(self.shape, self.strides or steps, steps, strict=True)
        return 0 in self.shape or all(extent == 1 or stride == step for extent, stride, step in modes)


def view_of(name: str, array: Any, stream: int) -> View:
    if hasattr(array, "__dlpack_device__") and array.__dlpack_device__()[0] in CUDA_DEVICES:
        capsule = _capsule_of(array, stream)
        own = _tensor_in(capsule, b"dltensor").contents
        kind = f"{DLPACK_KINDS.get(own.code, 'other')}{own.bits}" + ("" if own.lanes == 1 else f"x{own.lanes}")
        strides = own.strides[: own.ndim] if own.strides else None
        # These libraries reuse a freed array's memory in the order of their current stream.
        current = stream_for(None, array) if _library_of(array) else None
        return View(
            (own.data or 0) + own.byte_offset, tuple(own.shape[: own.ndim]), strides, kind, capsule, stream=current
        )
    about = getattr(array, "__cuda_array_interface__", None)
    if about is None:
        raise TypeError(f"{name} must be an array on the GPU, and is a {type(array).__name__} that is not")
    if about.get("mask") is not None:
        raise ValueError(f"{name} has masked elements; fill them first")
    dtype, (address, is_read_only) = np.dtype(about["typestr"]), about["data"]
    strides = [step / dtype.itemsize for step in about["strides"]] if about.get("strides") else None
    return View(address, tuple(about["shape"]), strides, str(dtype), array, is_read_only, about.get("stream"))


def _capsule_of(array: Any, stream: int) -> Any:
    """The producer makes this stream wait for its own work. A capsule that is not renamed frees itself."""
    library = _library_of(array)
    # Both export only from their current device, and PyTorch only what records no gradient.
    if library == "torch":
        with sys.modules["torch"].cuda.device(array.device):
            return array.detach().__dlpack__(stream=stream)
    with array.device if library == "cupy" else contextlib.nullcontext():
        return array.__dlpack__(stream=stream)


def _library_of(array: Any) -> str:
    """That of its base class too, which is how a torch.nn.Parameter or a user's subclass is known."""
    libraries = [own.__module__.partition(".")[0] for own in type(array).__mro__]
    return next((own for own in libraries if own in ("torch", "cupy")), "")


def stream_for(given: Any, array: Any) -> int:
    """The one given, or else the current one of the array's library."""
    library = _library_of(array)
    if given is None and library == "torch" and array.is_cuda:
        given = sys.modules["torch"].cuda.current_stream(array.device)
    elif given is None and library == "cupy":
        given = sys.modules["cupy"].cuda.get_current_stream(array.device.id)
    elif given is None:
        given = getattr(array, "__cuda_array_interface__", {}).get("stream")
    if hasattr(given, "__cuda_stream__"):
        given = given.__cuda_stream__()[1]
    return int(getattr(given, "cuda_stream", getattr(given, "ptr", given)) or DEFAULT_STREAM)


class CudaCaller:
    def __init__(self, plan: CudaPlan, parameters: Sequence[Parameter], dtype: np.dtype[Any]) -> None:
        self.plan, self.parameters, self.dtype = plan, parameters, dtype

    def __call__(self, operands: Sequence[Any], out: Any, stream: Any) -> Any:
        plan, first = self.plan, operands[0] if operands else out
        stream, (_, output_shape) = stream_for(stream, first), self.parameters[-1]
        inputs = [self.view(own, parameter, stream) for own, parameter in zip(operands, self.parameters, strict=False)]
        out = self.empty_like(first, output_shape) if out is None else out
        output = self.view(out, ("out", output_shape), stream)
        if output.is_read_only or any(self.overlap(output, own) for own in inputs):
            raise ValueError("out must be writable, and must not overlap an operand")
        others = {own.stream for own in (*inputs, output) if own.stream and own.stream != stream}
        for other in others:
            plan.check(plan.call(plan.library.ft_follow, stream, other))
        plan.check(plan.call(plan.run, plan.handle, *[own.address for own in (*inputs, output)], stream))
        # An array that names its stream expects later work there to see the result, and not to overtake the reads.
        for other in others:
            plan.check(plan.call(plan.library.ft_follow, other, stream))
        return out

    def view(self, array: Any, parameter: Parameter, stream: int) -> View:
        name, shape = parameter
        view = view_of(name, array, stream)
        if view.shape != shape:
            raise ValueError(f"{name} must have the shape {shape}, and has {view.shape}")
        if view.type != self.dtype.name:
            raise TypeError(f"{name} must be {self.dtype}, and is {view.type}; a CUDA array is never copied")
        if not view.is_row_major() or view.address % self.dtype.itemsize:
            raise ValueError(f"{name} must be contiguous and row-major; a CUDA array is never copied")
        if 0 not in shape and self.plan.call(self.plan.library.ft_device_of, view.address) != self.plan.setting:
            raise ValueError(f"{name} is not on cuda:{self.plan.setting}, where the operator is")
        return view

    def overlap(self, first: View, second: View) -> bool:
        ends = [own.address + math.prod(own.shape) * self.dtype.itemsize for own in (first, second)]
        return max(first.address, second.address) < min(ends)

    def empty_like(self, array: Any, shape: tuple[int, ...]) -> Any:
        if _library_of(array) == "torch":
            return array.new_empty(shape)
        if _library_of(array) == "cupy":
            with array.device:
                return sys.modules["cupy"].empty(shape, self.dtype)
        raise TypeError("give an array for the result as out=; only PyTorch's and CuPy's are made unasked")
