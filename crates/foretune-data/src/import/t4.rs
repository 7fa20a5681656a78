//! T4 results, which Kernel Tuner, KTT and Foretune write.

use std::collections::{BTreeMap, BTreeSet};

use foretune_core::{FailureKind, stats};
use indexmap::IndexSet;
use serde_json::Value as Json;

use super::json::{keys, number_in, objective_value, settings, text, time_value};
use super::names::{Role, role, time_unit};
use super::objective::is_run_time;
use super::{Origin, Reader, Record, Samples, TimeUnit};
use crate::export::OWN_FIELD;
use crate::table::Row;

pub(super) fn is_result(entry: &Json) -> bool {
    let has = |field: &str| entry.get(field).is_some();
    let has_nothing_else = entry.as_object().is_some_and(|fields| fields.len() == 1);
    has("configuration") && (has("invalidity") || has("measurements") || has("objectives") || has_nothing_else)
}

/// The rows of T4 results that Foretune wrote.
pub(super) fn own_rows(document: &Json) -> Option<Vec<Row>> {
    let results = document["results"].as_array().filter(|results| !results.is_empty())?;
    results.iter().map(|result| Some(Row::from_iter(result[OWN_FIELD].as_object()?.clone()))).collect()
}

/// The columns of each result, if Foretune wrote them all. A field that someone has added to a result counts as a column.
pub(super) fn own_column_lists(document: &Json) -> Option<BTreeSet<Vec<String>>> {
    const EXPORTED_FIELDS: [&str; 11] = [
        "configuration",
        "times",
        "invalidity",
        "correctness",
        "measurements",
        "objectives",
        "kernel_name",
        "device_name",
        OWN_FIELD,
        "sizes",
        "input",
    ];
    let columns = |result: &Json| {
        let added = keys(result).filter(|field| !EXPORTED_FIELDS.contains(&field.as_str()));
        result[OWN_FIELD].is_object().then(|| Vec::from_iter(keys(&result[OWN_FIELD]).chain(added)))
    };
    document["results"].as_array()?.iter().map(columns).collect()
}

fn list(json: &Json) -> impl Iterator<Item = &Json> {
    json.as_array().into_iter().flatten()
}

fn measurement<'a>(result: &'a Json, name: &str) -> Option<&'a Json> {
    let is_named = |entry: &&Json| entry["name"].as_str().is_some_and(|found| found.eq_ignore_ascii_case(name));
    list(&result["measurements"]).find(is_named)
}

/// The name of the measurement that the records hold, and whether it is an objective other than the time. With no name,
/// they hold the mean of `times.runtimes`.
fn choose_measurement(results: &[Json], reader: &mut Reader<'_>) -> Result<(Option<String>, bool), String> {
    let measurements = || results.iter().flat_map(|result| list(&result["measurements"]));
    let measured: IndexSet<&str> = measurements().filter_map(|entry| entry["name"].as_str()).collect();
    let unit_of = |name: &str| {
        let mut units = results.iter().filter_map(|result| measurement(result, name)?["unit"].as_str());
        units.find(|unit| !unit.is_empty()).unwrap_or_default()
    };
    let is_time = |name: &&str| is_run_time(name, unit_of(name));
    let declared: IndexSet<&str> =
        results.iter().flat_map(|result| list(&result["objectives"])).filter_map(Json::as_str).collect();

    let named = reader.named_objective().map(str::to_owned);
    let objective = named.as_deref().or(declared.iter().copied().find(is_time)).or(declared.first().copied());
    if let Some(objective) = objective {
        let is_measured = measured.iter().any(|name| name.eq_ignore_ascii_case(objective));
        let needs_values = reader.goal.is_some() && !is_time(&objective);
        if needs_values && !is_measured {
            let names = Vec::from_iter(measured).join(", ");
            return Err(format!("no result has a measurement of the objective `{objective}`; they have: {names}"));
        }
        if named.is_none() && declared.len() > 1 && reader.goal.is_some() {
            reader
                .notes
                .push(format!("it has several objectives, and `{objective}` was taken; --objective says otherwise"));
        }
        let is_ranked = reader.ranks_by(objective, unit_of(objective))?;
        if is_measured && (is_ranked || is_time(&objective)) {
            return Ok((Some(objective.to_owned()), is_ranked));
        }
    }
    let times = || measured.iter().copied().filter(is_time);
    let time =
        [Role::Time, Role::QualifiedTime].into_iter().find_map(|wanted| times().find(|name| role(name) == wanted));
    let has_runtimes = results.iter().any(|result| list(&result["times"]["runtimes"]).next().is_some());
    if time.is_none() && !has_runtimes && !measured.is_empty() {
        return Err(format!(
            "it has no run times, but only: {}. A dataset and a model hold times; `tune --replay` can rank by another --objective",
            Vec::from_iter(measured).join(", ")
        ));
    }
    Ok((time.map(str::to_owned), false))
}

pub(super) fn records(document: &Json, results: &[Json], reader: &mut Reader<'_>) -> Result<Vec<Record>, String> {
    let (name, is_ranked) = choose_measurement(results, reader)?;
    let metadata = &document["metadata"];
    let file_unit = metadata["timeunit"].as_str().filter(|unit| !unit.is_empty());
    // A file that gives no unit for its `runtimes` has them in that of the time that it measured.
    let mut measurements = results.iter().flat_map(|result| list(&result["measurements"]));
    let measured_unit = measurements.find_map(|entry| {
        let name = entry["name"].as_str().unwrap_or_default();
        entry["unit"].as_str().filter(|unit| unit.parse::<TimeUnit>().is_ok() && is_run_time(name, unit))
    });
    let named = |result: &Json, key: &str| [result, metadata, document].into_iter().find_map(|place| text(&place[key]));

    let mut samples_of = |result: &Json, found: &Json| -> Result<Samples, String> {
        if is_ranked {
            return Ok(objective_value(&found["value"]));
        }
        let runtimes = Vec::from_iter(list(&result["times"]["runtimes"]).filter_map(number_in));
        let name = name.as_deref().unwrap_or("runtimes");
        let named_unit = time_unit(name).map(|unit| unit.to_string());
        let given_unit = found["unit"].as_str().filter(|unit| !unit.is_empty()).or(named_unit.as_deref());
        Ok(match (number_in(&found["value"]), &found["value"]) {
            (Some(_), time) | (None, time @ Json::Array(_)) => {
                time_value(time, reader.time_unit(given_unit.or(file_unit), name)?)
            }
            (None, words) if runtimes.is_empty() => time_value(words, TimeUnit::default()),
            (None, _) => time_value(
                &stats::mean(&runtimes).into(),
                reader.time_unit(file_unit.or(given_unit).or(measured_unit), name)?,
            ),
        })
    };
    let record = |(number, result): (usize, &Json)| {
        let wrong = |cause: &str| format!("result {}: {cause}", number + 1);
        let configuration = result["configuration"].as_object().ok_or_else(|| wrong("it has no `configuration`"))?;
        let found = name.as_deref().and_then(|name| measurement(result, name)).unwrap_or(&Json::Null);
        let failed =
            |kind: FailureKind, word: &str| Err(kind.because(text(&found["value"]).unwrap_or_else(|| word.to_owned())));
        // `correctness` may be 1 on a failure, so only `invalidity` counts.
        let samples = match result["invalidity"].as_str() {
            Some("correct") => samples_of(result, found)?,
            Some(word @ "compile") => failed(FailureKind::CompileError, word),
            Some(word @ ("runtime" | "constraints")) => failed(FailureKind::RuntimeError, word),
            Some(word @ "correctness") => failed(FailureKind::WrongResult, word),
            Some(word @ "timeout") => failed(FailureKind::Timeout, word),
            _ => {
                return Err(wrong(
                    "`invalidity` must be correct, compile, runtime, correctness, constraints or timeout",
                ));
            }
        };
        let sizes: BTreeMap<String, u64> = serde_json::from_value(result["sizes"].clone()).unwrap_or_default();
        let device = named(result, "device_name")
            .or_else(|| text(&metadata["compute"]["device"]))
            .or_else(|| text(&metadata["device"]));
        let origin = Origin { kernel: named(result, "kernel_name"), device, sizes, input: text(&result["input"]) };
        Ok(Record { origin: origin.into(), settings: settings(configuration), samples })
    };
    results.iter().enumerate().map(record).collect()
}
