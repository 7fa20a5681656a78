//! Where a plan's arrays lie, and what `prepare` must provide for them. The names are those that the packers give.

use super::Lowered;
use super::walk::StoredWalk;
use crate::compute::{Formula, Plan, Plans, Read, TensorKind, VALUE};
use crate::format::{Copies, Request, Storage, WorkspaceArray, prefix};
use crate::ir::{ArgumentKind, Array, Element, Program};
use crate::schedule::Walk;
use crate::target::names::{argument_name, summary_name};

/// The buffer that holds all temporaries and partial results.
pub(super) const WORKSPACE: &str = "partial";

pub(super) struct Memory<'a> {
    plans: &'a Plans,
    pub storage: Storage,
}

impl<'a> Memory<'a> {
    /// Declares the caller's operands, and the plan's temporaries and summaries.
    pub fn new(program: &mut Program, plans: &'a Plans, plan: &Plan) -> Self {
        for tensor in plans.instance.kernel.operands() {
            let is_read_only = tensor.kind == TensorKind::Dense;
            let kind = if is_read_only { ArgumentKind::Input(Element::Real) } else { ArgumentKind::Output };
            let buffer = program.buffer(&argument_name(tensor), kind);
            program.arrays.insert(argument_name(tensor), buffer.into());
        }
        for (number, summary) in plan.summaries.iter().enumerate() {
            let buffer = program.buffer("summary", ArgumentKind::Input(Element::Real));
            let start = program.scalar(&format!("summary{number}_at"));
            program.arrays.insert(summary_name(*summary), Array { buffer, start });
        }

        let mut memory = Self { plans, storage: Storage { summaries: plan.summaries.clone(), ..Storage::default() } };
        memory.storage.workspace.lengths = memory.shapes();
        for temporary in &plan.temporaries {
            memory.allocate(program, &temporary.buffer, &temporary.shape, Copies::Fixed(1));
        }
        memory
    }

    /// The shapes that any variant of the task may need room for. Every temporary is some nest's output.
    fn shapes(&self) -> Vec<Vec<Formula>> {
        let mut shapes = Vec::new();
        for shape in self.plans.nests.iter().map(|named| shape(&named.nest.output)) {
            if !shapes.contains(&shape) {
                shapes.push(shape);
            }
        }
        shapes
    }

    fn allocate(&mut self, program: &mut Program, name: &str, shape: &[Formula], copies: Copies) {
        let workspace = &mut self.storage.workspace;
        let length = workspace.lengths.iter().position(|known| known == shape).expect("some nest writes this shape");
        let start = program.scalar(&format!("array{}_at", workspace.arrays.len()));
        workspace.arrays.push(WorkspaceArray { length, copies });
        let buffer = program.buffer(WORKSPACE, ArgumentKind::Output);
        program.arrays.insert(name.to_owned(), Array { buffer, start });
    }

    /// Allocates copies of an output, and returns their name.
    pub fn partial_results(&mut self, program: &mut Program, output: &Read, copies: Copies) -> String {
        let name = format!("partial_{}", self.storage.workspace.arrays.len());
        self.allocate(program, &name, &shape(output), copies);
        name
    }

    /// Asks for the sparse operand in one form, which nests may share, and returns the prefix of its names.
    pub fn request(&mut self, program: &mut Program, request: Request) -> String {
        let number = position_or_push(&mut self.storage.requests, request);
        select_values(program, number)
    }

    /// All of a plan's walks share one request, and so its buffers.
    pub fn walk<'w>(&mut self, program: &mut Program, walk: &'w Walk) -> StoredWalk<'w> {
        let requests = &mut self.storage.requests;
        if !requests.iter().any(|request| matches!(request, Request::Fibres(_))) {
            requests.push(Request::Fibres(Vec::new()));
        }
        let stored = requests.iter_mut().enumerate().find_map(|(request_number, request)| {
            let Request::Fibres(walks) = request else { return None };
            let number = position_or_push(walks, walk.clone());
            Some(StoredWalk { walk, number, prefix: select_values(program, request_number) })
        });
        stored.expect("the request was just made")
    }

    pub fn finish(self, mut program: Program) -> Lowered {
        program.prune();
        Lowered { program, storage: self.storage }
    }
}

fn shape(output: &Read) -> Vec<Formula> {
    output.subscripts.iter().map(|mode| mode.size.clone()).collect()
}

/// Makes reads of the sparse operand's values go to this request's, and returns its prefix.
fn select_values(program: &mut Program, request: usize) -> String {
    let prefix = prefix(request);
    let buffer = program.buffer(&format!("{prefix}{VALUE}"), ArgumentKind::Input(Element::Real));
    program.arrays.insert(VALUE.to_owned(), buffer.into());
    prefix
}

fn position_or_push<Item: PartialEq>(items: &mut Vec<Item>, item: Item) -> usize {
    items.iter().position(|known| *known == item).unwrap_or_else(|| {
        items.push(item);
        items.len() - 1
    })
}
