//! Software prefetch. Callers say which elements a later iteration will read, and each cache line is fetched once.

use crate::ir::{Buffer, Expr, Program, Stmt};
use crate::schedule::CpuSchedule;
use crate::target::Processor;
use crate::target::cpu::LINE_BYTES;

/// A stream is prefetched if an iteration reads at least this many of its bytes.
const MIN_STREAM_BYTES: usize = 8;

pub(super) struct Prefetches<'a> {
    schedule: &'a CpuSchedule,
    element_bytes: usize,
    line_elements: usize,
    lines: Vec<(Buffer, Expr)>,
}

impl<'a> Prefetches<'a> {
    pub fn new(schedule: &'a CpuSchedule, processor: Processor) -> Self {
        let element_bytes = processor.element_bytes;
        Self { schedule, element_bytes, line_elements: processor.line_elements(), lines: Vec::new() }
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

    /// Fetches a stream `distance` bytes ahead of a loop whose iteration reads `count` of its elements from `offset` on.
    pub fn add_stream(&mut self, program: &Program, (buffer, offset, count): (Buffer, Expr, usize), distance: usize) {
        let element_bytes = program.arguments[buffer.0].kind.element().bytes(self.element_bytes);
        // The lines of a slow stream would be fetched many times over, and the hardware keeps ahead of it anyway.
        if count * element_bytes >= MIN_STREAM_BYTES {
            let lines = (0..count).step_by(LINE_BYTES / element_bytes);
            self.lines.extend(lines.map(|first| (buffer, offset.clone() + (first + distance / element_bytes))));
        }
    }

    pub fn statements(self) -> Vec<Stmt> {
        self.lines.into_iter().map(|(buffer, offset)| Stmt::Prefetch { buffer, offset }).collect()
    }
}
