//! The archives that `scipy.sparse.save_npz` writes.

mod archive;
mod error;
#[cfg(test)]
mod tests;

use std::io::{Read, Seek};

use rawzip::ReaderAt;

use self::archive::{Archive, Array};
pub use self::error::NpzError;
use crate::memory::{self, ensure_memory};
use crate::pattern::Pattern;
use crate::sparse::Sparse;
use crate::values::MIN_KEYED_ENTRIES;

/// The peak memory for each entry: up to three 64-bit indices as read, a copy as gathered, one in the pattern, and its
/// value's key.
const BYTES_PER_ENTRY: u128 = 56;

/// An entry's row and column, and its position in the array `data`.
type Entry = (u32, u32, u64);

/// Reads a sparse matrix or tensor. Stored zeros are entries, except in the dia format, as in SciPy's `tocsr`.
pub(crate) fn read_npz(bytes: impl Read + Seek) -> Result<Sparse, NpzError> {
    let archive = archive::open(bytes)?;
    if !archive.has("format") {
        return Err(NpzError::Dense);
    }
    let format = archive.array("format")?.string()?;
    let extents = read_extents(archive.array("shape")?)?;
    let data = archive.array("data")?;
    data.require_real()?;
    // Diagonals are padded, so only their values tell how many entries there are.
    let entries = if format == "dia" { 0 } else { data.header.len() };
    memory::ensure_sparse(&extents, entries.into(), BYTES_PER_ENTRY)?;

    match (format.as_str(), &extents[..]) {
        ("dia", &[rows, cols]) => read_dia(&archive, [rows, cols], data),
        ("coo", _) => read_coo(&archive, &extents, data),
        ("csr", &[rows, cols]) => {
            let compressed = Compressed::read(&archive, [rows, cols], [data.shape::<1>()?[0], 1, 1])?;
            with_values(compressed.pattern(), compressed.entries([1, 0, 0]), data)
        }
        ("csc", &[rows, cols]) => {
            memory::ensure_sparse(&[cols, rows], entries.into(), BYTES_PER_ENTRY)?;
            let transpose = Compressed::read(&archive, [cols, rows], [data.shape::<1>()?[0], 1, 1])?;
            let entries = transpose.entries([1, 0, 0]).map(|(col, row, position)| (row, col, position));
            with_values(transpose.pattern().transposed(), entries, data)
        }
        ("bsr", &[rows, cols]) => match data.shape()? {
            blocks @ [_, height @ (1..), width @ (1..)] if rows % height == 0 && cols % width == 0 => {
                let compressed = Compressed::read(&archive, [rows, cols], blocks)?;
                let strides = [0, 1, 2].map(|axis| data.header.strides()[axis]);
                with_values(compressed.pattern(), compressed.entries(strides), data)
            }
            _ => Err(data.shape_error()),
        },
        ("csr" | "csc" | "bsr" | "dia", _) => Err(NpzError::Modes(extents.len() as u64)),
        _ => Err(NpzError::Format(format)),
    }
}

/// Reads the values, which checks that they are all there and match their checksum. A large pattern records which of
/// them are equal.
fn with_values(pattern: Pattern, entries: impl Iterator<Item = Entry>, data: Array) -> Result<Sparse, NpzError> {
    let Some(keys) = data.keys()?.filter(|_| pattern.nonzeros() >= MIN_KEYED_ENTRIES) else {
        return Ok(pattern.into());
    };
    Ok(pattern.with_value_keys(entries.map(|(row, col, position)| (row, col, keys[position as usize]))).into())
}

fn read_extents(shape: Array) -> Result<Vec<u64>, NpzError> {
    let [modes] = shape.shape()?;
    if !(2..=3).contains(&modes) {
        return Err(NpzError::Modes(modes));
    }
    shape.integers()?.into_iter().map(|extent| extent.try_into().map_err(|_| NpzError::Negative(extent))).collect()
}

fn read_integers(archive: &Archive<impl ReaderAt>, name: &'static str, length: u64) -> Result<Vec<i64>, NpzError> {
    let array = archive.array(name)?;
    array.require_shape(&[length])?;
    array.integers()
}

fn checked_index(name: &'static str, index: i64, extent: u64) -> Result<u32, NpzError> {
    if (0..extent as i64).contains(&index) {
        Ok(index as u32)
    } else {
        Err(NpzError::OutOfRange { name, index, extent })
    }
}

fn read_coo(archive: &Archive<impl ReaderAt>, extents: &[u64], data: Array) -> Result<Sparse, NpzError> {
    let [count] = data.shape()?;
    let modes = extents.len();
    let (names, indices, strides) = if modes == 3 || archive.has("coords") {
        let coords = archive.array("coords")?;
        coords.require_shape(&[modes as u64, count])?;
        let strides = [0, 1].map(|axis| coords.header.strides()[axis] as usize);
        (["coords"; 3], coords.integers()?, strides)
    } else {
        let indices = [read_integers(archive, "row", count)?, read_integers(archive, "col", count)?].concat();
        (["row", "col", ""], indices, [count as usize, 1])
    };
    let mut entries = vec![[0; 3]; count as usize];
    for (entry_index, entry) in entries.iter_mut().enumerate() {
        for (mode, &extent) in extents.iter().enumerate() {
            entry[mode] = checked_index(names[mode], indices[mode * strides[0] + entry_index * strides[1]], extent)?;
        }
    }
    drop(indices);
    let &[rows, cols] = extents else { return data.keys().map(|_| Sparse::from_entries(extents, entries)) };
    let positions = entries.iter().map(|&[row, col, _]| (row, col));
    let pattern = Pattern::from_entries(rows as usize, cols as usize, positions.clone().collect());
    with_values(pattern, positions.zip(0..).map(|((row, col), position)| (row, col, position)), data)
}

/// Compressed rows of dense blocks, each `height` by `width`. In CSR the blocks are single entries.
struct Compressed {
    cols: usize,
    height: u32,
    width: u32,
    offsets: Vec<i64>,
    indices: Vec<u32>,
}

impl Compressed {
    fn read(
        archive: &Archive<impl ReaderAt>,
        [rows, cols]: [u64; 2],
        [count, height, width]: [u64; 3],
    ) -> Result<Self, NpzError> {
        let offsets = read_integers(archive, "indptr", rows / height + 1)?;
        let indices = archive.array("indices")?;
        indices.require_shape(&[count])?;
        // SciPy ignores indices beyond the last offset.
        let end = offsets[offsets.len() - 1];
        if offsets[0] != 0 || !offsets.is_sorted() || end > count as i64 {
            return Err(NpzError::Offsets(count));
        }
        let (mut positions, mut first_error) = (0..end, None);
        let indices =
            indices.map_integers(|index| match (positions.next(), checked_index("indices", index, cols / width)) {
                (Some(_), Err(error)) => {
                    first_error.get_or_insert(error);
                    0
                }
                (_, checked) => checked.unwrap_or(0),
            })?;
        first_error
            .map_or(Ok(Self { cols: cols as usize, height: height as u32, width: width as u32, offsets, indices }), Err)
    }

    /// The entries of each row. `strides` are those of the values, along the blocks and down and across each.
    fn rows(&self, strides: [u64; 3]) -> impl Iterator<Item = impl Iterator<Item = Entry>> {
        let row = move |block_row: u32, span: &[i64], down: u32| {
            (span[0] as u64..span[1] as u64).flat_map(move |block| {
                let first_col = self.indices[block as usize] * self.width;
                let first_position = block * strides[0] + u64::from(down) * strides[1];
                (0..self.width).map(move |across| {
                    (
                        block_row * self.height + down,
                        first_col + across,
                        first_position + u64::from(across) * strides[2],
                    )
                })
            })
        };
        let block_rows = self.offsets.windows(2).zip(0..);
        block_rows.flat_map(move |(span, block_row)| (0..self.height).map(move |down| row(block_row, span, down)))
    }

    fn entries(&self, strides: [u64; 3]) -> impl Iterator<Item = Entry> {
        self.rows(strides).flatten()
    }

    fn pattern(&self) -> Pattern {
        Pattern::from_rows(self.cols, self.rows([0; 3]).map(|row| row.map(|(_, col, _)| col)))
    }
}

/// Reads the dia format. Each diagonal stores a value for every column, whether or not its row is in the matrix.
fn read_dia(archive: &Archive<impl ReaderAt>, [rows, cols]: [u64; 2], data: Array) -> Result<Sparse, NpzError> {
    let [count, length] = data.shape()?;
    // Each diagonal takes a byte for each value's mask, and its 64-bit offset.
    ensure_memory(u128::from(count) * (u128::from(length) + size_of::<i64>() as u128))?;
    let offsets = read_integers(archive, "offsets", count)?;
    let strides = [0, 1].map(|axis| data.header.strides()[axis]);
    let nonzero = &data.nonzero_mask()?;
    let entries = offsets.iter().zip(0..).flat_map(|(&offset, diagonal)| {
        (0..length.min(cols)).filter_map(move |col| {
            let row = col.checked_sub_signed(offset).filter(|row| *row < rows)?;
            let position = diagonal * strides[0] + col * strides[1];
            nonzero[position as usize].then_some((row as u32, col as u32, position))
        })
    });
    memory::ensure_sparse(&[rows, cols], entries.clone().count() as u128, BYTES_PER_ENTRY)?;
    let positions = entries.clone().map(|(row, col, _)| (row, col)).collect();
    with_values(Pattern::from_entries(rows as usize, cols as usize, positions), entries, archive.array("data")?)
}
