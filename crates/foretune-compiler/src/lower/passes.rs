//! The passes of one nest. A schedule may split a reduction, skip some outputs or come back to them. Further nests
//! then start the outputs, or finish them.

use super::memory::Memory;
use crate::compute::{Index, IndexKind, Nest, Read, Scalar, Tree};
use crate::format::Copies;
use crate::ir::Program;

/// How a schedule goes through a nest's outputs.
pub(super) struct Visits {
    /// The reduction is split into pieces that run at the same time, each with its own copy of the output.
    pub pieces: Option<(Index, Copies)>,
    /// Every output has a first visit, which the loops can tell from the others.
    pub covers: bool,
    /// Some outputs are visited again, with further terms.
    pub revisits: bool,
}

/// The opening and the closing nest have only counted loops. All three number their indices alike.
pub(super) struct Passes {
    pub opening: Option<Nest>,
    pub main: Nest,
    pub closing: Option<Nest>,
}

impl Passes {
    pub fn new(program: &mut Program, memory: &mut Memory<'_>, nest: &Nest, visits: Visits) -> Self {
        let (mut main, mut closing) = (nest.clone(), None);
        let written =
            Vec::from_iter(nest.output.subscripts.iter().flat_map(|mode| &mode.steps).map(|(index, _)| *index));
        if let Some((index, copies)) = visits.pieces {
            let piece = main.indices.len();
            main.indices.push(index);
            let partial = memory.partial_results(program, &nest.output, copies);
            main.output = Read::plain(&partial, &main.indices, &[&[piece], &written[..]].concat());
            let mut merging = main.over_outputs(nest.epilogue.clone());
            merging.indices[piece].kind = IndexKind::Reduced;
            closing = Some(Nest { body: Some(main.output.clone().into()), output: nest.output.clone(), ..merging });
            (main.epilogue, main.piece) = (Scalar::TOTAL, Some(piece));
        } else if (visits.revisits || !visits.covers) && nest.later_epilogue().is_none() {
            // The epilogue needs the whole total, which collects in the output unless that is still needed.
            if nest.reads_output() {
                main.output.buffer = memory.partial_results(program, &nest.output, Copies::Fixed(1));
            }
            closing = Some(nest.over_outputs(nest.epilogue.with_total(&main.output.clone().into())));
            main.epilogue = Scalar::TOTAL;
        }

        let mut opening = None;
        if !visits.covers && !main.only_updates() {
            let mut starting = main.over_outputs(main.epilogue.with_total(&Tree::Constant(main.reducer.identity())));
            main.piece.into_iter().for_each(|piece| starting.indices[piece].kind = IndexKind::Output);
            opening = Some(starting);
            main.epilogue = main.later_epilogue().expect("any other epilogue has moved to the closing nest");
        }
        Self { opening, main, closing }
    }
}

impl Nest {
    /// The nest that writes this value to every output, with counted loops and no reduction.
    fn over_outputs(&self, epilogue: Scalar) -> Self {
        let mut indices = self.indices.clone();
        for index in indices.iter_mut().filter(|index| index.kind == IndexKind::Reduced) {
            index.kind = IndexKind::Given;
        }
        Self { indices, body: None, epilogue, sparse: None, piece: None, ..self.clone() }
    }
}
