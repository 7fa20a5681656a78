//! Checks one statement, and builds its expression with every sum made explicit.

use std::ops::Range;

use super::arithmetic;
use super::error::{Cause, Limit, SourceError, error_at};
use super::expression_syntax::{ExpressionSyntax, Node};
use super::extents::{Extents, check_loops, infer_extents};
use super::implicit_sum::check_unambiguous;
use super::parse::{Assignment, StatementSyntax, Subscripted, Token};
use super::patterns::{reduction, scatter_open_reads};
use super::scope::{ResolvedAccess, Scope};
use crate::compute::{Expression, Formula, Operand, Reducer, Statement, TensorKind, Tree, function};

struct Checker<'a> {
    scope: &'a Scope<'a>,
    text: &'a str,
    target: ResolvedAccess<'a>,
    reads: Vec<ResolvedAccess<'a>>,
    /// The first mention of each name in a subscript, from the target on.
    names: Vec<&'a Token<'a>>,
}

pub(super) fn check_statement<'a>(
    scope: &'a Scope<'a>,
    text: &'a str,
    syntax: &'a StatementSyntax<'a>,
) -> Result<Statement, SourceError> {
    let target = scope.resolve_target(&syntax.target)?;
    let tensor = target.access.tensor.clone();
    if matches!(tensor.kind, TensorKind::Sparse | TensorKind::Dense) {
        return error_at(&syntax.target.name.span, Cause::NotWritable(tensor.name));
    }
    let subscripts = [&syntax.target].into_iter().chain(syntax.value.reads()).flat_map(|read| &read.subscripts);
    let names = subscripts.flat_map(|subscript| &subscript.names).collect();
    let checker = Checker { scope, text, reads: scope.resolve_reads(&syntax.value)?, target, names };

    let indices = Vec::from_iter(checker.target.access.indices().cloned());
    let extents = Vec::from_iter(indices.iter().cloned().zip(tensor.sizes.iter().cloned()));
    check_loops(&extents, &checker.names, &syntax.target.name.span)?;
    let terms = match &syntax.value.node {
        Node::Add(terms) => terms.iter().map(|(is_subtracted, term)| (*is_subtracted, term)).collect(),
        _ => vec![(false, &syntax.value)],
    };
    let mut checked = Vec::new();
    for (is_subtracted, term) in &terms {
        checked.push(arithmetic::negated_if(*is_subtracted, checker.term(term, &extents)?));
    }
    let has_implicit_sum = terms.iter().any(|(_, term)| !checker.implicit_indices(term, &extents).is_empty());
    if has_implicit_sum && tensor.pattern.is_none() {
        checker.check_no_index_is_missing(&syntax.value)?;
    }

    let old = Expression::from(checker.target.access.clone());
    let right_side = Tree::sum(checked);
    let value = match syntax.assignment {
        Assignment::Plain => right_side,
        Assignment::Add => Tree::sum([old, right_side]),
        Assignment::Subtract => {
            let negated = right_side.terms().iter().map(|term| arithmetic::negated_if(true, term.clone()));
            Tree::sum([old].into_iter().chain(negated))
        }
        Assignment::Multiply => Tree::product([old, right_side]),
        Assignment::Divide => Tree::product([old, arithmetic::reciprocal(right_side)]),
    };
    Ok(Statement { target: tensor, indices, value })
}

fn unsupported_at<T>(span: &Range<usize>, result: Result<T, Limit>) -> Result<T, SourceError> {
    result.or_else(|limit| error_at(span, Cause::Unsupported(limit)))
}

impl<'a> Checker<'a> {
    /// The first mention of each index of a top-level term that neither the left side nor a reducer binds.
    fn implicit_indices(&self, term: &'a ExpressionSyntax<'a>, extents: &Extents) -> Vec<&'a Token<'a>> {
        let mut implicit: Vec<&Token<'_>> = Vec::new();
        for name in term.free_names() {
            let is_known = extents.iter().any(|(index, _)| index == name.text)
                || implicit.iter().any(|seen| seen.text == name.text);
            if self.scope.is_index(name.text) && !is_known {
                implicit.push(name);
            }
        }
        implicit
    }

    /// Beside an implicit sum, an index of the target that the right side lacks is most likely misspelt.
    fn check_no_index_is_missing(&self, value: &ExpressionSyntax<'_>) -> Result<(), SourceError> {
        let mentioned = value.free_names();
        let mut indices = self.target.syntax.subscripts.iter().flat_map(|subscript| &subscript.names);
        match indices.find(|index| mentioned.iter().all(|name| name.text != index.text)) {
            Some(index) => error_at(&index.span, Cause::MissingIndex(index.text.to_owned())),
            None => Ok(()),
        }
    }

    /// Infers the extents of the indices that a sum or a reducer binds around `body`.
    fn bind(
        &self,
        bound: &[&Token<'_>],
        outer: &Extents,
        body: &'a ExpressionSyntax<'a>,
    ) -> Result<Extents, SourceError> {
        let indices = infer_extents(bound, outer, &self.scope.resolve_reads(body)?, &self.reads)?;
        check_loops(&[&outer[..], &indices].concat(), &self.names, &self.target.syntax.name.span)?;
        Ok(indices)
    }

    fn term(&self, syntax: &'a ExpressionSyntax<'a>, extents: &Extents) -> Result<Expression, SourceError> {
        let implicit = self.implicit_indices(syntax, extents);
        let summed = self.bind(&implicit, extents, syntax)?;
        let mut term = self.expression(syntax, &[&extents[..], &summed].concat())?;
        check_unambiguous(self.text, syntax, &Vec::from_iter(implicit.iter().map(|name| name.text)))?;
        if !summed.is_empty() {
            term = unsupported_at(
                &syntax.span,
                arithmetic::scaled_sum(term, |body| reduction(Reducer::Sum, summed, body)),
            )?;
        }
        match self.target.access.entries() {
            None => unsupported_at(&syntax.span, scatter_open_reads(&term)),
            Some(entries) if term.open_entries().iter().all(|open| *open == entries) => Ok(term),
            Some(_) => error_at(&syntax.span, Cause::Unsupported(Limit::LikeIndices)),
        }
    }

    fn expression(&self, syntax: &'a ExpressionSyntax<'a>, extents: &Extents) -> Result<Expression, SourceError> {
        let inner = |child| self.expression(child, extents);
        let expression = match &syntax.node {
            Node::Number(number) => Tree::Constant(*number),
            Node::Read(read) if self.scope.is_size_value(read) => {
                Tree::Leaf(Operand::Size(Formula::Size(read.name.text.to_owned())))
            }
            Node::Read(read) => self.scope.resolve(read)?.access.into(),
            Node::Brackets(child) => inner(child)?,
            Node::Negate(child) => arithmetic::negated_if(true, inner(child)?),
            Node::Add(terms) => {
                let signed =
                    terms.iter().map(|(is_subtracted, term)| Ok(arithmetic::negated_if(*is_subtracted, inner(term)?)));
                Tree::sum(signed.collect::<Result<Vec<_>, _>>()?)
            }
            Node::Multiply(factors) => {
                let factor = |(divides, factor): &'a (bool, _)| {
                    inner(factor).map(|factor| if *divides { arithmetic::reciprocal(factor) } else { factor })
                };
                Tree::product(factors.iter().map(factor).collect::<Result<Vec<_>, _>>()?)
            }
            Node::Power(sides) => arithmetic::power(inner(&sides[0])?, inner(&sides[1])?),
            Node::Compare(operator, sides) => {
                arithmetic::comparison(operator.text, inner(&sides[0])?, inner(&sides[1])?)
            }
            Node::Call(callee, arguments) if callee.subscripts.is_empty() => {
                call(&callee.name, arguments.iter().map(inner).collect::<Result<_, _>>()?)?
            }
            Node::Call(callee, arguments) => self.reducer(syntax, callee, arguments, extents)?,
        };
        unsupported_at(&syntax.span, arithmetic::check_coefficient(expression))
    }

    fn reducer(
        &self,
        syntax: &'a ExpressionSyntax<'a>,
        callee: &Subscripted<'_>,
        arguments: &'a [ExpressionSyntax<'a>],
        extents: &Extents,
    ) -> Result<Expression, SourceError> {
        let name = &callee.name;
        let Ok(reducer) = name.text.parse::<Reducer>() else {
            let is_operand = self.scope.tensors.iter().any(|declared| declared.name.text == name.text);
            let cause = if is_operand { Cause::CalledOperand } else { Cause::UnknownReducer };
            return error_at(&name.span, cause(name.text.to_owned()));
        };
        let [body] = arguments else {
            return error_at(
                &name.span,
                Cause::Arguments { name: format!("{reducer}[...]"), expected: 1, found: arguments.len() },
            );
        };
        if let Some(compound) = callee.subscripts.iter().find(|subscript| subscript.lone_name().is_none()) {
            return error_at(&compound.span, Cause::Expected("the name of an index".to_owned()));
        }
        let bound = syntax.binds();
        for (position, index) in bound.iter().enumerate() {
            let is_repeated = bound[..position].iter().any(|earlier| earlier.text == index.text);
            if is_repeated || extents.iter().any(|(outer, _)| outer == index.text) {
                return error_at(&index.span, Cause::Rebound(index.text.to_owned()));
            }
        }
        let indices = self.bind(&bound, extents, body)?;
        let body = self.expression(body, &[&extents[..], &indices].concat())?;
        let reduce = |body| reduction(reducer, indices, body);
        unsupported_at(
            &syntax.span,
            if reducer == Reducer::Sum { arithmetic::scaled_sum(body, reduce) } else { reduce(body) },
        )
    }
}

fn call(name: &Token<'_>, mut arguments: Vec<Expression>) -> Result<Expression, SourceError> {
    let reducer = name.text.parse::<Reducer>().ok();
    if reducer.is_some_and(|reducer| reducer == Reducer::Sum || arguments.len() == 1) {
        return error_at(&name.span, Cause::ReducerWithoutIndex(name.text.to_owned()));
    }
    let Some(function) = function::named(name.text) else {
        let known = Vec::from_iter(function::names()).join(", ");
        return error_at(&name.span, Cause::UnknownFunction { name: name.text.to_owned(), known });
    };
    if let Some(reducer) = reducer {
        // A balanced tree keeps the depth of a long list small.
        while arguments.len() > 1 {
            let combine = |pair: &[Expression]| pair.iter().cloned().reduce(|left, right| reducer.combine(left, right));
            arguments = arguments.chunks(2).filter_map(combine).collect();
        }
        return Ok(arguments.remove(0));
    }
    if arguments.len() != function.arity {
        let cause = Cause::Arguments { name: name.text.to_owned(), expected: function.arity, found: arguments.len() };
        return error_at(&name.span, cause);
    }
    Ok(Tree::Call(function, arguments))
}
