"""CUDA operators on the emulator, whose device memory is the host's. So NumPy arrays stand in for a GPU's."""

import contextlib
import ctypes
import gc
import os
import re
import subprocess
import sys
import threading
import types
import weakref
from pathlib import Path

import numpy as np
import pytest
from conftest import ROOT, assert_close, dense, sparse, wait_until

import foretune

A = sparse(dtype=np.float32)
B = dense(23, 4, dtype=np.float32)
STAND_INS = Path(__file__).with_name("cuda")


class DLPackArray:
    def __init__(self, array, device=0):
        self.array = array
        self.device = device
        self.streams = []

    def __dlpack_device__(self):
        return 2, self.device

    def __dlpack__(self, stream):
        self.streams.append(stream)
        return self.array.__dlpack__()


class CudaInterfaceArray:
    def __init__(self, array, stream=None):
        self.array = array
        self.__cuda_array_interface__ = array.__array_interface__ | {"version": 3, "stream": stream}


class Tensor(DLPackArray):
    __module__ = "torch"
    is_cuda = True
    requires_grad = False

    def detach(self):
        return Tensor(self.array, self.device)

    def new_empty(self, shape):
        return Tensor(np.empty(shape, np.float32), self.device)


@pytest.fixture
def torch(monkeypatch):
    cuda = types.SimpleNamespace(current_stream=lambda device: types.SimpleNamespace(cuda_stream=99))
    cuda.device = contextlib.nullcontext
    # SciPy looks for torch.Tensor in any module of this name.
    module = types.SimpleNamespace(cuda=cuda, Tensor=Tensor, is_grad_enabled=lambda: True)
    monkeypatch.setitem(sys.modules, "torch", module)
    return module


@pytest.fixture(scope="module")
def runtime(environment, tmp_path_factory):
    """The command tunes on the stand-in for the driver and NVRTC, and this process runs on that of `gpus.cpp`."""
    home = tmp_path_factory.mktemp("cuda")
    emulator = ROOT / "tests/cuda/emulator.h"
    source = ROOT / "tests/cuda/libraries.cpp"
    flags = ["-std=c++17", "-w", "-shared", "-fPIC", "-DCUDA_13", f'-DEMULATOR="{emulator}"']
    subprocess.run(["c++", *flags, source, "-o", home / "libcuda.so"], check=True)
    subprocess.run(["c++", *flags, STAND_INS / "gpus.cpp", "-Wl,-soname,libcuda.so.1", "-o", home / "gpus"], check=True)
    (home / "libnvrtc.so").symlink_to("libcuda.so")
    (home / "bin").symlink_to(STAND_INS)
    library = ctypes.CDLL(home / "gpus", ctypes.RTLD_GLOBAL)
    library.emulated_log.restype = ctypes.c_char_p
    library.emulated_capture.argtypes = [ctypes.c_size_t] * 2
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LD_LIBRARY_PATH", str(home))
        patch.setenv("CUDA_HOME", str(home))
        yield library


@pytest.fixture(scope="module")
def spmm(runtime):
    return foretune.tune("spmm", A=A, N=4, device="cuda", budget=1)


@pytest.fixture
def gpus(runtime, spmm):
    runtime.emulated_reset(0)
    yield runtime
    runtime.emulated_finish()


def stream_log(gpus):
    """Returns the distinct launches and waits since the last reset, in order."""
    return list(dict.fromkeys(gpus.emulated_log().decode().splitlines()))


def current_device(gpus):
    device = ctypes.c_int()
    gpus.cudaGetDevice(ctypes.byref(device))
    return device.value


def save_and_load(op, **options):
    op.save("saved")
    return foretune.load("saved", **options)


def poisoned_output():
    return np.full((37, 4), np.nan, np.float32)


def test_dlpack_operands_are_used_in_place_on_the_stream_given(spmm, gpus):
    given = DLPackArray(B)
    out = DLPackArray(poisoned_output())
    assert spmm(given, out=out, stream=types.SimpleNamespace(cuda_stream=2**40)) is out
    gpus.emulated_finish()
    assert_close(out.array, A @ B)
    assert given.streams == out.streams == [2**40] and stream_log(gpus) == [f"launch on {2**40}"]
    spmm(given, out=out, stream=0)
    assert given.streams[-1] == 1


def test_an_interface_names_its_stream_and_another_is_waited_for(spmm, gpus):
    out = CudaInterfaceArray(poisoned_output(), stream=8)
    spmm(CudaInterfaceArray(B, stream=7), out=out)
    gpus.emulated_finish()
    assert_close(out.array, A @ B)
    assert stream_log(gpus) == ["7 waits for 8", "launch on 7", "8 waits for 7"]


def test_a_tensor_brings_the_current_stream_and_gets_a_tensor_back(spmm, gpus, torch):
    actual = spmm @ Tensor(B)
    gpus.emulated_finish()
    assert_close(actual.array, A @ B)
    spmm(Tensor(B), out=actual, stream=5)
    assert stream_log(gpus) == ["launch on 99", "5 waits for 99", "launch on 5", "99 waits for 5"]


@pytest.mark.parametrize("wrap", [DLPackArray, CudaInterfaceArray])
def test_an_operand_that_would_need_a_copy_is_refused(spmm, gpus, wrap):
    out = poisoned_output()
    for given, error, message in [
        (wrap(B.astype(np.float64)), TypeError, "must be float32, and is float64"),
        (wrap(np.asfortranarray(B)), ValueError, "contiguous"),
        (wrap(B[1:]), ValueError, "must have the shape"),
        (wrap(out[14:]), ValueError, "overlap"),
        (B, TypeError, "must be an array on the GPU"),
    ]:
        with pytest.raises(error, match=message):
            spmm(given, out=wrap(out))
    with pytest.raises(TypeError, match="out="):
        spmm(wrap(B))
    assert not stream_log(gpus)


def pooled(memory):
    """Returns an array in this memory, which its library fills with something else as soon as the array is freed."""
    array = np.frombuffer(memoryview(memory), memory.dtype)
    return array.reshape(memory.shape), weakref.finalize(array, memory.fill, np.nan)


@pytest.mark.parametrize("wrap", [DLPackArray, CudaInterfaceArray, Tensor])
def test_a_temporary_operand_lives_until_its_kernel_has_run_and_no_longer(spmm, gpus, torch, wrap):
    operand, reuse_of_operand = pooled(B.copy())
    unwanted, reuse_of_output = pooled(poisoned_output())
    out = wrap(poisoned_output())
    spmm(wrap(operand), out=out, stream=3)
    spmm(wrap(B), out=wrap(unwanted), stream=3)
    del operand, unwanted
    assert reuse_of_operand.alive and reuse_of_output.alive
    gpus.emulated_finish()
    assert_close(out.array, A @ B)
    wait_until(lambda: not reuse_of_operand.alive and not reuse_of_output.alive)


def test_a_caller_blocks_once_queued_runs_retain_too_much_memory(spmm, gpus, monkeypatch):
    monkeypatch.setattr("foretune._cuda_plan.MAX_RETAINED_BYTES", 0)
    op = save_and_load(spmm)
    outs = [poisoned_output() for _ in range(20)]
    launched = []

    def queue_all():
        for out in outs:
            op(DLPackArray(B), out=DLPackArray(out))
            launched.append(out)

    caller = threading.Thread(target=queue_all, daemon=True)
    caller.start()
    wait_until(lambda: len(launched) >= foretune._cuda_plan.MIN_QUEUED_RUNS)
    caller.join(0.1)
    assert len(launched) == foretune._cuda_plan.MIN_QUEUED_RUNS
    while caller.is_alive():
        gpus.emulated_finish()
        caller.join(0.01)
    gpus.emulated_finish()
    assert_close(np.stack(outs), np.stack([A @ B] * len(outs)))


def test_two_streams_do_not_mix_their_partial_sums(gpus):
    length = 4096
    op = foretune.tune("reduce", N=length, device="cuda", fix={"pieces": 4}, budget=1)
    sums = {stream: np.zeros((), np.float32) for stream in (3, 4, 5)}
    vectors = {stream: np.full(length, stream, np.float32) for stream in sums}
    for stream, out in sums.items():
        op(DLPackArray(vectors[stream]), out=DLPackArray(out), stream=stream)
    assert gpus.emulated_log().count(b"launch on 3") > 1, "the kernel must pass its sums from launch to launch"
    gpus.emulated_finish()
    assert sums == {stream: stream * length for stream in sums}


def test_a_graph_can_capture_calls_between_others(spmm, gpus):
    given = DLPackArray(B)
    out = DLPackArray(poisoned_output())
    spmm(given, out=out, stream=3)
    for stream, capture in [(4, 1), (5, 1), (6, 2)]:
        gpus.emulated_capture(stream, capture)
        spmm(given, out=out, stream=stream)
    spmm(given, out=out, stream=7)
    assert [line for line in stream_log(gpus) if "waits" in line] == ["5 waits for 4", "7 waits for 3"]


def test_a_gradient_is_never_dropped_silently(spmm, gpus, torch):
    weights = Tensor(B)
    out = Tensor(poisoned_output())
    weights.requires_grad = out.requires_grad = True
    with pytest.raises(foretune.Error, match=r"^B requires a gradient.*B\.detach\(\)"):
        spmm @ weights
    with pytest.raises(foretune.Error, match="^out requires a gradient"):
        spmm(Tensor(B), out=out)
    assert not stream_log(gpus)
    torch.is_grad_enabled = lambda: False
    actual = spmm @ weights
    gpus.emulated_finish()
    assert_close(actual.array, A @ B)


def test_the_second_gpu_alone_gets_a_context_from_loading_to_freeing(spmm, gpus, monkeypatch):
    class CuPyArray(DLPackArray):
        """CuPy exports only from the current device."""

        __module__ = "cupy"

        def __init__(self, array):
            super().__init__(array, types.SimpleNamespace(id=1))

        def __dlpack_device__(self):
            return 2, 1

        def __dlpack__(self, stream):
            assert current_device(gpus) == 1
            return super().__dlpack__(stream)

    cupy = types.SimpleNamespace(ndarray=CuPyArray, empty=lambda shape, dtype: CuPyArray(np.empty(shape, dtype)))
    cupy.cuda = types.SimpleNamespace(get_current_stream=lambda device: types.SimpleNamespace(ptr=0))
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    # What earlier tests left is freed now, and not on GPU 0 in the middle of this one.
    gc.collect()
    operand, reuse = pooled(B.copy())
    spmm(DLPackArray(operand), out=DLPackArray(poisoned_output()))
    del operand
    gpus.emulated_finish()
    wait_until(lambda: not reuse.alive and sum(thread.name == "foretune" for thread in threading.enumerate()) <= 1)
    gpus.emulated_reset(1)
    allocations = gpus.emulated_allocations()

    op = save_and_load(spmm, device="cuda:1")
    op.update(3 * A)
    out = DLPackArray(poisoned_output(), device=1)
    op(DLPackArray(B, device=1), out=out)
    assert not gpus.emulated_has_context(0)
    actual = op @ CuPyArray(B)
    # The plan's memory must outlive the runs that are queued.
    del op
    gpus.emulated_finish()
    assert_close(out.array, 3 * A @ B)
    assert_close(actual.array, 3 * A @ B)
    wait_until(lambda: gpus.emulated_allocations() == allocations)
    assert gpus.emulated_has_context(1) and not gpus.emulated_has_context(0)


def test_an_operator_on_the_second_gpu_refuses_arrays_of_the_first_and_leaves_that_current(spmm, gpus):
    gpus.cudaSetDevice(0)
    op = save_and_load(spmm, device="cuda:1")
    for wrap in (DLPackArray, CudaInterfaceArray):
        with pytest.raises(ValueError, match="B is not on cuda:1"):
            op(wrap(B), out=wrap(poisoned_output()))
    assert current_device(gpus) == 0
    with pytest.raises(ValueError, match="cannot run on cpu"):
        save_and_load(spmm, device="cpu")


def test_the_real_nvcc_builds_an_operator_and_the_runtime_says_that_there_is_no_gpu(spmm, monkeypatch):
    monkeypatch.setenv("CUDA_HOME", os.environ.get("FORETUNE_TEST_CUDA", str(ROOT / "target/cuda")) + "/nvidia/cu13")
    spmm.save("saved")
    # In this process NVIDIA's runtime would take the stand-in for its driver.
    loading = subprocess.run([sys.executable, "-c", "import foretune; foretune.load('saved')"], capture_output=True)
    assert re.search(rb"Error: CUDA: .*(driver|device)", loading.stderr)


def test_a_program_updates_its_inout_and_returns_a_tuple(gpus, torch):
    text = "inout u[N]\ndense x[N]\noutput y[N]\noutput s\nu[i] += x[i]\ny[i] = relu(u[i])\ns = max[i](u[i])"
    op = foretune.tune(text, N=9, device="cuda", budget=1)
    u, x = dense(2, 9, dtype=np.float32)
    expected = u + x
    out = Tensor(np.empty((), np.float32))
    y, s = op(Tensor(u), Tensor(x), out=(None, out))
    gpus.emulated_finish()
    assert s is out
    for actual, wanted in [(u, expected), (y.array, np.maximum(expected, 0)), (s.array, expected.max())]:
        assert_close(actual, wanted)
    with pytest.raises(ValueError, match="u is written, and must not overlap x"):
        op(Tensor(u), Tensor(u))
    with pytest.raises(ValueError, match="u must be writable"):
        op(CudaInterfaceArray(np.broadcast_to(u, 9)), CudaInterfaceArray(x), out=(y, s))
