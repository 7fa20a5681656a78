//! The knobs of a matrix that is stored in sections: each format's layout, the entries it takes, and the rows' order.

use super::traffic::TrafficKnobs;
use super::{Context, fill};
use crate::features::SectionProfiles;
use crate::format::{
    BLOCK_ROW_MULTIPLE, Constraint, Dimension, FORMATS, Format, Layout, LayoutField, Limits, Outputs, Remainder, Terms,
    most_cells,
};
use crate::schedule::Sections;
use crate::space::knob::{Choice, Knob, Knobs, Reliance};
use crate::space::term::{Condition, Count, Values};
use crate::space::walk::Storage;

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
    fn knob(&self, field: LayoutField) -> Option<&Count> {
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

    /// Adds rules that hold for this format only.
    pub fn require(&self, knobs: &mut Knobs, constraints: impl IntoIterator<Item = Constraint>) {
        for (condition, reason) in constraints {
            knobs.rule(self.is_chosen.implies(condition), reason);
        }
    }
}

impl FormatKnobs {
    /// `lanes` is the length of the dense index that vectors run along. The `walks` come first among the formats.
    pub fn declare(
        knobs: &mut Knobs,
        context: &Context,
        profiles: &SectionProfiles,
        lanes: usize,
        walks: &[Storage],
    ) -> Self {
        let pattern = profiles.pattern();
        let limits = Limits {
            rows: pattern.rows(),
            cols: pattern.cols(),
            entries: pattern.nonzeros(),
            longest_row: pattern.row_lengths().max().unwrap_or(0) as usize,
            lanes,
            has_sparse_output: context.nest.has_sparse_output(),
            vector_lanes: context.processor.vector_lanes,
            accumulators: context.processor.accumulators(),
            is_streamed: lanes == 1
                && !context.nest.has_sparse_output()
                && context.processor.streams(pattern.nonzeros()),
        };
        let is_worth_trying =
            |format: &&dyn Format| !limits.is_streamed || fill::holds_enough(*format, &limits, profiles);
        let formats =
            Vec::from_iter(FORMATS.iter().copied().filter(|format| format.suits(&limits)).filter(is_worth_trying));
        let storage =
            Storage::declare(knobs, walks.iter().copied().chain(formats.iter().copied().map(Storage::Sections)));
        let offered = declare_layouts(knobs, &storage, &formats, &limits);
        let mut handles = Self { storage, offered, limits, min_fill: 0.into(), reorder: Condition::FALSE };
        handles.declare_min_fill(knobs);
        // A matrix that is streamed is renumbered instead, which costs less and moves its columns too.
        let may_reorder = handles.may_move_rows() & !(limits.is_streamed && limits.rows == limits.cols);
        let reorder = Knob::flag("reorder", "put rows that share columns next to each other");
        handles.reorder = knobs.flag(reorder.when(may_reorder));
        handles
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

    /// Rules out the layouts that do not suit this pattern, or the program's blocks of rows.
    pub fn bound_layouts(
        &self,
        knobs: &mut Knobs,
        context: &Context,
        profiles: &SectionProfiles,
        panel: &Count,
        traffic: Option<&TrafficKnobs>,
    ) {
        for offered in &self.offered {
            offered.require(knobs, fill::constraints(context, profiles, offered, self, panel, traffic));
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
