//! Programs that users write, and spellings that the generator does not draw.

use foretune_core::SeededRng;
use rand::RngExt;

use super::syntax::Program;
use crate::support::random_expression::pick;

/// These lie on and beside the vector widths.
const EDGE_SIZES: [usize; 10] = [1, 2, 3, 5, 8, 15, 16, 17, 32, 35];

/// A program without its `size` lines.
#[derive(Clone, Copy, Debug)]
pub struct Template {
    text: &'static str,
    /// The sizes that the sparse operand does not give.
    sizes: &'static str,
    /// The chance that each of those is ranged.
    ranged_chance: f64,
}

impl Template {
    const fn new(sizes: &'static str, text: &'static str) -> Self {
        Self { text, sizes, ranged_chance: 0.2 }
    }

    pub fn at_random_sizes(self, rng: &mut SeededRng) -> Program {
        let lines = self.sizes.chars().map(|size| {
            let value = pick(rng, &EDGE_SIZES);
            size_line(size, value, rng.random_bool(self.ranged_chance)) + "\n"
        });
        Program::parse(&(String::from_iter(lines) + self.text))
    }
}

pub fn size_line(size: char, value: usize, is_ranged: bool) -> String {
    format!("size {size} = {value}{}", if is_ranged { "  # ranged" } else { "" })
}

pub const TEMPLATES: [Template; 16] = [
    GRAPH_CONVOLUTION,
    ATTENTION,
    CONJUGATE_GRADIENTS,
    JACOBI,
    PERIODIC_STENCIL,
    MAX_AGGREGATION,
    MIN_PLUS_VECTOR,
    MIN_PLUS_MATRIX,
    ACCUMULATED_SPMV,
    SDDMM,
    RANGED_SPMM,
    LONG_CHAIN,
    TWO_LAYERS,
    IN_PLACE,
    OWNERSHIP,
    WHOLE_TERMS,
];

pub const GRAPH_CONVOLUTION: Template = Template::new(
    "FH",
    "sparse A[N, N]
    dense X[N, F]
    dense W[F, H]
    dense b[H]
    output Y[N, H]
    Y[i, h] = max(sum[k, f](A[i, k] * X[k, f] * W[f, h]) + b[h], 0)",
);

pub const ATTENTION: Template = Template::new(
    "DF",
    "sparse A[M, N]
    dense Q[M, D]
    dense K[N, D]
    dense V[N, F]
    temp S[M, N] like A
    temp top[M]
    temp E[M, N] like A
    temp total[M]
    output Y[M, F]
    S[i, k] = A[i, k] * Q[i, d] * K[k, d] / sqrt(D)
    top[i] = max[k](S[i, k])
    E[i, k] = exp(S[i, k] - top[i])
    total[i] = E[i, k]
    Y[i, f] = E[i, k] / total[i] * V[k, f]",
);

pub const CONJUGATE_GRADIENTS: Template = Template::new(
    "",
    "sparse A[N, N]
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
    next = r[i] ** 2
    p[i] = r[i] + next / rho * p[i]
    rho = next",
);

pub const JACOBI: Template = Template::new(
    "",
    "sparse A[N, N]
    inout x[N]
    dense b[N]
    output trace
    output least
    x[i] += (b[i] - sum[k](A[i, k] * x[k])) / A[i, i]
    trace = A[i, i]
    least = min[i](abs(A[i, i]))",
);

pub const PERIODIC_STENCIL: Template = Template::new(
    "MN",
    "inout u[M, N]
    temp change[M, N]
    change[i, j] = u[(i - 1) % M, j] + u[(i + 1) % M, j] + u[i, (j - 1) % N] + u[i, (j + 1) % N] - 4 * u[i, j]
    u[i, j] += 0.2 * change[i, j]",
);

pub const MAX_AGGREGATION: Template = Template::new(
    "F",
    "sparse A[N, N]
    dense X[N, F]
    dense b[F]
    inout Z[N, F]
    temp H[N, F]
    output Y[N, F]
    output total
    H[i, f] = max(sum[k](A[i, k] * X[k, f]) + b[f], 0)
    Y[i, f] = max[k](A[i, k] * H[k, f])
    Z[i, f] += Y[i, f] / 2
    total = sum[i, f](relu(Y[i, f]) ** 2)",
);

pub const MIN_PLUS_VECTOR: Template = Template::new(
    "",
    "sparse A[M, K]
    dense x[K]
    output y[M]
    y[i] = min[k](A[i, k] + x[k])",
);

pub const MIN_PLUS_MATRIX: Template = Template::new(
    "N",
    "sparse A[M, K]
    dense B[K, N]
    output C[M, N]
    C[i, j] = min[k](A[i, k] + B[k, j])",
);

pub const ACCUMULATED_SPMV: Template = Template::new(
    "",
    "sparse A[M, K]
    inout y[M]
    dense x[K]
    y[i] += A[i, k] * x[k]",
);

pub const SDDMM: Template = Template::new(
    "R",
    "sparse A[M, N]
    dense B[M, R]
    dense C[N, R]
    output D[M, N] like A
    D[i, j] = A[i, j] * B[i, r] * C[j, r]",
);

pub const RANGED_SPMM: Template = Template {
    sizes: "N",
    ranged_chance: 1.0,
    text: "sparse A[M, K]
    dense B[K, N]
    output C[M, N]
    C[i, j] = A[i, k] * B[k, j]",
};

pub const LONG_CHAIN: Template = Template::new(
    "FGH",
    "sparse A[M, K]
    dense X[K, F]
    dense W[F, G]
    dense V[G, H]
    output Y[M, H]
    Y[i, h] = A[i, k] * X[k, f] * W[f, g] * V[g, h]",
);

/// `H` has two readers that need only its current row, so its nest can be fused with theirs by blocks of rows.
pub const TWO_LAYERS: Template = Template::new(
    "FG",
    "sparse A[M, K]
    dense X[K, F]
    dense W[F, G]
    temp H[M, F]
    temp P[M, G]
    output Y[M, G]
    output norm[M]
    H[i, f] = tanh(sum[k](A[i, k] * X[k, f]))
    P[i, g] = H[i, f] * W[f, g]
    Y[i, g] = relu(P[i, g])
    norm[i] = sqrt(sum[f](H[i, f] ** 2))",
);

/// Each statement is wrong if it overwrites an element that it or an earlier statement has yet to read.
pub const IN_PLACE: Template = Template::new(
    "F",
    "sparse A[N, N]
    inout u[N]
    inout S[F, F]
    temp old[N]
    output y[N]
    old[i] = 2 * u[i]
    u[i] = u[(i + 1) % N]
    y[i] = A[i, k] * u[k] + old[i]
    u[i] = min(u[i], min[k](A[i, k] + u[k]))
    y[i] -= A[k, i] * y[k]
    u[i] /= max[k](abs(u[k]))
    S[f, g] = S[g, f] - S[f, h] * S[h, g]",
);

pub const OWNERSHIP: Template = Template::new(
    "D",
    "sparse A[N, N]
    dense Q[N, D]
    dense x[N]
    output y[N]
    output z[N]
    output top
    output Y[N, N]
    y[i] = sum[k](exp(sum[d](A[i, k] * Q[i, d]) / D))
    z[i] = sum[k](A[i, k] * sum[l](A[k, l] * x[l]))
    top = max[i](sum[k](A[i, k] * x[k]))
    Y[i, k] = exp(A[i, k]) + A[i, k] * x[k] - sum[d](A[k, i] * Q[i, d])",
);

/// An implicit sum spans its whole term, and `**` groups to the right and binds tighter than a minus.
pub const WHOLE_TERMS: Template = Template::new(
    "N",
    "dense x[N]
    dense y[N]
    output distance
    output harmonic
    output z[N + 1]
    distance = (x[i] - y[i]) ** 2 + sum[k](x[k]) / N
    harmonic = 1 / x[i] - y[i]
    z[i] = -x[i - 1] ** 2 + 2 ** -y[i - 1] ** 2 - 8 / 4 / 2",
);
