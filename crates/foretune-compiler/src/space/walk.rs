//! The knobs that say how a nest's sparse operand is stored, and in what order it is walked.

use super::knob::{Choice, Knob, Knobs};
use super::term::{Condition, Count, Values};
use crate::compute::Nest;
use crate::features::Census;
use crate::format::Format;
use crate::schedule::Walk;

const SORT_WINDOWS: [usize; 3] = [1, 256, 4096];
const MATRIX_ORDERS: [&[usize]; 2] = [&[0, 1], &[1, 0]];
const TENSOR_ORDERS: [&[usize]; 6] = [&[0, 1, 2], &[0, 2, 1], &[1, 0, 2], &[1, 2, 0], &[2, 0, 1], &[2, 1, 0]];

/// A value of the `format` knob.
#[derive(Clone, Copy)]
pub(super) enum Storage {
    /// Each entry has all its coordinates.
    Coo,
    /// The entries are grouped into slices.
    Slices,
    /// The entries are grouped into slices, and those into fibres.
    Csf,
    Sections(&'static dyn Format),
}

/// A value of the `order` knob.
#[derive(Clone, Copy)]
pub(super) struct Order {
    /// The modes, from the outermost on.
    pub modes: &'static [usize],
    /// Otherwise the entries keep the caller's order.
    is_sorted: bool,
}

pub(super) struct WalkKnobs {
    pub order: Choice<Order>,
    default_order: Order,
    sort_window: Count,
}

impl Storage {
    /// Declares the `format` knob. The first is the default.
    pub fn declare(knobs: &mut Knobs, storages: impl IntoIterator<Item = Self>) -> Choice<Self> {
        let options = storages.into_iter().map(|storage| (storage.name(), storage));
        knobs.choice(Knob::choice("format", "how the sparse operand is stored"), options)
    }

    fn name(self) -> &'static str {
        match self {
            Self::Coo => "coo",
            Self::Slices => "slices",
            Self::Csf => "csf",
            Self::Sections(format) => format.name(),
        }
    }

    pub fn has_slices(self) -> bool {
        matches!(self, Self::Slices | Self::Csf)
    }

    pub fn format(self) -> Option<&'static dyn Format> {
        if let Self::Sections(format) = self { Some(format) } else { None }
    }
}

impl Nest {
    /// The orders of the modes. Those that begin with the output's modes come first.
    pub(super) fn orders(&self) -> Vec<&'static [usize]> {
        let mut orders = if self.modes().len() == 2 { MATRIX_ORDERS.to_vec() } else { TENSOR_ORDERS.to_vec() };
        orders.sort_by_key(|order| !self.gathers(order));
        orders
    }

    /// Whether all the entries of each output follow each other.
    pub(super) fn gathers(&self, order: &[usize]) -> bool {
        order.is_sorted_by_key(|mode| !self.is_output_mode(*mode))
    }
}

impl WalkKnobs {
    /// Only where `may_reorder` holds can the entries leave the first of the `orders`.
    pub fn declare(
        knobs: &mut Knobs,
        nest: &Nest,
        census: &Census,
        format: &Choice<Storage>,
        orders: &[&'static [usize]],
        may_reorder: Condition,
    ) -> Self {
        let given =
            nest.has_sparse_output().then(|| ("given".to_owned(), Order { modes: orders[0], is_sorted: false }));
        let sorted = |modes: &&'static [usize]| {
            let names = Vec::from_iter(modes.iter().map(|mode| &*nest.indices[nest.modes()[*mode]].name));
            (names.join(","), Order { modes, is_sorted: true })
        };
        // A matrix comes by rows already.
        let redundant = usize::from(given.is_some() && nest.modes().len() == 2);
        let options = Vec::from_iter(given.into_iter().chain(orders[redundant..].iter().map(sorted)));
        let default_order = options[0].1;
        let order = knobs.choice(Knob::choice("order", "the order of its modes").when(&may_reorder), options);

        let longest =
            nest.modes().iter().map(|index| nest.indices[*index].length).max().unwrap_or(0).min(census.entries);
        let windows = SORT_WINDOWS.into_iter().take(if longest > SORT_WINDOWS[1] { 3 } else { 2 });
        let sort_window = Knob::count("sort_window", "slices sorted by length at a time", windows)
            .when(!nest.has_sparse_output() && nest.output_modes() > 0)
            .when(format.matches(Storage::has_slices) & may_reorder);
        Self { order, default_order, sort_window: knobs.count(sort_window) }
    }

    /// A walk on one thread with 32-bit coordinates. If the storage has slices, `slice_modes` modes are fixed in each.
    pub fn read(&self, nest: &Nest, values: &Values, storage: Storage, slice_modes: usize) -> Walk {
        let Order { modes, is_sorted } = self.order.value(values).unwrap_or(self.default_order);
        let slice_modes = if storage.has_slices() { slice_modes } else { 0 };
        let has_fibres = matches!(storage, Storage::Csf) && slice_modes < modes.len() - 1;
        let slices_are_outputs = slice_modes == 1 && nest.output_modes() == 1 && nest.is_output_mode(modes[0]);
        Walk {
            order: modes.to_vec(),
            is_sorted,
            slice_modes,
            fibre_modes: if has_fibres { modes.len() - 1 } else { 0 },
            has_every_slice: slices_are_outputs && !nest.only_updates(),
            window: self.sort_window.value(values),
            chunks: 0,
            has_positions: nest.position().is_some() && is_sorted,
            is_short: false,
            follows_row_blocks: false,
        }
    }
}
