//! Printers. They take only a validated program.

mod c;
mod wgsl;

pub(crate) use self::c::{CudaOptions, c_function, cuda_kernels};
pub(crate) use self::wgsl::wgsl_module;
use crate::ir::{Expr, Operator, Program, Stmt, Var};

/// Stands for a function's name until its text has been hashed. No identifier can contain it.
pub(crate) const PLACEHOLDER: &str = "ft@kernel";
/// How tightly an expression binds that never needs brackets: more than any [`infix`] operator.
const TIGHTEST: u8 = 4;

/// The name of a program's launch in device code.
pub(crate) fn entry_name(program: &str, launch: usize) -> String {
    format!("{program}_launch{launch}")
}

/// A launch's number of blocks in C, with a prefix before each scalar.
pub(crate) fn on_host(program: &Program, blocks: &Expr, prefix: &str) -> String {
    match blocks {
        Expr::Int(count) => count.to_string(),
        Expr::Scalar(position) => format!("{prefix}{}", program.arguments[*position].name),
        Expr::Binary(operator, left, right) if let Some((symbol, _)) = infix(*operator) => {
            format!("({} {symbol} {})", on_host(program, left, prefix), on_host(program, right, prefix))
        }
        _ => unreachable!("a grid is only arithmetic on scalars, and not {blocks:?}"),
    }
}

#[derive(Default)]
struct Lines {
    text: String,
    depth: usize,
}

impl Lines {
    fn line(&mut self, line: &str) {
        self.text += ("    ".repeat(self.depth) + line).trim_end();
        self.text.push('\n');
    }

    fn open(&mut self, head: &str) {
        self.line(&format!("{head} {{"));
        self.depth += 1;
    }

    fn close(&mut self) {
        self.depth -= 1;
        self.line("}");
    }
}

/// Arguments' names never end in an underscore and a number unless they begin with `op_`, which no hint does.
fn var_name(program: &Program, var: Var) -> String {
    format!("{}_{}", program.vars[var.0].0, var.0)
}

/// What a language spells its own way. Braces, `while`, `if` and the infix operators are the same in all.
trait Language {
    fn program(&self) -> &Program;

    /// `TYPE name`, or its like.
    fn declare(&self, var: Var) -> String;

    /// A store, or a statement that only some devices have.
    fn effect(&self, stmt: &Stmt) -> String;

    /// Anything but a number, a variable or an infix operation.
    fn primary(&self, expr: &Expr) -> String;

    fn expr(&self, expr: &Expr) -> String {
        match expr {
            Expr::Int(constant) => constant.to_string(),
            Expr::Var(var) => var_name(self.program(), *var),
            Expr::Within { offset, .. } => self.operand(offset, binding(expr)),
            Expr::Binary(Operator::Mask, left, right) => {
                format!("({} & {})", self.operand(left, TIGHTEST), self.operand(right, TIGHTEST))
            }
            Expr::Binary(Operator::Add, left, right) if let Expr::Int(negative @ ..0) = **right => {
                format!("{} - {}", self.operand(left, binding(expr)), negative.unsigned_abs())
            }
            Expr::Binary(operator, left, right) if let Some((symbol, strength)) = infix(*operator) => {
                // All these group from the left, so a right operand must bind more tightly.
                format!("{} {symbol} {}", self.operand(left, strength), self.operand(right, strength + 1))
            }
            other => self.primary(other),
        }
    }

    fn operand(&self, expr: &Expr, least_binding: u8) -> String {
        if binding(expr) < least_binding { format!("({})", self.expr(expr)) } else { self.expr(expr) }
    }

    /// Prints the statements, and closes the brace that was left open.
    fn block(&self, out: &mut Lines, body: &[Stmt]) {
        for stmt in body {
            match stmt {
                Stmt::Let(var, value) => out.line(&format!("{} = {};", self.declare(*var), self.expr(value))),
                Stmt::Assign(var, value) => {
                    out.line(&format!("{} = {};", var_name(self.program(), *var), self.expr(value)))
                }
                Stmt::Accumulate(var, value) => {
                    out.line(&format!("{} += {};", var_name(self.program(), *var), self.expr(value)))
                }
                Stmt::For { var, start, end, stride, body } => {
                    let (declared, name) = (self.declare(*var), var_name(self.program(), *var));
                    out.open(&format!(
                        "for ({declared} = {}; {name} < {}; {name} += {stride})",
                        self.expr(start),
                        self.expr(end)
                    ));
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
                other => out.line(&self.effect(other)),
            }
        }
        out.close();
    }
}

/// An operator's symbol, and how tightly it binds.
fn infix(operator: Operator) -> Option<(&'static str, u8)> {
    Some(match operator {
        Operator::And => ("&&", 0),
        Operator::Less => ("<", 1),
        Operator::Add => ("+", 2),
        Operator::Subtract => ("-", 2),
        Operator::Multiply => ("*", 3),
        Operator::Divide => ("/", 3),
        Operator::Remainder => ("%", 3),
        Operator::Min | Operator::Mask => return None,
    })
}

fn binding(expr: &Expr) -> u8 {
    match expr {
        Expr::Binary(operator, ..) if let Some((_, strength)) = infix(*operator) => strength,
        _ => TIGHTEST,
    }
}
