//! The formats on a CPU. Layouts that the packer might refuse, because they would store too many zeros, are ruled out.

use super::traffic::TrafficKnobs;
use super::{Context, MAX_CHUNKS};
use crate::features::SectionProfiles;
use crate::format::{
    BLOCK_ROW_MULTIPLE, Constraint, Dimension, Layout, LayoutField, Limits, Remainder, SHARED_WINDOW, most_cells,
};
use crate::space::formats::{FormatKnobs, OfferedFormat, descending_row_lengths};
use crate::space::knob::Knobs;
use crate::space::term::{Condition, Count};
use crate::space::walk::Storage;

impl FormatKnobs {
    /// `lanes` is the length of the dense index that vectors run along. The `walks` come first among the formats.
    pub(super) fn declare_for_cpu(
        knobs: &mut Knobs,
        context: &Context,
        profiles: &SectionProfiles,
        lanes: usize,
        walks: &[Storage],
    ) -> Self {
        let (pattern, has_sparse_output) = (profiles.pattern(), context.nest.has_sparse_output());
        let limits = Limits {
            has_sparse_output,
            is_streamed: lanes == 1 && !has_sparse_output && context.processor.streams(pattern.nonzeros()),
            ..Limits::new(pattern, lanes, context.processor.vector_lanes, context.processor.accumulators())
        };
        // A matrix that is streamed is renumbered instead, which costs less and moves its columns too.
        let is_renumbered = limits.is_streamed && limits.rows == limits.cols;
        Self::declare(knobs, limits, profiles, walks, |_| true).with_reorder(knobs, (!is_renumbered).into())
    }

    /// Rules out the layouts that do not suit this pattern, or the program's blocks of rows.
    pub(super) fn bound_layouts(
        &self,
        knobs: &mut Knobs,
        context: &Context,
        profiles: &SectionProfiles,
        panel: &Count,
        traffic: Option<&TrafficKnobs>,
    ) {
        for offered in &self.offered {
            offered.require(knobs, constraints(context, profiles, offered, self, panel, traffic));
            let may_straddle_blocks = |(dimension, _): &&(Dimension, Count)| {
                dimension.field == LayoutField::Height
                    && dimension.values.iter().any(|height| !BLOCK_ROW_MULTIPLE.is_multiple_of(*height))
            };
            if let Some((_, height)) = offered.dimensions.iter().find(may_straddle_blocks) {
                let condition = context.is_fused.implies(height.divides(BLOCK_ROW_MULTIPLE));
                offered.require(knobs, [(condition, "a group of rows must lie within a block of fused rows")]);
            }
            if let Some(window) = offered.knob(LayoutField::Sorted) {
                let condition = context.is_fused.implies(window.at_most(&context.row_blocks.rows));
                offered.require(knobs, [(condition, "rows are sorted only within a block of fused rows")]);
            }
        }
    }
}

fn constraints(
    context: &Context,
    profiles: &SectionProfiles,
    offered: &OfferedFormat,
    formats: &FormatKnobs,
    panel: &Count,
    traffic: Option<&TrafficKnobs>,
) -> Vec<Constraint> {
    let (format, pattern, threads) = (offered.format, profiles.pattern(), context.processor.threads);
    if !format.has_fill() || format.remainder() == Remainder::Always {
        return Vec::new();
    }
    let moves_rows = &formats.reorder | traffic.map_or(Condition::FALSE, TrafficKnobs::is_renumbered);
    // In that order, neighbouring rows of a graph have about as many entries in each panel.
    let has_even_lines = traffic.map_or(Condition::FALSE, TrafficKnobs::is_numbered_by_degree);
    let max_cells = most_cells(pattern.nonzeros());
    let lengths = descending_row_lengths(pattern);
    let constraint = |(layout, is_this): (Layout, Condition)| {
        // Each part may cut a sorting window in two.
        let fits_in = |parts: usize| {
            let cells = format.most_cells(layout, &lengths, pattern.rows().div_ceil(layout.sorted) + parts);
            cells.is_some_and(|cells| cells <= max_cells)
        };
        let fits_any_order = fits_in(threads * MAX_CHUNKS);
        let fits = fits_any_order || (layout.sorted <= SHARED_WINDOW && profiles.of(format, layout).fits);
        let smallest_block = context.row_blocks.sizes.iter().find(|rows| fits_in(pattern.rows() / **rows + threads));
        let has_large_blocks = smallest_block.map_or(Condition::FALSE, |rows| context.row_blocks.rows.at_least(*rows));
        let fits_row_blocks = context.is_fused.implies(has_large_blocks) | (layout.sorted == 1);
        let is_safe = match format.remainder() {
            Remainder::Optional => (fits_row_blocks & fits) | formats.min_fill.above(0),
            _ if layout.height * pattern.nonzeros() <= max_cells => Condition::TRUE,
            // Panels cut a row into lines, each of which may lead a window.
            _ => (panel.equals(0) | &has_even_lines) & (!&moves_rows | fits_any_order) & fits_row_blocks & fits,
        };
        (is_this.implies(is_safe), "this layout could store too many zeros for this matrix")
    };
    offered.layouts().into_iter().map(constraint).collect()
}
