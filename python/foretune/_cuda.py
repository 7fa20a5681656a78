"""Calling a plan on other libraries' CUDA arrays, through DLPack or the CUDA array interface. Nothing is copied."""

import ctypes
import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ._command import Error
from ._cuda_plan import CudaPlan, Retainer
from ._host import Parameter
from ._sparse import Entries

# DLPack's kDLCUDA and kDLCUDAManaged, and its kinds of number.
DLPACK_CUDA = 2
DLPACK_CUDA_MANAGED = 13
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
    """It keeps the memory alive, and must outlive the kernel."""
    is_read_only: bool = False
    stream: int | None = None
    """The one that its library works on it in."""

    def is_row_major(self) -> bool:
        steps = [math.prod(self.shape[mode + 1 :]) for mode in range(len(self.shape))]
        modes = zip(self.shape, self.strides or steps, steps, strict=True)
        return 0 in self.shape or all(extent == 1 or stride == step for extent, stride, step in modes)


def view_of(name: str, array: Any, stream: int) -> View:
    if _dlpack_device_of(array)[0] in (DLPACK_CUDA, DLPACK_CUDA_MANAGED):
        capsule = _capsule_of(array, stream)
        tensor = _tensor_in(capsule, b"dltensor").contents
        lanes = "" if tensor.lanes == 1 else f"x{tensor.lanes}"
        return View(
            address=(tensor.data or 0) + tensor.byte_offset,
            shape=tuple(tensor.shape[: tensor.ndim]),
            strides=tensor.strides[: tensor.ndim] if tensor.strides else None,
            type=f"{DLPACK_KINDS.get(tensor.code, 'other')}{tensor.bits}{lanes}",
            owner=capsule,
            stream=stream_for(None, array) if _library_of(array) else None,
        )
    about = getattr(array, "__cuda_array_interface__", None)
    if about is None:
        raise TypeError(f"{name} must be an array on the GPU, and is a {type(array).__name__} that is not")
    if about.get("mask") is not None:
        raise ValueError(f"{name} has masked elements; fill them first")
    dtype, (address, is_read_only) = np.dtype(about["typestr"]), about["data"]
    strides = [step / dtype.itemsize for step in about["strides"]] if about.get("strides") else None
    return View(address, tuple(about["shape"]), strides, str(dtype), array, is_read_only, about.get("stream"))


def _dlpack_device_of(array: Any) -> tuple[int | None, int | None]:
    """Returns the kind and the number of the device, if the array has DLPack."""
    kind, number = array.__dlpack_device__() if hasattr(array, "__dlpack_device__") else (None, None)
    return kind, number


def _capsule_of(array: Any, stream: int) -> Any:
    """The producer makes this stream wait for its own work. A capsule that is not renamed frees itself."""
    # PyTorch exports only from what it takes to be its current device, and only what records no gradient.
    if _library_of(array) == "torch":
        with sys.modules["torch"].cuda.device(array.device):
            return array.detach().__dlpack__(stream=stream)
    return array.__dlpack__(stream=stream)


def _library_of(array: Any) -> str:
    """That of its base class too, which is how a torch.nn.Parameter or a user's subclass is known."""
    libraries = [base.__module__.partition(".")[0] for base in type(array).__mro__]
    return next((library for library in libraries if library in ("torch", "cupy")), "")


def _records_gradient(array: Any) -> bool:
    is_wanted = _library_of(array) == "torch" and getattr(array, "requires_grad", False)
    return bool(is_wanted and sys.modules["torch"].is_grad_enabled())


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
    def __init__(self, plan: CudaPlan, parameters: Sequence[Parameter]) -> None:
        self.plan, self.dtype = plan, plan.dtype
        self.inputs, self.output = parameters[:-1], ("out", parameters[-1][1])
        self.retainer = Retainer(plan, sum(math.prod(shape) for _, shape in parameters) * self.dtype.itemsize)

    def __call__(self, operands: Sequence[Any], out: Any, stream: Any) -> Any:
        for array, (name, _) in zip((*operands, out), (*self.inputs, self.output), strict=True):
            if _records_gradient(array):
                raise Error(
                    f"{name} requires a gradient, which an operator cannot record; give {name}.detach(), "
                    "or call it in torch.no_grad() or in the forward of a torch.autograd.Function"
                )
            kind, number = _dlpack_device_of(array)
            if kind == DLPACK_CUDA and number != self.plan.device:
                raise self.misplaced(name)
        # The arrays' libraries export and allocate on the current GPU, so they too are called with the plan's.
        return self.plan.call(self.launch, operands, out, stream)

    def launch(self, operands: Sequence[Any], out: Any, stream: Any) -> Any:
        plan = self.plan
        first = operands[0] if operands else out
        stream = stream_for(stream, first)
        inputs = [self.view(array, parameter, stream) for array, parameter in zip(operands, self.inputs, strict=True)]
        out = self.empty_like(first, self.output[1]) if out is None else out
        output = self.view(out, self.output, stream)
        if output.is_read_only or any(self.overlap(output, view) for view in inputs):
            raise ValueError("out must be writable, and must not overlap an operand")
        views = [*inputs, output]
        others = {view.stream for view in views if view.stream and view.stream != stream}
        for other in others:
            plan.check(plan.library.ft_follow(stream, other))
        plan.check(plan.library.ft_begin_run(stream))
        try:
            plan.check(plan.run(plan.handle, *[view.address for view in views], stream))
        finally:
            # A run that fails may have queued its first launches.
            self.retainer.keep_until(plan.end_run(stream), views)
        # An array that names its stream expects later work there to see the result, and not to overtake the reads.
        for other in others:
            plan.check(plan.library.ft_follow(other, stream))
        return out

    def update(self, entries: Entries, given_type: np.dtype[Any]) -> None:
        """The values are rounded to the plan's type, which is that of every operand and result on a GPU."""
        self.plan.update(entries.values)

    def variant(self) -> str:
        return self.plan.variant()

    def view(self, array: Any, parameter: Parameter, stream: int) -> View:
        name, shape = parameter
        view = view_of(name, array, stream)
        if view.shape != shape:
            raise ValueError(f"{name} must have the shape {shape}, and has {view.shape}")
        if view.type != self.dtype.name:
            raise TypeError(f"{name} must be {self.dtype}, and is {view.type}; a CUDA array is never copied")
        if not view.is_row_major() or view.address % self.dtype.itemsize:
            raise ValueError(f"{name} must be contiguous and row-major; a CUDA array is never copied")
        if 0 not in shape and self.plan.library.ft_device_of(view.address) != self.plan.device:
            raise self.misplaced(name)
        return view

    def misplaced(self, name: str) -> ValueError:
        return ValueError(f"{name} is not on cuda:{self.plan.device}, where the operator is")

    def overlap(self, first: View, second: View) -> bool:
        ends = [view.address + math.prod(view.shape) * self.dtype.itemsize for view in (first, second)]
        return max(first.address, second.address) < min(ends)

    def empty_like(self, array: Any, shape: tuple[int, ...]) -> Any:
        if _library_of(array) == "torch":
            return array.new_empty(shape)
        if _library_of(array) == "cupy":
            return sys.modules["cupy"].empty(shape, self.dtype)
        raise TypeError("give an array for the result as out=; only PyTorch's and CuPy's are made unasked")
