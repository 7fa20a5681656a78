"""Compiles an export into a shared library, and loads it."""

import ctypes
import os
import re
import shutil
import signal
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from ._command import Error


@dataclass(frozen=True)
class Toolchain:
    """A compiler command that builds one kind of export."""

    command: list[str]
    """The compiler and the flags that precede the source files."""
    link_flags: list[str]
    """The flags that follow the source files."""
    runtime_file: str
    """The file of this package that is compiled with each export."""


def ensure_buildable(device: str) -> None:
    """Raises an error if no operator can be built for the device. It is called before any time goes into tuning."""
    if not re.fullmatch(r"cpu|cuda(:\d+)?", device):
        raise ValueError(f'an operator runs on "cpu" or "cuda[:I]"; for {device!r} use foretune.tune_kernel')
    if device != "cpu":
        cuda_toolchain()


def host_toolchain() -> Toolchain:
    """Returns the C compiler that `CC` names. With gcc, `team.c` replaces the OpenMP runtime, which is not linked."""
    compiler = os.environ.get("CC", "").split() or ["cc"]
    predefined_macros = _run_compiler([*compiler, "-dM", "-E", "-x", "c", os.devnull], tempfile.gettempdir())
    is_clang = "__clang__" in predefined_macros
    link_flags = ["-lm"] if is_clang else ["-nodefaultlibs", "-Wl,--no-undefined", "-lm", "-lpthread", "-lc", "-lgcc"]
    return Toolchain([*compiler, "-O3", "-march=native", "-fopenmp", "-fPIC"], link_flags, "team.c")


def cuda_toolchain() -> Toolchain:
    """Returns nvcc, from `CUDA_HOME` or else the `PATH`."""
    folders = [os.path.join(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin"), *os.get_exec_path()]
    nvcc = shutil.which("nvcc", path=os.pathsep.join(folders))
    if nvcc is None:
        raise Error("a CUDA operator is built with nvcc, which is neither in CUDA_HOME nor on the PATH")
    # NVIDIA's Python packages keep the runtime in lib, where nvcc does not look.
    link_flags = [f"-L{Path(nvcc).parent.parent / 'lib'}"]
    return Toolchain([nvcc, "-O3", "-arch=native", "-Xcompiler=-fPIC"], link_flags, "cuda.cu")


def build_library(toolchain: Toolchain, source: str) -> ctypes.CDLL:
    """Compiles an export's source with the toolchain's runtime file, and loads the result."""
    runtime_path = Path(__file__).with_name(toolchain.runtime_file)
    # On NFS a library that is loaded cannot be deleted.
    with tempfile.TemporaryDirectory(dir=_build_folder(), ignore_cleanup_errors=True) as folder:
        source_path = Path(folder, "export").with_suffix(runtime_path.suffix)
        source_path.write_text(source, encoding="utf-8")
        library_path = Path(folder, "export.so")
        files = [str(source_path), str(runtime_path)]
        _run_compiler([*toolchain.command, "-shared", "-o", str(library_path), *files, *toolchain.link_flags], folder)
        return ctypes.CDLL(str(library_path.absolute()))


def _build_folder() -> Path | None:
    """Returns None for the temporary folder, or Foretune's cache if the temporary folder is mounted `noexec`."""
    if not os.statvfs(tempfile.gettempdir()).f_flag & os.ST_NOEXEC:
        return None
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "foretune")
    cache.mkdir(parents=True, exist_ok=True)
    return cache


def _run_compiler(command: list[str], temporary_folder: str) -> str:
    """Returns what the compiler prints. It runs in a new process group, so that an interruption ends all its stages."""
    try:
        process = subprocess.Popen(
            command,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            env=os.environ | {"TMPDIR": temporary_folder},
            start_new_session=True,
        )
    except OSError as error:
        raise Error(f"cannot run the compiler {command[0]}: {error.strerror}") from error
    with process:
        try:
            output = process.communicate()[0]
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
    if process.returncode:
        raise Error(f"{command[0]} could not compile the kernel:\n{output}")
    return output
