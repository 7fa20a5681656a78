//! The same loops with each coefficient replaced by its sign, so that their arithmetic is exact on whole numbers.

use super::{Expr, Program, Stmt};

/// 1, -1, or zero for zero.
pub(crate) fn sign(coefficient: f64) -> f64 {
    if coefficient == 0.0 { 0.0 } else { coefficient.signum() }
}

impl Program {
    pub fn unscale(&mut self) {
        self.launches.iter_mut().for_each(|launch| unscale_block(&mut launch.body));
    }
}

fn unscale_block(block: &mut [Stmt]) {
    for statement in block {
        match statement {
            Stmt::Let(_, value) | Stmt::Assign(_, value) | Stmt::Accumulate(_, value) | Stmt::Store { value, .. } => {
                unscale(value)
            }
            Stmt::For { body, .. } | Stmt::While { body, .. } => unscale_block(body),
            Stmt::If { then, otherwise, .. } => {
                unscale_block(then);
                unscale_block(otherwise);
            }
            Stmt::StorePart { .. } | Stmt::Prefetch { .. } | Stmt::Fence | Stmt::Rarely | Stmt::Barrier => {}
        }
    }
}

fn unscale(expression: &mut Expr) {
    match expression {
        Expr::Real(coefficient) => *coefficient = sign(*coefficient),
        Expr::Binary(_, left, right) => {
            unscale(left);
            unscale(right);
        }
        Expr::Build(parts) => parts.iter_mut().for_each(unscale),
        Expr::Select(parts) => parts.iter_mut().for_each(unscale),
        Expr::NonFinite(value) => unscale(value),
        // The rest hold only variables and index arithmetic.
        Expr::Int(_)
        | Expr::Zero(_)
        | Expr::Var(_)
        | Expr::Scalar(_)
        | Expr::Load { .. }
        | Expr::Within { .. }
        | Expr::Gather { .. }
        | Expr::Permute { .. }
        | Expr::Lane { .. }
        | Expr::SumLanes(_)
        | Expr::Position(_)
        | Expr::Shuffle { .. }
        | Expr::LoadPart { .. }
        | Expr::Keep { .. }
        | Expr::Alternate { .. } => {}
    }
}
