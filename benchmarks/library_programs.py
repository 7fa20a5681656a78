"""The programs in `programs/` as sequences of library calls, with their operands and their expected results.

A route is one way to divide a program into stages. A stage has alternative steps, which all read and write the same
arrays, so the steps of different libraries can be mixed. Whatever depends only on the matrix or on the weights is
prepared beforehand, and outputs are preallocated wherever a library allows it.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from library_calls import Array, Call, Libraries, aligned, call, invoke, python_call, torch, torch_csr, zeros

Sizes = dict[str, int]
# GraphBLAS by default gives a thread at least the first of these amounts of work, which is too much for small inputs.
GRAPHBLAS_CHUNKS = (65536, 4096)
generator = np.random.default_rng(0)


class Step(NamedTuple):
    calls: list[Call]
    # A last step that leaves its result elsewhere than in the problem's output returns it from this function.
    read_result: Callable[[], Array] | None = None


Stage = dict[str, Step]
Route = list[Stage]


class Problem(NamedTuple):
    # The export's `run` takes the inputs and then the outputs, which include the inouts.
    inputs: list[Array]
    outputs: list[Array]
    expected: list[Array]
    routes: list[Route]
    # These are the values of the inouts before the first call, if the program has any.
    initial: list[Array] | None = None
    # A library refers to these objects only by their addresses, so they must stay alive.
    retained: tuple[object, ...] = ()


def step(*calls: Call) -> Step:
    return Step(list(calls))


def torch_step(function: Callable[[], object]) -> Step:
    return step(python_call(function))


def allocating_step(function: Callable[[], Any]) -> Step:
    """Returns a last step whose result is the tensor that a function of PyTorch allocates."""
    latest: list[Any] = []

    def run() -> None:
        # The previous result is released first, so that the new one can reuse its memory.
        latest.clear()
        latest.append(function())

    return Step([python_call(run)], lambda: np.asarray(latest[0]))


def normal(*shape: int, scale: float = 1) -> Array:
    return aligned(scale * generator.standard_normal(shape, np.float32))


def uniform(*shape: int) -> Array:
    return aligned(generator.random(shape, np.float32))


def entry_rows(a: Any) -> Array:
    return np.repeat(np.arange(a.shape[0]), np.diff(a.indptr))


def reduce_rows(a: Any, operation: np.ufunc, entries: Array, identity: float) -> Array:
    """Reduces, over each row of the matrix, an array whose first axis runs over the matrix's entries."""
    result = np.full((a.shape[0], *entries.shape[1:]), identity, entries.dtype)
    is_filled = np.diff(a.indptr) > 0
    result[is_filled] = operation.reduceat(entries, a.indptr[:-1][is_filled])
    return result


def spmm_stage(libraries: Libraries, a: Any, dense: Array, output: Array, beta: int = 0) -> Stage:
    width = dense.shape[1]
    optimised = libraries.mkl_matrix(a, a.data)
    invoke(libraries.c.optimise_for_spmm, optimised, width)
    handles = {"optimised MKL SpMM": optimised, "MKL SpMM": libraries.mkl_matrix(a, a.data)}
    stage = {name: step(call(libraries.c.spmm, handle, dense, output, width, beta)) for name, handle in handles.items()}
    operands = torch_csr(a, a.data), torch.from_numpy(dense)
    result = torch.from_numpy(output)
    return stage | {"PyTorch SpMM": torch_step(lambda: torch.addmm(result, *operands, beta=beta, out=result))}


def gemm_stage(libraries: Libraries, left: Array, weights: Array, output: Array) -> Stage:
    shape = *output.shape, len(weights)
    packed = invoke(libraries.c.pack_weights, *shape, weights)
    operands = torch.from_numpy(left), torch.from_numpy(weights)
    result = torch.from_numpy(output)
    return {
        "MKL GEMM": step(call(libraries.c.gemm, *shape, left, weights, output)),
        "packed MKL GEMM": step(call(libraries.c.packed_gemm, *shape, left, packed, output)),
        "PyTorch GEMM": torch_step(lambda: torch.mm(*operands, out=result)),
    }


def graph_convolution(libraries: Libraries, a: Any, sizes: Sizes) -> Problem:
    rows, cols = a.shape
    x = normal(cols, sizes["F"])
    w = normal(sizes["F"], sizes["H"], scale=sizes["F"] ** -0.5)
    b = normal(sizes["H"])
    y = zeros(rows, sizes["H"])
    ax = zeros(rows, sizes["F"])
    xw = zeros(cols, sizes["H"])
    ax_tensor, w_tensor, b_tensor, y_tensor = map(torch.from_numpy, (ax, w, b, y))

    aggregate = spmm_stage(libraries, a, x, ax)
    transform = gemm_stage(libraries, x, w, xw)
    epilogue = {"bias and ReLU": torch_step(lambda: y_tensor.add_(b_tensor).relu_())}
    onednn = torch.ops.mkldnn
    onednn_weights = onednn._reorder_linear_weight(w_tensor.T.contiguous(), rows)
    fused_layer = {
        "oneDNN linear with ReLU": allocating_step(
            lambda: onednn._linear_pointwise(ax_tensor, onednn_weights, b_tensor, "relu", [], "")
        ),
        "PyTorch addmm with ReLU": torch_step(
            lambda: torch._addmm_activation(b_tensor, ax_tensor, w_tensor, out=y_tensor)
        ),
    }
    routes = [
        [aggregate, gemm_stage(libraries, ax, w, y), epilogue],
        [aggregate, fused_layer],
        [transform, spmm_stage(libraries, a, xw, y), epilogue],
        [
            transform,
            {"copy of the bias": torch_step(lambda: y_tensor.copy_(b_tensor))},
            spmm_stage(libraries, a, xw, y, beta=1),
            {"ReLU": torch_step(y_tensor.relu_)},
        ],
    ]
    return Problem([x, w, b], [y], [np.maximum(a @ (x.astype(float) @ w) + b, 0)], routes)


def score_stage(libraries: Libraries, a: Any, q: Array, k: Array, scores: Array) -> Stage:
    """Returns the ways to compute the product of Q and the transpose of K at the entries of the matrix."""
    graphblas = libraries.graphblas
    product = graphblas.empty(*a.shape)
    operands = graphblas["GrB_PLUS_TIMES_SEMIRING_FP32"], graphblas.dense(q), graphblas.dense(k)
    sampled = torch_csr(a, scores)
    factors = torch.from_numpy(q), torch.from_numpy(k).T
    return {
        "PyTorch sampled_addmm": torch_step(lambda: torch.sparse.sampled_addmm(sampled, *factors, beta=0, out=sampled)),
        "GraphBLAS masked product": step(
            graphblas.set_chunk(min(GRAPHBLAS_CHUNKS)),
            graphblas.call("GrB_mxm", product, graphblas.sparse(a, a.data), 0, *operands, graphblas["GrB_DESC_RST1"]),
            graphblas.call("GrB_Matrix_extractTuples_FP32", 0, 0, scores, np.array([a.nnz], np.uint64), product),
        ),
    }


def row_maximum_stage(libraries: Libraries, a: Any, scores: Array, ones: Array, peaks: Array) -> Stage:
    graphblas = libraries.graphblas
    maxima = graphblas.empty(len(peaks))
    maximum, semiring = graphblas.compiled_semiring("GrB_FIRST_FP32", is_minimum=False)
    operands = semiring, graphblas.sparse(a, scores), graphblas.dense(ones)
    score_tensor, peak_tensor, rows, offsets = map(torch.from_numpy, (scores, peaks, entry_rows(a), a.indptr))
    factors = torch_csr(a, scores), torch.from_numpy(ones)[:, None]
    return {
        "GraphBLAS row maxima": step(
            graphblas.set_chunk(min(GRAPHBLAS_CHUNKS)),
            graphblas.fill(maxima, peaks.shape, -np.inf),
            graphblas.call("GrB_mxv", maxima, 0, maximum, *operands, 0),
            graphblas.call("GrB_Vector_extractTuples_FP32", 0, peaks, np.array([len(peaks)], np.uint64), maxima),
        ),
        "segment_reduce": torch_step(
            lambda: peak_tensor.copy_(torch.segment_reduce(score_tensor, "max", offsets=offsets, unsafe=True))
        ),
        "scatter_reduce": torch_step(lambda: peak_tensor.fill_(-np.inf).scatter_reduce_(0, rows, score_tensor, "amax")),
        "SpMM with amax": torch_step(lambda: peak_tensor.copy_(torch.sparse.mm(*factors, "amax")[:, 0])),
    }


def gather_stage(libraries: Libraries, a: Any, by_row: Array, by_entry: Array) -> Stage:
    """Returns the ways to give each entry of the matrix the value of its row."""
    rows = entry_rows(a)
    source, target, row_tensor = map(torch.from_numpy, (by_row, by_entry, rows))
    return {
        "MKL gather": step(call(libraries.c.cblas_sgthr, a.nnz, by_row, by_entry, rows.astype(np.int32))),
        "PyTorch gather": torch_step(lambda: torch.gather(source, 0, row_tensor, out=target)),
    }


def attention(libraries: Libraries, a: Any, sizes: Sizes) -> Problem:
    rows, cols = a.shape
    width = sizes["D"]
    q = normal(rows, width, scale=width**-0.5)
    k = normal(cols, width)
    v = normal(cols, width)
    y = zeros(rows, width)
    scores = zeros(a.nnz)
    gathered = zeros(a.nnz)
    by_row = zeros(rows)
    ones = aligned(np.ones(cols))
    score_tensor, gathered_tensor, row_tensor, y_tensor = map(torch.from_numpy, (scores, gathered, by_row, y))

    # The scores change at every call, so MKL cannot use an optimised copy of them.
    weights = libraries.mkl_matrix(a, scores)
    score = score_stage(libraries, a, q, k, scores)
    gather = gather_stage(libraries, a, by_row, gathered)
    exponentials_and_sums = [
        score,
        row_maximum_stage(libraries, a, scores, ones, by_row),
        gather,
        {"subtraction": torch_step(lambda: score_tensor.sub_(gathered_tensor))},
        {"MKL exp": step(call(libraries.c.exponentiate, a.nnz, scores)), "PyTorch exp": torch_step(score_tensor.exp_)},
        {"MKL row sums": step(call(libraries.c.spmv, weights, ones, by_row))},
    ]
    factors = torch_csr(a, scores), torch.from_numpy(v)
    bags = torch.from_numpy(a.indices), factors[1], torch.from_numpy(a.indptr)
    aggregate = {"MKL SpMM": step(call(libraries.c.spmm, weights, v, y, width, 0))}
    last_aggregate = aggregate | {
        "PyTorch SpMM": allocating_step(lambda: torch.sparse.mm(*factors, "sum")),
        "embedding_bag": allocating_step(
            lambda: torch.nn.functional.embedding_bag(
                *bags, mode="sum", per_sample_weights=score_tensor, include_last_offset=True
            )
        ),
    }
    coordinates = torch.from_numpy(np.stack([entry_rows(a), a.indices]))
    coo = torch.sparse_coo_tensor(coordinates, score_tensor, a.shape, is_coalesced=True, check_invariants=False)
    softmax = {"sparse softmax": torch_step(lambda: score_tensor.copy_(torch.sparse.softmax(coo, 1).values()))}
    divide_entries = {"division of entries": torch_step(lambda: score_tensor.div_(gathered_tensor))}
    # The sum of a row with entries is at least 1, so the clamp changes only the empty rows.
    divide_rows = {"division of rows": torch_step(lambda: y_tensor.div_(row_tensor.clamp_(min=1)[:, None]))}
    routes = [
        [*exponentials_and_sums, gather, divide_entries, last_aggregate],
        [*exponentials_and_sums, aggregate, divide_rows],
        [score, softmax, last_aggregate],
    ]

    exponentials = np.exp(np.einsum("ed,ed->e", q[entry_rows(a)], k[a.indices]).astype(float))
    probabilities = exponentials / reduce_rows(a, np.add, exponentials, 0)[entry_rows(a)]
    expected = scipy.sparse.csr_array((probabilities, a.indices, a.indptr), a.shape) @ v
    return Problem([q, k, v], [y], [expected], routes)


def min_plus(libraries: Libraries, a: Any, sizes: Sizes) -> Problem:
    """Returns the product with N columns, or with a vector if there is no such size."""
    columns = list(sizes.values())
    x = uniform(a.shape[1], *columns)
    y = zeros(a.shape[0], *columns)
    lengths = a.data[:, None] if columns else a.data

    graphblas = libraries.graphblas
    multiply = "GrB_mxm" if columns else "GrB_mxv"
    operands = graphblas.sparse(a, a.data), graphblas.dense(x)
    operators = {
        "GraphBLAS JIT": graphblas.compiled_semiring("GrB_PLUS_FP32", is_minimum=True),
        "GraphBLAS": (graphblas["GrB_MIN_FP32"], graphblas["GrB_MIN_PLUS_SEMIRING_FP32"]),
    }

    def graphblas_step(minimum: int, semiring: int, chunk: int, *, is_in_place: bool) -> Step:
        result = graphblas.empty(*y.shape)
        fill = [graphblas.fill(result, y.shape, np.inf)] if is_in_place else []
        product = graphblas.call(multiply, result, 0, minimum if is_in_place else 0, semiring, *operands, 0)
        return Step([graphblas.set_chunk(chunk), *fill, product], lambda: graphblas.to_array(result, y.shape, np.inf))

    stage = {}
    for label, (minimum, semiring) in operators.items():
        for chunk in GRAPHBLAS_CHUNKS:
            stage[f"{label} in place, chunk {chunk}"] = graphblas_step(minimum, semiring, chunk, is_in_place=True)
            stage[f"{label}, chunk {chunk}"] = graphblas_step(minimum, semiring, chunk, is_in_place=False)

    x_tensor, y_tensor, length_tensor, cols, offsets = map(torch.from_numpy, (x, y, lengths, a.indices, a.indptr))
    sums = torch.empty(a.nnz, *columns)
    rows = torch.from_numpy(entry_rows(a)).reshape(lengths.shape).expand_as(sums)
    add = {"PyTorch gather": torch_step(lambda: torch.index_select(x_tensor, 0, cols, out=sums).add_(length_tensor))}
    reduce = {
        "scatter_reduce": torch_step(lambda: y_tensor.fill_(np.inf).scatter_reduce_(0, rows, sums, "amin")),
        "segment_reduce": allocating_step(lambda: torch.segment_reduce(sums, "min", offsets=offsets, unsafe=True)),
    }
    expected = reduce_rows(a, np.minimum, lengths + x[a.indices], np.inf)
    return Problem([x], [y], [expected], [[stage], [add, reduce]])


def conjugate_gradients(libraries: Libraries, a: Any, sizes: Sizes) -> Problem:
    length = a.shape[0]
    residual = uniform(length)
    initial = [uniform(length), residual, residual, aligned(np.array([residual.astype(float) @ residual]))]
    x, r, p, rr = map(aligned, initial)
    q = zeros(length)
    p_dot_q = zeros(1)

    c = libraries.c
    storages = {"": a}
    if (a != a.T).nnz == 0:
        storages["symmetric "] = scipy.sparse.triu(a, format="csr")
    dot = call(c.dot, length, p, q, p_dot_q)
    product = {}
    for label, stored in storages.items():
        plain, for_spmv, for_dotmv = (
            libraries.mkl_matrix(stored, stored.data, is_symmetric=stored is not a) for _ in range(3)
        )
        invoke(c.optimise_for_spmv, for_spmv)
        invoke(c.optimise_for_dotmv, for_dotmv)
        product[f"optimised {label}MKL SpMV"] = step(call(c.spmv, for_spmv, p, q), dot)
        product[f"{label}MKL SpMV"] = step(call(c.spmv, plain, p, q), dot)
        product[f"optimised {label}MKL dotmv"] = step(call(c.dotmv, for_dotmv, p, q, p_dot_q))
        product[f"{label}MKL dotmv"] = step(call(c.dotmv, plain, p, q, p_dot_q))
    update = call(c.update_iterates, length, x, r, p, rr, q, p_dot_q)
    serial_update = step(call(c.MKL_Set_Num_Threads_Local, 1), update, call(c.MKL_Set_Num_Threads_Local, 0))
    routes = [[product, {"BLAS": step(update)}], [product, {"serial BLAS": serial_update}]]

    exact_q = a @ residual.astype(float)
    alpha = rr / (residual @ exact_q)
    next_r = residual - alpha * exact_q
    next_rr = np.array([next_r @ next_r])
    expected = [x + alpha * residual, next_r, next_r + next_rr / rr * residual, next_rr]
    return Problem([], [x, r, p, rr], expected, routes, initial, retained=tuple(storages.values()))


PROBLEMS = {
    "graph_convolution": graph_convolution,
    "attention": attention,
    "min_plus_vector": min_plus,
    "min_plus": min_plus,
    "conjugate_gradients": conjugate_gradients,
}
