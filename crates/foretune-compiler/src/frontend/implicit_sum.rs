//! Decides whether a sum that is left implicit has only one reading, and spells out both if it has two.

use super::error::{Cause, SourceError, error_at};
use super::expression_syntax::{ExpressionSyntax, Node};

/// Refuses a top-level term in which one of the `summed` indices could belong to a sum further in.
pub(super) fn check_unambiguous(text: &str, term: &ExpressionSyntax<'_>, summed: &[&str]) -> Result<(), SourceError> {
    let ambiguous = Vec::from_iter(summed.iter().copied().filter(|index| !stands_openly(term, index)));
    let Some(name) = term.free_names().into_iter().find(|name| ambiguous.contains(&name.text)) else { return Ok(()) };
    let outside = format!("sum[{}]({})", summed.join(", "), &text[term.span.clone()]);
    let readings = [with_inner_sums(text, term, &ambiguous), outside].map(|reading| on_one_line(&reading));
    error_at(&name.span, Cause::AmbiguousSum { index: name.text.to_owned(), readings })
}

fn mentions(syntax: &ExpressionSyntax<'_>, index: &str) -> bool {
    syntax.free_names().iter().any(|name| name.text == index)
}

/// Whether the index stands somewhere that is neither a function's argument, nor beside a term that lacks it.
fn stands_openly(syntax: &ExpressionSyntax<'_>, index: &str) -> bool {
    let children = syntax.children();
    let in_some_child = || children.iter().any(|child| stands_openly(child, index));
    match &syntax.node {
        Node::Number(_) | Node::Compare(..) => false,
        Node::Read(_) => mentions(syntax, index),
        Node::Brackets(_) | Node::Negate(_) | Node::Multiply(_) | Node::Power(_) => in_some_child(),
        Node::Add(_) => children.iter().all(|term| mentions(term, index)) && in_some_child(),
        Node::Call(callee, _) => callee.name.text == "sum" && mentions(syntax, index) && in_some_child(),
    }
}

/// The source text, with a sum around each largest part in which some of the indices stand openly.
fn with_inner_sums(text: &str, syntax: &ExpressionSyntax<'_>, indices: &[&str]) -> String {
    let (open, others): (Vec<&str>, Vec<&str>) = indices.iter().partition(|index| stands_openly(syntax, index));
    let mut spelt = String::new();
    let mut copied_to = syntax.span.start;
    for child in syntax.children() {
        spelt += &text[copied_to..child.span.start];
        spelt += &with_inner_sums(text, child, &others);
        copied_to = child.span.end;
    }
    spelt += &text[copied_to..syntax.span.end];
    if open.is_empty() { spelt } else { format!("sum[{}]({spelt})", open.join(", ")) }
}

fn on_one_line(source: &str) -> String {
    let code = source.split(['\n', '\r']).map(|line| line.split('#').next().unwrap_or_default().trim());
    Vec::from_iter(code.filter(|line| !line.is_empty())).join(" ")
}
