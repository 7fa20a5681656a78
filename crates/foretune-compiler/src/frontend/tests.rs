use foretune_core::SeededRng;
use rand::{RngExt, SeedableRng};

use crate::compute::Kernel;

/// The operands that a test may use without declaring them.
const OPERANDS: [(&str, &str); 10] = [
    ("A", "sparse A[N, N]"),
    ("W", "dense W[N, N]"),
    ("x", "dense x[N]"),
    ("b", "dense b[N]"),
    ("v", "dense v[K]"),
    ("z", "inout z[N]"),
    ("t", "temp t[N]"),
    ("y", "output y[N]"),
    ("Y", "output Y[N, N]"),
    ("s", "output s"),
];
/// In an invalid program, this stands just before the place that the error must point to.
const MARK: char = '@';

/// Puts the declarations of the [`OPERANDS`] that `body` names before it.
fn program(body: &str) -> String {
    let is_named = |name: &str| body.split(|character: char| !character.is_alphanumeric()).any(|word| word == name);
    let declarations = OPERANDS.iter().filter(|(name, _)| is_named(name)).map(|(_, declaration)| *declaration);
    Vec::from_iter(declarations.chain([body])).join("\n")
}

fn kernel(body: &str) -> Kernel {
    Kernel::parse("k.ft", &program(body)).unwrap_or_else(|error| panic!("{body}\n{error}"))
}

fn error(body: &str) -> String {
    Kernel::parse("k.ft", &program(body)).expect_err(body).to_string()
}

/// Checks that a program is refused at its [`MARK`] with a message that begins with `cause`, and returns the message.
fn refusal(marked_body: &str, cause: &str) -> String {
    let text = program(marked_body);
    let (before, _) = text.split_once(MARK).expect("the program has a mark");
    let line = before.split('\n').count();
    let column = before.rsplit('\n').next().unwrap().len() + 1;
    let message = error(&marked_body.replace(MARK, ""));
    assert!(message.starts_with(cause), "{marked_body}\n{message}");
    assert!(message.contains(&format!("k.ft:{line}:{column}\n")), "{marked_body}\n{message}");
    message
}

fn assert_refusals(cases: &[(&str, &str)]) {
    for (marked_body, cause) in cases {
        refusal(marked_body, cause);
    }
}

/// Checks how each program prints, which shows how it was understood.
fn assert_readings(cases: &[(&str, &str)]) {
    for (body, reading) in cases {
        assert_eq!(kernel(body).to_string(), *reading, "{body}");
    }
}

#[test]
fn signs_and_constants_fold_into_each_term() {
    assert_readings(&[
        ("y[i] = b[i] - 2 * x[k] * A[i,k] * 1.5 # scaled\n  + 1e-3", "y[i] = - 3.0 * A[i, k] * x[k] + b[i] + 0.001"),
        ("y[i] = - -x[i] * +2", "y[i] = 2.0 * x[i]"),
    ]);
}

#[test]
fn operators_have_pythons_precedence() {
    assert_readings(&[
        ("y[i] = 0.5 * (x[i] + b[i])", "y[i] = 0.5 * (x[i] + b[i])"),
        ("y[i] = x[i] / b[i] * x[i] + 1", "y[i] = x[i] / b[i] * x[i] + 1.0"),
        ("y[i] = -x[i] ** 2", "y[i] = - x[i] * x[i]"),
        ("y[i] = x[i] ** b[i] ** 1.5", "y[i] = (x[i] ** (b[i] ** 1.5))"),
        ("y[i] = x[i] + 1 > b[i]", "y[i] = (b[i] < (x[i] + 1.0))"),
        ("y[i] = (x[i] >= 0) * (x[i] == b[i])", "y[i] = (0.0 <= x[i]) * (x[i] == b[i])"),
    ]);
}

#[test]
fn only_a_division_by_a_power_of_two_becomes_a_multiplication() {
    assert_readings(&[("y[i] = x[i] / 4", "y[i] = 0.25 * x[i]"), ("y[i] = x[i] / 3", "y[i] = x[i] / 3.0")]);
}

#[test]
fn small_whole_powers_become_products_and_a_half_becomes_a_root() {
    assert_readings(&[
        ("y[i] = x[i] ** 3", "y[i] = x[i] * x[i] * x[i]"),
        ("y[i] = x[i] ** -2", "y[i] = 1.0 / (x[i] * x[i])"),
        ("y[i] = x[i] ** 0.5", "y[i] = sqrt(x[i])"),
        ("y[i] = x[i] ** 9", "y[i] = (x[i] ** 9.0)"),
    ]);
}

#[test]
fn every_function_is_called_by_its_name() {
    for name in ["abs", "sqrt", "exp", "log", "tanh", "relu"] {
        let statement = format!("y[i] = {name}(x[i])");
        assert_eq!(kernel(&statement).to_string(), statement);
    }
    assert_readings(&[
        ("y[i] = min(x[i], b[i])", "y[i] = min(x[i], b[i])"),
        ("y[i] = max(x[i], b[i], 0)", "y[i] = max(max(x[i], b[i]), 0.0)"),
        ("y[i] = where(x[i] != 0, b[i], -1)", "y[i] = where((x[i] != 0.0), b[i], -1.0)"),
    ]);
}

#[test]
fn a_compound_assignment_applies_to_the_whole_right_side() {
    assert_readings(&[
        ("z[i] += A[i, k] * x[k]", "z[i] = z[i] + sum[k](A[i, k] * x[k])"),
        ("z[i] -= x[i] - b[i]", "z[i] = z[i] - x[i] + b[i]"),
        ("z[i] *= x[i] + b[i]", "z[i] = z[i] * (x[i] + b[i])"),
        ("z[i] /= x[i] * b[i]", "z[i] = z[i] / (x[i] * b[i])"),
    ]);
}

#[test]
fn reducers_diagonals_wrapping_subscripts_and_several_statements_are_read_as_written() {
    for body in [
        "y[i] = relu(sum[k](A[i, k] * x[k]) + b[i])",
        "y[i] = min[k](A[i, k] + x[k])",
        "s = max[i, k](W[i, k])",
        "s = max[i](sum[k](W[i, k]))",
        "s = sum[k](x[k]) / N",
        "y[i] = b[i] / A[i, i]",
        "y[i] = x[(i + 1) % N] - x[i]",
        "t[i] = exp(x[i])\ns = sum[i](t[i])\ny[i] = t[i] / s",
    ] {
        assert_eq!(kernel(body).to_string(), body);
    }
}

#[test]
fn an_implicit_sum_covers_its_whole_top_level_term() {
    assert_readings(&[
        ("y[i] = W[i, k] * exp(x[k]) + b[i]", "y[i] = sum[k](W[i, k] * exp(x[k])) + b[i]"),
        ("y[i] = 2 * W[i, k] * (x[k] + b[i])", "y[i] = 2.0 * sum[k](W[i, k] * (x[k] + b[i]))"),
        ("y[i] = (W[i, k] - x[k]) ** 2", "y[i] = sum[k]((W[i, k] - x[k]) * (W[i, k] - x[k]))"),
        ("y[i] = b[i] / (W[i, k] * x[k])", "y[i] = sum[k](b[i] / (W[i, k] * x[k]))"),
    ]);
}

#[test]
fn a_reduction_visits_stored_entries_only_if_it_reads_a_pattern() {
    let visited = |body: &str| {
        let kernel = kernel(body);
        let reductions = kernel.statements.last().unwrap().value.reductions();
        reductions[0].entries.as_ref().map(|entries| entries.indices.join(","))
    };
    assert_eq!(visited("y[i] = max[k](A[k, i] + x[k])").as_deref(), Some("k,i"));
    assert_eq!(visited("temp E[N, N] like A\nE[i, j] = x[j]\ny[i] = max[k](E[i, k])").as_deref(), Some("i,k"));
    assert_eq!(visited("Y[i, k] = A[i, k] * x[k]").as_deref(), Some("i,k"));
    assert_eq!(visited("y[i] = max[k](W[i, k] + x[k])"), None);
    assert_eq!(visited("s = max[i](A[i, i])"), None);
}

#[test]
fn run_takes_the_inputs_in_the_order_declared_and_then_the_outputs() {
    let kernel = kernel("output q\ninout p[N]\ntemp u\nu = p[k]\ndense c\noutput d\nq = u\nd = c\np[i] *= c");
    let names = Vec::from_iter(kernel.operands().map(|tensor| tensor.name.as_str()));
    assert_eq!(names, ["p", "c", "q", "d"]);
}

#[test]
fn an_operand_may_have_the_name_of_a_keyword() {
    assert_readings(&[("dense temp[N]\noutput output[N]\noutput[i] = temp[i]", "output[i] = temp[i]")]);
}

#[test]
fn the_id_follows_the_meaning_and_not_the_layout() {
    let id = |body: &str| kernel(body).id();
    assert_eq!(id("y[i] = A[i, k] * x[k]"), id("# a comment\r\ny[i]=x[k]*A[i,k]\r\n"));
    assert_eq!(id("y[i] = A[i, k] * x[k]"), id("y[i] = sum[k](A[i, k] * x[k])"));
    assert_eq!(id("z[i] += exp(x[i])"), id("size N = 8\nz[i] = z[i] + (exp(x[i]))"));
    assert_ne!(id("y[i] = A[i, k] * x[k]"), id("y[i] = 2 * A[i, k] * x[k]"));
    assert_ne!(id("y[i] = min[k](A[i, k])"), id("y[i] = max[k](A[i, k])"));
    assert_ne!(id("output u[N]\nu[i] = exp(x[i])"), id("inout u[N]\nu[i] = exp(x[i])"));
}

#[test]
fn the_id_of_a_released_kernel_matches_stored_datasets() {
    assert_eq!(Kernel::parse("spmv", kernels_file!("spmv.ft")).unwrap().id(), "fe59fde5efa550d34c37d575a4631233");
}

#[test]
fn an_error_points_into_the_source() {
    let text = "sparse A[M, K]\ndense x[K]\noutput y[M]\ny[i] = A[i, k] * X[k]";
    let expected = "`X` is not declared; did you mean `x`?\n  ┌─ k.ft:4:18\n  │\n4 │ y[i] = A[i, k] * X[k]\n  │                  ^";
    assert_eq!(Kernel::parse("k.ft", text).unwrap_err().to_string(), expected);
}

#[test]
fn an_ambiguous_sum_shows_two_readings_that_are_accepted_and_differ() {
    for (term, inner, outer) in [
        ("exp(W[i, @k] * x[k])", "exp(sum[k](W[i, k] * x[k]))", "sum[k](exp(W[i, k] * x[k]))"),
        ("relu(A[i, @k] * x[k] + b[i])", "relu(sum[k](A[i, k] * x[k]) + b[i])", "sum[k](relu(A[i, k] * x[k] + b[i]))"),
        ("2 * (W[i, @k] + b[i])", "2 * (sum[k](W[i, k]) + b[i])", "sum[k](2 * (W[i, k] + b[i]))"),
        ("W[i, @k] > 0", "sum[k](W[i, k]) > 0", "sum[k](W[i, k] > 0)"),
        ("b[i] * max[l](W[l, @k])", "b[i] * max[l](sum[k](W[l, k]))", "sum[k](b[i] * max[l](W[l, k]))"),
        ("W[i, l] * abs(x[@k])", "W[i, l] * abs(sum[k](x[k]))", "sum[l, k](W[i, l] * abs(x[k]))"),
        ("abs(W[i, @k] # a comment\n  * x[k])", "abs(sum[k](W[i, k] * x[k]))", "sum[k](abs(W[i, k] * x[k]))"),
    ] {
        let cause = format!("the sum over `k` can be read in two ways; write `{inner}` or `{outer}`");
        refusal(&format!("y[i] = {term}"), &cause);
        assert_ne!(kernel(&format!("y[i] = {inner}")).id(), kernel(&format!("y[i] = {outer}")).id(), "{term}");
    }
}

#[test]
fn a_syntax_error_says_what_was_expected() {
    assert_refusals(&[
        ("@dnse c[N]", "expected `sparse`, `dense`, `inout`, `temp`, `output`, `size`, or an assignment"),
        ("size P = 0@.5", "expected a name, or a whole number"),
        ("y[i] @x[i]", "expected `=`, `+=`, `-=`"),
        ("y[i] = x[i @l]", "expected `,` or `]`"),
        ("y[i] = x[i] *@", "expected an operand or a number"),
        ("y[i] = (x[i] + 1@", "expected `)`"),
        ("y[i] = max(x[i] @0)", "expected `,` or `)`"),
        ("y[i] = x[i] @; 2", "expected an operator, another statement or the end of the file"),
        ("y[i] = 2 @x[i]", "expected an operator"),
        ("y[i] = x[i] / sum[k] @x[k]", "expected an operator"),
        ("y[i] = W[i]@[k]", "expected all subscripts in one bracket"),
        ("dense c[N]@, d[N]", "expected a keyword before each name"),
        ("y[i] = x[i] @^ 2", "expected `**` for a power"),
        ("y[i] = 0 < x[i] @< 1", "expected one comparison at a time, as in `(a < b) * (b < c)`"),
    ]);
}

#[test]
fn a_wrong_declaration_is_refused_at_its_name() {
    assert_refusals(&[
        ("dense @x[K]\ny[i] = x[i]", "`x` is declared twice"),
        ("size N = 1\nsize @N = 2\ny[i] = x[i]", "`N` is declared twice"),
        ("dense @c[N]\ny[i] = x[i]", "`c` is declared but never used"),
        ("output @d[N]\ny[i] = x[i]", "`d` is declared but never used"),
        ("temp @u[N]\nu[i] = x[i]\ny[i] = x[i]", "`u` is declared but never used"),
        ("size @P = 1\ny[i] = x[i]", "`P` is declared but never used"),
        ("size @P = Q\nsize Q = P + 1\ny[i] = x[i + P]", "size `P` cannot be worked out"),
        ("y[i] = @alpha * x[i]", "`alpha` is not declared; declare it as `dense alpha`"),
        ("@half[i] = x[i]\ny[i] = half[i]", "`half` is not declared; declare it as `temp half[...]`"),
        ("size P = @NN\ny[i] = x[i + P]", "`NN` is not declared; did you mean `N`?"),
        ("output D[N, K] like @A\nD[i, k] = v[k]", "`D[N, K]` must have the sizes of `A[N, N]`"),
    ]);
}

#[test]
fn an_operand_that_is_used_against_its_kind_is_told_the_right_kind() {
    let unwritten = "is read before any statement has written it; declare it as `inout`";
    assert_refusals(&[
        ("@x[i] = b[i]", "`x` stands on the left side, so it must be declared as `output`, `inout` or `temp`"),
        ("@A[i, k] = x[k]", "`A` stands on the left side"),
        ("inout @u[N]\ny[i] = u[i]", "`u` is never written; declare it as `dense`"),
        ("@y[i] += x[i]", &format!("`y` {unwritten}")),
        ("y[i] = x[i] + @y[i - 1]", &format!("`y` {unwritten}")),
        ("y[i] = @t[i]\nt[i] = x[i]", &format!("`t` {unwritten}")),
    ]);
}

#[test]
fn a_wrong_index_is_refused_where_it_stands() {
    assert_refusals(&[
        ("y[i] = @A[i] * x[k]", "`A` is declared with 2 indices, and used with 1"),
        ("y[i] = A[i, k] * v[@k]", "index `k` runs over K here, but over N before"),
        ("sparse B[N, K]\ny[i] = B[i, @i]", "index `i` runs over K here, but over N before"),
        ("y[@j] = A[i, k] * x[k]", "index `j` of the output does not appear"),
        ("y[i] = A[i, k] * x[k + @l]", "`l` is not a size, and as an index it has no extent"),
        ("y[i] = sum[@k](x[i + k])", "`k` is not a size, and as an index it has no extent"),
        ("y[@none] = x[none]", "index `none` needs another name"),
        ("y[a] = A[a, b_c] * x[@a_b] * W[b_c, c]", "index `a_b` needs another name"),
        ("y[i] = x[i] + x[N - 1] + x[@N]", "`N` is a size, and `N` alone would read past the end"),
        ("y[i] = x[i] - x[@-1]", "a negative subscript would always read zero"),
        ("y[i] = sum[@i](x[i])", "index `i` already has a meaning here"),
        ("s = sum[k, @k](x[k])", "index `k` already has a meaning here"),
        ("y[i] = W[i, k] * sum[@k](x[k])", "index `k` already has a meaning here"),
    ]);
}

#[test]
fn a_wrong_call_is_refused_with_the_right_form() {
    assert_refusals(&[
        ("y[i] = @exp(x[i], 2)", "`exp` takes 1 argument, and is given 2"),
        ("y[i] = @where(x[i], 1)", "`where` takes 3 arguments, and is given 2"),
        ("s = @sum[k](x[k], 1)", "`sum[...]` takes 1 argument, and is given 2"),
        ("s = @sum(x[k])", "`sum` needs the indices that it reduces, as in `sum[k](x[k])`"),
        ("s = @max(x[k])", "`max` needs the indices that it reduces, as in `max[k](x[k])`"),
        ("s = sum[@k + 1](x[k])", "expected the name of an index"),
        ("s = @prod[k](x[k])", "`prod` is not a reducer: those are `sum`, `min` and `max`"),
    ]);
    refusal("y[i] = @x[i](b[i] + 1)", "`x` is an operand; to multiply, write `*` before the bracket");
    refusal("y[i] = @sqr(x[i])", "`sqr` is not a function. The functions are min, max, abs, sqrt, ");
}

/// An invalid program, the start of its message, the spelling that the message suggests, and a program that has it.
const UNSUPPORTED: &[[&str; 4]] = &[
    [
        "y[i] = @A[i, k] * A[k, l] * x[l]",
        "visiting the stored entries at two different sets of indices",
        "sum[k](A[i, k] * sum[l](A[k, l] * x[l]))",
        "y[i] = {}",
    ],
    ["sparse @B[N]\ny[i] = B[i]", "a sparse operand of this shape", "sparse T[I, J, K]", "{}\ns = T[i, j, k]"],
    [
        "inout @E[N, N] like A\nE[i, k] += A[i, k]",
        "this use of `like`",
        "D[i, j] = A[i, j] * x[i]",
        "output D[N, N] like A\n{}",
    ],
    ["output D[N] like @x\nD[i] = x[i]", "this use of `like`", "D[i, j] = A[i, j] * x[i]", "output D[N, N] like A\n{}"],
    [
        "output D[N, N] like A\nD[i, j] = @A[j, i]",
        "reading the sparse operand at other indices",
        "D[i, j] = A[i, j] * x[i]",
        "output D[N, N] like A\n{}",
    ],
    ["y[i] = A[i, @k + 1] * x[k]", "a shifted, fixed or repeated index", "x[2*i + k - 1]", "y[i] = A[i, k] * {}"],
    ["y[@i + 1] = x[i]", "a shifted, fixed or repeated index", "x[2*i + k - 1]", "Y[i, k] = {}"],
    ["Y[i, @i] = x[i]", "a shifted, fixed or repeated index", "x[2*i + k - 1]", "Y[i, k] = {}"],
    ["Y[i, k] = x[@k * i]", "the product of the indices `k` and `i`", "I[c, y*S + r - P]", STRIDED],
    ["y[i] = x[@i / 2]", "dividing an index", "I[c, y*S + r - P]", STRIDED],
    ["y[i] = A[i, k] * v[@k * N]", "a stride that depends on the sparse operand's sizes", "I[c, y*S + r - P]", STRIDED],
    ["y[i] = x[@i % N + 1]", "this use of `%`", "u[(i + 1) % N]", "dense u[N]\ny[i] = {}"],
    ["size P = @N % 2\ny[i] = x[i + P]", "this use of `%`", "u[(i + 1) % N]", "dense u[N]\ny[i] = {}"],
    ["y[i] = @i * x[i]", "an index as a number", "dense position[N]", "{}\ny[i] = position[i] * x[i]"],
    ["y[i] = x[i] @% 2", "this use of `%`", "u[(i + 1) % N]", "dense u[N]\ny[i] = {}"],
    [
        "y[i] = sum[k @< i](A[i, k] * x[k])",
        "a condition on an index",
        "sum[k](where(at[k] < at[i], A[i, k] * x[k], 0))",
        "dense at[N]\ny[i] = {}",
    ],
    ["y[i] = x[b@[i]]", "an element as a subscript", "A[i, k] * x[k]", "y[i] = {}"],
    ["@for i: y[i] = x[i]", "a `for` loop", "b[i] / A[i, i]", "y[i] = {}"],
    ["y[i] = @1e20 * 1e20 * x[i]", "a constant, or a product of", "dense alpha", "{}\ny[i] = alpha * x[i]"],
    ["y[i] = x[i] + @1e-31", "a constant, or a product of", "dense alpha", "{}\ny[i] = x[i] + alpha"],
];
/// The index `y` of the suggested subscript also declares the output `y`, so this program writes that too.
const STRIDED: &str = "dense I[N, K]\nsize S = 2\nsize P = 1\nY[c, y] = x[r] * {}\ny[i] = x[i]";

#[test]
fn an_unsupported_construct_is_refused_with_a_spelling_that_works() {
    for &[marked_body, cause, spelling, template] in UNSUPPORTED {
        let message = refusal(marked_body, cause);
        assert!(message.contains(" is not supported") && message.contains(spelling), "{marked_body}\n{message}");
        kernel(&template.replace("{}", spelling));
    }
    refusal("sparse @B[N, N]\ny[i] = A[i, k] + B[i, k]", "a second sparse operand is not supported");
}

#[test]
fn a_program_is_accepted_up_to_each_limit_and_refused_beyond_it() {
    // A dense statement counts once, and a sparse sum goes through the sparse operand once.
    for (statement, limit, cause) in [
        ("y[i] = x[i]\n", 128, "a program with more than 128 statements and reductions"),
        ("y[i] = A[i, k]\n", 12, "a program that goes through the sparse operand more than 12 times"),
    ] {
        let at_limit = statement.repeat(limit);
        kernel(&at_limit);
        refusal(&format!("{at_limit}{MARK}{statement}"), cause);
    }
    let product = |indices: usize| Vec::from_iter((0..indices).map(|number| format!("x[i{number}]"))).join(" * ");
    kernel(&format!("s = {}", product(10)));
    refusal(&format!("{MARK}s = {}", product(11)), "a term with more than 10 indices");
}

#[test]
fn a_deeply_nested_formula_or_expression_is_refused() {
    for opening in ["(", "i+", "-"] {
        let message = error(&format!("y[i] = x[{}i]", opening.repeat(9000)));
        assert!(message.starts_with("expected a shorter formula"), "{opening}");
    }
    for opening in ["(", "-", "exp(", "2 ** ", "sum[k]("] {
        let message = error(&format!("y[i] = {}x[i]", opening.repeat(9000)));
        assert!(message.starts_with("expected an expression that is less deeply nested"), "{opening}");
    }
}

#[test]
fn corrupted_text_parses_or_gives_an_error_that_names_the_file() {
    let mut rng = SeededRng::seed_from_u64(3);
    let alphabet: Vec<char> = "ikAxytzN[],=*+-/%<>()#\n 09.é".chars().collect();
    let valid = program(
        "temp E[N, N] like A
E[i, k] = exp(2 * A[i, k] - x[(k + 1) % N])
t[i] = max[k](E[i, k]) / A[i, i]
z[i] += where(t[i] > 0, t[i] ** 2, 1) + A[i, k] * x[k]",
    );
    Kernel::parse("k.ft", &valid).unwrap();
    for _ in 0..5000 {
        let mut text: Vec<char> = valid.chars().collect();
        for _ in 0..rng.random_range(1..3) {
            let position = rng.random_range(0..text.len());
            text[position] = alphabet[rng.random_range(0..alphabet.len())];
        }
        match Kernel::parse("k.ft", &text.iter().collect::<String>()) {
            Ok(kernel) => assert!(!kernel.id().is_empty()),
            Err(error) => assert!(error.to_string().contains("k.ft:")),
        }
    }
}
