"""Calls of MKL, GraphBLAS and PyTorch that a loop in C makes, all on one OpenMP runtime.

Only the calls of PyTorch pass through Python. Importing this module loads PyTorch, and under `OMP_PROC_BIND` it binds
the process to one core, so a process that starts Foretune must not import it.
"""

import ctypes
import importlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from common import COMPILER, THREADS
from numpy.typing import NDArray

# PyTorch and GraphBLAS may each bring a copy of libgomp, and the idle threads of one copy would spin while
# another works. The system's copy is loaded first and globally, so every library binds to it.
ctypes.CDLL("libgomp.so.1", ctypes.RTLD_GLOBAL)
# PyTorch is loaded before MKL, so that it binds to its own copy of MKL and not to a mixture of two versions.
torch = importlib.import_module("torch")
torch.set_num_threads(THREADS)
torch.set_grad_enabled(False)

Array = NDArray[Any]
CACHE_LINE_BYTES = 64
# This value is that of library_calls.c.
MAX_ARGUMENTS = 8
# These values are those of GraphBLAS.h.
GRB_NONBLOCKING = 0
GXB_CHUNK = 7087
GXB_JIT_C_COMPILER_NAME = 7024
GXB_JIT_C_COMPILER_FLAGS = 7025
GXB_JIT_C_LINKER_FLAGS = 7026
GXB_JIT_C_LIBRARIES = 7027
GXB_JIT_C_CONTROL = 7029
GXB_JIT_ON = 4


class Call(NamedTuple):
    """A C function with its arguments, which are integers, addresses, arrays or other C functions."""

    function: Any
    arguments: tuple[Any, ...] = ()

    def words(self) -> list[int]:
        """Returns the call in the layout of `call` in library_calls.c."""
        padding = [0] * (MAX_ARGUMENTS - len(self.arguments))
        return [word(self.function), *map(word, self.arguments), *padding]


def word(argument: Any) -> int:
    if isinstance(argument, int):
        return argument
    if isinstance(argument, np.ndarray):
        return int(argument.ctypes.data)
    return ctypes.cast(argument, ctypes.c_void_p).value or 0


def call(function: Any, *arguments: Any) -> Call:
    return Call(function, arguments)


def python_call(function: Callable[[], object]) -> Call:
    def discard_result() -> None:
        function()

    return Call(ctypes.CFUNCTYPE(None)(discard_result))


def invoke(function: Any, *arguments: Any) -> int:
    """Calls a C function at once, and returns its result as an address."""
    function.restype = ctypes.c_void_p
    return function(*(ctypes.c_void_p(word(argument)) for argument in arguments)) or 0


def aligned(values: Array) -> Array:
    """Returns a copy in f32 that starts at a cache line."""
    spare = np.empty(values.size + CACHE_LINE_BYTES, np.float32)
    start = -spare.ctypes.data % CACHE_LINE_BYTES // spare.itemsize
    copy = spare[start : start + values.size].reshape(values.shape)
    copy[...] = values
    return copy


def zeros(*shape: int) -> Array:
    return aligned(np.zeros(shape, np.float32))


def torch_csr(matrix: Any, values: Array) -> Any:
    """Returns a tensor with the pattern of a SciPy matrix, which shares the memory of these values."""
    parts = map(torch.from_numpy, (matrix.indptr, matrix.indices, values))
    return torch.sparse_csr_tensor(*parts, matrix.shape, check_invariants=False)


class GraphBlas:
    """The C interface of SuiteSparse:GraphBLAS. Its objects are addresses."""

    def __init__(self, library: str, wrappers: ctypes.CDLL) -> None:
        self.library = ctypes.CDLL(library)
        self.wrappers = wrappers
        self.run("GrB_init", GRB_NONBLOCKING)
        # GraphBLAS remembers the compiler of the machine that built it, so its JIT is given the export's compiler.
        jit_options = {
            GXB_JIT_C_COMPILER_NAME: COMPILER[0],
            GXB_JIT_C_COMPILER_FLAGS: " ".join([*COMPILER[1:], "-fPIC", "-DNDEBUG"]),
            GXB_JIT_C_LINKER_FLAGS: "-shared",
            GXB_JIT_C_LIBRARIES: "-lm",
        }
        for option, text in jit_options.items():
            self.run("GxB_Global_Option_set_CHAR", option, text.encode())
        self.run("GxB_Global_Option_set_INT32", GXB_JIT_C_CONTROL, GXB_JIT_ON)

    def __getitem__(self, name: str) -> int:
        """Returns a predefined object, such as a semiring."""
        return ctypes.c_void_p.in_dll(self.library, name).value or 0

    def run(self, name: str, *arguments: Any) -> None:
        status = ctypes.c_int(invoke(self.library[name], *arguments)).value
        if status:
            raise SystemExit(f"{name} returned {status}")

    def call(self, name: str, *arguments: Any) -> Call:
        return Call(self.library[name], arguments)

    def create(self, constructor: str, *arguments: Any) -> int:
        handle = np.zeros(1, np.uintp)
        self.run(constructor, handle, *arguments)
        return int(handle[0])

    def empty(self, *shape: int) -> int:
        """Returns a vector or a matrix with no entries."""
        return self.create("GrB_Vector_new" if len(shape) == 1 else "GrB_Matrix_new", self["GrB_FP32"], *shape)

    def compiled_semiring(self, multiply: str, *, is_minimum: bool) -> tuple[int, int]:
        """Returns a minimum or a maximum, and its semiring, whose kernels the JIT compiles for this processor.

        The operator is a comparison, which is several times faster than the `fminf` or `fmaxf` of the built-in one.
        """
        name, comparison, identity = ("smaller", "<", np.inf) if is_minimum else ("larger", ">", -np.inf)
        source = f"void {name}(float *z, const float *x, const float *y) {{ *z = *x {comparison} *y ? *x : *y; }}"
        types = [self["GrB_FP32"]] * 3
        operator = self.create("GxB_BinaryOp_new", self.wrappers[name], *types, name.encode(), source.encode())
        monoid = ctypes.c_void_p()
        self.library.GrB_Monoid_new_FP32(ctypes.byref(monoid), ctypes.c_void_p(operator), ctypes.c_float(identity))
        return operator, self.create("GrB_Semiring_new", monoid, self[multiply])

    def dense(self, values: Array) -> int:
        """Returns a full vector or matrix that shares the memory of these values. It must only be read."""
        handle = self.empty(*values.shape)
        name = "GxB_Vector_pack_Full" if values.ndim == 1 else "GxB_Matrix_pack_FullR"
        self.run(name, handle, np.array([word(values)], np.uintp), values.nbytes, False, 0)
        return handle

    def sparse(self, matrix: Any, values: Array) -> int:
        """Returns a matrix with the pattern of a SciPy matrix, which shares these values. It must only be read."""
        handle = self.empty(*matrix.shape)
        # GraphBLAS owns the indices and may replace them, so they come from `malloc`.
        indices = [matrix.indptr.astype(np.uint64), matrix.indices.astype(np.uint64)]
        malloc = ctypes.CDLL(None).malloc
        copies = [ctypes.memmove(invoke(malloc, array.nbytes), word(array), array.nbytes) for array in indices]
        addresses = [np.array([address], np.uintp) for address in (*copies, word(values))]
        sizes = [array.nbytes for array in (*indices, values)]
        self.run("GxB_Matrix_pack_CSR", handle, *addresses, *sizes, False, False, 0)
        return handle

    def fill(self, handle: int, shape: tuple[int, ...], value: float) -> Call:
        wrapper = self.wrappers.fill_vector if len(shape) == 1 else self.wrappers.fill_matrix
        assign = self.library["GrB_Vector_assign_FP32" if len(shape) == 1 else "GrB_Matrix_assign_FP32"]
        return call(wrapper, assign, handle, np.array([value], np.float32), self["GrB_ALL"], *shape)

    def set_chunk(self, work: int) -> Call:
        """Returns a call that sets the least work for which GraphBLAS uses a further thread."""
        return call(self.wrappers.set_option, self.library["GxB_Global_Option_set_FP64"], GXB_CHUNK, work)

    def to_array(self, handle: int, shape: tuple[int, ...], missing: float) -> Array:
        array = np.full(shape, missing, np.float32)
        coordinates = np.empty((len(shape), array.size), np.uint64)
        values = np.empty(array.size, np.float32)
        count = np.array([array.size], np.uint64)
        name = "GrB_Vector_extractTuples_FP32" if len(shape) == 1 else "GrB_Matrix_extractTuples_FP32"
        self.run(name, *coordinates, values, count, handle)
        array[tuple(coordinates[:, : count[0]])] = values[: count[0]]
        return array


class Libraries:
    """The built library_calls.c, through which MKL is reached, and GraphBLAS."""

    def __init__(self, wrappers: str, graphblas: str) -> None:
        # The wrappers are global, so that MKL finds their answer to its check of the processor's vendor.
        self.c = ctypes.CDLL(wrappers, ctypes.RTLD_GLOBAL)
        self.c.time_calls.restype = ctypes.c_double
        self.graphblas = GraphBlas(graphblas, self.c)

    def mkl_matrix(self, matrix: Any, values: Array, *, is_symmetric: bool = False) -> int:
        """Returns a matrix that refers to these arrays, which the caller must keep."""
        return invoke(self.c.create_matrix, *matrix.shape, matrix.indptr, matrix.indices, values, is_symmetric)

    def timer(self, calls: list[Call]) -> Callable[[int], float]:
        """Returns a function that makes the calls a given number of times over, and returns the seconds taken."""
        table = np.array([entry.words() for entry in calls], np.uintp)
        return lambda repeats: float(self.c.time_calls(ctypes.c_void_p(word(table)), len(calls), repeats))
