//! One block's share of the L1 cache.
//!
//! A line stays until the block has filled its share with other lines, which is close to evicting the least recently
//! used one.

use rustc_hash::FxHashMap;

/// A cache line, with one bit for each of its sectors and one for each of the block's warps.
#[derive(Clone, Copy, Default)]
struct Line {
    sectors: u8,
    /// The warps that have loaded from the line since its last sector arrived.
    warps: u32,
    /// The cache's `filled_lines` when the line was last used.
    last_use: f64,
}

/// The result of loading some sectors of a line.
pub(super) struct Lookup {
    /// The sectors that have to be fetched.
    pub missing: u8,
    /// Whether the warp has to wait. Warps run side by side, so one also waits for a sector that another has asked for.
    pub waits: bool,
}

pub(super) struct Cache {
    capacity_lines: f64,
    lines: FxHashMap<u64, Line>,
    filled_lines: f64,
    /// The lines that the iterations which are being extrapolated would fill. They count once those are skipped.
    pending_lines: f64,
}

impl Cache {
    pub fn new(capacity_lines: f64) -> Self {
        Self { capacity_lines, lines: FxHashMap::default(), filled_lines: 0.0, pending_lines: 0.0 }
    }

    /// Loads sectors of the line of this number, in an iteration that stands for `weight` iterations of its loop.
    pub fn load(&mut self, number: u64, sectors: u8, warp: usize, weight: f64) -> Lookup {
        let line = self.lines.entry(number).or_default();
        if line.sectors == 0 || self.filled_lines - line.last_use > self.capacity_lines {
            *line = Line::default();
            self.filled_lines += 1.0;
            self.pending_lines += weight - 1.0;
        }
        let missing = sectors & !line.sectors;
        let served_warps = if missing == 0 { line.warps } else { 0 };
        *line = Line { sectors: line.sectors | sectors, warps: served_warps | 1 << warp, last_use: self.filled_lines };
        Lookup { missing, waits: served_warps >> warp & 1 == 0 }
    }

    /// Lets the iterations that a loop has just skipped take their part of the cache.
    pub fn pass_skipped_iterations(&mut self) {
        self.filled_lines += std::mem::take(&mut self.pending_lines);
    }
}
