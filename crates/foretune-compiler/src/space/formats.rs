//! The knobs of a matrix that is stored in sections: each format's layout, the entries it takes, and the rows' order.

use std::cmp::Reverse;

use foretune_tensor::Pattern;

use super::NARROW_COORDINATES;
use crate::features::SectionProfiles;
use crate::format::{
    Constraint, Dimension, FORMATS, Format, Layout, LayoutField, Limits, Outputs, Remainder, Terms, most_cells,
};
use crate::schedule::Sections;
use crate::space::knob::{Choice, Knob, Knobs, Reliance};
use crate::space::term::{Condition, Count, Values};
use crate::space::walk::Storage;

/// On a streamed matrix, a format with a remainder must hold this share of the entries in steps that are over half full.
const MIN_HELD_SHARE: f64 = 0.25;

pub(super) struct FormatKnobs {
    pub storage: Choice<Storage>,
    pub offered: Vec<OfferedFormat>,
    pub limits: Limits,
    pub min_fill: Count,
    pub reorder: Condition,
}

/// One of the formats that suit a nest.
pub(super) struct OfferedFormat {
    pub format: &'static dyn Format,
    pub is_chosen: Condition,
    /// Each of its dimensions has a knob, which other formats may share.
    pub dimensions: Vec<(Dimension, Count)>,
}

impl OfferedFormat {
    pub fn knob(&self, field: LayoutField) -> Option<&Count> {
        self.dimensions.iter().find(|(dimension, _)| dimension.field == field).map(|(_, knob)| knob)
    }

    /// Its knobs, with those of the inner loop.
    pub fn terms(&self, vector: &Count, tile: &Count, unroll: &Count) -> Terms {
        Terms::new(|field| self.knob(field).cloned(), vector.clone(), tile.clone(), unroll.clone())
    }

    /// Its knobs, for a condition that does not depend on the inner loop.
    pub fn layout_terms(&self) -> Terms {
        self.terms(&Count::ONE, &Count::ONE, &Count::ONE)
    }

    /// The cells of a step.
    pub fn cells(&self) -> Count {
        let Terms { height, width, .. } = self.layout_terms();
        height * width
    }

    /// Each layout that meets the format's constraints, with the condition that the knobs choose it.
    pub fn layouts(&self) -> Vec<(Layout, Condition)> {
        let mut all = vec![Vec::new()];
        for (dimension, _) in &self.dimensions {
            let extended = |counts: &Vec<usize>| {
                Vec::from_iter(dimension.values.iter().map(|count| [counts, &[*count][..]].concat()))
            };
            all = all.iter().flat_map(extended).collect();
        }
        let layout = |counts: Vec<usize>| {
            let count_of = |field| {
                self.dimensions
                    .iter()
                    .position(|(dimension, _)| dimension.field == field)
                    .map(|position| counts[position])
            };
            let terms = Terms::new(|field| count_of(field).map(Count::from), Count::ONE, Count::ONE, Count::ONE);
            self.format.constraints(&terms).iter().all(|(condition, _)| *condition == Condition::TRUE).then(|| {
                let is_chosen = self.dimensions.iter().zip(&counts).map(|((_, knob), count)| knob.equals(*count));
                (self.format.layout(&|field| count_of(field).unwrap_or(1)), Condition::all(is_chosen))
            })
        };
        all.into_iter().filter_map(layout).collect()
    }

    /// Adds rules that hold for this format only.
    pub fn require(&self, knobs: &mut Knobs, constraints: impl IntoIterator<Item = Constraint>) {
        for (condition, reason) in constraints {
            knobs.rule(self.is_chosen.implies(condition), reason);
        }
    }
}

impl FormatKnobs {
    /// Offers the wanted formats that suit the limits. The `walks` come first among them.
    pub fn declare(
        knobs: &mut Knobs,
        limits: Limits,
        profiles: &SectionProfiles,
        walks: &[Storage],
        is_wanted: impl Fn(&dyn Format) -> bool,
    ) -> Self {
        let is_worth_trying = |format: &&dyn Format| {
            format.suits(&limits)
                && is_wanted(*format)
                && (!limits.is_streamed || holds_enough(*format, &limits, profiles))
        };
        let formats = Vec::from_iter(FORMATS.iter().copied().filter(is_worth_trying));
        let storage =
            Storage::declare(knobs, walks.iter().copied().chain(formats.iter().copied().map(Storage::Sections)));
        let offered = declare_layouts(knobs, &storage, &formats, &limits);
        let mut handles = Self { storage, offered, limits, min_fill: 0.into(), reorder: Condition::FALSE };
        handles.declare_min_fill(knobs);
        handles
    }

    /// Declares `reorder`, which is active where the format allows it and this condition holds.
    pub fn with_reorder(self, knobs: &mut Knobs, is_offered: Condition) -> Self {
        let reorder = Knob::flag("reorder", "put rows that share columns next to each other");
        Self { reorder: knobs.flag(reorder.when(self.may_move_rows() & is_offered)), ..self }
    }

    /// The condition that the format is one of the wanted.
    pub fn format_is(&self, is_wanted: impl Fn(&dyn Format) -> bool) -> Condition {
        self.storage.matches(|storage| storage.format().is_some_and(&is_wanted))
    }

    /// The condition that the chosen format meets a condition of its own.
    pub fn chosen_meets(&self, condition: impl Fn(&OfferedFormat) -> Condition) -> Condition {
        Condition::all(self.offered.iter().map(|offered| offered.is_chosen.implies(condition(offered))))
    }

    /// Whether the fill is bounded, or depends on the rows' lengths alone. Only then may rows move or be cut, since the
    /// fill that follows is not known beforehand.
    pub fn has_bounded_fill(&self) -> Condition {
        let by_length =
            |offered: &OfferedFormat| &offered.is_chosen & offered.format.fills_by_length_when(&offered.layout_terms());
        self.format_is(|format| !format.has_fill())
            | Condition::any(self.offered.iter().map(by_length))
            | self.min_fill.above(0)
    }

    /// Whether the format allows the rows another order.
    pub fn may_move_rows(&self) -> Condition {
        self.format_is(|format| format.remainder() != Remainder::Always) & self.has_bounded_fill()
    }

    /// The condition that each group's columns lie within 16 bits of its lowest, given the pattern's [`delta_reach`].
    pub fn keeps_neighbours(&self, reach: usize) -> Condition {
        let has_short_windows = self
            .chosen_meets(|offered| offered.layout_terms().sorted.at_most(reach) | !offered.format.has_exact_columns());
        !&self.reorder & self.format_is(|format| format.has_exact_columns()) & has_short_windows
    }

    fn declare_min_fill(&mut self, knobs: &mut Knobs) {
        let entries = self.limits.entries;
        let shares: &[usize] = if self.limits.outputs() == Outputs::OnePerRow { &[0, 15, 30, 60] } else { &[0, 70] };
        let shares = shares.iter().copied().filter(|share| *share == 0 || 100 * entries <= share * most_cells(entries));
        let about = "the percentage of its cells that a step must fill, or leave its entries to the remainder";
        let may_leave = self.format_is(|format| format.remainder() != Remainder::Never);
        self.min_fill = knobs.count(Knob::count("min_fill", about, shares).when(may_leave));
        for offered in self.offered.iter().filter(|offered| offered.format.remainder() != Remainder::Never) {
            let keeps_all = self.min_fill.equals(0) & (offered.format.remainder() == Remainder::Optional);
            let condition = keeps_all | (&self.min_fill * offered.cells()).above(100);
            offered.require(knobs, [(condition, "a step must need two entries for any to go to the remainder")]);
        }
    }

    /// The sections on one thread with 32-bit indices, unless the chosen storage is a walk.
    pub fn read(&self, values: &Values) -> Option<Sections> {
        let offered = self.offered.iter().find(|offered| offered.is_chosen.holds(values))?;
        let layout = offered.format.layout(&|field| offered.knob(field).map_or(1, |knob| knob.value(values)));
        let least = (layout.height * layout.width * self.min_fill.value(values)).div_ceil(100);
        let reorder = self.reorder.holds(values);
        Some(Sections { format: offered.format, layout: Layout { least, ..layout }, reorder, ..Sections::PLAIN })
    }
}

fn declare_layouts(
    knobs: &mut Knobs,
    storage: &Choice<Storage>,
    formats: &[&'static dyn Format],
    limits: &Limits,
) -> Vec<OfferedFormat> {
    let format_is =
        |is_wanted: &dyn Fn(&dyn Format) -> bool| storage.matches(|storage| storage.format().is_some_and(is_wanted));
    let mut offered: Vec<OfferedFormat> = Vec::new();
    for &format in formats {
        let with_knob = |dimension: Dimension| {
            let Dimension { name, about, default, .. } = dimension;
            let mut earlier = offered.iter().flat_map(|offered| &offered.dimensions);
            let knob =
                earlier.find(|(known, _)| known.name == name).map(|(_, knob)| knob.clone()).unwrap_or_else(|| {
                    let has_it = format_is(&|format| format.dimensions(limits).iter().any(|other| other.name == name));
                    let reliance =
                        (dimension.field == LayoutField::Height && limits.lanes > 1).then_some(Reliance::Registers);
                    let knob = Knob::count(name, about, dimension.values.clone()).default_at_most(default);
                    knobs.count(knob.relies_on(reliance).when(has_it))
                });
            (dimension, knob)
        };
        let dimensions = format.dimensions(limits).into_iter().map(with_knob).collect();
        let next = OfferedFormat { format, is_chosen: format_is(&|other| other.name() == format.name()), dimensions };
        next.require(knobs, format.constraints(&next.layout_terms()));
        offered.push(next);
    }
    offered
}

/// Whether the format finds any structure in the pattern, in its default layout or in a low and narrow one. Counting
/// all its layouts on a large matrix that has none would take longer than the search.
fn holds_enough(format: &dyn Format, limits: &Limits, profiles: &SectionProfiles) -> bool {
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

/// The rows' lengths in the order that [`Format::most_cells`] takes them.
pub(super) fn descending_row_lengths(pattern: &Pattern) -> Vec<u32> {
    let mut lengths = Vec::from_iter(pattern.row_lengths());
    lengths.sort_unstable_by_key(|length| Reverse(*length));
    lengths
}

/// The most consecutive rows whose columns a 16-bit offset spans, wherever those rows start.
pub(super) fn delta_reach(pattern: &Pattern) -> Option<usize> {
    let ends = |row| pattern.row(row).first().into_iter().chain(pattern.row(row).last());
    let fits = |rows: &usize| {
        (0..pattern.rows()).step_by(*rows).all(|first| {
            let columns = || (first..pattern.rows()).take(2 * rows).flat_map(ends);
            columns().max().zip(columns().min()).is_none_or(|(high, low)| ((high - low) as usize) < NARROW_COORDINATES)
        })
    };
    [64, 256, 1024, 4096].into_iter().take_while(fits).last()
}
