//! The Matrix Market exchange format, in all its real forms.

mod header;
#[cfg(test)]
mod tests;

use std::io::BufRead;

use self::header::{Header, Storage, Symmetry};
use crate::text::{Cause, Fields, Lines, TextError, read_lines};
use crate::{Pattern, memory};

/// An entry as read, as sorted, and as kept.
const BYTES_PER_ENTRY: u128 = 32;

#[derive(Debug, thiserror::Error)]
pub enum Flaw {
    #[error(
        "this is not a Matrix Market file: it must begin with a line like `%%MatrixMarket matrix coordinate real general`; other formats need a name that ends in .tns, .smtx or .npz"
    )]
    NoBanner,
    #[error("the matrix is complex, and only real, integer and pattern matrices are supported")]
    Complex,
    #[error("a symmetric or skew-symmetric matrix must be square, but this one is {rows} x {cols}")]
    NotSquare { rows: u64, cols: u64 },
    #[error("{axis} {index} is out of range: the matrix has {extent} {axis}s, numbered from 1")]
    OutOfRange { axis: &'static str, index: u64, extent: u64 },
}

/// Mirrors symmetric storage and merges repeated entries. A coordinate file's explicit zeros are kept, and an array's
/// zeros are not entries.
pub(crate) fn read_matrix_market(text: impl BufRead) -> Result<Pattern, TextError> {
    read_lines(text, b"%", read)
}

fn read(lines: &mut Lines<impl BufRead>) -> Result<Pattern, Cause> {
    let header = Header::read(lines)?;
    let Header { rows, cols, entries: declared, symmetry, .. } = header;
    let mirrored = if symmetry == Symmetry::General { declared } else { declared.saturating_mul(2) };
    memory::ensure_pattern(rows.into(), cols.into(), mirrored, BYTES_PER_ENTRY)?;

    let mut entries = Vec::new();
    let mut places = header.array_places();
    for found in 0..declared {
        let mut fields = lines.next_data()?.ok_or(Cause::Truncated { found, declared })?;
        let (row, col) = match header.storage {
            Storage::Array => places.next().ok_or(Cause::Surplus { declared })?,
            Storage::Coordinate if header.is_vector => (index(&mut fields, "row", rows)?, 0),
            Storage::Coordinate => (index(&mut fields, "row", rows)?, index(&mut fields, "column", cols)?),
        };
        // A pattern file's line may go on: some carry weights that their banner does not announce.
        if header.has_values {
            let value = fields.real()?;
            fields.end()?;
            if header.storage == Storage::Array && value == 0.0 {
                continue;
            }
        }
        entries.push((row, col));
        if symmetry != Symmetry::General && row != col {
            entries.push((col, row));
        }
    }
    if lines.next_data()?.is_some() {
        return Err(Cause::Surplus { declared });
    }
    Ok(Pattern::from_entries(rows as usize, cols as usize, entries))
}

/// Reads a one-based index, and returns it zero-based.
fn index(fields: &mut Fields, axis: &'static str, extent: u64) -> Result<u32, Cause> {
    match fields.whole(if axis == "row" { "a row number" } else { "a column number" })? {
        index if (1..=extent).contains(&index) => Ok(index as u32 - 1),
        index => Err(Flaw::OutOfRange { axis, index, extent }.into()),
    }
}
