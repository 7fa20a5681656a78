//! The expression as plain loops over the caller's CSR arrays: the reference, and the control.
//!
//! These are written straight from the expression's index names. They use no format, schedule, IR or printer, so that
//! a mistake in those cannot hide from the reference. The control's text is frozen: stored ratios refer to it.

use foretune_core::{CFunction, DType, digest};

use crate::body::argument_name;
use crate::instance::Instance;
use crate::language::{Access, Term};
use crate::support::{CSR_ARGUMENTS, literal, real};

/// Fills `expected` and `magnitude`, in a wider type than the kernel's.
pub(crate) fn reference(instance: &Instance) -> CFunction {
    let plain = Plain(instance);
    let kernel = &instance.kernel;
    let wide = if instance.dtype == DType::F32 { "double" } else { "long double" };
    let out = plain.offset(&kernel.output);
    let add = |term: String| {
        format!(
            "{{ {wide} term = {term}; sum[{out}] += term; magnitude[{out}] += (double)(term < 0 ? -term : term); }}"
        )
    };
    let term = |term: &Term, value: &str| plain.product(format!("({wide}){:?}{value}", term.coefficient), term);
    let every_output = plain.loops(|_| true);
    let addends: String =
        kernel.addends.iter().map(|own| format!("    {every_output}{}\n", add(term(own, "")))).collect();
    let (rows, entries, lanes) = (plain.rows("rows"), plain.entries(), plain.lanes());
    let sparse = add(term(&kernel.product, " * values[entry]"));
    let length = instance.length_in_c(&kernel.output.tensor, "(int64_t)1");
    let (open, close) = match instance.dtype {
        DType::F32 => ("double *sum = expected;".to_owned(), String::new()),
        DType::F64 => (
            format!("long double *sum = calloc({length} + 1, sizeof *sum);\n    if (!sum) return \"out of memory\";"),
            format!("    for (int64_t n = 0; n < {length}; n++) expected[n] = (double)sum[n];\n    free(sum);\n"),
        ),
    };
    let body = format!("    {open}\n{addends}    {rows}{entries}\n        {lanes}{sparse}\n    }}\n{close}");
    plain.function(&[], &["double *restrict expected", "double *restrict magnitude"], "", &body)
}

/// The loop that a user would write first, threaded by rows, over the first `control_rows` of the matrix.
pub(crate) fn control(instance: &Instance) -> CFunction {
    let plain = Plain(instance);
    let kernel = &instance.kernel;
    let out = format!("{}[{}]", argument_name(&kernel.output.tensor), plain.offset(&kernel.output));
    let term =
        |term: &Term, value: &str| plain.product(format!("{}{value}", literal(term.coefficient, instance.dtype)), term);
    let start = kernel.addends.iter().fold("0".to_owned(), |start, own| format!("{start} + {}", term(own, "")));
    let sparse = term(&kernel.product, " * values[entry]");
    let (rows, entries, lanes) = (plain.rows("control_rows"), plain.entries(), plain.lanes());

    let mut options = "\"no-loop-unroll-and-jam\"".to_owned();
    let body = if kernel.is_transposed() {
        // Rows scatter into the same outputs, so the plain loop has one thread.
        format!("    {}{out} = {start};\n    {rows}{entries} {lanes}{out} += {sparse}; }}\n", plain.loops(|_| true))
    } else if instance.lanes() == 1 {
        // The compiler's own gathers are slower than scalar loads.
        options += ", \"no-tree-vectorize\"";
        let row = format!("{} sum = {start}; {entries} sum += {sparse}; }} {out} = sum;", real(instance.dtype));
        format!("#pragma omp parallel for schedule(static)\n    {rows}{lanes}{{ {row} }}\n")
    } else {
        let row = format!("{lanes}{out} = {start}; {entries} {lanes}{out} += {sparse}; }}");
        format!("#pragma omp parallel for schedule(static)\n    {rows}{{ {row} }}\n")
    };
    let output = (format!("{} *restrict", real(instance.dtype)), argument_name(&kernel.output.tensor));
    let pragma = format!("#ifndef __clang__\n#pragma GCC optimize({options})\n#endif\n");
    plain.function(&[("int64_t".to_owned(), "control_rows".to_owned()), output], &[], &pragma, &body)
}

struct Plain<'a>(&'a Instance);

impl Plain<'_> {
    fn offset(&self, access: &Access) -> String {
        let modes = access.indices.iter().zip(&access.tensor.sizes);
        modes.fold("0".to_owned(), |offset, (index, size)| {
            format!("({offset}) * {} + at_{index}", self.0.extent_in_c(size))
        })
    }

    fn product(&self, first: String, term: &Term) -> String {
        let read = |factor: &Access| format!("{}[{}]", argument_name(&factor.tensor), self.offset(factor));
        term.factors.iter().fold(first, |product, factor| format!("{product} * {}", read(factor)))
    }

    /// The heads of loops over the chosen indices of the output.
    fn loops(&self, chosen: impl Fn(&String) -> bool) -> String {
        let output = &self.0.kernel.output;
        let modes = output.indices.iter().zip(&output.tensor.sizes).filter(|(index, _)| chosen(index));
        modes.map(|(index, size)| head(index, &self.0.extent_in_c(size))).collect()
    }

    fn lanes(&self) -> String {
        self.loops(|index| !self.0.kernel.sparse.indices.contains(index))
    }

    fn rows(&self, end: &str) -> String {
        head(&self.0.kernel.sparse.indices[0], end)
    }

    /// Opens a brace, inside which the column is known.
    fn entries(&self) -> String {
        let [row, col] = [0, 1].map(|mode| &self.0.kernel.sparse.indices[mode]);
        format!(
            "for (int64_t entry = row_ptr[at_{row}]; entry < row_ptr[at_{row} + 1]; entry++) {{ int64_t at_{col} = col_idx[entry];"
        )
    }

    /// Wraps a body that takes the matrix, the dense operands, further `named` arguments, and then `unnamed` ones.
    fn function(&self, named: &[(String, String)], unnamed: &[&str], pragma: &str, body: &str) -> CFunction {
        let reals = format!("const {} *restrict", real(self.0.dtype));
        let types = ["int64_t", "int64_t", "const int32_t *restrict", "const int32_t *restrict", &reals];
        let mut arguments: Vec<(String, String)> =
            types.into_iter().zip(CSR_ARGUMENTS).map(|(of, name)| (of.to_owned(), name.to_owned())).collect();
        arguments.extend(self.0.kernel.dense.iter().map(|tensor| (reals.clone(), argument_name(tensor))));
        arguments.extend_from_slice(named);

        let mut declared: Vec<String> = arguments.iter().map(|(of, name)| format!("{of} {name}")).collect();
        declared.extend(unnamed.iter().map(|declaration| (*declaration).to_owned()));
        let passed = declared.iter().enumerate().map(|(position, declaration)| {
            format!("{}arguments[{position}]", if declaration.contains('*') { "" } else { "*(const int64_t *)" })
        });
        let (passed, declared) = (passed.collect::<Vec<_>>().join(", "), declared.join(", "));
        let name = format!("ft_plain_{}", digest([body, &declared]));
        let source = format!(
            "static __attribute__((noinline)) const char *{name}({declared}) {{\n{body}    return 0;\n}}\n\n\
             const char *{name}_entry(void *const *arguments) {{ return {name}({passed}); }}\n"
        );
        CFunction {
            prelude: format!("{pragma}#include <stdint.h>\n#include <stdlib.h>\n").into(),
            source,
            entry: format!("{name}_entry"),
            arguments: arguments.into_iter().map(|(_, name)| name).collect(),
            recipe: None,
        }
    }
}

fn head(index: &str, end: &str) -> String {
    format!("for (int64_t at_{index} = 0; at_{index} < {end}; at_{index}++) ")
}
