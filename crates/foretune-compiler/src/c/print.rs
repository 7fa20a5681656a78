//! Prints a validated program as C, with GNU vector types and OpenMP. It relies on `kernels/support/`.

use foretune_core::DType;

use super::literal;
use crate::ir::{
    Argument, ArgumentKind, Buffer, Distribution, Element, Expr, Operator, Program, Stmt, Type, Validated, Var,
};

/// A static function `name` that takes the program's arguments, after one helper for each launch.
pub(super) fn function(validated: &Validated, dtype: DType, name: &str) -> String {
    let program = validated.program();
    let mut printer = Printer { program, dtype, text: String::new(), depth: 0 };
    let declared = validated.arguments().map(declaration).collect::<Vec<_>>().join(", ");
    let passed = validated.arguments().map(|argument| argument.name.as_str()).collect::<Vec<_>>().join(", ");
    for (number, launch) in program.launches.iter().enumerate() {
        // OpenMP moves a parallel loop's body into a function of its own, which forgets `restrict`.
        let part = printer.var(launch.part);
        printer.open(&format!("FT_KERNEL void {name}_part{number}(int64_t {part}, {declared})"));
        let scalars = validated.arguments().filter(|argument| argument.kind == ArgumentKind::Scalar);
        printer
            .line(&(scalars.map(|argument| format!("(void){}", argument.name)).collect::<Vec<_>>().join(", ") + ";"));
        printer.block(&launch.body);
        printer.line("");
    }
    printer.open(&format!("static void {name}({declared})"));
    for (number, launch) in program.launches.iter().enumerate() {
        match launch.distribution {
            Distribution::Serial => {}
            Distribution::Static => printer.text += "#pragma omp parallel for schedule(static, 1)\n",
            Distribution::Dynamic => printer.text += "#pragma omp parallel for schedule(dynamic, 1)\n",
        }
        let parts = printer.expr(&launch.parts);
        printer.line(&format!("for (int64_t part = 0; part < {parts}; part++) {name}_part{number}(part, {passed});"));
    }
    printer.block(&[]);
    printer.text
}

fn declaration(Argument { name, kind }: &Argument) -> String {
    match kind {
        ArgumentKind::Scalar => format!("int64_t {name}"),
        ArgumentKind::Input(Element::U8) => format!("const uint8_t *restrict {name}"),
        ArgumentKind::Input(Element::U16) => format!("const uint16_t *restrict {name}"),
        ArgumentKind::Input(Element::I32) => format!("const int32_t *restrict {name}"),
        ArgumentKind::Input(Element::Real) => format!("const ft_real *restrict {name}"),
        ArgumentKind::Output => format!("ft_real *restrict {name}"),
    }
}

fn type_name(of: Type) -> String {
    match of {
        Type::Bool => "int".to_owned(),
        Type::Index => "int64_t".to_owned(),
        Type::Real(1) => "ft_real".to_owned(),
        Type::Real(lanes) => format!("ft_v{lanes}"),
    }
}

struct Printer<'a> {
    program: &'a Program,
    dtype: DType,
    text: String,
    depth: usize,
}

impl Printer<'_> {
    fn line(&mut self, line: &str) {
        self.text += &"    ".repeat(self.depth);
        self.text += line;
        self.text.push('\n');
    }

    fn open(&mut self, head: &str) {
        self.line(&format!("{head} {{"));
        self.depth += 1;
    }

    /// Prints the statements, and closes the brace that [`Self::open`] left.
    fn block(&mut self, body: &[Stmt]) {
        body.iter().for_each(|stmt| self.statement(stmt));
        self.depth -= 1;
        self.line("}");
    }

    fn statement(&mut self, stmt: &Stmt) {
        let line = match stmt {
            Stmt::Let(var, value) => {
                format!("{} {} = {};", type_name(self.type_of(*var)), self.var(*var), self.expr(value))
            }
            Stmt::Accumulate(var, value) => format!("{} += {};", self.var(*var), self.expr(value)),
            Stmt::Store { buffer, offset, value, streaming } => self.store(*buffer, offset, value, *streaming),
            Stmt::Prefetch { buffer, offset } => format!("__builtin_prefetch({});", self.address(*buffer, offset)),
            Stmt::Rarely => "ft_rarely();".to_owned(),
            Stmt::Fence => "FT_FENCE();".to_owned(),
            Stmt::For { var, start, end, stride, body } => {
                let (var, start, end) = (self.var(*var), self.expr(start), self.expr(end));
                self.open(&format!("for (int64_t {var} = {start}; {var} < {end}; {var} += {stride})"));
                return self.block(body);
            }
            Stmt::While { condition, body } => {
                self.open(&format!("while ({})", self.expr(condition)));
                return self.block(body);
            }
            Stmt::If { condition, then, otherwise } => {
                self.open(&format!("if ({})", self.expr(condition)));
                self.block(then);
                if !otherwise.is_empty() {
                    self.open("else");
                    self.block(otherwise);
                }
                return;
            }
        };
        self.line(&line);
    }

    fn store(&self, buffer: Buffer, offset: &Expr, value: &Expr, streaming: bool) -> String {
        let stored = self.expr(value);
        let lanes = if let Expr::Var(var) = value { self.lanes(*var) } else { 1 };
        let (address, bytes) = (self.address(buffer, offset), lanes * self.dtype.bytes());
        match lanes {
            1 => format!("{}[{}] = {stored};", self.name(buffer), self.expr(offset)),
            _ if streaming && bytes >= 16 => format!("FT_STREAM{bytes}(ft_v{lanes}, {address}, {stored});"),
            _ => format!("*(ft_v{lanes} *)({address}) = {stored};"),
        }
    }

    fn type_of(&self, var: Var) -> Type {
        self.program.vars[var.0].1
    }

    fn lanes(&self, var: Var) -> usize {
        if let Type::Real(lanes) = self.type_of(var) { lanes } else { 1 }
    }

    /// Arguments' names never end in an underscore and a number unless they begin with `op_`, which no hint does.
    fn var(&self, var: Var) -> String {
        format!("{}_{}", self.program.vars[var.0].0, var.0)
    }

    fn name(&self, buffer: Buffer) -> &str {
        &self.program.arguments[buffer.0].name
    }

    /// The constant is added to the pointer, where it becomes the instruction's displacement.
    fn address(&self, buffer: Buffer, offset: &Expr) -> String {
        match offset.split() {
            (Some(base), constant) if constant != 0 => {
                format!("&{}[{}] + {constant}", self.name(buffer), self.expr(base))
            }
            _ => format!("&{}[{}]", self.name(buffer), self.expr(offset)),
        }
    }

    fn expr(&self, expr: &Expr) -> String {
        match expr {
            Expr::Int(constant) => constant.to_string(),
            Expr::Real(constant) => literal(*constant, self.dtype),
            Expr::Zero(1) => literal(0.0, self.dtype),
            Expr::Zero(lanes) => format!("(ft_v{lanes}){{0}}"),
            Expr::Var(var) => self.var(*var),
            Expr::Scalar(position) => self.program.arguments[*position].name.clone(),
            Expr::Load { buffer, offset, lanes: 1 } => {
                let is_real = matches!(
                    self.program.arguments[buffer.0].kind,
                    ArgumentKind::Output | ArgumentKind::Input(Element::Real)
                );
                format!("{}{}[{}]", if is_real { "" } else { "(int64_t)" }, self.name(*buffer), self.expr(offset))
            }
            Expr::Load { buffer, offset, lanes } => {
                format!("*(const ft_v{lanes} *)({})", self.address(*buffer, offset))
            }
            Expr::Binary(operator, left, right) => {
                let symbol = match operator {
                    Operator::Min => return format!("ft_min({}, {})", self.expr(left), self.expr(right)),
                    Operator::Add => "+",
                    Operator::Subtract => "-",
                    Operator::Multiply => "*",
                    Operator::Less => "<",
                };
                let strength = binding(expr);
                format!("{} {symbol} {}", self.operand(left, strength), self.operand(right, strength + 1))
            }
            Expr::Within { offset, .. } => self.operand(offset, binding(expr)),
            Expr::Gather { buffer, indices, offset, lanes } => {
                let narrow = self.program.arguments[indices.0].kind == ArgumentKind::Input(Element::U16);
                format!(
                    "ft_gather{lanes}_{}({}, {})",
                    if narrow { "u16" } else { "i32" },
                    self.name(*buffer),
                    self.address(*indices, offset)
                )
            }
            Expr::Permute { buffer, start, span, indices, offset, lanes } => {
                format!(
                    "ft_permute{lanes}({}, {span}, {})",
                    self.address(*buffer, start),
                    self.address(*indices, offset)
                )
            }
            Expr::Build(lanes) => {
                let listed: Vec<String> = lanes.iter().map(|lane| self.expr(lane)).collect();
                format!("(ft_v{}){{{}}}", lanes.len(), listed.join(", "))
            }
            Expr::Lane { vector, lane } => format!("{}[{}]", self.var(*vector), self.expr(lane)),
            Expr::SumLanes(vector) if self.lanes(*vector) == 1 => self.var(*vector),
            Expr::SumLanes(vector) => format!("ft_sum{}({})", self.lanes(*vector), self.var(*vector)),
            Expr::NonFinite(value) => format!("ft_non_finite({})", self.expr(value)),
        }
    }

    fn operand(&self, expr: &Expr, least_binding: u8) -> String {
        if binding(expr) < least_binding { format!("({})", self.expr(expr)) } else { self.expr(expr) }
    }
}

/// C's precedence. All these operators group from the left, so a right operand must bind more tightly.
fn binding(expr: &Expr) -> u8 {
    match expr {
        Expr::Binary(Operator::Less, ..) => 0,
        Expr::Binary(Operator::Add | Operator::Subtract, ..) => 1,
        Expr::Binary(Operator::Multiply, ..) => 2,
        _ => 3,
    }
}
