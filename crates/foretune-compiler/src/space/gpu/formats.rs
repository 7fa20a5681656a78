//! The knobs of a matrix's storage on a GPU: its format, and the widths of its indices and of its values.

use foretune_tensor::ValueStructure;

use super::Context;
use crate::compute::RowReduction;
use crate::features::SectionProfiles;
use crate::format::{CSR, Constraint, Format, Layout, LayoutField, Limits, Remainder, most_cells};
use crate::schedule::{MAX_CODES, Sections};
use crate::space::formats::{FormatKnobs, OfferedFormat, delta_reach, descending_row_lengths};
use crate::space::knob::{Knob, Knobs, Reliance};
use crate::space::term::{Condition, Count, Values};
use crate::space::{NARROW_COORDINATES, index_bits};
use crate::target::gpu::NARROW_ELEMENTS;

/// Formats size their layouts for a vector of this many lanes. It gives diagonals of up to a warp's rows.
const LAYOUT_LANES: usize = 8;
/// The most sums that a thread holds for a group of rows.
pub(super) const MAX_SUMS: usize = 64;
/// A section binds `step_ptr`, `index` and `value`. The remainder binds those and `row_of`.
const SECTION_BUFFERS: usize = 3;
const REMAINDER_BUFFERS: usize = 4;

pub(super) struct StorageKnobs {
    pub formats: FormatKnobs,
    pub is_csr: Condition,
    pub index_bits: Count,
    delta: Condition,
    coded: Condition,
    has_one_value: bool,
}

impl StorageKnobs {
    /// The device can bind at most `max_buffers` for this nest's matrix.
    pub fn declare(knobs: &mut Knobs, context: Context, roles: RowReduction, max_buffers: usize) -> Self {
        let Context { nest, capabilities, inputs, .. } = context;
        let (profiles, outputs) = (inputs.sections(roles.is_transposed), roles.dense_columns(nest));
        let pattern = profiles.pattern();
        let limits = Limits { is_streamed: outputs == 1, ..Limits::new(pattern, outputs, LAYOUT_LANES, MAX_SUMS) };
        let may_have_remainder = nest.later_epilogue().is_some() && SECTION_BUFFERS + REMAINDER_BUFFERS <= max_buffers;
        let is_wanted = |format: &dyn Format| {
            // Repeated entries share a cell of a block or a diagonal. Unless their terms add up, the packer must refuse them.
            let may_refuse = format.merges_repeats() && !nest.is_linear_in_values();
            // A window's permutation in registers has no counterpart among threads.
            !format.has_picks()
                && (may_have_remainder || format.remainder() != Remainder::Always)
                && (capabilities.has_fallback || !may_refuse)
        };
        let formats = FormatKnobs::declare(knobs, limits, profiles, &[], is_wanted);
        let is_csr = formats.format_is(|format| format.name() == CSR.name());
        let formats = formats.with_reorder(knobs, !&is_csr);
        for offered in &formats.offered {
            offered.require(knobs, fill_constraints(context, profiles, offered, &formats));
            let longest = offered.knob(LayoutField::Longest).cloned().unwrap_or(0.into());
            let has_remainder =
                longest.above(0) | (formats.min_fill.above(0) & (offered.format.remainder() != Remainder::Never));
            let has_row_of = offered.layout_terms().sorted.above(1) | &formats.reorder;
            let own_buffers = SECTION_BUFFERS + usize::from(!offered.format.has_one_run());
            let buffers = has_remainder.count() * REMAINDER_BUFFERS + has_row_of.count() + own_buffers;
            let fits = buffers.at_most(max_buffers) | (own_buffers + 1 + REMAINDER_BUFFERS <= max_buffers);
            let merges = !has_remainder | nest.later_epilogue().is_some();
            offered.require(
                knobs,
                [(fits, "the device binds no more buffers"), (merges, "the epilogue cannot take a remainder's terms")],
            );
        }

        let is_narrow = limits.cols <= NARROW_COORDINATES;
        let reach = if is_narrow || !capabilities.has_16_bit_indices { None } else { delta_reach(pattern) };
        let may_be_narrow = capabilities.has_16_bit_indices && (is_narrow || reach.is_some());
        let index_bits = knobs.count(index_bits("width of a stored column index", may_be_narrow));
        let delta = Knob::flag("delta", "count each group's indices from its first column");
        let delta = knobs.flag(delta.when(index_bits.equals(16) & reach.is_some()).relies_on(Reliance::FewColumns));
        if let Some(reach) = reach {
            knobs.rule(
                index_bits.equals(32) | (&delta & !&is_csr & formats.keeps_neighbours(reach)),
                "a group's columns must lie within 65,536 of each other",
            );
        }

        // Fill is one more value. A target with 16-bit indices has bytes too.
        let distinct = pattern.values().and_then(ValueStructure::distinct).filter(|distinct| *distinct < MAX_CODES);
        let coded = Knob::flag("coded", "store a byte for each value, or nothing if all are alike")
            .when(distinct.is_some() && outputs == 1 && capabilities.has_16_bit_indices);
        let coded = knobs.flag(coded.relies_on(Reliance::EqualValues));
        Self { formats, is_csr, index_bits, delta, coded, has_one_value: distinct == Some(1) }
    }

    /// The control names no format, and is in CSR.
    pub fn read(&self, values: &Values) -> Sections {
        let sections = self.formats.read(values).unwrap_or(Sections::PLAIN);
        let table = if self.has_one_value && !sections.format.has_fill() { 1 } else { MAX_CODES };
        Sections {
            index_bits: self.index_bits.value(values),
            delta: self.delta.holds(values),
            value_table: if self.coded.holds(values) { table } else { 0 },
            ..sections
        }
    }
}

/// Rules out the layouts that the packer might refuse on this pattern.
fn fill_constraints(
    context: Context,
    profiles: &SectionProfiles,
    offered: &OfferedFormat,
    formats: &FormatKnobs,
) -> Vec<Constraint> {
    let (format, pattern) = (offered.format, profiles.pattern());
    if !format.has_fill() || format.remainder() == Remainder::Always {
        return Vec::new();
    }
    let lengths = descending_row_lengths(pattern);
    // The cells must also fit one of the device's buffers, and 32-bit offsets.
    let in_buffer = usize::try_from(context.gpu.max_buffer_bytes).unwrap_or(usize::MAX) / context.element_bytes;
    let max_cells = in_buffer.min(NARROW_ELEMENTS.saturating_sub(pattern.nonzeros() + 2 * pattern.rows()));
    let usual_max_cells = most_cells(pattern.nonzeros());
    let constraint = |(layout, is_this): (Layout, Condition)| {
        let cells = format.most_cells(layout, &lengths, pattern.rows().div_ceil(layout.sorted));
        let fits_any_order = cells.is_some_and(|cells| cells <= max_cells.min(usual_max_cells));
        let leaves_poor_steps =
            formats.min_fill.above(0) & (format.remainder() == Remainder::Optional && usual_max_cells <= max_cells);
        let fits_own_order = || {
            let profile = profiles.of(format, layout);
            profile.fits && profile.cells <= max_cells as f64
        };
        let fits = if fits_any_order { Condition::TRUE } else { !&formats.reorder & fits_own_order() };
        (is_this.implies(fits | leaves_poor_steps), "this layout could store too many zeros for this matrix")
    };
    offered.layouts().into_iter().map(constraint).collect()
}
