//! The syntax that C, CUDA and WGSL share: blocks, loops, conditionals, assignments and infix operators.

use crate::ir::{Expr, Operator, Program, Stmt, Var};

/// The precedence of an expression that never needs brackets. It is above that of every infix operator.
const PRIMARY_PRECEDENCE: u8 = 4;

/// Source text under construction, with the current level of indentation.
#[derive(Default)]
pub(super) struct SourceWriter {
    pub text: String,
    depth: usize,
}

impl SourceWriter {
    pub fn line(&mut self, line: &str) {
        self.text += ("    ".repeat(self.depth) + line).trim_end();
        self.text.push('\n');
    }

    /// Writes `header` and an opening brace, and indents what follows.
    pub fn open(&mut self, header: &str) {
        self.line(&format!("{header} {{"));
        self.depth += 1;
    }

    pub fn close(&mut self) {
        self.depth -= 1;
        self.line("}");
    }
}

/// How a binary operator is written.
pub(super) enum Notation {
    /// A left-associative operator. One with a higher precedence binds more tightly.
    Infix { symbol: &'static str, precedence: u8 },
    /// An infix operator that is always in brackets, since WGSL does not let it mix with others.
    Bracketed { symbol: &'static str },
    /// A call of [`Dialect::helper`].
    Helper { name: &'static str },
}

pub(super) fn notation(operator: Operator) -> Notation {
    let infix = |symbol, precedence| Notation::Infix { symbol, precedence };
    match operator {
        Operator::And => infix("&&", 0),
        Operator::Less => infix("<", 1),
        Operator::Add => infix("+", 2),
        Operator::Subtract => infix("-", 2),
        Operator::Multiply => infix("*", 3),
        Operator::Divide => infix("/", 3),
        Operator::Remainder => infix("%", 3),
        Operator::Mask => Notation::Bracketed { symbol: "&" },
        Operator::Xor => Notation::Bracketed { symbol: "^" },
        Operator::Min => Notation::Helper { name: "min" },
        Operator::Wrap => Notation::Helper { name: "wrap" },
    }
}

fn precedence(expr: &Expr) -> u8 {
    match expr {
        Expr::Binary(operator, ..) if let Notation::Infix { precedence, .. } = notation(*operator) => precedence,
        _ => PRIMARY_PRECEDENCE,
    }
}

/// A target language. The required methods print what differs between languages, and the provided ones print the rest.
pub(super) trait Dialect {
    fn program(&self) -> &Program;

    /// Prints a variable's declaration without its initial value, such as `int64_t row_3`.
    fn declare(&self, var: Var) -> String;

    /// Prints a store, or a statement that only some devices have.
    fn effect(&self, stmt: &Stmt) -> String;

    /// Prints an expression other than an integer, a variable, a window offset or a binary operation.
    fn primary(&self, expr: &Expr) -> String;

    /// Prints the name of a helper function of two indices.
    fn helper(&self, name: &str) -> String;

    fn var(&self, var: Var) -> String {
        self.program().var_name(var)
    }

    fn expr(&self, expr: &Expr) -> String {
        match expr {
            Expr::Int(constant) => constant.to_string(),
            Expr::Var(var) => self.var(*var),
            Expr::InWindow { offset, .. } => self.operand(offset, PRIMARY_PRECEDENCE),
            Expr::Binary(Operator::Add, left, right) if let Expr::Int(negative @ ..0) = **right => {
                format!("{} - {}", self.operand(left, precedence(expr)), negative.unsigned_abs())
            }
            Expr::Binary(operator, left, right) => self.binary(*operator, left, right),
            other => self.primary(other),
        }
    }

    fn binary(&self, operator: Operator, left: &Expr, right: &Expr) -> String {
        match notation(operator) {
            Notation::Infix { symbol, precedence } => {
                format!("{} {symbol} {}", self.operand(left, precedence), self.operand(right, precedence + 1))
            }
            Notation::Bracketed { symbol } => {
                let [left, right] = [left, right].map(|side| self.operand(side, PRIMARY_PRECEDENCE));
                format!("({left} {symbol} {right})")
            }
            Notation::Helper { name } => format!("{}({}, {})", self.helper(name), self.expr(left), self.expr(right)),
        }
    }

    /// Prints expressions, with commas between them.
    fn list(&self, exprs: &[Expr]) -> String {
        Vec::from_iter(exprs.iter().map(|expr| self.expr(expr))).join(", ")
    }

    /// Prints an expression, in brackets if its precedence is below `min_precedence`.
    fn operand(&self, expr: &Expr, min_precedence: u8) -> String {
        if precedence(expr) < min_precedence { format!("({})", self.expr(expr)) } else { self.expr(expr) }
    }

    /// Prints the statements of a block that the caller has opened, and closes it.
    fn block(&self, out: &mut SourceWriter, body: &[Stmt]) {
        for stmt in body {
            self.statement(out, stmt);
        }
        out.close();
    }

    fn statement(&self, out: &mut SourceWriter, stmt: &Stmt) {
        match stmt {
            Stmt::Let(var, value) => out.line(&format!("{} = {};", self.declare(*var), self.expr(value))),
            Stmt::Assign(var, value) => out.line(&format!("{} = {};", self.var(*var), self.expr(value))),
            Stmt::Accumulate(var, value) => out.line(&format!("{} += {};", self.var(*var), self.expr(value))),
            Stmt::For { var, start, end, stride, body } => {
                let name = self.var(*var);
                let [start, end] = [start, end].map(|bound| self.expr(bound));
                out.open(&format!("for ({} = {start}; {name} < {end}; {name} += {stride})", self.declare(*var)));
                self.block(out, body);
            }
            Stmt::While { condition, body } => {
                out.open(&format!("while ({})", self.expr(condition)));
                self.block(out, body);
            }
            Stmt::If { condition, then, otherwise } => {
                out.open(&format!("if ({})", self.expr(condition)));
                self.block(out, then);
                if !otherwise.is_empty() {
                    out.open("else");
                    self.block(out, otherwise);
                }
            }
            Stmt::Store { .. }
            | Stmt::MaskedStore { .. }
            | Stmt::Prefetch { .. }
            | Stmt::Fence
            | Stmt::Unlikely
            | Stmt::CopyAsync(_)
            | Stmt::CommitCopies
            | Stmt::WaitCopies(_)
            | Stmt::MatrixProduct { .. }
            | Stmt::Barrier => out.line(&self.effect(stmt)),
        }
    }
}
