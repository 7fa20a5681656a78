"""A CUDA export's plan, on its own GPU, and what keeps the arrays of a queued run alive."""

import ctypes
import queue
import threading
import weakref
from ctypes import c_char_p, c_int, c_void_p
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._command import Error
from ._plan import Code, Plan, build, clean_up, nvcc
from ._sparse import Entries

# A caller that has queued runs on more memory than this waits for the oldest, so that it cannot fill the GPU.
MOST_RETAINED_BYTES = 1 << 30
# So many runs may be queued whatever their size, so that the GPU is never left without work.
FEWEST_QUEUED_RUNS = 4

Runs = queue.SimpleQueue[tuple[int, list[Any]] | None]
"""Each has the event that follows it, and its arrays. None says that there will be no more."""


def _check(library: ctypes.CDLL, status: int) -> None:
    if status:
        raise Error(f"CUDA: {library.ft_explain(status).decode()}")


class CudaPlan(Plan):
    def __init__(self, code: Code, sparse: Entries | None, dtype: np.dtype[Any], arrays: int, device: int) -> None:
        library = build(*nvcc(), code, "cuda.cu")
        library.ft_explain.restype = c_char_p
        library.ft_follow.argtypes = library.ft_end_run.argtypes = [c_void_p] * 2
        library.ft_device_of.argtypes = library.ft_begin_run.argtypes = library.ft_await_run.argtypes = [c_void_p]
        _check(library, library.ft_probe(device))
        # The runtime has found a GPU, so it has loaded and initialised the driver.
        driver = ctypes.CDLL("libcuda.so.1")

        def on_device(function: Any, *arguments: Any) -> Any:
            # The driver restores the thread's context, or its lack of one. The runtime would call that lack device 0,
            # and setting that device again would make a context on it.
            before = c_void_p()
            _check(library, driver.cuCtxGetCurrent(ctypes.byref(before)))
            try:
                _check(library, library.ft_set_device(device))
                return function(*arguments)
            finally:
                driver.cuCtxSetCurrent(before)

        self.device = device
        super().__init__(library, code.name, sparse, dtype, on_device)
        weakref.finalize(self, clean_up, on_device, library.ft_close).atexit = False
        self.run = self.function("run", c_int, [c_void_p] * (2 + arrays))

    def end_run(self, stream: int) -> int | None:
        """Returns an event that follows the run, or None if the stream is being captured into a graph."""
        finished = c_void_p()
        self.check(self.library.ft_end_run(stream, ctypes.byref(finished)))
        return finished.value

    def update(self, values: NDArray[Any]) -> None:
        self.check(self.call_update(c_int, values))

    def check(self, status: int) -> None:
        _check(self.library, status)


class Retainer:
    """Keeps each run's arrays, and the plan, until the GPU has finished the run. A thread then lets go of them."""

    def __init__(self, plan: CudaPlan, bytes_per_run: int) -> None:
        self.runs: Runs = queue.SimpleQueue()
        self.vacancies = threading.Semaphore(max(MOST_RETAINED_BYTES // max(bytes_per_run, 1), FEWEST_QUEUED_RUNS))
        threading.Thread(target=_release, args=(plan, self.runs, self.vacancies), name="foretune", daemon=True).start()
        weakref.finalize(self, self.runs.put, None).atexit = False

    def keep_until(self, finished: int | None, arrays: list[Any]) -> None:
        if finished is not None:
            self.runs.put((finished, list(arrays)))
            self.vacancies.acquire()


def _release(plan: CudaPlan, runs: Runs, vacancies: threading.Semaphore) -> None:
    """The runs of a plan end in the order that they were queued."""

    def release(finished: int, arrays: list[Any]) -> None:
        plan.library.ft_await_run(finished)
        arrays.clear()

    while run := runs.get():
        # An array's library may call CUDA as it frees the memory, so that too happens on the plan's GPU.
        clean_up(plan.scope, release, *run)
        vacancies.release()
