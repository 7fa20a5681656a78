//! Prints C, with GNU vector types and OpenMP, and CUDA. The output calls the helpers in `kernels/support/`.

use foretune_core::DType;

use super::dialect::{Dialect, SourceWriter};
use super::launch::entry_name;
use crate::compute::function::{Language, definitions};
use crate::ir::{
    Argument, ArgumentKind, AsyncCopy, Buffer, Distribution, Element, Expr, Position, Program, Stmt, Type, Validated,
    Var,
};
use crate::target::gpu::{MAX_STATIC_SHARED_BYTES, WIDEST_LOAD};
use crate::target::names::OPERAND_PREFIX;
use crate::target::support::literal;
use crate::variant::Variant;

/// The narrowest vector that has a non-temporal store.
const MIN_STREAMING_BYTES: usize = 16;

#[derive(Clone, Copy)]
pub(crate) struct CudaOptions {
    /// Whether offsets have 64 bits. Offsets of 32 bits take fewer registers.
    pub wide_offsets: bool,
    /// Whether the caller's arrays are aligned for wide loads and stores.
    pub aligned: bool,
}

impl CudaOptions {
    pub fn of(variant: &Variant) -> Self {
        Self { wide_offsets: variant.wide_offsets, aligned: variant.alignment > 1 }
    }
}

/// Prints a helper function for the body of each launch, and then a static function `name` that runs them all.
pub(crate) fn c_function(validated: &Validated, dtype: DType, name: &str) -> String {
    let program = validated.program();
    let printer = Printer { program, dtype, cuda: None };
    let mut out = SourceWriter::default();
    let parameters = printer.parameters(validated);
    let arguments = validated.arguments().map(|argument| argument.name.as_str()).collect::<Vec<_>>().join(", ");
    for (number, launch) in program.launches.iter().enumerate() {
        // The body is a separate function because OpenMP's outlining of a parallel loop drops `restrict`.
        out.open(&format!("FT_KERNEL void {name}_part{number}({}, {parameters})", printer.declare(launch.part)));
        // Every helper takes all the arguments, so the casts silence warnings about unused ones.
        out.line(&format!("(void){}, (void){};", printer.var(launch.part), arguments.replace(", ", ", (void)")));
        printer.block(&mut out, &launch.body);
        out.line("");
    }
    out.open(&format!("static void {name}({parameters})"));
    for (number, launch) in program.launches.iter().enumerate() {
        let omp_schedule = match launch.distribution {
            Distribution::Static => Some("static, 1"),
            Distribution::Dynamic => Some("dynamic, 1"),
            Distribution::Serial | Distribution::Grid { .. } => None,
        };
        if let Some(omp_schedule) = omp_schedule {
            out.text += &format!("#ifdef _OPENMP\n#pragma omp parallel for schedule({omp_schedule})\n#endif\n");
        }
        let parts = printer.expr(&launch.parts);
        out.line(&format!("for (int64_t part = 0; part < {parts}; part++) {name}_part{number}(part, {arguments});"));
    }
    out.close();
    definitions(validated.calls(), Language::C, dtype) + &out.text
}

/// Prints one kernel for each launch. `linkage` precedes each kernel, and is `static` or `extern "C"`.
pub(crate) fn cuda_kernels(
    validated: &Validated,
    dtype: DType,
    options: CudaOptions,
    linkage: &str,
    name: &str,
) -> String {
    let program = validated.program();
    let printer = Printer { program, dtype, cuda: Some(options) };
    let mut out = SourceWriter::default();
    for (number, launch) in program.launches.iter().enumerate() {
        let Distribution::Grid { threads, interleaves, .. } = launch.distribution else {
            unreachable!("a GPU program has only grids")
        };
        // The launch bound keeps the compiler within the registers that a block of this size can have. Unless it is
        // told that one block per multiprocessor is enough, it saves registers by delaying each load until its use.
        let min_blocks = if interleaves { ",1" } else { "" };
        let entry = entry_name(name, number);
        let parameters = printer.parameters(validated);
        out.line("");
        out.open(&format!("{linkage} __global__ void __launch_bounds__({threads}{min_blocks}) {entry}({parameters})"));
        let is_dynamic = dynamic_shared_bytes(validated, number, dtype).is_some();
        let mut start = 0;
        for (name, element, length) in validated.shared(number) {
            let element_type = printer.element_type(element);
            out.line(&match is_dynamic {
                true => format!("{element_type} *const {name} = ({element_type} *)(ft_dynamic_shared() + {start});"),
                false => format!("__shared__ __align__({WIDEST_LOAD}) {element_type} {name}[{length}];"),
            });
            start += shared_array_bytes(element, length, dtype);
        }
        // A grid of one block never reads its index, and nvcc warns of an unused variable.
        if launch.parts != Expr::Int(1) {
            out.line(&format!("{} = blockIdx.x;", printer.declare(launch.part)));
        }
        printer.block(&mut out, &launch.body);
    }
    definitions(validated.calls(), Language::Cuda, dtype) + &out.text
}

/// The bytes that a launch must ask for, if its shared arrays are too large to be declared.
pub(crate) fn dynamic_shared_bytes(validated: &Validated, launch: usize, dtype: DType) -> Option<usize> {
    let bytes = validated.shared(launch).map(|(_, element, length)| shared_array_bytes(element, length, dtype)).sum();
    (bytes > MAX_STATIC_SHARED_BYTES).then_some(bytes)
}

fn shared_array_bytes(element: Element, length: usize, dtype: DType) -> usize {
    (length * element.bytes(dtype.bytes())).next_multiple_of(WIDEST_LOAD)
}

struct Printer<'a> {
    program: &'a Program,
    dtype: DType,
    /// This is `None` when printing C.
    cuda: Option<CudaOptions>,
}

impl Printer<'_> {
    /// CUDA uses the built-in types' names, because NVRTC has no `stdint.h`.
    fn element_type(&self, element: Element) -> &'static str {
        let [c, cuda] = match element {
            Element::U8 => ["uint8_t", "unsigned char"],
            Element::U16 => ["uint16_t", "unsigned short"],
            Element::I32 => ["int32_t", "int"],
            Element::Real => ["ft_real"; 2],
        };
        if self.cuda.is_some() { cuda } else { c }
    }

    fn type_name(&self, var_type: Type) -> String {
        match (var_type, self.cuda) {
            (Type::Bool, _) | (Type::Index, Some(CudaOptions { wide_offsets: false, .. })) => "int".to_owned(),
            (Type::Index, Some(_)) => "long long".to_owned(),
            (Type::Index, None) => "int64_t".to_owned(),
            (Type::Real(1), _) => "ft_real".to_owned(),
            (Type::Real(lanes), _) => format!("ft_v{lanes}"),
            (Type::Indices(element, lanes), _) => format!("ft_vector<{}, {lanes}>", self.element_type(element)),
        }
    }

    fn parameters(&self, validated: &Validated) -> String {
        let scalar = if self.cuda.is_some() { "long long" } else { "int64_t" };
        let restrict = if self.cuda.is_some() { "__restrict__" } else { "restrict" };
        let parameter = |Argument { name, kind }: &Argument| match kind {
            ArgumentKind::Scalar => format!("{scalar} {name}"),
            ArgumentKind::Input(element) => format!("const {} *{restrict} {name}", self.element_type(*element)),
            ArgumentKind::Output => format!("ft_real *{restrict} {name}"),
            ArgumentKind::Shared(..) => unreachable!("a shared array is not passed"),
        };
        validated.arguments().map(parameter).collect::<Vec<_>>().join(", ")
    }

    fn cast_to_index(&self, text: String) -> String {
        format!("({}){text}", self.type_name(Type::Index))
    }

    fn lanes(&self, var: Var) -> usize {
        if let Type::Real(lanes) = self.program.type_of(var) { lanes } else { 1 }
    }

    fn argument(&self, buffer: Buffer) -> &Argument {
        &self.program.arguments[buffer.0]
    }

    /// Whether vectors in this buffer must be accessed lane by lane. Buffers that a packer allocates are always
    /// aligned.
    fn is_misaligned(&self, buffer: Buffer) -> bool {
        self.cuda.is_some_and(|options| !options.aligned) && self.argument(buffer).name.starts_with(OPERAND_PREFIX)
    }

    /// Prints an address. The offset's constant is added to the pointer, where it becomes the instruction's
    /// displacement.
    fn address(&self, buffer: Buffer, offset: &Expr) -> String {
        let name = &self.argument(buffer).name;
        match offset.split() {
            (Some(base), constant) if constant != 0 => format!("&{name}[{}] + {constant}", self.expr(base)),
            _ => format!("&{name}[{}]", self.expr(offset)),
        }
    }

    fn load(&self, buffer: Buffer, offset: &Expr, lanes: usize) -> String {
        let Argument { name, kind } = self.argument(buffer);
        let address = self.address(buffer, offset);
        let is_streamed = self.program.streamed.contains(&buffer);
        match (kind.element(), lanes) {
            (Element::Real, 1) if is_streamed => format!("ft_load_once({address})"),
            (_, 1) if is_streamed => self.cast_to_index(format!("ft_load_once({address})")),
            (element, _) if is_streamed && !self.is_misaligned(buffer) => {
                format!("ft_load_once((const ft_vector<{}, {lanes}> *)({address}))", self.element_type(element))
            }
            (Element::Real, 1) => format!("{name}[{}]", self.expr(offset)),
            (_, 1) => self.cast_to_index(format!("{name}[{}]", self.expr(offset))),
            _ if self.is_misaligned(buffer) => format!("ft_load_lanes<{lanes}>({address})"),
            (Element::Real, _) => format!("*(const ft_v{lanes} *)({address})"),
            (element, _) => format!("*(const {} *)({address})", self.type_name(Type::Indices(element, lanes))),
        }
    }

    fn store(&self, buffer: Buffer, offset: &Expr, value: &Expr, streaming: bool) -> String {
        let stored = self.expr(value);
        let lanes = if let Expr::Var(var) = value { self.lanes(*var) } else { 1 };
        let address = self.address(buffer, offset);
        let bytes = lanes * self.dtype.bytes();
        let is_streamed = self.program.streamed.contains(&buffer);
        match lanes {
            1 if is_streamed => format!("ft_store_once<ft_real>({address}, {stored});"),
            _ if is_streamed && !self.is_misaligned(buffer) => {
                format!("ft_store_once((ft_v{lanes} *)({address}), {stored});")
            }
            1 => format!("{}[{}] = {stored};", self.argument(buffer).name, self.expr(offset)),
            _ if self.is_misaligned(buffer) => format!("ft_store_lanes({address}, {stored});"),
            _ if streaming && bytes >= MIN_STREAMING_BYTES => {
                format!("FT_STREAM{bytes}(ft_v{lanes}, {address}, {stored});")
            }
            _ => format!("*(ft_v{lanes} *)({address}) = {stored};"),
        }
    }

    /// A source that is not aligned is copied element by element.
    fn async_copy(&self, AsyncCopy { target, source, lanes, condition }: &AsyncCopy) -> String {
        let [copies, lanes] = if self.is_misaligned(source.0) { [*lanes, 1] } else { [1, *lanes] };
        let condition = condition.as_ref().map_or("true".to_owned(), |condition| self.expr(condition));
        let (array, offset) = (&self.argument(source.0).name, self.expr(&source.1));
        let target = self.address(target.0, &target.1);
        format!("ft_copy_async<{copies}, {lanes}>({target}, {array}, {offset}, {condition});")
    }

    fn vector_literal(&self, lanes: usize, elements: &str) -> String {
        if self.cuda.is_some() {
            format!("ft_v{lanes}{{{{{elements}}}}}")
        } else {
            format!("(ft_v{lanes}){{{elements}}}")
        }
    }
}

impl Dialect for Printer<'_> {
    fn program(&self) -> &Program {
        self.program
    }

    fn declare(&self, var: Var) -> String {
        format!("{} {}", self.type_name(self.program.type_of(var)), self.var(var))
    }

    fn effect(&self, stmt: &Stmt) -> String {
        match stmt {
            Stmt::Store { buffer, offset, value, streaming } => self.store(*buffer, offset, value, *streaming),
            Stmt::MaskedStore { buffer, offset, vector, count } => {
                let address = self.address(*buffer, offset);
                let stored = self.var(*vector);
                format!("ft_store_part{}({address}, {stored}, {});", self.lanes(*vector), self.expr(count))
            }
            Stmt::Prefetch { buffer, offset } => format!("__builtin_prefetch({});", self.address(*buffer, offset)),
            Stmt::Fence if self.cuda.is_some() => "__threadfence();".to_owned(),
            Stmt::Fence => "FT_FENCE();".to_owned(),
            Stmt::Unlikely => "ft_cold_path();".to_owned(),
            Stmt::Barrier => "__syncthreads();".to_owned(),
            Stmt::CopyAsync(copy) => self.async_copy(copy),
            Stmt::CommitCopies => "ft_commit_copies();".to_owned(),
            Stmt::WaitCopies(pending) => format!("ft_wait_for_copies<{pending}>();"),
            Stmt::MatrixProduct { sums: [first, second], factors } => {
                format!("ft_mma_m8n8k4({}, {}, {});", self.var(*first), self.var(*second), self.list(factors))
            }
            Stmt::Let(..)
            | Stmt::Assign(..)
            | Stmt::Accumulate(..)
            | Stmt::For { .. }
            | Stmt::While { .. }
            | Stmt::If { .. } => unreachable!("{stmt:?} is the same in every language"),
        }
    }

    fn helper(&self, name: &str) -> String {
        match self.cuda {
            Some(_) => format!("ft_{name}<{}>", self.type_name(Type::Index)),
            None => format!("ft_{name}"),
        }
    }

    fn primary(&self, expr: &Expr) -> String {
        match expr {
            Expr::Real(constant) => literal(*constant, self.dtype),
            Expr::Zero(1) => literal(0.0, self.dtype),
            Expr::Zero(lanes) => self.vector_literal(*lanes, "0"),
            Expr::Scalar(position) if self.cuda.is_some() => {
                self.cast_to_index(self.program.arguments[*position].name.clone())
            }
            Expr::Scalar(position) => self.program.arguments[*position].name.clone(),
            Expr::Load { buffer, offset, lanes } => self.load(*buffer, offset, *lanes),
            Expr::Gather { buffer, start, indices, offset, lanes, in_hardware } => {
                let index_type = if self.argument(*indices).kind.element() == Element::U16 { "u16" } else { "i32" };
                let prefix = if *in_hardware { "hardware_" } else { "" };
                format!(
                    "ft_{prefix}gather{lanes}_{index_type}({}, {})",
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
            Expr::Spread { buffer, offset, pick, lanes } => {
                format!("FT_SPREAD{lanes}({}, {pick})", self.address(*buffer, offset))
            }
            Expr::Build(lanes) => self.vector_literal(lanes.len(), &self.list(lanes)),
            Expr::Lane { vector, lane } => {
                let element = format!("{}[{}]", self.var(*vector), self.expr(lane));
                if let Type::Indices(..) = self.program.type_of(*vector) {
                    self.cast_to_index(element)
                } else {
                    element
                }
            }
            Expr::SumLanes(vector) if self.lanes(*vector) == 1 => self.var(*vector),
            Expr::SumLanes(vector) => format!("ft_sum{}({})", self.lanes(*vector), self.var(*vector)),
            Expr::Position(Position::Thread) => self.cast_to_index("threadIdx.x".to_owned()),
            Expr::Position(Position::Tile) => self.cast_to_index("blockIdx.y".to_owned()),
            Expr::Shuffle { var: shuffled, bits } => format!("ft_shuffle({}, {bits})", self.var(*shuffled)),
            Expr::ShuffleFrom { var, thread } => format!("ft_shuffle_from({}, {})", self.var(*var), self.expr(thread)),
            Expr::Arrive { buffer, offset, count } => {
                format!("ft_arrives_last({}, {count})", self.address(*buffer, offset))
            }
            Expr::HoldsEntry(value) => format!("!ft_is_fill({})", self.expr(value)),
            Expr::Select(operands) => {
                let [condition, then, otherwise] = operands.each_ref().map(|operand| self.expr(operand));
                format!("({condition} ? {then} : {otherwise})")
            }
            Expr::MaskedLoad { buffer, offset, lanes, range } => {
                let array = &self.argument(*buffer).name;
                let [first, end] = range.each_ref().map(|bound| self.expr(bound));
                format!("ft_load_part{lanes}({array}, {}, {first}, {end})", self.expr(offset))
            }
            Expr::KeepLanes { vector, count, filler } => {
                let filler = literal(*filler, self.dtype);
                format!("ft_keep{}({}, {}, {filler})", self.lanes(*vector), self.var(*vector), self.expr(count))
            }
            Expr::Deinterleave { pair: [first, second], is_odd } => {
                let parity = if *is_odd { "odds" } else { "evens" };
                format!("ft_{parity}{}({}, {})", self.lanes(*first), self.var(*first), self.var(*second))
            }
            Expr::NonFinite(value) => format!("ft_is_non_finite({})", self.expr(value)),
            Expr::Call { function, lanes, arguments } => {
                let language = if self.cuda.is_some() { Language::Cuda } else { Language::C };
                format!("{}({})", function.callee(language, *lanes), self.list(arguments))
            }
            Expr::ToReal(index) => format!("(ft_real)({})", self.expr(index)),
            Expr::Int(_) | Expr::Var(_) | Expr::InWindow { .. } | Expr::Binary(..) => self.expr(expr),
        }
    }
}
