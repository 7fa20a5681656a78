"""An export, compiled and loaded, with the plan that its `prepare` made."""

import contextlib
import ctypes
import os
import re
import shutil
import signal
import subprocess
import tempfile
import threading
import weakref
from collections.abc import Callable, Sequence
from ctypes import c_char_p, c_int64, c_void_p
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._command import Error
from ._sparse import Entries


@dataclass(frozen=True)
class Code:
    name: str
    """The prefix of its functions."""
    source: str

    @classmethod
    def read(cls, path: Path) -> "Code":
        return cls(path.stem, path.read_text(encoding="utf-8"))


def ensure_buildable(device: str) -> None:
    """Before any time goes into tuning."""
    if not re.fullmatch(r"cpu|cuda(:\d+)?", device):
        raise ValueError(f'an operator runs on "cpu" or "cuda[:I]"; for {device!r} use foretune.tune_kernel')
    if device != "cpu":
        nvcc()


def _cc() -> tuple[list[str], list[str]]:
    """The command, and what follows its files. With gcc, `team.c` stands in for the OpenMP runtime."""
    command = os.environ.get("CC", "").split() or ["cc"]
    is_clang = "__clang__" in _run([*command, "-dM", "-E", "-x", "c", os.devnull], tempfile.gettempdir())
    libraries = [] if is_clang else ["-nodefaultlibs", "-Wl,--no-undefined", "-lpthread", "-lc", "-lgcc"]
    return [*command, "-O3", "-march=native", "-fopenmp", "-fPIC"], libraries


def nvcc() -> tuple[list[str], list[str]]:
    folders = [os.path.join(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin"), *os.get_exec_path()]
    found = shutil.which("nvcc", path=os.pathsep.join(folders))
    if found is None:
        raise Error("a CUDA operator is built with nvcc, which is neither in CUDA_HOME nor on the PATH")
    # NVIDIA's Python packages keep the runtime in lib, where nvcc does not look.
    return [found, "-O3", "-arch=native", "-Xcompiler=-fPIC"], [f"-L{Path(found).parent.parent / 'lib'}"]


def _build_folder() -> Path | None:
    """The temporary folder, unless that forbids running what it holds."""
    if not os.statvfs(tempfile.gettempdir()).f_flag & os.ST_NOEXEC:
        return None
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "foretune")
    cache.mkdir(parents=True, exist_ok=True)
    return cache


def build(compiler: list[str], libraries: list[str], code: Code, helpers: str) -> ctypes.CDLL:
    """Compiles the export together with one of this package's files."""
    # On NFS a library that is loaded cannot be deleted.
    with tempfile.TemporaryDirectory(dir=_build_folder(), ignore_cleanup_errors=True) as folder:
        source, library = Path(folder, "export").with_suffix(Path(helpers).suffix), Path(folder, "export.so")
        source.write_text(code.source, encoding="utf-8")
        files = [str(source), str(Path(__file__).with_name(helpers))]
        _run([*compiler, "-shared", "-o", str(library), *files, *libraries], folder)
        return ctypes.CDLL(str(library.absolute()))


def _run(words: list[str], folder: str) -> str:
    """Returns what a compiler prints. It has a process group of its own, so that an interruption ends all of it."""
    try:
        process = subprocess.Popen(
            words,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            env=os.environ | {"TMPDIR": folder},
            start_new_session=True,
        )
    except OSError as error:
        raise Error(f"cannot run the compiler {words[0]}: {error.strerror}") from error
    with process:
        try:
            printed = process.communicate()[0]
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
    if process.returncode:
        raise Error(f"{words[0]} could not compile the kernel:\n{printed}")
    return printed


Scope = Callable[..., Any]
"""Calls a function on the arguments that follow it, with the threads or the GPU that an export needs."""


def clean_up(scope: Scope, function: Any, *arguments: Any) -> None:
    """A GPU that has failed, or that a forked child cannot use, needs no cleaning up. The next product reports it."""
    with contextlib.suppress(Error):
        scope(function, *arguments)


class Plan:
    """What the CPU's and CUDA's plans share."""

    def __init__(
        self, library: ctypes.CDLL, name: str, sparse: Entries | None, dtype: np.dtype[Any], scope: Scope
    ) -> None:
        self.library, self.name, self.dtype, self.scope = library, name, dtype, scope
        self.lock = threading.RLock()
        _plans.add(self)
        sizes, arrays = [], []
        if sparse is not None:
            sizes = [*sparse.shape] if len(sparse.shape) == 2 else [*sparse.shape, len(sparse.values)]
            arrays = [*sparse.indices, sparse.values.astype(dtype, copy=False)]
        prepare = self.function("prepare", c_void_p, [c_int64] * len(sizes) + [c_void_p] * len(arrays))
        self.handle = self.call(prepare, *sizes, *[array.ctypes.data for array in arrays])
        if not self.handle:
            raise Error("the kernel could not be prepared: its operand is invalid, or memory or the device is lacking")
        # At exit, other threads may still be running the kernel.
        weakref.finalize(self, clean_up, scope, self.function("free", None, [c_void_p]), self.handle).atexit = False

    def function(self, name: str, result: Any, parameters: Sequence[Any]) -> Any:
        function = self.library[f"{self.name}_{name}"]
        function.restype, function.argtypes = result, parameters
        return function

    def call(self, function: Any, *arguments: Any) -> Any:
        """A plan takes one call at a time, and other Python threads run meanwhile."""
        with self.lock:
            return self.scope(function, *arguments)

    def call_update(self, result: Any, values: NDArray[Any]) -> Any:
        values = values.astype(self.dtype, copy=False)
        return self.call(self.function("update", result, [c_void_p] * 2), self.handle, values.ctypes.data)

    def variant(self) -> str:
        return str(self.function("variant", c_char_p, [c_void_p])(self.handle).decode())


def _unlock_all() -> None:
    """A forked child lacks the threads that were in a call."""
    for plan in _plans:
        plan.lock = threading.RLock()


_plans: weakref.WeakSet[Plan] = weakref.WeakSet()
os.register_at_fork(after_in_child=_unlock_all)


def usable_threads(tuned_for: int) -> int:
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return min(tuned_for, len(os.sched_getaffinity(0)), (limit.isdecimal() and int(limit)) or tuned_for)


class HostPlan(Plan):
    def __init__(self, code: Code, sparse: Entries | None, dtype: np.dtype[Any], arrays: int, threads: int) -> None:
        library = build(*_cc(), code, "team.c")
        weakref.finalize(self, library.ft_close)
        threads = usable_threads(threads)

        def with_threads(function: Any, *arguments: Any) -> Any:
            before = library.ft_enter(threads)
            try:
                return function(*arguments)
            finally:
                library.ft_leave(before)

        super().__init__(library, code.name, sparse, dtype, with_threads)
        self.run = self.function("run", None, [c_void_p] * (1 + arrays))

    def update(self, values: NDArray[Any]) -> None:
        self.call_update(None, values)
