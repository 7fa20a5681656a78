//! The loops that a user would write first: threaded, with `omp simd` on the innermost, and no test of a range in it.
//!
//! In [`Order::best`] they are the control of every loop nest on the CPU, so their text is frozen: stored ratios refer to it.

use foretune_core::CFunction;

use super::{Plain, control_arguments, function, head};
use crate::instance::Instance;
use crate::language::{Formula, Symbols, Term};
use crate::names::argument_name;
use crate::support::{literal, real};

/// Where the threaded loop is also the innermost, a thread takes at most so many of its steps at a time.
const LONGEST_PIECE: usize = 1024;
/// Along a shorter index vectors gain little, and a long sum may be the better inner loop.
const SHORT: i64 = 32;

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

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Order {
    /// For the terms that have it. The others take their own best.
    inner: Option<String>,
    /// The summed loops stand outside all of the output's but the threaded one.
    sums_outside: bool,
    is_dynamic: bool,
}

impl Order {
    /// As far as the operands' strides tell.
    pub fn best() -> Self {
        Self { inner: None, sums_outside: false, is_dynamic: false }
    }

    /// Those that may be the fastest, each with a few words on it.
    pub fn all(instance: &Instance, symbols: &Symbols) -> Vec<(Self, String)> {
        let (plain, kernel) = (Plain { instance, symbols }, &instance.kernel);
        let heaviest =
            kernel.terms.iter().max_by(|a, b| instance.work(a, symbols).total_cmp(&instance.work(b, symbols)));
        let term = heaviest.expect("an expression has a term");
        let (indices, best) = (plain.dense_indices(term), plain.best_inner(term));
        let is_short = indices.iter().any(|(index, extent)| Some(*index) == best && plain.length(extent) < SHORT);
        let inners = indices.iter().filter(|(index, extent)| {
            let is_long_sum = !kernel.indices.contains(index) && plain.length(extent) >= SHORT;
            Some(*index) == best || plain.strides(term, index)[0] > 0 || (is_short && is_long_sum)
        });
        let mut orders = Vec::new();
        for inner in inners.map(|(index, _)| Some((*index).clone())).chain(best.is_none().then_some(None)) {
            let is_output = inner.as_ref().is_some_and(|own| kernel.indices.contains(own));
            let may_swap = is_output && kernel.indices.len() > 2 && !term.summed.is_empty();
            let about = inner.as_ref().map_or("over the entries".to_owned(), |own| format!("{own} innermost"));
            let mut add = |sums_outside, is_dynamic, more: &str| {
                orders.push((Self { inner: inner.clone(), sums_outside, is_dynamic }, format!("{about}{more}")));
            };
            add(false, false, "");
            if may_swap {
                add(true, false, ", sums outside");
            }
            if kernel.sparse.is_some() {
                add(false, true, ", dynamic");
            }
        }
        orders
    }
}

/// The function, and the extent of its threaded loop over outputs if it has one. That loop ends early at `control_rows`.
pub(crate) fn threaded(instance: &Instance, symbols: &Symbols, order: &Order) -> (CFunction, Option<usize>) {
    let kernel = &instance.kernel;
    let leads =
        |index: &&String| kernel.terms.iter().all(|term| kernel.walked(term).first().is_none_or(|row| row == *index));
    let plain = Plain { instance, symbols };
    let leading = || kernel.indices.iter().zip(&kernel.output.sizes).filter(|(index, _)| leads(index));
    let outer = leading().find(|(_, size)| plain.length(&instance.bind(size)) > 1).or_else(|| leading().next());
    let loops = Loops { plain, order, outer: outer.map(|(index, _)| index) };
    let (addends, sums): (Vec<&Term>, Vec<&Term>) = kernel.terms.iter().partition(|term| kernel.is_addend(term));
    let blank = Term { coefficient: 0.0, sparse: None, factors: Vec::new(), summed: Vec::new() };
    let is_alone = addends.is_empty() && sums.len() == 1 && loops.finishes_outputs(sums[0]);
    let start =
        if is_alone { String::new() } else { loops.start(addends.first().copied().unwrap_or(&blank), &addends) };
    let mut body =
        start + &sums.iter().map(|term| loops.sum(term, if is_alone { "=" } else { "+=" })).collect::<String>();

    let mut rows = None;
    if let Some((outer, extent)) = kernel.extents(&blank).find(|(index, _)| Some(*index) == loops.outer) {
        let is_inner = kernel.terms.iter().any(|term| loops.inner(term) == Some(outer));
        let length = loops.plain.length(&instance.bind(extent)) as usize;
        let (step, end) = if is_inner {
            let piece = (length / 8).next_power_of_two().clamp(64, LONGEST_PIECE);
            (piece, format!("from + {piece} < control_rows ? from + {piece} : control_rows"))
        } else {
            (1, "from + 1".into())
        };
        body = format!(
            "#pragma omp parallel for schedule({})\n    for (int64_t from = 0; from < control_rows; from += {step}) {{\n    int64_t to = {end};\n{body}    }}\n",
            if order.is_dynamic { "dynamic, 64" } else { "static" }
        );
        body.insert_str(0, &format!("    if (control_rows > {0}) control_rows = {0};\n", instance.bind(extent).in_c()));
        rows = Some(length);
    }
    (function(instance, &control_arguments(instance), &[], PRELUDE, &body), rows)
}

struct Loops<'a> {
    plain: Plain<'a>,
    order: &'a Order,
    /// The output's index that threads share. A thread has its values `from` to before `to`.
    outer: Option<&'a String>,
}

impl<'a> Loops<'a> {
    fn inner(&self, term: &'a Term) -> Option<&'a String> {
        let wanted =
            self.plain.dense_indices(term).into_iter().find(|(index, _)| Some(*index) == self.order.inner.as_ref());
        wanted.map(|(index, _)| index).or_else(|| self.plain.best_inner(term))
    }

    fn is_output(&self, index: &String) -> bool {
        self.plain.instance.kernel.indices.contains(index)
    }

    fn range(&self, index: &String, extent: &str) -> [String; 2] {
        if Some(index) == self.outer { ["from", "to"] } else { ["0", extent] }.map(String::from)
    }

    /// The heads of all loops but the innermost, each of which opens a brace, and whether each runs over outputs.
    fn heads(&self, term: &'a Term) -> Vec<(String, bool)> {
        let (instance, inner) = (self.plain.instance, self.inner(term));
        let open = |index: &String, extent: &str| {
            let [start, end] = self.range(index, extent);
            (head(index, &start, &end) + "{", self.is_output(index))
        };
        let (walked, mut heads) = (instance.kernel.walked(term), Vec::new());
        if let Some((row, others)) = walked.split_first() {
            heads.push(open(row, instance.modes()[0]));
            heads.push((self.plain.entries(walked), others.iter().any(|index| self.is_output(index))));
        }
        let mut dense = self.plain.dense_indices(term);
        dense.retain(|(index, _)| Some(*index) != inner);
        if self.order.sums_outside {
            dense.sort_by_key(|(index, _)| (Some(*index) != self.outer, self.is_output(index)));
        }
        heads.extend(dense.iter().map(|(index, extent)| open(index, &extent.in_c())));
        heads
    }

    /// Whether every output is reached once, with its whole sum in a variable.
    fn finishes_outputs(&self, term: &'a Term) -> bool {
        let (kernel, heads) = (&self.plain.instance.kernel, self.heads(term));
        let scatters = !kernel.is_like && kernel.walked(term).iter().skip(1).any(|index| self.is_output(index));
        !scatters && self.inner(term).is_none_or(|own| !self.is_output(own)) && heads.is_sorted_by_key(|(_, own)| !own)
    }

    /// Declares `low` and `high`: the innermost loop's range, narrowed to where these terms read within their operands.
    fn narrowed(&self, inner: &String, [start, end]: &[String; 2], terms: &[&Term]) -> String {
        let mut text = format!("long low = {start}, high = {end};\n");
        for (term, access) in terms.iter().flat_map(|term| term.factors.iter().map(move |own| (term, own))) {
            for [own, size] in self.plain.unsafe_subscripts(access, term) {
                let rest = own.substitute(&|leaf| {
                    Some(if leaf.index() == Some(inner) { Formula::Number(0) } else { leaf.clone() })
                });
                let (step, rest) = own.step(inner).zip(rest).expect("the instance has bounded every subscript");
                text += &format!("ft_narrow(&low, &high, {step}, {}, {});\n", rest.in_c(), size.in_c());
            }
        }
        text
    }

    fn inner_range(&self, term: &'a Term) -> Option<(&'a String, [String; 2])> {
        let (inner, extent) =
            self.plain.dense_indices(term).into_iter().find(|(own, _)| Some(*own) == self.inner(term))?;
        Some((inner, self.range(inner, &extent.in_c())))
    }

    fn output(&self) -> String {
        format!("{}[{}]", argument_name(&self.plain.instance.kernel.output), self.plain.output_offset())
    }

    /// The constant, the sparse operand's value, and these reads.
    fn scaled(&self, term: &Term, reads: impl Iterator<Item = String>) -> String {
        let constant = literal(term.coefficient, self.plain.instance.dtype);
        let value = term.sparse.as_ref().map(|_| "values[entry]".to_owned());
        value.into_iter().chain(reads).fold(constant, |product, factor| format!("{product} * {factor}"))
    }

    /// Sets each output to the terms that have no sum. `first` has their loops.
    fn start(&self, first: &'a Term, addends: &[&Term]) -> String {
        let assign = |is_guarded: bool| {
            let read = |own, term| if is_guarded { self.plain.guarded(own, term) } else { self.plain.read(own) };
            let terms = Vec::from_iter(
                addends.iter().map(|term| self.scaled(term, term.factors.iter().map(|own| read(own, term)))),
            );
            format!("{} = {};\n", self.output(), if terms.is_empty() { "0".to_owned() } else { terms.join(" + ") })
        };
        let innermost = self.inner_range(first).map_or(assign(true), |(inner, range)| {
            let edges = head(inner, &range[0], "low") + &assign(true) + &head(inner, "high", &range[1]) + &assign(true);
            format!(
                "{}{edges}#pragma omp simd\n{}{}",
                self.narrowed(inner, &range, addends),
                head(inner, "low", "high"),
                assign(false)
            )
        });
        nested(&self.heads(first), &innermost)
    }

    fn sum(&self, term: &'a Term, operator: &str) -> String {
        let (heads, out, real) = (self.heads(term), self.output(), real(self.plain.instance.dtype));
        let guarded = |wanted: &dyn Fn(&[Formula]) -> bool| {
            Vec::from_iter(
                term.factors.iter().filter(|own| wanted(&own.subscripts)).map(|own| self.plain.guarded(own, term)),
            )
        };
        let range = self.inner_range(term);
        let kept = heads.iter().rposition(|(_, is_output)| *is_output).map_or(0, |last| last + 1);
        let (outside, inside) = heads.split_at(kept);
        let is_scalar = self.plain.instance.kernel.indices.is_empty();
        let innermost = match &range {
            None => format!("sum += {};\n", self.scaled(term, guarded(&|_| true).into_iter())),
            Some((inner, range)) => {
                let varies =
                    |subscripts: &[Formula]| subscripts.iter().flat_map(Formula::indices).any(|own| own == *inner);
                let moving = term.factors.iter().filter(|own| varies(&own.subscripts)).map(|own| self.plain.read(own));
                let opening = format!(
                    "{}{real} factor = {};\n",
                    self.narrowed(inner, range, &[term]),
                    self.scaled(term, guarded(&|own| !varies(own)).into_iter())
                );
                let (head, moving) = (head(inner, "low", "high"), Vec::from_iter(moving));
                if self.is_output(inner) {
                    let product = moving.iter().fold("factor".to_owned(), |product, own| format!("{product} * {own}"));
                    return nested(&heads, &format!("{opening}#pragma omp simd\n{head}{out} += {product};\n"));
                }
                let threads = if is_scalar && heads.is_empty() { "parallel for " } else { "" };
                format!(
                    "{opening}{real} own = 0;\n#pragma omp {threads}simd reduction(+: own)\n{head}own += {};\nsum += factor * own;\n",
                    moving.join(" * ")
                )
            }
        };
        let summed = nested(inside, &innermost);
        let summed = if is_scalar && !inside.is_empty() {
            summed.replacen('{', "{\n#pragma omp parallel for reduction(+: sum)\n", 1)
        } else {
            summed
        };
        nested(outside, &format!("{real} sum = 0;\n{summed}{out} {operator} sum;\n"))
    }
}

/// A block with the body inside these loops.
fn nested(heads: &[(String, bool)], body: &str) -> String {
    let opening: String = heads.iter().map(|(head, _)| format!("{head}\n")).collect();
    format!("{{\n{opening}{body}{}}}\n", "}".repeat(heads.len()))
}
