//! A row reduction on a renumbered matrix. One launch copies the dense operand into the new order, the next reduces the
//! rows in that order, and the last puts their totals through the epilogue in the caller's order.

use super::Lowering;
use super::sections::Matrix;
use super::threads::{self, Threads};
use crate::compute::{Input, Nest, Read, RowReduction, Scalar, Tree};
use crate::ir::{ArgumentKind, Element, Expr, Program, Stmt, Type};
use crate::lower::access::{Access, Site};
use crate::lower::address::lowered;
use crate::lower::emit::{Block, Value};
use crate::lower::{Point, moved};
use crate::schedule::{CpuSchedule, Sections, Split};

/// The buffers of `kernels/formats/permute.c` that hold the copies.
const INPUT: &str = "renumbered_input";
const OUTPUT: &str = "renumbered_output";
/// Each thread has this many parts of a copy, since the elements of a graph's hubs lie farther apart than the others.
const COPY_CHUNKS: usize = 16;

impl Lowering<'_> {
    pub(super) fn renumbered_nest(&mut self, nest: &Nest, schedule: &CpuSchedule, sections: &Sections) {
        let RowReduction { row, column, .. } = nest.as_row_reduction().expect("only a row reduction is renumbered");
        let read = nest.renumberable_read().expect("the space renumbers only where it can");
        let renumbered = on_copies(nest, read, [row, column]);

        let Self { program, memory, processor } = self;
        let prefix = Matrix::request(program, memory, &renumbered, schedule, sections, *processor).prefix;
        let mut buffer = |name: &str, kind| program.buffer(&format!("{prefix}{name}"), kind);
        let [old_of, new_of] = ["old_of", "new_of"].map(|name| buffer(name, ArgumentKind::Input(Element::I32)));
        let [input, output] = [INPUT, OUTPUT].map(|name| buffer(name, ArgumentKind::Output));
        program.arrays.extend([(INPUT.to_owned(), input.into()), (OUTPUT.to_owned(), output.into())]);

        let access = Access::new(nest);
        let origin: Point = vec![Expr::Int(0); nest.indices.len()];
        let size = lowered(program, &nest.indices[row].extent);
        self.launch_over(&size, sections, |program, number| {
            let (mut block, site) =
                (Block::default(), Site::One(moved(&origin, &[(column, old_of.at(number.clone()))])));
            let element = access.read(program, &mut block, read, &site);
            [block.statements, vec![Stmt::store(input, number, element.expr)]].concat()
        });
        self.launch(&renumbered, schedule);
        self.launch_over(&size, sections, |program, number| {
            let total = Value::scalar(output.at(new_of.at(number.clone())));
            access.finish(program, &nest.epilogue, &Site::One(moved(&origin, &[(row, number)])), Some(&total))
        });
    }

    /// Adds a launch that runs `body` for each number below `size`, on as many threads as the sections have.
    pub(super) fn launch_over(
        &mut self,
        size: &Expr,
        sections: &Sections,
        body: impl FnOnce(&mut Program, Expr) -> Vec<Stmt>,
    ) {
        let (program, mut statements) = (&mut self.program, Vec::new());
        let threads = Threads::with_chunks(program, if sections.split == Split::None { 0 } else { COPY_CHUNKS });
        let part = program.var("part", Type::Index);
        let line = self.processor.line_elements();
        let range = threads::share(program, &mut statements, size, line, part.into(), threads.parts());
        statements.push(program.repeat("number", range, 1, body));
        program.launches.push(threads.launch(part, statements));
    }
}

/// The nest that reads the copy of the dense operand, and writes only the rows' totals.
fn on_copies(nest: &Nest, read: &Read, [row, column]: [usize; 2]) -> Nest {
    let copy = Read::plain(INPUT, &nest.indices, &[column]);
    let replace = &mut |leaf: &Input| match leaf {
        Input::Read(found) if found == read => copy.clone().into(),
        other => Tree::Leaf(other.clone()),
    };
    Nest {
        body: Some(nest.inner().substitute(replace)),
        epilogue: Scalar::TOTAL,
        output: Read::plain(OUTPUT, &nest.indices, &[row]),
        ..nest.clone()
    }
}
