"""These tests are of the installed wheel. Each runs in a folder of its own, with its own dataset, and sees no GPU."""

import shutil
import time
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture(scope="session", autouse=True)
def machine(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("XDG_DATA_HOME", str(tmp_path_factory.mktemp("data")))
        patch.setenv("CUDA_VISIBLE_DEVICES", "")
        patch.setenv("VK_DRIVER_FILES", "/dev/null")
        patch.setenv("CLICOLOR_FORCE", "1")  # As a notebook does.
        patch.setenv("FORETUNE_MAX_INTERFERENCE", "1")  # No test may depend on an idle machine.
        patch.delenv("CC", raising=False)
        yield


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))


@pytest.fixture
def matvec():
    return Path(shutil.copytree(ROOT / "kernels/matvec", "kernels/matvec"), "kernel.toml")


def dense(*shape, dtype=np.float64):
    return np.random.default_rng(shape).uniform(-1, 1, shape).astype(dtype)


def sparse(rows=37, cols=23, dtype=np.float64):
    values = dense(rows, cols, dtype=dtype)
    return scipy.sparse.csr_array(np.where(abs(values) < 0.8, 0, values))


def assert_close(found, expected):
    assert found.shape == expected.shape
    np.testing.assert_allclose(found, expected, rtol=0, atol=200 * np.finfo(found.dtype).eps)


def wait_until(happened):
    deadline = time.monotonic() + 120
    while not happened():
        assert time.monotonic() < deadline
        time.sleep(0.02)
