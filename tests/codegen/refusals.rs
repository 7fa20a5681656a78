//! Programs that cannot be computed rightly are refused at their place in the source.

use foretune_compiler::Kernel;

use crate::support::sandbox::Sandbox;
use crate::support::seeds::check_each;

const VECTORS: &str = "dense x[N]\noutput y[N]\nsize N = 8";
const LAYER: &str = "dense W[N, N]\ndense x[N]\noutput y[N]\nsize N = 8";
const GRAPH: &str = "sparse A[N, N]\ndense x[N]\noutput y[N]";

/// Checks the refusal of a program whose fault is on the line that ends with `# here`, and returns its message.
fn refusal(text: &str) -> String {
    let line = 1 + text.lines().position(|line| line.ends_with("# here")).unwrap();
    let sandbox = Sandbox::new();
    sandbox.write("op.ft", text);
    let error = sandbox.error("space op.ft");
    assert!(error.contains(&format!("op.ft:{line}:")), "{error}");
    error
}

#[test]
fn an_ambiguous_sum_shows_both_readings_and_each_of_them_is_accepted() {
    let sums = [
        ("exp(W[i, k] * x[k])", ["exp(sum[k](W[i, k] * x[k]))", "sum[k](exp(W[i, k] * x[k]))"]),
        ("relu(W[i, k] * x[k] + x[i])", ["relu(sum[k](W[i, k] * x[k]) + x[i])", "sum[k](relu(W[i, k] * x[k] + x[i]))"]),
        ("2 * (W[i, k] * x[k] + x[i])", ["2 * (sum[k](W[i, k] * x[k]) + x[i])", "sum[k](2 * (W[i, k] * x[k] + x[i]))"]),
    ];
    check_each(61, &sums, |(ambiguous, readings), _, report| {
        report.describe(ambiguous);
        let error = refusal(&format!("{LAYER}\ny[i] = {ambiguous}  # here"));
        for reading in readings {
            assert!(error.replace(' ', "").contains(&reading.replace(' ', "")), "`{reading}` is not in\n{error}");
            Kernel::parse("op.ft", &format!("{LAYER}\ny[i] = {reading}")).unwrap();
        }
    });
}

#[test]
fn each_invalid_program_is_refused_at_the_line_of_its_fault() {
    let programs = [
        (VECTORS, "y[i] += x[i]  # here"),
        (VECTORS, "y[i] = x[i] + y[i - 1]  # here"),
        (VECTORS, "y[i] = x[i]\nx[i] = 2 * y[i]  # here"),
        (VECTORS, "y[i + 1] = x[i]  # here"),
        (VECTORS, "y[i] = x[k]  # here"),
        (VECTORS, "y[i] = i * x[i]  # here"),
        (VECTORS, "y[i] = 0 < x[i] < 1  # here"),
        (VECTORS, "y[i] = sin(x[i])  # here"),
        (VECTORS, "y[i] = exp(x[i], 2)  # here"),
        (VECTORS, "y[i] = where(x[i], 1)  # here"),
        (VECTORS, "y[i] = x[i] % 2  # here"),
        (VECTORS, "y[i] = x[i % N + 1]  # here"),
        (VECTORS, "y[i] = sum[i](x[i])  # here"),
        (VECTORS, "y[i] = sum[k](x[i + k])  # here"),
        (VECTORS, "for i: y[i] = x[i]  # here"),
        (VECTORS, "output z[N]  # here\ny[i] = x[i]"),
        (VECTORS, "inout z[N]  # here\ny[i] = x[i] + z[i]"),
        (VECTORS, "dense z[N]  # here\ny[i] = x[i]"),
        (VECTORS, "temp t[N]\ny[i] = t[i]  # here\nt[i] = x[i]"),
        (LAYER, "y[i] = W[i, k] * sum[k](x[k])  # here"),
        (LAYER, "y[i] = x[i] * max[l](W[l, k])  # here"),
        (LAYER, "y[i] = sum[k < i](W[i, k] * x[k])  # here"),
        (LAYER, "output D[N, N]\ny[i] = x[i]\nD[i, i] = W[i, i]  # here"),
        (GRAPH, "y[i] = sum[k](A[i, k] * A[k, i] * x[k])  # here"),
        (GRAPH, "y[i] = A[i, k] * A[k, l] * x[l]  # here"),
        (GRAPH, "y[i] = A[i, k + 1] * x[k]  # here"),
        (GRAPH, "sparse B[N, N]  # here\ny[i] = A[i, k] * x[k] + B[i, k] * x[k]"),
        (GRAPH, "inout E[N, N] like A  # here\nE[i, k] += A[i, k]\ny[i] = x[i]"),
        ("sparse A[M, K]\noutput y[M]", "y[i] = A[i, i]  # here"),
    ];
    check_each(62, &programs, |(declarations, rest), _, report| {
        let text = format!("{declarations}\n{rest}");
        report.describe(&text);
        refusal(&text);
    });
}
