//! Prints expressions with only the brackets that precedence needs, so that the product's parser is tested too.

use std::fmt;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Precedence {
    Comparison,
    Sum,
    Product,
    Negation,
    Power,
    Atom,
}

/// An expression's text, with the precedence of its outermost operator.
#[derive(Clone)]
pub struct Text {
    text: String,
    precedence: Precedence,
}

impl Text {
    pub fn atom(text: impl ToString) -> Self {
        Self { text: text.to_string(), precedence: Precedence::Atom }
    }

    pub fn call(function: &str, arguments: impl IntoIterator<Item = Self>) -> Self {
        let arguments = Vec::from_iter(arguments.into_iter().map(|argument| argument.text));
        Self::atom(format!("{function}({})", arguments.join(", ")))
    }

    pub fn binary(left: Self, operator: &str, right: Self) -> Self {
        use Precedence::{Atom, Comparison, Negation, Power, Product, Sum};
        let (precedence, least_left, least_right) = match operator {
            "+" | "-" => (Sum, Sum, Product),
            "*" | "/" => (Product, Product, Negation),
            "**" => (Power, Atom, Negation),
            _ => (Comparison, Sum, Sum),
        };
        Self { text: format!("{} {operator} {}", left.operand(least_left), right.operand(least_right)), precedence }
    }

    pub fn negated(self) -> Self {
        Self { text: format!("-{}", self.operand(Precedence::Power)), precedence: Precedence::Negation }
    }

    fn operand(self, least: Precedence) -> String {
        if self.precedence < least { format!("({self})") } else { self.text }
    }
}

impl fmt::Display for Text {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.text)
    }
}

/// Prints `name[a, b]`, or the name alone if there are no subscripts.
pub fn subscripted(name: &str, subscripts: impl IntoIterator<Item = impl ToString>) -> String {
    let subscripts = Vec::from_iter(subscripts.into_iter().map(|subscript| subscript.to_string()));
    if subscripts.is_empty() { name.to_owned() } else { format!("{name}[{}]", subscripts.join(", ")) }
}
