//! Prints expressions, and counts the roundings behind each.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use foretune_core::DType;

use super::Printer;
use super::scope::{Extent, Scope};
use crate::compute::function::{Reference, ReferenceFormula};
use crate::compute::{Expression, Function, Operand, Tree};

/// The error of a division in WGSL, which has the least accurate one, in epsilons.
const DIVISION_ROUNDINGS: usize = 3;
/// The roundings that an inexact function counts as. The magnitude takes up any further error.
const FUNCTION_ROUNDINGS: usize = 4;
/// Each squaring doubles the count of roundings, which must fit an `int`. No check is left at this many roundings.
const MAX_ROUNDINGS: usize = 1 << 30;
/// What a call costs the reference, in multiply-adds. It evaluates the function several times, without vectors.
const CALL_WORK: f64 = 60.0;
/// A call is evaluated into an array of its own if that takes at most this fraction of the evaluations.
const MAX_TABULATED_FRACTION: f64 = 0.25;
/// A product of inputs and of constants of these sizes is far from underflow and overflow.
const MODERATE_CONSTANTS: RangeInclusive<f64> = 1e-12..=1e12;

/// What is known of a number before the program runs.
#[derive(Clone, Copy, Default)]
pub(super) struct Traits {
    /// A kernel's error is at most this many epsilons of the number's magnitude.
    pub roundings: usize,
    /// Whether it may be infinite or NaN, or near the limits of the kernel's type. A polynomial in the inputs is not.
    pub may_be_extreme: bool,
    /// Whether many elements may have the same value, which makes the errors of their sum add up.
    pub may_repeat: bool,
    /// Whether it is never -0, however a kernel evaluates it.
    pub has_positive_zero: bool,
}

/// A C expression of the type `ft_number`.
pub(super) struct Value {
    pub text: String,
    pub traits: Traits,
}

impl Traits {
    fn combined(operands: &[Value], roundings: usize) -> Self {
        Self {
            roundings,
            may_be_extreme: operands.iter().any(|operand| operand.traits.may_be_extreme),
            may_repeat: operands.iter().any(|operand| operand.traits.may_repeat),
            has_positive_zero: false,
        }
    }
}

fn most_roundings(operands: &[Value]) -> usize {
    operands.iter().map(|operand| operand.traits.roundings).max().unwrap_or(0)
}

/// Combines the operands from left to right.
fn fold(operands: impl IntoIterator<Item = String>, combine: impl Fn(String, String) -> String) -> String {
    operands.into_iter().reduce(combine).expect("a sum or a product has operands")
}

/// One operation errs by at most half an epsilon, and there is one fewer than there are operands.
fn operation_roundings(operands: &[Value]) -> usize {
    operands.len() / 2
}

fn product_traits(factors: &[Value]) -> Traits {
    let in_factors = factors.iter().fold(0, |sum: usize, factor| sum.saturating_add(factor.traits.roundings));
    Traits::combined(factors, in_factors.min(MAX_ROUNDINGS) + operation_roundings(factors))
}

pub(super) fn sum(terms: Vec<Value>) -> Value {
    let traits = Traits::combined(&terms, most_roundings(&terms) + operation_roundings(&terms));
    let text = fold(terms.into_iter().map(|term| term.text), |left, right| format!("ft_add({left}, {right})"));
    Value { text: if traits.may_be_extreme { format!("ft_settle({text})") } else { text }, traits }
}

fn product(factors: Vec<Value>) -> Value {
    let traits = product_traits(&factors);
    let roundings = traits.roundings;
    let texts = Vec::from_iter(factors.into_iter().map(|factor| factor.text));
    let text = if traits.may_be_extreme {
        format!("ft_product({}, (ft_number[]){{{}}}, {roundings})", texts.len(), texts.join(", "))
    } else {
        fold(texts, |left, right| format!("ft_multiply({left}, {right}, {roundings})"))
    };
    Value { text, traits }
}

/// The product of a term of a sum, which a kernel may factor.
pub(super) fn product_in_sum(factors: Vec<Value>) -> Value {
    let traits = product_traits(&factors);
    let finite = |Value { text, traits }| if traits.may_be_extreme { format!("ft_finite({text})") } else { text };
    let text = fold(factors.into_iter().map(finite), |left, right| format!("ft_multiply_in_sum({left}, {right})"));
    Value { text, traits }
}

impl Printer<'_> {
    pub(super) fn expression(&mut self, scope: &mut Scope, expression: &Expression) -> Value {
        match expression {
            Tree::Constant(constant) => self.constant(*constant),
            Tree::Leaf(Operand::Read(access)) => self.read(scope, access),
            Tree::Leaf(Operand::Size(size)) => Value {
                text: format!("ft_exact((double){})", self.instance.bind(size).in_c()),
                traits: Traits { roundings: 1, has_positive_zero: true, ..Traits::default() },
            },
            Tree::Leaf(Operand::Reduce(reduction)) => self.reduction(scope, reduction),
            Tree::Sum(terms) => sum(self.expressions(scope, terms)),
            Tree::Product(factors) => product(self.expressions(scope, factors)),
            Tree::Reciprocal(divisor) => self.costly(scope, expression, |printer, scope| {
                let Value { text, traits } = printer.expression(scope, divisor);
                let Traits { roundings, has_positive_zero, may_repeat, .. } = traits;
                let text = format!("ft_reciprocal({text}, {roundings}, {})", u8::from(has_positive_zero));
                let roundings = roundings + DIVISION_ROUNDINGS;
                Value { text, traits: Traits { roundings, may_be_extreme: true, may_repeat, has_positive_zero: false } }
            }),
            Tree::Call(function, arguments) => self.costly(scope, expression, |printer, scope| {
                let arguments = printer.expressions(scope, arguments);
                printer.call(function, &arguments)
            }),
        }
    }

    pub(super) fn expressions(&mut self, scope: &mut Scope, expressions: &[Expression]) -> Vec<Value> {
        expressions.iter().map(|expression| self.expression(scope, expression)).collect()
    }

    fn constant(&self, constant: f64) -> Value {
        let is_representable = self.instance.dtype == DType::F64 || f64::from(constant as f32) == constant;
        let may_be_extreme = constant != 0.0 && !MODERATE_CONSTANTS.contains(&constant.abs());
        let text = match constant {
            f64::INFINITY => "ft_non_finite(INFINITY)".to_owned(),
            f64::NEG_INFINITY => "ft_non_finite(-INFINITY)".to_owned(),
            _ if constant.is_nan() => "ft_non_finite(NAN)".to_owned(),
            _ if may_be_extreme => format!("ft_settle(ft_exact({constant:?}))"),
            _ => format!("ft_exact({constant:?})"),
        };
        let roundings = usize::from(!is_representable);
        let has_positive_zero = constant.is_sign_positive();
        Value { text, traits: Traits { roundings, may_be_extreme, may_repeat: false, has_positive_zero } }
    }

    /// Evaluates a call or a division as few times as is easy: into an array, or else in the outermost loop possible.
    fn costly(
        &mut self,
        scope: &mut Scope,
        expression: &Expression,
        print: impl FnOnce(&mut Self, &mut Scope) -> Value,
    ) -> Value {
        let free = expression.free_indices();
        let extents = scope.extents_of(&free);
        let evaluations: f64 = scope.levels[..=scope.depth_of(&free)].iter().map(|level| level.trip_count).product();
        if !scope.is_sparse_in(&free) && self.volume(&extents) < MAX_TABULATED_FRACTION * evaluations {
            let array = self.new_array(&extents);
            let traits = self.tabulate(&array, &extents, expression);
            return self.load(&array, &extents, traits);
        }
        self.hoisted(scope, &free, |printer, scope| {
            let Value { text, traits } = print(printer, scope);
            let name = printer.variable("value");
            printer.work += CALL_WORK * scope.points();
            scope.innermost().before += &format!("ft_number {name} = {text};\n");
            Value { text: name, traits }
        })
    }

    /// Calls `print` without the inner loops that these free indices do not need.
    pub(super) fn hoisted(
        &mut self,
        scope: &mut Scope,
        free: &BTreeSet<&String>,
        print: impl FnOnce(&mut Self, &mut Scope) -> Value,
    ) -> Value {
        let inner_levels = scope.levels.split_off(scope.depth_of(free) + 1);
        let spare_array = scope.spare_array.take_if(|_| !inner_levels.is_empty());
        let value = print(self, scope);
        scope.levels.extend(inner_levels);
        scope.spare_array = scope.spare_array.take().or(spare_array);
        value
    }

    /// The current element of a dense array over these indices.
    pub(super) fn load(&self, array: &str, extents: &[Extent], traits: Traits) -> Value {
        Value { text: format!("ft_load({array}, {})", self.dense_offset(extents)), traits }
    }

    fn call(&mut self, function: &Function, arguments: &[Value]) -> Value {
        let mut traits = Traits { may_be_extreme: true, ..Traits::combined(arguments, most_roundings(arguments)) };
        let with_roundings = |argument: &Value| format!("{}, {}", argument.text, argument.traits.roundings);
        let text = match (&function.reference, arguments) {
            (Reference::Formula(formula), [first, others @ ..]) => {
                self.functions.insert(function.name, rules_in_c(function.name, formula));
                traits.roundings += if formula.error.is_some() { FUNCTION_ROUNDINGS } else { 0 };
                traits.may_repeat |= formula.has_plateau;
                let second = others.first().map_or("ft_exact(0), 0".to_owned(), with_roundings);
                format!("ft_call({}, {}, {second}, {})", function.name, with_roundings(first), traits.roundings)
            }
            (Reference::Selection, [condition, then, otherwise]) => {
                traits.may_repeat = true;
                let condition = with_roundings(condition);
                format!("ft_choose({condition}, {}, {}, {})", then.text, otherwise.text, traits.roundings)
            }
            _ => unreachable!("no statement calls {function:?} with {} arguments", arguments.len()),
        };
        Value { text, traits }
    }
}

/// Defines the C functions that `ft_call` finds by a function's name.
fn rules_in_c(name: &str, ReferenceFormula { value, error, step, .. }: &ReferenceFormula) -> String {
    let error = error.unwrap_or("0");
    format!(
        "static inline ft_wide ft_value_of_{name}(ft_wide a, ft_wide b) {{ return {value}; }}
#ifdef FT_EPSILON
static inline double ft_error_of_{name}(ft_wide a, ft_wide b, ft_wide result) {{ return {error}; }}
static inline double ft_step_of_{name}(ft_wide a, ft_wide b, double error_a, double error_b) {{ return {step}; }}
#endif
"
    )
}
