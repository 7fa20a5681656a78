//! The options of `kernels/formats/fibres.c`, which stores a sparse operand for walks over its coordinates.

use super::options::Options;
use super::packer::{Call, Packer, Source, TENSOR};
use crate::schedule::Walk;

c_options! {
    /// What the traversals of one request share.
    struct FibreOptions as ft_fibre_options {
        /// The number in the prefix of the results' names.
        request: usize,
        /// The kernel's offsets have 32 bits.
        has_narrow_offsets: bool,
    }
}

c_options! {
    /// The order and the levels of one traversal.
    struct TraversalOptions as ft_traversal_options {
        /// The mode at each depth, from the outermost on.
        modes: [usize; 3],
        /// The entries are sorted. Otherwise they keep the caller's order.
        sorts_entries: bool,
        /// The modes that a slice fixes, or 0 if there are no slices.
        slice_modes: usize,
        /// The modes that a fibre fixes, or 0 if there are no fibres.
        fibre_modes: usize,
        /// Empty slices are stored, so that the kernel writes their outputs.
        has_empty_slices: bool,
        /// The slices that are sorted by length at a time.
        sort_window: usize,
        /// The parts for each thread, or 0 for a single part in all.
        chunks: usize,
        /// The parts are the plan's blocks of rows, whatever `chunks` is.
        follows_row_blocks: bool,
        /// The buffer `index` holds the caller's position of each entry.
        has_positions: bool,
        /// The coordinates that are stored for each entry have 16 bits.
        has_short_coords: bool,
    }
}

/// The call that stores these walks. `packer` is the one for the operand's number of modes.
pub(super) fn call(packer: Packer, request: usize, walks: &[Walk], has_narrow_offsets: bool) -> Call {
    let traversals = Vec::from_iter(walks.iter().map(|walk| TraversalOptions {
        modes: [0, 1, 2].map(|depth| walk.order.get(depth).copied().unwrap_or(0)),
        sorts_entries: walk.is_sorted,
        slice_modes: walk.slice_modes,
        fibre_modes: walk.fibre_modes,
        has_empty_slices: walk.has_every_slice,
        sort_window: walk.window,
        chunks: walk.chunks,
        follows_row_blocks: walk.follows_row_blocks,
        has_positions: walk.has_positions,
        has_short_coords: walk.is_short,
    }));
    Call::new(packer).with(FibreOptions { request, has_narrow_offsets }).with_list(&traversals)
}

pub(super) fn sources() -> Vec<Source> {
    vec![
        TENSOR.into(),
        FibreOptions::definition().into(),
        TraversalOptions::definition().into(),
        kernels_file!("formats/fibres.c").into(),
    ]
}
