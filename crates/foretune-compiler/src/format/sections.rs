//! The request for a matrix in one of the formats, and the options of `kernels/formats/pack.c`.

use super::options::Options;
use super::packer::{CODES, Call, Packer, Source};
use super::{FORMATS, Layout, Properties};
use crate::schedule::{Numbering, Sections, Split};

/// To limit false sharing, a larger sorting window is cut where one thread's part ends.
pub(crate) const SHARED_WINDOW: usize = 1024;

c_options! {
    /// How a matrix is ordered, and how threads share it.
    struct MatrixOptions as ft_matrix_options {
        /// The number in the prefix of the results' names.
        request: usize,
        /// The transpose is packed.
        is_transposed: bool,
        /// There are parts for all threads. Otherwise one thread does all the work.
        is_threaded: bool,
        /// The parts for each thread.
        chunks: usize,
        /// Parts have equal numbers of rows. Otherwise they have equal work.
        balances_rows: bool,
        /// Parts are scheduled dynamically.
        is_dynamic: bool,
        /// The parts are the plan's blocks of rows.
        follows_row_blocks: bool,
        /// The rows are partitioned before their fill is known.
        partitions_first: bool,
        /// The lines that are sorted by length at a time: SELL's sigma.
        sort_window: usize,
        /// Rows that share columns are put next to each other.
        reorders: bool,
        /// The rows and the columns get new numbers.
        renumbers: bool,
        /// Those follow the columns' degrees. Otherwise neighbours get near numbers.
        numbers_by_degree: bool,
        /// Very long rows are cut into pieces, which then count as rows.
        cuts_rows: bool,
        /// Reordered rows stay in their part.
        keeps_rows_in_parts: bool,
        /// The columns in a panel, or 0 for a single panel.
        panel_cols: usize,
        /// The width of the dense operand's tile that the kernel copies, or 0.
        tile_width: usize,
        /// The cost of an entry of the remainder, in cells of the primary section.
        remainder_cost: usize,
        /// Each entry's cell is stored, for `update`.
        has_slots: bool,
        /// A matrix is refused if its repeated entries would share a cell.
        keeps_entries_apart: bool,
        /// The kernel's offsets have 32 bits.
        has_narrow_offsets: bool,
        /// No matrix is refused for its fill.
        accepts_any_fill: bool,
    }
}

c_options! {
    /// The format and the layout of one section.
    struct SectionOptions as ft_section_options {
        /// The position of the format's function in `ft_place_functions`.
        format_number: usize,
        /// The format's properties.
        format: Properties,
        /// The lines in a group.
        height: usize,
        /// The cells of each line in a step.
        width: usize,
        /// The adjacent columns that one load of a step reads.
        span: usize,
        /// A step with fewer entries is left to the remainder.
        min_step_entries: usize,
        /// A line's further entries are left to the remainder. 0 means no limit.
        max_line_entries: usize,
        /// The width of a column index: 16 or 32.
        index_bits: usize,
        /// Indices are relative to the lowest column of their group.
        is_delta: bool,
        /// The row of each line is stored. Otherwise line i is row i.
        has_row_of: bool,
        /// All the bits of a fill cell are ones. Otherwise it is zero.
        marks_fill: bool,
        /// The caller's position of each cell's entry is stored.
        has_positions: bool,
        /// Each cell also stands for the one across the diagonal.
        is_symmetric: bool,
        /// Equal groups are stored once.
        shares_repeats: bool,
        /// The cells name their values in a table of at most this many. With 0 they hold them.
        max_values: usize,
        /// Coded cells hold their values too, so that `update` needs no new layout.
        keeps_values: bool,
    }
}

/// What a nest needs of its sections, apart from their schedule.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct SectionUse {
    pub is_transposed: bool,
    pub has_wide_rows: bool,
    /// The width of the dense operand's tile, which matters only if the schedule copies it.
    pub tile_width: usize,
    /// Fill cells hold all-ones bits instead of 0. A caller's value with those bits is stored as another NaN.
    pub marks_fill: bool,
    /// The buffer `position` gives the caller's entry in each cell, unless the request keeps the entries' order.
    pub needs_positions: bool,
    /// A matrix is refused if its repeated entries would share a cell.
    pub keeps_entries_apart: bool,
    pub has_narrow_offsets: bool,
    /// There is no other variant to fall back on, so no matrix is refused for its fill.
    pub accepts_any_fill: bool,
    /// Coded cells hold their values too, for an `update` that has too many different ones.
    pub keeps_values: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct SectionRequest {
    matrix: MatrixOptions,
    /// The primary section comes before any remainder.
    sections: Vec<SectionOptions>,
    keeps_entry_order: bool,
}

impl SectionRequest {
    pub fn new(sections: &Sections, usage: SectionUse) -> Self {
        let Properties { needs_sorted_rows, has_fill, has_runs, .. } = sections.format.properties();
        let moves_rows = sections.has_row_of() || sections.numbering.is_some() || usage.is_transposed;
        let depends_on_values = sections.depends_on_values();
        let keeps_entry_order = !(needs_sorted_rows || has_fill || has_runs || moves_rows || depends_on_values);
        let follows_row_blocks = sections.split == Split::RowBlocks;
        // Where a row has one output, moving rows between parts would cause false sharing.
        let keeps_rows_in_parts = sections.reorder && (follows_row_blocks || !usage.has_wide_rows);
        let matrix = MatrixOptions {
            request: 0,
            is_transposed: usage.is_transposed,
            is_threaded: sections.split != Split::None,
            chunks: sections.chunks,
            balances_rows: sections.split == Split::Rows,
            is_dynamic: sections.split == Split::Dynamic,
            follows_row_blocks,
            // Partitioning after placement balances better, but these options need the parts to build the lines.
            partitions_first: follows_row_blocks
                || keeps_rows_in_parts
                || sections.symmetric
                || sections.panel > 0
                || sections.layout.sorted > SHARED_WINDOW,
            sort_window: sections.layout.sorted,
            reorders: sections.reorder,
            renumbers: sections.numbering.is_some(),
            numbers_by_degree: sections.numbering == Some(Numbering::Degree),
            cuts_rows: sections.cuts_rows,
            keeps_rows_in_parts,
            panel_cols: sections.panel,
            tile_width: if sections.pack { usage.tile_width } else { 0 },
            remainder_cost: if sections.has_remainder() { sections.remainder_cost(usage.has_wide_rows) } else { 0 },
            has_slots: !keeps_entry_order && (usage.keeps_values || !depends_on_values),
            keeps_entries_apart: usage.keeps_entries_apart && has_fill,
            has_narrow_offsets: usage.has_narrow_offsets,
            accepts_any_fill: usage.accepts_any_fill,
        };
        let section_options = |section: Sections| {
            let Layout { height, width, span, least, longest, .. } = section.layout;
            let format_number = FORMATS.iter().position(|format| format.name() == section.format.name());
            SectionOptions {
                format_number: format_number.expect("every format is listed"),
                format: section.format.properties(),
                height,
                width,
                span,
                min_step_entries: least,
                max_line_entries: longest,
                index_bits: section.index_bits,
                is_delta: section.has_bases(),
                has_row_of: section.has_row_of(),
                marks_fill: usage.marks_fill && section.format.has_fill(),
                has_positions: usage.needs_positions && !keeps_entry_order,
                is_symmetric: section.symmetric,
                shares_repeats: section.repeats,
                max_values: section.value_table,
                keeps_values: usage.keeps_values,
            }
        };
        let both = [*sections].into_iter().chain(sections.remainder(usage.has_wide_rows));
        Self { matrix, sections: both.map(section_options).collect(), keeps_entry_order }
    }

    /// Whether each entry's cell is its position among the caller's entries.
    pub fn keeps_entry_order(&self) -> bool {
        self.keeps_entry_order
    }

    /// Whether the layout follows the values, so that new ones must be packed anew.
    pub(super) fn depends_on_values(&self) -> bool {
        !(self.keeps_entry_order || self.matrix.has_slots)
    }

    /// The positions in [`FORMATS`] of its sections' formats.
    pub(super) fn format_numbers(&self) -> impl Iterator<Item = usize> {
        self.sections.iter().map(|section| section.format_number)
    }

    pub(super) fn call(&self, request: usize) -> Call {
        Call::new(Packer::Sections).with(MatrixOptions { request, ..self.matrix }).with_list(&self.sections)
    }
}

/// The packer's source, for the formats at these positions in [`FORMATS`].
pub(super) fn sources(format_numbers: &[usize]) -> Vec<Source> {
    let entry = |number: usize| match format_numbers.contains(&number) {
        true => format!("    ft_{}_place,\n", FORMATS[number].name()),
        false => "    NULL,\n".to_owned(),
    };
    let table = format!(
        "/* The `place` function of each format that is in use. */\nstatic ft_place *const ft_place_functions[] = {{\n{}}};\n",
        String::from_iter((0..FORMATS.len()).map(entry))
    );
    let mut sources = vec![kernels_file!("formats/place.c").into()];
    sources.extend(format_numbers.iter().map(|number| FORMATS[*number].packer().into()));
    let generated = [table, Properties::definition(), SectionOptions::definition(), MatrixOptions::definition()];
    sources.extend(generated.map(Source::from));
    let shared = [
        CODES,
        kernels_file!("formats/order.c"),
        kernels_file!("formats/numbering.c"),
        kernels_file!("formats/permute.c"),
        kernels_file!("formats/section.c"),
        kernels_file!("formats/lines.c"),
        kernels_file!("formats/remainder.c"),
        kernels_file!("formats/symmetric.c"),
        kernels_file!("formats/compress.c"),
        kernels_file!("formats/pieces.c"),
        kernels_file!("formats/pack.c"),
    ];
    sources.extend(shared.map(Source::from));
    sources
}
