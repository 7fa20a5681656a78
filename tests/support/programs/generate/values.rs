//! Draws operators and functions. Most arguments are kept within their function's domain, so that results are finite.

use rand::RngExt;

use super::text::Text;
use super::{Generator, Scope};

/// The chance that an argument is not kept within its function's domain.
const UNGUARDED: f64 = 0.08;

impl Generator<'_> {
    /// Draws an expression that reads at least one tensor.
    pub(super) fn value(&mut self, scope: &Scope, depth: usize) -> Text {
        if depth == 0 {
            return self.read(scope);
        }
        if self.chance(0.35)
            && let Some(reducer) = self.reducer(scope, depth - 1)
        {
            return reducer;
        }
        let first = self.value(scope, depth - 1);
        if self.chance(0.35) { self.function_of(first) } else { self.combined(first, scope, depth - 1) }
    }

    /// Draws an expression, a number or a size.
    fn operand(&mut self, scope: &Scope, depth: usize) -> Text {
        let sizes = Vec::from_iter(self.tensors.iter().flat_map(|tensor| tensor.sizes.chars()));
        match self.rng.random_range(0..20) {
            0 if !sizes.is_empty() => Text::atom(self.pick(&sizes)),
            1..4 => Text::atom(self.pick(&["0.3", "0.5", "1", "2"])),
            _ => {
                let depth = self.rng.random_range(0..=depth);
                self.value(scope, depth)
            }
        }
    }

    /// Combines an expression with one or two new operands.
    pub(super) fn combined(&mut self, given: Text, scope: &Scope, depth: usize) -> Text {
        let mut operands = [given, self.operand(scope, depth)];
        if self.chance(0.3) {
            operands.reverse();
        }
        let [left, right] = operands;
        let comparison = self.pick(&["<", "<=", ">", ">=", "==", "!="]);
        match self.rng.random_range(0..16) {
            0..4 => Text::binary(left, "*", right),
            4..8 => Text::binary(left, self.pick(&["+", "-"]), right),
            8..10 => Text::binary(left, "/", self.positive(right)),
            10..12 => {
                let third = self.chance(0.3).then(|| self.operand(scope, 0));
                Text::call(self.pick(&["min", "max"]), [left, right].into_iter().chain(third))
            }
            12 => Text::binary(left, comparison, right),
            13 => Text::binary(self.positive(left), "**", Text::call("tanh", [right])),
            14 => Text::call("where", [Text::binary(left.clone(), comparison, right), left, self.operand(scope, 0)]),
            _ => Text::call("where", [self.read(scope), left, right]),
        }
    }

    pub(super) fn function_of(&mut self, argument: Text) -> Text {
        match self.rng.random_range(0..12) {
            0 => argument.negated(),
            1..5 => Text::call(self.pick(&["abs", "tanh", "relu"]), [argument]),
            5..7 => Text::call(self.pick(&["sqrt", "log"]), [self.positive(argument)]),
            7..9 if self.chance(UNGUARDED) => Text::call("exp", [argument]),
            7..9 => Text::call("exp", [Text::call("min", [argument, Text::atom(2)])]),
            9 => Text::binary(argument, "**", Text::atom(self.pick(&[2, 2, 3]))),
            10 => Text::binary(argument, "**", Text::atom(2)).negated(),
            _ => {
                let exponent = Text::atom(self.pick(&["0.5", "1", "1.5", "2"]));
                let exponent = if self.chance(0.5) { exponent.negated() } else { exponent };
                Text::binary(self.positive(argument), "**", exponent)
            }
        }
    }

    /// Nearly always wraps an expression so that it is at least a half.
    pub(super) fn positive(&mut self, value: Text) -> Text {
        if self.chance(UNGUARDED) { value } else { Text::binary(Text::call("abs", [value]), "+", Text::atom(0.5)) }
    }
}
