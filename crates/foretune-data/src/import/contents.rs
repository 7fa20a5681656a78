//! Telling a file's format from its content, whatever its name.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;

use super::columns::Sheet;
use super::csv;
use crate::DataError;
use crate::table::read_parquet;

/// Past this many bytes of text, a file is refused before it fills the memory.
const LARGEST_TEXT: u64 = 2 << 30;

pub(super) enum Contents {
    Json(String),
    Table(Sheet),
    /// It is not read yet, as Foretune's own export is taken a part at a time.
    Parquet,
}

impl Contents {
    pub fn of(path: &Path) -> Result<Self, DataError> {
        let Some(bytes) = text_bytes(path).map_err(DataError::reading(path))? else { return Ok(Self::Parquet) };
        let text = String::from_utf8_lossy(&bytes);
        if text.trim_start().trim_start_matches('[').trim_start().starts_with(['{', ']']) {
            return Ok(Self::Json(text.into_owned()));
        }
        csv::read(&text).map(Self::Table).map_err(|cause| DataError::unreadable(path, cause))
    }
}

/// A file's text, unpacked and without a byte-order mark. `None` for Parquet.
fn text_bytes(path: &Path) -> io::Result<Option<Vec<u8>>> {
    let mut file = BufReader::new(File::open(path)?);
    let unpacked: Box<dyn Read> = match file.fill_buf()? {
        [b'P', b'A', b'R', b'1', ..] => return Ok(None),
        [0x1f, 0x8b, ..] => Box::new(MultiGzDecoder::new(file)),
        [b'P', b'K', 3, 4, ..] => {
            return Err(io::Error::other("it is a zip archive or a workbook; save the sheet as CSV"));
        }
        _ => Box::new(file),
    };
    let mut text = Vec::new();
    DecodeReaderBytesBuilder::new().strip_bom(true).build(unpacked).take(LARGEST_TEXT).read_to_end(&mut text)?;
    if text.len() as u64 == LARGEST_TEXT {
        return Err(io::Error::other("it holds 2 GiB or more; split it"));
    }
    Ok(Some(text))
}

pub(super) fn parquet_sheet(path: &Path) -> Result<Sheet, DataError> {
    let mut rows = Vec::new();
    read_parquet(path, usize::MAX, |row| {
        rows.push(row);
        Ok(())
    })?;
    Ok(Sheet::typed(rows))
}
