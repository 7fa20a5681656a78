//! The Matrix Market exchange format, in all its real forms.

mod header;
#[cfg(test)]
mod tests;

use std::io::BufRead;

use self::header::{Header, Storage, Symmetry};
use crate::memory;
use crate::pattern::Pattern;
use crate::text::{Fields, Lines, read_lines};
use crate::text_error::{Cause, MatrixMarketError, TextError};
use crate::values::{MIN_KEYED_ENTRIES, value_key};

/// The peak memory for each entry: its copies as read, as sorted, and in the pattern, and its value's key.
const BYTES_PER_ENTRY: u128 = 40;

/// Mirrors symmetric storage and merges repeated entries. A coordinate file's explicit zeros are kept, and an array's
/// zeros are not entries. The entries of a pattern file have the value 1, as in SciPy.
pub(crate) fn read_matrix_market(text: impl BufRead) -> Result<Pattern, TextError> {
    read_lines(text, b"%", read)
}

fn read(lines: &mut Lines<impl BufRead>) -> Result<Pattern, Cause> {
    let header = Header::read(lines)?;
    let Header { rows, cols, entries: declared, symmetry, .. } = header;
    let max_entries = if symmetry == Symmetry::General { declared } else { declared.saturating_mul(2) };
    memory::ensure_pattern(rows.into(), cols.into(), max_entries, BYTES_PER_ENTRY)?;

    let mut entries = Vec::new();
    let mut array_positions = header.array_positions();
    for found in 0..declared {
        let mut fields = lines.next_data()?.ok_or(Cause::Truncated { found, declared })?;
        let (row, col) = match header.storage {
            Storage::Array => array_positions.next().ok_or(Cause::Surplus { declared })?,
            Storage::Coordinate if header.is_vector => (read_index(&mut fields, "row", rows)?, 0),
            Storage::Coordinate => (read_index(&mut fields, "row", rows)?, read_index(&mut fields, "column", cols)?),
        };
        // Further fields in a pattern file are ignored, because some carry weights that their banner does not announce.
        let value = if header.has_values { fields.real().and_then(|value| fields.end().map(|()| value))? } else { 1.0 };
        if header.storage == Storage::Array && value == 0.0 {
            continue;
        }
        entries.push((row, col, value_key(value.to_bits())));
        if symmetry != Symmetry::General && row != col {
            let mirrored = if symmetry == Symmetry::Skew { -value } else { value };
            entries.push((col, row, value_key(mirrored.to_bits())));
        }
    }
    if lines.next_data()?.is_some() {
        return Err(Cause::Surplus { declared });
    }
    let positions = entries.iter().map(|&(row, col, _)| (row, col)).collect();
    let pattern = Pattern::from_entries(rows as usize, cols as usize, positions);
    Ok(if pattern.nonzeros() < MIN_KEYED_ENTRIES { pattern } else { pattern.with_value_keys(entries.into_iter()) })
}

/// Reads a one-based index, and returns it zero-based.
fn read_index(fields: &mut Fields, axis: &'static str, extent: u64) -> Result<u32, Cause> {
    match fields.integer(if axis == "row" { "a row number" } else { "a column number" })? {
        index if (1..=extent).contains(&index) => Ok(index as u32 - 1),
        index => Err(MatrixMarketError::OutOfRange { axis, index, extent }.into()),
    }
}
