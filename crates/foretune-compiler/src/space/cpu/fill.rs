//! Rules out the layouts that the packer might refuse on a pattern, because they would store too many zeros.

use std::cmp::Reverse;

use super::formats::{FormatKnobs, OfferedFormat};
use super::traffic::TrafficKnobs;
use super::{Context, MAX_CHUNKS};
use crate::features::SectionProfiles;
use crate::format::{
    Constraint, Dimension, Format, Layout, LayoutField, Limits, Remainder, SHARED_WINDOW, Terms, most_cells,
};
use crate::space::term::{Condition, Count};

/// On a streamed matrix, a format with a remainder must hold this share of the entries in steps that are over half full.
const MIN_HELD_SHARE: f64 = 0.25;

/// Whether the format finds any structure in the pattern, in its default layout or in a low and narrow one. Counting
/// all its layouts on a large matrix that has none would take longer than the search.
pub(super) fn holds_enough(format: &dyn Format, limits: &Limits, profiles: &SectionProfiles) -> bool {
    let dimensions = format.dimensions(limits);
    let holds_enough_with = |value: &dyn Fn(&Dimension) -> usize| {
        let layout =
            format.layout(&|field| dimensions.iter().find(|dimension| dimension.field == field).map_or(1, value));
        let left_out = profiles.of(format, Layout { least: layout.height * layout.width / 2 + 1, ..layout }).left_out;
        left_out <= (1.0 - MIN_HELD_SHARE) * limits.entries as f64
    };
    let small = |dimension: &Dimension| {
        dimension.values[usize::from(dimension.field != LayoutField::Height).min(dimension.values.len() - 1)]
    };
    format.remainder() == Remainder::Never
        || holds_enough_with(&|dimension| dimension.default)
        || holds_enough_with(&small)
}

pub(super) fn constraints(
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
    let mut lengths = Vec::from_iter(pattern.row_lengths());
    lengths.sort_unstable_by_key(|length| Reverse(*length));
    let constraint = |counts: Vec<usize>| {
        let layout = format.layout(&|field| count_of(offered, &counts, field).unwrap_or(1));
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
        let is_this =
            Condition::all(offered.dimensions.iter().zip(counts).map(|((_, knob), count)| knob.equals(count)));
        (is_this.implies(is_safe), "this layout could store too many zeros for this matrix")
    };
    layouts(offered).into_iter().map(constraint).collect()
}

/// The combinations of the dimensions' values that meet the format's constraints.
fn layouts(offered: &OfferedFormat) -> Vec<Vec<usize>> {
    let mut layouts = vec![Vec::new()];
    for (dimension, _) in &offered.dimensions {
        let extended =
            |counts: &Vec<usize>| Vec::from_iter(dimension.values.iter().map(|count| [counts, &[*count][..]].concat()));
        layouts = layouts.iter().flat_map(extended).collect();
    }
    layouts.retain(|counts| {
        let terms =
            Terms::new(|field| count_of(offered, counts, field).map(Count::from), Count::ONE, Count::ONE, Count::ONE);
        offered.format.constraints(&terms).iter().all(|(condition, _)| *condition == Condition::TRUE)
    });
    layouts
}

fn count_of(offered: &OfferedFormat, counts: &[usize], field: LayoutField) -> Option<usize> {
    offered.dimensions.iter().position(|(dimension, _)| dimension.field == field).map(|position| counts[position])
}
