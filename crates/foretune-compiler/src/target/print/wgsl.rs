//! Prints WGSL that needs no extension. It has f32 scalars, 32-bit indices, workgroup memory and barriers.

use foretune_core::DType;

use super::dialect::{Dialect, SourceWriter};
use super::launch::entry_name;
use crate::compute::function::{Language, WGSL_SUPPORT, definitions};
use crate::ir::{ArgumentKind, Distribution, Element, Expr, Position, Program, Stmt, Type, Validated, Var};
use crate::target::support::literal;

/// Prints a module with one entry point for each launch.
pub(crate) fn wgsl_module(validated: &Validated, name: &str) -> String {
    let program = validated.program();
    let printer = Printer { program };
    let mut out = SourceWriter::default();
    let (scalars, buffers): (Vec<_>, Vec<_>) =
        validated.arguments().partition(|argument| argument.kind == ArgumentKind::Scalar);

    if !scalars.is_empty() {
        out.open("struct Scalars");
        scalars.iter().for_each(|scalar| out.line(&format!("{}: i32,", scalar.name)));
        out.close();
        out.line(&format!("@group(0) @binding({}) var<uniform> scalars: Scalars;", buffers.len()));
    }
    for (binding, buffer) in buffers.iter().enumerate() {
        let access_mode = if buffer.kind == ArgumentKind::Output { "read_write" } else { "read" };
        let element = element_type(buffer.kind.element());
        out.line(&format!(
            "@group(0) @binding({binding}) var<storage, {access_mode}> {}: array<{element}>;",
            buffer.name
        ));
    }

    for (number, launch) in program.launches.iter().enumerate() {
        let Distribution::Grid { threads, .. } = launch.distribution else {
            unreachable!("a GPU program has only grids")
        };
        out.line("");
        for (name, element, length) in validated.shared(number) {
            out.line(&format!("var<workgroup> {name}: array<{}, {length}>;", element_type(element)));
        }
        out.line(&format!("@compute @workgroup_size({threads})"));
        let builtins = "@builtin(local_invocation_index) invocation: u32, @builtin(workgroup_id) workgroup: vec3<u32>, \
                        @builtin(num_workgroups) workgroups: vec3<u32>";
        out.open(&format!("fn {}({builtins})", entry_name(name, number)));
        out.line(&format!("{} = i32(workgroup.z * workgroups.x + workgroup.x);", printer.declare(launch.part)));
        // A grid that is too large for x is folded into z, which may round it up. The surplus workgroups do nothing.
        let is_in_grid = Expr::from(launch.part).less(launch.parts.clone());
        printer.block(&mut out, &[Stmt::when(is_in_grid, launch.body.clone())]);
    }
    let helpers = WGSL_SUPPORT.iter().filter(|(helper, _)| out.text.contains(&format!("{helper}(")));
    let helpers = String::from_iter(helpers.map(|(_, definition)| format!("{definition}\n")));
    helpers + &definitions(validated.calls(), Language::Wgsl, DType::F32) + &out.text
}

fn element_type(element: Element) -> &'static str {
    match element {
        Element::Real => "f32",
        Element::I32 => "i32",
        Element::U8 | Element::U16 => unreachable!("WGSL's space has no {element:?}"),
    }
}

struct Printer<'a> {
    program: &'a Program,
}

impl Dialect for Printer<'_> {
    fn program(&self) -> &Program {
        self.program
    }

    fn declare(&self, var: Var) -> String {
        let type_name = match self.program.type_of(var) {
            Type::Bool => "bool",
            Type::Index => "i32",
            Type::Real(1) => "f32",
            vector => unreachable!("WGSL's space has no {vector:?}"),
        };
        format!("var {}: {type_name}", self.var(var))
    }

    fn effect(&self, stmt: &Stmt) -> String {
        match stmt {
            Stmt::Store { buffer, offset, value, .. } => {
                format!("{}[{}] = {};", self.program.arguments[buffer.0].name, self.expr(offset), self.expr(value))
            }
            Stmt::Barrier => "workgroupBarrier();".to_owned(),
            Stmt::MaskedStore { .. }
            | Stmt::Prefetch { .. }
            | Stmt::Fence
            | Stmt::Unlikely
            | Stmt::CopyAsync(_)
            | Stmt::CommitCopies
            | Stmt::WaitCopies(_)
            | Stmt::MatrixProduct { .. } => {
                unreachable!("WGSL's space has no {stmt:?}")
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
        if name == "min" { name.to_owned() } else { format!("ft_{name}") }
    }

    fn primary(&self, expr: &Expr) -> String {
        match expr {
            Expr::Real(constant) => literal(*constant, DType::F32),
            Expr::Zero(1) => literal(0.0, DType::F32),
            Expr::Scalar(position) => format!("scalars.{}", self.program.arguments[*position].name),
            Expr::Load { buffer, offset, lanes: 1 } => {
                format!("{}[{}]", self.program.arguments[buffer.0].name, self.expr(offset))
            }
            Expr::Select(operands) => {
                let [condition, then, otherwise] = operands.each_ref().map(|operand| self.expr(operand));
                format!("select({otherwise}, {then}, {condition})")
            }
            Expr::Position(Position::Thread) => "i32(invocation)".to_owned(),
            Expr::Position(Position::Tile) => "i32(workgroup.y)".to_owned(),
            Expr::Call { function, arguments, .. } => {
                format!("{}({})", function.callee(Language::Wgsl, 1), self.list(arguments))
            }
            Expr::HoldsEntry(value) => format!("(bitcast<i32>({}) != -1)", self.expr(value)),
            Expr::ToReal(index) => format!("f32({})", self.expr(index)),
            Expr::Int(_) | Expr::Var(_) | Expr::InWindow { .. } | Expr::Binary(..) => self.expr(expr),
            Expr::Zero(_)
            | Expr::Load { .. }
            | Expr::Gather { .. }
            | Expr::Permute { .. }
            | Expr::Spread { .. }
            | Expr::Arrive { .. }
            | Expr::Build(_)
            | Expr::Lane { .. }
            | Expr::SumLanes(_)
            | Expr::Shuffle { .. }
            | Expr::ShuffleFrom { .. }
            | Expr::MaskedLoad { .. }
            | Expr::KeepLanes { .. }
            | Expr::Deinterleave { .. }
            | Expr::NonFinite(_) => unreachable!("WGSL's space has no {expr:?}"),
        }
    }
}
