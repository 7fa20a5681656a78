"""An export, compiled and loaded, with the plan that its `prepare` made."""

import ctypes
import os
import re
import shutil
import signal
import subprocess
import tempfile
import threading
import weakref
from collections.abc import Sequence
from ctypes import c_char_p, c_int, c_int64, c_void_p
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from ._command import Error
from ._sparse import Entries


@dataclass(frozen=True)
class Code:
    name: str
    """The prefix of its functions."""
    source: str


def ensure_buildable(device: str) -> None:
    """Before any time goes into tuning."""
    if not re.fullmatch(r"cpu|cuda(:\d+)?", device):
        raise ValueError(f'an operator runs on "cpu" or "cuda[:I]"; for {device!r} use foretune.tune_kernel')
    if device != "cpu":
        _nvcc()


def _cc() -> tuple[list[str], list[str]]:
    """The command, and what follows its files. With gcc, `team.c` stands in for the OpenMP runtime."""
    command = os.environ.get("CC", "").split() or ["cc"]
    is_clang = "__clang__" in _run([*command, "-dM", "-E", "-x", "c", os.devnull], tempfile.gettempdir())
    libraries = [] if is_clang else ["-nodefaultlibs", "-Wl,--no-undefined", "-lpthread", "-lc", "-lgcc"]
    return [*command, "-O3", "-march=native", "-fopenmp", "-fPIC"], libraries


def _nvcc() -> tuple[list[str], list[str]]:
    folders = [os.path.join(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin"), *os.get_exec_path()]
    found = shutil.which("nvcc", path=os.pathsep.join(folders))
    if found is None:
        raise Error("a CUDA operator is built with nvcc, which is neither in CUDA_HOME nor on the PATH")
    # NVIDIA's Python packages keep the runtime in lib, where nvcc does not look.
    return [found, "-O3", "-arch=native", "-Xcompiler=-fPIC"], [f"-L{Path(found).parent.parent / 'lib'}"]


def _workshop() -> Path | None:
    """The temporary folder, unless that forbids running what it holds."""
    if not os.statvfs(tempfile.gettempdir()).f_flag & os.ST_NOEXEC:
        return None
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "foretune")
    cache.mkdir(parents=True, exist_ok=True)
    return cache


def _build(compiler: list[str], libraries: list[str], code: Code, helpers: str) -> ctypes.CDLL:
    """Compiles the export together with one of this package's files."""
    # On NFS a library that is loaded cannot be deleted.
    with tempfile.TemporaryDirectory(dir=_workshop(), ignore_cleanup_errors=True) as folder:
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


class Plan:
    """What the two kinds share. Each call into the export lies between the helpers' `ft_enter` and `ft_leave`."""

    def __init__(self, library: ctypes.CDLL, name: str, sparse: Entries | None, setting: int) -> None:
        self.library, self.name, self.setting = library, name, setting
        self.lock = threading.Lock()
        _plans.add(self)
        self.enter, self.leave = library.ft_enter, library.ft_leave
        sizes, arrays = [], []
        if sparse is not None:
            sizes = [*sparse.shape] if len(sparse.shape) == 2 else [*sparse.shape, len(sparse.values)]
            arrays = [own.ctypes.data for own in (*sparse.indices, sparse.values)]
        prepare = self.function("prepare", c_void_p, [c_int64] * len(sizes) + [c_void_p] * len(arrays))
        self.handle = self.call(prepare, *sizes, *arrays)
        if not self.handle:
            raise Error("the kernel could not be prepared: its operand is invalid, or memory or the device is lacking")
        # At exit, other threads may still be running the kernel.
        weakref.finalize(self, self.function("free", None, [c_void_p]), self.handle).atexit = False

    def function(self, name: str, result: Any, parameters: Sequence[Any]) -> Any:
        function = self.library[f"{self.name}_{name}"]
        function.restype, function.argtypes = result, parameters
        return function

    def call(self, function: Any, *arguments: int) -> Any:
        """A plan takes one call at a time, and other Python threads run meanwhile."""
        with self.lock:
            before = self.enter(self.setting)
            try:
                return function(*arguments)
            finally:
                self.leave(before)

    def variant(self) -> str:
        return str(self.function("variant", c_char_p, [c_void_p])(self.handle).decode())


def _unlock_all() -> None:
    """A forked child lacks the threads that were in a call."""
    for plan in _plans:
        plan.lock = threading.Lock()


_plans: weakref.WeakSet[Plan] = weakref.WeakSet()
os.register_at_fork(after_in_child=_unlock_all)


class HostPlan(Plan):
    def __init__(self, code: Code, sparse: Entries | None, arrays: int, threads: int) -> None:
        library = _build(*_cc(), code, "team.c")
        weakref.finalize(self, library.ft_close)
        limit = os.environ.get("OMP_NUM_THREADS", "")
        threads = min(threads, len(os.sched_getaffinity(0)), (limit.isdecimal() and int(limit)) or threads)
        super().__init__(library, code.name, sparse, threads)
        self.run = self.function("run", None, [c_void_p] * (1 + arrays))

    def update(self, values: NDArray[Any]) -> None:
        self.call(self.function("update", None, [c_void_p] * 2), self.handle, values.ctypes.data)


class CudaPlan(Plan):
    def __init__(self, code: Code, sparse: Entries | None, arrays: int, device: int) -> None:
        library = _build(*_nvcc(), code, "cuda.cu")
        library.ft_explain.restype = c_char_p
        library.ft_follow.argtypes, library.ft_device_of.argtypes = [c_void_p] * 2, [c_void_p]
        self.library = library
        self.check(library.ft_probe(device))
        super().__init__(library, code.name, sparse, device)
        self.run = self.function("run", c_int, [c_void_p] * (2 + arrays))

    def update(self, values: NDArray[Any]) -> None:
        self.check(self.call(self.function("update", c_int, [c_void_p] * 2), self.handle, values.ctypes.data))

    def check(self, status: int) -> None:
        if status:
            raise Error(f"CUDA: {self.library.ft_explain(status).decode()}")
