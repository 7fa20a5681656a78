//! How the parts of a launch are shared among threads.

use super::Part;
use crate::ir::{Distribution, Expr, Launch, Program, Stmt, Var};
use crate::lower::Range;
use crate::schedule::{CpuSchedule, Sections, Split, Walk};

/// The scalar that holds the number of threads that `prepare` planned for.
pub(super) const THREADS: &str = "threads";

pub(super) struct Threads {
    parts: Expr,
    distribution: Distribution,
}

impl Threads {
    /// Each thread has this many parts. With none, one thread runs a single part.
    pub fn with_chunks(program: &mut Program, chunks: usize) -> Self {
        match chunks {
            0 => Self { parts: Expr::Int(1), distribution: Distribution::Serial },
            1 => Self { parts: program.scalar(THREADS), distribution: Distribution::Static },
            _ => Self { parts: program.scalar(THREADS) * chunks, distribution: Distribution::Dynamic },
        }
    }

    pub fn for_dense(program: &mut Program, schedule: &CpuSchedule) -> Self {
        Self::with_chunks(program, usize::from(schedule.split.is_some()))
    }

    pub fn for_walk(program: &mut Program, walk: &Walk) -> Self {
        Self::with_chunks(program, walk.chunks)
    }

    /// `prefix` is that of the sections' names.
    pub fn for_sections(program: &mut Program, sections: &Sections, prefix: &str) -> Self {
        let distribution = match sections.split {
            Split::None => Distribution::Serial,
            Split::Rows | Split::Nonzeros | Split::RowBlocks => Distribution::Static,
            Split::Dynamic => Distribution::Dynamic,
        };
        Self { parts: program.scalar(&format!("{prefix}parts")), distribution }
    }

    pub fn parts(&self) -> Expr {
        self.parts.clone()
    }

    pub fn launch(self, part: Var, body: Vec<Stmt>) -> Launch {
        Launch { part, parts: self.parts, distribution: self.distribution, body }
    }
}

/// Narrows the ranges of the dense indices that threads share to this part's.
pub(super) fn narrow_to_part(program: &mut Program, block: &mut Vec<Stmt>, schedule: &CpuSchedule, part: &mut Part) {
    let (threads, ways) = (program.scalar(THREADS), schedule.ways());
    let first = schedule.split.map(|index| (index, part.thread.clone() / ways, threads / ways));
    let second = schedule.cosplit.map(|(index, _)| (index, part.thread.clone() % ways, ways.into()));
    for (index, number, count) in first.into_iter().chain(second) {
        part.ranges[index] = share(program, block, &part.ranges[index][1], schedule.units[index], number, count);
    }
}

/// One of `count` nearly equal shares of an extent, each of which starts at a multiple of `unit`.
pub(super) fn share(
    program: &mut Program,
    block: &mut Vec<Stmt>,
    extent: &Expr,
    unit: usize,
    number: Expr,
    count: Expr,
) -> Range {
    [("from", 0), ("to", 1)].map(|(hint, edge)| {
        let edge = (number.clone() + edge) * extent.clone().div_ceil(unit) / count.clone() * unit;
        program.named(block, hint, edge.min(extent.clone()))
    })
}

/// The least common multiple of some small, positive numbers.
pub(super) fn common_multiple(numbers: impl IntoIterator<Item = usize>) -> usize {
    numbers.into_iter().fold(1, |so_far, number| {
        (1..=number).map(|factor| factor * so_far).find(|multiple| multiple.is_multiple_of(number)).unwrap_or(so_far)
    })
}
