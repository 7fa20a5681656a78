"""CUDA operators on the emulator, whose device memory is the host's. So NumPy arrays stand in for a GPU's."""

import contextlib
import os
import subprocess
import sys
import types
from pathlib import Path

import numpy as np
import pytest
from conftest import ROOT, assert_close, dense, sparse

import foretune

A, B = sparse(dtype=np.float32), dense(23, 4, dtype=np.float32)


class ByDLPack:
    def __init__(self, array):
        self.array, self.streams = array, []

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, stream):
        self.streams.append(stream)
        return self.array.__dlpack__()


class ByInterface:
    def __init__(self, array, stream=None):
        self.array = array
        self.__cuda_array_interface__ = array.__array_interface__ | {"version": 3, "stream": stream}


@pytest.fixture(scope="module")
def saved(machine, tmp_path_factory):
    home = tmp_path_factory.mktemp("cuda")
    emulator, source = ROOT / "tests/cuda/emulator.h", ROOT / "tests/cuda/libraries.cpp"
    flags = ["-std=c++17", "-w", "-shared", "-fPIC", "-DCUDA_13", f'-DEMULATOR="{emulator}"']
    subprocess.run(["c++", *flags, source, "-o", home / "libcuda.so"], check=True)
    (home / "libnvrtc.so").symlink_to("libcuda.so")
    (home / "bin").symlink_to(Path(__file__).with_name("cuda"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LD_LIBRARY_PATH", str(home))
        patch.setenv("CUDA_HOME", str(home))
        patch.setenv("CUDA_LOG", "log")
        op = foretune.tune("spmm", A=A, N=4, device="cuda", budget=1)
        op.save(home / "saved")
        yield op, home / "saved"


def log():
    return list(dict.fromkeys(Path("log").read_text().splitlines()))


def result():
    return np.full((37, 4), np.nan, np.float32)


def test_dlpack_operands_are_used_in_place_on_the_stream_given(saved):
    given, out = ByDLPack(B), ByDLPack(result())
    assert saved[0](given, out=out, stream=types.SimpleNamespace(cuda_stream=2**40)) is out
    assert_close(out.array, A @ B)
    assert given.streams == out.streams == [2**40] and log() == [f"launch on {2**40}"]
    saved[0](given, out=out, stream=0)
    assert given.streams[-1] == 1


def test_an_interface_names_its_stream_and_another_is_waited_for(saved):
    out = ByInterface(result(), stream=8)
    saved[0](ByInterface(B, stream=7), out=out)
    assert_close(out.array, A @ B)
    assert log() == ["7 waits for 8", "launch on 7", "8 waits for 7"]


def test_a_tensor_brings_the_current_stream_and_gets_a_tensor_back(saved, monkeypatch):
    fields = {"__module__": "torch", "is_cuda": True, "device": 0, "detach": lambda own: own}
    Tensor = type("Tensor", (ByDLPack,), fields | {"new_empty": lambda own, shape: type(own)(np.empty(shape, "f4"))})
    cuda = types.SimpleNamespace(current_stream=lambda device: types.SimpleNamespace(cuda_stream=99))
    cuda.device = contextlib.nullcontext
    monkeypatch.setitem(sys.modules, "torch", types.SimpleNamespace(cuda=cuda))
    found = saved[0] @ Tensor(B)
    saved[0](Tensor(B), stream=5)
    monkeypatch.delitem(sys.modules, "torch")
    assert_close(found.array, A @ B)
    assert log() == ["launch on 99", "5 waits for 99", "launch on 5", "99 waits for 5"]


@pytest.mark.parametrize("wrap", [ByDLPack, ByInterface])
def test_what_would_need_a_copy_is_refused(saved, wrap):
    room = result()
    for given, error, message in [
        (wrap(B.astype(np.float64)), TypeError, "must be float32, and is float64"),
        (wrap(np.asfortranarray(B)), ValueError, "contiguous"),
        (wrap(B[1:]), ValueError, "must have the shape"),
        (wrap(room[14:]), ValueError, "overlap"),
        (B, TypeError, "must be an array on the GPU"),
    ]:
        with pytest.raises(error, match=message):
            saved[0](given, out=wrap(room))
    with pytest.raises(TypeError, match="out="):
        saved[0](wrap(B))
    assert not Path("log").exists()


def test_it_loads_onto_another_gpu_and_refuses_arrays_of_the_first(saved):
    with pytest.raises(ValueError, match="B is not on cuda:1"):
        foretune.load(saved[1], device="cuda:1")(ByDLPack(B), out=ByDLPack(result()))
    with pytest.raises(ValueError, match="cannot run on cpu"):
        foretune.load(saved[1], device="cpu")


def test_nvidias_own_nvcc_builds_it_and_the_runtime_says_that_there_is_no_gpu(saved, monkeypatch):
    monkeypatch.setenv("CUDA_HOME", os.environ.get("FORETUNE_TEST_CUDA", str(ROOT / "target/cuda")) + "/nvidia/cu13")
    with pytest.raises(foretune.Error, match="^CUDA: .*(driver|device)"):
        foretune.load(saved[1])
