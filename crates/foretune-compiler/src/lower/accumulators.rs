//! Reductions: the registers that hold their partial results, and the ways in which those are merged.

use std::collections::BTreeMap;

use super::emit::{Block, Value};
use crate::compute::Reducer;
use crate::ir::{Expr, Operator, Program, Stmt, Type, Var};

/// The running results of a register tile. A key says which outputs the lanes of a vector belong to.
pub(super) struct Accumulators<Key> {
    reducer: Reducer,
    /// Each key has a few partial results, so that enough operations are independent.
    partials: BTreeMap<Key, Vec<Var>>,
}

impl<Key: Ord + Clone> Accumulators<Key> {
    pub fn new(reducer: Reducer) -> Self {
        Self { reducer, partials: BTreeMap::new() }
    }

    /// Makes sure that a key has this many partial results. New ones are declared in `before`.
    pub fn reserve(&mut self, program: &mut Program, before: &mut Vec<Stmt>, key: &Key, lanes: usize, copies: usize) {
        let partials = self.partials.entry(key.clone()).or_default();
        while partials.len() < copies {
            partials.push(self.reducer.start(program, before, lanes));
        }
    }

    pub fn keys(&self) -> impl Iterator<Item = &Key> {
        self.partials.keys()
    }

    /// Merges a term into one of a key's partial results. They take turns.
    pub fn add(&self, program: &mut Program, block: &mut Block, key: &Key, turn: usize, term: Value) {
        let partials = &self.partials[key];
        self.reducer.accumulate(program, block, partials[turn % partials.len()], term);
    }

    /// Merges each key's partial results.
    pub fn totals(&self, program: &mut Program, statements: &mut Vec<Stmt>) -> BTreeMap<Key, Var> {
        let mut block = Block::default();
        for partials in self.partials.values().filter(|partials| partials.len() > 1) {
            let others = partials[1..].iter().map(|partial| Value::of(program, *partial)).collect();
            let others = self.reducer.merge_all(program, &mut block, others);
            self.reducer.accumulate(program, &mut block, partials[0], others);
        }
        statements.extend(block.statements);
        self.partials.iter().map(|(key, partials)| (key.clone(), partials[0])).collect()
    }
}

impl Reducer {
    /// Declares a partial result that has no terms yet.
    pub(super) fn start(self, program: &mut Program, statements: &mut Vec<Stmt>, lanes: usize) -> Var {
        program.define(statements, "total", Type::Real(lanes), Value::constant(self.identity(), lanes).expr)
    }

    pub(super) fn accumulate(self, program: &mut Program, block: &mut Block, partial: Var, term: Value) {
        let statement = match self.function() {
            None => Stmt::Accumulate(partial, term.expr),
            Some(function) => {
                let Value { expr: so_far, lanes } = Value::of(program, partial);
                let arguments = vec![so_far, block.broadcast(program, term, lanes).expr];
                Stmt::Assign(partial, Expr::Call { function, lanes, arguments })
            }
        };
        block.statements.push(statement);
    }

    /// The statements of [`Self::accumulate`], on their own.
    pub(super) fn accumulation(self, program: &mut Program, partial: Var, term: Value) -> Vec<Stmt> {
        let mut block = Block::default();
        self.accumulate(program, &mut block, partial, term);
        block.statements
    }

    fn merge(self, program: &mut Program, block: &mut Block, left: Value, right: Value) -> Value {
        match self.function() {
            None => left.apply(Operator::Add, right),
            Some(function) => block.call(program, function, vec![left, right]),
        }
    }

    /// Merges one or more values pairwise, which keeps the chain of dependent operations short.
    pub(super) fn merge_all(self, program: &mut Program, block: &mut Block, mut values: Vec<Value>) -> Value {
        if values.len() == 1 {
            return values.remove(0);
        }
        let second_half = values.split_off(values.len() / 2);
        let [left, right] = [values, second_half].map(|half| self.merge_all(program, block, half));
        self.merge(program, block, left, right)
    }

    /// Merges the lanes of one vector.
    pub(super) fn across_lanes(self, program: &mut Program, block: &mut Block, vector: Var) -> Value {
        Value::scalar(match self {
            _ if Value::of(program, vector).lanes == 1 => vector.into(),
            Self::Sum => Expr::SumLanes(vector),
            Self::Min | Self::Max => self.fold(program, block, vec![vector]).lane(0),
        })
    }

    /// Merges the lanes of several vectors in one tree. Each gets a lane of the result, in their order, and so there
    /// must be no more vectors than lanes.
    pub(super) fn fold(self, program: &mut Program, block: &mut Block, mut vectors: Vec<Var>) -> Var {
        let lanes = Value::of(program, vectors[0]).lanes;
        for _ in 0..lanes.ilog2() {
            let halve = |pair: &[Var]| {
                let pair = [pair[0], pair[pair.len() - 1]];
                let [evens, odds] =
                    [false, true].map(|is_odd| Value { expr: Expr::Deinterleave { pair, is_odd }, lanes });
                let merged = self.merge(program, block, evens, odds);
                block.variable(program, "folded", merged)
            };
            vectors = vectors.chunks(2).map(halve).collect();
        }
        vectors[0]
    }
}
