//! Rows of named cells, to and from Parquet and CSV. This is the only file that knows polars.

use std::fs;
use std::io::{self, Cursor, Write};
use std::path::Path;

use indexmap::IndexMap;
use polars::prelude::*;
use polars_parquet::parquet::page::CompressedPage;
use polars_parquet::parquet::read::get_page_iterator;
use serde_json::Value;

use crate::{DataError, write_atomically};

/// Cells by column. A null cell and an absent one are the same.
pub(crate) type Row = IndexMap<String, Value>;

/// Collects rows column by column. Columns stand in the order that they were first met.
#[derive(Default)]
pub(crate) struct Table {
    columns: IndexMap<String, Vec<Value>>,
    height: usize,
    /// The types of the columns that are not text, for when they have no cell to tell by.
    declared: &'static [(&'static str, Numeric)],
}

#[derive(Clone, Copy)]
pub(crate) enum Numeric {
    Whole,
    Real,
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

    /// Gives these columns their types even where every cell is null.
    pub fn declaring(self, declared: &'static [(&'static str, Numeric)]) -> Self {
        Self { declared, ..self }
    }

    pub fn write_parquet(self, path: &Path) -> Result<(), DataError> {
        self.write(path, |bytes, frame| ParquetWriter::new(bytes).set_parallel(false).finish(frame).map(|_| ()))
    }

    pub fn write_csv(self, path: &Path) -> Result<(), DataError> {
        self.write(path, |bytes, frame| CsvWriter::new(bytes).finish(frame))
    }

    fn write(
        self,
        path: &Path,
        encode: impl FnOnce(&mut Vec<u8>, &mut DataFrame) -> PolarsResult<()>,
    ) -> Result<(), DataError> {
        let columns = self.columns.into_iter().map(|(name, mut cells)| {
            cells.resize(self.height, Value::Null);
            let declared = self.declared.iter().find(|(own, _)| *own == name && cells.iter().all(Value::is_null));
            match declared {
                Some((_, Numeric::Whole)) => Column::new(name.into(), vec![None::<i64>; self.height]),
                Some((_, Numeric::Real)) => Column::new(name.into(), vec![None::<f64>; self.height]),
                None => column(&name, &cells),
            }
        });
        // Polars would report a full disk as a fault of the format, so it writes to memory.
        let mut bytes = Vec::new();
        DataFrame::new(self.height, columns.collect())
            .and_then(|mut frame| encode(&mut bytes, &mut frame))
            .map_err(io::Error::other)
            .and_then(|()| write_atomically(path, |file| file.write_all(&bytes)))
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

/// Decodes a file's bytes. Polars would map the file itself, and on a network file system the process would then die of
/// SIGBUS if another machine removed it. Polars also asserts, rather than checks, some of what a damaged page breaks.
fn decoded<T>(
    path: &Path,
    decode: impl FnOnce(ParquetReader<Cursor<&[u8]>>) -> PolarsResult<T>,
    bytes: &[u8],
) -> Result<T, DataError> {
    let reader = ParquetReader::new(Cursor::new(bytes)).read_parallel(ParallelStrategy::None);
    let decoded = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| decode(reader)));
    let decoded = decoded.map_err(|_| DataError::damaged(path, "its pages cannot be decoded"))?;
    decoded.map_err(|cause| DataError::damaged(path, cause))
}

/// Polars reserves room for as many values as a page claims, and a failure to allocate ends the process.
fn ensure_sane_counts(bytes: &[u8], metadata: &FileMetadata) -> PolarsResult<()> {
    let pages = Cursor::new(bytes.to_vec().into());
    for column in metadata.row_groups.iter().flat_map(|group| group.parquet_columns()) {
        for page in get_page_iterator(column, pages.clone(), Vec::new(), bytes.len())? {
            if matches!(page?, CompressedPage::Data(own) if own.num_values() > column.num_values() as usize) {
                polars_bail!(ComputeError: "a page claims more values than its column has");
            }
        }
    }
    Ok(())
}

/// The names of a Parquet file's columns.
pub(crate) fn parquet_columns(path: &Path) -> Result<Vec<String>, DataError> {
    let bytes = fs::read(path).map_err(DataError::reading(path))?;
    let schema = decoded(path, |mut reader| reader.schema(), &bytes)?;
    Ok(schema.iter_names().map(ToString::to_string).collect())
}

/// Hands each row of a Parquet file to `take`, or the first so many. A large one is decoded a part at a time.
pub(crate) fn read_parquet(
    path: &Path,
    most: usize,
    mut take: impl FnMut(Row) -> Result<(), DataError>,
) -> Result<(), DataError> {
    const ROWS_AT_ONCE: usize = 1 << 14;
    let bytes = fs::read(path).map_err(DataError::reading(path))?;
    for first in (0..most).step_by(ROWS_AT_ONCE) {
        let decode = |mut reader: ParquetReader<Cursor<&[u8]>>| {
            if first == 0 {
                ensure_sane_counts(&bytes, reader.get_metadata()?)?;
            }
            let is_last = reader.num_rows()? <= first + ROWS_AT_ONCE;
            let frame = reader.with_slice(Some((first, ROWS_AT_ONCE.min(most - first)))).finish()?;
            let filled = frame.columns().iter().filter(|column| column.null_count() < frame.height());
            let columns = filled.map(|column| Ok((column.name().to_string(), cells(column)?.into_iter())));
            Ok((frame.height(), is_last, columns.collect::<PolarsResult<Vec<_>>>()?))
        };
        let (height, is_last, mut columns) = decoded(path, decode, &bytes)?;
        for _ in 0..height {
            let cells = columns.iter_mut().filter_map(|(name, cells)| {
                cells.next().filter(|cell| !cell.is_null()).map(|cell| (name.clone(), cell))
            });
            take(cells.collect())?;
        }
        if is_last || height == 0 {
            break;
        }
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

#[cfg(test)]
mod tests {
    use foretune_core::{DeviceInfo, Gpu, GpuLanguage, Hardware};
    use serde_json::json;

    use super::*;
    use crate::schema::device_row;

    /// Of a Parquet export with this one row.
    fn exported_types(row: Row) -> IndexMap<String, DataType> {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("all.parquet");
        crate::write_table([row].into_iter(), crate::TableKind::Trials, &path).unwrap();
        let frame = ParquetReader::new(fs::File::open(path).unwrap()).finish().unwrap();
        frame.columns().iter().map(|column| (column.name().to_string(), column.dtype().clone())).collect()
    }

    #[test]
    fn an_exported_column_of_nulls_keeps_its_type() {
        let names = ["time_ms", "control_ms", "prepare_ms", "predicted_time_ms", "samples_ms", "message"];
        let types = exported_types(names.into_iter().map(|name| (name.to_owned(), json!(null))).collect());
        assert!(names[..4].iter().all(|name| types[*name] == DataType::Float64), "{types:?}");
        assert!(names[4..].iter().all(|name| types[*name] == DataType::String), "{types:?}");
    }

    #[test]
    fn no_unknown_property_of_a_gpu_is_exported_as_text() {
        let hardware = Hardware::Gpu(Gpu::baseline(GpuLanguage::Wgsl));
        let row = device_row(&DeviceInfo {
            id: "d".into(),
            kind: "wgpu".into(),
            name: "Test".into(),
            isa: "vulkan".into(),
            hardware,
        });
        let types = exported_types(row.clone());
        assert_eq!((&types["clock_mhz"], &types["latency_ns"]), (&DataType::Int64, &DataType::Float64));
        assert!(row.iter().all(|(name, cell)| !cell.is_null() || types[name] != DataType::String), "{types:?}");
    }
}
