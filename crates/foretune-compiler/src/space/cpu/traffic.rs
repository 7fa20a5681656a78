//! The knobs that move fewer bytes, for a matrix that no cache holds: a new numbering, and what equal values allow.

use foretune_tensor::{Pattern, ValueStructure};

use super::Context;
use crate::compute::IndexKind;
use crate::schedule::{MAX_CODES, Numbering, Sections};
use crate::space::formats::FormatKnobs;
use crate::space::knob::{Choice, Knob, Knobs, Reliance};
use crate::space::term::{Condition, Count, Values};

/// The distances, in bytes, at which the matrix's arrays may be prefetched.
const LOOKAHEADS: [usize; 3] = [0, 1024, 4096];
/// The height of the slices by which the gain from repeats is judged.
const REPEATING_SLICE_ROWS: usize = 8;

pub(super) struct TrafficKnobs {
    numbering: Choice<Option<Numbering>>,
    pub symmetric: Condition,
    pub repeats: Condition,
    coded: Condition,
    /// The number of different values in the matrix, if they are few.
    distinct_values: usize,
    lookahead: Count,
}

impl TrafficKnobs {
    pub fn declare(knobs: &mut Knobs, context: &Context, formats: &FormatKnobs, pattern: &Pattern) -> Self {
        let Context { nest, is_fused, .. } = context;
        let is_streamed = formats.limits.is_streamed;
        let may_renumber = is_streamed && pattern.rows() == pattern.cols() && nest.renumberable_read().is_some();
        let numbering = Knob::choice("renumber", "new numbers for the rows and the columns")
            .when(may_renumber)
            .when(!is_fused & formats.may_move_rows());
        let options =
            [("none", None), ("degree", Some(Numbering::Degree)), ("neighbours", Some(Numbering::Neighbours))];
        let numbering = knobs.choice(numbering, options);

        // A tensor that is `like` the matrix is found through each entry's own cell.
        let structure = pattern.values().filter(|_| is_streamed && nest.position().is_none());
        let mut flag = |name, about, condition: Condition| {
            knobs.flag(Knob::flag(name, about).when(condition).relies_on(Reliance::EqualValues))
        };
        // A dense index that has one value here may be ranged, and have more elsewhere.
        let has_one_output = nest.dense(IndexKind::Output).is_empty();
        let may_mirror =
            structure.is_some_and(ValueStructure::is_nearly_symmetric) && nest.is_linear_in_values() && has_one_output;
        let symmetric = flag("symmetric", "store only the lower half", !is_fused & may_mirror);
        let is_renumbered = numbering.matches(|numbering| numbering.is_some());
        let has_repeats = structure.is_some_and(ValueStructure::has_repeats);
        let keeps_rows = !is_renumbered & formats.chosen_meets(|offered| offered.layout_terms().sorted.equals(1));
        let repeats = flag("repeats", "store equal groups of rows once", keeps_rows & has_repeats);

        // Codes are left out where storing repeats once takes less than a byte for each entry.
        let is_worth_coding = |structure: &&ValueStructure| {
            structure.novel_share(pattern, REPEATING_SLICE_ROWS) * context.processor.element_bytes as f64 > 1.0
        };
        let distinct_values = structure.filter(is_worth_coding).and_then(ValueStructure::distinct).unwrap_or(MAX_CODES);
        // Fill is one more value, and so is the half of each that lies on the diagonal.
        let has_codes = (!&symmetric & (distinct_values < MAX_CODES)) | (2 * distinct_values < MAX_CODES);
        let coded = flag("coded", "store a byte for each value, or nothing if all are alike", has_codes & !&repeats);

        let lookahead = Knob::count("lookahead", "bytes ahead that the matrix itself is fetched", LOOKAHEADS);
        let lookahead = knobs.count(lookahead.when(!&repeats & is_streamed));
        Self { numbering, symmetric, repeats, coded, distinct_values, lookahead }
    }

    pub fn is_renumbered(&self) -> Condition {
        self.numbering.matches(|numbering| numbering.is_some())
    }

    pub fn is_numbered_by_degree(&self) -> Condition {
        self.numbering.is(Some(Numbering::Degree))
    }

    /// Adds these knobs to the sections, whose vectors have this number of lanes.
    pub fn read(&self, values: &Values, sections: Sections, lanes: usize) -> Sections {
        let symmetric = self.symmetric.holds(values);
        let needed = self.distinct_values * if symmetric { 2 } else { 1 } + usize::from(sections.format.has_fill());
        // A table of one or two vectors is permuted in registers.
        let mut tables = [1].into_iter().chain([lanes, 2 * lanes].into_iter().filter(|_| lanes > 1));
        let smallest_table = tables.find(|size| *size >= needed).unwrap_or(MAX_CODES);
        Sections {
            numbering: self.numbering.value(values).flatten(),
            symmetric,
            repeats: self.repeats.holds(values),
            value_table: if self.coded.holds(values) { smallest_table } else { 0 },
            lookahead: self.lookahead.value(values),
            ..sections
        }
    }
}
