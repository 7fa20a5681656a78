//! How the packer will partition a pattern among threads. It follows `kernels/formats/items.c` on a sample of the rows.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};

use foretune_tensor::Pattern;

use crate::schedule::Partition;

/// The sample is so many evenly spread stretches of consecutive rows.
const STRETCHES: usize = 16;
const STRETCH_ROWS: usize = 512;
/// The packer's `FT_LANE_ENTRIES`.
const LANE_ENTRIES: usize = 4;
/// 32-bit values in the 32 bytes that a GPU fetches at a time.
const SECTOR: u32 = 8;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Profile {
    pub items: f64,
    pub split_rows: f64,
    /// Along the rows.
    pub blocks: f64,
    /// The iterations of the inner loop, summed over blocks, each as long as its slowest lane.
    pub block_iterations: f64,
    /// The same, summed over teams, for all their lanes: the entries, and the lanes that idle beside them.
    pub lane_iterations: f64,
    /// The mean lanes of the team that an entry goes to.
    pub lanes: f64,
    /// The iterations of the slowest block.
    pub longest_iterations: f64,
    /// The partial sums of the longest row.
    pub longest_pieces: f64,
}

pub(crate) struct ItemProfiles {
    rows: usize,
    cols: usize,
    entries: usize,
    /// How many rows have each length.
    lengths: BTreeMap<usize, usize>,
    sample: Vec<usize>,
    /// The share of a row's entries that lie in another sector than the one before.
    scatter: f64,
    known: RefCell<HashMap<Partition, Profile>>,
}

impl ItemProfiles {
    pub fn new(pattern: &Pattern) -> Self {
        let mut lengths = BTreeMap::new();
        pattern.row_lengths().for_each(|length| *lengths.entry(length as usize).or_insert(0) += 1);
        let stride = pattern.rows().div_ceil(STRETCHES).max(STRETCH_ROWS);
        let rows =
            (0..pattern.rows()).step_by(stride).flat_map(|first| first..pattern.rows().min(first + STRETCH_ROWS));
        let rows: Vec<&[u32]> = rows.map(|row| pattern.row(row)).collect();
        let sectors: usize =
            rows.iter().map(|row| row.chunk_by(|left, right| left / SECTOR == right / SECTOR).count()).sum();
        let sample: Vec<usize> = rows.iter().map(|row| row.len()).collect();
        let scatter = sectors.max(1) as f64 / sample.iter().sum::<usize>().max(1) as f64;
        Self {
            rows: pattern.rows(),
            cols: pattern.cols(),
            entries: pattern.nonzeros(),
            lengths,
            sample,
            scatter,
            known: RefCell::default(),
        }
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    pub fn cols(&self) -> usize {
        self.cols
    }

    pub fn entries(&self) -> usize {
        self.entries
    }

    pub fn scatter(&self) -> f64 {
        self.scatter
    }

    pub fn longest_row(&self) -> usize {
        self.lengths.last_key_value().map_or(0, |(length, _)| *length)
    }

    pub(super) fn of(&self, partition: Partition) -> Profile {
        *self.known.borrow_mut().entry(partition).or_insert_with(|| self.compute(partition))
    }

    /// Every thread takes equally many steps, and a second launch finishes one row for each block.
    pub(super) fn along_merge_path(&self, Partition { capacity, slots, .. }: Partition) -> Profile {
        let (blocks, steps) = ((self.rows + self.entries).div_ceil(capacity).max(1) as f64, (capacity / slots) as f64);
        Profile {
            items: self.rows as f64,
            split_rows: blocks,
            blocks,
            block_iterations: blocks * steps,
            lane_iterations: (self.rows + self.entries) as f64,
            lanes: 1.0,
            longest_iterations: steps,
            longest_pieces: self.longest_row().div_ceil(capacity).max(1) as f64,
        }
    }

    fn compute(&self, partition: Partition) -> Profile {
        let longest = if partition.longest == 0 { usize::MAX } else { partition.longest };
        let pieces = |length: usize| length.div_ceil(longest).max(1);
        let cut = |&length: &usize| (0..pieces(length)).map(move |piece| (length - piece * longest).min(longest));
        let mut items: Vec<usize> = self.sample.iter().flat_map(cut).collect();
        if partition.bucket {
            items.sort_by_key(|length| std::cmp::Reverse(length.next_power_of_two()));
        }

        let mut sampled = Profile::default();
        let mut rest = &items[..];
        while !rest.is_empty() {
            let (count, lanes) = next_run(rest, partition);
            let run;
            (run, rest) = rest.split_at(count);
            let slowest = |round: &[usize]| round.iter().map(|length| length.div_ceil(lanes)).max().unwrap_or(0);
            let iterations = run.chunks(partition.slots / lanes).map(slowest).sum::<usize>() as f64;
            sampled.blocks += 1.0;
            sampled.block_iterations += iterations;
            sampled.longest_iterations = sampled.longest_iterations.max(iterations);
            sampled.lane_iterations += run.iter().map(|length| length.next_multiple_of(lanes)).sum::<usize>() as f64;
            sampled.lanes += (lanes * run.iter().sum::<usize>()) as f64;
        }

        let total = |count: &dyn Fn(usize) -> usize| {
            self.lengths.iter().map(|(length, rows)| count(*length) * rows).sum::<usize>() as f64
        };
        let all_items = total(&pieces);
        let sampled_entries = items.iter().sum::<usize>().max(1) as f64;
        let by_items = all_items / items.len().max(1) as f64;
        let by_entries = self.entries as f64 / sampled_entries;
        Profile {
            items: all_items,
            split_rows: total(&|length| usize::from(length > longest)),
            blocks: (sampled.blocks * if partition.capacity > 0 { by_entries.max(1.0) } else { by_items }).max(1.0),
            block_iterations: sampled.block_iterations * by_entries,
            lane_iterations: sampled.lane_iterations * by_entries,
            lanes: (sampled.lanes / sampled_entries).max(1.0),
            // The sample may have missed the longest row.
            longest_iterations: sampled
                .longest_iterations
                .max(self.longest_row().min(longest).div_ceil(partition.lanes) as f64),
            longest_pieces: pieces(self.longest_row()) as f64,
        }
    }
}

/// How many of these items the next block takes, and the lanes that it gives each.
fn next_run(items: &[usize], Partition { bucket, capacity, slots, lanes, .. }: Partition) -> (usize, usize) {
    if capacity == 0 {
        let lanes = if bucket { items[0].div_ceil(LANE_ENTRIES).next_power_of_two().min(lanes) } else { lanes };
        return (items.len().min(slots / lanes), lanes);
    }
    let loads = items.iter().scan(0, |load, length| {
        *load += length + 1;
        Some(*load)
    });
    let count = loads.take_while(|load| *load <= capacity).count().max(1);
    (count, lanes.min(1 << (slots / count).max(1).ilog2()))
}
