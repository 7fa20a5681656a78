//! A table from another tool: which column is the time, which are parameters, and which rows are records.

use std::sync::Arc;

use foretune_core::{Failure, FailureKind, Settings, Value, stats};

use super::inference::{Column, Verdict, classify, is_throughput_of};
use super::names::{Role, names_failure, role, time_unit};
use super::objective::is_run_time;
use super::sheet::{Sheet, SheetRow};
use super::{Origin, Reader, Record, Samples, TimeUnit, failure_named};
use crate::export::PARAMETER_PREFIX;

/// Kernel Tuner's column for a failure's message.
pub(super) const ERROR_COLUMN: &str = "__error__";
const TOTAL_NAMES: [&str; 9] = ["total", "sum", "average", "avg", "mean", "median", "min", "max", "best"];
/// Parts of the words in a status column that stand for a failure.
const FAILURE_PARTS: [&str; 16] = [
    "fail",
    "error",
    "wrong",
    "incorrect",
    "invalid",
    "mismatch",
    "timeout",
    "timed out",
    "crash",
    "abort",
    "killed",
    "exceeded",
    "compile",
    "runtime",
    "correctness",
    "constraints",
];

impl Sheet {
    pub fn configs(&self, parameters: &[&str]) -> Result<Vec<Settings>, String> {
        let is_parameter = |name: &str| parameters.contains(&name);
        let name = |column: usize| {
            let typed = self.header[column].trim_start_matches(PARAMETER_PREFIX);
            let mut other_cases = parameters.iter().copied().filter(|_| !is_parameter(typed));
            other_cases.find(|parameter| parameter.eq_ignore_ascii_case(typed)).unwrap_or(typed)
        };
        // A column with no telling name stays in, so that a misspelt parameter is an error.
        let may_be_parameter = |column: usize| {
            let describes_run = self.is_unit_column(column) || self.is_error_column(column);
            is_parameter(name(column))
                || (matches!(role(name(column)), Role::Parameter | Role::Unknown) && !describes_run)
        };
        // Foretune's own export has many other columns.
        let is_own = self.has_columns(&["kernel_id"]);
        let kept = |column: &usize| {
            if is_own { self.header[*column].starts_with(PARAMETER_PREFIX) } else { may_be_parameter(*column) }
        };
        let columns = (0..self.header.len()).filter(kept).map(|column| Ok((name(column), self.values(column)?)));
        Ok(self.settings(&columns.collect::<Result<Vec<_>, String>>()?))
    }

    /// The columns that are marked as parameters by their prefix.
    pub fn prefixed_parameters(&self) -> Vec<String> {
        self.header.iter().filter(|name| name.starts_with(PARAMETER_PREFIX)).cloned().collect()
    }

    /// A record for each row. `known_parameters` are those that the table's format names, if it names any.
    pub fn records(&self, known_parameters: Vec<String>, reader: &mut Reader<'_>) -> Result<Vec<Record>, String> {
        let options = reader.options;
        let ranked = self.ranked_column(reader)?;
        let mut left_out = options.ignore.iter().map(|name| self.column(name)).collect::<Result<Vec<_>, _>>()?;
        left_out.push(ranked);
        let given = if options.parameter_columns.is_empty() { &known_parameters } else { &options.parameter_columns };
        let given = given.iter().map(|name| self.column(name)).collect::<Result<Vec<_>, _>>()?;
        let others = Vec::from_iter((0..self.header.len()).filter(|column| !left_out.contains(column)));
        let unclaimed = || others.iter().copied().filter(|column| !given.contains(column));
        let statuses = Vec::from_iter(unclaimed().filter(|&column| self.is_status(column)));
        let units = Vec::from_iter(unclaimed().filter(|&column| self.is_unit_column(column)));

        let is_candidate = |column: &usize| match role(&self.header[*column]) {
            _ if !given.is_empty() => given.contains(column),
            _ if statuses.contains(column) || units.contains(column) => false,
            role => !role.is_result() && role != Role::Bookkeeping,
        };
        let mut candidates = Vec::new();
        for column in others.iter().copied().filter(is_candidate) {
            let name = self.header[column].trim_start_matches(PARAMETER_PREFIX);
            let values = self.values(column)?;
            candidates.push(Column { name, role: role(name), values, precedes_time: column < ranked });
        }
        self.ensure_only_records(&candidates)?;

        let samples = self.samples(ranked, &units, &statuses, reader)?;
        let samples =
            self.rows.iter().zip(samples).map(|(row, samples)| self.failure(row, &statuses).map_or(samples, Err));
        let samples = Vec::from_iter(samples);
        let verdicts = match given.is_empty() {
            true => classify(&candidates, &medians(&samples)),
            false => vec![Verdict::Parameter; candidates.len()],
        };
        let judged = |wanted: Verdict| {
            candidates.iter().zip(&verdicts).filter(move |(_, verdict)| **verdict == wanted).map(|(column, _)| column)
        };
        let names = |verdict: Verdict| Vec::from_iter(judged(verdict).map(|column| column.name));
        if names(Verdict::Parameter).is_empty() {
            return Err("it has no column of parameters; --parameter-columns names them".into());
        }
        if given.is_empty() {
            let named = others.iter().map(|&column| self.header[column].as_str()).filter(|name| role(name).is_result());
            let results = Vec::from_iter(named.chain(names(Verdict::Result)));
            reader.note_columns("these columns look like results, and are not parameters", &results);
            reader.note_columns("this looks like a repetition index, and is no parameter", &names(Verdict::Repetition));
        }
        let remedy = if given.is_empty() { "; --parameter-columns says otherwise" } else { "" };
        reader.notes.push(format!("the parameters are {}{remedy}", names(Verdict::Parameter).join(", ")));

        let parameters = Vec::from_iter(judged(Verdict::Parameter).map(|column| (column.name, column.values.clone())));
        let origin = Arc::<Origin>::default();
        let records = self.settings(&parameters).into_iter().zip(samples);
        Ok(records.map(|(settings, samples)| Record { origin: origin.clone(), settings, samples }).collect())
    }

    /// The column of the times, or of the objective that the reader then ranks by.
    fn ranked_column(&self, reader: &mut Reader<'_>) -> Result<usize, String> {
        let with_role = |wanted: Role| {
            Vec::from_iter((0..self.header.len()).filter(|&column| role(&self.header[column]) == wanted))
        };
        let times = Some(with_role(Role::Time)).filter(|times| !times.is_empty());
        let times = times.unwrap_or_else(|| with_role(Role::QualifiedTime));
        let objective = match (reader.named_objective(), &reader.options.time_column, &times[..]) {
            (Some(name), ..) => self.column(name)?,
            (None, Some(name), _) => {
                let column = self.column(name)?;
                return self.ensure_time(column, &times, reader.options.time_unit).map(|()| column);
            }
            (None, None, [time]) => return Ok(*time),
            (None, None, _) => match with_role(Role::Throughput)[..] {
                [throughput] if times.is_empty() && reader.goal.is_some() => throughput,
                [throughput] if times.is_empty() => return Err(no_time(&self.header[throughput], "a throughput")),
                _ => {
                    return Err(format!(
                        "it is not clear which column is the time; give --time-column, with one of: {}",
                        self.header.join(", ")
                    ));
                }
            },
        };
        reader.ranks_by(&self.header[objective], "").map(|_| objective)
    }

    /// Refuses a column that was given as the time, and is something else. `named_times` are named like one.
    fn ensure_time(&self, column: usize, named_times: &[usize], given_unit: Option<TimeUnit>) -> Result<(), String> {
        let name = &self.header[column];
        let is_inverse_of = |&time: &usize| {
            let times = self.times(time, |_| Ok(TimeUnit::Milliseconds)).unwrap_or_default();
            self.values(column).is_ok_and(|values| is_throughput_of(&values, &medians(&times)))
        };
        let units = Vec::from_iter((0..self.header.len()).filter(|&other| self.is_unit_column(other)));
        let has_unit = given_unit.or(time_unit(name)).is_some() || !self.unit_columns_of(column, &units).is_empty();
        match role(name) {
            Role::Throughput => Err(no_time(name, "a throughput")),
            Role::Counter | Role::Cost if !has_unit => {
                Err(no_time(name, "another measurement") + ". If it is a time, give --time-unit")
            }
            _ if !is_run_time(name, "") && named_times.iter().any(is_inverse_of) => Err(no_time(name, "a throughput")),
            _ => Ok(()),
        }
    }

    fn samples(
        &self,
        column: usize,
        units: &[usize],
        statuses: &[usize],
        reader: &mut Reader<'_>,
    ) -> Result<Vec<Samples>, String> {
        if reader.objective.is_some() {
            return self.objective_values(column);
        }
        let units = self.unit_columns_of(column, units);
        if !units.is_empty() {
            // The time of a failed row is not kept, so it needs no unit.
            return self.times(column, |row| match self.failure(row, statuses) {
                Some(_) => Ok(TimeUnit::default()),
                None => self.row_unit(row, column, &units, reader.options.time_unit),
            });
        }
        let name = &self.header[column];
        let named_unit = time_unit(name).map(|unit| unit.to_string());
        let unit = reader.time_unit(named_unit.as_deref(), name)?;
        self.times(column, |_| Ok(unit))
    }

    /// A column that is named like a status but holds numbers is left to be judged like any other.
    fn is_status(&self, column: usize) -> bool {
        match role(&self.header[column]) {
            Role::Status => self.rows.iter().all(|row| row.cells[column].parse::<f64>().is_err()),
            role => role == Role::Validity || self.header[column] == ERROR_COLUMN || self.is_error_column(column),
        }
    }

    /// The failure that a row's status columns report, whatever its time is.
    fn failure(&self, row: &SheetRow, statuses: &[usize]) -> Option<Failure> {
        statuses.iter().find_map(|&column| {
            let (name, cell) = (&self.header[column], &row.cells[column]);
            let word = cell.to_lowercase();
            if name == ERROR_COLUMN {
                (!cell.is_empty() && word != "null").then(|| failure_named(cell))
            } else if names_failure(name) {
                self.reported_error(row, column)
            } else if ["false", "no", "n", "0", "0.0"].contains(&word.as_str()) {
                let kind =
                    if role(name) == Role::Validity { FailureKind::WrongResult } else { FailureKind::RuntimeError };
                Some(kind.because(format!("`{name}` is {cell}")))
            } else {
                let is_failure = !word.starts_with("no") && FAILURE_PARTS.iter().any(|part| word.contains(part));
                is_failure.then(|| failure_named(cell))
            }
        })
    }

    fn ensure_only_records(&self, candidates: &[Column<'_>]) -> Result<(), String> {
        let parameters = candidates.iter().filter(|column| !matches!(column.role, Role::Counter | Role::Repetition));
        let parameters = Vec::from_iter(parameters.map(|column| (column.name, column.values.clone())));
        let note = || first_note(&self.settings(&parameters), &parameters).filter(|_| !parameters.is_empty());
        self.units_row().or_else(note).map_or(Ok(()), |row| Err(self.no_configuration(&self.rows[row])))
    }

    pub fn no_configuration(&self, row: &SheetRow) -> String {
        format!("{} is not a configuration, but looks like units, a total or a note; remove it", self.place(row))
    }

    /// A first row with no digit, above one that has a number wherever it has anything.
    fn units_row(&self) -> Option<usize> {
        let [first, second, ..] = &self.rows[..] else { return None };
        let has_digit = |cell: &String| cell.contains(char::is_numeric);
        let mut pairs = first.cells.iter().zip(&second.cells).filter(|(cell, _)| !cell.is_empty());
        pairs.all(|(cell, below)| !has_digit(cell) && has_digit(below)).then_some(0)
    }

    fn settings(&self, columns: &[(&str, Vec<Option<Value>>)]) -> Vec<Settings> {
        (0..self.rows.len())
            .map(|row| columns.iter().filter_map(|(name, values)| Some((*name, values[row].clone()?))).collect())
            .collect()
    }
}

fn medians(rows: &[Samples]) -> Vec<Option<f64>> {
    rows.iter().map(|samples| samples.as_deref().ok().map(stats::median)).collect()
}

fn no_time(column: &str, instead: &str) -> String {
    format!(
        "`{column}` is no time, but {instead}. A dataset and a model hold times; `tune --replay` ranks by it with --objective '{column}'"
    )
}

pub(super) fn names_a_total(cell: &str) -> bool {
    TOTAL_NAMES.contains(&&*cell.trim_end_matches(':').to_lowercase())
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
            row.get(name).is_some_and(|value| names_a_total(&value.to_string()))
                && values[0].as_ref().is_some_and(|first| !is_word(first))
        })
    };
    rows.iter().position(|row| {
        row.iter().count() == 0
            || (is_footer && !is_whole(row))
            || ((parameters.len() == 1 || !is_whole(row)) && is_total(row))
    })
}
