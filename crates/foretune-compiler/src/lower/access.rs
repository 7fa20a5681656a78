//! Loads and stores at a site, which is one point for each lane of a vector.
//!
//! A read that is out of range gives zero, and touches no memory.

use super::address::lowered;
use super::emit::{Block, Value};
use super::guard::Guard;
use super::{Point, moved};
use crate::compute::{Formula, Motion, Nest, Read, Scalar, Subscript};
use crate::ir::{Array, Buffer, Expr, Program, Stmt};
use crate::schedule::CopyAxis;

pub(super) enum Site {
    One(Point),
    Along(Segment),
    /// The points may be anywhere. If their number is no power of two, the vector has further lanes, which touch no
    /// memory and may hold anything.
    Points(Vec<Point>),
}

/// Consecutive values of one index.
pub(super) struct Segment {
    pub first: Point,
    pub index: usize,
    pub lanes: usize,
    /// The number of lanes that exist, unless all do. The others touch no memory.
    pub live: Option<Expr>,
}

/// A copy of some of a read's elements, which is read in its place.
#[derive(Clone)]
pub(super) struct Packed {
    pub read: Read,
    pub array: Array,
    pub axes: Vec<CopyAxis>,
    /// The first value of each index that it holds.
    pub origin: Point,
}

/// Evaluates a nest's expressions at sites, and writes its outputs.
#[derive(Clone)]
pub(super) struct Access<'a> {
    pub nest: &'a Nest,
    pub packed: Vec<Packed>,
    /// Subscripts that are known not to fall below zero (side 0), or not to reach their size (side 1).
    pub inside: Vec<(&'a Subscript, usize)>,
    pub gathers_in_hardware: bool,
    /// Whether a vector in memory must start at a multiple of its length, as on a GPU.
    pub needs_alignment: bool,
}

impl Site {
    pub fn along(first: Point, index: usize, lanes: usize, live: Option<Expr>) -> Self {
        if lanes == 1 { Self::One(first) } else { Self::Along(Segment { first, index, lanes, live }) }
    }

    pub fn points(mut points: Vec<Point>) -> Self {
        if points.len() == 1 { Self::One(points.remove(0)) } else { Self::Points(points) }
    }

    pub fn lanes(&self) -> usize {
        match self {
            Self::One(_) => 1,
            Self::Along(segment) => segment.lanes,
            Self::Points(points) => points.len().next_power_of_two(),
        }
    }

    /// The point of the first lane.
    pub fn first(&self) -> &Point {
        match self {
            Self::One(first) | Self::Along(Segment { first, .. }) => first,
            Self::Points(points) => &points[0],
        }
    }
}

impl Segment {
    fn point(&self, lane: impl Into<Expr>) -> Point {
        moved(&self.first, &[(self.index, self.first[self.index].clone() + lane)])
    }

    fn count(&self) -> Expr {
        self.live.clone().unwrap_or(self.lanes.into())
    }
}

impl Packed {
    /// Lowering keeps the variable part of a coordinate a multiple of its axis' group away from the origin.
    pub fn address(&self, point: &[Expr]) -> (Buffer, Expr) {
        let offset = self.axes.iter().fold(self.array.start.clone(), |offset, axis| {
            let within = point[axis.index].split().1.rem_euclid(axis.group as i64) as usize;
            let whole_groups = point[axis.index].clone() - self.origin[axis.index].clone() - within;
            offset + whole_groups * (axis.stride / axis.group) + within * axis.inner
        });
        (self.array.buffer, offset)
    }
}

impl<'a> Access<'a> {
    pub fn new(nest: &'a Nest) -> Self {
        Self { nest, packed: Vec::new(), inside: Vec::new(), gathers_in_hardware: false, needs_alignment: false }
    }

    fn copy_of(&self, read: &Read) -> Option<&Packed> {
        self.packed.iter().find(|packed| packed.read == *read)
    }

    /// Where the element at a point is, in the operand or in its copy.
    pub fn address(&self, program: &mut Program, read: &Read, point: &[Expr]) -> (Buffer, Expr) {
        match self.copy_of(read) {
            Some(packed) => packed.address(point),
            None => {
                let subscripts = read.at(program, point);
                read.address(program, &subscripts)
            }
        }
    }

    pub fn evaluate(
        &self,
        program: &mut Program,
        block: &mut Block,
        tree: &Scalar,
        site: &Site,
        total: Option<&Value>,
    ) -> Value {
        block.evaluate(program, tree, total, &mut |program, block, read| self.read(program, block, read, site))
    }

    pub fn read(&self, program: &mut Program, block: &mut Block, read: &Read, site: &Site) -> Value {
        let value = match site {
            Site::Along(segment) if read.uses(segment.index) => {
                Value { expr: self.load_segment(program, block, read, segment), lanes: segment.lanes }
            }
            Site::One(_) | Site::Along(_) => Value::scalar(self.element(program, read, site.first(), Guard::default())),
            Site::Points(points) => self.load_points(program, read, points),
        };
        Value { lanes: value.lanes, expr: block.once(program, "read", value).into() }
    }

    /// Copies the elements at a site to a packed copy. Lanes that do not exist are copied too.
    pub fn copy(&self, program: &mut Program, block: &mut Block, packed: &Packed, site: &Site) {
        let value = self.read(program, block, &packed.read, site);
        let (buffer, offset) = packed.address(site.first());
        block.statements.push(Stmt::store(buffer, offset, value.expr));
    }

    fn leaves(&self, subscript: &Subscript) -> [bool; 2] {
        let leaves = subscript.leaves(self.nest, &[]);
        [0, 1].map(|side| leaves[side] && !self.inside.contains(&(subscript, side)))
    }

    /// The conditions under which the subscripts lie in range, apart from that of the `skipped` mode.
    fn guard(&self, program: &mut Program, read: &Read, subscripts: &[Expr], skipped: Option<usize>) -> Guard {
        let mut guard = Guard::default();
        for (mode, subscript) in read.subscripts.iter().enumerate().filter(|(mode, _)| Some(*mode) != skipped) {
            subscript.require(program, &mut guard, &subscripts[mode], self.leaves(subscript));
        }
        guard
    }

    /// One element, or zero where it is out of range or `exists` does not hold.
    fn element(&self, program: &mut Program, read: &Read, point: &[Expr], exists: Guard) -> Expr {
        let (buffer, offset) = self.address(program, read, point);
        if self.copy_of(read).is_some() {
            return buffer.at(offset);
        }
        let subscripts = read.at(program, point);
        self.guard(program, read, &subscripts, None).and(&exists).select(buffer.at(offset), Expr::Zero(1))
    }

    fn may_move_together(&self, read: &Read, lanes: usize) -> bool {
        let is_aligned = |last: &Subscript| {
            matches!((&last.steps[..], &last.offset), ([(_, 1)], Formula::Number(0)))
                && last.size.number().is_some_and(|size| size % lanes as i64 == 0)
        };
        !self.needs_alignment || read.subscripts.last().is_some_and(is_aligned)
    }

    fn load_points(&self, program: &mut Program, read: &Read, points: &[Point]) -> Value {
        let subscripts = Vec::from_iter(points.iter().map(|point| read.at(program, point)));
        if subscripts.iter().all(|lane| *lane == subscripts[0]) {
            return Value::scalar(self.element(program, read, &points[0], Guard::default()));
        }
        if !points.len().is_power_of_two() {
            return self.load_short_vector(program, read, points);
        }
        let expr = if read.is_unconditional(self.nest) && self.may_move_together(read, points.len()) {
            let offsets = subscripts.iter().map(|lane| read.offset(program, lane)).collect();
            program.arrays[&read.buffer].gather(offsets, self.gathers_in_hardware)
        } else {
            Expr::Build(points.iter().map(|point| self.element(program, read, point, Guard::default())).collect())
        };
        // Different subscripts may still name one element.
        let is_scalar = matches!(expr, Expr::Load { lanes: 1, .. });
        Value { expr, lanes: if is_scalar { 1 } else { points.len() } }
    }

    /// Loads the elements at these points into the first lanes of a longer vector.
    fn load_short_vector(&self, program: &mut Program, read: &Read, points: &[Point]) -> Value {
        let lanes = points.len().next_power_of_two();
        let (buffers, mut offsets): (Vec<_>, Vec<_>) =
            points.iter().map(|point| self.address(program, read, point)).unzip();
        let expr = if read.is_unconditional(self.nest) && Expr::are_strided(&offsets, 1) {
            let range = [0, points.len()].map(Expr::from).into();
            Expr::MaskedLoad { buffer: buffers[0], offset: offsets.swap_remove(0).into(), lanes, range }
        } else {
            let mut elements =
                Vec::from_iter(points.iter().map(|point| self.element(program, read, point, Guard::default())));
            elements.resize(lanes, Expr::Zero(1));
            Expr::Build(elements)
        };
        Value { expr, lanes }
    }

    fn load_segment(&self, program: &mut Program, block: &mut Block, read: &Read, segment: &Segment) -> Expr {
        let ((buffer, offset), lanes) = (self.address(program, read, &segment.first), segment.lanes);
        if self.copy_of(read).is_some() {
            return buffer.load(offset, lanes);
        }
        let Motion::Along { mode, step: step @ (1 | 2) } = read.motion(segment.index) else {
            return self.load_lane_by_lane(program, read, segment);
        };
        let (subscripts, moving) = (read.at(program, &segment.first), &read.subscripts[mode]);
        let mut guard = self.guard(program, read, &subscripts, Some(mode));
        if let Some(modulus) = &moving.modulus {
            // Only a vector that crosses the seam is loaded lane by lane.
            guard.is_never |= step != 1;
            for bound in [modulus, &moving.size] {
                guard.less(subscripts[mode].clone() + (lanes - 1), lowered(program, bound));
            }
            return guard.select(buffer.load(offset, lanes), self.load_lane_by_lane(program, read, segment));
        }

        // The range holds the elements from the first lane's to the last one's.
        let [below, above] = self.leaves(moving);
        let mut end = (segment.count() - 1) * Expr::Int(step) + 1;
        if above {
            end = end.min(lowered(program, &moving.size) - subscripts[mode].clone());
        }
        let mut is_not_below = Guard::default();
        moving.require(program, &mut is_not_below, &subscripts[mode], [below, false]);
        let first =
            if is_not_below == Guard::default() { Expr::Int(0) } else { Expr::Int(0) - subscripts[mode].clone() };
        let range = [first, guard.select(end, Expr::Int(0))];
        let vector = |skipped: usize| match range.clone().map(|edge| edge - skipped) {
            [Expr::Int(..=0), Expr::Int(end)] if end >= lanes as i64 => buffer.load(offset.clone() + skipped, lanes),
            range => Expr::MaskedLoad { buffer, offset: (offset.clone() + skipped).into(), lanes, range: range.into() },
        };
        if step == 1 {
            return vector(0);
        }
        let pair = [0, lanes].map(|skipped| block.once(program, "read", Value { expr: vector(skipped), lanes }));
        Expr::Deinterleave { pair, is_odd: false }
    }

    fn load_lane_by_lane(&self, program: &mut Program, read: &Read, segment: &Segment) -> Expr {
        let element = |lane: usize| {
            let mut exists = Guard::default();
            exists.less(lane.into(), segment.count());
            self.element(program, read, &segment.point(lane), exists)
        };
        Expr::Build((0..segment.lanes).map(element).collect())
    }

    /// Writes the nest's output at a site. Where lanes name the same element, the last one wins.
    pub fn write(&self, program: &mut Program, block: &mut Block, site: &Site, value: Value, streaming: bool) {
        let (output, value) = (&self.nest.output, block.broadcast(program, value, site.lanes()));
        let vector = block.variable(program, "result", value);
        let (buffer, offset) = self.address(program, output, site.first());
        let whole = Stmt::Store { buffer, offset: offset.clone(), value: vector.into(), streaming };
        match site {
            Site::One(_) => block.statements.push(whole),
            Site::Along(segment) if output.is_consecutive(segment.index) => {
                block.statements.push(match &segment.live {
                    Some(count) => Stmt::MaskedStore { buffer, offset, vector, count: count.clone() },
                    None => whole,
                })
            }
            // A loop keeps the code short, and its vector in memory is no slower to take apart than in a register.
            Site::Along(segment) => {
                block.statements.push(program.repeat("lane", [0.into(), segment.count()], 1, |program, lane| {
                    let (_, offset) = self.address(program, output, &segment.point(lane.clone()));
                    vec![Stmt::store(buffer, offset, vector.lane(lane))]
                }))
            }
            Site::Points(points) => {
                let offsets = Vec::from_iter(points.iter().map(|point| self.address(program, output, point).1));
                if Expr::are_strided(&offsets, 1) && self.may_move_together(output, points.len()) {
                    block.statements.push(match points.len() {
                        count if count.is_power_of_two() => whole,
                        count => Stmt::MaskedStore { buffer, offset, vector, count: count.into() },
                    });
                } else {
                    let store = |(lane, offset): (usize, Expr)| Stmt::store(buffer, offset, vector.lane(lane));
                    block.statements.extend(offsets.into_iter().enumerate().map(store));
                }
            }
        }
    }

    /// Evaluates an epilogue at a site, and writes the result.
    pub fn finish(&self, program: &mut Program, epilogue: &Scalar, site: &Site, total: Option<&Value>) -> Vec<Stmt> {
        let mut block = Block::default();
        let result = self.evaluate(program, &mut block, epilogue, site, total);
        self.write(program, &mut block, site, result, false);
        block.statements
    }
}
