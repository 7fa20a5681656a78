//! The loops that a user would write first: threaded, with `omp simd` on the innermost loop and no bounds check in it.
//!
//! With the default [`LoopSchedule`] they are the control of a sum of products on the CPU. Stored times are ratios to the
//! control's, so this text must not change.

use foretune_core::CFunction;

use super::function::control_function;
use super::loops::{BoundsCheck, PlainLoops, loop_header};
use super::schedule::LoopSchedule;
use super::sum_of_products::Term;
use crate::compute::{Access, Formula};
use crate::target::names::argument_name;
use crate::target::support::{literal, real};

/// A parallel loop that is also innermost is split into about this many chunks, each of which is a SIMD loop.
const TARGET_CHUNKS: usize = 8;
/// The bounds on the iterations in such a chunk.
const MIN_CHUNK: usize = 64;
const MAX_CHUNK: usize = 1024;

const PRELUDE: &str = "#ifndef __clang__
#pragma GCC optimize(\"no-loop-unroll-and-jam\")
#endif
/* Narrows a range to where 0 <= step * index + rest < size. */
static inline void ft_narrow(long *low, long *high, long step, long rest, long size) {
    if (step < 0) step = -step, rest = size - 1 - rest;
    long first = rest >= 0 ? 0 : step ? (step - 1 - rest) / step : *high;
    long end = rest >= size ? 0 : step ? (size - rest + step - 1) / step : *high;
    if (first > *low) *low = first < *high ? first : *high;
    if (end < *high) *high = end > *low ? end : *low;
}";

pub(super) struct ThreadedLoops {
    pub function: CFunction,
    /// The extent of the parallel loop over the output, if there is one. That loop stops early at `control_rows`.
    pub parallel_extent: Option<usize>,
}

pub(super) fn threaded(plain: PlainLoops<'_>, schedule: &LoopSchedule) -> ThreadedLoops {
    let PlainLoops { instance, kernel, .. } = plain;
    let parallel_loop = parallel_loop(&plain);
    let printer = Printer { plain, schedule, parallel_index: parallel_loop.as_ref().map(|(index, _)| *index) };

    let (addends, sums): (Vec<&Term>, Vec<&Term>) = kernel.terms.iter().partition(|term| kernel.is_addend(term));
    // A kernel with no addends starts from zero. This term supplies the loops that do so.
    let zero = Term { coefficient: 0.0, sparse: None, factors: Vec::new(), summed: Vec::new() };
    let mut body = match sums[..] {
        [only] if addends.is_empty() && printer.writes_each_output_once(only) => printer.sum(only, "="),
        _ => {
            let mut body = printer.initialisation(addends.first().copied().unwrap_or(&zero), &addends);
            body.extend(sums.iter().map(|term| printer.sum(term, "+=")));
            body
        }
    };
    if let Some((index, extent)) = &parallel_loop {
        body = printer.in_parallel_loop(index, extent, &body);
    }
    ThreadedLoops {
        function: control_function(instance, PRELUDE, &body),
        parallel_extent: parallel_loop.map(|(_, extent)| printer.plain.trip_count(&extent) as usize),
    }
}

/// Chooses the output index that threads share, and returns it with its bound extent. It must be the row index of every
/// sparse term, and preferably has more than one iteration.
fn parallel_loop<'a>(plain: &PlainLoops<'a>) -> Option<(&'a String, Formula)> {
    let kernel = plain.kernel;
    let can_be_outermost = |index: &String| {
        kernel.terms.iter().all(|term| kernel.sparse_indices(term).first().is_none_or(|row| row == index))
    };
    let candidates = || {
        let modes = kernel.indices.iter().zip(&kernel.output.sizes).filter(|(index, _)| can_be_outermost(index));
        modes.map(|(index, size)| (index, plain.instance.bind(size)))
    };
    candidates().find(|(_, extent)| plain.trip_count(extent) > 1).or_else(|| candidates().next())
}

/// The header of a loop other than the innermost. It ends with an opening brace.
struct OuterLoop {
    header: String,
    is_over_output: bool,
}

/// The index of the innermost loop, with its bounds as C expressions.
struct InnerLoop<'a> {
    index: &'a String,
    start: String,
    end: String,
}

struct Printer<'a> {
    plain: PlainLoops<'a>,
    schedule: &'a LoopSchedule,
    /// The output index that threads share. In the C text, one chunk of it runs from `from` up to `to`.
    parallel_index: Option<&'a String>,
}

impl<'a> Printer<'a> {
    fn is_output_index(&self, index: &String) -> bool {
        self.plain.kernel.indices.contains(index)
    }

    /// The start and the end of the loop over an index.
    fn bounds(&self, index: &String, extent: &str) -> [String; 2] {
        if Some(index) == self.parallel_index { ["from", "to"] } else { ["0", extent] }.map(String::from)
    }

    fn inner_index(&self, term: &'a Term) -> Option<&'a String> {
        let mut indices = self.plain.kernel.dense_extents(term).map(|(index, _)| index);
        let scheduled = indices.find(|index| Some(*index) == self.schedule.inner_index.as_ref());
        scheduled.or_else(|| self.plain.best_inner_index(term))
    }

    fn inner_loop(&self, term: &'a Term) -> Option<InnerLoop<'a>> {
        let index = self.inner_index(term)?;
        let dense_loop = self.plain.dense_loops(term).into_iter().find(|dense_loop| dense_loop.index == index)?;
        let [start, end] = self.bounds(index, &dense_loop.extent.in_c());
        Some(InnerLoop { index, start, end })
    }

    /// All of a term's loops except the innermost dense one, from the outside in.
    fn outer_loops(&self, term: &'a Term) -> Vec<OuterLoop> {
        let instance = self.plain.instance;
        let over = |index: &String, extent: &str| {
            let [start, end] = self.bounds(index, extent);
            OuterLoop { header: loop_header(index, &start, &end) + "{", is_over_output: self.is_output_index(index) }
        };
        let mut loops = Vec::new();
        let sparse_indices = self.plain.kernel.sparse_indices(term);
        if let Some((row, others)) = sparse_indices.split_first() {
            loops.push(over(row, instance.sparse_extent_symbols()[0]));
            loops.push(OuterLoop {
                header: self.plain.entry_loop_header(sparse_indices),
                is_over_output: others.iter().any(|index| self.is_output_index(index)),
            });
        }
        let inner_index = self.inner_index(term);
        let mut dense_loops = self.plain.dense_loops(term);
        dense_loops.retain(|dense_loop| Some(dense_loop.index) != inner_index);
        if self.schedule.has_reductions_outside {
            dense_loops.sort_by_key(|dense_loop| {
                (Some(dense_loop.index) != self.parallel_index, self.is_output_index(dense_loop.index))
            });
        }
        loops.extend(dense_loops.iter().map(|dense_loop| over(dense_loop.index, &dense_loop.extent.in_c())));
        loops
    }

    /// Whether a term's loops finish each output's sum in a variable, so that the output needs no initialisation.
    fn writes_each_output_once(&self, term: &'a Term) -> bool {
        let kernel = self.plain.kernel;
        let scatters = !kernel.has_sparse_output
            && kernel.sparse_indices(term).iter().skip(1).any(|index| self.is_output_index(index));
        let is_inner_over_output = self.inner_index(term).is_some_and(|index| self.is_output_index(index));
        let are_reductions_inside = self.outer_loops(term).is_sorted_by_key(|outer| !outer.is_over_output);
        !scatters && !is_inner_over_output && are_reductions_inside
    }

    fn in_parallel_loop(&self, index: &String, extent: &Formula, body: &str) -> String {
        let is_innermost = self.plain.kernel.terms.iter().any(|term| self.inner_index(term) == Some(index));
        let (chunk, chunk_end) = if is_innermost {
            let trip_count = self.plain.trip_count(extent) as usize;
            let chunk = (trip_count / TARGET_CHUNKS).next_power_of_two().clamp(MIN_CHUNK, MAX_CHUNK);
            (chunk, format!("from + {chunk} < control_rows ? from + {chunk} : control_rows"))
        } else {
            (1, "from + 1".to_owned())
        };
        let omp_schedule = if self.schedule.is_dynamic { "dynamic, 64" } else { "static" };
        let extent = extent.in_c();
        format!(
            "    if (control_rows > {extent}) control_rows = {extent};
#pragma omp parallel for schedule({omp_schedule})
    for (int64_t from = 0; from < control_rows; from += {chunk}) {{
    int64_t to = {chunk_end};
{body}    }}
"
        )
    }

    /// Declares `low` and `high`, which bound the iterations of the innermost loop where `terms` read in bounds.
    fn in_bounds_range(&self, inner: &InnerLoop<'_>, terms: &[&Term]) -> String {
        let mut text = format!("long low = {}, high = {};\n", inner.start, inner.end);
        let zero_inner_index =
            |leaf: &Formula| Some(if leaf.index() == Some(inner.index) { Formula::Number(0) } else { leaf.clone() });
        for term in terms {
            let checks = term.factors.iter().flat_map(|factor| self.plain.bounds_checks(factor, term));
            for BoundsCheck { subscript, size } in checks {
                let affine_form = subscript.stride(inner.index).zip(subscript.substitute(&zero_inner_index));
                let (stride, offset) = affine_form.expect("the instance has bounded every subscript");
                text += &format!("ft_narrow(&low, &high, {stride}, {}, {});\n", offset.in_c(), size.in_c());
            }
        }
        text
    }

    fn output_element(&self) -> String {
        format!("{}[{}]", argument_name(&self.plain.kernel.output), self.plain.output_offset())
    }

    /// The product of a term's coefficient, its sparse value if it has one, and `reads`.
    fn product(&self, term: &Term, reads: impl Iterator<Item = String>) -> String {
        let coefficient = literal(term.coefficient, self.plain.instance.dtype);
        let sparse_value = term.sparse.as_ref().map(|_| "values[entry]".to_owned());
        Vec::from_iter([coefficient].into_iter().chain(sparse_value).chain(reads)).join(" * ")
    }

    /// Sets each output element to the sum of the `addends`, in the loops of `lead_term`.
    fn initialisation(&self, lead_term: &'a Term, addends: &[&Term]) -> String {
        let assignment = |read: &dyn Fn(&Access, &Term) -> String| {
            let product = |term: &&Term| self.product(term, term.factors.iter().map(|factor| read(factor, term)));
            let products = Vec::from_iter(addends.iter().map(product));
            let value = if products.is_empty() { "0".to_owned() } else { products.join(" + ") };
            format!("{} = {value};\n", self.output_element())
        };
        let guarded = assignment(&|access, term| self.plain.guarded_read(access, term));
        let Some(inner) = self.inner_loop(lead_term) else { return nested(&self.outer_loops(lead_term), &guarded) };
        // The iterations at either end are peeled, so that the SIMD loop between them needs no bounds checks.
        let body = [
            self.in_bounds_range(&inner, addends),
            loop_header(inner.index, &inner.start, "low") + &guarded,
            loop_header(inner.index, "high", &inner.end) + &guarded,
            "#pragma omp simd\n".to_owned(),
            loop_header(inner.index, "low", "high") + &assignment(&|access, _| self.plain.read(access)),
        ];
        nested(&self.outer_loops(lead_term), &body.concat())
    }

    /// The loop nest of a term that is not an addend. `operator` is `=` or `+=`, and applies a finished sum to the
    /// output.
    fn sum(&self, term: &'a Term, operator: &str) -> String {
        let outer_loops = self.outer_loops(term);
        let output = self.output_element();
        let real = real(self.plain.instance.dtype);
        // A scalar output has no parallel loop around this nest, so the outermost reduction loop is the parallel one.
        let is_scalar_output = self.plain.kernel.indices.is_empty();
        let guarded_read = |factor| self.plain.guarded_read(factor, term);

        let reduction_body = match self.inner_loop(term) {
            None => format!("sum += {};\n", self.product(term, term.factors.iter().map(guarded_read))),
            Some(inner) => {
                let (varying, invariant): (Vec<&Access>, Vec<&Access>) = term
                    .factors
                    .iter()
                    .partition(|factor| factor.subscripts.iter().any(|subscript| subscript.has_index(inner.index)));
                let hoisted = self.product(term, invariant.into_iter().map(guarded_read));
                let preheader = format!("{}{real} factor = {hoisted};\n", self.in_bounds_range(&inner, &[term]));
                let header = loop_header(inner.index, "low", "high");
                let reads = Vec::from_iter(varying.into_iter().map(|factor| self.plain.read(factor)));
                if self.is_output_index(inner.index) {
                    let factors: String = reads.iter().map(|read| format!(" * {read}")).collect();
                    let body = format!("{preheader}#pragma omp simd\n{header}{output} += factor{factors};\n");
                    return nested(&outer_loops, &body);
                }
                let parallel = if is_scalar_output && outer_loops.is_empty() { "parallel for " } else { "" };
                let pragma = format!("#pragma omp {parallel}simd reduction(+: own)");
                let product = reads.join(" * ");
                format!("{preheader}{real} own = 0;\n{pragma}\n{header}own += {product};\nsum += factor * own;\n")
            }
        };

        let first_reduction = outer_loops.iter().rposition(|outer| outer.is_over_output).map_or(0, |last| last + 1);
        let (output_loops, reduction_loops) = outer_loops.split_at(first_reduction);
        let mut reduction = nested(reduction_loops, &reduction_body);
        if is_scalar_output && !reduction_loops.is_empty() {
            reduction = reduction.replacen('{', "{\n#pragma omp parallel for reduction(+: sum)\n", 1);
        }
        nested(output_loops, &format!("{real} sum = 0;\n{reduction}{output} {operator} sum;\n"))
    }
}

/// A C block that has `body` inside these loops.
fn nested(loops: &[OuterLoop], body: &str) -> String {
    let headers: String = loops.iter().map(|outer| format!("{}\n", outer.header)).collect();
    format!("{{\n{headers}{body}{}}}\n", "}".repeat(loops.len()))
}
