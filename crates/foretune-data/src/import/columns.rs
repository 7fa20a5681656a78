//! A table from another tool: which column is the time, which are parameters, and which rows are records.

use std::collections::BTreeSet;
use std::sync::Arc;

use foretune_core::{Settings, Value, nearest_name};
use indexmap::IndexSet;
use serde_json::Value as Json;

use super::{ImportOptions, Origin, Record, TimeUnit, failure_named};
use crate::export::looks_like_formula;
use crate::schema::TEXT_COLUMNS;
use crate::table::Row;

const TIME_NAMES: [&str; 9] =
    ["time", "runtime", "run time", "duration", "elapsed", "latency", "kernel time", "mean time", "execution time"];
/// Columns that Kernel Tuner, pandas and people add.
const BOOKKEEPING: [&str; 18] = [
    "",
    "#",
    "note",
    "notes",
    "remark",
    "remarks",
    "comment",
    "comments",
    "unnamed: 0",
    "times",
    "timestamp",
    "compile_time",
    "verification_time",
    "benchmark_time",
    "strategy_time",
    "framework_time",
    "__error__",
    "__index_level_0__",
];

/// Parts of the names of what is measured beside the time.
const RESULT_NAMES: [&str; 9] =
    ["flop", "/s", "per_sec", "bandwidth", "throughput", "speedup", "speed-up", "energy", "stddev"];
const TOTAL_NAMES: [&str; 9] = ["total", "sum", "average", "avg", "mean", "median", "min", "max", "best"];

pub(super) struct SheetRow {
    /// Its line in a text, or its number in a Parquet file.
    pub line: u64,
    pub cells: Vec<String>,
}

pub(super) struct Sheet {
    pub header: Vec<String>,
    pub rows: Vec<SheetRow>,
    /// A semicolon separates the cells, so a comma is the decimal mark.
    pub has_decimal_commas: bool,
}

/// `time (ms)`, `Time [µs]` and `run_time_s` give their unit.
fn name_and_unit(header: &str) -> (String, Option<TimeUnit>) {
    // In a file that is not Unicode, the micro sign arrives as a replacement character.
    let lower = header.to_lowercase().replace("\u{fffd}s", "µs");
    let mut words: Vec<&str> =
        lower.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty() && *word != "in").collect();
    let unit = words.last().and_then(|word| word.parse().ok()).filter(|_| words.len() > 1);
    words.truncate(words.len() - usize::from(unit.is_some()));
    (words.join(" "), unit)
}

pub(super) fn is_time(header: &str) -> bool {
    TIME_NAMES.contains(&&*name_and_unit(header).0)
}

fn is_result(header: &str) -> bool {
    let (name, _) = name_and_unit(header);
    let is_statistic = ["min", "max", "std", "avg", "mean", "median"].iter().any(|word| name == format!("time {word}"));
    is_statistic
        || TIME_NAMES.iter().any(|time| name.ends_with(time))
        || RESULT_NAMES.iter().any(|part| header.to_lowercase().contains(part))
}

impl Sheet {
    pub fn of_text(header: Vec<String>, mut rows: Vec<SheetRow>, has_decimal_commas: bool) -> Result<Self, String> {
        let mut names = BTreeSet::new();
        if let Some(name) = header.iter().find(|name| !name.is_empty() && !names.insert(*name)) {
            return Err(format!("two columns are called `{name}`"));
        }
        rows.iter_mut().for_each(|row| row.cells.resize(header.len(), String::new()));
        // Undoes the apostrophe that keeps a cell from being a formula.
        for cell in rows
            .iter_mut()
            .flat_map(|row| &mut row.cells)
            .filter(|cell| cell.strip_prefix('\'').is_some_and(looks_like_formula))
        {
            cell.remove(0);
        }
        Ok(Self { header, rows, has_decimal_commas })
    }

    pub fn typed(rows: Vec<Row>) -> Self {
        let header: IndexSet<String> = rows.iter().flat_map(|row| row.keys().cloned()).collect();
        let text = |cell: Option<&Json>| {
            cell.map_or(String::new(), |cell| cell.as_str().map_or_else(|| cell.to_string(), str::to_owned))
        };
        let rows = (1..)
            .zip(&rows)
            .map(|(line, row)| SheetRow { line, cells: header.iter().map(|name| text(row.get(name))).collect() });
        Self { rows: rows.collect(), header: header.into_iter().collect(), has_decimal_commas: false }
    }

    pub fn has_columns(&self, names: &[&str]) -> bool {
        names.iter().all(|name| self.header.iter().any(|own| own == name))
    }

    /// The rows of a CSV file that Foretune wrote, with numbers and booleans typed again.
    pub fn into_own_rows(self) -> Vec<Row> {
        let cell = |(name, text): (&String, String)| {
            let typed = (!TEXT_COLUMNS.contains(&name.as_str()))
                .then(|| serde_json::from_str(&text.to_lowercase()).ok())
                .flatten();
            (name.clone(), typed.filter(|json: &Json| json.is_number() || json.is_boolean()).unwrap_or(text.into()))
        };
        self.rows
            .into_iter()
            .map(|row| self.header.iter().zip(row.cells).filter(|(_, text)| !text.is_empty()).map(cell).collect())
            .collect()
    }

    pub fn configs(&self, parameters: &[&str]) -> Result<Vec<Settings>, String> {
        let is_parameter = |name: &str| parameters.contains(&name);
        let name = |column: usize| {
            let typed = self.header[column].trim_start_matches("config.");
            parameters
                .iter()
                .copied()
                .find(|own| !is_parameter(typed) && own.eq_ignore_ascii_case(typed))
                .unwrap_or(typed)
        };
        let is_extra = |column: usize| is_bookkeeping(name(column)) || is_result(name(column));
        // Another column stays in, so that a misspelt parameter is an error. Foretune's own export has many others.
        let is_own = self.has_columns(&["kernel_id"]);
        let kept = |column: &usize| {
            if is_own {
                self.header[*column].starts_with("config.")
            } else {
                is_parameter(name(*column)) || !is_extra(*column)
            }
        };
        let columns = (0..self.header.len()).filter(kept).map(|column| Ok((name(column), self.values(column)?)));
        Ok(self.settings(&columns.collect::<Result<Vec<_>, String>>()?))
    }

    pub fn records(&self, options: &ImportOptions, notes: &mut Vec<String>) -> Result<Vec<Record>, String> {
        let time = self.time_column(options)?;
        let ignored = options.ignore.iter().map(|name| self.column(name)).collect::<Result<Vec<_>, _>>()?;
        let (mut left_out, mut parameters) = (Vec::new(), Vec::new());
        for (column, name) in self.header.iter().enumerate() {
            if column == time || ignored.contains(&column) || is_bookkeeping(name) {
                continue;
            }
            // A column of fractions that hardly repeat is a result, such as GFLOP/s, and would give the time away.
            let values = self.values(column)?;
            let fractions: BTreeSet<&Value> =
                values.iter().flatten().filter(|value| value.number().is_some_and(|n| n.fract() != 0.0)).collect();
            if is_result(name) || (fractions.len() > 8 && 2 * fractions.len() > values.len()) {
                left_out.push(name.as_str())
            } else {
                parameters.push((name.as_str(), values))
            }
        }
        if parameters.is_empty() {
            return Err("it has no column of parameters".into());
        }
        let unit = options.time_unit.or(name_and_unit(&self.header[time]).1);
        if unit.is_none() {
            notes.push(format!("`{}` was taken to be in milliseconds; --time-unit says otherwise", self.header[time]));
        }
        if !left_out.is_empty() {
            notes.push(format!("these columns look like results, and are not parameters: {}", left_out.join(", ")));
        }
        notes.push(format!(
            "the parameters are {}",
            parameters.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", ")
        ));

        let (origin, settings) = (Arc::<Origin>::default(), self.settings(&parameters));
        if let Some(row) = self.units_row().or_else(|| first_note(&settings, &parameters)) {
            let line = self.rows[row].line;
            return Err(format!(
                "line {line} is not a configuration, but looks like units, a total or a note; remove it"
            ));
        }
        let times = self.times(time, unit.unwrap_or(TimeUnit::Milliseconds))?;
        let errors = self.column("__error__").ok();
        let records = self.rows.iter().zip(settings).zip(times).map(|((row, settings), time_ms)| {
            let error = errors.map(|column| &row.cells[column]).filter(|words| !words.is_empty() && *words != "null");
            Record {
                origin: origin.clone(),
                settings,
                time_ms: error.map_or(time_ms, |words| Err(failure_named(words))),
            }
        });
        Ok(records.collect())
    }

    /// A first row with no digit, above one that has a number wherever it has anything.
    fn units_row(&self) -> Option<usize> {
        let [first, second, ..] = &self.rows[..] else { return None };
        let has_digit = |cell: &String| cell.contains(char::is_numeric);
        let mut pairs = first.cells.iter().zip(&second.cells).filter(|(own, _)| !own.is_empty());
        pairs.all(|(own, below)| !has_digit(own) && has_digit(below)).then_some(0)
    }

    fn settings(&self, columns: &[(&str, Vec<Option<Value>>)]) -> Vec<Settings> {
        (0..self.rows.len())
            .map(|row| columns.iter().filter_map(|(name, values)| Some((*name, values[row].clone()?))).collect())
            .collect()
    }

    fn column(&self, name: &str) -> Result<usize, String> {
        let position = self
            .header
            .iter()
            .position(|own| own == name)
            .or_else(|| self.header.iter().position(|own| own.eq_ignore_ascii_case(name)));
        position.ok_or_else(|| match nearest_name(name, self.header.iter().map(String::as_str)) {
            Some(nearest) => format!("it has no column `{name}`; did you mean `{nearest}`?"),
            None => format!("it has no column `{name}`; its columns are {}", self.header.join(", ")),
        })
    }

    fn time_column(&self, options: &ImportOptions) -> Result<usize, String> {
        if let Some(name) = &options.time_column {
            return self.column(name);
        }
        match Vec::from_iter((0..self.header.len()).filter(|&column| is_time(&self.header[column])))[..] {
            [only] => Ok(only),
            _ => Err(format!(
                "it is not clear which column is the time; give --time-column, with one of: {}",
                self.header.join(", ")
            )),
        }
    }
}

/// The first row that is a total or a remark, and must not pass for a record.
fn first_note(rows: &[Settings], parameters: &[(&str, Vec<Option<Value>>)]) -> Option<usize> {
    let is_whole = |row: &Settings| row.iter().count() == parameters.len();
    let is_word = |value: &Value| matches!(value, Value::Word(_));
    let whole_rows = rows.iter().take_while(|row| is_whole(row)).count();
    let is_footer = whole_rows > 1
        && rows[whole_rows..]
            .iter()
            .all(|row| row.iter().filter(|(_, value)| is_word(value)).count() == 1 && row.iter().count() == 1);
    let is_total = |row: &Settings| {
        parameters.iter().any(|(name, values)| {
            let word = row.get(name).map(|value| value.to_string().trim_end_matches(':').to_lowercase());
            word.is_some_and(|word| TOTAL_NAMES.contains(&&*word))
                && values[0].as_ref().is_some_and(|first| !is_word(first))
        })
    };
    rows.iter().position(|row| {
        row.iter().count() == 0
            || (is_footer && !is_whole(row))
            || ((parameters.len() == 1 || !is_whole(row)) && is_total(row))
    })
}

fn is_bookkeeping(name: &str) -> bool {
    BOOKKEEPING.contains(&&*name.to_lowercase())
}
