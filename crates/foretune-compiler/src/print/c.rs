//! C with GNU vector types and OpenMP, and CUDA. They rely on the files in `kernels/support/`.

use foretune_core::DType;

use super::{Language, Lines, entry_name, var_name};
use crate::backend::Variant;
use crate::ir::{
    Argument, ArgumentKind, Buffer, Distribution, Element, Expr, Position, Program, Stmt, Type, Validated, Var,
};
use crate::names::OPERAND_PREFIX;
use crate::support::literal;

#[derive(Clone, Copy)]
pub(crate) struct CudaOptions {
    /// Offsets need 64 bits. Narrower ones take fewer registers.
    pub wide_offsets: bool,
    /// The caller's arrays are aligned for wide loads and stores.
    pub aligned: bool,
}

impl CudaOptions {
    pub fn of(variant: &Variant) -> Self {
        Self { wide_offsets: variant.wide_offsets, aligned: variant.alignment > 1 }
    }
}

/// A static function `name` that takes the program's arguments, after one helper for each launch.
pub(crate) fn c_function(validated: &Validated, dtype: DType, name: &str) -> String {
    let program = validated.program();
    let (printer, mut out) = (Printer { program, dtype, cuda: None }, Lines::default());
    let declared = printer.parameters(validated);
    let passed = validated.arguments().map(|argument| argument.name.as_str()).collect::<Vec<_>>().join(", ");
    for (number, launch) in program.launches.iter().enumerate() {
        // OpenMP moves a parallel loop's body into a function of its own, which forgets `restrict`.
        out.open(&format!("FT_KERNEL void {name}_part{number}({}, {declared})", printer.declare(launch.part)));
        // Every launch is given all the arguments.
        out.line(&format!("(void){}, (void){};", var_name(program, launch.part), passed.replace(", ", ", (void)")));
        printer.block(&mut out, &launch.body);
        out.line("");
    }
    out.open(&format!("static void {name}({declared})"));
    for (number, launch) in program.launches.iter().enumerate() {
        let (schedule, part) = match launch.distribution {
            Distribution::Static => (Some("static, 1".to_owned()), "part"),
            Distribution::Dynamic => (Some("dynamic, 1".to_owned()), "part"),
            Distribution::Zigzag { is_threaded, pieces, calls } => {
                out.line(&format!("int64_t flip = (*{} ^= 1) * {};", printer.argument(calls).name, pieces - 1));
                (is_threaded.then(|| format!("static, {pieces}")), "part ^ flip")
            }
            Distribution::Serial | Distribution::Grid { .. } => (None, "part"),
        };
        out.text.extend(
            schedule.map(|schedule| format!("#ifdef _OPENMP\n#pragma omp parallel for schedule({schedule})\n#endif\n")),
        );
        let parts = printer.expr(&launch.parts);
        out.line(&format!("for (int64_t part = 0; part < {parts}; part++) {name}_part{number}({part}, {passed});"));
    }
    out.close();
    out.text
}

/// One kernel for each launch. `linkage` stands before each.
pub(crate) fn cuda_kernels(
    validated: &Validated,
    dtype: DType,
    options: CudaOptions,
    linkage: &str,
    name: &str,
) -> String {
    let program = validated.program();
    let (printer, mut out) = (Printer { program, dtype, cuda: Some(options) }, Lines::default());
    for (number, launch) in program.launches.iter().enumerate() {
        let Distribution::Grid { threads, interleaves, .. } = launch.distribution else {
            unreachable!("a GPU program has only grids")
        };
        // The bound makes the compiler keep within the registers that a block of this size can have. Unless it is
        // told that one block will do, it saves registers by putting each load off until its use.
        let blocks = if interleaves { ",1" } else { "" };
        let (entry, declared) = (entry_name(name, number), printer.parameters(validated));
        out.line("");
        out.open(&format!("{linkage} __global__ void __launch_bounds__({threads}{blocks}) {entry}({declared})"));
        for (name, element, length) in validated.shared(number) {
            out.line(&format!("__shared__ __align__(16) {} {name}[{length}];", printer.element(element)));
        }
        // A lone block never asks for its number, and nvcc warns of a variable that is not read.
        if launch.parts != Expr::Int(1) {
            out.line(&format!("{} = blockIdx.x;", printer.declare(launch.part)));
        }
        printer.block(&mut out, &launch.body);
    }
    out.text
}

struct Printer<'a> {
    program: &'a Program,
    dtype: DType,
    cuda: Option<CudaOptions>,
}

impl Printer<'_> {
    /// NVRTC has no `stdint.h`.
    fn element(&self, element: Element) -> &'static str {
        let [c, cuda] = match element {
            Element::U8 => ["uint8_t", "unsigned char"],
            Element::U16 => ["uint16_t", "unsigned short"],
            Element::I32 => ["int32_t", "int"],
            Element::Real => ["ft_real"; 2],
        };
        if self.cuda.is_some() { cuda } else { c }
    }

    fn type_name(&self, of: Type) -> String {
        match (of, self.cuda) {
            (Type::Bool, _) | (Type::Index, Some(CudaOptions { wide_offsets: false, .. })) => "int".to_owned(),
            (Type::Index, Some(_)) => "long long".to_owned(),
            (Type::Index, None) => "int64_t".to_owned(),
            (Type::Real(1), _) => "ft_real".to_owned(),
            (Type::Real(lanes), _) => format!("ft_v{lanes}"),
            (Type::Indices(element, lanes), _) => format!("ft_vector<{}, {lanes}>", self.element(element)),
        }
    }

    fn parameters(&self, validated: &Validated) -> String {
        let (scalar, restrict) =
            if self.cuda.is_some() { ("long long", "__restrict__") } else { ("int64_t", "restrict") };
        let parameter = |Argument { name, kind }: &Argument| match kind {
            ArgumentKind::Scalar => format!("{scalar} {name}"),
            ArgumentKind::Counter => format!("int64_t *{name}"),
            ArgumentKind::Input(element) => format!("const {} *{restrict} {name}", self.element(*element)),
            _ => format!("ft_real *{restrict} {name}"),
        };
        validated.arguments().map(parameter).collect::<Vec<_>>().join(", ")
    }

    fn as_index(&self, text: String) -> String {
        format!("({}){text}", self.type_name(Type::Index))
    }

    fn type_of(&self, var: Var) -> Type {
        self.program.vars[var.0].1
    }

    fn lanes(&self, var: Var) -> usize {
        if let Type::Real(lanes) = self.type_of(var) { lanes } else { 1 }
    }

    fn argument(&self, buffer: Buffer) -> &Argument {
        &self.program.arguments[buffer.0]
    }

    /// Whether a vector must move lane by lane. The packer's own buffers are always aligned.
    fn is_misaligned(&self, buffer: Buffer) -> bool {
        self.cuda.is_some_and(|options| !options.aligned) && self.argument(buffer).name.starts_with(OPERAND_PREFIX)
    }

    /// The constant is added to the pointer, where it becomes the instruction's displacement.
    fn address(&self, buffer: Buffer, offset: &Expr) -> String {
        let name = &self.argument(buffer).name;
        match offset.split() {
            (Some(base), constant) if constant != 0 => format!("&{name}[{}] + {constant}", self.expr(base)),
            _ => format!("&{name}[{}]", self.expr(offset)),
        }
    }

    fn load(&self, buffer: Buffer, offset: &Expr, lanes: usize) -> String {
        let (Argument { name, kind }, address) = (self.argument(buffer), self.address(buffer, offset));
        match (kind.element(), lanes) {
            (Element::Real, 1) => format!("{name}[{}]", self.expr(offset)),
            (_, 1) => self.as_index(format!("{name}[{}]", self.expr(offset))),
            _ if self.is_misaligned(buffer) => format!("ft_load_lanes<{lanes}>({address})"),
            (Element::Real, _) => format!("*(const ft_v{lanes} *)({address})"),
            (element, _) => format!("*(const {} *)({address})", self.type_name(Type::Indices(element, lanes))),
        }
    }

    fn store(&self, buffer: Buffer, offset: &Expr, value: &Expr, streaming: bool) -> String {
        let stored = self.expr(value);
        let lanes = if let Expr::Var(var) = value { self.lanes(*var) } else { 1 };
        let (address, bytes) = (self.address(buffer, offset), lanes * self.dtype.bytes());
        match lanes {
            1 => format!("{}[{}] = {stored};", self.argument(buffer).name, self.expr(offset)),
            _ if self.is_misaligned(buffer) => format!("ft_store_lanes({address}, {stored});"),
            _ if streaming && bytes >= 16 => format!("FT_STREAM{bytes}(ft_v{lanes}, {address}, {stored});"),
            _ => format!("*(ft_v{lanes} *)({address}) = {stored};"),
        }
    }

    fn vector(&self, lanes: usize, listed: &str) -> String {
        if self.cuda.is_some() { format!("ft_v{lanes}{{{{{listed}}}}}") } else { format!("(ft_v{lanes}){{{listed}}}") }
    }
}

impl Language for Printer<'_> {
    fn program(&self) -> &Program {
        self.program
    }

    fn declare(&self, var: Var) -> String {
        format!("{} {}", self.type_name(self.type_of(var)), var_name(self.program, var))
    }

    fn effect(&self, stmt: &Stmt) -> String {
        match stmt {
            Stmt::Store { buffer, offset, value, streaming } => self.store(*buffer, offset, value, *streaming),
            Stmt::StorePart { buffer, offset, vector, count } => {
                let (address, stored) = (self.address(*buffer, offset), var_name(self.program, *vector));
                format!("ft_store_part{}({address}, {stored}, {});", self.lanes(*vector), self.expr(count))
            }
            Stmt::Prefetch { buffer, offset } => format!("__builtin_prefetch({});", self.address(*buffer, offset)),
            Stmt::Fence => "FT_FENCE();".to_owned(),
            Stmt::Rarely => "ft_rarely();".to_owned(),
            Stmt::Barrier => "__syncthreads();".to_owned(),
            _ => unreachable!("{stmt:?} is the same in every language"),
        }
    }

    fn primary(&self, expr: &Expr) -> String {
        let var = |var: &Var| var_name(self.program, *var);
        match expr {
            Expr::Real(constant) => literal(*constant, self.dtype),
            Expr::Zero(1) => literal(0.0, self.dtype),
            Expr::Zero(lanes) => self.vector(*lanes, "0"),
            Expr::Scalar(position) if self.cuda.is_some() => {
                self.as_index(self.program.arguments[*position].name.clone())
            }
            Expr::Scalar(position) => self.program.arguments[*position].name.clone(),
            Expr::Load { buffer, offset, lanes } => self.load(*buffer, offset, *lanes),
            // The only operator that is no symbol is `Min`.
            Expr::Binary(_, left, right) => {
                let of = if self.cuda.is_some() { format!("<{}>", self.type_name(Type::Index)) } else { String::new() };
                format!("ft_min{of}({}, {})", self.expr(left), self.expr(right))
            }
            Expr::Gather { buffer, start, indices, offset, lanes } => {
                let kind = if self.argument(*indices).kind.element() == Element::U16 { "u16" } else { "i32" };
                let how = if self.program.gathers_in_hardware { "hardware_" } else { "" };
                format!(
                    "ft_{how}gather{lanes}_{kind}({}, {})",
                    self.address(*buffer, start),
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
                self.vector(lanes.len(), &lanes.iter().map(|lane| self.expr(lane)).collect::<Vec<_>>().join(", "))
            }
            Expr::Lane { vector, lane } => {
                match (self.type_of(*vector), format!("{}[{}]", var(vector), self.expr(lane))) {
                    (Type::Indices(..), lane) => self.as_index(lane),
                    (_, lane) => lane,
                }
            }
            Expr::SumLanes(vector) if self.lanes(*vector) == 1 => var(vector),
            Expr::SumLanes(vector) => format!("ft_sum{}({})", self.lanes(*vector), var(vector)),
            Expr::Position(Position::Thread) => self.as_index("threadIdx.x".to_owned()),
            Expr::Position(Position::Tile) => self.as_index("blockIdx.y".to_owned()),
            Expr::Shuffle { var: shuffled, bits } => format!("ft_shuffle({}, {bits})", var(shuffled)),
            Expr::Select(parts) => {
                format!("({} ? {} : {})", self.expr(&parts[0]), self.expr(&parts[1]), self.expr(&parts[2]))
            }
            Expr::LoadPart { buffer, offset, lanes, range } => {
                let array = &self.argument(*buffer).name;
                let [first, end] = range.each_ref().map(|edge| self.expr(edge));
                format!("ft_load_part{lanes}({array}, {}, {first}, {end})", self.expr(offset))
            }
            Expr::Keep { vector, count } => {
                format!("ft_keep{}({}, {})", self.lanes(*vector), var(vector), self.expr(count))
            }
            Expr::Alternate { pair: [first, second], is_odd } => {
                format!(
                    "ft_{}{}({}, {})",
                    if *is_odd { "odds" } else { "evens" },
                    self.lanes(*first),
                    var(first),
                    var(second)
                )
            }
            Expr::NonFinite(value) => format!("ft_non_finite({})", self.expr(value)),
            Expr::Int(_) | Expr::Var(_) | Expr::Within { .. } => self.expr(expr),
        }
    }
}
