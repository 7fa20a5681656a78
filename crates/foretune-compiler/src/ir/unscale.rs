//! Replaces each coefficient by its sign, which makes a program's arithmetic exact on integer operands.

use super::{Expr, Program, Stmt};

/// Returns 1, -1 or 0. Unlike [`f64::signum`], it maps zero to zero.
fn sign(coefficient: f64) -> f64 {
    if coefficient == 0.0 { 0.0 } else { coefficient.signum() }
}

impl Program {
    pub fn unscale(&mut self) {
        self.launches.iter_mut().for_each(|launch| unscale_block(&mut launch.body));
    }
}

fn unscale_block(block: &mut [Stmt]) {
    for stmt in block {
        match stmt {
            Stmt::Let(_, value) | Stmt::Assign(_, value) | Stmt::Accumulate(_, value) | Stmt::Store { value, .. } => {
                unscale_expr(value)
            }
            Stmt::For { body, .. } | Stmt::While { body, .. } => unscale_block(body),
            Stmt::If { then, otherwise, .. } => {
                unscale_block(then);
                unscale_block(otherwise);
            }
            Stmt::MaskedStore { .. }
            | Stmt::Prefetch { .. }
            | Stmt::Fence
            | Stmt::Unlikely
            | Stmt::Barrier
            | Stmt::CopyAsync(_)
            | Stmt::CommitCopies
            | Stmt::WaitCopies(_)
            | Stmt::MatrixProduct { .. } => {}
        }
    }
}

fn unscale_expr(expr: &mut Expr) {
    match expr {
        Expr::Real(coefficient) => *coefficient = sign(*coefficient),
        Expr::Binary(_, left, right) => {
            unscale_expr(left);
            unscale_expr(right);
        }
        Expr::Build(children) | Expr::Call { arguments: children, .. } => children.iter_mut().for_each(unscale_expr),
        Expr::Select(children) => children.iter_mut().for_each(unscale_expr),
        Expr::NonFinite(value) => unscale_expr(value),
        // The remaining expressions hold only variables and index arithmetic.
        Expr::Int(_)
        | Expr::Zero(_)
        | Expr::Var(_)
        | Expr::Scalar(_)
        | Expr::Load { .. }
        | Expr::InWindow { .. }
        | Expr::Gather { .. }
        | Expr::Permute { .. }
        | Expr::Spread { .. }
        | Expr::Arrive { .. }
        | Expr::Lane { .. }
        | Expr::SumLanes(_)
        | Expr::Position(_)
        | Expr::Shuffle { .. }
        | Expr::ShuffleFrom { .. }
        | Expr::HoldsEntry(_)
        | Expr::MaskedLoad { .. }
        | Expr::KeepLanes { .. }
        | Expr::ToReal(_)
        | Expr::Deinterleave { .. } => {}
    }
}
