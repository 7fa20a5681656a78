//! A row reduction whose longest rows are cut into pieces. One launch reduces every piece as if it were a row, and the
//! next merges each row's pieces in their order, so that the result does not depend on which thread took which.

use super::Lowering;
use super::sections::Matrix;
use crate::compute::{Formula, Nest, Read, Scalar};
use crate::ir::{ArgumentKind, Element, Expr};
use crate::lower::access::{Access, Site};
use crate::lower::address::lowered;
use crate::lower::emit::Value;
use crate::lower::moved;
use crate::schedule::{CpuSchedule, Sections};

/// The buffer of `kernels/formats/pieces.c` that the first launch writes.
const TOTALS: &str = "piece_total";

impl Lowering<'_> {
    pub(super) fn nest_in_pieces(&mut self, nest: &Nest, schedule: &CpuSchedule, sections: &Sections) {
        let row = nest.as_row_reduction().expect("only a row reduction has its rows cut").row;
        let Self { program, memory, processor } = self;
        let mut of_pieces =
            Nest { epilogue: Scalar::TOTAL, output: Read::plain(TOTALS, &nest.indices, &[row]), ..nest.clone() };
        let prefix = Matrix::request(program, memory, &of_pieces, schedule, sections, *processor).prefix;
        of_pieces.indices[row].extent = Formula::Symbol(format!("{prefix}pieces"));
        of_pieces.output = Read::plain(TOTALS, &of_pieces.indices, &[row]);
        let first_piece = program.buffer(&format!("{prefix}first_piece"), ArgumentKind::Input(Element::I32));
        let totals = program.buffer(&format!("{prefix}{TOTALS}"), ArgumentKind::Output);
        program.arrays.insert(TOTALS.to_owned(), totals.into());

        let rows = lowered(program, &nest.indices[row].extent);
        self.launch(&of_pieces, schedule);
        self.launch_over(&rows, sections, |program, number| {
            let mut statements = Vec::new();
            let total = nest.reducer.start(program, &mut statements, 1);
            let pieces = [0, 1].map(|edge| first_piece.at(number.clone() + edge));
            statements.push(program.repeat("piece", pieces, 1, |program, piece| {
                nest.reducer.accumulation(program, total, Value::scalar(totals.at(piece)))
            }));
            let site = Site::One(moved(&vec![Expr::Int(0); nest.indices.len()], &[(row, number)]));
            statements.extend(Access::new(nest).finish(
                program,
                &nest.epilogue,
                &site,
                Some(&Value::of(program, total)),
            ));
            statements
        });
    }
}
