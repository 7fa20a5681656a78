"""A product on the CPU has the type and the accuracy of SciPy's."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
import scipy.sparse.linalg
from conftest import assert_close, dense, sparse

import foretune
from foretune._kernel import linear_operands

LAPLACIAN_1D = scipy.sparse.diags([-1.0, 2.0, -1.0], [-1, 0, 1], (30, 30))
POISSON = scipy.sparse.csr_array(scipy.sparse.kronsum(LAPLACIAN_1D, LAPLACIAN_1D) / 3).astype(np.float32)
X = dense(900)


@pytest.fixture(scope="module")
def spmv(environment):
    op = foretune.tune("spmv", A=POISSON, budget=2)
    op @ X  # This builds the float64 kernel, before any test forbids tuning.
    return op


def assert_same_dtype_and_values(actual, expected):
    assert actual.dtype == expected.dtype
    assert_close(actual, expected)


def test_cg_reaches_its_true_residual(spmv):
    solution, status = scipy.sparse.linalg.cg(spmv, X, rtol=1e-10)
    assert status == 0 and np.linalg.norm(POISSON @ solution - X) < 2e-10 * np.linalg.norm(X)
    assert spmv.dtype == np.float32


@pytest.mark.parametrize("dtype", "? i1 u1 i2 i4 u4 i8 f4 f8 >f8 c8 c16".split())
def test_each_way_of_calling_promotes_each_type(spmv, dtype):
    kind = np.dtype(dtype).kind
    x = {"b": X > 0, "i": 2 * X, "u": 2 * abs(X), "f": X, "c": X + 1j * X[::-1]}[kind].astype(dtype)
    columns = np.stack([x, x[::-1]], axis=1)
    for actual in [spmv @ x, spmv(x), spmv(x=x), spmv * x, spmv.dot(x), spmv.matvec(x)]:
        assert_same_dtype_and_values(actual, POISSON @ x)
    for actual in [spmv @ columns, spmv.matmat(columns)]:
        assert_same_dtype_and_values(actual, POISSON @ columns)
    for actual in [spmv.T @ x, spmv.rmatvec(x), x @ spmv]:
        assert_same_dtype_and_values(actual, POISSON.T @ x)
    out = np.empty_like(POISSON @ x)
    assert spmv(x, out=out) is out
    assert_close(out, POISSON @ x)


def test_a_list_counts_as_float64_and_an_imaginary_infinity_leaves_the_real_part_alone(spmv):
    assert_same_dtype_and_values(spmv @ X.tolist(), POISSON @ X)
    x = np.zeros(900, complex)
    x.imag[0] = np.inf
    assert not (spmv @ x).real.any() and (spmv @ x).imag[0] == np.inf


def test_a_call_that_would_lose_a_part_of_the_result_is_refused(spmv):
    with pytest.raises(TypeError, match="out must be a NumPy array of complex128"):
        spmv(X * 1j, out=np.empty(900))
    with pytest.raises(ValueError, match="masked"):
        spmv.matvec(np.ma.masked_less(X, 0))
    if np.finfo(np.longdouble).eps < np.finfo(float).eps:
        with pytest.raises(TypeError, match="more precise than any kernel"):
            spmv @ X.astype(np.longdouble)


def test_wider_values_widen_the_operator_and_both_kernels_are_saved(spmv, forbid_tuning):
    op = pickle.loads(pickle.dumps(spmv))
    wide = POISSON.astype(float) / 7
    narrow_x = X.astype(np.float32)
    op.update(wide)
    op.save("saved")
    for copy in (op, foretune.load("saved")):
        assert copy.dtype == np.float64
        assert_same_dtype_and_values(copy @ narrow_x, wide @ narrow_x)
        assert_same_dtype_and_values(copy.T @ narrow_x, wide.T @ narrow_x)
    op.update(2 * POISSON)
    assert op.dtype == spmv.dtype == np.float32
    for x in (X, narrow_x):
        assert_same_dtype_and_values(op @ x, 2 * POISSON @ x)


def test_a_matrix_that_is_tuned_in_float32_keeps_its_digits_for_float64_operands():
    matrix = sparse()
    B = dense(23, 16)
    foretune.tune("spmm", A=matrix, N=16, dtype=np.float32, budget=1, dataset="trials").save("saved")
    op = foretune.load("saved")
    assert_same_dtype_and_values(op @ B, matrix @ B)
    op.update(matrix / 3)
    assert_same_dtype_and_values(op @ B, matrix / 3 @ B)
    assert_same_dtype_and_values(op @ B.astype(np.float32), (matrix / 3 @ B).astype(np.float32))
    assert op.dtype == np.float32 and not Path("data").exists()


def test_a_built_in_kernel_is_widened_with_sizes_that_no_operand_has():
    image = dense(1, 6, 6)
    weights = dense(1, 1, 2, 2)
    op = foretune.tune("conv2d", C=1, K=1, Y=6, R=2, S=2, P=0, budget=1)
    assert_same_dtype_and_values(
        op(image, weights), np.einsum("cyrxs,kcrs->kyx", image.reshape(1, 3, 2, 3, 2), weights)
    )


def test_an_expression_is_widened_with_its_constants_after_its_file_is_gone():
    text = "dense a\ndense x[N]\ndense y[N]\ndense z[N]\noutput s[N]\ns[i] = 0.1 * a * x[i] * y[i] * z[i] - y[i] * x[i]"
    Path("k.ft").write_text(text, encoding="utf-16")
    op = foretune.tune("k.ft", N=9, budget=1)
    Path("k.ft").unlink()
    x, y, z = dense(3, 9, dtype=np.float32)
    for operands in [(2.0, x, y, z), (np.float64(2), x, y, z), (2, x + 1j * y, dense(9) * (3 - 1j), z)]:
        a, left, right, z = operands
        dtype = np.result_type(*(array.dtype for array in operands if hasattr(array, "dtype")))
        assert_same_dtype_and_values(op(*operands), ((0.1 * a * z.astype(float) - 1) * left * right).astype(dtype))
    with pytest.raises(TypeError, match="z must hold real numbers, since the expression is not linear in it"):
        op(2, x, y, z * 1j)


@pytest.mark.parametrize(
    "expression, linear",
    [("s = x[i] * x[i] * w[i]", {"w"}), ("d[i] = - u[i] + 1e-7 * u[i - 1]", {"u"}), ("y[i] = x[i] - 0.5", set())],
)
def test_an_operand_is_linear_if_each_term_has_it_once(expression, linear):
    assert linear_operands(f"/* {expression}\n */") == linear


def reload_in_format_1(op):
    """Saves and loads an operator in the released format, which lacks the kernel's text and the arrays' roles."""
    op.save("saved")
    with np.load("saved") as saved:
        arrays = dict(saved)
    fields = json.loads(arrays["operator"].tobytes())
    tuning = fields["about"]["tuning"]
    has_sparse_output = tuning["arrays"][-1]["role"] == "sparse_output"
    tuning["arrays"] = [{"name": array["name"], "shape": array["shape"]} for array in tuning["arrays"]]
    fields |= {
        "format": 1,
        "about": {"tuning": tuning, "is_linear": fields["about"]["is_linear"], "has_sparse_output": has_sparse_output},
    }
    np.savez("old.npz", **arrays | {"operator": np.frombuffer(json.dumps(fields).encode(), np.uint8)})
    return foretune.load("old.npz")


def test_a_float32_operator_of_format_1_is_promoted_too():
    Path("k.ft").write_text(
        "sparse A[M, K]\ndense x[H]\ndense w[R]\ndense a\noutput D[M, K] like A\n"
        "size P = 1\nsize R = 2 * P + 1\nsize H = K + R - 1\nD[i, k] = 0.1 * a * A[i, k] * x[k + r] * w[r]"
    )
    matrix = sparse(dtype=np.float32)
    x = dense(25)
    w = dense(3)
    actual = reload_in_format_1(foretune.tune("k.ft", A=matrix, budget=1))(x, w, 3)
    assert_same_dtype_and_values(actual.toarray(), 0.3 * matrix.toarray().astype(float) * np.correlate(x, w))
