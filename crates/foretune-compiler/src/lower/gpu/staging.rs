//! A block's copy of an operand in shared memory: the box around all that it reads, halos included.

use super::THREAD;
use super::loads::Place;
use crate::compute::{IndexKind, Nest, Read};
use crate::ir::{ArgumentKind, Buffer, Element, Expr, Program, Stmt, Type, Var};
use crate::lower::address::lowered;
use crate::lower::guard::Guard;
use crate::schedule::GridSchedule;
use crate::target::gpu::WIDEST_LOAD;

#[derive(Clone)]
pub(crate) struct Stage {
    /// One of the operand's reads. The others differ from it only by their offsets.
    pub read: Read,
    /// For each mode: where the box starts, from the subscript at the block's origin, and its extent.
    lows: Vec<i64>,
    pub extents: Vec<usize>,
    /// Elements in a row of the copy, with the padding that moves rows to other banks.
    row: usize,
    /// Elements in a load from the operand.
    pub width: usize,
    buffers: usize,
    /// Which of those is in use.
    pub turn: Expr,
}

impl Nest {
    /// The operand's reads, if one box holds them all and its elements are read several times.
    pub(crate) fn stageable(&self, buffer: &str) -> Option<Vec<&Read>> {
        let reads = Vec::from_iter(self.reads().into_iter().filter(|read| read.buffer == buffer));
        let is_alike = |read: &&Read| {
            read.is_parallel_to(reads[0])
                && !read.wraps()
                && read.subscripts.iter().all(|own| own.offset.number().is_some())
        };
        let is_shared =
            self.dense(IndexKind::Output).into_iter().any(|own| self.indices[own].length > 1 && !reads[0].uses(own));
        let overlaps = reads.len() > 1 || reads[0].subscripts.iter().any(|own| own.steps.len() > 1);
        // The box has a fixed size, whatever the input's.
        let is_bounded = |own: usize| {
            !reads[0].uses(own) || self.shared_sum() == Some(own) || self.indices[own].constant().is_some()
        };
        let moves = self.looped().into_iter().any(|own| reads[0].uses(own));
        let fits = self.sparse.is_none()
            && moves
            && reads.iter().all(is_alike)
            && self.dense(IndexKind::Reduced).into_iter().all(is_bounded);
        (fits && (is_shared || overlaps)).then_some(reads)
    }
}

/// The least and the greatest offset of a mode's subscripts.
pub(crate) fn offsets(reads: &[&Read], mode: usize) -> [i64; 2] {
    let own = reads.iter().filter_map(|read| read.subscripts[mode].offset.number());
    [own.clone().min(), own.max()].map(Option::unwrap_or_default)
}

impl Stage {
    pub fn new(nest: &Nest, schedule: &GridSchedule, reads: &[&Read]) -> Self {
        let (read, vector) = (reads[0].clone(), schedule.vector as i64);
        let last = read.subscripts.last().expect("a staged operand moves with an index");
        // The other sums' loops are inside the box, so their origins are zero.
        let is_aligned = |(index, step): &(usize, i64)| {
            let moves = nest.indices[*index].kind == IndexKind::Output || schedule.shared_sum == Some(*index);
            !moves || (step * schedule.span(nest, *index) as i64) % vector == 0
        };
        let width = if last.size.number().is_some_and(|size| size % vector == 0) && last.steps.iter().all(is_aligned) {
            vector
        } else {
            1
        };
        let (mut lows, mut extents) = (Vec::new(), Vec::new());
        for (mode, own) in read.subscripts.iter().enumerate() {
            let [mut low, mut high] = offsets(reads, mode);
            for (index, step) in &own.steps {
                *(if *step < 0 { &mut low } else { &mut high }) += step * (schedule.span(nest, *index) as i64 - 1);
            }
            let unit = if mode + 1 == read.subscripts.len() { width } else { 1 };
            lows.push(low - low.rem_euclid(unit));
            extents.push(((high - lows[mode] + 1) as usize).next_multiple_of(unit as usize));
        }
        let row = extents[extents.len() - 1] + if extents.len() > 1 { schedule.pad } else { 0 };
        Self { read, lows, extents, row, width: width as usize, buffers: schedule.buffers, turn: Expr::Int(0) }
    }

    pub fn elements(&self) -> usize {
        self.extents.iter().product()
    }

    /// Of one copy. The next starts where the widest load can.
    fn length(&self) -> usize {
        (self.elements() / self.extents[self.extents.len() - 1] * self.row).next_multiple_of(WIDEST_LOAD / 4)
    }

    pub fn room(&self) -> usize {
        self.buffers * self.length()
    }

    /// In the copy, from one value of an index to the next.
    pub fn stride(&self, index: usize) -> i64 {
        self.flattened(self.read.subscripts.iter().map(|own| Expr::Int(own.step(index))).collect()).split().1
    }

    fn flattened(&self, coordinates: Vec<Expr>) -> Expr {
        let sizes = self.extents[..self.extents.len() - 1].iter().chain([&self.row]);
        coordinates.into_iter().zip(sizes).fold(Expr::Int(0), |offset, (own, size)| offset * *size + own)
            + self.turn.clone() * self.length()
    }

    /// Each launch has its own.
    fn buffer(&self, program: &mut Program) -> Buffer {
        let name = format!("staged{}_{}", program.launches.len(), self.read.buffer);
        program.buffer(&name, ArgumentKind::Shared(Element::Real, self.room()))
    }

    pub fn has_aligned_rows(&self, vector: usize) -> bool {
        self.extents.len() == 1 || self.row.is_multiple_of(vector)
    }

    /// Of one of the operand's reads, at a point that counts from the block's origin.
    pub(super) fn place(&self, program: &mut Program, read: &Read, point: &[Expr], is_aligned: bool) -> Place {
        let subscripts =
            Vec::from_iter(read.at(program, point).into_iter().zip(&self.lows).map(|(own, low)| own - Expr::Int(*low)));
        Place {
            buffer: self.buffer(program),
            offset: self.flattened(subscripts.clone()),
            subscripts,
            guard: Guard::default(),
            is_aligned,
        }
    }

    /// The box's coordinates of its load with this number.
    fn coordinates(&self, number: &Expr) -> Vec<Expr> {
        let (mut left, mut coordinates) = (number.clone(), Vec::new());
        for (mode, extent) in self.extents.iter().enumerate().rev() {
            let unit = if coordinates.is_empty() { self.width } else { 1 };
            coordinates.insert(0, if mode == 0 { left.clone() } else { left.clone() % (extent / unit) } * unit);
            left = left / (extent / unit);
        }
        coordinates
    }

    fn load(
        &self,
        program: &mut Program,
        nest: &Nest,
        schedule: &GridSchedule,
        origin: &[Expr],
        number: &Expr,
        mut guard: Guard,
    ) -> Expr {
        let (mut values, coordinates) = (self.read.at(program, origin), self.coordinates(number));
        for (mode, own) in self.read.subscripts.iter().enumerate() {
            let low = self.lows[mode];
            values[mode] =
                values[mode].clone() + Expr::Int(low - own.offset.number().unwrap_or(0)) + coordinates[mode].clone();
            // How far the blocks' origins move it, downwards and upwards.
            let reach = |sign: i64| {
                own.steps.iter().filter(|(_, step)| step.signum() == sign).try_fold(0, |reach, (index, step)| {
                    let span = schedule.span(nest, *index);
                    Some(reach + step * ((nest.indices[*index].constant()? - 1) / span * span) as i64)
                })
            };
            if reach(-1).is_none_or(|reach| reach + low < 0) {
                guard.less(Expr::Int(-1), values[mode].clone());
            }
            if reach(1)
                .zip(own.size.number())
                .is_none_or(|(reach, size)| reach + low + self.extents[mode] as i64 > size)
            {
                guard.less(values[mode].clone(), lowered(program, &own.size));
            }
        }
        let (buffer, offset) = self.read.address(program, &values);
        guard.select(buffer.load(offset, self.width), Expr::Zero(self.width))
    }

    fn store(&self, program: &mut Program, number: &Expr, vector: Var) -> Vec<Stmt> {
        let (buffer, offset) = (self.buffer(program), self.flattened(self.coordinates(number)));
        if self.has_aligned_rows(self.width) {
            return vec![Stmt::store(buffer, offset, vector.into())];
        }
        (0..self.width).map(|lane| Stmt::store(buffer, offset.clone() + lane, vector.lane(lane))).collect()
    }

    /// The block's threads share the loads, in the order of the operand's addresses.
    pub(super) fn copy(&self, program: &mut Program, nest: &Nest, schedule: &GridSchedule, origin: &[Expr]) -> Stmt {
        let loads = [THREAD, (self.elements() / self.width).into()];
        program.repeat("load", loads, schedule.block_threads(), |program, number| {
            let (mut block, load) = (Vec::new(), self.load(program, nest, schedule, origin, &number, Guard::default()));
            let vector = program.define(&mut block, "copy", Type::Real(self.width), load);
            [block, self.store(program, &number, vector)].concat()
        })
    }

    /// The numbers of a thread's loads, each with the condition that it exists.
    fn own_loads(&self, schedule: &GridSchedule) -> impl Iterator<Item = (Expr, Guard)> {
        let (loads, threads) = (self.elements() / self.width, schedule.block_threads());
        (0..loads).step_by(threads).map(move |first| {
            let (number, mut guard) = (THREAD + first, Guard::default());
            if first + threads > loads {
                guard.less(number.clone(), loads.into());
            }
            (number, guard)
        })
    }

    /// The same loads, for a thread to hold in registers.
    pub(super) fn fetch(
        &self,
        program: &mut Program,
        nest: &Nest,
        schedule: &GridSchedule,
        origin: &[Expr],
        is_wanted: Guard,
    ) -> Vec<Expr> {
        let load = |(number, guard)| {
            is_wanted.select(self.load(program, nest, schedule, origin, &number, guard), Expr::Zero(self.width))
        };
        self.own_loads(schedule).map(load).collect()
    }

    pub(super) fn put(&self, program: &mut Program, schedule: &GridSchedule, held: &[Var]) -> Vec<Stmt> {
        let put =
            |((number, guard), vector): ((Expr, Guard), &Var)| guard.around(self.store(program, &number, *vector));
        self.own_loads(schedule).zip(held).flat_map(put).collect()
    }
}
