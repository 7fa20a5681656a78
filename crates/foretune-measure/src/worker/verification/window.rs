//! Shortening a user's sums, by zeroing the elements of its inputs outside a window.

use std::ops::Range;

use foretune_core::Failure;

use super::probe::Probe;
use crate::worker::runner::Runner;

/// A share is made of scattered blocks of so many elements, so that it shortens the sums of rows and of columns alike.
const BLOCK: usize = 1024;

/// The elements that are kept, in the inputs of one length. The other inputs are kept whole.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Window {
    length: usize,
    pub range: Range<usize>,
    /// Of the range, it takes the blocks that fall to this one of so many shares.
    share: usize,
    shares: usize,
}

impl Window {
    pub fn of(length: usize, range: Range<usize>) -> Self {
        Self { length, range, share: 0, shares: 1 }
    }

    /// At least so many windows, which together hold each element once.
    pub fn shares(length: usize, count: f64) -> Vec<Self> {
        let shares = count.ceil() as usize;
        (0..shares).map(|share| Self { length, range: 0..length, share, shares }).collect()
    }

    /// `None` for a single element.
    pub fn halves(&self) -> Option<[Self; 2]> {
        let Range { start, end } = self.range;
        let middle = start.midpoint(end);
        (middle > start).then(|| [start..middle, middle..end].map(|range| Self { range, ..*self }))
    }

    /// Only within a [`Probe::session`].
    pub fn load(&self, probe: &Probe, runner: &mut Runner, inputs: &[Vec<u8>]) -> Result<(), Failure> {
        self.load_over(0.0, probe, runner, inputs)
    }

    /// As [`Self::load`], with another value than zero outside the window.
    pub fn load_over(
        &self,
        background: f64,
        probe: &Probe,
        runner: &mut Runner,
        inputs: &[Vec<u8>],
    ) -> Result<(), Failure> {
        let Range { start, end } = self.range;
        for (input, contents) in probe.inputs.iter().zip(inputs) {
            runner.rewrite(&input.name, |bytes| {
                if input.length != self.length {
                    return bytes.copy_from_slice(contents);
                }
                let width = input.element.bytes();
                if background == 0.0 {
                    bytes.fill(0);
                } else {
                    bytes.chunks_exact_mut(width).for_each(|value| _ = input.element.write(background, value));
                }
                let blocks = start / BLOCK..end.div_ceil(BLOCK);
                for block in blocks.filter(|block| scatter(*block) % self.shares == self.share) {
                    let kept = (block * BLOCK).max(start) * width..((block + 1) * BLOCK).min(end) * width;
                    bytes[kept.clone()].copy_from_slice(&contents[kept]);
                }
            })?;
        }
        Ok(())
    }
}

/// Fibonacci hashing, so that no stride of the kernel's meets only one share of the blocks.
fn scatter(block: usize) -> usize {
    ((block as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as usize
}

/// The largest finite magnitude, or zero.
pub(super) fn largest(values: impl Iterator<Item = f64>) -> f64 {
    values.map(f64::abs).filter(|value| value.is_finite()).fold(0.0, f64::max)
}
