//! Telling a file's format from its content, whatever its name.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;
use serde::de::IgnoredAny;

use super::csv;
use super::sheet::Sheet;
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
        let mut text = String::from_utf8_lossy(&bytes).into_owned();
        if let Some(title_end) = json_title_end(&text) {
            // As comments, the title's lines keep the numbers of those below them.
            let comments = text[..title_end].replace(|letter| letter != '\n', "#");
            text.replace_range(..title_end, &comments);
        } else if is_json(&text) || is_json_under_remark(&text) {
            return Ok(Self::Json(text));
        } else if text.trim_start().starts_with("<?xml") {
            return Err(DataError::unreadable(path, "it is XML; have the tuner save its results as JSON"));
        }
        csv::read(&text).map(Self::Table).map_err(|cause| DataError::unreadable(path, cause))
    }
}

fn is_json(text: &str) -> bool {
    text.trim_start().trim_start_matches('[').trim_start().starts_with(['{', ']'])
}

/// Such a text is not valid, but the JSON parser is the one that can say why.
fn is_json_under_remark(text: &str) -> bool {
    (text.starts_with("//") || text.starts_with("```")) && text.split_once('\n').is_some_and(|(_, rest)| is_json(rest))
}

/// Where a line of JSON ends that stands above a table, as its title.
fn json_title_end(text: &str) -> Option<usize> {
    let start = text.len() - text.trim_start().len();
    let (line, rest) = text[start..].split_once(['\n', '\r'])?;
    // A spreadsheet pads every line to the table's width.
    let title = line.trim_end_matches([',', ';', '\t', ' ']);
    let is_above_table = !is_json(rest) && rest.trim().contains(['\n', '\r']);
    (is_above_table && is_json(title) && serde_json::from_str::<IgnoredAny>(title).is_ok())
        .then_some(start + line.len())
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
