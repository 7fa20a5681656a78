//! Conditions on indices, which are decided while lowering wherever they are constant.

use crate::ir::{Expr, Stmt};

/// Conditions that must all hold.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Guard {
    conditions: Vec<Expr>,
    pub is_never: bool,
}

impl Guard {
    pub fn less(&mut self, left: Expr, right: Expr) {
        match (left, right) {
            (Expr::Int(left), Expr::Int(right)) => self.is_never |= left >= right,
            (left, right) => {
                let condition = left.less(right);
                if !self.conditions.contains(&condition) {
                    self.conditions.push(condition);
                }
            }
        }
    }

    /// `None` if it always holds. It says nothing of [`Self::is_never`].
    pub fn condition(&self) -> Option<Expr> {
        self.conditions.iter().cloned().reduce(Expr::and)
    }

    /// The whole condition, or `None` if it always holds.
    pub fn expression(&self) -> Option<Expr> {
        if self.is_never { Some(Expr::Int(0).less(Expr::Int(0))) } else { self.condition() }
    }

    pub fn and(&self, other: &Self) -> Self {
        let new = other.conditions.iter().filter(|own| !self.conditions.contains(own));
        Self {
            conditions: self.conditions.iter().chain(new).cloned().collect(),
            is_never: self.is_never || other.is_never,
        }
    }

    pub fn around(&self, then: Vec<Stmt>) -> Vec<Stmt> {
        match self.condition() {
            _ if self.is_never => Vec::new(),
            Some(condition) => vec![Stmt::when(condition, then)],
            None => then,
        }
    }

    pub fn select(&self, then: Expr, otherwise: Expr) -> Expr {
        match self.condition() {
            _ if self.is_never => otherwise,
            Some(condition) => condition.select(then, otherwise),
            None => then,
        }
    }
}
