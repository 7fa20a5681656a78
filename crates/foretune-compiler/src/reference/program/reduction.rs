//! Prints reductions. Each is evaluated once, into an array over its free indices or where those are defined.

use super::expression::{Traits, Value, product_in_sum, sum};
use super::scope::{Extent, Scope};
use super::{Arithmetic, Printer, SUMMATION_ROUNDINGS};
use crate::compute::{Expression, Formula, Reducer, Reduction, Tree};
use crate::instance::ENTRIES;
use crate::reference::loops::AccessCounts;

/// A reduction gets no array that is longer than this, unless one of the program's tensors is as long.
const MAX_ARRAY_LENGTH: f64 = (1 << 24) as f64;

/// The sign that `ft_extremum` takes, or `None` for a sum.
fn extremum_sign(reducer: Reducer) -> Option<i32> {
    match reducer {
        Reducer::Sum => None,
        Reducer::Min => Some(-1),
        Reducer::Max => Some(1),
    }
}

fn identity(reducer: Reducer) -> String {
    extremum_sign(reducer).map_or("ft_exact(0)".to_owned(), |sign| format!("ft_no_extremum({sign})"))
}

impl Printer<'_> {
    pub(super) fn reduction(&mut self, scope: &mut Scope, reduction: &Reduction) -> Value {
        let free = reduction.free_indices();
        let extents = scope.extents_of(&free);
        let mut reduction = reduction.clone();
        reduction.entries.take_if(|entries| scope.entry(&entries.indices).is_some());
        let reduction = self.factored(scope, reduction);

        let lengths = self.instance.kernel.tensors.iter().map(|tensor| self.instance.length(tensor, self.symbols));
        let max_length = MAX_ARRAY_LENGTH.max(lengths.max().unwrap_or(0) as f64);
        if scope.is_sparse_in(&free) || self.volume(&extents) > max_length {
            return self.hoisted(scope, &free, |printer, scope| printer.reduce_in_place(scope, &reduction));
        }
        let is_over_all_indices = extents.len() == scope.extents().count();
        let array = scope.spare_array.take_if(|_| is_over_all_indices).unwrap_or_else(|| self.new_array(&extents));
        let traits = self.reduce_into(&array, &extents, &reduction);
        self.load(&array, &extents, traits)
    }

    /// Reduces into a variable of the scope's innermost level.
    fn reduce_in_place(&mut self, scope: &mut Scope, reduction: &Reduction) -> Value {
        let depth = scope.levels.len();
        let total = self.variable("total");
        let spare_array = scope.spare_array.take();
        self.open(scope, &self.loop_order(&[], reduction), reduction.entries.as_ref());
        scope.levels[depth - 1].before += &format!("ft_number {total} = {};\n", identity(reduction.reducer));
        let (traits, finished) = self.accumulate(scope, &total, &total, reduction);
        let loops = scope.close(depth);
        scope.spare_array = spare_array;
        scope.innermost().before += &loops;
        Value { text: finished.unwrap_or(total), traits }
    }

    /// Reduces into a dense array over the free indices, in a loop nest of its own.
    fn reduce_into(&mut self, array: &str, free: &[Extent], reduction: &Reduction) -> Traits {
        let offset = self.dense_offset(free);
        let element = format!("ft_load({array}, {offset})");
        let total = self.variable("total");
        let mut scope = self.scope_over(&self.loop_order(free, reduction), reduction.entries.as_ref());
        // The total stays in a variable during the loops that do not move to another element.
        let depth = scope.depth_of(&free.iter().map(|(index, _)| index).collect());
        scope.levels[depth].before += &format!("ft_number {total} = {element};\n");
        scope.levels[depth].after += &format!("ft_store({array}, {offset}, {total});\n");
        let (traits, finished) = self.accumulate(&mut scope, &total, &element, reduction);

        let innermost = scope.innermost();
        if innermost.entry_indices.is_empty() && innermost.extents.iter().any(|extent| free.contains(extent)) {
            innermost.pragma = "#pragma GCC ivdep\n".to_owned();
        }
        if scope.levels.get(1).is_some_and(|outermost| free.contains(&outermost.extents[0])) {
            scope.parallelise("");
        } else if depth == 0 && self.may_reorder(reduction) {
            let simd = if scope.levels.len() == 2 { " simd" } else { "" };
            scope.parallelise(&format!("{simd} reduction(+: {total})"));
        }
        self.fill(array, free, &identity(reduction.reducer));
        self.passes += &scope.close(0);
        if let Some(finished) = finished {
            self.fill(array, free, &finished);
        }
        traits
    }

    /// Whether OpenMP can split a reduction. It knows only the addition of plain numbers.
    fn may_reorder(&self, reduction: &Reduction) -> bool {
        self.arithmetic == Arithmetic::Plain && reduction.reducer == Reducer::Sum
    }

    /// The free and then the bound indices, except that the one that is likely to vectorise best comes last.
    fn loop_order(&self, free: &[Extent], reduction: &Reduction) -> Vec<Extent> {
        let written = Vec::from_iter(free.iter().map(|(index, _)| Formula::Index(index.clone())));
        let reads = reduction.body.accesses();
        let rank = |(index, extent): &&Extent| {
            let accesses = reads.iter().map(|access| &access.subscripts[..]).chain([&written[..]]);
            AccessCounts::new(self.instance, accesses, index).rank(self.instance.evaluate(extent, self.symbols))
        };
        let mut order = [free, &reduction.indices].concat();
        let is_dense = |(index, _): &&Extent| reduction.entries.iter().all(|entries| !entries.indices.contains(index));
        // In a dense nest, the first free index stays outermost, so that threads can share it.
        let is_movable = |extent: &&Extent| reduction.entries.is_some() || Some(*extent) != free.first();
        let innermost = order.iter().filter(is_dense).max_by_key(rank).filter(is_movable).cloned();
        order.sort_by_key(|extent| Some(extent) == innermost.as_ref());
        order
    }

    /// Adds the statement that combines a term with `total` to the innermost level. Returns the result's traits, and
    /// the last adjustment if it needs one. That reads the total from `stored`.
    fn accumulate(
        &mut self,
        scope: &mut Scope,
        total: &str,
        stored: &str,
        reduction: &Reduction,
    ) -> (Traits, Option<String>) {
        for index in &reduction.diagonal_indices {
            let depth = scope.depth_of(&[index].into());
            scope.levels[depth].header += &format!("if (!ft_has_diagonal(at_{index}, row_ptr, col_idx)) continue;\n");
        }
        let body = &reduction.body;
        self.work += scope.points() * body.terms().len() as f64;
        let is_sparse = reduction.entries.is_some() || !reduction.diagonal_indices.is_empty();
        let (combined, mut traits) = match extremum_sign(reduction.reducer) {
            None => {
                let Value { text, mut traits } = self.summand(scope, body);
                traits.roundings += SUMMATION_ROUNDINGS;
                // A kernel may multiply a sum of nothing by a negative factor that it has taken out.
                traits.has_positive_zero |= matches!(body, Tree::Call(..));
                traits.may_repeat |= reduction.indices.iter().any(|(index, _)| !body.free_indices().contains(index));
                (format!("ft_add({total}, {text})"), traits)
            }
            Some(sign) => {
                let Value { text, traits } = self.expression(scope, body);
                let combined = format!("ft_extremum({total}, {text}, {sign}, {})", traits.roundings);
                // The bound on an inexact extremum is itself rounded.
                let roundings = traits.roundings + usize::from(traits.roundings > 0);
                let may_be_extreme = traits.may_be_extreme || is_sparse || self.volume(&reduction.indices) == 0.0;
                (combined, Traits { roundings, may_be_extreme, may_repeat: true, has_positive_zero: false })
            }
        };
        let innermost = scope.innermost();
        let is_bound = |extent: &Extent| reduction.indices.contains(extent);
        if self.may_reorder(reduction) && innermost.entry_indices.is_empty() && innermost.extents.iter().any(is_bound) {
            innermost.pragma = format!("#pragma omp simd reduction(+: {total})\n");
        }
        innermost.before += &format!("{total} = {combined};\n");
        let finished = self.finished(stored, reduction, traits);
        // Every empty row gives the same result.
        traits.may_repeat |= is_sparse;
        (traits, finished)
    }

    fn summand(&mut self, scope: &mut Scope, body: &Expression) -> Value {
        let mut terms = Vec::new();
        for term in body.terms() {
            terms.push(match term.split_coefficient().1 {
                [] | [_] => self.expression(scope, term),
                _ => product_in_sum(self.expressions(scope, term.factors())),
            });
        }
        if terms.len() == 1 { terms.remove(0) } else { sum(terms) }
    }

    /// The reduction's value, if its total needs a last adjustment.
    fn finished(&mut self, total: &str, reduction: &Reduction, traits: Traits) -> Option<String> {
        if self.arithmetic != Arithmetic::Bounded {
            return None;
        }
        let roundings = traits.roundings;
        if let Some(sign) = extremum_sign(reduction.reducer) {
            return Some(format!("ft_finish_extremum({total}, {sign}, {roundings})"));
        }
        let terms = self.term_count(reduction);
        Some(format!("ft_finish_sum({total}, {terms}, {}, {roundings})", u8::from(traits.may_repeat)))
    }

    /// A C expression for a bound on the number of terms that one element reduces.
    fn term_count(&mut self, reduction: &Reduction) -> String {
        let sparse_indices = reduction.entries.as_ref().map_or(&[][..], |entries| &entries.indices);
        let mut count = match sparse_indices.iter().position(|index| !reduction.binds(index)) {
            _ if !sparse_indices.iter().any(|index| reduction.binds(index)) => "1.0".to_owned(),
            None => format!("(double){ENTRIES}"),
            Some(mode) => {
                let starts = self.workspace.slice_starts(mode);
                format!("(double)({starts}[at_{0} + 1] - {starts}[at_{0}])", sparse_indices[mode])
            }
        };
        for (_, extent) in reduction.indices.iter().filter(|(index, _)| !sparse_indices.contains(index)) {
            count += &format!(" * {}", self.instance.bind(extent).in_c());
        }
        count
    }
}
