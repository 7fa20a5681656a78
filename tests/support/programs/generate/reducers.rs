//! Draws explicit and implicit reductions, and the terms whose reads decide what a loop visits.

use super::text::{Text, subscripted};
use super::{DENSE_SIZES, Declared, Generator, Scope};

/// The indices of a new reduction.
struct Binding {
    /// The scope of the reduction's body.
    scope: Scope,
    bound: String,
    /// The reads that give each bound index its extent. Each shares an index with the one before, as in a chain.
    links: Vec<Text>,
    /// The indices that those reads have.
    linked: String,
}

impl Scope {
    fn is_available(&self, index: char) -> bool {
        !self.reserved.contains(index)
    }

    /// Adds the indices of a read that are not yet in scope, and returns them.
    fn bind(&mut self, indices: &str, is_pattern: bool) -> String {
        let bound = indices.replace(|index| self.indices.contains(index), "");
        self.indices += &bound;
        if is_pattern {
            self.pattern = Some(indices.to_owned());
        }
        bound
    }
}

impl Generator<'_> {
    /// Binds indices of the sparse operand, up to `max_dense` others, or both. It returns `None` if it finds none.
    fn binding(&mut self, outer: &Scope, max_dense: usize) -> Option<Binding> {
        let mut binding = Binding { scope: outer.clone(), bound: String::new(), links: vec![], linked: String::new() };
        if !self.sparse_sizes.is_empty()
            && self.chance(0.7)
            && let Some(pattern) = self.new_pattern(outer)
        {
            binding.bound = binding.scope.bind(&pattern, true);
            binding.links.push(self.pattern_read(&pattern));
            binding.linked = pattern;
        }
        let counts = Vec::from_iter(usize::from(binding.bound.is_empty())..=max_dense);
        let count = if binding.bound.is_empty() || self.chance(0.5) { self.pick(&counts) } else { 0 };
        for _ in 0..count {
            let sizes = if self.chance(0.7) { DENSE_SIZES } else { "MKNL" };
            let is_new = |index: char| outer.is_available(index) && !binding.scope.indices.contains(index);
            let choices = self.indices().filter(|&(index, size)| sizes.contains(size) && is_new(index));
            let choices = Vec::from_iter(choices.map(|(index, _)| index));
            if choices.is_empty() {
                continue;
            }
            let previous = binding.bound.chars().last().or(outer.indices.chars().next());
            let mut link = Vec::from_iter(previous.into_iter().chain([self.pick(&choices)]));
            if self.chance(0.25) {
                link.reverse();
            }
            let link = String::from_iter(link);
            binding.bound += &binding.scope.bind(&link, false);
            binding.links.push(self.plain_read(&link));
            binding.linked += &link;
        }
        (!binding.bound.is_empty()).then_some(binding)
    }

    /// Draws indices for the sparse operand, of which at least one is new. Most often another is in scope.
    fn new_pattern(&mut self, outer: &Scope) -> Option<String> {
        let attempts = (0..4).filter_map(|_| self.indices_for(self.sparse_sizes, |index| outer.is_available(index)));
        let count_new = |pattern: &String| pattern.chars().filter(|index| !outer.indices.contains(*index)).count();
        attempts.filter(|pattern| count_new(pattern) > 0).min_by_key(count_new)
    }

    pub(super) fn reducer(&mut self, scope: &Scope, depth: usize) -> Option<Text> {
        let max_dense = self.pick(&[1, 1, 2]);
        let Binding { scope, bound, links, .. } = self.binding(scope, max_dense)?;
        let mut body = links.into_iter().reduce(|left, link| Text::binary(left, self.pick(&["*", "*", "+"]), link))?;
        if self.chance(0.8) {
            body = self.combined(body, &scope, depth);
        }
        if self.chance(0.2) {
            body = self.function_of(body);
        }
        Some(self.reduced(&bound, body))
    }

    /// Most minima and maxima are clamped, so that an empty row does not make every later result infinite.
    fn reduced(&mut self, bound: &str, body: Text) -> Text {
        let name = self.pick(&["sum", "sum", "sum", "min", "max"]);
        let reducer = Text::call(&subscripted(name, bound.chars()), [body]);
        match name {
            "min" if self.chance(0.7) => Text::call("min", [reducer, Text::atom(3)]),
            "max" if self.chance(0.7) => Text::call("max", [reducer, Text::atom(3).negated()]),
            _ => reducer,
        }
    }

    /// Draws a chain of up to five factors that has every index of the left side, and reserves its summed indices.
    pub(super) fn implicit_sum(&mut self, left: &mut Scope) -> Option<Text> {
        let max_dense = self.pick(&[1, 2, 3]);
        let Binding { scope, bound, mut links, linked } = self.binding(left, max_dense)?;
        let missing = left.indices.chars().filter(|index| !linked.contains(*index));
        links.push(self.plain_read(&String::from_iter(bound.chars().last().into_iter().chain(missing))));
        if self.chance(0.3) {
            links.push(self.value(&scope, 1));
        }
        left.reserved = bound;
        links.into_iter().reduce(|product, link| Text::binary(product, "*", link))
    }

    /// Reads a pattern at indices of a dense left side, if it has them. No reducer owns that read.
    pub(super) fn unowned_term(&mut self, left: &Scope) -> Option<Text> {
        let pattern = self.indices_for(self.sparse_sizes, |index| left.indices.contains(index))?;
        let read = (!pattern.is_empty()).then(|| self.pattern_read(&pattern))?;
        Some(if self.chance(0.5) { self.function_of(read) } else { Text::binary(read, "*", self.value(left, 1)) })
    }

    /// Reads a temporary, and reduces over those of its indices that the left side lacks.
    pub(super) fn term_that_reads(&mut self, temporary: &Declared, left: &Scope) -> Text {
        // A pattern read needs an owner here, so it is read at the target's entry or with a new index.
        let indices = match &left.pattern {
            Some(pattern) if temporary.has_pattern => Some(pattern.clone()),
            _ if temporary.has_pattern => self.new_pattern(left),
            _ => self
                .indices_for(&temporary.sizes, |index| left.indices.contains(index))
                .or_else(|| self.indices_for(&temporary.sizes, |index| left.is_available(index))),
        };
        let Some(indices) = indices else { return self.total_of(temporary) };
        let mut scope = left.clone();
        let bound = scope.bind(&indices, temporary.has_pattern);
        let read = self.plain_read_of(temporary, &indices);
        let body = if self.chance(0.6) { self.combined(read, &scope, 0) } else { read };
        if bound.is_empty() { body } else { self.reduced(&bound, body) }
    }

    /// Reduces a whole tensor, over indices that nothing else uses.
    fn total_of(&mut self, tensor: &Declared) -> Text {
        let indices = &"pqr"[..tensor.sizes.len()];
        let read = self.plain_read_of(tensor, indices);
        self.reduced(indices, read)
    }
}
