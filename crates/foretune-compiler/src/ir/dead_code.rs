//! Dead-code elimination, which lets lowering define variables that it may turn out not to need.

use super::{Expr, Program, Stmt, Var};

impl Program {
    /// Removes the declarations of variables that nothing uses.
    pub fn prune(&mut self) {
        let mut is_used = vec![false; self.vars.len()];
        self.launches.iter_mut().for_each(|launch| prune_block(&mut launch.body, &mut is_used));
    }
}

/// The pass runs backwards, so it sees every use of a variable before the declaration.
fn prune_block(block: &mut Vec<Stmt>, is_used: &mut [bool]) {
    block.reverse();
    block.retain_mut(|stmt| {
        let (vars, exprs): (&[Var], Vec<&Expr>) = match stmt {
            Stmt::Let(var, _) if !is_used[var.0] => return false,
            Stmt::Let(_, value) | Stmt::Prefetch { offset: value, .. } => (&[], vec![value]),
            Stmt::Assign(var, value) | Stmt::Accumulate(var, value) => (&[*var], vec![value]),
            Stmt::Store { offset, value, .. } => (&[], vec![offset, value]),
            Stmt::MaskedStore { offset, vector, count, .. } => (&[*vector], vec![offset, count]),
            Stmt::Fence | Stmt::Unlikely | Stmt::Barrier | Stmt::CommitCopies | Stmt::WaitCopies(_) => {
                (&[], Vec::new())
            }
            Stmt::CopyAsync(copy) => {
                (&[], [&copy.target.1, &copy.source.1].into_iter().chain(&copy.condition).collect())
            }
            Stmt::MatrixProduct { sums, factors } => (sums, factors.iter().collect()),
            Stmt::For { start, end, body, .. } => {
                prune_block(body, is_used);
                (&[], vec![start, end])
            }
            Stmt::While { condition, body } => {
                prune_block(body, is_used);
                (&[], vec![condition])
            }
            Stmt::If { condition, then, otherwise } => {
                prune_block(then, is_used);
                prune_block(otherwise, is_used);
                (&[], vec![condition])
            }
        };
        mark_used(vars, exprs, is_used);
        true
    });
    block.reverse();
}

/// Marks `vars`, and every variable that occurs in `exprs`.
fn mark_used<'a>(vars: &[Var], exprs: impl IntoIterator<Item = &'a Expr>, is_used: &mut [bool]) {
    vars.iter().for_each(|var| is_used[var.0] = true);
    for expr in exprs {
        let (vars, children): (&[Var], Vec<&Expr>) = match expr {
            Expr::Int(_) | Expr::Real(_) | Expr::Zero(_) | Expr::Scalar(_) | Expr::Position(_) => continue,
            Expr::Var(var) | Expr::SumLanes(var) | Expr::Shuffle { var, .. } => (&[*var], Vec::new()),
            Expr::Deinterleave { pair, .. } => (pair, Vec::new()),
            Expr::Lane { vector, lane: child }
            | Expr::ShuffleFrom { var: vector, thread: child }
            | Expr::KeepLanes { vector, count: child, .. } => (&[*vector], vec![child]),
            Expr::Load { offset: child, .. }
            | Expr::Spread { offset: child, .. }
            | Expr::Arrive { offset: child, .. }
            | Expr::InWindow { offset: child, .. }
            | Expr::NonFinite(child)
            | Expr::HoldsEntry(child)
            | Expr::ToReal(child) => (&[], vec![child]),
            Expr::Binary(_, first, second)
            | Expr::Gather { start: first, offset: second, .. }
            | Expr::Permute { start: first, offset: second, .. } => (&[], vec![first, second]),
            Expr::MaskedLoad { offset, range, .. } => (&[], vec![offset, &range[0], &range[1]]),
            Expr::Build(children) | Expr::Call { arguments: children, .. } => (&[], children.iter().collect()),
            Expr::Select(children) => (&[], children.iter().collect()),
        };
        mark_used(vars, children, is_used);
    }
}
