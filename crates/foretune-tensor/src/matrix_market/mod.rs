//! The Matrix Market exchange format, in all its real forms.

mod header;
#[cfg(test)]
mod tests;

use std::io::{self, BufRead, Read};

use self::header::{Header, Storage, Symmetry};
use crate::pattern::bucket;
use crate::{Pattern, TooLarge, memory};

/// No line of the format comes near this; a binary file may have no line break at all.
const LONGEST_LINE: u64 = 1 << 20;
/// An entry as read, as sorted, and as kept.
const BYTES_PER_ENTRY: u128 = 32;

#[derive(Debug, thiserror::Error)]
#[error("line {line}: {cause}")]
pub struct MatrixMarketError {
    pub line: u64,
    pub cause: Cause,
}

#[derive(Debug, thiserror::Error)]
pub enum Cause {
    #[error("cannot read on, the file is damaged or truncated: {0}")]
    Io(#[from] io::Error),
    #[error(
        "this is not a Matrix Market file: it must begin with a line like `%%MatrixMarket matrix coordinate real general`"
    )]
    NoBanner,
    #[error("the line is longer than {LONGEST_LINE} bytes, so this is not a Matrix Market file")]
    LongLine,
    #[error("its lines end in a lone carriage return; save it with LF or CRLF line ends")]
    CarriageReturns,
    #[error("the matrix is complex, and only real, integer and pattern matrices are supported")]
    Complex,
    #[error("expected {expected}, found {found}")]
    Expected { expected: &'static str, found: String },
    #[error("a symmetric or skew-symmetric matrix must be square, but this one is {rows} x {cols}")]
    NotSquare { rows: u64, cols: u64 },
    #[error("{axis} {index} is out of range: the matrix has {extent} {axis}s, numbered from 1")]
    OutOfRange { axis: &'static str, index: u64, extent: u64 },
    #[error("the file is truncated: it ends after {found} of its {declared} entries")]
    Truncated { found: u128, declared: u128 },
    #[error("there are more entries than the {declared} that the size line declares")]
    Surplus { declared: u128 },
    #[error("the matrix is refused: {0}")]
    TooLarge(#[from] TooLarge),
}

/// A sparse matrix: one value for each entry of the pattern, in its order.
#[derive(Clone, Debug, PartialEq)]
pub struct Matrix {
    pub pattern: Pattern,
    pub values: Vec<f64>,
}

/// Mirrors symmetric storage and sums repeated entries. A coordinate file's explicit zeros are kept, and an array's
/// zeros are not entries.
pub fn read_matrix_market(text: impl BufRead) -> Result<Matrix, MatrixMarketError> {
    let mut lines = Lines { text, current: Vec::new(), number: 0 };
    read(&mut lines).map_err(|cause| MatrixMarketError { line: lines.number.max(1), cause })
}

fn read(lines: &mut Lines<impl BufRead>) -> Result<Matrix, Cause> {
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
            Storage::Coordinate if header.is_vector => (fields.index("row", rows)?, 0),
            Storage::Coordinate => (fields.index("row", rows)?, fields.index("column", cols)?),
        };
        let value = if header.has_values { fields.real()? } else { 1.0 };
        // Some pattern files carry weights that their banner does not announce.
        if header.has_values {
            fields.end()?;
        }
        if header.storage == Storage::Array && value == 0.0 {
            continue;
        }
        entries.push((row, (col, value)));
        match symmetry {
            Symmetry::Symmetric if row != col => entries.push((col, (row, value))),
            Symmetry::Skew if row != col => entries.push((col, (row, -value))),
            _ => {}
        }
    }
    if lines.next_data()?.is_some() {
        return Err(Cause::Surplus { declared });
    }
    Ok(assemble(rows as usize, cols as usize, entries))
}

fn assemble(rows: usize, cols: usize, entries: Vec<(u32, (u32, f64))>) -> Matrix {
    let (offsets, mut sorted) = bucket(rows, entries.iter().copied());
    drop(entries);
    let (mut pattern, mut values, mut columns) = (Pattern::with_columns(cols), Vec::new(), Vec::new());
    for span in offsets.windows(2) {
        let row = &mut sorted[span[0] as usize..span[1] as usize];
        row.sort_by_key(|(col, _)| *col);
        for repeats in row.chunk_by(|a, b| a.0 == b.0) {
            columns.push(repeats[0].0);
            values.push(repeats.iter().map(|(_, value)| value).sum());
        }
        pattern.push_row(&mut columns);
    }
    Matrix { pattern, values }
}

struct Lines<R> {
    text: R,
    current: Vec<u8>,
    number: u64,
}

impl<R: BufRead> Lines<R> {
    /// Moves to the next line that is not blank.
    fn advance(&mut self) -> Result<bool, Cause> {
        loop {
            self.current.clear();
            let length = self.text.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut self.current)?;
            self.number += u64::from(length > 0);
            if length as u64 == LONGEST_LINE {
                return Err(Cause::LongLine);
            }
            if length == 0 || !self.current.trim_ascii_start().is_empty() {
                return Ok(length > 0);
            }
        }
    }

    /// The next line that is neither blank nor a comment.
    fn next_data(&mut self) -> Result<Option<Fields<'_>>, Cause> {
        while self.advance()? {
            if !self.current.trim_ascii_start().starts_with(b"%") {
                return Ok(Some(Fields(&self.current)));
            }
        }
        Ok(None)
    }
}

/// What is left of a line.
struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    /// Empty at the end of the line, and at a trailing comment.
    fn next(&mut self) -> &'a [u8] {
        let rest = self.0.trim_ascii_start();
        let length = rest.iter().position(|byte| byte.is_ascii_whitespace() || *byte == b'%').unwrap_or(rest.len());
        let field;
        (field, self.0) = rest.split_at(length);
        field
    }

    fn whole(&mut self, expected: &'static str) -> Result<u64, Cause> {
        let field = self.next();
        let digits = str::from_utf8(field).ok().and_then(|text| text.parse().ok());
        // MATLAB and NumPy write whole numbers as `1.000000e+00` unless they are told otherwise.
        let written_as_real = || {
            let number = fast_float2::parse::<f64, _>(field).ok()?;
            (number >= 0.0 && number.fract() == 0.0).then_some(number as u64)
        };
        digits.or_else(written_as_real).ok_or_else(|| unexpected(expected, field))
    }

    /// Reads a one-based index, and returns it zero-based.
    fn index(&mut self, axis: &'static str, extent: u64) -> Result<u32, Cause> {
        match self.whole(if axis == "row" { "a row number" } else { "a column number" })? {
            index if (1..=extent).contains(&index) => Ok(index as u32 - 1),
            index => Err(Cause::OutOfRange { axis, index, extent }),
        }
    }

    fn real(&mut self) -> Result<f64, Cause> {
        let field = self.next();
        // Fortran writes the exponent of a double with a D.
        let fortran = || fast_float2::parse(String::from_utf8_lossy(field).replace(['D', 'd'], "e"));
        fast_float2::parse(field).or_else(|_| fortran()).map_err(|_| unexpected("a value such as -1.5e3", field))
    }

    fn end(&mut self) -> Result<(), Cause> {
        match self.next() {
            [] => Ok(()),
            field => Err(unexpected("the end of the line", field)),
        }
    }
}

fn unexpected(expected: &'static str, field: &[u8]) -> Cause {
    let shown = String::from_utf8_lossy(&field[..field.len().min(40)]);
    let found = if field.is_empty() { "the end of the line".to_owned() } else { format!("`{}`", shown.escape_debug()) };
    Cause::Expected { expected, found }
}
