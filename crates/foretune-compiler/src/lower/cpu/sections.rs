//! A sparse nest that goes through one of the formats: the loops over its sections, their panels and groups, and the
//! tiles of each row's outputs.

use super::Part;
use super::entrywise::{self, Entry};
use super::group::{Group, RowTile};
use super::prefetch::Prefetches;
use super::repair::Probes;
use super::tile::Tile;
use crate::compute::{Nest, Read, Scalar, Tree, VALUE, function};
use crate::format::{Request, SectionRequest, SectionUse};
use crate::ir::{ArgumentKind, Array, Element, Expr, Program, Stmt};
use crate::lower::access::{Access, Packed};
use crate::lower::address::lowered;
use crate::lower::emit::Block;
use crate::lower::loops::over_indices;
use crate::lower::memory::Memory;
use crate::lower::storage::StoredSection;
use crate::lower::{Point, moved};
use crate::schedule::{CopyAxis, CpuSchedule, Sections};
use crate::target::Processor;

/// The sparse operand in a format: a primary section, and perhaps a remainder.
pub(super) struct Matrix<'a> {
    /// The start of the names of its buffers and scalars.
    pub prefix: String,
    sections: Vec<Section<'a>>,
}

pub(super) struct Section<'a> {
    pub nest: &'a Nest,
    pub schedule: CpuSchedule,
    pub processor: Processor,
    pub storage: StoredSection,
    prefix: String,
    is_remainder: bool,
    /// Whether fill cells are marked, and so add nothing. Otherwise they hold zero, and may need a repair.
    marks_fill: bool,
}

/// Whether a group's rows have been visited before.
pub(super) enum Visit {
    First,
    Later,
    /// They have in all panels but the first.
    ByPanel(Expr),
}

impl Visit {
    /// `emit` is told whether the visit is a later one.
    pub fn statements(&self, mut emit: impl FnMut(bool) -> Vec<Stmt>) -> Vec<Stmt> {
        match self {
            Self::First => emit(false),
            Self::Later => emit(true),
            Self::ByPanel(panel) => {
                vec![Stmt::If { condition: Expr::Int(0).less(panel.clone()), then: emit(true), otherwise: emit(false) }]
            }
        }
    }
}

impl<'a> Matrix<'a> {
    pub fn request(
        program: &mut Program,
        memory: &mut Memory<'_>,
        nest: &'a Nest,
        schedule: &CpuSchedule,
        sections: &Sections,
        processor: Processor,
    ) -> Self {
        let usage = SectionUse {
            is_transposed: nest.as_row_reduction().is_some_and(|roles| roles.is_transposed),
            has_wide_rows: schedule.along.is_some() || nest.has_sparse_output(),
            tile_width: schedule.along.map_or(1, |index| schedule.units[index]),
            // A repair computes outputs again, and so needs those that they replace.
            marks_fill: !nest.has_sparse_output() && (!nest.is_linear_in_values() || nest.reads_output()),
            needs_positions: nest.position().is_some(),
            keeps_entries_apart: !nest.is_linear_in_values(),
            ..SectionUse::default()
        };
        let request = SectionRequest::new(sections, usage);
        let keeps_entry_order = request.keeps_entry_order();
        let prefix = memory.request(program, Request::Sections(request));

        let mut section = |sections: Sections, schedule: CpuSchedule, is_remainder: bool| {
            let own_prefix = if is_remainder { format!("{prefix}rest_") } else { prefix.clone() };
            let storage = StoredSection::new(program, nest, &own_prefix, sections, keeps_entry_order);
            let marks_fill = usage.marks_fill && sections.format.has_fill();
            Section { nest, schedule, processor, storage, prefix: prefix.clone(), is_remainder, marks_fill }
        };
        let mut all = vec![section(*sections, schedule.clone(), false)];
        if let Some(remainder) = sections.remainder(usage.has_wide_rows) {
            let short_rows = CpuSchedule {
                width: schedule.width.min(remainder.layout.height),
                entries: 1,
                prefetch: 0,
                stream: false,
                ..schedule.clone()
            };
            all.push(section(remainder, if usage.has_wide_rows { schedule.clone() } else { short_rows }, true));
        }
        Self { prefix, sections: all }
    }

    pub fn part(&self, program: &mut Program, part: &Part) -> Vec<Stmt> {
        let (mut sweeps, mut probes) = (Vec::new(), Probes::default());
        for section in &self.sections {
            section.select_values(program);
            sweeps.extend(if section.nest.has_sparse_output() {
                section.sample(program, part)
            } else {
                section.sweep(program, part, &mut probes)
            });
        }
        probes.around(program, sweeps, &self.sections, part)
    }
}

impl<'a> Section<'a> {
    /// Makes reads of the sparse operand's values go to this section's.
    pub fn select_values(&self, program: &mut Program) {
        program.arrays.insert(VALUE.to_owned(), self.storage.value.into());
    }

    /// Whether a fill cell multiplies its dense operands by zero, which gives NaN if one is infinite.
    pub fn multiplies_fill(&self) -> bool {
        self.storage.sections.format.has_fill() && !self.marks_fill
    }

    /// The term of one cell of a row reduction.
    pub fn term(&self) -> Scalar {
        let body = self.nest.body.clone().expect("a row reduction has a body");
        let Some(sparse) = self.nest.sparse.as_ref().filter(|_| self.marks_fill) else { return body };
        let value = Read::plain(VALUE, &self.nest.indices, &[sparse.cell]).into();
        Tree::Call(&function::UNLESS_FILL, vec![value, body, Tree::Constant(self.nest.reducer.identity())])
    }

    /// The epilogue that merges further terms into an output.
    pub fn later_epilogue(&self) -> Scalar {
        self.nest.later_epilogue().expect("a nest that revisits its outputs has a later epilogue")
    }

    /// Loops over the groups of one panel of one part, in a row reduction.
    pub fn over_groups(
        &self,
        program: &mut Program,
        slab: &Expr,
        body: impl FnOnce(&mut Program, Expr) -> Vec<Stmt>,
    ) -> Vec<Stmt> {
        match self.storage.sections.symmetric {
            true => self.over_mirrored_groups(program, slab, body),
            false => self.storage.over_groups(program, slab, body),
        }
    }

    /// The point whose indices are all zero, apart from these.
    pub fn point(&self, bindings: &[(usize, Expr)]) -> Point {
        moved(&vec![Expr::Int(0); self.nest.indices.len()], bindings)
    }

    /// Loops over a part's panels. `body` is given the panel's number among those of all parts.
    pub fn over_panels(
        &self,
        program: &mut Program,
        part: &Part,
        body: impl FnOnce(&mut Program, &Expr, &Visit) -> Vec<Stmt>,
    ) -> Vec<Stmt> {
        if self.storage.sections.panel == 0 {
            let is_started = self.is_remainder || self.storage.sections.symmetric;
            return body(program, &part.number, if is_started { &Visit::Later } else { &Visit::First });
        }
        let panels = program.scalar(&format!("{}panels", self.prefix));
        vec![program.repeat("panel", [0.into(), panels.clone()], 1, |program, panel| {
            body(program, &(part.number.clone() * panels + panel.clone()), &Visit::ByPanel(panel))
        })]
    }

    /// A row reduction: every group, and every tile of its outputs, in the schedule's order.
    fn sweep(&self, program: &mut Program, part: &Part, probes: &mut Probes) -> Vec<Stmt> {
        let direct = Access { gathers_in_hardware: self.storage.sections.gather, ..Access::new(self.nest) };
        let plain_loops =
            Vec::from_iter(self.schedule.points.iter().copied().filter(|index| self.schedule.along != Some(*index)));
        let mut reduce_group =
            |program: &mut Program, access: &Access<'_>, visit: &Visit, number: &Expr, columns: &RowTile| {
                over_indices(program, self.nest, &plain_loops, &[], &mut |program, bindings| {
                    let group = Group { section: self, access, number, columns, corner: self.point(&bindings) };
                    group.statements(program, visit, probes)
                })
            };
        if self.storage.sections.tiles_outermost {
            return self.over_tiles(program, |program, columns| {
                self.over_panels(program, part, |program, slab, visit| {
                    let (mut statements, mut access) = (Vec::new(), direct.clone());
                    if self.storage.sections.pack {
                        access.packed.push(self.pack(program, &mut statements, part, slab, columns));
                    }
                    statements.extend(self.storage.over_groups(program, slab, |program, group| {
                        reduce_group(program, &access, visit, &group, columns)
                    }));
                    statements
                })
            });
        }
        self.over_panels(program, part, |program, slab, visit| {
            self.over_groups(program, slab, |program, group| {
                self.over_tiles(program, |program, columns| reduce_group(program, &direct, visit, &group, columns))
            })
        })
    }

    /// Loops over the register tiles of a row's outputs. What whole tiles leave takes one further pass.
    fn over_tiles(
        &self,
        program: &mut Program,
        mut body: impl FnMut(&mut Program, &RowTile) -> Vec<Stmt>,
    ) -> Vec<Stmt> {
        let Some(index) = self.schedule.along else {
            return body(program, &RowTile { first: Expr::Int(0), widths: vec![1], live: None });
        };
        let (width, span, mut block) = (self.schedule.width, self.schedule.units[index], Vec::new());
        let extent = lowered(program, &self.nest.indices[index].extent);
        let whole = program.named(&mut block, "whole", extent.clone() / span * span);
        let mut whole_tile = |program: &mut Program, first| {
            body(program, &RowTile { first, widths: vec![width; span / width], live: None })
        };
        match &whole {
            Expr::Int(0) => {}
            Expr::Int(columns) if *columns == span as i64 => block.extend(whole_tile(program, Expr::Int(0))),
            _ => block.push(program.repeat("lane", [0.into(), whole.clone()], span, whole_tile)),
        }

        match extent - whole.clone() {
            Expr::Int(0) => {}
            Expr::Int(left) => {
                let left = left as usize;
                let narrower =
                    (0..width.ilog2()).rev().map(|power| 1 << power).filter(|narrow| (left % width) & narrow != 0);
                let widths = std::iter::repeat_n(width, left / width).chain(narrower).collect();
                block.extend(body(program, &RowTile { first: whole, widths, live: None }));
            }
            // Each number of vectors has code of its own, in which the last vector is masked.
            left => block.extend((0..span).step_by(width).fold(Vec::new(), |otherwise, before_last| {
                let widths = vec![width; before_last / width + 1];
                let then =
                    body(program, &RowTile { first: whole.clone(), widths, live: Some(left.clone() - before_last) });
                vec![Stmt::If { condition: Expr::from(before_last).less(left.clone()), then, otherwise }]
            })),
        }
        block
    }

    /// Copies what a panel reads of a tile to consecutive addresses, which then do not compete for a few cache sets.
    fn pack(
        &self,
        program: &mut Program,
        statements: &mut Vec<Stmt>,
        part: &Part,
        slab: &Expr,
        columns: &RowTile,
    ) -> Packed {
        let (column, along) = (self.storage.column_index, self.schedule.along.expect("only wide rows are packed"));
        let read = self.nest.packable_read().expect("the space packs only where it can").clone();
        let panel_columns = program.buffer(&format!("{}panel_cols", self.prefix), ArgumentKind::Input(Element::I32));
        let range = [0, 1].map(|edge| program.named(statements, "column", panel_columns.at(slab.clone() * 2 + edge)));

        // The array starts where column 0 would lie, so that a read needs no subtraction.
        let span = self.schedule.units[along];
        let first_column = part.number.clone() * program.scalar(&format!("{}scratch_cols", self.prefix));
        let start = program.named(statements, "copy", (first_column - range[0].clone()) * span);
        let buffer = program.buffer(&format!("{}scratch", self.prefix), ArgumentKind::Output);
        let axes = [(column, span), (along, 1)].map(|(index, stride)| CopyAxis { index, group: 1, stride, inner: 0 });
        let packed = Packed {
            read,
            array: Array { buffer, start },
            axes: axes.to_vec(),
            origin: self.point(&[(along, columns.first.clone())]),
        };
        statements.push(program.repeat("column", range, 1, |program, value| {
            let (mut block, access) = (Block::default(), Access::new(self.nest));
            for vector in 0..columns.widths.len() {
                access.copy(
                    program,
                    &mut block,
                    &packed,
                    &columns.site(self.point(&[(column, value.clone())]), along, vector),
                );
            }
            block.statements
        }));
        packed
    }

    /// A sampled product: each cell of every group has an output of its own.
    fn sample(&self, program: &mut Program, part: &Part) -> Vec<Stmt> {
        let Self { nest, schedule, storage, .. } = self;
        let tile = Tile::new(nest, schedule, &part.thread);
        let turns = Vec::from_iter((0..=schedule.entries.ilog2()).rev().map(|power| 1 << power));
        let layout = storage.sections.layout;
        let steps_ahead = schedule.prefetch.div_ceil(layout.height * layout.width);
        let gathered =
            Vec::from_iter(nest.reads().into_iter().filter(|read| steps_ahead > 0 && read.uses(storage.column_index)));
        storage.over_groups(program, &part.number, |program, group| {
            storage.over_steps(program, &group, &turns, &mut |program, _, cells| {
                let (mut prefetches, mut entries) = (Prefetches::new(schedule, self.processor), Vec::new());
                for cell in cells {
                    let ahead = tile.at(&storage.bindings(&group, &cell.ahead(steps_ahead)));
                    gathered
                        .iter()
                        .for_each(|read| entrywise::prefetch_row(program, &mut prefetches, &ahead, read, false));
                    entries.push(Entry {
                        bindings: storage.bindings(&group, cell),
                        is_present: storage.holds_entry(&cell.number),
                    });
                }
                [prefetches.statements(), entrywise::outputs(program, &tile, &part.ranges, &entries)].concat()
            })
        })
    }
}
