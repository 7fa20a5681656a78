//! A block's copy of an operand in shared memory: the box around all that it reads, halos included.

use super::THREAD;
use super::loads::Place;
use crate::compute::{IndexKind, Nest, Read};
use crate::ir::{ArgumentKind, AsyncCopy, Buffer, Element, Expr, Program, Stmt, Type, Var};
use crate::lower::address::lowered;
use crate::lower::guard::Guard;
use crate::lower::moved;
use crate::schedule::GridSchedule;
use crate::target::gpu::WIDEST_LOAD;

/// Swizzling moves this many neighbouring elements together. That keeps vectors whole, and a tensor core's fragments.
const SWIZZLE_UNIT: usize = 4;

#[derive(Clone)]
pub(crate) struct Stage {
    /// One of the operand's reads. The others differ from it only by their offsets.
    pub read: Read,
    /// For each mode: where the box starts, from the subscript at the block's origin, and its extent.
    lows: Vec<i64>,
    pub extents: Vec<usize>,
    /// Whether the last two modes change places in the copy.
    pub is_transposed: bool,
    /// Elements in a row of the copy, with the padding that moves rows to other banks.
    row: usize,
    /// The schedule's [`GridSchedule::swizzle`].
    swizzle: usize,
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
        let (is_transposed, has_rows) = (schedule.transposed.contains(&read.buffer), extents.len() > 1);
        let row = extents[extents.len() - 1 - usize::from(is_transposed)] + if has_rows { schedule.pad } else { 0 };
        let swizzle = if has_rows && row.is_multiple_of(SWIZZLE_UNIT) { schedule.swizzle } else { 0 };
        let (width, buffers) = (width as usize, schedule.buffers);
        Self { read, lows, extents, is_transposed, row, swizzle, width, buffers, turn: Expr::Int(0) }
    }

    /// Puts something that each mode has into the order of the copy.
    fn in_layout_order<Item>(&self, mut items: Vec<Item>) -> Vec<Item> {
        if self.is_transposed {
            let last = items.len() - 1;
            items.swap(last - 1, last);
        }
        items
    }

    /// The mode along which the copy's elements are neighbours.
    pub fn inner_mode(&self) -> usize {
        self.extents.len() - 1 - usize::from(self.is_transposed)
    }

    pub fn elements(&self) -> usize {
        self.extents.iter().product()
    }

    /// Of one copy. The next starts where the widest load can.
    fn length(&self) -> usize {
        (self.elements() / self.extents[self.inner_mode()] * self.row).next_multiple_of(WIDEST_LOAD / 4)
    }

    pub fn room(&self) -> usize {
        self.buffers * self.length()
    }

    /// The place in the copy of an element of the box. The variable part of its inner coordinate must be a multiple of
    /// `aligned_to`. Neighbours within a vector then differ only in a constant.
    pub fn offset(&self, coordinates: Vec<Expr>, aligned_to: usize) -> Expr {
        let (mut outer, extents) = (self.in_layout_order(coordinates), self.in_layout_order(self.extents.clone()));
        let mut inner = outer.pop().expect("a box has a mode");
        if let Some(row) = outer.last().filter(|_| self.swizzle > 0) {
            // Rows that would begin in the same bank XOR different units into their columns.
            let units = (1 << (self.row / SWIZZLE_UNIT).trailing_zeros()).min(self.swizzle / SWIZZLE_UNIT);
            let mask = row.clone() / (self.swizzle / SWIZZLE_UNIT / units) % units * SWIZZLE_UNIT;
            let within = inner.split().1.rem_euclid(aligned_to as i64) as usize;
            inner = (inner - within).xor(mask) + within;
        }
        let row =
            outer.into_iter().zip(extents).fold(Expr::Int(0), |row, (coordinate, extent)| row * extent + coordinate);
        row * self.row + inner + self.turn.clone() * self.length()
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
    pub(super) fn place(&self, program: &mut Program, read: &Read, point: &[Expr], aligned_to: usize) -> Place {
        let subscripts =
            Vec::from_iter(read.at(program, point).into_iter().zip(&self.lows).map(|(own, low)| own - Expr::Int(*low)));
        Place {
            buffer: self.buffer(program),
            offset: self.offset(subscripts.clone(), aligned_to),
            subscripts: self.in_layout_order(subscripts),
            guard: Guard::default(),
            is_aligned: aligned_to > 1,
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

    /// Where a load reads the operand, and the condition that this lies in range.
    fn source(
        &self,
        program: &mut Program,
        nest: &Nest,
        schedule: &GridSchedule,
        origin: &[Expr],
        number: &Expr,
        mut guard: Guard,
    ) -> ((Buffer, Expr), Guard) {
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
        (self.read.address(program, &values), guard)
    }

    fn load(&self, ((buffer, offset), guard): ((Buffer, Expr), Guard)) -> Expr {
        guard.select(buffer.load(offset, self.width), Expr::Zero(self.width))
    }

    /// The places in the copy of a load's elements: one if they move together, and otherwise one for each.
    pub fn targets(&self, number: &Expr) -> Vec<Expr> {
        let coordinates = self.coordinates(number);
        if self.has_aligned_rows(self.width) && !self.is_transposed {
            return vec![self.offset(coordinates, self.width)];
        }
        let last = coordinates.len() - 1;
        let of_lane = |lane: usize| self.offset(moved(&coordinates, &[(last, coordinates[last].clone() + lane)]), 1);
        (0..self.width).map(of_lane).collect()
    }

    fn store(&self, program: &mut Program, number: &Expr, vector: Var) -> Vec<Stmt> {
        let (buffer, targets) = (self.buffer(program), self.targets(number));
        let is_whole = targets.len() == 1;
        let store = |(lane, offset): (usize, Expr)| {
            Stmt::store(buffer, offset, if is_whole { vector.into() } else { vector.lane(lane) })
        };
        targets.into_iter().enumerate().map(store).collect()
    }

    /// Starts the thread's share of an asynchronous copy.
    pub(super) fn start_copy(
        &self,
        program: &mut Program,
        nest: &Nest,
        schedule: &GridSchedule,
        origin: &[Expr],
    ) -> Vec<Stmt> {
        let (target, mut block) = (self.buffer(program), Vec::new());
        for (number, is_own) in self.own_loads(schedule) {
            let ((source, first), exists) = self.source(program, nest, schedule, origin, &number, Guard::default());
            let targets = self.targets(&number);
            let lanes = self.width / targets.len();
            let copies = targets.into_iter().enumerate().map(|(lane, offset)| {
                let (target, source) = ((target, offset), (source, first.clone() + lane));
                Stmt::CopyAsync(AsyncCopy { target, source, lanes, condition: exists.expression() }.into())
            });
            block.extend(is_own.around(copies.collect()));
        }
        block
    }

    /// The block's threads share the loads, in the order of the operand's addresses.
    pub(super) fn copy(&self, program: &mut Program, nest: &Nest, schedule: &GridSchedule, origin: &[Expr]) -> Stmt {
        let loads = [THREAD, (self.elements() / self.width).into()];
        program.repeat("load", loads, schedule.block_threads(), |program, number| {
            let (mut block, load) =
                (Vec::new(), self.load(self.source(program, nest, schedule, origin, &number, Guard::default())));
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
            is_wanted
                .select(self.load(self.source(program, nest, schedule, origin, &number, guard)), Expr::Zero(self.width))
        };
        self.own_loads(schedule).map(load).collect()
    }

    pub(super) fn put(&self, program: &mut Program, schedule: &GridSchedule, held: &[Var]) -> Vec<Stmt> {
        let put =
            |((number, guard), vector): ((Expr, Guard), &Var)| guard.around(self.store(program, &number, *vector));
        self.own_loads(schedule).zip(held).flat_map(put).collect()
    }
}
