//! The request for a matrix whose rows are cut into a GPU's work items, and the options of `kernels/formats/items.c`.

use super::options::Options;
use super::packer::{CODES, Call, Packer, Source};
use crate::schedule::{ItemSchedule, Partition};

c_options! {
    /// How a matrix is cut into items, and how thread blocks share them.
    struct ItemOptions as ft_item_options {
        /// The number in the prefix of the results' names.
        request: usize,
        /// The transpose is packed.
        is_transposed: bool,
        /// The width of a column index: 16 or 32.
        index_bits: usize,
        /// The kernel's offsets have 32 bits.
        has_narrow_offsets: bool,
        /// The elements in a row of the output.
        row_outputs: usize,
        /// Longer rows are split. 0 means no limit.
        max_item_entries: usize,
        /// Items are sorted into buckets by length.
        is_bucketed: bool,
        /// The entries plus the items in a run, or 0 for a fixed number of items.
        run_capacity: usize,
        /// The lanes in a block, over all its items.
        block_lanes: usize,
        /// The maximum number of lanes for one item.
        max_item_lanes: usize,
        /// Each run is a stretch of the merge path, and may begin and end within a row.
        is_merge_path: bool,
        /// The entries name their values in a table of at most this many. With 0 they hold them.
        max_values: usize,
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ItemRequest(ItemOptions);

impl ItemRequest {
    pub fn new(schedule: &ItemSchedule, is_transposed: bool) -> Self {
        let Partition { longest, bucket, capacity, slots, lanes } = schedule.partition;
        Self(ItemOptions {
            request: 0,
            is_transposed,
            index_bits: schedule.index_bits,
            has_narrow_offsets: !schedule.wide_offsets,
            row_outputs: schedule.tiling.outputs,
            max_item_entries: longest,
            is_bucketed: bucket,
            run_capacity: capacity,
            block_lanes: slots,
            max_item_lanes: lanes,
            is_merge_path: schedule.follows_merge_path,
            max_values: schedule.value_table,
        })
    }

    pub(super) fn call(&self, request: usize) -> Call {
        Call::new(Packer::Items).with(ItemOptions { request, ..self.0 })
    }
}

pub(super) fn sources() -> Vec<Source> {
    vec![CODES.into(), ItemOptions::definition().into(), kernels_file!("formats/items.c").into()]
}
