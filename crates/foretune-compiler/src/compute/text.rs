//! Prints a program in the language that it was written in, and derives its identity from that text.

use std::fmt::{self, Display, Formatter};

use foretune_core::digest;

use super::kernel::{Access, Expression, Kernel, Operand, SizeLine, Statement, Tensor, input_dependent_sizes};
use super::tree::Tree;
use crate::reference::SumOfProducts;

impl Kernel {
    /// A hash of what the kernel computes. Comments, layout and default sizes do not affect it.
    pub fn id(&self) -> String {
        if let Some(sum) = SumOfProducts::of(self) {
            return sum.id(self);
        }
        let declare = |tensor: &Tensor| {
            format!("{:?} {tensor} {}", tensor.kind, tensor.pattern.as_ref().map_or("", |pattern| &pattern.operand))
        };
        let input_dependent = input_dependent_sizes(self.sparse(), &self.size_lines);
        let derived_sizes = self.size_lines.iter().filter(|line| input_dependent.contains(&line.name));
        digest(self.tensors.iter().map(declare).chain([self.to_string()]).chain(derived_sizes.map(SizeLine::to_string)))
    }
}

fn joined(items: impl IntoIterator<Item = impl ToString>, separator: &str) -> String {
    Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(separator)
}

fn write_subscripted(f: &mut Formatter<'_>, name: &str, subscripts: &[impl Display]) -> fmt::Result {
    if subscripts.is_empty() { f.write_str(name) } else { write!(f, "{name}[{}]", joined(subscripts, ", ")) }
}

impl Display for Tensor {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write_subscripted(f, &self.name, &self.sizes)
    }
}

impl Display for SizeLine {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{} = {}", self.name, self.formula)
    }
}

impl Display for Access {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write_subscripted(f, &self.tensor.name, &self.subscripts)
    }
}

impl Display for Statement {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{} = {}", self.written(), self.value)
    }
}

/// A kernel prints one statement a line. [`Kernel::id`] hashes this text, so stored datasets depend on it.
impl Display for Kernel {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match SumOfProducts::of(self) {
            Some(sum) => sum.fmt(f),
            None => f.write_str(&joined(&self.statements, "\n")),
        }
    }
}

/// Prints an operand of `*`, `/` or an infix function, in brackets unless it is a single item.
fn primary(expression: &Expression) -> String {
    match expression {
        Tree::Constant(constant) if *constant >= 0.0 => expression.to_string(),
        Tree::Leaf(Operand::Reduce(reduction)) if reduction.indices.is_empty() => primary(&reduction.body),
        Tree::Leaf(_) | Tree::Call(..) => expression.to_string(),
        Tree::Constant(_) | Tree::Sum(_) | Tree::Product(_) | Tree::Reciprocal(_) => format!("({expression})"),
    }
}

/// Prints a term without its sign.
fn magnitude(term: &Expression) -> String {
    let (coefficient, factors) = term.split_coefficient();
    let needs_constant = coefficient.abs() != 1.0 || factors.first().is_none_or(Tree::is_divisor);
    let mut text = if needs_constant { format!("{:?}", coefficient.abs()) } else { String::new() };
    for factor in factors {
        text += &match factor {
            Tree::Reciprocal(divisor) => format!(" / {}", primary(divisor)),
            _ if text.is_empty() => primary(factor),
            _ => format!(" * {}", primary(factor)),
        };
    }
    text
}

impl Display for Expression {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Constant(constant) => write!(f, "{constant:?}"),
            Self::Leaf(Operand::Read(access)) => access.fmt(f),
            Self::Leaf(Operand::Size(size)) => size.fmt(f),
            Self::Leaf(Operand::Reduce(reduction)) if reduction.indices.is_empty() => reduction.body.fmt(f),
            Self::Leaf(Operand::Reduce(reduction)) => {
                let indices = joined(reduction.indices.iter().map(|(index, _)| index), ", ");
                write!(f, "{}[{indices}]({})", reduction.reducer, reduction.body)
            }
            Self::Call(function, arguments) => match function.infix() {
                Some(symbol) => write!(f, "({} {symbol} {})", primary(&arguments[0]), primary(&arguments[1])),
                None => write!(f, "{}({})", function.name, joined(arguments, ", ")),
            },
            Self::Sum(_) | Self::Product(_) | Self::Reciprocal(_) => {
                for (position, term) in self.terms().iter().enumerate() {
                    let sign = match (term.split_coefficient().0 < 0.0, position) {
                        (true, 0) => "-",
                        (true, _) => " - ",
                        (false, 0) => "",
                        (false, _) => " + ",
                    };
                    write!(f, "{sign}{}", magnitude(term))?;
                }
                Ok(())
            }
        }
    }
}
