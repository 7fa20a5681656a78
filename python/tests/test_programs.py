"""Programs with functions, several statements, `inout` operands and several outputs, given as strings."""

import pickle
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
from conftest import assert_close, dense, sparse

import foretune
from foretune._kernel import is_program_text

GRAPH_CONVOLUTION = """
    sparse A[M, K]
    dense X[K, F]
    dense W[F, H]
    dense b[H]
    output Y[M, H]
    Y[i, h] = max(sum[k, f](A[i, k] * X[k, f] * W[f, h]) + b[h], 0)
"""
CG_STEP = """
    sparse A[N, N]
    inout x[N]
    inout r[N]
    inout p[N]
    inout rho
    temp q[N]
    temp alpha
    temp next
    q[i] = A[i, k] * p[k]
    alpha = rho / sum[i](p[i] * q[i])
    x[i] += alpha * p[i]
    r[i] -= alpha * q[i]
    next = r[i] * r[i]
    p[i] = r[i] + next / rho * p[i]
    rho = next
"""
ATTENTION = """
    sparse A[M, N]
    dense Q[M, D]
    dense K[N, D]
    dense V[N, D]
    temp S[M, N] like A
    temp top[M]
    temp total[M]
    output P[M, N] like A
    output Y[M, D]
    S[i, j] = A[i, j] * Q[i, d] * K[j, d]
    top[i] = max[j](S[i, j])
    total[i] = sum[j](exp(S[i, j] - top[i]))
    P[i, j] = exp(S[i, j] - top[i]) / total[i]
    Y[i, d] = P[i, j] * V[j, d]
"""
UPDATE = """
    inout u[N]
    dense x[N]
    inout v[N]
    output y[N]
    output s
    u[i] = u[(i + 1) % N] + x[i]
    v[i] *= x[i]
    y[i] = u[i] - x[i]
    s = x[i] * v[i]
"""


@pytest.fixture(scope="module")
def update(environment):
    return foretune.tune(UPDATE, N=9, dtype=np.float32, budget=1)


def operands(dtype=np.float32):
    return tuple(row.copy() for row in dense(3, 9, dtype=dtype))


def assert_updates(op, u, x, v, **keywords):
    """Calls an operator of `UPDATE`, checks all that it writes, and returns its result."""
    new_u = np.roll(u, -1) + x
    new_v = v * x
    expected = [new_u, new_v, new_u - x, x @ new_v]
    result = op(u, x, v, **keywords)
    assert type(result) is tuple
    for actual, wanted in zip([u, v, *result], expected, strict=True):
        assert actual.dtype == u.dtype
        assert_close(actual, wanted)
    return result


def test_a_graph_convolution_matches_scipy_in_both_types_and_refuses_complex_operands():
    A = sparse(dtype=np.float32)
    op = foretune.tune(GRAPH_CONVOLUTION, A=A, F=6, H=5, budget=3)
    for dtype in (np.float32, np.float64):
        X, W, b = dense(23, 6, dtype=dtype), dense(6, 5, dtype=dtype), dense(5, dtype=dtype)
        assert op(X, W, b).dtype == dtype
        assert_close(op(X, W=W, b=b), np.maximum(A @ X @ W + b, 0))
    with pytest.raises(TypeError, match="X must hold real numbers, since the expression is not linear in it"):
        op(X * 1j, W, b)


def test_a_program_may_have_complex_operands_that_it_is_linear_in():
    op = foretune.tune("dense x[N]\ndense w[N]\noutput y[N]\ny[i] = x[i] * exp(w[i])", N=9, budget=1)
    x, w, _ = operands()
    assert_close(op(x + 1j * w, w), (x + 1j * w) * np.exp(w))
    with pytest.raises(TypeError, match="w must hold real numbers"):
        op(x, 1j * w)


def test_steps_of_conjugate_gradients_solve_a_system_in_place():
    A = scipy.sparse.csr_array(scipy.sparse.diags([-1.0, 4.0, -1.0], [-1, 0, 1], (50, 50)))
    b = dense(50)
    step = foretune.tune(CG_STEP, A=A, budget=3)
    assert step.shapes == {"x": (50,), "r": (50,), "p": (50,), "rho": ()}
    x, r, p, rho = np.zeros(50), b.copy(), b.copy(), np.array(b @ b)
    for _ in range(30):
        assert step(x, r, p, rho=rho) is None
    assert_close(A @ x, b)
    with pytest.raises(TypeError, match=r"rho is updated in place.*np\.array\(1\.0, np\.float64\)"):
        step(x, r, p, 1.0)
    with pytest.raises(TypeError, match="has no output"):
        step(x, r, p, rho, out=np.empty(50))


def test_attention_returns_its_weights_as_a_sparse_array_and_an_empty_row_as_zeros():
    values = sparse().toarray()
    values[3] = 0
    A = scipy.sparse.csr_array(values)
    Q = dense(37, 4)
    K, V = dense(2, 23, 4)
    weights = np.where(values != 0, np.exp(values * (Q @ K.T)), 0)
    weights /= np.maximum(weights.sum(axis=1, keepdims=True), 1e-300)
    op = foretune.tune(ATTENTION, A=A, Q=Q, budget=3)
    P, Y = op(Q, K, V)
    assert_close(P.toarray(), weights)
    assert_close(Y, weights @ V)
    out = np.empty(A.nnz)
    assert op(Q, K, V, out=(out, None))[0] is out
    assert_close(out, P.data)
    assert scipy.sparse.issparse(op(Q, K, V, out=(None, Y))[0])


def test_a_logarithm_is_verified_although_signed_operands_give_nan():
    op = foretune.tune("dense x[N, K] output y[N] y[i] = sum[k](log(x[i, k]))", N=9, K=20, budget=2)
    x = 1 + abs(dense(9, 20, dtype=np.float32))
    assert_close(op(x), np.log(x.astype(float)).sum(axis=1))


def test_a_program_that_no_operands_can_verify_is_refused_and_stores_nothing():
    with pytest.raises(foretune.Error, match="no element of `y` can be checked, because it is NaN"):
        foretune.tune("dense x[N]\noutput y[N]\ny[i] = sqrt(-1 - x[i] * x[i])", N=9, budget=1, dataset="trials")
    assert not list(Path("trials").glob("trials/**/*.parquet"))


def test_several_outputs_are_a_tuple_and_so_is_out(update):
    assert isinstance(assert_updates(update, *operands())[1], np.float32)
    out = np.empty(9, np.float32), np.empty((), np.float32)
    y, s = assert_updates(update, *operands(), out=out)
    assert y is out[0] and s is out[1]
    assert assert_updates(update, *operands(), out=(None, s))[1] is s


def test_interleaved_columns_are_updated_in_place(update):
    u, x, v, y = dense(9, 4, dtype=np.float32).T
    assert assert_updates(update, u, x, v, out=(y, None))[0] is y


def test_an_input_that_is_also_written_is_read_as_it_was_before_the_call(update):
    u, x, v = operands()
    assert_updates(update, u, u, v)
    assert_updates(update, u, x, v, out=(x, None))


def test_a_call_that_cannot_update_its_operands_is_refused_and_changes_nothing(update, forbid_tuning):
    u, x, v = operands()
    read_only = np.broadcast_to(v, 9)
    for arguments, out, error, message in [
        ((u, x, v.tolist()), None, TypeError, "v is updated in place, so it must be a NumPy array"),
        ((u, x.astype(float), v), None, TypeError, "u is updated in place, so it must be float64"),
        ((u, x, v.astype(np.int8)), None, TypeError, "v is updated in place, so it must be float32"),
        ((u, x, read_only), None, ValueError, "v is updated in place, so it must be writable"),
        ((u, x, v[1:]), None, ValueError, "v must have the shape"),
        ((u, x * 1j, v), None, TypeError, "x must hold real numbers"),
        ((u, x, u), None, ValueError, "u and v are both written"),
        ((u, x, u[::-1]), None, ValueError, "u and v are both written"),
        ((u, x, v), (v, None), ValueError, r"v and out\[0\] are both written"),
        ((u, x, v), (read_only, None), ValueError, r"out\[0\] must be writable"),
        ((u, x, v), (None, x), ValueError, r"out\[1\] must have the shape \(\)"),
        ((u, x, v), x, TypeError, "out must be a tuple of 2"),
    ]:
        with pytest.raises(error, match=message):
            update(*arguments, out=out)
    np.testing.assert_array_equal([u, x, v], operands())


def test_a_program_is_promoted_saved_and_pickled(update, request):
    assert_updates(update, *operands(np.float64))
    update.save("saved")
    request.getfixturevalue("forbid_tuning")
    for copy in (foretune.load("saved"), pickle.loads(pickle.dumps(update))):
        assert_updates(copy, *operands())
        assert_updates(copy, *operands(np.float64))


def test_the_other_functions_take_a_program_too():
    assert foretune.tune_kernel(UPDATE, u=dense(9), budget=1).report["kernel"] == "program"
    assert len(foretune.collect(UPDATE, N=10, samples=1)) == 1
    assert foretune.predict(UPDATE, N=11, top=1)


def test_an_error_points_into_the_text():
    with pytest.raises(foretune.Error, match=r"(?s)<program>:3:15.*y\[i\] = x\[i\] \+ z\[i\]"):
        foretune.tune("dense x[N]\noutput y[N]\ny[i] = x[i] + z[i]", N=9)
    with pytest.raises(TypeError, match="^<program> needs its sparse operand"):
        foretune.tune(CG_STEP)


def test_a_name_or_a_path_is_not_taken_for_a_program():
    assert not any(map(is_program_text, ["spmv", "n=4/k.ft", "dense kernels/kernel.toml", Path("a=b")]))
    assert all(map(is_program_text, ["dense x[N]", "s = x[i]", "dense x\n# from k.ft"]))
