//! The features of a row reduction whose matrix is stored in one of the formats.

mod counts;
mod profile;
mod reuse;
mod streamed;
mod table;

use self::counts::Counts;
pub(crate) use self::profile::SectionProfiles;
use self::table::{FEATURES, Facts};
use super::machine::{CONTROL_VECTOR_BYTES, Cycles, overflow};
use crate::compute::{Nest, RowReduction};
use crate::features::work::EntryWork;
use crate::features::{Inputs, Named, evaluate, names_in};
use crate::schedule::{CpuSchedule, Sections, Split};
use crate::target::Processor;

/// The part of a [`CpuSchedule`] that a row reduction uses.
#[derive(Clone, Copy)]
struct RowSchedule {
    sections: Sections,
    /// The elements in a vector, and the vectors of a row's outputs that are held in registers.
    vector: usize,
    tile: usize,
    unroll: usize,
    prefetches: bool,
    prefetch_every: usize,
    stream: bool,
}

/// A row reduction on one matrix and one processor.
pub(super) struct Estimator<'a> {
    nest: &'a Nest,
    reduction: RowReduction,
    work: EntryWork,
    processor: Processor,
    profiles: &'a SectionProfiles,
}

pub(super) fn names() -> Vec<&'static str> {
    names_in(&FEATURES).collect()
}

impl<'a> Estimator<'a> {
    /// There is one only if the nest is a row reduction.
    pub fn new(nest: &'a Nest, processor: Processor, inputs: &'a Inputs) -> Option<Self> {
        let reduction = nest.as_row_reduction()?;
        let profiles = inputs.sections(reduction.is_transposed);
        Some(Self { nest, reduction, work: EntryWork::of(nest, reduction), processor, profiles })
    }

    pub fn cycles(&self, schedule: &CpuSchedule, sections: &Sections) -> Cycles {
        Counts::of(self, self.row_schedule(schedule, sections)).cycles()
    }

    pub fn control_cycles(&self) -> f64 {
        Counts::of(self, self.control_schedule()).cycles().total()
    }

    pub fn features(&self, schedule: &CpuSchedule, sections: &Sections) -> (Cycles, Named) {
        let schedule = self.row_schedule(schedule, sections);
        let facts = Facts {
            counts: Counts::of(self, schedule),
            entries: self.profiles.pattern().nonzeros().max(1) as f64,
            control_cycles: self.control_cycles(),
            misses: self.misses(schedule),
            control_misses: self.misses(self.control_schedule()),
        };
        (facts.counts.cycles(), evaluate(&FEATURES, &facts).collect())
    }

    fn row_schedule(&self, schedule: &CpuSchedule, sections: &Sections) -> RowSchedule {
        RowSchedule {
            sections: *sections,
            vector: schedule.width,
            tile: schedule.along.map_or(1, |index| schedule.units[index] / schedule.width),
            unroll: schedule.entries,
            prefetches: schedule.prefetch > 0,
            prefetch_every: schedule.prefetch_every.max(1),
            stream: schedule.stream,
        }
    }

    /// The nearest schedule to the control: CSR, rows split evenly, and one narrow vector at a time.
    fn control_schedule(&self) -> RowSchedule {
        let is_threaded = self.processor.threads > 1 && !self.reduction.is_transposed;
        RowSchedule {
            sections: Sections { split: if is_threaded { Split::Rows } else { Split::None }, ..Sections::PLAIN },
            vector: (CONTROL_VECTOR_BYTES / self.processor.element_bytes).min(1 << self.work.dense_columns.ilog2()),
            tile: 1,
            unroll: 1,
            prefetches: false,
            prefetch_every: 1,
            stream: false,
        }
    }

    /// The shares of the entries whose part of the dense operand has left L1, and L2.
    fn misses(&self, schedule: RowSchedule) -> [f64; 2] {
        let Self { work, processor, .. } = self;
        if work.elements_per_column() == 0.0 {
            return [0.0; 2];
        }
        let sections = schedule.sections;
        let columns = if sections.tiles_outermost { schedule.vector * schedule.tile } else { work.dense_columns };
        let bytes = (columns * work.gathered_rows as usize + work.gathered_scalars as usize) * processor.element_bytes;
        // The matrix and the output stream through the caches too, and are taken to fill half of each.
        [processor.hardware.l1_bytes / 2, processor.hardware.l2_bytes / 2].map(|cache| {
            let most = if sections.panel > 0 { overflow((sections.panel * bytes) as f64, cache) } else { 1.0 };
            self.profiles.stored_by(&sections).misses(sections.reorder, bytes, cache).min(most)
        })
    }
}
