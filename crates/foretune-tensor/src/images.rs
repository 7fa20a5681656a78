//! Density images of a pattern, for the model's CNN. Datasets store them, so images of another meaning need another column.
//!
//! The first shows the whole matrix. A crop of a large one would show little, so the other two are means of many crops,
//! each centred on an entry: what lies around it within the reach of a cache, and within that of a vector or a block.

use foretune_core::{Images, SeededRng};
use rand::{RngExt, SeedableRng};

use crate::Pattern;

const SIDE: usize = Images::SIDE;
/// The rows and columns in a pixel of the two images of crops.
const PIXEL_SIDES: [usize; 2] = [16, 1];
const CROPS: usize = 512;

/// A pattern with no entry has none.
pub(crate) fn images(pattern: &Pattern) -> Option<Images> {
    if pattern.nonzeros() == 0 {
        return None;
    }
    let [wide, close] = PIXEL_SIDES.map(|side| around_entries(pattern, side));
    let scales = [whole(pattern), wide, close].concat();
    Images::new(&Vec::from_iter(scales.into_iter().map(|level| (255.0 * level).round() as u8)))
}

/// On a log scale, from no entry to all of them in one pixel.
fn whole(pattern: &Pattern) -> Vec<f64> {
    let (mut counts, per_column) = (vec![0u32; SIDE * SIDE], SIDE as f64 / pattern.cols() as f64);
    for row in 0..pattern.rows() {
        let line = &mut counts[row * SIDE / pattern.rows() * SIDE..][..SIDE];
        pattern.row(row).iter().for_each(|col| line[((f64::from(*col) + 0.5) * per_column) as usize] += 1);
    }
    let level = |share: f64| (8.0 * share * (SIDE * SIDE) as f64).ln_1p();
    counts.into_iter().map(|count| level(f64::from(count) / pattern.nonzeros() as f64) / level(1.0)).collect()
}

/// The cube root of the density, which keeps thin structure visible. One row of each pixel stands for the others.
fn around_entries(pattern: &Pattern, side: usize) -> Vec<f64> {
    let (mut counts, mut rng, reach) = (vec![0u32; SIDE * SIDE], SeededRng::seed_from_u64(0), SIDE / 2 * side);
    for _ in 0..CROPS {
        let entry = rng.random_range(0..pattern.nonzeros());
        let centre_row = pattern.row_ptr().partition_point(|start| *start as usize <= entry) - 1;
        let centre_col = pattern.col_idx()[entry] as usize;
        for (down, line) in counts.chunks_mut(SIDE).enumerate() {
            let row = (centre_row + down * side + rng.random_range(0..side)).checked_sub(reach);
            let columns = row.filter(|row| *row < pattern.rows()).map_or(&[][..], |row| pattern.row(row));
            let first = columns.partition_point(|col| *col as usize + reach < centre_col);
            let pixels = columns[first..].iter().map(|col| (*col as usize + reach - centre_col) / side);
            pixels.take_while(|across| *across < SIDE).for_each(|across| line[across] += 1);
        }
    }
    counts.into_iter().map(|count| (f64::from(count) / (CROPS * side) as f64).cbrt()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_diagonal_shows_as_one_at_every_scale() {
        let pattern = Pattern::from_entries(32_000, 32_000, (0..32_000).map(|own| (own, own)).collect());
        let images = images(&pattern).unwrap();
        for (place, level) in images.bytes().iter().enumerate() {
            assert_eq!(*level > 0, place / SIDE % SIDE == place % SIDE, "pixel {place}");
        }
        // Each crop has its own entry in the middle.
        assert_eq!(images.bytes()[2 * SIDE * SIDE + SIDE / 2 * SIDE + SIDE / 2], 255);
    }

    #[test]
    fn one_entry_in_a_corner_has_images_and_an_empty_matrix_none() {
        for corner in [(0, 0), (2, 99_999)] {
            assert!(images(&Pattern::from_entries(3, 100_000, vec![corner])).is_some());
        }
        assert_eq!(images(&Pattern::from_entries(3, 3, Vec::new())), None);
    }
}
