"""Owns a loaded export, and the plan that its `prepare` function returned."""

import contextlib
import ctypes
import os
import threading
import weakref
from collections.abc import Callable, Sequence
from ctypes import c_char_p, c_int, c_int64, c_void_p
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._build import build_library, host_toolchain
from ._command import Error
from ._sparse import Entries


@dataclass(frozen=True)
class Code:
    """The source of an export. Pickles refer to this class and its fields by name."""

    name: str
    """The prefix of the exported functions."""
    source: str

    @classmethod
    def read(cls, path: Path) -> "Code":
        """Reads an exported source file, whose stem is the prefix of its functions."""
        return cls(path.stem, path.read_text(encoding="utf-8"))


ContextCall = Callable[..., Any]
"""Calls its first argument on the others, in the context that an export needs: its thread count, or its GPU."""


def call_ignoring_errors(call_in_context: ContextCall, function: Any, *arguments: Any) -> None:
    """Calls a function that frees something.

    A GPU that has failed, or that a forked child cannot use, has nothing to free. The next product reports the failure.
    """
    with contextlib.suppress(Error):
        call_in_context(function, *arguments)


class Plan:
    """The base class of the CPU's and CUDA's plans. It calls `prepare` at once, and `free` when it is collected."""

    def __init__(
        self,
        library: ctypes.CDLL,
        name: str,
        sparse: Entries | None,
        dtype: np.dtype[Any],
        call_in_context: ContextCall,
    ) -> None:
        self.library = library
        self.name = name
        self.dtype = dtype
        self.call_in_context = call_in_context
        self.lock = threading.RLock()
        _live_plans.add(self)

        sizes = []
        arrays = []
        if sparse is not None:
            sizes = [*sparse.shape] if len(sparse.shape) == 2 else [*sparse.shape, len(sparse.values)]
            arrays = [*sparse.indices, sparse.values.astype(dtype, copy=False)]
        prepare = self.bind("prepare", c_void_p, [c_int64] * len(sizes) + [c_void_p] * len(arrays))
        self.handle = self.call(prepare, *sizes, *[array.ctypes.data for array in arrays])
        if not self.handle:
            raise Error("the kernel could not be prepared: its operand is invalid, or memory or the device is lacking")
        free = self.bind("free", None, [c_void_p])
        # The plan is not freed at exit, when other threads may still be running the kernel.
        weakref.finalize(self, call_ignoring_errors, call_in_context, free, self.handle).atexit = False

    def bind(self, name: str, return_type: Any, parameter_types: Sequence[Any]) -> Any:
        """Returns the exported function of this name, less its prefix, with its C types declared."""
        function = self.library[f"{self.name}_{name}"]
        function.restype = return_type
        function.argtypes = parameter_types
        return function

    def call(self, function: Any, *arguments: Any) -> Any:
        """Calls a function under the plan's lock, since a plan takes one call at a time. ctypes releases the GIL."""
        with self.lock:
            return self.call_in_context(function, *arguments)

    def call_update(self, return_type: Any, values: NDArray[Any]) -> Any:
        """Calls the export's `update` with the values rounded to the plan's type."""
        values = values.astype(self.dtype, copy=False)
        return self.call(self.bind("update", return_type, [c_void_p, c_void_p]), self.handle, values.ctypes.data)

    def variant(self) -> str:
        """Returns the name of the variant that `prepare` chose."""
        return str(self.bind("variant", c_char_p, [c_void_p])(self.handle).decode())


def _reset_locks() -> None:
    """Replaces every plan's lock in a forked child, which lacks the threads that held them."""
    for plan in _live_plans:
        plan.lock = threading.RLock()


_live_plans: weakref.WeakSet[Plan] = weakref.WeakSet()
os.register_at_fork(after_in_child=_reset_locks)


def usable_threads(tuned_threads: int) -> int:
    """Limits the tuned thread count to the cores that this process may use, and to `OMP_NUM_THREADS`."""
    setting = os.environ.get("OMP_NUM_THREADS", "")
    max_threads = (setting.isdecimal() and int(setting)) or tuned_threads
    return min(tuned_threads, len(os.sched_getaffinity(0)), max_threads)


class HostPlan(Plan):
    """The plan of a C export. `array_count` is the number of arrays that `run` takes, the outputs included."""

    def __init__(
        self, code: Code, sparse: Entries | None, dtype: np.dtype[Any], array_count: int, tuned_threads: int
    ) -> None:
        library = build_library(host_toolchain(), code.source)
        weakref.finalize(self, library.ft_close)
        threads = usable_threads(tuned_threads)

        def call_with_threads(function: Any, *arguments: Any) -> Any:
            previous_threads = library.ft_enter(threads)
            try:
                return function(*arguments)
            finally:
                library.ft_leave(previous_threads)

        super().__init__(library, code.name, sparse, dtype, call_with_threads)
        self.run = self.bind("run", None, [c_void_p] * (1 + array_count))
        # In an operator that 0.1.0 saved, `update` returns nothing.
        self.update_type = c_int if f"int {code.name}_update(" in code.source else None

    def update(self, values: NDArray[Any]) -> None:
        """Sets new values on the same pattern."""
        if self.call_update(self.update_type, values):
            raise MemoryError("there is not enough memory to pack the new values")
