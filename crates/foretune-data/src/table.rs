//! Rows of named cells, to and from Parquet and CSV. This is the only file that knows polars.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use indexmap::IndexMap;
use polars::prelude::*;
use serde_json::Value;

use crate::DataError;

/// Cells by column. A null cell and an absent one are the same.
pub(crate) type Row = IndexMap<String, Value>;

/// Writes a file so that it is either whole or not there, even after a power cut. It replaces any earlier one.
pub fn write_atomically(path: &Path, write: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<()> {
    // Renaming would replace a link, and not what it names; and a device, such as /dev/null.
    let path = &path.canonicalize().unwrap_or_else(|_| path.to_owned());
    if path.exists() && !path.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    fs::create_dir_all(folder)?;
    // The umask narrows these permissions, as it does for any other new file.
    let mut draft = tempfile::Builder::new().permissions(fs::Permissions::from_mode(0o666)).tempfile_in(folder)?;
    write(draft.as_file_mut())?;
    draft.flush()?;
    draft.as_file().sync_all()?;
    draft.persist(path)?;
    File::open(folder)?.sync_all()
}

/// Collects rows column by column. Columns stand in the order that they were first met.
#[derive(Default)]
pub(crate) struct Table {
    columns: IndexMap<String, Vec<Value>>,
    height: usize,
}

impl FromIterator<Row> for Table {
    fn from_iter<I: IntoIterator<Item = Row>>(rows: I) -> Self {
        let mut table = Self::default();
        for row in rows {
            for (name, cell) in row {
                let column = table.columns.entry(name).or_default();
                column.resize(table.height, Value::Null);
                column.push(cell);
            }
            table.height += 1;
        }
        table
    }
}

impl Table {
    /// Moves the columns of each rank after those of lower ranks.
    pub fn arrange(mut self, rank: impl Fn(&str) -> usize) -> Self {
        self.columns.sort_by_key(|name, _| rank(name));
        self
    }

    pub fn write_parquet(self, path: &Path) -> Result<(), DataError> {
        self.write(path, |file, frame| ParquetWriter::new(file).set_parallel(false).finish(frame).map(|_| ()))
    }

    pub fn write_csv(self, path: &Path) -> Result<(), DataError> {
        self.write(path, |file, frame| CsvWriter::new(file).finish(frame))
    }

    fn write(
        self,
        path: &Path,
        encode: impl FnOnce(&mut File, &mut DataFrame) -> PolarsResult<()>,
    ) -> Result<(), DataError> {
        let columns = self.columns.into_iter().map(|(name, mut cells)| {
            cells.resize(self.height, Value::Null);
            column(&name, &cells)
        });
        let frame = DataFrame::new(self.height, columns.collect());
        write_atomically(path, |file| frame.and_then(|mut frame| encode(file, &mut frame)).map_err(io::Error::other))
            .map_err(DataError::writing(path))
    }
}

/// The narrowest type that holds every cell. A column of unlike cells, or of none, is text.
fn column(name: &str, cells: &[Value]) -> Column {
    let all = |is: fn(&Value) -> bool| cells.iter().any(is) && cells.iter().all(|cell| cell.is_null() || is(cell));
    fn of<T>(cells: &[Value], read: impl Fn(&Value) -> Option<T>) -> Vec<Option<T>> {
        cells.iter().map(read).collect()
    }
    let name = name.into();
    if all(Value::is_boolean) {
        Column::new(name, of(cells, Value::as_bool))
    } else if all(Value::is_i64) {
        Column::new(name, of(cells, Value::as_i64))
    } else if all(Value::is_u64) {
        Column::new(name, of(cells, Value::as_u64))
    } else if all(Value::is_number) {
        Column::new(name, of(cells, Value::as_f64))
    } else {
        let text =
            |cell: &Value| cell.as_str().map(str::to_owned).or_else(|| (!cell.is_null()).then(|| cell.to_string()));
        Column::new(name, of(cells, text))
    }
}

/// Hands each row of a Parquet file to `take`.
pub(crate) fn read_parquet(path: &Path, mut take: impl FnMut(Row) -> Result<(), DataError>) -> Result<(), DataError> {
    let file = File::open(path).map_err(DataError::reading(path))?;
    let decode = || {
        let frame = ParquetReader::new(file).read_parallel(ParallelStrategy::None).finish()?;
        let columns = frame.columns().iter().map(|column| Ok((column.name().to_string(), cells(column)?.into_iter())));
        Ok::<_, PolarsError>((frame.height(), columns.collect::<PolarsResult<Vec<_>>>()?))
    };
    // Polars asserts, rather than checks, some of what a damaged page breaks.
    let decoded = std::panic::catch_unwind(std::panic::AssertUnwindSafe(decode));
    let decoded = decoded.map_err(|_| DataError::damaged(path, "its pages cannot be decoded"))?;
    let (height, mut columns) = decoded.map_err(|cause| DataError::damaged(path, cause))?;
    for _ in 0..height {
        let cells = columns
            .iter_mut()
            .filter_map(|(name, cells)| cells.next().filter(|cell| !cell.is_null()).map(|cell| (name.clone(), cell)));
        take(cells.collect())?;
    }
    Ok(())
}

fn cells(column: &Column) -> PolarsResult<Vec<Value>> {
    Ok(match column.dtype() {
        DataType::Boolean => column.bool()?.iter().map(Value::from).collect(),
        DataType::UInt64 => column.u64()?.iter().map(Value::from).collect(),
        kind if kind.is_integer() => column.cast(&DataType::Int64)?.i64()?.iter().map(Value::from).collect(),
        kind if kind.is_float() => column.cast(&DataType::Float64)?.f64()?.iter().map(Value::from).collect(),
        _ => column.cast(&DataType::String)?.str()?.iter().map(Value::from).collect(),
    })
}
