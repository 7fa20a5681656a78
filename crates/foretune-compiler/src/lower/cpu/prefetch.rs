//! Software prefetch. Callers say which elements a later iteration will read, and each cache line is fetched once.

use crate::ir::{Buffer, Expr, Stmt};
use crate::schedule::CpuSchedule;
use crate::target::Processor;
use crate::target::cpu::LINE_BYTES;

pub(super) struct Prefetches<'a> {
    schedule: &'a CpuSchedule,
    line_elements: usize,
    lines: Vec<(Buffer, Expr)>,
}

impl<'a> Prefetches<'a> {
    pub fn new(schedule: &'a CpuSchedule, processor: Processor) -> Self {
        Self { schedule, line_elements: LINE_BYTES / processor.element_bytes, lines: Vec::new() }
    }

    /// Fetches the lines of `count` consecutive elements, or as many of them as the schedule allows.
    pub fn add(&mut self, (buffer, offset): (Buffer, Expr), count: usize) {
        let distances = (0..count).step_by(self.line_elements * self.schedule.prefetch_every.max(1));
        for offset in distances.take(self.schedule.prefetch_lines.max(1)).map(|distance| offset.clone() + distance) {
            let (base, constant) = offset.split();
            let is_near = |(known_buffer, known): &(Buffer, Expr)| {
                let (known_base, known_constant) = known.split();
                *known_buffer == buffer
                    && known_base == base
                    && known_constant.abs_diff(constant) < self.line_elements as u64
            };
            if !self.lines.iter().any(is_near) {
                self.lines.push((buffer, offset));
            }
        }
    }

    pub fn statements(self) -> Vec<Stmt> {
        self.lines.into_iter().map(|(buffer, offset)| Stmt::Prefetch { buffer, offset }).collect()
    }
}
