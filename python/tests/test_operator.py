"""Tuned operators on the CPU."""

import multiprocessing
import os
import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import scipy.sparse
import scipy.sparse.linalg
from conftest import assert_close, dense, sparse, wait_until

import foretune
from foretune._sparse import Entries, read

A = sparse()


@pytest.fixture(scope="module")
def spmm(machine):
    return foretune.tune("spmm", A=A, N=5, budget=3)


@pytest.fixture(scope="module")
def poisson(machine):
    line = scipy.sparse.diags([-1.0, 2.0, -1.0], [-1, 0, 1], (100, 100))
    matrix = scipy.sparse.kronsum(line, line)
    return matrix, foretune.tune("spmv", A=matrix, budget=3)


def test_it_takes_any_layout_and_type_of_operand(spmm):
    B = dense(23, 5)
    unaligned = np.frombuffer(b"." + B.tobytes(), B.dtype, offset=1).reshape(B.shape)
    for given in [B, B.T.copy().T, dense(46, 10)[::-2, ::2], B.astype(">f8"), B.astype("f4"), B > 0, unaligned]:
        assert_close(spmm @ given, A @ given.astype(float))
    assert_close(spmm(B=B.tolist()), A @ B)
    assert spmm.dtype == np.float64 and spmm.shapes == {"B": (23, 5)} and len(spmm.tuning.trials) == 3


def test_a_wrong_operand_raises(spmm):
    for shape in [(23, 4), (5, 23), (115,), (23, 5, 1)]:
        with pytest.raises(ValueError, match=r"B must have the shape \(23, 5\)"):
            spmm @ dense(*shape)
    for wrong in [dense(23, 5).astype(str), sparse(23, 5), None]:
        with pytest.raises(TypeError, match="dense array of numbers"):
            spmm(wrong)
    with pytest.raises(ValueError, match="masked"):
        spmm(np.ma.masked_less(dense(23, 5), 0))
    with pytest.raises(TypeError, match="takes B"):
        spmm(dense(23, 5), dense(23, 5))
    with pytest.raises(ValueError, match="out must have the shape"):
        spmm(dense(23, 5), out=dense(23, 5))


@pytest.mark.parametrize("format", ["csr", "csc", "coo", "bsr", "dia", "lil", "dok", "dense", "mtx", "npz"])
def test_every_format_gives_the_same_entries(format):
    scipy.io.mmwrite("a.mtx", A, precision=17)
    scipy.sparse.save_npz("a.npz", A)
    others = {"dense": [A.toarray()], "mtx": ["a.mtx"], "npz": [Path("a.npz")]}
    for given in others.get(format) or [A.asformat(format), scipy.sparse.csr_matrix(A).asformat(format)]:
        entries = Entries.of("A", read("A", given), A.dtype)
        assert np.array_equal(entries.with_values(entries.values).toarray(), A.toarray())


def test_wide_unsorted_and_repeated_indices_are_taken_and_the_matrix_is_left_alone():
    matrix = scipy.sparse.csr_array((np.array([1, 2, 3, 4]), [2, 0, 2, 1], [0, 3, 3, 4]), shape=(3, 4))
    matrix.indices, matrix.indptr = matrix.indices.astype(np.int64), matrix.indptr.astype(np.int64)
    op = foretune.tune("spmv", A=matrix, budget=1)
    assert matrix.indices.tolist() == [2, 0, 2, 1] and matrix.indices.dtype == np.int64
    matrix.data[:] = 0
    assert (op @ np.array([1, 10, 100, 1000])).tolist() == [402, 0, 40]
    assert (op.T @ np.ones(3)).tolist() == [2, 4, 4, 0]
    matrix.indices[0] = 2**32
    with pytest.raises(ValueError, match="must be <"):
        foretune.tune("spmv", A=matrix)


def test_scipys_solvers_take_spmv(poisson):
    matrix, op = poisson
    x = dense(10_000)
    assert isinstance(op, scipy.sparse.linalg.LinearOperator)
    found, status = scipy.sparse.linalg.cg(op, matrix @ x, atol=1e-10)
    assert status == 0 and np.allclose(found, scipy.sparse.linalg.cg(matrix, matrix @ x, atol=1e-10)[0], atol=1e-8)
    assert_close(op @ dense(10_000, 2), matrix @ dense(10_000, 2))
    assert_close((2 * op @ op)(x), 2 * matrix @ matrix @ x)
    with pytest.raises(ValueError):
        op @ x[1:]


def test_the_output_may_be_strided_or_the_input_itself(poisson):
    matrix, op = poisson
    x, room = dense(10_000), np.zeros((10_000, 2))
    op(x, out=room[:, 1])
    assert op(x, out=x) is x
    assert_close(x, matrix @ dense(10_000))
    assert_close(room, np.stack([np.zeros(10_000), x], axis=1))


def test_threads_and_forked_children_may_share_an_operator(poisson):
    matrix, op = poisson
    vectors = dense(40, 10_000)
    with ThreadPoolExecutor(4) as pool:
        assert_close(np.stack(list(pool.map(op, vectors))), vectors @ matrix.T)
    child = multiprocessing.get_context("fork").Process(target=lambda: np.save("y", op @ vectors[0]), daemon=True)
    with op._caller.plan.lock:  # As if another thread were in a call.
        child.start()
    child.join(60)
    assert_close(np.load("y.npy"), matrix @ vectors[0])


@pytest.mark.parametrize("split", ["rows", "dynamic"])
def test_its_threads_wake_for_a_call_get_each_schedule_right_and_end_with_it(poisson, split):
    matrix, x, threads = poisson[0], dense(10_000), lambda: set(os.listdir("/proc/self/task"))
    before, op = threads(), foretune.tune("spmv", A=matrix, fix={"split": split}, threads=2, budget=1)
    helpers = threads() - before
    assert len(helpers) == min(2, len(os.sched_getaffinity(0))) - 1
    for helper in helpers:
        state = Path(f"/proc/self/task/{helper}/status")
        wait_until(lambda state=state: "(sleeping)" in state.read_text())
        asleep = state.read_text().split("\nvoluntary")[1]
        op @ x
        wait_until(lambda state=state, asleep=asleep: state.read_text().split("\nvoluntary")[1] != asleep)
    for scale in range(1, 300):
        assert_close(op @ (x / scale), matrix @ (x / scale))
    del op
    wait_until(lambda: not helpers & threads())


def test_a_saved_operator_loads_with_no_tuning_and_takes_new_values(spmm, monkeypatch):
    spmm.save("saved")
    monkeypatch.setattr("foretune._command.program", None)
    loaded, B = foretune.load("saved"), dense(23, 5)
    assert np.array_equal(loaded @ B, spmm @ B) and loaded.tuning.config == spmm.tuning.config
    loaded.update(3 * A)
    assert_close(loaded @ B, 3 * A @ B)
    assert_close(pickle.loads(pickle.dumps(loaded)) @ B, 3 * A @ B)
    with pytest.raises(ValueError, match="pattern"):
        loaded.update(A[::-1])

    Path("cut").write_bytes(Path("saved").read_bytes()[:-99])
    Path("empty").touch()
    np.save("array.npy", B)
    scipy.sparse.save_npz("matrix.npz", A)
    for name in ["cut", "empty", "array.npy", "matrix.npz"]:
        with pytest.raises(foretune.Error, match="not a saved operator"):
            foretune.load(name)


def test_a_sampled_product_has_the_pattern_of_its_matrix():
    matrix, B, C = sparse(dtype=np.float32), dense(37, 3, dtype=np.float32), dense(23, 3, dtype=np.float32)
    found = foretune.tune("sddmm", A=matrix.tocsc(), B=B, budget=1)(B, C=C)
    assert found.dtype == np.float32 and found.nnz == matrix.nnz
    assert_close(found.toarray(), matrix.toarray() * (B @ C.T))


def test_a_tensor_of_three_modes_survives_saving():
    T, B, C = dense(6, 5, 4).round(), dense(5, 2), dense(4, 2)
    foretune.tune("mttkrp", T=scipy.sparse.coo_array(T), R=2, budget=1).save("saved")
    assert_close(foretune.load("saved")(B, C), np.einsum("ijk,jr,kr->ir", T, B, C))


def test_an_expression_of_ones_own_may_give_a_scalar_and_be_exported():
    Path("-my dot.ft").write_text("dense x[N]\ndense y[N]\noutput s\ns = x[i] * y[i]")
    op = foretune.tune(Path("-my dot.ft"), x=dense(9), dtype=np.float32, budget=1, export="out", isolated=True)
    assert op(np.arange(9, dtype=np.int8), np.ones(9, bool)) == np.float32(36)
    assert all(path.exists() for path in op.tuning.exported)
    assert len(op.tuning.exported) == 2


@pytest.mark.parametrize(
    "kernel, named, error, message",
    [
        ("spvm", {"A": A}, foretune.Error, "^there is no kernel `spvm`.*Did you mean"),
        ("spmv", {}, TypeError, "needs its sparse operand, as A="),
        ("spmv", {"A": "rmat:scale=5"}, ValueError, "needs the values of A"),
        ("spmv", {"A": A * 1j}, TypeError, "A must be real"),
        ("spmv", {"A": A, "modle": "none"}, TypeError, "modle='none' is no option"),
        ("spmv", {"A": A, "x": dense(5)}, foretune.Error, "size `K` is 23"),
        ("spmv", {"A": A, "strategy": "luck"}, foretune.Error, "^invalid value 'luck'"),
        ("spmv", {"A": A, "device": "wgpu"}, ValueError, "tune_kernel"),
        ("spmm", {"A": A, "B": dense(23, 2), "N": 3}, ValueError, "N is 3, but 2 by the shape of B"),
        ("kernel.toml", {}, ValueError, "tune_kernel"),
    ],
)
def test_a_mistake_is_named(kernel, named, error, message):
    with pytest.raises(error, match=message):
        foretune.tune(kernel, **named)
