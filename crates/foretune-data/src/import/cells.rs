//! What the cells of one column mean: numbers as any locale writes them, words, and times.

use foretune_core::{Real, Value};

use super::json::time_value;
use super::sheet::{Sheet, SheetRow};
use super::{Samples, checked_time, failure_named};

/// The unit of the times in an imported file. It parses from words such as `ms`, `usec` and `seconds`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::EnumString, strum::Display)]
#[strum(ascii_case_insensitive)]
pub enum TimeUnit {
    #[strum(to_string = "s", serialize = "sec", serialize = "secs", serialize = "second", serialize = "seconds")]
    Seconds,
    /// Kernel Tuner's T4 files spell it with one l.
    #[strum(to_string = "ms", serialize = "msec", serialize = "milliseconds", serialize = "miliseconds")]
    #[strum(serialize = "millisecond", serialize = "millis")]
    #[default]
    Milliseconds,
    #[strum(to_string = "us", serialize = "µs", serialize = "μs", serialize = "usec", serialize = "microseconds")]
    #[strum(serialize = "microsecond", serialize = "micros")]
    Microseconds,
    #[strum(
        to_string = "ns",
        serialize = "nsec",
        serialize = "nanoseconds",
        serialize = "nanosecond",
        serialize = "nanos"
    )]
    Nanoseconds,
}

impl TimeUnit {
    pub(super) fn to_milliseconds(self, time: f64) -> f64 {
        match self {
            Self::Seconds => time * 1e3,
            Self::Milliseconds => time,
            Self::Microseconds => time / 1e3,
            Self::Nanoseconds => time / 1e6,
        }
    }
}

/// Whether every separator stands before three digits, as in `1 024` and `1,024.5`.
fn is_grouped(text: &str, is_separator: impl Fn(char) -> bool) -> bool {
    text.split(is_separator).skip(1).all(|group| group.chars().take_while(char::is_ascii_digit).count() == 3)
}

impl Sheet {
    /// Each cell of a column that is a number, as Rust reads numbers. `1,024` and `1.024` are settled by their column.
    fn numerals(&self, column: usize, cell_of: impl Fn(&str) -> &str) -> Result<Vec<Option<String>>, String> {
        let is_gap = |c: char| c.is_whitespace() || c == '\'' || c == '’';
        let plain = |row: &SheetRow| {
            let cell = cell_of(&row.cells[column]).trim_end();
            let text = cell.replace(is_gap, "").replace('−', "-");
            let is_number =
                text.contains(|c: char| c.is_ascii_digit()) && text.replace([',', '.'], "").parse::<f64>().is_ok();
            (is_number && is_grouped(cell, is_gap)).then_some(text)
        };
        let texts: Vec<Option<String>> = self.rows.iter().map(plain).collect();
        // Whether a number can only have this as its decimal mark.
        let proves = |mark: char, other: char, text: &String| match text.rsplit_once(mark) {
            Some((whole, fraction)) if !whole.contains(mark) && !fraction.contains(other) => {
                fraction.len() != 3
                    || whole.contains(other)
                    || !(1..=3).contains(&whole.trim_start_matches(['-', '0']).len())
            }
            _ => text.matches(other).count() > 1,
        };
        let [comma, point] =
            [(',', '.'), ('.', ',')].map(|(mark, other)| texts.iter().flatten().any(|text| proves(mark, other, text)));
        let (usual, doubtful) = if self.has_decimal_commas { (',', '.') } else { ('.', ',') };
        let first_doubtful = texts.iter().position(|text| text.as_ref().is_some_and(|text| text.contains(doubtful)));
        let mark = match (comma, point, first_doubtful) {
            (true, true, _) => {
                return Err(format!("the column `{}` has both decimal commas and decimal points", self.header[column]));
            }
            (true, false, _) => ',',
            (false, true, _) => '.',
            (false, false, None) => usual,
            (false, false, Some(row)) => {
                let row = &self.rows[row];
                return Err(format!(
                    "{}: `{}` may have a decimal mark or a thousands separator; save it without separators, and with a decimal point",
                    self.place(row),
                    row.cells[column]
                ));
            }
        };
        let grouping = if mark == ',' { '.' } else { ',' };
        Ok(texts.into_iter().map(|text| Some(text?.replace(grouping, "").replace(mark, "."))).collect())
    }

    pub fn values(&self, column: usize) -> Result<Vec<Option<Value>>, String> {
        // Where other numbers have decimal points, `4,4` is a pair.
        let has_points = !self.has_decimal_commas
            && self
                .rows
                .iter()
                .flat_map(|row| &row.cells)
                .any(|cell| cell.contains('.') && cell.parse::<f64>().is_ok());
        let has_lists = has_points && self.rows.iter().any(|row| !is_grouped(&row.cells[column], |c| c == ','));
        let numerals = if has_lists { vec![None; self.rows.len()] } else { self.numerals(column, |cell| cell)? };
        let mut values: Vec<_> = (self.rows.iter().map(|row| &row.cells[column]).zip(numerals))
            .map(|(cell, numeral)| (!cell.is_empty()).then(|| Value::parse(numeral.as_ref().unwrap_or(cell))))
            .collect();
        // pandas and spreadsheets write whole numbers as 16.0.
        if values.iter().flatten().filter_map(Value::number).all(|number| number.fract() == 0.0 && number.abs() < 1e15)
        {
            for value in values.iter_mut().flatten() {
                if let Value::Real(Real(real)) = *value {
                    *value = Value::Int(real as i64);
                }
            }
        }
        Ok(values)
    }

    /// A cell may give its own unit, or be a list of samples in brackets. One with no digit in it is a failure.
    /// `unit_of` is asked only for the rows that have a number with no unit.
    pub fn times(
        &self,
        column: usize,
        unit_of: impl Fn(&SheetRow) -> Result<TimeUnit, String>,
    ) -> Result<Vec<Samples>, String> {
        fn without_unit(cell: &str) -> &str {
            cell.trim_end_matches(char::is_alphabetic)
        }
        let time = |(row, numeral): (&SheetRow, Option<String>)| {
            let cell = &row.cells[column];
            let suffix = &cell[without_unit(cell).len()..];
            let sample = |time: f64, unit: TimeUnit| checked_time(unit.to_milliseconds(time)).map(|time| vec![time]);
            match (numeral.and_then(|numeral| numeral.parse::<f64>().ok()), suffix.parse::<TimeUnit>()) {
                (Some(time), Ok(unit)) => Ok(sample(time, unit)),
                // A time that is not positive is a failure in any unit.
                (Some(time), _) if suffix.is_empty() && time <= 0.0 => Ok(sample(time, TimeUnit::default())),
                (Some(time), _) if suffix.is_empty() => Ok(sample(time, unit_of(row)?)),
                _ => match serde_json::from_str(cell) {
                    Ok(list @ serde_json::Value::Array(_)) => Ok(time_value(&list, unit_of(row)?)),
                    _ => self.failure_in(row, column, "a time"),
                },
            }
        };
        self.rows.iter().zip(self.numerals(column, without_unit)?).map(time).collect()
    }

    /// The values of an objective that is not the time.
    pub fn objective_values(&self, column: usize) -> Result<Vec<Samples>, String> {
        let samples = |(row, numeral): (&SheetRow, Option<String>)| {
            let value = numeral.and_then(|numeral| Value::parse(&numeral).number());
            value.map_or_else(|| self.failure_in(row, column, "a number"), |value| Ok(Ok(vec![value])))
        };
        self.rows.iter().zip(self.numerals(column, |cell| cell)?).map(samples).collect()
    }

    /// A cell that is not what was `expected` is a failure if it is a word or a spreadsheet's error, and else a mistake.
    fn failure_in(&self, row: &SheetRow, column: usize, expected: &str) -> Result<Samples, String> {
        let cell = &row.cells[column];
        if cell.starts_with('#') || !cell.contains(char::is_numeric) {
            Ok(Err(failure_named(cell)))
        } else {
            Err(format!("{}: `{cell}` is not {expected}", self.place(row)))
        }
    }
}
