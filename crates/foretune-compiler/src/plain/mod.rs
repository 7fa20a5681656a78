//! The expression as plain loops over the caller's arrays: the reference, and the loops that a user would write first.
//!
//! These are printed straight from the expression's own names and subscripts. They use no format, schedule, IR or
//! printer, so that a mistake in those cannot hide from the reference.

mod threaded;

use foretune_core::{CFunction, DType, digest};

pub(crate) use self::threaded::{Order, threaded};
use crate::instance::{ENTRIES, Instance};
use crate::language::{Access, Formula, Symbols, Term};
use crate::names::argument_name;
use crate::packing::{input_arguments, unpacked};
use crate::support::real;

/// What one core of a current server manages in [`reference`], within a small factor. `long double` has no vectors.
pub(crate) fn reference_products_per_second(dtype: DType) -> f64 {
    match dtype {
        DType::F32 => 2e9,
        DType::F64 => 3e8,
    }
}

/// Fills `expected` and `magnitude`, in a wider type than the kernel's.
pub(crate) fn reference(instance: &Instance, symbols: &Symbols) -> CFunction {
    let (plain, kernel) = (Plain { instance, symbols }, &instance.kernel);
    let (wide, out) = (if instance.dtype == DType::F32 { "double" } else { "long double" }, plain.output_offset());
    let mut body = String::new();
    for term in &kernel.terms {
        // Threads may share only a loop over outputs. The rest of the order is only for speed.
        let (mut indices, walked) = (plain.dense_indices(term), kernel.walked(term));
        let innermost = plain.best_inner(term).filter(|inner| Some(*inner) != kernel.indices.first());
        indices.sort_by_key(|(index, _)| Some(*index) == innermost);
        let first = walked.first().or(indices.first().map(|(index, _)| *index));
        if first.is_some_and(|first| kernel.indices.contains(first)) {
            body += "#pragma omp parallel for\n";
        }
        let rows = walked.first().map(|row| head(row, "0", instance.modes()[0]) + &plain.entries(walked));
        let loops: String = indices.iter().map(|(index, extent)| head(index, "0", &extent.in_c())).collect();
        let (rows, close) = rows.map_or((String::new(), ""), |rows| (rows, " }"));
        let value = if term.sparse.is_some() { " * values[entry]" } else { "" };
        let reads: String = term.factors.iter().map(|own| format!(" * {}", plain.guarded(own, term))).collect();
        body += &format!(
            "    {rows}{loops}{{
        {wide} term = ({wide}){:?}{value}{reads};
        sum[{out}] += term;
        magnitude[{out}] += (double)(term < 0 ? -term : term);
    }}{close}
",
            term.coefficient
        );
    }
    let length = instance.length_in_c(&kernel.output, "(int64_t)1");
    let body = match instance.dtype {
        DType::F32 => format!("    double *restrict sum = expected;\n{body}"),
        DType::F64 => format!(
            "    long double *restrict sum = calloc({length} + 1, sizeof *sum);
    if (!sum) return \"out of memory\";
{body}    for (int64_t n = 0; n < {length}; n++) expected[n] = (double)sum[n];
    free(sum);
"
        ),
    };
    // See `options.h` for this option.
    let prelude = "#ifndef __clang__\n#pragma GCC optimize(\"no-predictive-commoning\")\n#endif";
    function(instance, &[], &["double *expected", "double *restrict magnitude"], prelude, &body)
}

struct Plain<'a> {
    instance: &'a Instance,
    /// They decide only the order of loops.
    symbols: &'a Symbols,
}

impl<'a> Plain<'a> {
    fn offset(&self, sizes: &[Formula], subscripts: impl Iterator<Item = String>) -> String {
        subscripts.zip(sizes).fold("(int64_t)0".to_owned(), |offset, (subscript, size)| {
            format!("({offset}) * {} + {subscript}", self.instance.bind(size).in_c())
        })
    }

    fn output_offset(&self) -> String {
        let kernel = &self.instance.kernel;
        let indices = kernel.indices.iter().map(|index| format!("at_{index}"));
        if kernel.is_like { "entry".to_owned() } else { self.offset(&kernel.output.sizes, indices) }
    }

    fn read(&self, Access { tensor, subscripts }: &Access) -> String {
        let subscripts = subscripts.iter().map(|own| self.instance.bind(own).in_c());
        format!("{}[{}]", argument_name(tensor), self.offset(&tensor.sizes, subscripts))
    }

    /// The subscripts that may leave their range, each with its size.
    fn unsafe_subscripts(&self, access: &Access, term: &Term) -> Vec<[Formula; 2]> {
        let modes = access.subscripts.iter().zip(&access.tensor.sizes);
        let others = modes.filter(|(own, size)| !self.instance.kernel.spans_mode(term, own, size));
        others.map(|(own, size)| [own, size].map(|formula| self.instance.bind(formula))).collect()
    }

    fn guarded(&self, access: &Access, term: &Term) -> String {
        let tests = self.unsafe_subscripts(access, term).into_iter();
        let tests = Vec::from_iter(tests.map(|[own, size]| format!("0 <= {0} && {0} < {1}", own.in_c(), size.in_c())));
        if tests.is_empty() {
            self.read(access)
        } else {
            format!("({} ? {} : 0)", tests.join(" && "), self.read(access))
        }
    }

    /// Those that do not run over the sparse operand, with their extents: the output's, and then the summed ones.
    fn dense_indices(&self, term: &'a Term) -> Vec<(&'a String, Formula)> {
        let kernel = &self.instance.kernel;
        let dense = kernel.extents(term).filter(|(index, _)| !kernel.walked(term).contains(index));
        dense.map(|(index, extent)| (index, self.instance.bind(extent))).collect()
    }

    /// How many operands lie consecutively along an index, and how many are strided.
    fn strides(&self, term: &Term, index: &str) -> [usize; 2] {
        let (kernel, mut counts) = (&self.instance.kernel, [0; 2]);
        let output = Vec::from_iter(kernel.indices.iter().cloned().map(Formula::Index));
        for subscripts in term.factors.iter().map(|own| &own.subscripts).chain([&output]) {
            let steps = Vec::from_iter(subscripts.iter().map(|own| self.instance.bind(own).step(index).unwrap_or(0)));
            if let Some((last, others)) = steps.split_last() {
                let is_strided = others.iter().any(|step| *step != 0);
                counts[usize::from(is_strided)] += usize::from(is_strided || *last == 1);
            }
        }
        counts
    }

    fn length(&self, extent: &Formula) -> i64 {
        extent.value(self.symbols).unwrap_or(0)
    }

    fn best_inner(&self, term: &'a Term) -> Option<&'a String> {
        let merit = |(index, extent): &(&String, Formula)| {
            let [consecutive, strided] = self.strides(term, index).map(|count| count as i64);
            let length = self.length(extent);
            (length > 1, consecutive - 2 * strided - 2 * i64::from(length < 8), length)
        };
        self.dense_indices(term).into_iter().max_by_key(merit).map(|(index, _)| index)
    }

    /// The loop over a row's entries. It opens a brace, inside which their other coordinates are known.
    fn entries(&self, walked: &[String]) -> String {
        let arrays: &[&str] = if walked.len() == 2 { &["col_idx"] } else { &["coord1", "coord2"] };
        let others: String =
            walked[1..].iter().zip(arrays).map(|(own, array)| format!(" int64_t at_{own} = {array}[entry];")).collect();
        format!("for (int64_t entry = row_ptr[at_{0}]; entry < row_ptr[at_{0} + 1]; entry++) {{{others}", walked[0])
    }
}

pub(crate) fn head(index: &str, start: &str, end: &str) -> String {
    format!("for (int64_t at_{index} = {start}; at_{index} < {end}; at_{index}++) ")
}

/// Wraps a body that takes the sparse operand, the dense ones, further `named` arguments, and then `unnamed` ones.
pub(crate) fn function(
    instance: &Instance,
    named: &[(String, String)],
    unnamed: &[&str],
    prelude: &str,
    body: &str,
) -> CFunction {
    let mut arguments = input_arguments(instance);
    arguments.extend(match instance.modes().len() {
        0 => None,
        2 => Some(("int64_t ".to_owned(), ENTRIES.to_owned())),
        _ => Some(("const int32_t *".to_owned(), "row_ptr".to_owned())),
    });
    let reals = format!("const {} *", real(instance.dtype));
    arguments.extend(instance.kernel.dense.iter().map(|tensor| (reals.clone(), argument_name(tensor))));
    arguments.extend_from_slice(named);

    let declare =
        |(of, name): &(String, String)| format!("{of}{}{name}", if of.ends_with('*') { "restrict " } else { "" });
    let declared = Vec::from_iter(arguments.iter().map(declare).chain(unnamed.iter().map(|own| (*own).to_owned())));
    let passed = Vec::from_iter(declared.iter().enumerate().map(|(position, own)| unpacked(own, position))).join(", ");
    let declared = declared.join(", ");
    let name = format!("ft_plain_{}", digest([body, &declared]));
    let source = format!(
        "static __attribute__((noinline)) const char *{name}({declared}) {{\n{body}    return 0;\n}}\n\n\
         const char *{name}_entry(void *const *arguments) {{ return {name}({passed}); }}\n"
    );
    CFunction {
        prelude: format!("{prelude}\n#include <stdint.h>\n#include <stdlib.h>\n").into(),
        source,
        entry: format!("{name}_entry"),
        arguments: arguments.into_iter().map(|(_, name)| name).collect(),
        recipe: None,
    }
}

/// A control's further arguments: how much of its outermost loop it covers, and the output.
pub(crate) fn control_arguments(instance: &Instance) -> [(String, String); 2] {
    let output = (format!("{} *", real(instance.dtype)), argument_name(&instance.kernel.output));
    [("int64_t ".to_owned(), "control_rows".to_owned()), output]
}
