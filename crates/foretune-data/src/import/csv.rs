//! CSV as spreadsheets save it: with any usual separator, titles above the header, and empty rows and columns.

use std::collections::BTreeMap;

use super::names::{Role, role};
use super::sheet::{Sheet, SheetRow};

const SEPARATORS: [u8; 4] = *b",;\t|";

/// The rows that hold anything, with their line numbers.
fn split(text: &str, separator: u8) -> Vec<SheetRow> {
    let mut reader =
        csv::ReaderBuilder::new().delimiter(separator).has_headers(false).flexible(true).from_reader(text.as_bytes());
    let rows = reader.records().flatten().map(|record| SheetRow {
        line: record.position().map_or(0, csv::Position::line),
        cells: record.iter().map(|cell| cell.trim().to_owned()).collect(),
    });
    let is_code_fence = |row: &SheetRow| row.cells[0].starts_with("```");
    let mut rows: Vec<SheetRow> = rows.filter(|row| filled(row) > 0 && !is_code_fence(row)).collect();
    // A row as wide as the table is a header or a value such as `#pragma unroll`, unless a number was commented out.
    let width = rows.iter().rfind(|row| !row.cells[0].starts_with('#')).map_or(0, |row| row.cells.len());
    let is_comment =
        |row: &SheetRow, rest: &str| filled(row) == 1 || row.cells.len() != width || rest.trim().parse::<f64>().is_ok();
    rows.retain(|row| !row.cells[0].strip_prefix('#').is_some_and(|rest| is_comment(row, rest)));
    rows
}

fn filled(row: &SheetRow) -> usize {
    row.cells.iter().filter(|cell| !cell.is_empty()).count()
}

/// The header has no number, and is as full as most rows. Of such rows at the top, it is the first that names a time.
fn header_of(rows: &[SheetRow]) -> Option<usize> {
    let mut counts: BTreeMap<usize, usize> = BTreeMap::new();
    rows.iter().for_each(|row| *counts.entry(filled(row)).or_default() += 1);
    let (usual, _) = counts.into_iter().max_by_key(|(_, rows)| *rows)?;
    // pandas leaves its index column without a name.
    let is_full = |row: &SheetRow| filled(row) + usize::from(row.cells[0].is_empty() && filled(row) > 1) >= usual;
    let has_no_number = |row: &&SheetRow| row.cells.iter().all(|cell| cell.parse::<f64>().is_err());
    let first = rows.iter().position(|row| is_full(row) && has_no_number(&row))?;
    let mut top = rows[first..].iter().take_while(has_no_number);
    Some(first + top.position(|row| is_full(row) && row.cells.iter().any(|cell| role(cell) == Role::Time)).unwrap_or(0))
}

pub(super) fn read(text: &str) -> Result<Sheet, String> {
    let readings = SEPARATORS.into_iter().filter_map(|separator| {
        let mut rows = split(text, separator);
        let rows = rows.split_off(header_of(&rows)?);
        // The right separator splits the header, and splits the rows alike.
        let (width, fitting) =
            (filled(&rows[0]), rows.iter().filter(|row| row.cells.len() == rows[0].cells.len()).count());
        Some(((width > 1, fitting, width), separator, rows))
    });
    let (_, separator, mut rows) = readings
        .rev()
        .max_by_key(|(fit, ..)| *fit)
        .ok_or("it is not JSON or Parquet, and as CSV it has no header row of names")?;
    let swallows = |row: &&SheetRow| {
        row.cells.iter().any(|cell| cell.contains(['\n', '\r'])) && text.matches('"').count() % 2 == 1
    };
    if let Some(row) = rows.iter().rfind(swallows) {
        return Err(format!("line {} opens a quote that is never closed", row.line));
    }
    let mut header = rows.remove(0).cells;
    // Files that were joined repeat their header.
    rows.retain(|row| row.cells != header);
    // NumPy writes its header as a comment.
    header[0] = header[0].trim_start_matches("# ").to_owned();
    if let Some(row) = rows.iter().find(|row| row.cells.iter().skip(header.len()).any(|cell| !cell.is_empty())) {
        let hint = if separator == b',' { "; a number with a decimal comma needs quotes" } else { "" };
        return Err(format!(
            "line {} has {} cells, and the header only {}{hint}",
            row.line,
            row.cells.len(),
            header.len()
        ));
    }
    Sheet::of_text(header, rows, separator == b';')
}
